"""Shared work, seen through whole searches."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble
from sklearn import model_selection as theirs
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.datasets import make_classification
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import dask_halving as ours
from dask_halving.training import sgd
from tests.conftest import LOOPBACK, wait_until
from tests.test_scikit_learn_api import assert_same_results

X, y = make_classification(300, 6, flip_y=0.1, random_state=0)
BAG = {"bootstrap": True, "max_samples": 0.6}
ROWS = {"subsample": 0.5}
LGBM = {"verbose": -1, "min_child_samples": 5}
# Each family: its class, its settings without and with subsampling, and a parameter to search.
FAMILIES = [
    (ensemble.RandomForestClassifier, {"bootstrap": False}, BAG, "max_depth"),
    (ensemble.RandomForestRegressor, {"bootstrap": False}, BAG, "max_depth"),
    (ensemble.ExtraTreesClassifier, {}, BAG, "max_depth"),
    (ensemble.ExtraTreesRegressor, {}, BAG, "max_depth"),
    (ensemble.BaggingClassifier, {"bootstrap": False}, BAG, "max_features"),
    (ensemble.BaggingRegressor, {"bootstrap": False}, BAG, "max_features"),
    (ensemble.GradientBoostingClassifier, {}, ROWS, "max_depth"),
    (ensemble.GradientBoostingRegressor, {"n_iter_no_change": 2}, ROWS, "max_depth"),
    (ensemble.HistGradientBoostingClassifier, {}, {"max_features": 0.5}, "max_depth"),
    (ensemble.HistGradientBoostingRegressor, {}, {"max_features": 0.5}, "max_depth"),
    (XGBClassifier, {}, ROWS, "max_depth"),
    (XGBRegressor, {}, ROWS, "max_depth"),
    (LGBMClassifier, LGBM, {**LGBM, **ROWS, "subsample_freq": 1}, "max_depth"),
    (LGBMRegressor, LGBM, {**LGBM, **ROWS, "subsample_freq": 1}, "max_depth"),
]


@pytest.mark.parametrize("subsampled", [False, True])
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family[0].__name__)
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=2)
@given(seed=st.integers(0, 99), piped=st.booleans())
def test_scores_and_final_model_equal_scikit_learns(family, subsampled, seed, piped):
    kind, whole, sampled, searched = family
    estimator = kind(random_state=seed, **sampled if subsampled else whole)
    size = "max_iter" if "Hist" in kind.__name__ else "n_estimators"
    if piped:
        estimator = Pipeline([("scale", StandardScaler()), ("trees", estimator)])
        size, searched = f"trees__{size}", f"trees__{searched}"
    labels = y if is_classifier(estimator) else y + X[:, 0]
    method = "predict_proba" if is_classifier(estimator) else "predict"
    options = {"cv": 2, "scoring": "neg_brier_score" if is_classifier(estimator) else "r2"}
    for name, grid, more, skip in [
        ("GridSearchCV", {searched: [2], size: [2, 5]}, {}, ("time",)),
        (
            "HalvingGridSearchCV",
            {searched: [1, 2, 4]},
            {"resource": size, "max_resources": 9},
            ("time", "rank"),
        ),
    ]:
        mine, other = (getattr(m, name)(estimator, grid, **options, **more) for m in (ours, theirs))
        assert_same_results(mine.fit(X, labels), other.fit(X, labels), skip)
        np.testing.assert_array_equal(getattr(mine, method)(X), getattr(other, method)(X))
        assert repr(mine.best_estimator_) == repr(other.best_estimator_)


@pytest.mark.parametrize("kind", [ensemble.RandomForestClassifier, XGBClassifier])
@pytest.mark.filterwarnings("ignore")
def test_trees_grow_on_worker_processes(kind, client):
    options = {"resource": "n_estimators", "max_resources": 18, "scoring": "neg_log_loss", "cv": 3}
    grid = {"max_depth": range(1, 10)}
    mine, other = (
        m.HalvingGridSearchCV(kind(random_state=0), grid, **options) for m in (ours, theirs)
    )
    with dask.config.set({"dask_halving.fast_paths": False}):
        plain = clone(mine).fit(X, y)
    assert_same_results(mine.fit(da.from_array(X, 70), y), plain)
    assert mine.best_score_ == pytest.approx(other.fit(X, y).best_score_, abs=1e-12)


class Counted(TransformerMixin, BaseEstimator):
    fits = []  # noqa: RUF012

    def __init__(self, scale=1):
        self.scale = scale

    def fit(self, X, y=None):
        Counted.fits.append(self.scale)
        self.fitted_ = True
        return self

    def transform(self, X):
        return X * self.scale


@pytest.mark.parametrize(
    ("resource", "most", "fits"),
    [("n_samples", 300, 6), ("partial_fit", 300, 6), ("m__max_iter", 5, 6)],
)
@pytest.mark.filterwarnings("ignore")
def test_leading_steps_are_fitted_once_per_fold_and_setting(resource, most, fits):
    pipeline = Pipeline([("t", Counted()), ("m", SGDClassifier(random_state=0))])
    grid = {"t__scale": [1, 2], "m__alpha": np.logspace(-4, 0, 8)}
    search = ours.GridSearchCV(pipeline, grid, cv=3, resource=resource, max_resources=most)
    Counted.fits.clear()
    shared = clone(search.set_params(refit=False, random_state=0)).fit(X, y)
    assert len(Counted.fits) == fits
    with dask.config.set({"dask_halving.fast_paths": False}):
        assert_same_results(search.fit(X, y), shared)
    assert len(Counted.fits) == fits + 48


def test_a_stopping_set_is_cut_and_transformed_in_the_refit_too():
    model = make_pipeline(StandardScaler(), XGBClassifier(early_stopping_rounds=5, eta=0.05))
    far, labels = make_classification(3000, 6, flip_y=0.1, random_state=0)
    search = ours.HalvingGridSearchCV(model, {"xgbclassifier__max_depth": [2, 3]}, random_state=0)
    search.set_params(error_score="raise").fit(far + 1000, labels)
    assert search.best_estimator_[-1].best_iteration > 10


def test_a_model_that_gets_worse_with_rounds_names_the_better_rung():
    noise = np.random.default_rng(0).integers(2, size=300)
    search = ours.HalvingGridSearchCV(XGBClassifier(), {"max_depth": [4, 5, 6]}, max_resources=60)
    search.set_params(resource="n_estimators", min_resources=2, scoring="neg_log_loss")
    with pytest.warns(UserWarning, match=r"worse as n_estimators grew: rung 0 \(n_estimators=2\)"):
        search.fit(X, noise)


def test_a_resource_without_effect_is_refused():
    search = ours.HalvingGridSearchCV(XGBClassifier(), {}, resource="n_jobs", max_resources=9)
    with pytest.raises(ValueError, match="n_jobs"):
        search.fit(X, y)


def test_out_of_bag_scores():
    forest = ensemble.RandomForestClassifier(40, random_state=0)
    search = ours.GridSearchCV(forest, {"max_depth": [2, 5], "n_estimators": [30, 40]}, cv="oob")
    search.set_params(scoring=["accuracy", "roc_auc"], refit="roc_auc").fit(da.from_array(X, 50), y)
    assert search.n_splits_ == 1
    for row, params in enumerate(search.cv_results_["params"]):
        alone = clone(forest).set_params(oob_score=True, **params).fit(X, y)
        assert search.cv_results_["mean_test_accuracy"][row] == alone.oob_score_
        auc = roc_auc_score(y, alone.oob_decision_function_[:, 1])
        assert search.cv_results_["mean_test_roc_auc"][row] == pytest.approx(auc)
    halving = ours.HalvingGridSearchCV(forest, {"max_depth": [1, 3, 5]}, cv="oob", random_state=0)
    assert halving.fit(X, y).best_score_ > 0.8
    with pytest.raises(ValueError, match="oob"):
        ours.GridSearchCV(XGBClassifier(), {}, cv="oob").fit(X, y)


def test_xgboost_trains_from_external_memory_and_cleans_up(tmp_path):
    lazy = da.random.default_rng(0).random((1_500_000, 25), chunks=(50_000, 25))
    options = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": "700MB"}
    with LocalCluster(**options, **LOOPBACK, local_directory=tmp_path) as c, Client(c) as client:
        worker = client.run(os.getpid)
        search = ours.GridSearchCV(XGBClassifier(n_estimators=2, max_bin=32), {}, cv=0.05)
        search.fit(lazy, lazy[:, 0] > 0.5)
        assert search.best_score_ > 0.97 and search.n_refit_samples_ == 1_500_000
        assert client.run(os.getpid) == worker
        # Results that Dask spilled go a moment after they are released.
        wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))
        assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) < 1000
        assert not list(tmp_path.rglob("xgboost-*"))


@pytest.mark.parametrize("piped", [False, True])
def test_the_compiled_sweep_changes_no_result(piped, monkeypatch, as_if_large):
    monkeypatch.setattr("dask_halving.training.lanes.WORTH_COMPILING", 0)
    swept, train = [], sgd.train
    monkeypatch.setattr(sgd, "train", lambda *args: swept.append(train(*args)) or swept[-1])
    model = SGDClassifier(random_state=0)
    grid = {"loss": ["hinge", "log_loss"], "penalty": ["l2", "elasticnet"], "verbose": [0]}
    if piped:
        model = Pipeline([("scale", StandardScaler()), ("m", model)])
        grid = {f"m__{name}": values for name, values in grid.items()}
    features, labels = make_classification(6000, n_classes=3, n_informative=4, random_state=0)
    data = da.from_array(features, 500), labels
    search = ours.HalvingGridSearchCV(model, grid, resource="partial_fit", random_state=0)
    fast = clone(search).fit(*data)
    assert swept and None not in swept
    swept.clear()
    with dask.config.set({"dask_halving.fast_paths": False}):
        assert_same_results(search.fit(*data), fast)
    assert not swept
    np.testing.assert_allclose(fast.decision_function(features), search.decision_function(features))
