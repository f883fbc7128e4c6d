"""Shared fits equal plain fits, for every family."""

import copy
import pickle
import re
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble as en
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from dask_halving.data.rows import Rows
from dask_halving.training.sharing import Job, Memo, fit_group, sharing_keys
from dask_halving.training.sharing.families import family_of

X, LABELS = make_classification(300, 6, n_informative=4, n_classes=3, random_state=0)
TARGET = X[:, 0] * X[:, 1] + LABELS
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X))
METHODS = ("predict", "predict_proba", "decision_function")
XGB = {"n_jobs": 1, "max_depth": 3}
LGBM = {"n_jobs": 1, "verbose": -1, "num_leaves": 6}


def job_for(X, y, params=None, *, fast=True, grows=False):
    rows, test = Rows(X, y, params or {}), X[::3] * 1.01 if isinstance(X, np.ndarray) else X[::3]
    sides = {"train": lambda: copy.deepcopy(X), "test": lambda: copy.deepcopy(test)}
    return Job(rows.copy, sides, seed=0, fast=fast, grows=grows)


def settings_of(model):
    return re.sub("0x[0-9A-Fa-f]+", "", repr(model.get_params()))


def assert_as_if_alone(estimators, job, earlier=(), memo=None):
    models = {}
    for fitted in fit_group([clone(e) for e in estimators], job, earlier, memo):
        if fitted.error:
            raise fitted.error
        rows = job.train()
        alone = clone(estimators[fitted.index]).fit(rows.X, rows.y, **rows.params)
        assert type(fitted.model) is type(alone)
        assert settings_of(fitted.model) == settings_of(alone)
        assert vars(fitted.model).keys() >= {k for k in vars(alone) if k.endswith("_")}
        assert fitted.seconds > 0
        restored = pickle.loads(pickle.dumps(fitted.model))
        for method in (m for m in METHODS if hasattr(alone, m)):
            for side, load in job.sides.items():
                expected = getattr(alone, method)(load())
                np.testing.assert_array_equal(fitted.respond(method, side), expected, strict=True)
            np.testing.assert_array_equal(getattr(restored, method)(load()), expected)
        for name in ("feature_importances_", "estimators_samples_", "train_score_", "n_iter_"):
            if hasattr(alone, name):
                np.testing.assert_allclose(getattr(restored, name), getattr(alone, name), 1e-5)
        for name in ("evals_result_", "best_iteration_", "best_iteration", "best_score_"):
            assert getattr(restored, name, None) == getattr(alone, name, None)
        models[fitted.index] = fitted.model
    assert sorted(models) == list(range(len(estimators)))
    return [models[i] for i in sorted(models)]


def sized(estimator, *sizes):
    return [clone(estimator).set_params(**{family_of(estimator).size: n}) for n in sizes]


def both(classifier, regressor, sampling, **common):
    kinds = (classifier, regressor)
    return [kind(random_state=0, **common, **more) for kind in kinds for more in ({}, sampling)]


ENSEMBLES = [
    *both(en.RandomForestClassifier, en.RandomForestRegressor, {"max_samples": 0.5}),
    *both(en.ExtraTreesClassifier, en.ExtraTreesRegressor, {"bootstrap": True}),
    *both(en.BaggingClassifier, en.BaggingRegressor, {"max_samples": 0.5, "max_features": 0.5}),
    *both(en.GradientBoostingClassifier, en.GradientBoostingRegressor, {"subsample": 0.5}),
    *both(
        en.HistGradientBoostingClassifier,
        en.HistGradientBoostingRegressor,
        {"max_features": 0.5},
        max_leaf_nodes=4,
    ),
    *both(XGBClassifier, XGBRegressor, {"subsample": 0.5, "colsample_bytree": 0.5}, **XGB),
    *both(LGBMClassifier, LGBMRegressor, {"subsample": 0.5, "subsample_freq": 1}, **LGBM),
]
SPECIAL = [
    en.RandomForestClassifier(class_weight="balanced_subsample", random_state=0),
    en.RandomForestRegressor(random_state=np.random.RandomState(0)),
    en.BaggingClassifier(RidgeClassifier(), random_state=0),
    en.BaggingRegressor(Ridge(), random_state=0),
    en.GradientBoostingRegressor(n_iter_no_change=2, learning_rate=1, random_state=0),
    en.GradientBoostingRegressor(loss="huber", max_features=2, random_state=0),
    en.HistGradientBoostingRegressor(early_stopping=True, random_state=0),
    *(
        en.HistGradientBoostingRegressor(
            early_stopping=True, n_iter_no_change=n, learning_rate=1, random_state=0
        )
        for n in (1, 2)
    ),
    en.HistGradientBoostingRegressor(early_stopping=True, scoring="r2", random_state=0),
    XGBRegressor(booster="dart", rate_drop=0.5, **XGB),
    XGBRegressor(booster="gblinear", n_jobs=1),
    XGBRegressor(objective="reg:absoluteerror", **XGB),
    XGBRegressor(tree_method="approx", num_parallel_tree=2, **XGB),
    XGBClassifier(objective="multi:softmax", **XGB),
    LGBMRegressor(boosting_type="dart", **LGBM),
    LGBMRegressor(objective="l1", **LGBM),
    LGBMRegressor(extra_trees=True, **LGBM),
    LGBMRegressor(num_iterations=4, **LGBM),
    LGBMRegressor(min_child_samples=1000, **LGBM),
    LGBMClassifier(class_weight={0: 3, 1: 1, 2: 1}, **LGBM),
]


