"""Histogram boosting of scikit-learn."""

from collections.abc import Mapping
from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from ....data.rows import Rows
from ..memo import Bins
from .staged import Staged

# Private: the trees of each iteration.
_TREES = "_predictors"


class HistogramBoosting(Staged):
    classes = (HistGradientBoostingClassifier, HistGradientBoostingRegressor)
    size = "max_iter"
    harmless_params = frozenset({"sample_weight", "y_val", "sample_weight_val"})
    eval_params = frozenset({"X_val"})

    def n_stages(self, model: Any) -> int:
        return int(model.n_iter_)

    def continues(self, estimator: Any, params: Mapping[str, Any]) -> bool:
        return estimator.scoring == "loss" or estimator.early_stopping is False

    def fit(self, estimator: Any, rows: Rows, bins: Bins | None = None, start: Any = None) -> None:
        if start is not None and start.n_iter_ < start.max_iter:
            # It stopped early, and a larger one would stop in the same place.
            self.adopt(estimator, start)
            return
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


def _may_stop(model: Any) -> bool:
    """Whether its last iteration may be the one that stops it, which a warm start would miss."""
    if not model.do_early_stopping_:
        return False
    scores = model.validation_score_ if len(model.validation_score_) else model.train_score_
    recent = scores[-model.n_iter_no_change - 1 :]
    return len(recent) > model.n_iter_no_change and not recent[1:].max() > recent[0] + model.tol


FAMILY = HistogramBoosting()
