"""Histogram boosting of scikit-learn."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from ....data.rows import Rows
from ..memo import Bins
from .base import overridden
from .staged import Staged

# Private: the trees of each iteration, the method that bins, what that fits, and the seed by
# which `fit` cuts its validation rows.
_TREES, _BIN, _MAPPER, _SEED = "_predictors", "_bin_data", "_bin_mapper", "_random_seed"

_BINNING = (
    "categorical_features",
    "class_weight",
    "early_stopping",
    "max_bins",
    "random_state",
    "validation_fraction",
)


@dataclass
class _Binned:
    random_state: int
    """For estimators that have none."""
    seed: Any = None
    mapper: Any = None
    rows: dict[bool, np.ndarray] = field(default_factory=dict)
    """By whether they are for training."""


class HistogramBoosting(Staged):
    classes = (HistGradientBoostingClassifier, HistGradientBoostingRegressor)
    size = "max_iter"
    harmless_params = frozenset({"sample_weight", "y_val", "sample_weight_val"})
    eval_params = frozenset({"X_val"})

    def n_stages(self, model: Any) -> int:
        return int(model.n_iter_)

    def continues(self, estimator: Any, params: Mapping[str, Any]) -> bool:
        return estimator.scoring == "loss" or estimator.early_stopping is False

    def bin_settings(self, estimator: Any) -> dict[str, Any] | None:
        # A loss of the user's decides whether the validation rows are stratified.
        if not (hasattr(estimator, _BIN) and isinstance(estimator.loss, str)):
            return None
        return {name: getattr(estimator, name, None) for name in _BINNING}

    def fit(self, estimator: Any, rows: Rows, bins: Bins | None = None, start: Any = None) -> None:
        if start is not None and start.n_iter_ < start.max_iter:
            # It stopped early, and a larger one would stop in the same place.
            self.adopt(estimator, start)
            return
        with nullcontext() if bins is None else _binning_once(estimator, bins):
            super().fit(estimator, rows, bins, None if start is None or _may_stop(start) else start)

    def shrink(self, full: Any, estimator: Any) -> bool:
        if not hasattr(full, _TREES):
            return False
        size = estimator.max_iter
        # The scores start with that of no trees at all.
        cut = {
            name: getattr(full, name)[: size + 1] for name in ("train_score_", "validation_score_")
        }
        self.adopt(estimator, full, **cut, **{_TREES: getattr(full, _TREES)[:size]})
        return True


@contextmanager
def _binning_once(estimator: Any, bins: Bins) -> Iterator[None]:
    """A context in which `fit` fills `bins`, or takes its binned rows from them."""
    usual, state = getattr(estimator, _BIN), vars(estimator)
    fills = bins.content is None
    binned = bins.content or _Binned(secrets.randbits(31))

    def bin_data(*data: Any, **options: Any) -> np.ndarray:
        part: Any = options.get("is_training_data")
        if not fills and part in binned.rows and state[_SEED] == binned.seed:
            state[_MAPPER] = binned.mapper
            return binned.rows[part]
        start = perf_counter()
        rows = usual(*data, **options)
        # Where a release has other names for these, nothing is kept and each fit bins for itself.
        if fills and part is not None and {_SEED, _MAPPER} <= state.keys():
            binned.seed, binned.mapper = state[_SEED], state[_MAPPER]
            binned.rows[part] = rows
            bins.seconds += perf_counter() - start
        return rows

    seeded = {"random_state": binned.random_state} if estimator.random_state is None else {}
    with overridden(estimator, **seeded, **{_BIN: bin_data}):
        yield
    if fills:
        bins.content, bins.n_bytes = binned, sum(rows.nbytes for rows in binned.rows.values())


def _may_stop(model: Any) -> bool:
    """Whether its last iteration may be the one that stops it, which a warm start would miss."""
    if not model.do_early_stopping_:
        return False
    scores = model.validation_score_ if len(model.validation_score_) else model.train_score_
    recent = scores[-model.n_iter_no_change - 1 :]
    return len(recent) > model.n_iter_no_change and not recent[1:].max() > recent[0] + model.tol


FAMILY = HistogramBoosting()