def name_of(estimator):
    return type(estimator).__name__


def target_for(estimator):
    return LABELS if is_classifier(estimator) else TARGET


@pytest.mark.parametrize("estimator", ENSEMBLES + SPECIAL, ids=name_of)
def test_sizes_equal_plain_fits(estimator):
    assert_as_if_alone(sized(estimator, 4, 1, 6, 5, 5), job_for(X, target_for(estimator)))


@pytest.mark.parametrize("estimator", ENSEMBLES + SPECIAL, ids=name_of)
def test_growing_equals_a_fresh_fit(estimator):
    job = job_for(X, target_for(estimator), {"sample_weight": WEIGHTS}, grows=True)
    memo = Memo()
    list(fit_group(sized(estimator, 3), job, (), memo))
    before = pickle.dumps(memo)
    for earlier in (memo, memo, pickle.loads(before)):
        assert_as_if_alone(sized(estimator, 9), job, [earlier], Memo())
    assert pickle.dumps(memo) == before
    assert sys.getsizeof(memo) >= 0.8 * len(before) - 200


@pytest.mark.parametrize("estimator", ENSEMBLES[::4], ids=name_of)
def test_binary_last_step_on_a_frame(estimator):
    scaler = StandardScaler().set_output(transform="pandas")
    pipelines = [Pipeline([("s", scaler), ("m", e)]) for e in sized(estimator, 2, 3, 4, 4)]
    frame = pd.DataFrame(X, columns=list("abcdef"))
    job = job_for(frame, pd.Series(LABELS % 2), {"m__sample_weight": WEIGHTS}, grows=True)
    memo = Memo()
    assert_as_if_alone(pipelines, job, (), memo)
    pipelines = [Pipeline([("s", scaler), ("m", e)]) for e in sized(estimator, 7)]
    assert_as_if_alone(pipelines, job, [memo])


@pytest.mark.parametrize("estimator", [ENSEMBLES[0], XGBClassifier(**XGB), LGBMClassifier(**LGBM)])
@pytest.mark.parametrize("container", ["sparse", "categories"])
def test_other_containers(estimator, container):
    features = sp.csr_matrix(np.where(X > 0, X, 0))
    if container == "categories":
        features = pd.DataFrame(np.where(X > 2, np.nan, X), columns=list("abcdef"))
        features["g"] = pd.Categorical((LABELS + (X[:, 0] > 0)) * 5)
        if isinstance(estimator, XGBClassifier):
            estimator = clone(estimator).set_params(enable_categorical=True)
    job, memo = job_for(features, LABELS, grows=True), Memo()
    assert_as_if_alone(sized(estimator, 2, 3, 4, 4), job, (), memo)
    assert_as_if_alone(sized(estimator, 8), job, [memo])


def test_forest_with_several_outputs():
    y = np.c_[LABELS, LABELS % 2]
    for fitted in fit_group(sized(ENSEMBLES[0], 2, 4), job_for(X, y)):
        np.testing.assert_array_equal(fitted.respond("predict", "train"), fitted.model.predict(X))
        proba = fitted.respond("predict_proba", "train")
        np.testing.assert_array_equal(np.hstack(proba), np.hstack(fitted.model.predict_proba(X)))


