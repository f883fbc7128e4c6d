"""Shrinking a block's predictions to a few weighted rows that give the same score."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import entropy
from sklearn import metrics

from dask_halving.data.rows import Rows, n_rows
from dask_halving.training.tallies import BY_SCORER_NAME, Table

Evaluate = Callable[[Rows], float]
"""The scorer, applied to rows whose X is the model's response."""


@dataclass(frozen=True)
class Reducer:
    chunk: Callable[[Rows, Evaluate], Rows]
    finalize: Callable[[Rows, Evaluate], float] = lambda rows, evaluate: evaluate(rows)
    block_scorer: Any = None
    """What `chunk` evaluates, if that is not the scorer itself."""
    averages: bool = True
    """If so, a block without weight is left out. If not, its labels still count."""


def weights_of(rows: Rows) -> np.ndarray:
    weights = rows.params.get("sample_weight")
    # The response of a model with several outputs is a list of them, not of rows.
    size = len(rows) if rows.y is None else n_rows(rows.y)
    return np.ones(size) if weights is None else np.asarray(weights, float)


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


def _indicators(rows: Rows, evaluate: Evaluate) -> Rows:
    """A few rows with the same confusion counts in each column of multi-label data."""
    y, said = (v.toarray() if sp.issparse(v) else np.asarray(v) for v in (rows.y, rows.X))
    weights = weights_of(rows)
    binary = y.ndim == 2 and y.shape == said.shape and np.isin([y, said], (0, 1)).all()
    if not binary or (weights < 0).any() or len(y) <= 3 * y.shape[1]:
        return _weighted(said, y, weights)
    # Each column's four counts lie end to end on one line, which is cut wherever one ends.
    cells = (2 * y + said).astype(np.uint8).T
    ends = np.cumsum([np.bincount(column, weights, 4) for column in cells], axis=1)
    ends = ends / np.maximum(ends[:, -1:], np.finfo(float).tiny)
    cuts = np.unique([0, *ends.ravel(), 1])
    y, said = np.divmod((cuts[:-1, None, None] >= ends[:, :3]).sum(axis=2), 2)
    return _weighted(said, y, np.diff(cuts) * weights.sum())


def _from_table(formula: Callable[[Table], float]) -> Reducer:
    return Reducer(_confusion, lambda rows, _: formula(Table(rows.y, rows.X, weights_of(rows))))


def _skill(loss: str, null_loss: Callable[[np.ndarray, int], float]) -> Reducer:
    """D2: the mean loss against that of always predicting the shares of the classes."""

    def chunk(rows: Rows, evaluate: Evaluate) -> Rows:
        codes, labels = pd.factorize(np.asarray(rows.y).ravel())
        summary = np.tile([-evaluate(rows), rows.X.shape[1]], (len(labels), 1))
        return _weighted(summary, labels, np.bincount(codes, weights_of(rows)))

    def finalize(rows: Rows, evaluate: Evaluate) -> float:
        weights = weights_of(rows)
        shares = np.bincount(pd.factorize(rows.y)[0], weights) / weights.sum()
        null = null_loss(shares, rows.X[0, 1])
        return 1 - np.average(rows.X[:, 0], weights=weights) / null if null > 0 else np.nan

    return Reducer(chunk, finalize, metrics.get_scorer(loss))


def _null_brier(shares: np.ndarray, n_classes: int) -> float:
    return float(shares @ (1 - shares)) / (2 if n_classes == 2 else 1)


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
CONFUSION = Reducer(_confusion, averages=False)
INDICATORS = Reducer(_indicators)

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


BY_NAME = {
    **{name: _from_table(formula) for name, formula in BY_SCORER_NAME.items()},
    "d2_brier_score": _skill("neg_brier_score", _null_brier),
    "d2_log_loss_score": _skill("neg_log_loss", lambda shares, _: entropy(shares)),
}
"""These never call the scorer, so they hold only for a scorer just as its name gives it."""


def reducer_for(metric: Any, options: Mapping[str, Any], one_label: bool) -> Reducer | None:
    """None means that the predictions must be gathered. `one_label`: each row has one class."""
    reducer = next((r for known, r in _BY_METRIC.items() if known is metric), None)
    if not options.get("normalize", True) or options.get("k") == 1:
        return None
    if reducer is CONFUSION and not one_label:
        average = options.get("average")
        return MEAN if average == "samples" else INDICATORS if average else None
    return reducer
