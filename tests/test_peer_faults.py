"""Inputs on which scikit-learn's or dask-ml's searches go wrong."""

import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy.stats import loguniform
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.model_selection import TimeSeriesSplit
from xgboost import XGBClassifier

from dask_halving import HalvingGridSearchCV, HalvingRandomSearchCV
from dask_halving.engine import runner
from tests.spies import CALLS, Spy, calls, numbered, qualities

both_resources = pytest.mark.parametrize("resource", ["n_samples", "partial_fit"])


@both_resources
@pytest.mark.parametrize("least", ["auto", "smallest"])
@pytest.mark.filterwarnings("ignore:All candidates tie")
def test_rare_positives_give_finite_scores(resource, least, as_if_large):
    X, y = make_classification(2000, weights=[0.99], flip_y=0, random_state=0)
    search = HalvingRandomSearchCV(SGDClassifier(random_state=0), {"alpha": loguniform(1e-4, 1)})
    search.set_params(n_candidates=27, scoring="roc_auc", min_resources=least, resource=resource)
    results = search.set_params(random_state=0).fit(da.from_array(X, 100), y).cv_results_
    assert len(results["params"]) == 40
    assert np.isfinite([results["mean_test_score"], results["mean_train_score"]]).all()


@pytest.mark.filterwarnings("ignore:All candidates tie")
def test_xgboost_gets_every_class_in_every_sample():
    X = np.random.default_rng(0).normal(size=(600, 4))
    y = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [300, 9, 291]))
    grid = {"max_depth": [1, 2, 3], "learning_rate": [0.1, 0.3, 1]}
    search = HalvingGridSearchCV(XGBClassifier(n_estimators=2), grid, min_resources="smallest")
    search.set_params(error_score="raise", random_state=0).fit(X, y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


@both_resources
def test_no_finite_score_is_an_error(resource):
    search = HalvingGridSearchCV(Spy(), qualities(3), scoring=lambda *_: np.nan, resource=resource)
    with pytest.raises(ValueError, match=r"(?s)No candidate has a finite score on rung 0.*NaN"):
        search.fit(*numbered(100))
    assert not hasattr(search, "best_estimator_")


def test_the_winner_ranks_first_though_small_samples_score_higher():
    def favours_small(model, X, y):
        return model.quality - len(model.seen_)

    search = HalvingGridSearchCV(Spy(), qualities(9), scoring=favours_small).fit(*numbered(900))
    assert search.cv_results_["rank_test_score"].tolist() == [*range(13, 4, -1), 4, 3, 2, 1]
    assert search.best_index_ == 12


def test_time_series_rows_reach_fit_in_stored_order():
    HalvingGridSearchCV(Spy(), qualities(9), cv=TimeSeriesSplit(3)).fit(*numbered(900))
    assert len(calls("fit")) == 13 * 3 + 1
    assert all((np.diff(call.rows) > 0).all() for call in CALLS)


@pytest.mark.parametrize("large", [False, True])
def test_chunks_that_split_columns(tmp_path, large, request):
    if large:
        request.getfixturevalue("as_if_large")
    X, y = make_classification(200, 4, random_state=0)
    stored = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(50, 2))
    for data in (stored, da.from_zarr(stored), da.from_array(X, (50, 2))):
        search = HalvingGridSearchCV(LogisticRegression(), {"C": [1]}).fit(data, y)
        np.testing.assert_allclose(
            search.best_estimator_.coef_, LogisticRegression().fit(X, y).coef_
        )


@both_resources
def test_blocks_of_x_and_y_are_realigned(resource, as_if_large):
    X, y = numbered(200, 3)
    search = HalvingGridSearchCV(Spy(), qualities(3), resource=resource)
    search.fit(da.from_array(X, ((80, 120), 3)), da.from_array(y, ((120, 80),)))
    assert CALLS and all((call.y == y[call.rows]).all() for call in CALLS)


