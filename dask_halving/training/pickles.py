"""Pickles that leave out zeros, of which models of hashed or one-hot features mostly consist.

They need only NumPy to load.
"""

import io
from typing import Any

import cloudpickle
import numpy as np

LEAST_BYTES = 2**16
MOST_FILLED = 0.4


class _Pickler(cloudpickle.Pickler):
    omitted = 0

    def reducer_override(self, value: Any) -> Any:
        plain = type(value) is np.ndarray and value.dtype in (np.float32, np.float64)
        if not (plain and value.nbytes >= LEAST_BYTES and value.flags.c_contiguous):
            return super().reducer_override(value)
        # By their bits, so that -0.0 is kept.
        filled = value.view(f"u{value.itemsize}") != 0
        if np.count_nonzero(filled) > MOST_FILLED * value.size:
            return NotImplemented
        flat = np.flatnonzero(filled)
        axes = zip(np.unravel_index(flat, value.shape), value.shape, strict=True)
        index = tuple(0 if size == 1 else at.astype(np.min_scalar_type(size)) for at, size in axes)
        self.omitted += value.nbytes - len(flat) * value.itemsize
        return np.zeros, (value.shape, value.dtype), None, None, iter([(index, value.take(flat))])


def without_zeros(model: Any) -> tuple[bytes, int]:
    """The pickle, and the bytes of zeros that loading it adds."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    pickler.dump(model)
    return buffer.getvalue(), pickler.omitted
