"""Estimators and data that tell what happened to them. The first column of X is the row number."""

import collections
import os
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


@dataclass
class Call:
    method: str
    model: object
    quality: float
    rows: np.ndarray
    y: np.ndarray
    seen: np.ndarray
    params: dict


CALLS: list[Call] = []
"""Filled only on an embedded cluster, whose workers are threads of the test's process."""


def calls(method):
    return [call for call in CALLS if call.method == method]


class Spy(ClassifierMixin, BaseEstimator):
    """Scores its `quality`."""

    def __init__(self, quality=0.0, size=1):
        self.quality, self.size = quality, size

    def _note(self, method, X, y, **params):
        rows = np.asarray(X)[:, 0].astype(int)
        CALLS.append(Call(method, self, self.quality, rows, np.asarray(y), self.seen_, params))
        return rows

    def fit(self, X, y, sample_weight=None, extra=None):
        self.seen_, self.classes_, self.n_features_in_ = np.zeros(0, int), np.unique(y), X.shape[1]
        self.seen_ = self._note("fit", X, y, sample_weight=sample_weight, extra=extra)
        return self

    def partial_fit(self, X, y, classes=None, sample_weight=None):
        self.seen_, self.classes_ = getattr(self, "seen_", np.zeros(0, int)), classes
        rows = self._note("partial_fit", X, y, sample_weight=sample_weight, classes=classes)
        self.seen_ = np.concatenate([self.seen_, rows])
        return self

    def predict(self, X):
        return np.full(len(X), self.classes_[0])

    def score(self, X, y, sample_weight=None):
        self._note("score", X, y, sample_weight=sample_weight)
        return self.quality


def numbered(n_rows, n_classes=2, width=3):
    X = np.random.default_rng(0).normal(size=(n_rows, width))
    X[:, 0] = np.arange(n_rows)
    return X, np.random.default_rng(1).permutation(n_rows) % n_classes


def qualities(count):
    return {"quality": [index / count for index in range(count)]}


def _noted_read(block, log, block_id=None):
    with open(log, "a") as file:
        file.write(f"{block_id[0]} {os.getpid()}\n")
    return block


def counting_reads(X, log):
    """The same array, and a function that gives how often each block has been read."""
    Path(log).touch()
    counted = da.map_blocks(_noted_read, X, str(log), meta=X._meta)

    def reads():
        return collections.Counter(line.split()[0] for line in Path(log).read_text().splitlines())

    return counted, reads
