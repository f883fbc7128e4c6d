"""Leading steps, early stopping, out-of-bag predictions, resources and external memory."""

import warnings
import weakref

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble as en
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier, XGBRegressor

from dask_halving.data.rows import Rows
from dask_halving.training.sharing import (
    Extent,
    check_out_of_bag,
    check_resource,
    external_bytes,
    fit_externally,
    fit_group,
    fits_externally,
    is_size,
    out_of_bag,
)
from dask_halving.training.sharing.families import xgb_external
from tests.test_sharing import (
    LABELS,
    LGBM,
    TARGET,
    WEIGHTS,
    XGB,
    X,
    assert_as_if_alone,
    job_for,
    sized,
)

CALLS = []


class Shift(TransformerMixin, BaseEstimator):
    """Writes into its input, and records its calls."""

    def __init__(self, by=1.0):
        self.by = by

    def fit(self, X, y=None):
        self.rows_ = len(X)
        CALLS.append(("fit", self.by))
        return self

    def transform(self, X):
        CALLS.append(("transform", self.by))
        X += self.by
        return X


def pipe(*steps):
    return Pipeline([*((f"s{i}", step) for i, step in enumerate(steps[:-1])), ("m", steps[-1])])


def only(estimator, job):
    (fitted,) = fit_group([clone(estimator)], job)
    if fitted.error:
        raise fitted.error
    return fitted


def test_steps_run_once_per_setting_and_changes_stay_private():
    estimators = [
        pipe(Shift(a), "passthrough", pipe(Shift(b), Ridge(alpha, copy_X=False)))
        for alpha in (1, 100)
        for a in (1, 2)
        for b in (3, 4)
    ]
    CALLS.clear()
    for fitted in fit_group([clone(e) for e in estimators], job_for(X, TARGET)):
        fitted.respond("predict", "test")
    assert [CALLS.count(("fit", by)) for by in (1, 2, 3, 4)] == [1, 1, 2, 2]
    assert [CALLS.count(("transform", by)) for by in (1, 2, 3, 4)] == [2, 2, 4, 4]
    assert_as_if_alone(estimators, job_for(X, TARGET))

    CALLS.clear()
    list(fit_group(estimators, job_for(X, TARGET, fast=False)))
    assert CALLS.count(("fit", 1)) == 4


def test_target_encoding_is_cross_fitted():
    encoder = TargetEncoder(cv=KFold(3))
    assert_as_if_alone([pipe(encoder, Ridge(a)) for a in (1, 9)], job_for(X.round(), TARGET))


def test_routed_weights():
    with sklearn.config_context(enable_metadata_routing=True):
        estimators = [
            pipe(
                StandardScaler().set_fit_request(sample_weight=weigh),
                Ridge(alpha).set_fit_request(sample_weight=True),
            )
            for weigh in (True, False)
            for alpha in (1, 9)
        ]
        assert_as_if_alone(estimators, job_for(X, TARGET, {"sample_weight": WEIGHTS}))


def test_a_step_fails_only_its_branch():
    estimators = [pipe(PCA(n), Ridge(alpha)) for n in (99, 2) for alpha in (1, -1)]
    estimators.append(pipe("not a step", Ridge()))
    failed = {f.index for f in fit_group(estimators, job_for(X, TARGET)) if f.error}
    assert failed == {0, 1, 3, 4}


STOPPING = [
    XGBRegressor(n_estimators=200, early_stopping_rounds=3, **XGB),
    LGBMRegressor(n_estimators=200, early_stopping_rounds=3, learning_rate=0.3, **LGBM),
]


def best_round(model):
    return getattr(model, "best_iteration_", None) or model.best_iteration


@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated")
@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("booster", STOPPING)
def test_an_eval_set_passes_through_the_pipeline(booster, fast):
    far = X + 1000
    job = job_for(far[:200], TARGET[:200], {"m__eval_set": [(far[200:], TARGET[200:])]}, fast=fast)
    model = only(pipe(StandardScaler(), booster), job).model
    scaled = model[0].transform(far)
    alone = clone(booster).fit(scaled[:200], TARGET[:200], eval_set=[(scaled[200:], TARGET[200:])])
    assert best_round(model[-1]) == best_round(alone) > 3
    np.testing.assert_array_equal(model.predict(far), alone.predict(scaled))


def test_validation_rows_of_histogram_boosting_pass_through_the_pipeline():
    booster = en.HistGradientBoostingRegressor(early_stopping=True, max_iter=5)
    job = job_for(X, TARGET, {"m__X_val": X[:50], "m__y_val": TARGET[:50]})
    model = only(pipe(Shift(1000), booster), job).model
    booster.fit(X + 1000, TARGET, X_val=X[:50] + 1000, y_val=TARGET[:50])
    np.testing.assert_array_equal(model[-1].validation_score_, booster.validation_score_)


