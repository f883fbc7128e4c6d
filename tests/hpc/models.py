"""Estimators for these tests. The stored checkpoint holds pickles of `Descent`."""

import faulthandler
import os
import resource
import signal
import time

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from tests.hpc.desk import Desk


class Descent(RegressorMixin, BaseEstimator):
    """Least squares by gradient steps: a batch that is skipped, repeated or moved shows."""

    def __init__(self, rate=0.1, epochs=3, hazard=None, desk=None):
        self.rate, self.epochs, self.hazard, self.desk = rate, epochs, hazard, desk

    def fit(self, X, y):
        vars(self).pop("coef_", None)
        for _ in range(self.epochs):
            self._step(X, y)
        self._report(len(X) * self.epochs)
        return self

    def partial_fit(self, X, y):
        self._step(X, y)
        self._report(len(X))
        return self

    def _step(self, X, y):
        coef = np.array(getattr(self, "coef_", np.zeros(X.shape[1])))
        errors = y - (X * coef).sum(axis=1)
        # A list, so that the pickle does not depend on NumPy's version.
        self.coef_ = (coef + self.rate * (X * errors[:, None]).mean(axis=0)).tolist()

    def _report(self, rows):
        if self.hazard:
            HAZARDS[self.hazard]()
        if self.desk:
            Desk(self.desk).feed(rows)

    def predict(self, X):
        return (X * np.array(self.coef_)).sum(axis=1)


def _segfault():
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


def _hoard():
    """Takes 1 GB, which is more than the tests' workers may."""
    hoard = np.ones(2**27)
    time.sleep(60)
    raise AssertionError(f"Nothing minded {hoard.nbytes} bytes.")


def _fail():
    raise ZeroDivisionError("as ordered")


HAZARDS = {"segfault": _segfault, "memory": _hoard, "error": _fail}


def reported_score(desk, model, X, y):
    """Lets the desk follow an estimator that knows nothing of it."""
    Desk(desk).feed(len(X))
    return model.score(X, y)
