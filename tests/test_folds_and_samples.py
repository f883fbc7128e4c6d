import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)

from dask_halving import GridSearchCV, HalvingGridSearchCV
from dask_halving.data.counting import apportion, class_quotas
from tests.spies import CALLS, Spy, calls, numbered, qualities

pytestmark = [pytest.mark.usefixtures("as_if_large"), pytest.mark.filterwarnings("ignore")]

SPLITTERS = [
    KFold(3),
    KFold(4, shuffle=True, random_state=0),
    StratifiedKFold(3),
    StratifiedKFold(5),
    TimeSeriesSplit(3),
    TimeSeriesSplit(2, max_train_size=25, test_size=10, gap=4),
    ShuffleSplit(2, test_size=0.3, train_size=0.5, random_state=0),
    GroupKFold(3),
]


@st.composite
def labelled(draw):
    """Rows with uneven classes, shuffled or sorted, and chunks that differ between X and y."""
    sizes = draw(st.lists(st.integers(1, 120), min_size=1, max_size=3))
    y = np.repeat(draw(st.permutations(["b", "a", "d", "c"]))[: len(sizes) + 1], [60, *sizes])
    if draw(st.booleans()):
        y = np.random.default_rng(0).permutation(y)
    X = numbered(len(y))[0]
    rows, labels = draw(st.integers(7, 200)), draw(st.integers(7, 200))
    return X, y, da.from_array(X, (rows, 2)), da.from_array(y, labels)


@settings(max_examples=40)
@given(data=labelled(), cv=st.sampled_from(SPLITTERS))
def test_folds_are_the_splitters_own(data, cv):
    X, y, lazy_X, lazy_y = data
    CALLS.clear()
    groups = np.arange(len(y)) % 7
    GridSearchCV(Spy(), {}, cv=cv, refit=False).fit(
        lazy_X, lazy_y, groups=da.from_array(groups, 50)
    )
    found = sorted((call.seen.tolist(), call.rows.tolist()) for call in calls("score"))
    assert found == sorted((a.tolist(), b.tolist()) for a, b in cv.split(X, y, groups))
    assert all((call.y == y[call.rows]).all() for call in CALLS)


@settings(max_examples=80)
@given(
    data=labelled(),
    cv=st.sampled_from([*SPLITTERS, 3, 0.2]),
    resource=st.sampled_from(["n_samples", "partial_fit"]),
    sampling=st.sampled_from(["mixed", "mixed", "blocks", "ordered"]),
    seed=st.integers(0, 9),
)
def test_no_test_row_is_trained_on_and_rungs_are_nested(data, cv, resource, sampling, seed):
    _, y, lazy_X, lazy_y = data
    CALLS.clear()
    options = {"resource": resource, "sampling": sampling, "random_state": seed, "refit": False}
    search = HalvingGridSearchCV(Spy(), qualities(4), cv=cv, factor=2, **options)
    search.set_params(min_resources=len(y) // 4, return_train_score=False)
    search.fit(lazy_X, lazy_y, groups=np.arange(len(y)) % 7)
    by_fold = {}
    for call in calls("score"):
        assert not set(call.seen) & set(call.rows)
        assert len(set(call.seen)) == len(call.seen)
        if call.quality == 0.75:
            by_fold.setdefault(call.rows.tobytes(), []).append(call.seen)
    assert len(by_fold) == search.n_splits_
    for rungs in by_fold.values():
        first, second, last = sorted(map(set, rungs), key=len)
        assert first <= second <= last
        if sampling != "ordered":
            assert set(y[list(first)]) == set(y[list(last)])
        if resource == "n_samples":
            assert all((np.diff(seen) > 0).all() for seen in rungs)


@settings(max_examples=40)
@given(data=labelled(), cv=st.sampled_from([*SPLITTERS[:7]]), epochs=st.integers(1, 3))
def test_an_epoch_feeds_each_training_row_once(data, cv, epochs):
    X, y, lazy_X, lazy_y = data
    CALLS.clear()
    most = epochs * len(y)
    search = GridSearchCV(Spy(), {}, resource="partial_fit", max_resources=most, cv=cv)
    search.set_params(batch_size=16).fit(lazy_X, lazy_y)
    trained = {tuple(sorted(test)): sorted(train) for train, test in cv.split(X, y)}
    for call in calls("score"):
        assert all(sorted(e) == trained[tuple(call.rows)] for e in np.split(call.seen, epochs))
    assert np.bincount(search.best_estimator_.seen_).tolist() == [epochs] * len(y)
    assert search.n_refit_samples_ == most
    assert max(len(call.rows) for call in calls("partial_fit")) <= 16


@pytest.mark.parametrize("cv", [3, 0.15, KFold(3)])
def test_sampled_scores_are_the_same_for_any_chunks_and_workers(cv, request):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 4))
    y = np.digitize(X[:, 0] + rng.normal(size=len(X)), [0, 2.5])
    search = HalvingGridSearchCV(LogisticRegression(), {"C": np.logspace(-4, 1, 9)}, cv=cv)
    search.set_params(random_state=3, max_resources=9000, refit_samples=500)

    def outcome(X, y):
        search.fit(X, y)
        scores = search.cv_results_["mean_test_score"], search.cv_results_["mean_train_score"]
        return np.concatenate([*scores, search.best_estimator_.coef_.ravel()])

    expected = outcome(X, y)
    search.set_params(n_jobs=1)
    np.testing.assert_array_equal(outcome(da.from_array(X, (777, 3)), y), expected)
    request.getfixturevalue("client")
    np.testing.assert_array_equal(outcome(da.from_array(X, 9000), da.from_array(y, 400)), expected)


