"""Applying the fitted model: lazily to Dask collections, and block by block to stored arrays."""

import uuid
from itertools import pairwise
from typing import Any

import cloudpickle
import dask
import numpy as np
import pandas as pd
import scipy.sparse as sp

from dask_halving.data.categories import Categories, with_categories
from dask_halving.data.census import plain_census
from dask_halving.data.cuts import make_cuts
from dask_halving.data.rows import PANDAS, concat, n_rows, private_copy, take
from dask_halving.data.samples import Whole
from dask_halving.data.sides import Side
from dask_halving.data.sources import in_memory, is_dask_frame, is_lazy, row_bounds
from dask_halving.engine.cluster import connect
from dask_halving.estimators.plan import NotEnoughMemory
from dask_halving.estimators.preparation import open_inputs
from dask_halving.estimators.routing import Routes
from dask_halving.training.foreign import is_classifier
from dask_halving.training.problem import Arguments, Recipe
from dask_halving.training.score_pass import Entrant, ScorePass, gathered_bytes


class _Method:
    """One of a model's methods, for one block at a time."""

    def __init__(self, model: Any, name: str, categories: Categories) -> None:
        self.model, self.name, self.categories = model, name, categories
        self.example: Any = None
        """A result without rows, which also serves for empty blocks."""

    def __call__(self, X: Any) -> Any:
        if self.example is not None and not n_rows(X):
            return self.example
        return getattr(self.model, self.name)(
            private_copy(with_categories(in_memory(X), self.categories))
        )

    def learn_shape(self, X: Any) -> None:
        """From a made-up row, so that nothing is computed; from a real one if that is refused."""
        try:
            result = self(_made_up_row(X))
        except Exception:
            blocks = (block.compute() for block in np.ravel(X.to_delayed()))
            first = next((block for block in blocks if n_rows(block)), None)
            if first is None:
                raise
            result = self(take(in_memory(first), slice(1)))
        none = np.arange(0)
        outputs = isinstance(result, list)
        self.example = [take(part, none) for part in result] if outputs else take(result, none)


def _made_up_row(X: Any) -> Any:
    if is_dask_frame(X):
        from dask.dataframe.utils import make_meta, meta_nonempty

        return meta_nonempty(make_meta(X))[:1]
    return np.full((1, *X.shape[1:]), "a" if X.dtype.kind in "OU" else 1, X.dtype)


def _call(block: Any, method: _Method, output: int | None) -> Any:
    return method(block) if output is None else method(block)[output]


def _call_keeping_index(block: Any, method: _Method, output: int | None, columns: Any) -> Any:
    return _as_pandas(_call(block, method, output), block.index, columns)


def _as_pandas(values: Any, index: pd.Index, columns: Any) -> Any:
    if isinstance(values, PANDAS):
        return values.set_axis(index)
    if values.ndim == 1:
        return pd.Series(values, index, values.dtype if values.dtype.kind != "U" else object)
    return pd.DataFrame(values, index, columns)


def _lazy(X: Any, method: _Method, output: int | None) -> Any:
    import dask.array as da

    example = method.example if output is None else method.example[output]
    name = f"{method.name}-{uuid.uuid4().hex}"
    model = dask.delayed(method, name=f"model-{uuid.uuid4().hex}", traverse=False)
    if is_dask_frame(X) and sp.issparse(example):
        shape = np.nan, example.shape[1]
        parts = [dask.delayed(_call)(part, model, output) for part in X.to_delayed()]
        return da.concatenate([da.from_delayed(p, shape, example.dtype, example) for p in parts])
    if is_dask_frame(X):
        from dask.dataframe.utils import make_meta

        by_class = "proba" in method.name and output is None and example.ndim == 2
        columns: Any = getattr(method.model, "classes_", None) if by_class else None
        columns = columns if np.ndim(columns) == 1 and len(columns) == example.shape[1] else None
        meta = _as_pandas(example, make_meta(X).index, columns)
        return X.map_partitions(
            _call_keeping_index,
            model,
            output,
            None if columns is None else list(columns),
            meta=meta,
            enforce_metadata=False,
        )
    example = np.asarray(example) if isinstance(example, PANDAS) else example
    inputs, outputs = "iabcdefg"[: X.ndim], "ipqrstuv"[: example.ndim]
    new_axes = dict(zip(outputs[1:], example.shape[1:], strict=True))
    arguments = X, inputs, model, None, output, None
    return da.blockwise(
        _call_on_array, outputs, *arguments, new_axes=new_axes, meta=example, name=name
    )


def _call_on_array(block: Any, method: _Method, output: int | None) -> Any:
    while isinstance(block, list):  # One level for each axis that the result lacks.
        (block,) = block
    result = _call(block, method, output)
    return np.asarray(result) if isinstance(result, PANDAS) else result


def apply(model: Any, name: str, X: Any, categories: Categories) -> Any:
    if not is_lazy(X):
        return getattr(model, name)(with_categories(X, categories))
    method = _Method(model, name, categories)
    if not dask.is_dask_collection(X):
        bounds = row_bounds(X, X.nbytes / max(n_rows(X), 1))
        parts = [method(np.asarray(X[a:b])) for a, b in pairwise(bounds)] or [method(X[:0])]
        outputs = isinstance(parts[0], list)
        return [concat(output) for output in zip(*parts, strict=True)] if outputs else concat(parts)
    if not is_dask_frame(X):
        X = X.rechunk(dict.fromkeys(range(1, X.ndim), -1), method="tasks")
    method.learn_shape(X)
    if isinstance(method.example, list):
        return [_lazy(X, method, output) for output in range(len(method.example))]
    return _lazy(X, method, None)


def streamed_scores(
    model: Any,
    X: Any,
    y: Any,
    routes: Routes,
    metric: str,
    n_jobs: int | None,
    categories: Categories,
) -> dict[str, float]:
    """The scores that one of the scorers gives, from one pass over the blocks."""
    with connect(n_jobs) as runner:
        runner.wait_for_workers()
        dataset = runner.run(open_inputs(runner, X, y, routes))
        dataset.recode(categories)
        per_row = dataset.blocks[0].spans.keys() - {"X", "y"}
        metrics = [each for each in routes.metrics(per_row) if each.name == metric]
        classes = getattr(model, "classes_", None) if is_classifier(model) else None
        one_label = y is not None and len(getattr(y, "shape", "y")) == 1
        recipe = Recipe(None, Arguments(), metrics, classes if one_label else None)
        needed = sum(gathered_bytes(recipe, [model], dataset, dataset.n_rows))
        if needed > runner.capacity.most_memory:
            raise NotEnoughMemory(
                f"This scorer needs {needed:,} bytes to hold what it gathers, and the largest "
                f"worker has {runner.capacity.most_memory:,} available. Score fewer rows, or use a "
                'metric that adds up by block, such as scoring="accuracy".'
            )
        name, rows = (0, "test"), Whole(Side(plain_census(dataset)))
        cuts = make_cuts(dataset, None, {name: rows})
        scoring = ScorePass("score", recipe, dataset, runner.capacity, cuts, {name: rows.size})
        (sheets,) = runner.run(scoring.run([Entrant(0, cloudpickle.dumps(model))], [model]))
    return sheets["test"].scores
