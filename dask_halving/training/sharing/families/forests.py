"""Random forests and extra trees."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import ensemble
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from .averaging import Averaging


class Forests(Averaging):
    classes = (
        ensemble.RandomForestClassifier,
        ensemble.RandomForestRegressor,
        ensemble.ExtraTreesClassifier,
        ensemble.ExtraTreesRegressor,
    )

    def continues(self, estimator: Any, params: Mapping[str, Any]) -> bool:
        # A warm start would warn about the preset class weights.
        return not isinstance(estimator.class_weight, str)

    def shrink(self, full: Any, estimator: Any) -> bool:
        self.adopt(estimator, full, estimators_=full.estimators_[: estimator.n_estimators])
        return True

    def validated(self, model: Any, X: Any) -> Any:
        takes_nan = not sp.issparse(X) and get_tags(model.estimators_[0]).input_tags.allow_nan
        finite = "allow-nan" if takes_nan else True
        return validate_data(
            model, X, reset=False, dtype=np.float32, accept_sparse="csr", ensure_all_finite=finite
        )

    def vote(self, model: Any, member: int, X: Any, method: str) -> np.ndarray:
        vote = getattr(model.estimators_[member], method)(X, check_input=False)
        return np.hstack(vote) if isinstance(vote, list) else vote


FAMILY = Forests()
