"""Pipelines with `resource="partial_fit"`: leading steps learn first, and the last one streams."""

import pickle
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.exceptions import FitFailedWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

from dask_halving import HalvingGridSearchCV
from dask_halving.training import head_fitting

pytestmark = pytest.mark.usefixtures("as_if_large")

N = 3000
rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "row": np.arange(N),
        "size": rng.normal(5000, 1000, N),
        "gappy": np.where(rng.random(N) < 0.2, np.nan, rng.normal(size=N)),
        "town": rng.choice(["Ayr", "Bath", "Cork"], N),
    }
)
Y = pd.Series((TABLE["size"] + 1500 * (TABLE["town"] == "Ayr") + rng.normal(0, 300, N)) > 5500)
WEIGHTS = pd.Series(rng.uniform(0, 1, N) + 5 * Y)


def lazy(values):
    return dd.from_pandas(values, npartitions=6)


def streamed(pipeline, grid=None, **options):
    options = {"cv": 2, "error_score": "raise", "random_state": 0, **options}
    return HalvingGridSearchCV(pipeline, grid or {}, resource="partial_fit", **options)


def columns(**encoder):
    return ColumnTransformer(
        [
            ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), ["size", "gappy"]),
            ("words", OneHotEncoder(**encoder), ["town"]),
        ]
    )


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(head_fitting, "SAMPLE_ROWS", 1000)


