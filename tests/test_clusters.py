"""Where a search runs: embedded, inside a task, and within the workers' memory."""

import os
import re
import subprocess
import sys
import textwrap
import threading
import time

import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from distributed import Client, LocalCluster
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge, SGDClassifier, SGDRegressor
from sklearn.model_selection import cross_val_score

from dask_halving import GridSearchCV, HalvingGridSearchCV, NotEnoughMemory
from dask_halving.data import rows
from dask_halving.engine import relief
from tests.conftest import LOOPBACK, wait_until
from tests.spies import Spy, counting_reads, numbered, qualities


def test_a_script_needs_no_main_guard_and_prints_nothing(tmp_path):
    script = """
        import sys
        from sklearn.datasets import load_iris
        from sklearn.svm import SVC
        from dask_halving import HalvingGridSearchCV

        class Mine(SVC):
            pass

        search = HalvingGridSearchCV(Mine(), {"C": [0.001, 1]}, n_jobs=2, random_state=0)
        search.fit(*load_iris(return_X_y=True))
        assert type(search.best_estimator_) is Mine
        assert not {"numba", "dask_ml", "matplotlib", "xgboost", "zarr"} & set(sys.modules)
        print(search.best_params_)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr, done.returncode) == ("{'C': 1}\n", "", 0)


def listening():
    connections = psutil.Process().net_connections()
    return {c.laddr for c in connections if c.status == psutil.CONN_LISTEN}


def test_the_embedded_cluster_stays_on_loopback_and_is_closed():
    before, environment = listening(), dict(os.environ)

    def outside(model, X, y):
        return float(sum(address.ip != "127.0.0.1" for address in listening() - before))

    assert GridSearchCV(Spy(), {}, scoring=outside).fit(*numbered(50)).best_score_ == 0
    assert listening() == before and dict(os.environ) == environment
    with pytest.raises(ValueError):
        Client.current()


def test_n_jobs_sizes_the_embedded_cluster():
    def thread(model, X, y):
        time.sleep(0.05)
        return threading.get_native_id()

    for n_jobs in (1, 3):
        search = GridSearchCV(Spy(), qualities(6), scoring=thread, cv=0.5, n_jobs=n_jobs)
        assert len(set(search.fit(*numbered(50)).cv_results_["mean_test_score"])) == n_jobs


class Spinner(BaseEstimator):
    """Holds the GIL, and scores its process id. It waits for a fit in another process."""

    def __init__(self, tag=0, home=0, marker=""):
        self.tag, self.home, self.marker = tag, home, marker

    def fit(self, X, y):
        if os.getpid() != self.home:
            open(self.marker, "w").close()
        until = time.monotonic() + 0.2
        while time.monotonic() < until and not os.path.exists(self.marker):
            pass
        return self

    def score(self, X, y):
        return os.getpid()


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_threads_that_wait_on_the_gil_get_children_that_end_with_the_search(tmp_path, monkeypatch):
    monkeypatch.setattr(relief, "BOUND_SECONDS", 0.2)
    monkeypatch.setattr(relief, "BOUND_CORES", (0, 1.3))
    model = Spinner(home=os.getpid(), marker=str(tmp_path / "marker"))
    search = GridSearchCV(model, {"tag": range(1000)}, cv=0.5, n_jobs=2).fit(*numbered(20))
    (child,) = set(search.cv_results_["mean_test_score"]) - {os.getpid()}
    assert not psutil.pid_exists(int(child))


def test_a_search_runs_inside_an_event_loop_as_in_a_notebook():
    import asyncio

    async def cell():
        return HalvingGridSearchCV(Spy(), qualities(3)).fit(*numbered(90)).best_score_

    assert asyncio.run(cell()) == pytest.approx(2 / 3)


def nested_score():
    return HalvingGridSearchCV(Spy(), qualities(4)).fit(*numbered(90)).best_score_


def test_searches_inside_tasks_that_fill_the_cluster(client):
    futures = [client.submit(nested_score, pure=False) for _ in range(3)]
    assert client.gather(futures) == [0.75] * 3


def test_searches_inside_cross_val_score_and_inside_a_search(request):
    inner = HalvingGridSearchCV(Spy(), qualities(4), cv=2)
    outer = GridSearchCV(inner, {"factor": [2, 3]}, cv=2)
    assert outer.fit(*numbered(90)).best_score_ == 0.75
    request.getfixturevalue("client")
    assert outer.fit(*numbered(90)).best_score_ == 0.75
    assert cross_val_score(inner, *numbered(90), cv=2).tolist() == [0.75] * 2


@pytest.mark.parametrize("count", [9, 81])
def test_a_streamed_search_reads_each_block_at_most_six_times(count, client, tmp_path, monkeypatch):
    # Nothing is cached, as with data far larger than memory.
    monkeypatch.setattr("dask_halving.training.problem.Problem.pin_first", lambda *_: None)
    monkeypatch.setattr("dask_halving.data.dataset.SMALL_BYTES", 0)
    monkeypatch.setattr("dask_halving.data.samples.SMALL_BYTES", 0)
    lazy = da.random.default_rng(0).normal(size=(81_000, 4), chunks=(500, 4))
    y = lazy[:, 0].compute() > 0
    X, reads = counting_reads(lazy, tmp_path / "reads")
    search = HalvingGridSearchCV(
        SGDClassifier(random_state=0), {"alpha": np.logspace(-6, 0, count)}
    )
    search.set_params(resource="partial_fit", cv=5, random_state=0).fit(X, y)
    assert search.n_resources_[-1] == search.n_refit_samples_ == 81_000
    assert len(reads()) == 162 and reads().total() <= 6 * 162


def test_a_small_holdout_is_scored_without_another_read(client, tmp_path):
    lazy = da.random.default_rng(0).normal(size=(810_000, 50), chunks=(10_000, 50))
    y = np.random.default_rng(0).normal(size=810_000)
    X, reads = counting_reads(lazy, tmp_path / "reads")
    search = GridSearchCV(SGDRegressor(random_state=0), {}, resource="partial_fit", cv=0.01)
    quick = search.set_params(refit=False, random_state=0).fit(X, y).best_score_
    assert reads().total() == 81
    assert search.set_params(return_train_score=True).fit(X, y).best_score_ == quick


def test_streamed_results_do_not_depend_on_the_workers(request, as_if_large):
    lazy = da.random.default_rng(0).normal(size=(20_000, 4), chunks=(700, 4))
    search = HalvingGridSearchCV(SGDRegressor(random_state=0), {"alpha": np.logspace(-6, 0, 9)})
    search.set_params(resource="partial_fit", random_state=0)

    def outcome():
        search.fit(lazy, lazy[:, 0] ** 3)
        return [*search.cv_results_["mean_test_score"], *search.best_estimator_.coef_]

    alone = search.set_params(n_jobs=1) and outcome()
    assert search.set_params(n_jobs=7) and outcome() == alone
    request.getfixturevalue("client")
    assert outcome() == alone


@pytest.mark.parametrize("resource", ["n_samples", "partial_fit"])
def test_rows_on_disk_never_pass_through_the_client(resource, client, tmp_path, monkeypatch):
    X = np.random.default_rng(0).normal(size=(50_000, 100))
    y = X[:, 0] * 2
    np.save(tmp_path / "X.npy", np.vstack([X[:5], X]))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")[5:]
    stored = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(5000, 100))
    search = HalvingGridSearchCV(SGDRegressor(random_state=0), {"alpha": [1e-4, 9]}, cv=2)
    search.set_params(resource=resource, refit_samples=5000)
    monkeypatch.setattr(client, "scatter", lambda *_, **__: pytest.fail("data was sent"))
    monkeypatch.setattr(rows.Rows, "take", lambda *_: pytest.fail("rows were on the client"))
    for data in (mapped, stored, da.from_zarr(stored)):
        assert search.fit(data, da.from_array(y, 5000)).best_score_ > 0.99


@pytest.fixture(scope="module")
def small_cluster():
    options = {"n_workers": 1, "threads_per_worker": 4, "memory_limit": "600MB"}
    with LocalCluster(**options, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def small_client(small_cluster):
    with Client(small_cluster) as client:
        yield client


def test_too_little_memory_is_reported_with_arguments_that_work(small_client, tmp_path):
    lazy = da.random.default_rng(0).random((2_000_000, 20), chunks=(100_000, 20))
    X, reads = counting_reads(lazy, tmp_path / "reads")
    y = da.random.default_rng(1).random(2_000_000, chunks=100_000)
    search = HalvingGridSearchCV(Ridge(), {"alpha": [1, 1e9, 1e12]}, cv=2)
    with pytest.raises(NotEnoughMemory, match=r"Rung 1 needs [\d,]+ bytes.* has [\d,]+ bytes") as e:
        search.fit(X, y)
    assert not reads()
    assert "partial_fit" not in str(e.value)
    assert search.plan(X, y).problem == str(e.value)
    with pytest.raises(NotEnoughMemory, match='resource="partial_fit"'):
        HalvingGridSearchCV(SGDRegressor(), {}).fit(X, y)
    advice = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", str(e.value))}
    workers = small_client.run(os.getpid)
    search.set_params(**advice).fit(X, y)
    assert search.n_refit_samples_ == advice["refit_samples"] > 300_000
    assert small_client.run(os.getpid) == workers


class Occupant(BaseEstimator):
    """Scores how many fits ran on its worker at once."""

    inside = 0

    def __init__(self, tag=0):
        self.tag = tag

    def fit(self, X, y):
        Occupant.inside += 1
        time.sleep(0.2)
        self.company_ = Occupant.inside
        Occupant.inside -= 1
        return self

    def score(self, X, y):
        return self.company_


@pytest.mark.parametrize(("n_rows", "together"), [(1000, True), (600_000, False)])
def test_large_fits_take_turns_and_small_ones_do_not(n_rows, together, small_client):
    X, y = da.ones((n_rows, 20), chunks=(50_000, 20)), da.ones(n_rows, chunks=50_000)
    search = GridSearchCV(Occupant(), {"tag": [0, 1]}, cv=2, refit=False).fit(X, y)
    assert (search.best_score_ > 1) == together


def test_a_finished_search_leaves_nothing_on_the_cluster(client):
    for resource in ("n_samples", "partial_fit"):
        HalvingGridSearchCV(Spy(), qualities(3), resource=resource).fit(*numbered(30_000))
    wait_until(
        lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    )
