"""Bagging of any estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.utils.validation import validate_data

from ....data.rows import Rows
from ..memo import Bins
from .averaging import Averaging
from .base import Load, Series

# Private: one seed a member, from which `estimators_samples_` is derived.
_SEEDS = "_seeds"


class Bagging(Averaging):
    classes = (BaggingClassifier, BaggingRegressor)

    def fit(self, estimator: Any, rows: Rows, bins: Bins | None = None, start: Any = None) -> None:
        if not hasattr(start, _SEEDS):
            start = None
        super().fit(estimator, rows, bins, start)
        if start is not None and len(getattr(estimator, _SEEDS)) < estimator.n_estimators:
            # A warm start keeps only the seeds of the members that it added.
            seeds = [getattr(start, _SEEDS), getattr(estimator, _SEEDS)]
            setattr(estimator, _SEEDS, np.concatenate(seeds))

    def shrink(self, full: Any, estimator: Any) -> bool:
        if not hasattr(full, _SEEDS):
            return False
        per_member = ("estimators_", "estimators_features_", _SEEDS)
        cut = {name: getattr(full, name)[: estimator.n_estimators] for name in per_member}
        self.adopt(estimator, full, **cut)
        return True

    def series(self, full: Any, sizes: Sequence[int], load: Load) -> Series | None:
        # Several jobs add in another order, and a regressor adds in its members' precision.
        in_order = full.n_jobs in (None, 1)
        in_double = is_classifier(full) or hasattr(full.estimators_[0], "tree_")
        return super().series(full, sizes, load) if in_order and in_double else None

    def leaves_rows_out(self, estimator: Any) -> bool:
        share = estimator.max_samples
        takes_all = share is None or (isinstance(share, float) and share >= 1)
        return bool(estimator.bootstrap) or not takes_all

    def validated(self, model: Any, X: Any) -> Any:
        return validate_data(
            model, X, reset=False, dtype=None, accept_sparse=["csr", "csc"], ensure_all_finite=False
        )

    def vote(self, model: Any, member: int, X: Any, method: str) -> np.ndarray:
        voter, X = model.estimators_[member], X[:, model.estimators_features_[member]]
        if method != "predict_proba":
            return np.asarray(getattr(voter, method)(X))
        # Members are fitted on class numbers, and may not have seen them all.
        vote = np.zeros((X.shape[0], model.n_classes_))
        if hasattr(voter, "predict_proba"):
            vote[:, voter.classes_] = voter.predict_proba(X)
        else:
            vote[np.arange(len(vote)), voter.predict(X)] = 1
        return vote


FAMILY = Bagging()
