"""Feeding XGBoost's external memory from blocks."""

import os
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xgboost
from sklearn.base import clone, is_classifier

from ....data.categories import categories_of
from ....data.rows import Rows, concat_rows
from ..external import Extent
from ..stopping import FRACTION, stopping_mask
from .xgb import FAMILY, training_on

Blocks = Callable[[], Iterator[Rows]]

# The stopping set stays in memory.
MAX_STOPPING_BYTES = 32 * 2**20
# The blocks in flight and their binned pages.
_BLOCK_BYTES = 48 * 2**20
# Bin edges come from a sample, since a sketch of all rows takes more memory than training does.
_SAMPLE_ROWS_PER_BIN = 200

_PER_ROW = {"sample_weight": "weight", "base_margin": "base_margin"}
_TAKE_MEMORY = ("max_bin", "max_depth", "max_leaves", "early_stopping_rounds")


class _Feed(xgboost.DataIter):
    def __init__(self, blocks: Blocks, folder: str, constants: Mapping[str, Any]) -> None:
        super().__init__(cache_prefix=os.path.join(folder, "cache"))
        self.blocks = blocks
        self.constants = constants
        self.remaining: Iterator[Rows] | None = None

    def reset(self) -> None:
        self.remaining = None

    def next(self, input_data: Callable[..., None]) -> bool:
        if self.remaining is None:
            self.remaining = self.blocks()
        rows = next(self.remaining, None)
        if rows is None:
            return False
        per_row = {_PER_ROW[name]: values for name, values in rows.params.items()}
        input_data(data=rows.X, label=rows.y, **per_row, **self.constants)
        return True


def _sketched_rows(estimator: Any, n_rows: int, categorical: bool) -> int:
    """A category that a sample lacked would fall into the bin of another."""
    if categorical or "c" in (estimator.feature_types or ()):
        return n_rows
    return min(n_rows, _SAMPLE_ROWS_PER_BIN * max(estimator.max_bin or 256, 256))


def _columns(X: Any) -> Iterator[np.ndarray]:
    """The values of each feature. To XGBoost, those that a sparse matrix omits are missing."""
    if sp.issparse(X):
        X = X.tocsc()
        return iter(np.split(X.data, X.indptr[1:-1]))
    if isinstance(X, pd.DataFrame):
        return (column.to_numpy(np.float32, na_value=np.nan) for _, column in X.items())
    return iter(np.asarray(X).T)


def _sample(blocks: Blocks, n_features: int, share: float, bins: int, seed: int) -> np.ndarray:
    """Random values of each feature, and its first distinct ones, so that rare ones get a bin."""
    rng = np.random.default_rng(seed)
    drawn: list[list[np.ndarray]] = [[] for _ in range(n_features)]
    distinct = [np.zeros(0, np.float32)] * n_features
    for rows in blocks():
        for at, values in enumerate(_columns(rows.X)):
            chosen = rng.choice(len(values), rng.binomial(len(values), share), replace=False)
            drawn[at].append(values[chosen])
            if len(distinct[at]) < bins:
                distinct[at] = pd.unique(np.append(distinct[at], values))[:bins].copy()
    longest = max(sum(map(len, parts)) for parts in drawn) + bins
    sample = np.full((longest, n_features), np.nan, np.float32)
    for at, parts in enumerate(drawn):
        values = np.concatenate([*parts, distinct[at]])
        sample[: len(values), at] = values
    return sample


def _hold_out(blocks: Blocks, size: float, stratify: bool, seed: int) -> tuple[Blocks, Rows]:
    """The blocks less a stopping set, and that set, drawn evenly from all their `size` bytes."""
    fraction = min(FRACTION, MAX_STOPPING_BYTES / max(size, 1))

    def masked() -> Iterator[tuple[Rows, np.ndarray]]:
        rng = np.random.default_rng(seed)
        return ((rows, stopping_mask(rows, stratify, rng, fraction)) for rows in blocks())

    held = concat_rows([rows.take(np.flatnonzero(mask)) for rows, mask in masked()])
    return lambda: (rows.where(~mask) for rows, mask in masked()), held


