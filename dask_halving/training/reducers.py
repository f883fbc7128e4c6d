"""Shrinking a block's predictions to a few weighted rows that give the same score."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from dask_halving.data.rows import Rows

Evaluate = Callable[[Rows], float]
"""The scorer, applied to rows whose X is the model's response."""


@dataclass(frozen=True)
class Reducer:
    chunk: Callable[[Rows, Evaluate], Rows]
    finalize: Callable[[Rows, Evaluate], float] = lambda rows, evaluate: evaluate(rows)


def weights_of(rows: Rows) -> np.ndarray:
    weights = rows.params.get("sample_weight")
    return np.ones(len(rows)) if weights is None else np.asarray(weights, float)


def _weighted(response: Any, y: Any, weights: Sequence[float] | np.ndarray) -> Rows:
    return Rows(np.asarray(response), np.asarray(y), {"sample_weight": np.asarray(weights, float)})


def _block_score(rows: Rows, evaluate: Evaluate) -> Rows:
    return _weighted([evaluate(rows)], [0], [weights_of(rows).sum()])


def _mean_score(rows: Rows, evaluate: Evaluate) -> float:
    return float(np.average(rows.X, weights=weights_of(rows)))


def _confusion(rows: Rows, evaluate: Evaluate) -> Rows:
    """One row for each pair of true and predicted label."""
    true, true_labels = pd.factorize(np.asarray(rows.y).ravel())
    said, said_labels = pd.factorize(np.asarray(rows.X).ravel())
    pair, pairs = pd.factorize(true * len(said_labels) + said)
    true, said = np.divmod(pairs, len(said_labels))
    return _weighted(said_labels[said], true_labels[true], np.bincount(pair, weights_of(rows)))


def _columns(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    shape = len(rows), -1
    return np.asarray(rows.y, float).reshape(shape), np.asarray(rows.X, float).reshape(shape)


def _moments(rows: Rows, evaluate: Evaluate) -> Rows:
    """Two rows with the block's mean and variance, both of y and of the error."""
    y, predicted = _columns(rows)
    weights = weights_of(rows)
    if len(rows) <= 2 or (weights < 0).any():
        return _weighted(predicted, y, weights)

    def two_points(values: np.ndarray) -> np.ndarray:
        mean = values[0] + np.average(values - values[0], axis=0, weights=weights)
        spread = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
        return np.array([mean - spread, mean + spread])

    targets = two_points(y)
    return _weighted(targets - two_points(y - predicted), targets, [weights.sum() / 2] * 2)


def _one_error(metric: Callable[..., Any], to_error: Callable[[Any], Any]) -> Reducer:
    """One row whose only error, in each output, is the block's root mean error."""

    def chunk(rows: Rows, evaluate: Evaluate) -> Rows:
        weights = weights_of(rows)
        root = metric(*_columns(rows), sample_weight=weights, multioutput="raw_values")
        return _weighted([to_error(root)], [np.zeros_like(root)], [weights.sum()])

    return Reducer(chunk)


def _worst(rows: Rows, evaluate: Evaluate) -> Rows:
    y, predicted = _columns(rows)
    return rows.take(np.abs(y - predicted).max(axis=1).argmax(keepdims=True))


MEAN = Reducer(_block_score, _mean_score)
SUM = Reducer(_block_score, lambda rows, evaluate: float(rows.X.sum()))
CONFUSION = Reducer(_confusion)

_BY_METRIC: dict[Callable[..., Any], Reducer] = {
    **dict.fromkeys(
        [
            metrics.accuracy_score,
            metrics.brier_score_loss,
            metrics.hamming_loss,
            metrics.log_loss,
            metrics.mean_absolute_error,
            metrics.mean_absolute_percentage_error,
            metrics.mean_gamma_deviance,
            metrics.mean_pinball_loss,
            metrics.mean_poisson_deviance,
            metrics.mean_squared_error,
            metrics.mean_squared_log_error,
            metrics.mean_tweedie_deviance,
            metrics.top_k_accuracy_score,
            metrics.zero_one_loss,
        ],
        MEAN,
    ),
    **dict.fromkeys(
        [
            metrics.balanced_accuracy_score,
            metrics.cohen_kappa_score,
            metrics.f1_score,
            metrics.fbeta_score,
            metrics.jaccard_score,
            metrics.matthews_corrcoef,
            metrics.precision_score,
            metrics.recall_score,
        ],
        CONFUSION,
    ),
    metrics.explained_variance_score: Reducer(_moments),
    metrics.r2_score: Reducer(_moments),
    metrics.max_error: Reducer(_worst),
    metrics.root_mean_squared_error: _one_error(metrics.root_mean_squared_error, np.positive),
    metrics.root_mean_squared_log_error: _one_error(metrics.root_mean_squared_log_error, np.expm1),
}


def reducer_for(metric: Any, options: Mapping[str, Any], one_label: bool) -> Reducer | None:
    """None means that the predictions must be gathered. `one_label`: each row has one class."""
    reducer = next((r for known, r in _BY_METRIC.items() if known is metric), None)
    if not options.get("normalize", True) or options.get("k") == 1:
        return None
    if reducer is CONFUSION and not one_label:
        return MEAN if options.get("average") == "samples" else None
    return reducer
