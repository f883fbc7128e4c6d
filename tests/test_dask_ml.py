"""dask-ml's wrappers, estimators, splitters and data makers."""

import pickle
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, metrics, preprocessing
from sklearn.base import is_classifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from dask_halving import GridSearchCV, HalvingGridSearchCV
from tests.conftest import assert_no_tasks

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
TARGET = X @ [2.0, -1.0, 0.5] + rng.normal(size=600)
Y = (TARGET > 0).astype(int)
TRAIN, TEST = np.arange(400), np.arange(400, 600)
OPTIONS = {"cv": [(TRAIN, TEST)], "error_score": "raise", "random_state": 0}
GLM = {"solver": "newton", "max_iter": 3}


@pytest.fixture(scope="module")
def ml():
    """Imported late, since that changes how Dask tokenizes estimators in this process."""
    for name in ("cluster", "datasets", "linear_model", "model_selection", "preprocessing"):
        pytest.importorskip(f"dask_ml.{name}")
    return sys.modules["dask_ml"]


def lazy(values):
    return da.from_array(values, chunks=(200, *values.shape[1:]))


def test_a_search_does_not_import_the_extras():
    script = """
import sys, dask.array as da
from sklearn.naive_bayes import GaussianNB
from dask_halving import HalvingGridSearchCV
X, y = da.ones((40, 2), chunks=20).cumsum(0), da.arange(40, chunks=20) % 2
search = HalvingGridSearchCV(GaussianNB(), {}, cv=2).fit(X, y)
search.predict(X), search.score(X, y)
assert not {"dask_ml", "xgboost", "lightgbm"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("wrapper", "resource"), [("Incremental", "partial_fit"), ("ParallelPostFit", "n_samples")]
)
def test_wrappers_give_the_results_of_what_they_wrap(ml, as_if_large, wrapper, resource):
    sgd, alphas = linear_model.SGDClassifier("log_loss", random_state=0), [1e-3, 1e-1, 10]
    wrapped = getattr(ml.wrappers, wrapper)(sgd, scoring="neg_log_loss")
    classes = {"classes": [0, 1]} if wrapper == "Incremental" else {}
    search = HalvingGridSearchCV(wrapped, {"estimator__alpha": alphas}, **OPTIONS)
    search.fit(lazy(X), lazy(Y), **classes)
    plain = HalvingGridSearchCV(sgd, {"alpha": alphas}, resource=resource, **OPTIONS)
    plain.set_params(scoring="neg_log_loss").fit(lazy(X), lazy(Y))
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (search, plain)))
    assert is_classifier(search)
    assert type(search.best_estimator_) is type(wrapped)
    np.testing.assert_array_equal(search.best_estimator_.coef_, plain.best_estimator_.coef_)
    for model in (search, search.best_estimator_):
        np.testing.assert_array_equal(model.predict(lazy(X)).compute(), plain.predict(X))
    assert search.score(lazy(X), lazy(Y)) == pytest.approx(plain.score(X, Y))
    assert not hasattr(sgd, "coef_")


@pytest.mark.parametrize(
    ("wrapper", "resource"), [("Incremental", "partial_fit"), ("ParallelPostFit", "n_samples")]
)
def test_a_wrapper_as_the_last_step(ml, wrapper, resource):
    sgd = linear_model.SGDRegressor(random_state=0)
    ours, plain = (
        HalvingGridSearchCV(
            make_pipeline(preprocessing.StandardScaler(), last), {}, resource=resource, **OPTIONS
        ).fit(lazy(X), lazy(TARGET))
        for last in (getattr(ml.wrappers, wrapper)(sgd), sgd)
    )
    assert ours.best_score_ == pytest.approx(plain.best_score_)
    assert ours.score(X, TARGET) == pytest.approx(plain.score(X, TARGET))
    np.testing.assert_allclose(ours.best_estimator_.predict(X), plain.predict(X))


SEEN = []


def note(X, y):
    SEEN.append((type(X), X.numblocks[0], *dask.compute(X, y)))


def test_each_rung_is_a_lazy_array_of_training_rows(ml):
    class Spy(ml.linear_model.LinearRegression):
        def fit(self, X, y):
            note(X, y)
            return super().fit(X, y)

    search = HalvingGridSearchCV(Spy(**GLM), {"fit_intercept": [True, False]}, factor=2, **OPTIONS)
    search.fit(lazy(X), lazy(TARGET))
    assert [(kind, blocks, len(y)) for kind, blocks, _, y in SEEN] == [
        *[(da.Array, 2, 200)] * 2,
        (da.Array, 2, 400),
        (da.Array, 3, 600),
    ]
    for _, _, rows, y in SEEN[:-1]:
        at = pd.Index(TARGET[TRAIN]).get_indexer(y)
        np.testing.assert_array_equal(rows, X[TRAIN][at])
    exact = linear_model.LinearRegression(**search.best_params_).fit(X[TRAIN], TARGET[TRAIN])
    assert search.best_score_ == pytest.approx(exact.score(X[TEST], TARGET[TEST]), abs=1e-6)


def test_logistic_regression_on_a_frame(ml, client):
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")).assign(y=Y == 1), npartitions=3)
    model = ml.linear_model.LogisticRegression(**GLM)
    search = GridSearchCV(model, {}, scoring=["accuracy", "neg_log_loss"], **OPTIONS)
    search.set_params(refit="neg_log_loss").fit(frame[list("abc")], frame["y"])
    direct = model.fit(lazy(X[TRAIN]), lazy(Y[TRAIN]))
    assert search.best_score_ == pytest.approx(
        -metrics.log_loss(Y[TEST], direct.predict_proba(X[TEST]))
    )
    accuracy = np.mean(direct.predict(X[TEST]) == Y[TEST])
    assert search.cv_results_["mean_test_accuracy"][0] == accuracy
    assert type(search.best_estimator_) is type(model)
    said = pickle.loads(pickle.dumps(search)).predict(frame[list("abc")]).compute()
    np.testing.assert_array_equal(said, search.best_estimator_.predict(X))


def test_labels_that_logistic_regression_would_get_wrong_are_refused(ml):
    model = ml.linear_model.LogisticRegression(**GLM)
    for estimator in (model, make_pipeline(ml.preprocessing.StandardScaler(), model)):
        with pytest.raises(ValueError, match="only the labels 0 and 1"):
            GridSearchCV(estimator, {}, **OPTIONS).fit(lazy(X), lazy(Y + 1))
    with pytest.raises(ValueError, match="fits on Dask arrays by itself"):
        HalvingGridSearchCV(model, {}, resource="partial_fit").fit(lazy(X), lazy(Y))


@pytest.mark.parametrize("native_scaler", [True, False])
def test_pipelines_that_end_in_a_native_estimator(ml, client, native_scaler):
    scaler = (ml.preprocessing if native_scaler else preprocessing).StandardScaler()
    pipeline = make_pipeline(scaler, ml.linear_model.LinearRegression(**GLM))
    search = GridSearchCV(pipeline, {}, **OPTIONS).fit(lazy(5 * X + 3), lazy(TARGET))
    exact = linear_model.LinearRegression().fit(X[TRAIN], TARGET[TRAIN])
    assert search.best_score_ == pytest.approx(exact.score(X[TEST], TARGET[TEST]), abs=1e-6)
    expected = exact.fit(X, TARGET).predict(X)
    np.testing.assert_allclose(search.predict(lazy(5 * X + 3)).compute(), expected, atol=1e-6)
    assert search.score(5 * X + 3, TARGET) == pytest.approx(exact.score(X, TARGET))
    assert_no_tasks(client)


@pytest.mark.parametrize("scaled", [False, True])
def test_k_means_keeps_its_labels(ml, scaled):
    centres = np.array([[0.0, 0.0], [9.0, 9.0]])
    blobs, truth = ml.datasets.make_blobs(600, 2, centres, chunks=300, random_state=0)
    k_means = ml.cluster.KMeans(2, init=centres / 9, max_iter=3)
    model = make_pipeline(ml.preprocessing.StandardScaler(), k_means) if scaled else k_means
    search = GridSearchCV(model, {}, **OPTIONS).fit(blobs)
    best = search.best_estimator_[-1] if scaled else search.best_estimator_
    assert type(best.labels_) is np.ndarray
    assert metrics.rand_score(truth.compute(), best.labels_) == 1
    np.testing.assert_array_equal(search.predict(blobs).compute(), best.labels_)
    inertia = (search.transform(blobs).min(axis=1) ** 2).sum().compute()
    assert search.score(blobs) == pytest.approx(-inertia)
    assert search.best_score_ == pytest.approx(-inertia / 3, rel=0.2)


@pytest.mark.parametrize("name", ["KFold", "ShuffleSplit"])
def test_splitters_and_data_makers(ml, as_if_large, name):
    X, y = ml.datasets.make_classification(600, 4, chunks=200, random_state=0)
    cv = getattr(ml.model_selection, name)(n_splits=2, random_state=0)
    search = GridSearchCV(GaussianNB(), {}, cv=cv, error_score="raise").fit(X, y)
    for fold, rows in enumerate(cv.split(X)):
        train, test, features, labels = dask.compute(*rows, X, y)
        model = GaussianNB().fit(features[train], labels[train])
        expected = model.score(features[test], labels[test])
        assert search.cv_results_[f"split{fold}_test_score"][0] == pytest.approx(expected)
