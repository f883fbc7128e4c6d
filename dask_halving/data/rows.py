"""Rows held in memory, in whichever container the user chose."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

PANDAS = (pd.DataFrame, pd.Series)
STRIP_BYTES = 2**19


def n_rows(values: Any) -> int:
    return int(values.shape[0]) if hasattr(values, "shape") else len(values)


def take(values: Any, index: np.ndarray | slice) -> Any:
    """The rows at these positions: a copy for an array of them, maybe a view for a slice."""
    if values is None:
        return None
    if isinstance(values, PANDAS):
        return values.iloc[index]
    if isinstance(index, slice):
        return values[index]
    if isinstance(values, list):
        return [values[i] for i in index.tolist()]
    if isinstance(values, np.ndarray) and values.flags.c_contiguous:
        return values.take(index, axis=0)
    return values[index]


def concat(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if first is None or len(parts) == 1:
        return first
    if isinstance(first, PANDAS):
        return pd.concat(parts)
    if isinstance(first, list):
        return [row for part in parts for row in part]
    if sp.issparse(first):
        return sp.vstack(parts, format="csr")
    return np.concatenate(parts)


def private_copy(values: Any) -> Any:
    """A copy that an estimator may write into."""
    if isinstance(values, np.ndarray):
        return values.copy(order="K")
    if isinstance(values, pd.DataFrame) and (matrix := _as_matrix(values)) is not None:
        return pd.DataFrame(matrix.copy(order="K"), values.index, values.columns, copy=False)
    if isinstance(values, PANDAS) or sp.issparse(values):
        return values.copy()
    return copy.deepcopy(values)


def n_bytes(values: Any) -> int:
    """An estimate that is the same every time, since batch sizes derive from it."""
    if isinstance(values, pd.DataFrame):
        dtypes = values.dtypes.tolist()
        odd = [at for at, d in enumerate(dtypes) if not isinstance(d, np.dtype) or d.hasobject]
        widths = sum(d.itemsize for d in dtypes if isinstance(d, np.dtype) and not d.hasobject)
        return len(values) * widths + sum(n_bytes(values.iloc[:, at]) for at in odd)
    if sp.issparse(values):
        return int(values.nnz * (values.dtype.itemsize + 4) + 4 * values.shape[0])
    if isinstance(values, list) or getattr(values, "dtype", None) == np.dtype(object):
        some = take(values, slice(None, None, len(values) // 200 + 1))
        entries = some if isinstance(some, list) else np.asarray(some).ravel()
        return sum(map(_entry_bytes, entries)) * len(values) // max(len(some), 1)
    return len(values) if isinstance(values, bytes) else int(getattr(values, "nbytes", 0))


def _entry_bytes(entry: Any) -> int:
    if isinstance(entry, list | tuple | dict):
        return 64 + sum(map(_entry_bytes, entry))
    return 56 + len(entry) if isinstance(entry, str) else 32 + n_bytes(entry)


@dataclass(frozen=True)
class Rows:
    """X, y and per-row parameters, which are only ever selected together."""

    X: Any
    y: Any = None
    params: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return n_rows(self.y if self.X is None else self.X)

    def __sizeof__(self) -> int:
        return sum(map(n_bytes, (self.X, self.y, *self.params.values())))

    def take(self, index: np.ndarray | slice) -> "Rows":
        params = {name: take(values, index) for name, values in self.params.items()}
        return Rows(take(self.X, index), take(self.y, index), params)

    def where(self, mask: np.ndarray) -> "Rows":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def copy(self) -> "Rows":
        params = {name: private_copy(values) for name, values in self.params.items()}
        return Rows(private_copy(self.X), private_copy(self.y), params)


def concat_rows(parts: Sequence[Rows]) -> Rows:
    params = {name: concat([part.params[name] for part in parts]) for name in parts[0].params}
    return Rows(concat([part.X for part in parts]), concat([part.y for part in parts]), params)


def _as_matrix(X: Any) -> np.ndarray | None:
    """The values of an array, or of a frame whose columns all have one numeric dtype."""
    if isinstance(X, pd.DataFrame):
        dtype, *others = set(X.dtypes.tolist()) or {None}
        numeric = isinstance(dtype, np.dtype) and dtype.kind in "fiu" and not others
        return X.to_numpy() if numeric and type(X) is pd.DataFrame else None
    return X if isinstance(X, np.ndarray) else None


def _by_column(values: np.ndarray) -> bool:
    return values.ndim == 2 and values.strides[0] < values.strides[1]


def _copy_rows(source: np.ndarray, index: np.ndarray, target: np.ndarray) -> None:
    every = len(index) == len(source)
    if source.flags.c_contiguous:
        target[...] = source if every else source.take(index, axis=0)
        return
    if _by_column(target):
        target.T[...] = source.T if every else source.T.take(index, axis=1)
        return
    # Columns turn into rows several times faster in strips that fit the cache.
    step = max(STRIP_BYTES // max(target[:1].nbytes, 1), 16)
    for start in range(0, len(index), step):
        strip = slice(start, start + step)
        target[strip] = source[strip if every else index[strip]]


def gather_rows(parts: Iterable[tuple[Rows, np.ndarray]], total: int, by_row: bool = False) -> Rows:
    """A private copy of the masked rows of all parts, of which there are at most `total`.

    A numeric X is filled in place, so that the parts and the whole are never held together. A frame
    keeps its layout, unless `by_row` says that rows will be taken from it.
    """
    dense: np.ndarray | None = None
    columns = None
    rest: list[Rows] = []
    filled = 0
    for rows, mask in parts:
        index = np.flatnonzero(mask)
        if not len(index):
            continue
        X = rows.X
        values = _as_matrix(X) if dense is not None or not rest else None
        if dense is not None and values is None:  # Blocks of a frame may differ in dtypes.
            rest, dense = [_with_values(concat_rows(rest), dense[:filled], columns)], None
        if values is not None and (len(index) < total or isinstance(X, pd.DataFrame)):
            if dense is None:
                columnar = isinstance(X, pd.DataFrame) and _by_column(values) and not by_row
                dense = np.empty((total, *values.shape[1:]), values.dtype, "F" if columnar else "C")
            elif dense.dtype != values.dtype:
                dense = dense.astype(np.result_type(dense, values), copy=False)
            _copy_rows(values, index, dense[filled : filled + len(index)])
            filled, columns = filled + len(index), getattr(X, "columns", None)
            rows = Rows(
                None if columns is None else pd.DataFrame(index=X.index), rows.y, rows.params
            )
        rest.append(rows.take(index))
    whole = concat_rows(rest)
    return whole if dense is None else _with_values(whole, dense[:filled], columns)


def _with_values(rows: Rows, values: np.ndarray, columns: pd.Index | None) -> Rows:
    X = values if columns is None else pd.DataFrame(values, rows.X.index, columns, copy=False)
    return Rows(X, rows.y, rows.params)
