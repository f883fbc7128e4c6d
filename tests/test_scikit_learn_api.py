import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import loguniform
from sklearn import model_selection as theirs
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import make_classification, make_multilabel_classification, make_regression
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import dask_halving as ours
from tests.spies import CALLS, Spy, numbered, qualities

X, y = make_classification(240, 6, n_informative=4, n_classes=3, random_state=0)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 2, len(y))
C = {"C": [0.003, 0.1, 10]}


def every_rung(search):
    """From 1.10 on, scikit-learn's halving has the table of 1.9, less ranks, by another name."""
    return getattr(search, "all_cv_results_", search.cv_results_)


def assert_same_results(mine, other, skip=("time",)):
    results = every_rung(other)
    assert [key for key in mine.cv_results_ if key in results] == list(results)
    assert set(mine.cv_results_) - set(results) <= {"rank_test_score"}
    for key, expected in results.items():
        found = mine.cv_results_[key]
        if key.startswith("param"):
            assert repr(list(found)) == repr(list(expected))
            assert getattr(found, "dtype", None) == getattr(expected, "dtype", None)
        elif not any(word in key for word in skip):
            assert found.dtype == expected.dtype
            np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12, err_msg=key)
    public = [
        {name for name in vars(s) if name[0] != "_" and name[-1] == "_"} for s in (mine, other)
    ]
    assert public[0] ^ public[1] <= {"cut_short_", "n_refit_samples_", "all_cv_results_"}
    for name in public[1] & {"best_params_", "n_splits_", "multimetric_"}:
        assert repr(getattr(mine, name)) == repr(getattr(other, name))


def two_scores(model, X, y):
    return {"right": model.score(X, y), "rows": -len(y) / model.C}


