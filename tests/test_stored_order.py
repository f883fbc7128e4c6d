"""Results do not depend on the order in which rows are stored, unless that is asked for."""

import dask.array as da
import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import SGDClassifier, SGDRegressor

from dask_halving import HalvingGridSearchCV

pytestmark = pytest.mark.filterwarnings("ignore:.*(tie|same score).*:UserWarning")


def blobs(n_rows, n_classes, seed):
    centres = np.random.default_rng(0).normal(size=(n_classes, 10)) * (0.3 + n_classes / 25)
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    return centres[y] + rng.normal(size=(n_rows, 10)), y


def in_blocks(X, y, rows):
    return da.from_array(X, (rows, -1)), da.from_array(y, rows)


@pytest.mark.parametrize("large", [False, True], ids=["merged", "by_block"])
@pytest.mark.parametrize("n_classes", [2, 10])
def test_rows_sorted_by_label_score_like_shuffled_rows(request, n_classes, large):
    if large:
        request.getfixturevalue("as_if_large")
    (X, y), fresh = blobs(30_000, n_classes, 1), blobs(20_000, n_classes, 2)
    sgd = SGDClassifier("log_loss", random_state=0)
    scores = []
    for order in (np.arange(len(y)), np.argsort(y, kind="stable")):
        search = HalvingGridSearchCV(
            sgd, {"alpha": [0.003, 0.01, 0.03]}, resource="partial_fit", cv=2, random_state=0
        ).fit(*in_blocks(X[order], y[order], 1000))
        scores.append([search.best_score_, search.score(*fresh)])
    assert scores[0][1] > sgd.set_params(alpha=0.01).fit(X, y).score(*fresh) - 0.01
    np.testing.assert_allclose(*scores, atol=0.01)


def test_rows_sorted_by_a_quantity_score_like_shuffled_rows(as_if_large):
    X, _ = blobs(30_000, 2, 1)
    y = X[:, 0] + np.random.default_rng(3).normal(size=len(X))
    scores = []
    for order in (np.arange(len(y)), np.argsort(y)):
        search = HalvingGridSearchCV(
            SGDRegressor(random_state=0), {}, resource="partial_fit", cv=0.1, random_state=0
        )
        scores.append(search.fit(*in_blocks(X[order], y[order], 1000)).score(X, y))
    assert scores[1] == pytest.approx(scores[0], abs=0.01)


class Recorder(ClassifierMixin, BaseEstimator):
    """Keeps its batches, and scores the number of classes that it saw."""

    def __init__(self, unused=0):
        self.unused = unused

    def fit(self, X, y):
        return self.partial_fit(X, y)

    def partial_fit(self, X, y, classes=None):
        self.batches_ = [*getattr(self, "batches_", []), X[:, 0].astype(int)]
        self.classes_ = np.union1d(getattr(self, "classes_", y), y)
        return self

    def score(self, X, y):
        return len(self.classes_)


def numbered(n_rows):
    return np.arange(n_rows, dtype=float)[:, None]


@pytest.mark.parametrize("sampling", ["mixed", "blocks"])
@pytest.mark.parametrize("resource", ["n_samples", "partial_fit"])
def test_the_first_rung_sees_every_class(as_if_large, resource, sampling):
    y = np.repeat(np.arange(10), [1000, 6, *[500] * 7, 494])
    search = HalvingGridSearchCV(
        Recorder(), {"unused": range(3)}, resource=resource, sampling=sampling, random_state=0
    )
    search.set_params(cv=3, min_resources=60, max_resources=180, refit=False)
    search.fit(*in_blocks(numbered(len(y)), y, 100))
    assert set(search.cv_results_["mean_test_score"]) == {10}


@pytest.mark.parametrize(
    "y", [np.arange(4000) % 2, np.arange(4000) // 2000], ids=["even", "sorted"]
)
def test_a_batch_mixes_blocks_from_all_over_the_data(as_if_large, y):
    search = HalvingGridSearchCV(
        Recorder(), {}, resource="partial_fit", batch_size=100, cv=2, random_state=0
    )
    batches = search.fit(*in_blocks(numbered(4000), y, 100)).best_estimator_.batches_
    assert sorted(np.concatenate(batches)) == list(range(4000))
    for batch in batches:
        assert len(set(batch // 100)) >= 3
        assert np.ptp(batch) > 1000
        assert 0.25 < y[batch].mean() < 0.75


@pytest.mark.parametrize("large", [False, True], ids=["merged", "by_block"])
def test_ordered_feeds_rows_as_they_are_stored(request, large):
    if large:
        request.getfixturevalue("as_if_large")
    search = HalvingGridSearchCV(
        Recorder(), {"unused": range(3)}, resource="partial_fit", sampling="ordered", cv=2
    )
    search.set_params(max_resources=2000, batch_size=64)
    search.fit(*in_blocks(numbered(1000), np.arange(1000) // 500, 70))
    assert np.concatenate(search.best_estimator_.batches_).tolist() == [*range(1000)] * 2


READ = set()


def noting(block):
    READ.add(int(block[0, 0]))
    return block


@pytest.mark.parametrize("cv", [0.1, 5])
@pytest.mark.parametrize("resource", ["n_samples", "partial_fit"])
def test_blocks_reads_few_blocks_for_few_rows(resource, cv):
    n_blocks, rows = 400, 5000
    X = da.arange(n_blocks * rows, chunks=rows, dtype=float)[:, None]
    X = X.map_blocks(noting, meta=np.zeros((0, 0)))
    y = np.random.default_rng(0).integers(2, size=n_blocks * rows)
    search = HalvingGridSearchCV(
        Recorder(), {"unused": range(3)}, resource=resource, sampling="blocks", cv=cv, refit=False
    )
    READ.clear()
    search.set_params(max_resources=len(y) // 100, random_state=0).fit(X, y)
    assert 0.01 * n_blocks <= len(READ) <= 0.03 * n_blocks