@both_resources
@pytest.mark.parametrize("lazy", [False, True])
def test_weights_are_cut_with_their_rows_and_reach_the_scorer(resource, lazy, as_if_large):
    X, y = numbered(400)
    weights = da.arange(400.0, chunks=130) if lazy else list(range(400))
    search = HalvingGridSearchCV(Spy(), qualities(3), resource=resource)
    search.fit(da.from_array(X, 100), y, sample_weight=weights)
    assert calls("score")
    assert all((call.params["sample_weight"] == call.rows).all() for call in CALLS)


def test_classes_is_never_cut():
    search = HalvingGridSearchCV(Spy(), qualities(2), resource="partial_fit", cv=2)
    search.fit(*numbered(20), classes=np.arange(20))
    assert {tuple(call.params["classes"]) for call in calls("partial_fit")} == {tuple(range(20))}


def test_a_task_that_runs_twice_gives_the_same_result(monkeypatch, as_if_large):
    X, y = make_classification(3000, random_state=0)
    search = HalvingGridSearchCV(SGDClassifier(random_state=0), {"alpha": [1e-4, 1e-2, 1]})
    search.set_params(resource="partial_fit", random_state=0)
    once = pickle.loads(pickle.dumps(search.fit(da.from_array(X, 200), y)))

    def twice(*args):
        from dask_halving.engine.execution import execute

        execute(*args)
        return execute(*args)

    monkeypatch.setattr(runner, "execute", twice)
    search.fit(da.from_array(X, 200), y)
    for key in ("mean_test_score", "mean_train_score"):
        np.testing.assert_array_equal(search.cv_results_[key], once.cv_results_[key])
    np.testing.assert_array_equal(search.best_estimator_.coef_, once.best_estimator_.coef_)


def test_ties_fall_to_earlier_scores_and_then_to_the_earlier_candidate():
    def ties_later(model, X, y):
        return model.quality if len(model.seen_) < 100 else 1.0

    grid = {"quality": [0.1, 0.9, 0.5, 0.9, 0.3, 0.7, 0.2, 0.2, 0.0], "size": [1]}
    grid = [{"quality": [q], "size": [index]} for index, q in enumerate(grid["quality"])]
    with pytest.warns(UserWarning, match="All candidates tie on rung 1"):
        search = HalvingGridSearchCV(Spy(), grid, scoring=ties_later).fit(*numbered(900))
    assert search.best_params_ == {"quality": 0.9, "size": 1}


class Vandal(RegressorMixin, BaseEstimator):
    """Writes into all that it is given, after checking that nobody else has."""

    def __init__(self, tag=0):
        self.tag = tag

    def fit(self, X, y, sample_weight, notes):
        assert X.all() and y.all() and sample_weight.all() and not notes["by"]
        X[:], y[:], sample_weight[:] = 0, 0, 0
        notes["by"].append(self.tag)
        return self

    partial_fit = fit

    def predict(self, X):
        assert X.all()
        X[:] = 0
        return np.full(len(X), self.tag)


@both_resources
@pytest.mark.parametrize("size", [300, 30_000])
def test_no_candidate_sees_anothers_changes(resource, size):
    X, y, weights, notes = np.ones((size, 2)), np.ones(size), np.ones(size), {"by": []}
    search = HalvingGridSearchCV(Vandal(), {"tag": [0, 1, 3, 4]}, resource=resource)
    search.set_params(error_score="raise", scoring="neg_mean_absolute_error")
    assert search.fit(X, y, sample_weight=weights, notes=notes).best_params_ == {"tag": 1}
    assert X.all() and y.all() and weights.all() and not notes["by"]


def test_a_callable_refit_is_called():
    X, y = numbered(300)
    search = HalvingGridSearchCV(Ridge(), {"alpha": [1, 2, 3]}, refit=lambda results: 1).fit(X, y)
    assert (search.best_index_, search.best_estimator_.alpha) == (1, 2)
