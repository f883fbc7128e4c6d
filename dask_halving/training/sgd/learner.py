"""An estimator's state on its way into the sweep, between batches, and back."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from dask_halving.data.rows import Rows
from dask_halving.training.sgd.settings import describe, shuffle_seeds

WEIGHTS = ("coef_", "_standard_coef", "_average_coef")


class Learner:
    """One estimator in training. The estimator itself changes only in `finish`.

    It starts with a real `partial_fit` of a copy on one row. That way scikit-learn validates the
    parameters, classes and feature names, and makes the attributes that are not learnt.
    """

    def __init__(self, model: Any, sample: Rows, params: Mapping[str, Any]) -> None:
        trial = copy.copy(model)
        for name, value in vars(model).items():
            if isinstance(value, np.ndarray):
                setattr(trial, name, value.copy())
        trial.partial_fit(sample.X, sample.y, **params)

        self.model = model
        self.classes = getattr(trial, "classes_", None)
        self.dtype = trial.coef_.dtype
        self.count = len(trial.intercept_)
        self.lanes = describe(trial, self.count)
        self.seeds = shuffle_seeds(trial, self.count)
        self.attributes = {
            name: value
            for name, value in vars(trial).items()
            if (name.startswith("_") or name.endswith("_")) and name not in WEIGHTS
        }

        self.t = getattr(model, "t_", 1.0)
        zeros = np.zeros(self.count, self.dtype)
        name = "_standard_intercept" if model.average else "intercept_"
        self.intercept = getattr(model, name, zeros).copy()
        self.mean_intercept = getattr(model, "_average_intercept", zeros).copy()
        self.shows_mean = bool(model.average) and (
            getattr(model, "intercept_", None) is getattr(model, "_average_intercept", zeros)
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
        vars(model).update(self.attributes)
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