@given(seed=st.integers(0, 10**6), chunk=st.integers(11, 400), cv=st.sampled_from([4, 0.25]))
def test_sampled_rows_depend_on_the_seed_and_labels_only(seed, chunk, cv):
    X, y = numbered(500, 3)
    seen = []
    for data in (X, da.from_array(X, (chunk, 3))):
        CALLS.clear()
        HalvingGridSearchCV(Spy(), qualities(9), cv=cv, random_state=seed, refit=False).fit(data, y)
        seen.append(sorted(call.rows.tolist() for call in CALLS))
    assert seen[0] == seen[1]


def test_rungs_have_their_share_of_rows_from_all_over_the_data():
    X, y = numbered(40_000, 4)
    search = HalvingGridSearchCV(Spy(), qualities(9), cv=4, min_resources=800, random_state=0)
    search.set_params(return_train_score=False, refit_samples=1234).fit(da.from_array(X, 1000), y)
    sizes = {(len(call.seen), len(call.rows)) for call in calls("score")}
    assert sizes == {(600, 1000), (1800, 1000), (5400, 1800)}
    smallest = min(calls("fit"), key=lambda call: len(call.rows))
    assert np.bincount(smallest.y).tolist() == [150] * 4
    assert len(set(smallest.rows // 1000)) >= 30
    assert search.n_refit_samples_ == len(search.best_estimator_.seen_) == 1234


def test_a_holdout_is_stratified_and_has_no_period():
    X, y = numbered(10_000)
    y = (np.arange(10_000) >= 9000).astype(int)
    GridSearchCV(Spy(), {}, cv=0.1, random_state=0, refit=False).fit(da.from_array(X, 300), y)
    (scored,) = calls("score")
    assert np.bincount(scored.y).tolist() == [900, 100]
    assert np.bincount(scored.rows % 10).min() > 60
    assert len(scored.seen) == 9000


@pytest.mark.parametrize("cv", [5, 0.1, KFold(3), TimeSeriesSplit(3)])
def test_common_folds_need_no_array_as_long_as_the_data(cv):
    size = 20_000_000
    X, y = da.zeros((size, 2), chunks=100_000), da.arange(size, chunks=100_000) % 2
    tracemalloc.start()
    HalvingGridSearchCV(Spy(), qualities(9), cv=cv, n_jobs=1).plan(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size


def test_listed_folds_and_predefined_splits():
    X, y = numbered(12)
    folds = [([0, 0, 5, 3], [7, 8]), (np.arange(12) < 6, np.arange(12) >= 10)]
    GridSearchCV(Spy(), {}, cv=iter(folds), refit=False).fit(X, y)
    found = sorted((call.seen.tolist(), call.rows.tolist()) for call in calls("score"))
    assert found == [([0, 0, 5, 3], [7, 8]), ([0, 1, 2, 3, 4, 5], [10, 11])]
    search = GridSearchCV(Spy(), {}, cv=PredefinedSplit([-1] * 8 + [0, 0, 1, 1]))
    assert search.fit(X, y).n_splits_ == 2


@settings(max_examples=100)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=8))
def test_shares_add_up_and_never_shrink(sizes):
    sizes = np.array(sizes)
    for share, least in ((apportion, 0), (class_quotas, np.count_nonzero(sizes))):
        before = np.zeros_like(sizes)
        for total in range(sizes.sum() + 1):
            now = share(total, sizes)
            assert now.sum() == max(total, least)
            assert (before <= now).all() and (now <= sizes).all()
            before = now
