"""Gradient boosting of scikit-learn."""

from collections.abc import Mapping
from typing import Any

from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

from .staged import Staged


class GradientBoosting(Staged):
    classes = (GradientBoostingClassifier, GradientBoostingRegressor)

    def n_stages(self, model: Any) -> int:
        return len(model.estimators_)

    def continues(self, estimator: Any, params: Mapping[str, Any]) -> bool:
        # A warm start forgets the losses by which it stops early.
        return estimator.n_iter_no_change is None

    def shrink(self, full: Any, estimator: Any) -> bool:
        size = min(estimator.n_estimators, self.n_stages(full))
        per_stage = {"estimators_", "train_score_", "oob_improvement_", "oob_scores_"}
        cut = {name: getattr(full, name)[:size] for name in per_stage & vars(full).keys()}
        if "oob_scores_" in cut:
            cut["oob_score_"] = cut["oob_scores_"][-1]
        self.adopt(estimator, full, n_estimators_=size, **cut)
        return True


FAMILY = GradientBoosting()