def fit_from_blocks(
    estimator: Any,
    blocks: Blocks,
    n_rows: int,
    params: Mapping[str, Any],
    classes: Any,
    scratch: str | None,
    seed: int,
) -> None:
    def filled() -> Iterator[Rows]:
        return (rows for rows in blocks() if len(rows))

    # The estimator's own `fit` runs on a stand-in, from which it only learns the classes.
    first = next(filled(), None)
    if first is None:
        raise ValueError("There are no rows to train on.")
    if unknown := sorted(first.params.keys() - _PER_ROW.keys()):
        raise TypeError(f"XGBoost takes no per-row parameter {unknown[0]!r}.")
    size, first = first.__sizeof__() / len(first) * n_rows, first.take(np.arange(1))
    labels = first.y
    if is_classifier(estimator):
        labels = (
            np.unique(np.concatenate([np.unique(rows.y) for rows in filled()]))
            if classes is None
            else np.asarray(classes)
        )

    train: Blocks = filled
    if FAMILY.needs_stopping_set(estimator, params):
        train, held = _hold_out(filled, size, is_classifier(estimator), seed)
        params = FAMILY.with_stopping_set(estimator, Rows(None, None, params), held)

    weights = params.get("feature_weights", estimator.feature_weights)
    constants = {"feature_types": estimator.feature_types}
    binning = {
        "missing": estimator.missing,
        "nthread": estimator.n_jobs,
        "max_bin": estimator.max_bin,
        "enable_categorical": estimator.enable_categorical,
    }
    edges = None
    if (sketched := _sketched_rows(estimator, n_rows, bool(categories_of(first.X)))) < n_rows:
        share, bins = sketched / n_rows, estimator.max_bin or 256
        sample = _sample(train, np.shape(first.X)[1], share, bins, seed)
        edges = xgboost.QuantileDMatrix(sample, **constants, **binning)
        del sample
    if scratch is not None:
        os.makedirs(scratch, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="xgboost-", dir=scratch) as folder:

        def matrix(_: Any) -> Any:
            feed = _Feed(train, folder, constants)
            made = xgboost.ExtMemQuantileDMatrix(feed, ref=edges, **binning)
            made.set_info(feature_weights=weights)
            return made

        try:
            with training_on(estimator, matrix):
                estimator.fit(first.X, labels, **params)
        except BaseException as error:
            # The traceback holds the matrix, which must go before its files do.
            traceback.clear_frames(error.__traceback__)
            raise


def peak_bytes(estimator: Any, candidates: Iterable[Mapping[str, Any]], extent: Extent) -> int:
    settings = {
        repr(chosen := {k: v for k, v in params.items() if k in _TAKE_MEMORY}): chosen
        for params in candidates
    }
    return max(_peak_bytes(clone(estimator).set_params(**s), extent) for s in settings.values())


def _peak_bytes(estimator: Any, extent: Extent) -> int:
    """A rule fitted to stay above measured peaks."""
    n_rows, n_features, bins = extent.rows, extent.features, estimator.max_bin or 256
    # Each feature's quantile sketch has more and longer levels as the rows grow.
    levels, sketched = 1, _sketched_rows(estimator, n_rows, extent.categorical)
    while 2**levels * levels * 8 * bins < sketched:
        levels += 1
    sketches = n_features * 16 * (levels + 3) * min(levels * 8 * bins, sketched)
    sketches += 2 * 8 * n_features * sketched * (sketched < n_rows)
    depth = 6 if estimator.max_depth is None else estimator.max_depth
    nodes = min(2**depth if depth else n_rows, 2 * (estimator.max_leaves or n_rows), n_rows)
    histograms = nodes * n_features * bins * 16
    # Labels, margins, gradients and positions, which come after the sketches have gone.
    training = n_rows * (30 + 14 * (extent.classes if extent.classes > 2 else 1))
    # Each block has a buffer for each node that is being split.
    training += extent.blocks * min(nodes // 2, 256) * 12 * 1024
    stopping = 2 * MAX_STOPPING_BYTES if FAMILY.needs_stopping_set(estimator, {}) else 0
    return int(_BLOCK_BYTES + max(sketches, training) + histograms + stopping)