TEXTS = [f"word{label} filler{index % 7} word{index % 3}" for index, label in enumerate(y)]
STEPS = Pipeline([("scale", StandardScaler()), ("model", SVC())])
CASES = {
    "one metric": (SVC(), C, {"return_train_score": True}, (X, y), {}),
    "several": (SVC(), C, {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro"}, (X, y), {}),
    "no refit": (SVC(), C, {"scoring": {"a": "accuracy"}, "refit": False}, (X, y), {}),
    "dict scorer": (SVC(), C, {"scoring": two_scores, "refit": "right"}, (X, y), {}),
    "callable refit": (SVC(), C, {"refit": lambda results: 0}, (X, y), {}),
    "weights": (
        LogisticRegression(),
        C,
        {"scoring": "neg_log_loss"},
        (X, y),
        {"sample_weight": WEIGHTS},
    ),
    "groups": (SVC(), C, {"cv": GroupKFold(3)}, (X, y), {"groups": np.arange(240) % 9}),
    "shuffled": (
        SGDClassifier(random_state=0),
        {},
        {"cv": ShuffleSplit(random_state=0)},
        (X, y),
        {},
    ),
    "grids": (
        STEPS,
        [{"model__C": [1, 2.5], "scale": ["passthrough"]}, {"model": [KNeighborsClassifier()]}],
        {},
        (pd.DataFrame(X, columns=[*"abcdef"]), pd.Series(y).map(dict(enumerate("xyz")))),
        {},
    ),
    "sparse": (SVC(), C, {}, (sp.coo_array(X), y), {}),
    "lists": (SVC(), C, {}, (X.tolist(), y.tolist()), {}),
    "texts": (make_pipeline(CountVectorizer(), MultinomialNB()), {}, {}, (TEXTS, y), {}),
    "dicts": (
        make_pipeline(DictVectorizer(sparse=False), SVC()),
        {},
        {},
        ([{"a": v} for v in X[:, 0]], y),
        {},
    ),
    "kernel": (
        SVC(kernel="precomputed"),
        C,
        {"cv": KFold(3, shuffle=True, random_state=0)},
        (X @ X.T, y),
        {},
    ),
    "unsupervised": (KMeans(n_init=1, random_state=0), {"n_clusters": [2, 3]}, {}, (X,), {}),
    "density": (KernelDensity(), {"bandwidth": [0.5, 2.0]}, {}, (X,), {}),
    "outputs": (Ridge(), {"alpha": [1, 99]}, {}, make_regression(n_targets=3, random_state=0), {}),
    "labels": (
        KNeighborsClassifier(),
        {"n_neighbors": [1, 5]},
        {"scoring": "roc_auc"},
        make_multilabel_classification(200, random_state=0),
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_grid_search_equals_scikit_learns(case):
    estimator, grid, options, data, params = CASES[case]
    mine, other = (m.GridSearchCV(estimator, grid, **options) for m in (ours, theirs))
    assert_same_results(mine.fit(*data, **params), other.fit(*data, **params))
    if mine.refit:
        assert mine.score(*data) == pytest.approx(other.score(*data), abs=1e-12)


@pytest.mark.parametrize("scoring", [None, {"accuracy": "accuracy", "auc": "roc_auc_ovr"}])
@pytest.mark.parametrize("seed", [lambda: 3, lambda: np.random.RandomState(3)])
def test_randomized_search_equals_scikit_learns(scoring, seed, client):
    mine, other = (
        module.RandomizedSearchCV(LogisticRegression(), {"C": loguniform(1e-3, 9)}, n_iter=4)
        .set_params(scoring=scoring, refit="auc", random_state=seed(), return_train_score=True)
        .set_params(**{} if scoring else {"refit": True})
        for module in (ours, theirs)
    )
    assert_same_results(mine.fit(da.from_array(X, 50), da.from_array(y, 70)), other.fit(X, y))


@settings(max_examples=10)
@given(seed=st.integers(0, 99), factor=st.sampled_from([2, 3]), chunk=st.integers(20, 240))
@pytest.mark.filterwarnings("ignore")
def test_with_a_parameter_as_resource_scores_equal_scikit_learns(seed, factor, chunk):
    estimator = SGDClassifier("log_loss", tol=None, random_state=seed)
    options = {"resource": "max_iter", "max_resources": 9, "n_candidates": 6, "factor": factor}
    options |= {
        "min_resources": "exhaust",
        "scoring": "neg_log_loss",
        "random_state": seed,
        "cv": 3,
    }
    mine, other = (
        module.HalvingRandomSearchCV(estimator, {"alpha": loguniform(1e-2, 1)}, **options)
        for module in (ours, theirs)
    )
    assert_same_results(mine.fit(da.from_array(X, chunk), y), other.fit(X, y), ("time", "rank"))
    np.testing.assert_array_equal(mine.best_estimator_.coef_, other.best_estimator_.coef_)


def test_halving_samples_both_axes_of_a_kernel():
    linear = ours.HalvingGridSearchCV(SVC(kernel="linear"), C, random_state=0).fit(X, y)
    kernel = clone(linear).set_params(estimator__kernel="precomputed").fit(X @ X.T, y)
    assert_same_results(kernel, linear)


def test_halving_eliminates_on_the_metric_that_refit_names():
    scoring = {"up": lambda m, X, y: m.quality, "down": lambda m, X, y: -m.quality}
    search = ours.HalvingGridSearchCV(Spy(), qualities(9), scoring=scoring, refit="down")
    assert search.fit(*numbered(900)).best_params_ == {"quality": 0}
    assert search.cv_results_["mean_test_up"][-4:].max() == pytest.approx(2 / 9)


@pytest.mark.parametrize(
    ("estimator", "methods"),
    [
        (
            LogisticRegression(),
            {"predict", "predict_proba", "predict_log_proba", "decision_function"},
        ),
        (PCA(2), {"transform", "inverse_transform", "score_samples"}),
    ],
)
def test_delegated_methods(estimator, methods):
    every = ["predict", "predict_proba", "predict_log_proba", "decision_function"]
    every += ["transform", "inverse_transform", "score_samples"]
    search = ours.HalvingGridSearchCV(estimator, {"tol": [1e-4]})
    assert {name for name in every if hasattr(search, name)} == methods
    assert not any(hasattr(clone(search).set_params(refit=False), name) for name in every)
    search = pickle.loads(pickle.dumps(search.fit(X, y)))
    for name in methods:
        data = X[:, :2] if name == "inverse_transform" else X
        expected = getattr(search.best_estimator_, name)(data)
        np.testing.assert_array_equal(getattr(search, name)(data), expected)
    assert search.n_features_in_ == 6
    assert "<div" in search._repr_html_()


@pytest.mark.parametrize("resource", ["n_samples", "partial_fit"])
def test_metadata_routing_with_aliases(resource, client):
    def weighted(y_true, y_pred, sample_weight):
        assert (sample_weight < 0).all()
        return accuracy_score(y_true, y_pred)

    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(weighted).set_score_request(sample_weight="judged")
        model = SGDClassifier(random_state=0).set_fit_request(sample_weight="taught")
        search = ours.GridSearchCV(model, {}, scoring=scorer, cv=GroupKFold(3), resource=resource)
        search.set_params(error_score="raise", sampling="ordered")
        search.fit(X, y, taught=WEIGHTS, judged=-WEIGHTS, groups=np.arange(240) % 5)
        with pytest.raises(TypeError, match="unasked"):
            search.fit(X, y, unasked=WEIGHTS)
    if resource == "n_samples":
        model.fit(X, y, sample_weight=WEIGHTS)
    else:
        model.partial_fit(X, y, [0, 1, 2], WEIGHTS)
    np.testing.assert_array_equal(search.best_estimator_.coef_, model.coef_)


def test_parameters_of_another_length_are_passed_whole():
    ours.HalvingGridSearchCV(Spy(), qualities(3)).fit(*numbered(90), extra=[1, 2, 3])
    assert {tuple(c.params["extra"]) for c in CALLS if c.method == "fit"} == {(1, 2, 3)}


def test_a_search_inside_cross_val_score():
    search = ours.HalvingGridSearchCV(
        RandomForestClassifier(3, random_state=0), {"max_depth": [1, 6]}
    )
    assert cross_val_score(search.set_params(cv=2, random_state=0), X, y, cv=2).min() > 0.4


@pytest.mark.parametrize("estimator", [Ridge(), LogisticRegression()], ids=type)
@pytest.mark.parametrize("name", ["HalvingGridSearchCV", "HalvingRandomSearchCV"])
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks_pass_where_they_do_for_scikit_learn(name, estimator):
    def failed(module):
        space = {"alpha" if isinstance(estimator, Ridge) else "C": [0.1, 1.0]}
        search = getattr(module, name)(estimator, space, cv=2, error_score="raise", random_state=0)
        results = check_estimator(search.set_params(min_resources="smallest"), on_fail=None)
        assert len(results) > 40
        return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}

    excused = failed(theirs)
    assert {check: why for check, why in failed(ours).items() if check not in excused} == {}