@pytest.mark.parametrize(
    "estimator", [XGBRegressor(**XGB, random_state=0), LGBMRegressor(**LGBM, subsample_freq=1)]
)
def test_bins_are_shared_only_where_they_are_equal(estimator):
    settings = [{}, {"learning_rate": 0.5}, {"subsample": 0.5}, {"reg_lambda": 9}, {"max_bin": 8}]
    estimators = [clone(estimator).set_params(n_estimators=4, **s) for s in settings]
    job, memo, later = job_for(X, TARGET, grows=True), Memo(), Memo()
    assert_as_if_alone(estimators, job, (), memo)
    assert len(memo.bins) == len({sharing_keys(e)[0] for e in estimators}) == 2
    assert_as_if_alone([e.set_params(n_estimators=8) for e in estimators], job, [memo], later)
    assert all(later.bins[key] is bins for key, bins in memo.bins.items())


@pytest.mark.parametrize("stops", [False, True])
def test_histogram_boosting_shares_bins_only_where_they_are_equal(stops):
    base = en.HistGradientBoostingClassifier(max_iter=3, early_stopping=stops, random_state=0)
    same = [{}, {"learning_rate": 0.5}, {"max_features": 0.5}, {"min_samples_leaf": 5}]
    other = [{"max_bins": 8}, {"random_state": 1}, {"class_weight": {0: 9, 1: 1, 2: 1}}]
    estimators = [clone(base).set_params(**settings) for settings in same + other]
    job, memo = job_for(X, LABELS, grows=True), Memo()
    assert_as_if_alone(estimators, job, (), memo)
    assert len(memo.bins) == 1 + len(other)
    assert_as_if_alone([e.set_params(max_iter=6) for e in estimators], job, [memo])


def test_unseeded_histogram_boosting_never_trains_on_the_bins_of_another_split():
    def grown(rate, size):
        model = en.HistGradientBoostingRegressor(early_stopping=True, min_samples_leaf=3)
        return [model.set_params(learning_rate=rate, max_iter=size)]

    job, memos = job_for(X, X[:, 0], grows=True), [Memo(), Memo()]
    for rate, memo in zip((0.3, 0.4), memos, strict=True):
        list(fit_group(grown(rate, 2), job, (), memo))
    for fitted in fit_group(grown(0.3, 15) + grown(0.4, 15) + grown(0.5, 15), job, memos):
        assert fitted.model.random_state is None
        assert fitted.model.score(X, X[:, 0]) > 0.95


def test_only_new_trees_are_fitted():
    forest = en.RandomForestRegressor()
    job, memo = job_for(X, TARGET, grows=True), Memo()
    small, large = (f.model for f in fit_group(sized(forest, 2, 3), job, (), memo))
    assert small.estimators_ == large.estimators_[:2]
    (grown,) = fit_group(sized(forest, 5), job, [memo])
    seeds = [tree.random_state for tree in grown.model.estimators_]
    assert seeds[:3] == [tree.random_state for tree in large.estimators_]


def test_trees_are_not_continued_on_other_features():
    def pipeline(size):
        return Pipeline(
            [("unseeded", RBFSampler(n_components=5)), ("m", *sized(ENSEMBLES[2], size))]
        )

    job, memo = job_for(X, TARGET, grows=True), Memo()
    list(fit_group([pipeline(3)], job, (), memo))
    (grown,) = fit_group([pipeline(6)], job, [memo])
    alone = clone(grown.model[-1]).fit(grown.model[0].transform(X), TARGET)
    np.testing.assert_array_equal(
        grown.model.predict(X), alone.predict(grown.model[0].transform(X))
    )


def test_keys():
    class Subclass(en.RandomForestRegressor):
        pass

    def tight(**params):
        return sharing_keys(en.RandomForestRegressor(**params))[1]

    assert tight(n_estimators=3) == tight(n_estimators=5) is not None
    assert tight(max_features=1) != tight(max_features=1.0)
    assert tight(random_state=np.random.RandomState(0)) is None
    assert sharing_keys(Subclass()) == sharing_keys(Ridge()) == (None, None)


@pytest.mark.parametrize("estimator", [ENSEMBLES[2], XGBRegressor(**XGB), LGBMRegressor(**LGBM)])
def test_a_candidate_fails_alone(estimator):
    estimators = [*sized(estimator, 2, 2.5, 3), clone(estimator).set_params(max_depth="deep")]
    errors = {f.index: f.error for f in fit_group(estimators, job_for(X, TARGET))}
    assert [errors[i] is None for i in range(4)] == [True, False, True, False]
    assert errors[3].__traceback__ is not None
