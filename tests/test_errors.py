import warnings

import dask.array as da
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, NotFittedError
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.svm import SVC

from dask_halving import HalvingGridSearchCV, HalvingRandomSearchCV
from tests.conftest import assert_no_tasks
from tests.spies import CALLS, Spy, numbered, qualities

X, y = numbered(300)
both_resources = pytest.mark.parametrize("resource", ["n_samples", "partial_fit"])


class Fragile(Spy):
    def _note(self, method, *data, **params):
        if self.quality == 0.75:
            raise ZeroDivisionError("three quarters")
        return super()._note(method, *data, **params)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factor": 1}, "'factor'.*greater than 1. Got 1"),
        ({"factor": 1.000001}, "more than 1000 rungs"),
        ({"cv": 1}, "'cv'"),
        ({"cv": 1.5}, "'cv'"),
        ({"cv": 400}, "n_splits=400"),
        ({"cv": [([0, 1], [300])]}, "below 300"),
        ({"cv": []}, "no folds"),
        ({"sampling": "random"}, "'sampling'.*'mixed'.*Got 'random'"),
        ({"batch_size": 0}, "'batch_size'"),
        ({"refit_samples": 0.5}, "'refit_samples'"),
        ({"max_time": -1}, "'max_time'"),
        ({"error_score": "ignore"}, "'error_score'"),
        ({"resource": "trees", "max_resources": 9}, "resource=trees"),
        ({"resource": "size"}, "set max_resources"),
        ({"resource": "quality", "max_resources": 9}, "part of the searched parameters"),
        ({"min_resources": 301}, "min_resources_=301 is greater than max_resources_=300"),
        ({"max_resources": 301}, "max_resources=301 is more than n_samples=300"),
        ({"param_grid": [{"quality": [1]}, {"qualty": [1]}]}, "Invalid parameter 'qualty'"),
        ({"param_grid": {"quality": range(10**5), "size": range(10**5)}}, "10,000,000,000 cand"),
        ({"param_grid": []}, "no candidates"),
        ({"scoring": "acuracy"}, "acuracy"),
        ({"scoring": ["accuracy", "f1"]}, "refit must be set"),
        ({"scoring": ["accuracy", "f1"], "refit": "auc"}, "not 'auc'"),
        ({"estimator": SVC(), "param_grid": {}, "resource": "partial_fit"}, "SVC.* has none"),
    ],
)
def test_bad_arguments_are_refused_before_any_fit(options, message):
    with pytest.raises(ValueError, match=message):
        HalvingGridSearchCV(Spy(), qualities(4)).set_params(**options).fit(X, y)
    assert not CALLS


@pytest.mark.parametrize(
    ("data", "params", "message"),
    [
        ((da.from_array(X, 100), y[:-1]), {}, "X has 300, y has 299"),
        ((X, y), {"sample_weight": np.ones(7)}, "sample_weight has 7"),
        ((X[:0], y[:0]), {}, "X is empty"),
        ((da.from_array(X)[da.from_array(y) > 5], y[:0]), {}, "X is empty"),
        ((X,), {}, "requires y"),
        ((X, X[:, 1]), {}, "Unknown label type"),
        ((X, np.where(y, 1, np.nan)), {}, "missing label"),
        ((X, np.array(["a", None] * 150)), {}, "missing label"),
        (("data.csv", y), {}, "X must be an array"),
    ],
)
def test_bad_data_is_refused_before_any_fit(data, params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        HalvingGridSearchCV(Spy(), qualities(4)).fit(*data, **params)
    assert not CALLS


def test_too_many_random_candidates_are_not_drawn():
    from scipy.stats import uniform

    search = HalvingRandomSearchCV(Spy(), {"quality": uniform()}, n_candidates=10**9)
    with pytest.raises(ValueError, match="the limit is 1,000,000"):
        search.fit(X, y)


@both_resources
@pytest.mark.parametrize("error_score", [np.nan, -1.0])
def test_a_failing_candidate_gets_error_score_and_one_warning(resource, error_score, client):
    search = HalvingGridSearchCV(
        Fragile(), qualities(4), resource=resource, error_score=error_score
    )
    with pytest.warns(FitFailedWarning) as caught:
        search.fit(X, y)
    (warning,) = caught
    for text in ("5 fits failed", "{'quality': 0.75}", "in _note", "ZeroDivisionError: three q"):
        assert text in str(warning.message)
    np.testing.assert_equal(search.cv_results_["mean_test_score"][:4], [0, 0.25, 0.5, error_score])
    assert search.best_params_ == {"quality": 0.5}


@both_resources
def test_when_all_fail_the_cause_is_shown(resource):
    search = HalvingGridSearchCV(Fragile(), {"quality": [0.75]}, resource=resource, error_score=0)
    with pytest.raises(ValueError, match=r"(?s)All the 5 fits failed.*three quarters"):
        search.fit(X, y)


@both_resources
def test_a_raised_error_keeps_its_type_and_leaves_no_futures(resource, client):
    search = HalvingGridSearchCV(Fragile(), qualities(4), resource=resource, error_score="raise")
    with pytest.raises(ZeroDivisionError, match="three quarters") as caught:
        search.fit(da.from_array(numbered(30_000)[0], 1000), numbered(30_000)[1])
    assert "in _note" in caught.value.__notes__[0]
    assert_no_tasks(client)


def test_an_error_in_the_data_is_not_blamed_on_candidates(client, as_if_large):
    def broken(block):
        raise OSError("disk gone")

    lazy = da.from_array(X, 100).map_blocks(broken, meta=X[:0])
    for resource in ("n_samples", "partial_fit"):
        with pytest.raises(OSError, match="disk gone"):
            HalvingGridSearchCV(SGDClassifier(), {}, resource=resource).fit(lazy, y)
    assert_no_tasks(client)


def test_warnings_of_workers_reach_the_client_once(client):
    search = HalvingGridSearchCV(LogisticRegression(max_iter=1), {"C": [1, 2]})
    for _ in range(2):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            search.fit(X, y)
        assert [w.category for w in caught].count(ConvergenceWarning) == 1


def test_predict_before_fit():
    with pytest.raises(NotFittedError):
        HalvingGridSearchCV(SVC(), {}).predict(X)
