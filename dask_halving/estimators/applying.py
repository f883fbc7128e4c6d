"""Applying the fitted model: lazily to Dask collections, and block by block to stored arrays."""

import uuid
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import dask
import numpy as np
import pandas as pd
import scipy.sparse as sp

from dask_halving.data.categories import Categories, with_categories, with_default_text
from dask_halving.data.rows import PANDAS, concat, n_rows, private_copy, take
from dask_halving.data.sources import in_memory, is_dask_frame, is_lazy, row_bounds


@dataclass(frozen=True, eq=False)
class _Method:
    """One of a model's methods, for one block at a time."""

    model: Any
    name: str
    categories: Categories
    empty: Any = None
    """The result for a block without rows, which models refuse."""
    output: int | None = None
    """Which result to take, of a model that gives a list of them."""

    def __call__(self, X: Any) -> Any:
        if self.empty is not None and not n_rows(X):
            return self.empty
        X = private_copy(with_categories(with_default_text(in_memory(X)), self.categories))
        result = getattr(self.model, self.name)(X)
        return result if self.output is None else result[self.output]

    @property
    def classes(self) -> np.ndarray | None:
        classes = getattr(self.model, "classes_", None)
        return classes if isinstance(classes, np.ndarray) else None

    def delayed(self) -> Any:
        """One node of the graph for all blocks, named so that Dask need not hash the model."""
        return dask.delayed(self, name=f"model-{uuid.uuid4().hex}", traverse=False)


def apply(model: Any, name: str, X: Any, categories: Categories) -> Any:
    if not is_lazy(X):
        return getattr(model, name)(with_categories(X, categories))
    method = _Method(model, name, categories)
    if not dask.is_dask_collection(X):
        return _to_stored(method, X)
    lazily = _to_frame
    if not is_dask_frame(X):
        X, lazily = X.rechunk(dict.fromkeys(range(1, X.ndim), -1), method="tasks"), _to_array
    example, none = _example_result(method, X), np.arange(0)
    if isinstance(example, list):
        outputs = enumerate(example)
        return [lazily(replace(method, empty=take(e, none), output=at), X) for at, e in outputs]
    return lazily(replace(method, empty=take(example, none)), X)


def _to_stored(method: _Method, X: Any) -> Any:
    bounds = row_bounds(X, X.nbytes / max(n_rows(X), 1))
    parts = [method(np.asarray(X[a:b])) for a, b in pairwise(bounds)] or [method(X[:0])]
    if isinstance(parts[0], list):
        return [concat(output) for output in zip(*parts, strict=True)]
    return concat(parts)


def _example_result(method: _Method, X: Any) -> Any:
    """Shows the type and width of the result. Only as a last resort is a block of X computed."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return method(_made_up_row(X))
    classes = method.classes
    # Integers in `classes_` may instead number the columns of a multi-label prediction.
    if method.name == "predict" and classes is not None and classes.dtype.kind not in "iu":
        return classes
    if method.name == "predict_proba" and classes is not None:
        return np.zeros((1, len(classes)))
    for block in np.ravel(X.to_delayed()):
        if n_rows(rows := block.compute()):
            return method(take(in_memory(rows), slice(1)))
    return method(_made_up_row(X))


def _made_up_row(X: Any) -> Any:
    if is_dask_frame(X):
        from dask.dataframe.utils import make_meta, meta_nonempty

        return meta_nonempty(make_meta(X))[:1]
    from dask.array.utils import meta_from_array

    row = np.full((1, *X.shape[1:]), "a" if X.dtype.kind in "OU" else 1, X.dtype)
    dense = isinstance(meta_from_array(X), np.ndarray) or X.ndim != 2
    return row if dense else sp.csr_matrix(row)


def _to_frame(method: _Method, X: Any) -> Any:
    import dask.array as da
    from dask.dataframe.utils import make_meta

    empty, model = method.empty, method.delayed()
    if sp.issparse(empty):  # No frame holds sparse rows.
        shape = np.nan, empty.shape[1]
        parts = [dask.delayed(_array_of)(part, model) for part in X.to_delayed()]
        return da.concatenate([da.from_delayed(part, shape, meta=empty) for part in parts])
    meta = _frame_of(make_meta(X), method)
    return X.map_partitions(_frame_of, model, meta=meta, enforce_metadata=False)


def _frame_of(block: Any, method: _Method) -> Any:
    values, classes = method(block), method.classes
    if isinstance(values, PANDAS):
        return values.set_axis(block.index)
    if values.ndim == 1:
        # Dask cannot tell that a column of objects holds text, and then fails to store it.
        text = values.dtype.kind in "OU" and classes is not None and isinstance(classes[0], str)
        return pd.Series(values, block.index, "string" if text else values.dtype)
    by_class = "proba" in method.name and classes is not None and len(classes) == values.shape[1]
    return pd.DataFrame(values, block.index, classes if by_class else None)


def _to_array(method: _Method, X: Any) -> Any:
    import dask.array as da

    meta = _array_of(method.empty, method)
    inputs, outputs = (0, *range(-1, -X.ndim, -1)), tuple(range(meta.ndim))
    return da.blockwise(
        _array_of,
        outputs,
        *(X, inputs, method.delayed(), None),
        new_axes=dict(enumerate(meta.shape[1:], 1)),
        meta=meta,
        name=f"{method.name}-{uuid.uuid4().hex}",
    )


def _array_of(block: Any, method: _Method) -> Any:
    while isinstance(block, list):  # One level for each axis that the result lacks.
        (block,) = block
    result = method(block)
    return np.asarray(result) if isinstance(result, PANDAS) else result
