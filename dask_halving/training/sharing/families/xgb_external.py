"""Feeding XGBoost's external memory from blocks."""

import os
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import xgboost
from sklearn.base import is_classifier

from ....data.rows import Rows, concat_rows
from ..stopping import FRACTION, stopping_mask
from .xgb import FAMILY, training_on

Blocks = Callable[[], Iterator[Rows]]

# The stopping set stays in memory.
MAX_STOPPING_BYTES = 32 * 2**20
# The blocks in flight and their binned pages.
_BLOCK_BYTES = 96 * 2**20

_PER_ROW = {"sample_weight": "weight", "base_margin": "base_margin"}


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


def _hold_out(blocks: Blocks, stratify: bool, seed: int) -> tuple[Blocks, Rows]:
    """The blocks less a stopping set, and that set, drawn evenly from all of them."""
    total = sum(rows.__sizeof__() for rows in blocks())
    fraction = min(FRACTION, MAX_STOPPING_BYTES / max(total, 1))

    def masked() -> Iterator[tuple[Rows, np.ndarray]]:
        rng = np.random.default_rng(seed)
        return ((rows, stopping_mask(rows, stratify, rng, fraction)) for rows in blocks())

    held = concat_rows([rows.take(np.flatnonzero(mask)) for rows, mask in masked()])
    return lambda: (rows.where(~mask) for rows, mask in masked()), held


def fit_from_blocks(
    estimator: Any,
    blocks: Blocks,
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
    first = first.take(np.arange(1))
    labels = first.y
    if is_classifier(estimator):
        labels = (
            np.unique(np.concatenate([np.unique(rows.y) for rows in filled()]))
            if classes is None
            else np.asarray(classes)
        )

    train: Blocks = filled
    if FAMILY.needs_stopping_set(estimator, params):
        train, held = _hold_out(filled, is_classifier(estimator), seed)
        params = FAMILY.with_stopping_set(estimator, Rows(None, None, params), held)

    weights = params.get("feature_weights", estimator.feature_weights)
    constants = {"feature_types": estimator.feature_types}
    if scratch is not None:
        os.makedirs(scratch, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="xgboost-", dir=scratch) as folder:

        def matrix(_: Any) -> Any:
            made = xgboost.ExtMemQuantileDMatrix(
                _Feed(train, folder, constants),
                missing=estimator.missing,
                nthread=estimator.n_jobs,
                max_bin=estimator.max_bin,
                enable_categorical=estimator.enable_categorical,
            )
            made.set_info(feature_weights=weights)
            return made

        try:
            with training_on(estimator, matrix):
                estimator.fit(first.X, labels, **params)
        except BaseException as error:
            # The traceback holds the matrix, which must go before its files do.
            traceback.clear_frames(error.__traceback__)
            raise


def peak_bytes(estimator: Any, n_rows: int, n_features: int, n_classes: int) -> int:
    """A rule fitted to measured peaks, which it exceeds by up to a half."""
    bins = estimator.max_bin or 256
    # Each feature's quantile sketch has more and longer levels as the rows grow.
    levels = 1
    while 2**levels * levels * 8 * bins < n_rows:
        levels += 1
    sketches = n_features * 16 * (levels + 3) * min(levels * 8 * bins, n_rows)
    # Labels, margins, gradients and positions, which come after the sketches have gone.
    per_row = n_rows * (30 + 14 * (n_classes if n_classes > 2 else 1))
    depth = 6 if estimator.max_depth is None else estimator.max_depth
    nodes = min(2**depth if depth else n_rows, 2 * (estimator.max_leaves or n_rows), n_rows)
    histograms = nodes * n_features * bins * 16
    stopping = 2 * MAX_STOPPING_BYTES if FAMILY.needs_stopping_set(estimator, {}) else 0
    return int(_BLOCK_BYTES + max(sketches, per_row) + histograms + stopping)
