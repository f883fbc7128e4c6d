import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.stats import uniform
from sklearn import model_selection
from sklearn.dummy import DummyRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401

from dask_halving import HalvingGridSearchCV, HalvingRandomSearchCV, HyperbandSearchCV
from dask_halving.policy.schedule import halving, hyperband
from tests.spies import Spy, calls, numbered, qualities
from tests.test_scikit_learn_api import every_rung

ATTRIBUTES = [
    "n_resources_",
    "n_candidates_",
    "n_remaining_candidates_",
    "min_resources_",
    "max_resources_",
    "n_iterations_",
    "n_possible_iterations_",
    "n_required_iterations_",
]


@settings(max_examples=40)
@given(
    count=st.integers(1, 30),
    factor=st.sampled_from([1.5, 2, 2.5, 3, 4]),
    least=st.sampled_from(["exhaust", "smallest", 7, 40]),
    most=st.integers(40, 400),
    aggressive=st.booleans(),
    random=st.booleans(),
)
@pytest.mark.filterwarnings("ignore")
def test_schedule_is_scikit_learns(count, factor, least, most, aggressive, random):
    # scikit-learn's floating-point logarithm loses a rung at 3 ** 5.
    assume(most // {"exhaust": 1, "smallest": 4}.get(least, least) != 243)
    X, y = numbered(400)
    estimator = DummyRegressor(strategy="constant")
    options = {"factor": factor, "min_resources": least, "max_resources": most, "cv": 2}
    options |= {"aggressive_elimination": aggressive, "random_state": 0, "refit": False}
    options |= {"scoring": lambda model, X, y: model.constant, "return_train_score": False}
    if random:
        space, options["n_candidates"] = {"constant": uniform()}, count
        kinds = HalvingRandomSearchCV, model_selection.HalvingRandomSearchCV
    else:
        space = {"constant": np.linspace(0, 1, count)}
        kinds = HalvingGridSearchCV, model_selection.HalvingGridSearchCV
    ours, theirs = (kind(estimator, space, **options).fit(X, y) for kind in kinds)
    for name in ATTRIBUTES:
        assert getattr(ours, name) == getattr(theirs, name), name
    assert ours.cv_results_["params"] == list(every_rung(theirs)["params"])
    assert set(ours.cv_results_) == {*every_rung(theirs), "rank_test_score"}
    assert ours.cv_results_["params"][ours.best_index_] == theirs.best_params_


def test_an_exact_power_keeps_its_last_rung():
    assert halving(243, 1, 243, 3).resources == [1, 3, 9, 27, 81, 243]
    assert halving(1000, 1, 1000, 10).resources == [1, 10, 100, 1000]


@pytest.mark.parametrize(
    ("options", "candidates", "resources"),
    [
        ({}, [81, 27, 9, 3, 1], [40, 120, 360, 1080, 3240]),
        ({"n_candidates": 9}, [9, 3, 1], [360, 1080, 3240]),
        ({"min_resources": 1000}, [3, 1], [1000, 3000]),
    ],
)
def test_random_search_defaults(options, candidates, resources):
    search = HalvingRandomSearchCV(Spy(), {"quality": uniform()}, cv=2, **options)
    search.fit(*numbered(3240))
    assert (search.n_candidates_, search.n_resources_) == (candidates, resources)


def test_hyperband_brackets_are_those_of_the_paper():
    rungs = hyperband(1, 81, 3).rungs
    table = {
        s: [(r.n_candidates, r.n_resources) for r in rungs if r.bracket == s] for s in range(5)
    }
    assert table == {
        4: [(81, 1), (27, 3), (9, 9), (3, 27), (1, 81)],
        3: [(34, 3), (11, 9), (3, 27), (1, 81)],
        2: [(15, 9), (5, 27), (1, 81)],
        1: [(8, 27), (2, 81)],
        0: [(5, 81)],
    }


@pytest.mark.parametrize("resource", ["size", "n_samples", "partial_fit"])
def test_hyperband_promotes_within_brackets_and_picks_the_best_finalist(resource, as_if_large):
    most = 9 if resource == "size" else 900
    search = HyperbandSearchCV(
        Spy(), {"quality": uniform()}, resource=resource, cv=3, random_state=0, refit=False
    )
    search.set_params(min_resources=most // 9, max_resources=most).fit(*numbered(900))
    results = search.cv_results_
    for bracket, counts in {2: [9, 3, 1], 1: [5, 1], 0: [3]}.items():
        scores = results["mean_test_score"][results["bracket"] == bracket]
        iters = results["iter"][results["bracket"] == bracket]
        assert np.bincount(iters).tolist() == counts
        for index, count in enumerate(counts):
            assert sorted(scores[iters == index]) == sorted(scores[iters == 0])[-count:]
    assert search.best_score_ == results["mean_test_score"].max()
    assert results["rank_test_score"][search.best_index_] == 1
    if resource == "partial_fit":
        finalists = [call for call in calls("score") if len(call.seen) > 500]
        assert len(finalists) == 5 * 3 * 2
        assert all(len(set(call.seen)) == len(call.seen) == 600 for call in finalists)


def test_hyperband_on_a_small_grid_repeats_no_candidate_within_a_bracket():
    search = HyperbandSearchCV(Spy(), qualities(4), resource="size", max_resources=9, cv=2)
    results = search.fit(*numbered(50)).cv_results_
    first = (results["iter"] == 0) & (results["bracket"] == 2)
    assert sorted(results["param_quality"][first]) == qualities(4)["quality"]
