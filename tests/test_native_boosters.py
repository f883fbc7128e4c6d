"""The estimators of `xgboost.dask` and `lightgbm.dask`, which drive the cluster themselves."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from dask_halving import GridSearchCV, HalvingGridSearchCV

rng = np.random.default_rng(0)
X = rng.normal(size=(900, 3))
X = X[np.argsort(X[:, 0])]
Y = np.digitize(X[:, 0], [-0.45, 0.45])
EVEN, ODD = np.arange(0, 900, 2), np.arange(1, 900, 2)
OPTIONS = {"cv": [(EVEN, ODD)], "error_score": "raise", "random_state": 0}


@pytest.fixture(params=["xgboost", "lightgbm"])
def make(request):
    module = pytest.importorskip(f"{request.param}.dask")
    prefix, own = {
        "xgboost": ("DaskXGB", {"enable_categorical": True}),
        "lightgbm": ("DaskLGBM", {"verbose": -1, "min_child_samples": 5}),
    }[request.param]

    def make(kind):
        return getattr(module, prefix + kind)(n_estimators=6, learning_rate=0.5, n_jobs=1, **own)

    return make


def test_a_classifier_on_rows_sorted_by_label(make, client):
    model = make("Classifier")
    lazy_X, lazy_y = da.from_array(X, (300, 3)), da.from_array(Y, 300)
    grid = {"learning_rate": [1e-4, 0.5]}
    search = HalvingGridSearchCV(model, grid, factor=2, scoring="neg_log_loss", **OPTIONS)
    search.fit(lazy_X, lazy_y)
    assert search.best_params_ == {"learning_rate": 0.5}
    assert search.best_score_ > -0.2
    assert type(search.best_estimator_) is type(model)
    assert search.classes_.tolist() == [0, 1, 2]
    said = pickle.loads(pickle.dumps(search)).predict(lazy_X).compute()
    assert np.mean(said == Y) > 0.97
    np.testing.assert_array_equal(said, search.best_estimator_.predict(lazy_X).compute())


def test_a_class_too_rare_for_every_partition(make, client):
    y = np.where(np.arange(900) < 2, 0, Y + 1)
    search = GridSearchCV(make("Classifier"), {}, **OPTIONS).fit(da.from_array(X, (225, 3)), y)
    assert search.classes_.tolist() == [0, 1, 2, 3]
    assert search.best_score_ > 0.9


def test_a_frame_keeps_its_names_categories_and_weights(make, client):
    kind = rng.integers(4, size=900)
    truth = np.array([0.0, 5.0, 1.0, 6.0])[kind]
    trusted = np.arange(900) % 3 > 0
    table = pd.DataFrame({"x": X[:, 1], "kind": pd.Categorical(kind)}, index=np.arange(900) // 9)
    frame = dd.from_pandas(table, npartitions=3)
    search = GridSearchCV(make("Regressor"), {}, **OPTIONS)
    search.fit(frame, np.where(trusted, truth, 100), sample_weight=trusted.astype(float))
    assert search.best_score_ > 0.98
    assert list(search.feature_names_in_) == ["x", "kind"]
    said = search.predict(frame).compute()
    pd.testing.assert_index_equal(said.index, table.index)
    assert r2_score(truth, said) > 0.98
    recoded = table.assign(kind=table["kind"].cat.reorder_categories([3, 2, 1, 0]))
    np.testing.assert_array_equal(search.predict(recoded), said)


def test_rounds_as_the_resource_on_the_embedded_cluster(make):
    search = HalvingGridSearchCV(
        make("Regressor"), {"max_depth": [1, 3]}, resource="n_estimators", factor=2, **OPTIONS
    )
    search.set_params(max_resources=8).fit(da.from_array(X, (300, 3)), X[:, 0])
    assert search.best_params_ == {"max_depth": 3, "n_estimators": 8}
    assert search.best_score_ > 0.95
    assert search.best_estimator_.get_params().get("coll_cfg") is None
    assert search.score(X, X[:, 0]) == pytest.approx(r2_score(X[:, 0], search.predict(X)))
