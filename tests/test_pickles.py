"""Models on their way between tasks."""

import pickle

import numpy as np
import pytest

from dask_halving.training.pickles import without_zeros


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f8", "i8"])
@pytest.mark.parametrize("shape", [(70_000,), (1, 65_536), (256, 300), (3, 1, 9000)])
@pytest.mark.parametrize("filled", [0, 0.01, 0.9])
def test_arrays_come_back_bit_for_bit(dtype, shape, filled):
    rng = np.random.default_rng(0)
    array = np.where(rng.random(shape) < filled, rng.normal(size=shape) * 9, 0).astype(dtype)
    if filled and array.dtype.kind == "f":
        array.flat[[0, 5, -1]] = -0.0, np.nan, np.inf
    pickled, zeros = without_zeros([array, array, array.T])
    first, alias, transposed = pickle.loads(pickled)
    assert first is alias and first.flags.writeable and first.shape == shape
    assert first.astype(dtype).tobytes() == array.tobytes()
    np.testing.assert_array_equal(transposed, array.T)
    assert 2 * array.nbytes <= len(pickled) + zeros < 2.1 * array.nbytes


def test_a_wide_model_is_small_and_loads_without_this_package():
    weights = np.zeros((1, 2**18))
    weights[0, ::1000] = 1
    pickled, _ = without_zeros({"coef_": weights})
    assert len(pickled) < 5000 and b"dask_halving" not in pickled
