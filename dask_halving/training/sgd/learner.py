"""An estimator's state on its way into the sweep, between batches, and back."""

import pickle
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from dask_halving.training.sgd.settings import describe, shuffle_seeds

WEIGHTS = ("coef_", "_standard_coef", "_average_coef")
OF_THE_DATA = ("n_features_in_", "feature_names_in_", "classes_")


@dataclass(frozen=True)
class _Blueprint:
    dtype: np.dtype
    lanes: np.ndarray
    attributes: dict[str, Any]


@cache
def _parameter_names(kind: Any) -> list[str]:
    return list(kind().get_params())


@lru_cache(maxsize=1024)
def _blueprint(kind: Any, settings: bytes, call: bytes) -> _Blueprint:
    """What a real `partial_fit` of a new estimator on one row makes.

    That way scikit-learn validates the parameters, classes and feature names, and makes the
    attributes that are not learnt.
    """
    (parameters, known), (X, y, params) = pickle.loads(settings), pickle.loads(call)
    trial = kind(**parameters).partial_fit(X, y, **(known | params))
    attributes = {
        name: value
        for name, value in vars(trial).items()
        if (name.startswith("_") or name.endswith("_")) and name not in WEIGHTS
    }
    return _Blueprint(trial.coef_.dtype, describe(trial, len(trial.intercept_)), attributes)


class Learner:
    """One estimator in training. The estimator itself changes only in `finish`.

    `call` is the pickled X, y and keywords of a `partial_fit` that stands for all of them. Raises
    whatever that raises, and ValueError for a model that was trained on other kinds of data.
    """

    def __init__(self, model: Any, call: bytes, n_features: int) -> None:
        kind = model.__class__
        parameters = {name: getattr(model, name) for name in _parameter_names(kind)}
        known = {"classes": model.classes_} if hasattr(model, "classes_") else {}
        blueprint = _blueprint(kind, pickle.dumps((parameters, known)), call)
        self.model, self.dtype, self.lanes = model, blueprint.dtype, blueprint.lanes
        self.attributes = {**blueprint.attributes, "n_features_in_": n_features}
        self.classes = self.attributes.get("classes_")
        self.count = len(self.lanes)
        self.seeds = shuffle_seeds(model, self.count)
        if any(name.endswith("_") for name in vars(model)) and not self._carries_on(n_features):
            raise ValueError("The model was trained on other data, or with other settings.")

        self.t = getattr(model, "t_", 1.0)
        zeros = np.zeros(self.count, self.dtype)
        name = "_standard_intercept" if model.average else "intercept_"
        self.intercept = getattr(model, name, zeros).copy()
        self.mean_intercept = getattr(model, "_average_intercept", zeros).copy()
        self.shows_mean = bool(model.average) and (
            getattr(model, "intercept_", None) is getattr(model, "_average_intercept", zeros)
        )

    def _carries_on(self, n_features: int) -> bool:
        state = vars(self.model)
        weights = (state[name] for name in (WEIGHTS if self.model.average else WEIGHTS[:1]))
        return (
            all(
                np.array_equal(state.get(name, ()), self.attributes.get(name, ()))
                for name in OF_THE_DATA
            )
            and all(w.size == self.count * n_features and w.dtype == self.dtype for w in weights)
            and np.size(state["intercept_"]) == self.count
        )

    def positive_class(self, lane: int) -> int | None:
        if self.classes is None:
            return None
        return lane if self.count > 1 else 1

    def load_weights(self, lane: int, weights: np.ndarray, mean: np.ndarray) -> None:
        """Copy a lane's weights into arrays of zeros."""
        model = self.model
        if hasattr(model, "coef_"):
            current = model._standard_coef if model.average else model.coef_
            weights[:] = current.reshape(self.count, -1)[lane]
            if model.average:
                mean[:] = model._average_coef.reshape(self.count, -1)[lane]

    def end_batch(self, n_rows: int, intercept: np.ndarray, mean_intercept: np.ndarray) -> None:
        """Keep of the new intercepts what `partial_fit` keeps, in the precision that it does."""
        self.t += n_rows
        showed_mean = self.shows_mean
        self.shows_mean = bool(0 < self.model.average <= self.t - 1)
        if self.classes is None:
            self.intercept, self.mean_intercept = intercept, mean_intercept
            return
        self.mean_intercept[:] = mean_intercept
        # An averaging classifier does not carry its running intercept over to the next batch.
        # With several classes it stores that intercept in place of the mean.
        if self.count > 1:
            (self.mean_intercept if showed_mean else self.intercept)[:] = intercept
        elif not self.shows_mean:
            self.intercept = intercept

    def finish(self, weights: np.ndarray, mean: np.ndarray | None) -> None:
        """Hand these arrays, with a row for each lane, and the rest over to the estimator."""
        model = self.model
        for name, value in self.attributes.items():
            setattr(model, name, value.copy() if isinstance(value, np.ndarray) else value)
        model.t_ = self.t
        model.intercept_ = self.mean_intercept if self.shows_mean else self.intercept
        if mean is not None:
            if self.count == 1:
                weights, mean = weights[0], mean[0]
            model._standard_coef, model._standard_intercept = weights, self.intercept
            model._average_coef, model._average_intercept = mean, self.mean_intercept
        shown = mean if self.shows_mean and mean is not None else weights
        shape = (-1,) if self.classes is None else (self.count, -1)
        model.coef_ = shown if shown.ndim == len(shape) else shown.reshape(shape)
