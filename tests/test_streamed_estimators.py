"""Estimator families that stream, and estimators that cross-validate by themselves."""

import dask.array as da
import numpy as np
import pytest
from sklearn import model_selection
from sklearn.base import clone
from sklearn.cluster import MiniBatchKMeans
from sklearn.datasets import make_blobs, make_regression
from sklearn.linear_model import LassoCV, RidgeCV, SGDClassifier, SGDRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline

from dask_halving import GridSearchCV, HalvingGridSearchCV

pytestmark = pytest.mark.usefixtures("as_if_large")

X, Y = make_blobs(1200, 4, centers=3, cluster_std=0.4, center_box=(-2, 2), random_state=0)
TARGET = X @ [1.0, -1.0, 0.5, 0.0]
MLP = {"hidden_layer_sizes": (8,), "batch_size": 10, "random_state": 0}
STEPS = {"learning_rate_init": [1e-8, 0.02]}


def lazy(values):
    return da.from_array(values, (150, *values.shape[1:]))


def streamed(estimator, grid, X, y=None, **options):
    options = {"cv": 2, "factor": 2, "batch_size": 100, "random_state": 0, **options}
    search = HalvingGridSearchCV(
        estimator, grid, resource="partial_fit", error_score="raise", **options
    )
    return search.fit(lazy(X), None if y is None else lazy(y))


@pytest.mark.parametrize(
    ("estimator", "grid", "y"),
    [
        (SGDClassifier(random_state=0), {"alpha": [1e4, 1e-3]}, np.array(list("abc"))[Y]),
        (SGDRegressor(random_state=0), {"alpha": [1e2, 1e-4]}, TARGET),
        (MLPClassifier(**MLP), STEPS, np.array(list("abc"))[Y]),
        (MLPRegressor(**MLP), STEPS, np.column_stack([TARGET, X[:, 0]])),
        (MLPClassifier(**MLP), STEPS, np.eye(3, dtype=int)[Y]),
        (
            OneVsRestClassifier(SGDClassifier(random_state=0)),
            {"estimator__penalty": [None]},
            Y,
        ),
        (
            MultiOutputClassifier(BernoulliNB()),
            {"estimator__binarize": [9.0, 0.0]},
            (X[:, :2] > 0).astype(int),
        ),
    ],
    ids=["sgd", "sgd_regressor", "mlp", "mlp_outputs", "mlp_multilabel", "ovr", "outputs"],
)
def test_the_better_setting_wins(estimator, grid, y):
    search = streamed(estimator, grid, X, y)
    assert search.best_params_ == {name: values[-1] for name, values in grid.items()}
    assert search.best_score_ > 0.9
    assert search.best_estimator_.score(X, y) > 0.9


@pytest.mark.parametrize("estimator", [MultinomialNB(), BernoulliNB(), GaussianNB()], ids=repr)
def test_naive_bayes_equals_a_fit_in_memory(estimator, client):
    counts = np.random.default_rng(0).poisson(np.exp(X / 2))
    search = streamed(estimator, {}, counts, Y, scoring="neg_log_loss")
    scores = model_selection.cross_val_score(estimator, counts, Y, cv=2, scoring="neg_log_loss")
    assert search.best_score_ == pytest.approx(scores.mean(), abs=1e-7)
    expected = clone(estimator).fit(counts, Y).predict_proba(counts)
    np.testing.assert_allclose(search.predict_proba(counts), expected, atol=1e-7)


def test_k_means_without_labels_is_scored_by_the_inertia_of_the_whole_fold():
    model, rows = MiniBatchKMeans(3, random_state=0), np.arange(1200)
    folds = [(rows[:600], rows[600:])]
    search = streamed(model, {}, X, cv=folds, sampling="ordered", batch_size=600)
    assert search.best_score_ == pytest.approx(model.partial_fit(X[:600]).score(X[600:]))
    assert search.score(lazy(X)) == pytest.approx(search.best_estimator_.score(X))


def test_multilabel_accuracy_needs_every_label_right_though_classes_are_given():
    y, rows = np.eye(3, dtype=int)[Y], np.arange(1200)
    model = MLPClassifier(**MLP, learning_rate_init=1e-8)
    options = {"resource": "partial_fit", "sampling": "ordered", "cv": [(rows[:600], rows[600:])]}
    search = HalvingGridSearchCV(model, {}, **options).fit(X, y, classes=np.arange(3))
    model.partial_fit(X[:600], y[:600], classes=np.arange(3))
    assert search.best_score_ == pytest.approx(model.score(X[600:], y[600:]))


def test_k_means_against_known_labels():
    model = MiniBatchKMeans(n_init=3, random_state=0)
    search = streamed(model, {"n_clusters": [2, 3, 6]}, X, Y, scoring="adjusted_rand_score")
    assert search.best_params_ == {"n_clusters": 3}


def test_the_last_step_itself_is_searched():
    grid = {
        "model": [
            BernoulliNB(binarize=9.0),
            SGDClassifier("log_loss", alpha=1e4, random_state=0),
            GaussianNB(),
        ]
    }
    search = streamed(Pipeline([("model", GaussianNB())]), grid, X, Y, scoring="neg_log_loss")
    assert type(search.best_estimator_[-1]) is GaussianNB


def test_lasso_cv_and_ridge_cv_as_candidates():
    X, y = make_regression(300, 40, n_informative=3, noise=20, random_state=0)
    pipeline = Pipeline([("model", RidgeCV())])
    grid = {"model": [RidgeCV(), LassoCV(alphas=10, cv=3)]}
    expected = model_selection.GridSearchCV(pipeline, grid, cv=2).fit(X, y)
    search = GridSearchCV(pipeline, grid, cv=2).fit(lazy(X), lazy(y))
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (search, expected)))
    search = HalvingGridSearchCV(pipeline, grid, cv=2, factor=2, random_state=0)
    np.testing.assert_allclose(search.fit(lazy(X), lazy(y)).predict(X), expected.predict(X))
    with pytest.raises(ValueError, match="needs an estimator with partial_fit"):
        search.set_params(resource="partial_fit").fit(X, y)
