"""What forests and bagging have in common: a mean over independent members."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .base import Load, Series, WarmStarting


class Averaging(WarmStarting):
    def nests(self, estimator: Any) -> bool:
        # A prefix would carry the out-of-bag attributes of the whole.
        return not estimator.oob_score

    def continues(self, estimator: Any, params: Mapping[str, Any]) -> bool:
        return True

    def series(self, full: Any, sizes: Sequence[int], load: Load) -> Series | None:
        return _RunningMean(self, load)

    def leaves_rows_out(self, estimator: Any) -> bool:
        return bool(estimator.bootstrap)

    def validated(self, model: Any, X: Any) -> Any:
        """X as the members take it."""
        raise NotImplementedError

    def vote(self, model: Any, member: int, X: Any, method: str) -> np.ndarray:
        """One member's term of the mean, with a first axis of rows."""
        raise NotImplementedError

    def vote_method(self, model: Any, method: str) -> str:
        """The members' method whose mean gives this method of the ensemble."""
        from_proba = is_classifier(model) and method in ("predict", "predict_log_proba")
        return "predict_proba" if from_proba else method

    def from_mean(self, model: Any, method: str, mean: np.ndarray) -> Any:
        if self.vote_method(model, method) != "predict_proba":
            return mean
        several = isinstance(model.classes_, list)
        classes = model.classes_ if several else [model.classes_]
        outputs = np.split(mean, np.cumsum([len(labels) for labels in classes])[:-1], axis=1)
        if method == "predict":
            picked = [labels[p.argmax(axis=1)] for labels, p in zip(classes, outputs, strict=True)]
            return np.stack(picked, axis=1) if several else picked[0]
        if method == "predict_log_proba":
            outputs = [np.log(proba) for proba in outputs]
        return outputs if several else outputs[0]


class _RunningMean:
    """Asks each member once for each side, adding in the order that the ensemble does."""

    def __init__(self, family: Averaging, load: Load) -> None:
        self.family = family
        self.load = load
        self.sides: dict[str, Any] = {}
        self.sums: dict[str, tuple[int, Any]] = {}

    def respond(self, model: Any, method: str, side: str) -> Any:
        if method not in ("predict", "predict_proba") or not hasattr(model, method):
            return None
        if side not in self.sides:
            self.sides[side] = self.family.validated(model, self.load(side))
        done, total = self.sums.pop(side, (0, 0.0))
        size, asked = len(model.estimators_), self.family.vote_method(model, method)
        for member in range(done, size):
            vote = self.family.vote(model, member, self.sides[side], asked)
            total += np.asarray(vote, np.float64)
        self.sums[side] = size, total
        return self.family.from_mean(model, method, total / size)