SHAPES = {
    "flat": lambda: make_pipeline(columns(), BernoulliNB()),
    "nested": lambda: make_pipeline(
        make_pipeline(columns()), make_pipeline(StandardScaler(), BernoulliNB())
    ),
    "skipped": lambda: make_pipeline("passthrough", columns(), None, BernoulliNB()),
    "union": lambda: make_pipeline(make_union(columns(), columns(drop="first")), BernoulliNB()),
    "frames": lambda: make_pipeline(columns(sparse_output=False), BernoulliNB()).set_output(
        transform="pandas"
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_scores_and_refit_equal_a_pipeline_fitted_in_memory(shape):
    pipeline = SHAPES[shape]()
    search = streamed(pipeline, scoring="neg_log_loss").fit(lazy(TABLE), lazy(Y))
    expected = cross_val_score(pipeline, TABLE, Y, cv=2, scoring="neg_log_loss")
    assert search.best_score_ == pytest.approx(expected.mean(), abs=1e-9)
    in_memory = clone(pipeline).fit(TABLE, Y)
    np.testing.assert_allclose(search.predict_proba(TABLE), in_memory.predict_proba(TABLE))
    assert repr(search.best_estimator_) == repr(pipeline)


def test_the_best_estimator_loads_without_this_package(tmp_path, client):
    pipeline = make_pipeline(columns(), SGDClassifier(random_state=0))
    search = streamed(pipeline, {"sgdclassifier__alpha": [1e-3, 1e3]}, factor=2)
    search.fit(lazy(TABLE), lazy(Y))
    assert search.best_score_ > 0.88
    assert type(search.best_estimator_) is Pipeline
    assert list(search.feature_names_in_) == list(TABLE.columns)
    (tmp_path / "saved").write_bytes(pickle.dumps((search.best_estimator_, TABLE, Y)))
    script = """
import pickle, sys
sys.modules.update(dask_halving=None, dask=None)
model, X, y = pickle.load(open(sys.argv[1], "rb"))
assert model.score(X, y) > 0.88
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "saved"], check=True)


class Remembering(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.rows_ = set(X["row"])
        return self

    def transform(self, X):
        return X[["size"]]


@pytest.mark.parametrize("sampling", ["mixed", "blocks", "ordered"])
def test_transformers_learn_from_a_bounded_sample_of_training_rows(small_sample, sampling):
    def overlap(model, X, y):
        assert len(model[0].rows_) == 1000
        return len(model[0].rows_ & set(X["row"]))

    search = streamed(
        make_pipeline(Remembering(), GaussianNB()), scoring=overlap, sampling=sampling
    )
    search.fit(lazy(TABLE), lazy(Y))
    assert search.best_score_ == 0
    assert search.cv_results_["mean_train_score"][0] == 1000
    assert search.best_estimator_[-1].class_count_.sum() == N
    if sampling == "mixed":
        assert {row // 500 for row in search.best_estimator_[0].rows_} == set(range(6))


def test_parameters_of_transformers_and_whole_steps_are_searched():
    pipeline = Pipeline([("columns", columns()), ("scale", "passthrough"), ("nb", BernoulliNB())])
    grid = {
        "columns__words": ["drop", OneHotEncoder()],
        "columns__numbers__standardscaler__with_mean": [False, True],
        "scale": ["passthrough", StandardScaler()],
    }
    search = streamed(pipeline, grid, min_resources=N, scoring="neg_log_loss")
    search.set_params(return_train_score=False)
    results = search.fit(lazy(TABLE), lazy(Y)).cv_results_
    for params, score in zip(results["params"], results["mean_test_score"], strict=True):
        candidate = clone(pipeline).set_params(**params)
        expected = cross_val_score(candidate, TABLE, Y, cv=2, scoring="neg_log_loss").mean()
        assert score == pytest.approx(expected, abs=1e-9)
    assert not hasattr(grid["scale"][1], "mean_")


def lower(frame):
    return frame.apply(lambda column: column.str.lower())


ENCODERS = {
    "by_name": lambda: ColumnTransformer([("e", OneHotEncoder(), ["town"])]),
    "by_position": lambda: ColumnTransformer([("e", OneHotEncoder(), slice(3, 4))]),
    "by_selector": lambda: ColumnTransformer(
        [("e", OneHotEncoder(), make_column_selector(pattern="town"))]
    ),
    "remainder": lambda: ColumnTransformer([("d", "drop", [0, 1, 2])], remainder=OneHotEncoder()),
    "after_a_step": lambda: ColumnTransformer(
        [("e", make_pipeline(FunctionTransformer(lower), OneHotEncoder()), ["town"])]
    ),
    "after_an_encoder": lambda: make_pipeline(
        ColumnTransformer([("e", OrdinalEncoder(), ["town"])]), OneHotEncoder()
    ),
}


def with_rare_towns():
    table = TABLE.copy()
    rare = np.arange(40, N, 150)
    table.loc[rare, "town"] = [*(f"Rare{row}" for row in rare[1:]), None]
    return table


@pytest.mark.parametrize("encoder", ENCODERS)
def test_an_encoder_misses_no_rare_category(small_sample, encoder):
    table = with_rare_towns().fillna({"town": "?"} if encoder == "after_an_encoder" else {})
    common = np.flatnonzero(table["town"] == "Ayr")[:50]
    folds = [(np.setdiff1d(np.arange(N), common), common)]
    pipeline = make_pipeline(ENCODERS[encoder](), BernoulliNB())
    search = streamed(pipeline, cv=folds).fit(lazy(table), lazy(Y))
    expected = clone(pipeline).fit(table, Y)
    assert search.best_estimator_[-1].n_features_in_ == 23
    found = search.predict_proba(lazy(table)).compute()
    np.testing.assert_allclose(found, expected.predict_proba(table))


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_categories_of_test_rows_stay_unknown(small_sample, dtype):
    def known_in_test_only(model, X, y):
        # Before pandas 3, astype(str) spells out the gaps.
        common = {"Ayr", "Bath", "Cork", "nan", "None", "<NA>"}
        return len(set(model[0].categories_[0]) & set(X["town"].dropna()) - common)

    table = lazy(with_rare_towns()[["town"]]).astype(dtype)
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), BernoulliNB())
    search = streamed(pipeline, scoring=known_in_test_only).fit(table, lazy(Y))
    assert search.best_score_ == 0
    assert len(search.best_estimator_[0].categories_[0]) == 23


def test_an_encoder_behind_one_that_refuses_the_rows(small_sample):
    table = with_rare_towns()[["town"]].fillna("?")
    table["note"] = np.where(np.arange(N) % 150 == 41, TABLE["row"].astype(str), "none")
    first = ColumnTransformer([("e", OrdinalEncoder(), ["town"])], remainder="passthrough")
    pipeline, rows = make_pipeline(first, OneHotEncoder(), BernoulliNB()), np.arange(N)
    search = streamed(pipeline, cv=[(rows[10:], rows[:10])]).fit(lazy(table), lazy(Y))
    assert search.best_estimator_[-1].n_features_in_ == 23 + 21


@pytest.mark.parametrize("backend", [None, "numpy_nullable", "pyarrow"])
def test_gaps_in_parquet_reach_imputers_and_encoders(tmp_path, backend):
    table = TABLE.assign(town=TABLE["town"].mask(TABLE["row"] % 9 == 0))
    table["imputed"] = table["town"]
    lazy(table).to_parquet(tmp_path)
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    encode = ColumnTransformer([*columns().transformers, ("imputed", words, ["imputed"])])
    pipeline = make_pipeline(encode, BernoulliNB())
    stored = dd.read_parquet(tmp_path, dtype_backend=backend)
    found = streamed(pipeline).fit(stored, Y).predict_proba(stored).compute()
    np.testing.assert_allclose(found, pipeline.fit(table, Y).predict_proba(table))


def test_a_rare_code_reaches_naive_bayes(small_sample):
    table = with_rare_towns()[["town"]].fillna("?")
    pipeline = make_pipeline(OrdinalEncoder(), CategoricalNB())
    rows = np.arange(N)
    search = streamed(pipeline, cv=[(rows[10:], rows[:10])]).fit(lazy(table), lazy(Y))
    expected = pipeline.fit(table, Y).predict_proba(table)
    np.testing.assert_allclose(search.predict_proba(table), expected)


def test_fit_parameters_reach_their_steps():
    X, pipeline = TABLE[["size"]], make_pipeline(StandardScaler(), BernoulliNB())
    names = "standardscaler__sample_weight", "bernoullinb__sample_weight"
    for params in ({names[0]: WEIGHTS}, {names[0]: WEIGHTS, names[1]: 1 / WEIGHTS}):
        search = streamed(pipeline).fit(lazy(X), lazy(Y), **{n: lazy(w) for n, w in params.items()})
        expected = clone(pipeline).fit(X, Y, **params)
        np.testing.assert_allclose(search.predict_proba(X), expected.predict_proba(X))
    with pytest.raises(ValueError, match="bernoullinb__sample_weight"):
        streamed(pipeline, scoring="accuracy").fit(X, Y, sample_weight=WEIGHTS)


def test_fit_parameters_are_routed():
    X = TABLE[["size"]]
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight="for_scaler")
        last = BernoulliNB().set_score_request(sample_weight=True)
        last.set_partial_fit_request(sample_weight=True).set_fit_request(sample_weight=None)
        with pytest.raises(ValueError, match="set_fit_request"):
            streamed(
                make_pipeline(StandardScaler().set_fit_request(sample_weight=False), last)
            ).fit(X, Y, sample_weight=WEIGHTS)
        pipeline = make_pipeline(scaler, last.set_fit_request(sample_weight=True))
        params = {"sample_weight": WEIGHTS, "for_scaler": 1 / WEIGHTS}
        search = streamed(pipeline).fit(lazy(X), lazy(Y), **{n: lazy(w) for n, w in params.items()})
        expected = cross_val_score(pipeline, X, Y, cv=2, params=params).mean()
        pipeline.fit(X, Y, **params)
    assert search.best_score_ == pytest.approx(expected)
    np.testing.assert_allclose(search.predict_proba(X), pipeline.predict_proba(X))


def test_a_transformer_that_fails_takes_only_its_candidates_along():
    grid = {"columntransformer__numbers__simpleimputer__strategy": ["nonsense", "median"]}
    search = streamed(make_pipeline(columns(), BernoulliNB()), grid, error_score=np.nan)
    with pytest.warns((FitFailedWarning, UserWarning)):
        search.fit(lazy(TABLE), lazy(Y))
    assert list(search.best_params_.values()) == ["median"]
