"""Decide what goes through the kernel, and leave every doubtful case to `partial_fit`."""

import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dask_halving.data.rows import Rows
from dask_halving.training.sgd import selfcheck
from dask_halving.training.sgd.inputs import Batches, Matrix, is_column, matrix_of
from dask_halving.training.sgd.learner import Learner


def train(
    models: Sequence[Any], rows: Rows, batches: Sequence[np.ndarray], params: Mapping[str, Any]
) -> dict[int, Exception] | None:
    """Do to accepted models what `partial_fit` on each batch of row positions would.

    Returns the exceptions of those that failed, by position. Returns None, with the models
    untouched, if the input is not covered or the installed scikit-learn computes otherwise.
    """
    if not len(models) or not len(batches):
        return {}
    weights = rows.params.get("sample_weight")
    if (
        set(params) - {"classes"}
        or set(rows.params) - {"sample_weight"}
        or not is_column(rows.y, len(rows))
        or not (weights is None or is_column(weights, len(rows)))
    ):
        return None
    matrix = matrix_of(rows)
    if matrix is None:
        return None

    cases = {selfcheck.case_of(model, params, matrix) for model in models}
    if not all(selfcheck.passes(case, _sweep) for case in cases):
        return None

    failures = {}
    for position in _sweep(models, rows, matrix, batches, params):
        try:
            _replay(models[position], rows, batches, params)
        except Exception as error:
            failures[position] = error
    return failures


def _replay(
    model: Any, rows: Rows, batches: Sequence[np.ndarray], params: Mapping[str, Any]
) -> None:
    """Only `partial_fit` knows its exception, and the state in which that leaves the model."""
    for part in map(rows.take, batches):
        model.partial_fit(part.X, part.y, **part.params, **params)


def _trial_call(row: Rows, matrix: Matrix, params: Mapping[str, Any]) -> bytes:
    """Arguments of the same kind as this row's, which are the same for most rows."""
    if isinstance(row.X, pd.DataFrame):
        X = pd.DataFrame(np.zeros(row.X.shape, matrix.dtype), columns=row.X.columns)
    else:
        X = np.zeros((1, 1), row.X.dtype)
    y = np.asarray(row.y)
    if "classes" not in params and y.dtype.kind in "fiu":
        y = np.zeros_like(y)
    return pickle.dumps((X, y, dict(params)))


def _sweep(
    models: Sequence[Any],
    rows: Rows,
    matrix: Matrix,
    batches: Sequence[np.ndarray],
    params: Mapping[str, Any],
) -> list[int]:
    """Train what the kernel can. Returns the positions of the other models, which are untouched."""
    from dask_halving.training.sgd import group  # Imports Numba.

    call = _trial_call(rows.take(batches[0][:1]), matrix, params)
    left = []
    by_classes: dict[tuple[Any, ...], dict[Learner, int]] = {}
    for position, model in enumerate(models):
        try:
            learner = Learner(model, call, matrix.shape[1])
        except Exception:
            left.append(position)
            continue
        if learner.dtype != matrix.dtype:
            left.append(position)
            continue
        key = () if learner.classes is None else tuple(learner.classes.tolist())
        by_classes.setdefault(key, {})[learner] = position

    for positions in by_classes.values():
        learners = list(positions)
        try:
            checked = Batches(rows, batches, matrix.dtype, learners[0].classes)
        except (TypeError, ValueError):
            left.extend(positions.values())
        else:
            left.extend(positions[learner] for learner in group.run(learners, matrix, checked))
    return sorted(left)
