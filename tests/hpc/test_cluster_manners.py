"""Annotations, threads, versions, and what a search leaves behind on a shared cluster."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import dask
import dask.array as da
import joblib
import pytest
from distributed import Client, LocalCluster, get_worker, wait
from threadpoolctl import threadpool_info, threadpool_limits

from dask_halving.engine.progress import Lines
from tests.conftest import LOOPBACK, wait_until
from tests.hpc.desk import PATIENCE
from tests.hpc.processes import disposable_cluster, scale
from tests.hpc.searches import make_data, make_search, result_of, undisturbed


@pytest.fixture(scope="module")
def mixed():
    """Workers of two threads. Only the one named 1 has a GPU."""
    with disposable_cluster(1, threads_per_worker=2) as client:
        spec = client.cluster.new_spec
        client.cluster.new_spec = spec | {"options": spec["options"] | {"resources": {"GPU": 1}}}
        scale(client, 2)
        yield client


def _pid_of(client, name):
    return client.cluster.workers[name].pid


@pytest.mark.parametrize("kind", ["n_samples", "partial_fit"])
@pytest.mark.parametrize(
    ("annotation", "name"), [({"resources": {"GPU": 1}}, 1), ({"workers": [0]}, 0)]
)
def test_annotations_decide_where_fits_run(annotation, name, kind, desk, mixed):
    expected = undisturbed(kind)
    with mixed.as_current(), dask.annotate(**annotation):
        search = make_search(kind, desk).fit(*make_data())
    assert desk.pids == {_pid_of(mixed, name)}
    assert result_of(search) == expected.result


def test_fits_hold_the_resources_that_they_are_annotated_with(desk, mixed):
    def free_gpus(model, X, y):
        return get_worker().state.available_resources["GPU"]

    search = make_search("n_samples", desk, {"rate": [0.1]}, scoring=free_gpus)
    with mixed.as_current(), dask.annotate(resources={"GPU": 1}):
        assert search.fit(*make_data()).best_score_ == 0


def test_says_which_workers_it_waits_for(desk, mixed, caplog):
    search = make_search("n_samples", desk, max_time=1.5)
    with mixed.as_current(), dask.annotate(resources={"TPU": 1}), pytest.raises(TimeoutError):
        search.fit(*make_data())
    assert "waiting for workers that match {'resources': {'TPU': 1}}" in caplog.text


def _blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def _allow_two_threads():
    with ThreadPoolExecutor(1) as thread:  # A thread that lived on would own the limit.
        thread.submit(threadpool_limits, 2).result()


def _inner_threads(model, X, y):
    return max(joblib.effective_n_jobs(-1), *(pool["num_threads"] for pool in threadpool_info()))


def test_inner_threads_are_limited_during_a_fit_and_restored_after(desk, mixed):
    mixed.run(_allow_two_threads)
    desk.order(pause=1e-5)  # So that fits overlap.
    before = mixed.run(_blas_threads)
    search = make_search("n_samples", desk, scoring=_inner_threads)
    with mixed.as_current(), pytest.warns(UserWarning, match="tie"):
        assert set(search.fit(*make_data()).cv_results_["mean_test_score"]) == {1}
    assert mixed.run(_blas_threads) == before


def _tasks(client):
    return set(client.cluster.scheduler.tasks)


@pytest.mark.parametrize("kind", ["n_samples", "partial_fit"])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_search_that_stops_leaves_only_the_users_tasks(error, kind, desk, mixed, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    if error is KeyboardInterrupt:
        monkeypatch.setattr(Lines, "progress", interrupt)
    hazards = [None, "error" if error is ZeroDivisionError else None]
    grid = {"rate": [0.1, 0.2, 0.3], "hazard": hazards}
    search = make_search(kind, desk, grid, error_score="raise", verbose=1)
    X, y = make_data()
    gc.collect()  # The traceback of the test before holds its data.
    wait_until(lambda: not _tasks(mixed))
    persisted = mixed.persist(da.from_array(X, chunks=(1000, -1), name=False) + 0)
    with mixed.as_current():
        wait(persisted)
    theirs = _tasks(mixed)
    # The traceback stays alive, as in a notebook, and with it every local variable.
    with mixed.as_current(), pytest.raises(error) as caught:
        search.fit(persisted, y)
    wait_until(lambda: _tasks(mixed) == theirs)
    assert (mixed.compute(persisted).result() == X).all()
    del caught


@contextmanager
def _program(folder, package, *args):
    """One of Dask's programs, in whose environment this package is just the text `package`."""
    (folder / "dask_halving.py").write_text(package)
    command = [sys.executable, "-m", *args, "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    with subprocess.Popen([*command, "--no-dashboard"], cwd=folder, env=environment) as process:
        try:
            yield
        finally:
            process.kill()


MISSING = "raise ModuleNotFoundError(\"No module named 'dask_halving'\")"


@pytest.mark.parametrize(
    ("package", "message"),
    [
        (MISSING, "cannot import dask_halving .*No module named"),
        ("raise OSError('a broken library')", "cannot import dask_halving .*a broken library"),
        ("__version__ = '0.0.1'", "has dask_halving 0.0.1, and the client has"),
    ],
    ids=["missing", "broken", "older"],
)
def test_a_worker_without_this_version_is_named(package, message, desk, tmp_path):
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster, Client(cluster):
        worker = "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"
        with (
            _program(tmp_path, package, *worker),
            pytest.raises(RuntimeError, match=f"Worker tcp://127.0.0.1:.* {message}"),
        ):
            make_search("n_samples", desk, max_time=PATIENCE).fit(*make_data())


def test_a_scheduler_without_the_package_is_named(desk, tmp_path):
    file = tmp_path / "scheduler.json"
    scheduler = "distributed.cli.dask_scheduler", "--port=0", f"--scheduler-file={file}"
    with ExitStack() as stack:
        stack.enter_context(_program(tmp_path, MISSING, *scheduler))
        wait_until(file.exists, PATIENCE)
        stack.enter_context(Client(scheduler_file=str(file)))
        with pytest.raises(RuntimeError, match="The scheduler cannot import dask_halving"):
            make_search("n_samples", desk, max_time=10).fit(*make_data())