@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated")
@pytest.mark.parametrize("patience", [None, 3])
@pytest.mark.parametrize("booster", STOPPING)
def test_sizes_with_an_eval_set(booster, patience):
    booster = clone(booster).set_params(early_stopping_rounds=patience)
    estimators = sized(booster, 2, 5, 60, 80) + sized(booster.set_params(reg_lambda=5), 4, 70)
    job = job_for(X[:200], TARGET[:200], {"eval_set": [(X[200:], TARGET[200:])]})
    assert_as_if_alone(estimators, job)


@pytest.mark.parametrize("booster", STOPPING)
def test_a_stopping_set_is_cut_before_the_pipeline(booster):
    estimator = pipe(Shift(1000), booster)
    params = {"m__sample_weight": WEIGHTS}
    fast, plain = (only(estimator, job_for(X, TARGET, params, fast=f)).model for f in (True, False))
    assert fast[0].rows_ == 270
    assert 3 < best_round(fast[-1]) < 190
    assert fast[-1].evals_result_ == plain[-1].evals_result_
    unweighted = only(estimator, job_for(X, TARGET)).model
    assert fast[-1].evals_result_ != unweighted[-1].evals_result_


def test_stopping_by_callback_with_text_labels_and_a_rare_class():
    y = np.array(["a", "b", "c"])[LABELS].astype(object)
    y[0] = "rare"
    params = {"callbacks": [lightgbm.early_stopping(2, verbose=False)]}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = only(LGBMClassifier(**LGBM), job_for(pd.DataFrame(X), pd.Series(y), params)).model
    assert list(model.classes_) == ["a", "b", "c", "rare"]
    assert model.best_iteration_ > 3


def test_lightgbm_follows_the_openmp_limit_and_keeps_its_parameters():
    for estimator in (LGBMRegressor(verbose=-1), LGBMRegressor(verbose=-1).set_params(n_jobs=None)):
        with threadpool_limits(1):
            (fitted,) = fit_group([estimator.set_params(n_estimators=2)], job_for(X, TARGET))
        assert fitted.model.booster_.params["num_threads"] == 0
        assert fitted.model.get_params()["n_jobs"] is None


@pytest.mark.parametrize(
    "estimator",
    [
        en.RandomForestClassifier(),
        en.ExtraTreesRegressor(bootstrap=True),
        en.BaggingClassifier(max_features=0.5),
        en.BaggingRegressor(Ridge()),
    ],
)
@pytest.mark.parametrize("encoded", [False, True])
def test_out_of_bag_agrees_with_oob_score(estimator, encoded):
    estimator = clone(estimator).set_params(n_estimators=25, oob_score=True, random_state=0)
    y, score = (LABELS, accuracy_score) if is_classifier(estimator) else (TARGET, r2_score)
    whole = pipe(TargetEncoder(cv=KFold(3)), estimator) if encoded else estimator
    check_out_of_bag(whole)
    for fitted in fit_group([whole], job_for(X.round(), y)):
        mask, respond = out_of_bag(fitted, X.round())
        assert mask.all()
        assert score(y, respond("predict")) == pytest.approx(estimator.oob_score_)
        if is_classifier(estimator):
            np.testing.assert_allclose(respond("predict_proba"), estimator.oob_decision_function_)


def test_rows_that_were_never_left_out_are_masked():
    fitted = only(en.RandomForestClassifier(2, random_state=0), job_for(X, LABELS))
    mask, respond = out_of_bag(fitted, X)
    assert 0 < mask.sum() == len(respond("predict")) < len(X)


@pytest.mark.parametrize(
    "estimator", [Ridge(), en.ExtraTreesRegressor(), en.BaggingRegressor(bootstrap=False)]
)
def test_out_of_bag_is_refused(estimator):
    with pytest.raises(ValueError, match='cv="oob" needs'):
        check_out_of_bag(pipe(StandardScaler(), estimator))


@pytest.mark.parametrize(
    ("estimator", "resource"),
    [
        (en.RandomForestRegressor(), "n_jobs"),
        (pipe(PCA(), XGBRegressor()), "m__verbosity"),
        (pipe("passthrough", Ridge()), "s0__n_components"),
        (LGBMRegressor(num_iterations=5), "n_estimators"),
        (XGBRegressor(num_boost_round=5), "num_boost_round"),
    ],
)
def test_idle_resources_are_refused(estimator, resource):
    with pytest.raises(ValueError, match=f"resource='{resource}' would have no effect"):
        check_resource(estimator, resource)


