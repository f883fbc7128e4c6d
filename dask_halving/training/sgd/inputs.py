"""A window of rows and its batches, as the arrays that the kernel reads."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import check_array

from dask_halving.data.rows import Rows, take
from dask_halving.training.sgd.settings import INT32_MAX

FLOATS = (np.float64, np.float32)


@dataclass(frozen=True)
class Matrix:
    """A C-ordered dense matrix in `values`, or the three arrays of a CSR matrix."""

    shape: tuple[int, int]
    values: np.ndarray
    indices: np.ndarray | None = None
    indptr: np.ndarray | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def sparse(self) -> bool:
        return self.indptr is not None


# Folds come one after another with the same window. An entry lasts as long as its window.
_converted: dict[int, Matrix] = {}


def is_numeric_table(X: Any) -> bool:
    if isinstance(X, pd.DataFrame):
        return all(d.kind in "biuf" and not isinstance(d, pd.SparseDtype) for d in set(X.dtypes))
    plain = type(X) in (np.ndarray, np.memmap) or (sp.issparse(X) and X.format == "csr")
    return plain and X.ndim == 2 and X.dtype.kind in "biuf"


def matrix_of(rows: Rows) -> Matrix | None:
    """X as `partial_fit` would convert it, copied only if need be. None if not covered."""
    X = rows.X
    if id(rows) in _converted:
        return _converted[id(rows)]
    if not is_numeric_table(X) or 0 in X.shape:
        return None
    if sp.issparse(X):
        if max(X.nnz, *X.shape) > INT32_MAX:
            return None
        if X.dtype not in FLOATS:
            # astype sorts the indices of its argument.
            X = X.copy().astype(np.float64)
        indices, indptr = (_frozen(part, np.int32) for part in (X.indices, X.indptr))
        matrix = Matrix(X.shape, _frozen(X.data, X.dtype), indices, indptr)
    else:
        X = check_array(X, dtype=list(FLOATS), order="C", ensure_all_finite=False)
        if X.dtype not in FLOATS:
            return None
        matrix = Matrix(X.shape, _frozen(X, X.dtype))
    _converted[id(rows)] = matrix
    weakref.finalize(rows, _converted.pop, id(rows), None)
    return matrix


def _frozen(array: np.ndarray, dtype: Any) -> np.ndarray:
    """A read-only view, because Numba would compile again for writable arrays."""
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


def is_column(values: Any, length: int) -> bool:
    kind = type(values) in (np.ndarray, np.memmap, list) or isinstance(values, pd.Series)
    return kind and len(values) == length and getattr(values, "ndim", 1) == 1


class Batches:
    """The positions, targets and weights of all batches, end to end.

    Raises ValueError or TypeError for whatever `partial_fit` might refuse.
    """

    def __init__(
        self, rows: Rows, batches: Sequence[np.ndarray], dtype: np.dtype, classes: Any
    ) -> None:
        ends = np.cumsum([len(batch) for batch in batches]).tolist()
        self.spans = [slice(a, b) for a, b in zip([0, *ends[:-1]], ends, strict=True)]
        self.positions = np.concatenate(batches, dtype=np.int64)
        # The kernel checks no bounds.
        if self.positions.min() < 0 or self.positions.max() >= len(rows):
            raise ValueError("A position is out of range.")

        y = self._select(rows.y)
        self.y = _numbers(y, dtype) if classes is None else _class_numbers(y, classes)
        weights = rows.params.get("sample_weight")
        if weights is None:
            self.weights = np.ones(len(y), dtype)
        else:
            self.weights = _numbers(self._select(weights), dtype)
        if not all(self.weights[span].any() for span in self.spans):
            raise ValueError("A batch is empty or has no weight.")

    def _select(self, values: Any) -> np.ndarray:
        if isinstance(values, pd.Series) and isinstance(values.dtype, np.dtype):
            values = values.to_numpy()
        selected = np.asarray(take(values, self.positions))
        if selected.ndim != 1:
            raise ValueError("There is more than one value for a row.")
        return selected

    def targets(self, span: slice, positive: int | None) -> np.ndarray:
        """What a lane learns: y itself, or 1 for the class at `positive` and -1 for the rest."""
        if positive is None:
            return self.y[span]
        return (self.y[span] == positive).astype(self.weights.dtype) * 2 - 1


def _numbers(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if values.dtype.kind not in "biufO":
        raise TypeError("The values are not numbers.")
    with np.errstate(over="ignore"):
        numbers = values.astype(dtype, copy=False)
    if not np.isfinite(numbers).all():
        raise ValueError("A value is not finite.")
    return numbers


def _class_numbers(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    if y.dtype == object or len(classes) > 16:
        numbers = pd.Index(classes).get_indexer(y)
    else:
        # Comparing has no branches to mispredict, unlike a search.
        numbers = np.full(len(y), -1, np.int8)
        for number, label in enumerate(classes):
            numbers += (y == label) * np.int8(number + 1)
    if numbers.min() < 0:
        raise ValueError("A label is not among the classes.")
    return numbers