@pytest.mark.parametrize(
    ("estimator", "resource", "size"),
    [
        (pipe(PCA(), XGBRegressor()), "m__n_estimators", True),
        (pipe(PCA(), XGBRegressor()), "s0__n_components", False),
        (en.HistGradientBoostingRegressor(), "max_iter", True),
        (LGBMRegressor(num_iterations=5), "num_iterations", False),
        (Ridge(), "max_iter", False),
    ],
)
def test_useful_resources(estimator, resource, size):
    check_resource(estimator, resource)
    assert is_size(estimator, resource) == size


def blocks_of(features, y):
    rows = Rows(features, y, {"sample_weight": WEIGHTS})
    return lambda: (rows.take(slice(i, i + 100)) for i in range(0, 400, 100))


@pytest.mark.parametrize("estimator", [XGBClassifier(**XGB), XGBRegressor(**XGB)])
def test_external_memory_equals_memory(estimator, tmp_path):
    # With few distinct values, the bins do not depend on how the rows arrive.
    features = pd.DataFrame(X.round(), columns=list("abcdef"))
    estimator = clone(estimator).set_params(n_estimators=4)
    y = LABELS if is_classifier(estimator) else TARGET
    assert fits_externally(estimator)
    model = fit_externally(
        clone(estimator), blocks_of(features, y), 300, {}, None, str(tmp_path), 0
    )
    estimator.fit(features, y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(model.predict(features), estimator.predict(features), atol=1e-5)
    assert repr(model.get_params()) == repr(estimator.get_params())
    assert list(model.feature_names_in_) == list("abcdef")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["dense", "sparse", "integers", "categories"])
def test_external_memory_learns_values_that_its_sample_lacks(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(xgb_external, "_SAMPLE_ROWS_PER_BIN", 1)
    rng = np.random.default_rng(0)
    features = np.c_[rng.normal(size=30_000), np.zeros(30_000)]
    features[-5:, 1] = 1
    y = features[:, 0].clip(-1, 1) + 50 * features[:, 1]
    if kind in ("integers", "categories"):
        features = pd.DataFrame(features, columns=["a", "b"]).astype({"b": int})
        features = features.astype({"b": "category" if kind == "categories" else "Int64"})
    rows = Rows(sp.csr_matrix(features) if kind == "sparse" else features, y)

    def blocks():
        return (rows.take(slice(i, i + 10_000)) for i in range(0, 30_000, 10_000))

    model = XGBRegressor(n_estimators=30, enable_categorical=True, **XGB)
    fit_externally(model, blocks, 30_000, {}, None, str(tmp_path), 0)
    assert np.abs(model.predict(rows.X) - y).max() < 1


def test_external_memory_stops_early(tmp_path):
    model = fit_externally(
        clone(STOPPING[0]), blocks_of(X, TARGET), 300, {}, None, str(tmp_path), 0
    )
    assert 1 < model.best_iteration < 190


def test_external_memory_cleans_up_after_a_failure(tmp_path):
    estimator = XGBRegressor(objective="reg:gamma", **XGB)
    with pytest.raises(ValueError, match="label"):
        fit_externally(estimator, blocks_of(X, TARGET), 300, {}, None, str(tmp_path), 0)
    assert not list(tmp_path.iterdir())


def test_what_fits_externally():
    others = [LGBMRegressor(), XGBRegressor(tree_method="exact"), pipe(PCA(), XGBRegressor())]
    assert not any(map(fits_externally, others))
    extent = Extent(10**7, 40, 2, 100, False)
    shallow = external_bytes(XGBClassifier(), [{"max_depth": 2}], extent)
    assert shallow < external_bytes(XGBClassifier(), [{"max_depth": 2}, {}], extent) < 10**7 * 160


def test_a_subclass_may_cut_its_own_stopping_set():
    class Stopping(XGBRegressor):
        def fit(self, X, y):
            self.rows_ = len(X)
            return super().fit(X[50:], y[50:], eval_set=[(X[:50], y[:50])], verbose=False)

    assert only(Stopping(early_stopping_rounds=2, **XGB), job_for(X, TARGET)).model.rows_ == len(X)


def test_one_branch_is_held_at_a_time():
    outputs = []

    class Tracked(Shift):
        def fit_transform(self, X, y):
            assert sum(output() is not None for output in outputs) <= 1
            X = X + self.by
            outputs.append(weakref.ref(X))
            return X

    estimators = [pipe(Tracked(by), Ridge(alpha)) for by in range(4) for alpha in (1, 2)]
    assert not any(fitted.error for fitted in fit_group(estimators, job_for(X, TARGET)))
    assert len(outputs) == 4
