"""Workers come and go, and the result is that of an undisturbed run."""

import psutil
import pytest

from dask_halving.engine.cluster import connect
from dask_halving.work import OnClient, Shipped
from tests.conftest import wait_until
from tests.hpc.desk import PATIENCE
from tests.hpc.processes import disposable_cluster, fit_in_thread, kill_workers, scale
from tests.hpc.searches import make_data, make_search, result_of, undisturbed


@pytest.mark.parametrize("kind", ["n_samples", "partial_fit"])
def test_waits_for_its_first_worker_and_again_when_the_only_one_is_lost(kind, desk, caplog):
    def times_said():
        return caplog.text.count("waiting for workers")

    expected = undisturbed(kind)
    desk.order(hold_at=expected.rows // 2)
    with disposable_cluster(0) as client:
        fit = fit_in_thread(client, make_search(kind, desk), *make_data())
        wait_until(lambda: times_said() == 1, PATIENCE)
        scale(client, 1)
        desk.wait_for(expected.rows // 2)
        # Without its nanny the worker stays away, and the data sent to it is gone.
        (nanny,) = client.cluster.workers.values()
        nanny.auto_restart = False
        kill_workers(client)
        scale(client, 0)
        wait_until(lambda: times_said() == 2, PATIENCE)
        desk.order()
        scale(client, 1)
        assert result_of(fit.result(PATIENCE)) == expected.result
    # The rung under way may be lost. The one before it is not.
    assert desk.rows < 1.3 * expected.rows


@pytest.mark.parametrize("kind", ["n_samples", "partial_fit"])
def test_uses_a_worker_that_joins_later(kind, desk):
    expected = undisturbed(kind)
    desk.order(pause=30 / expected.rows)
    with disposable_cluster(1) as client:
        fit = fit_in_thread(client, make_search(kind, desk), *make_data())
        desk.wait_for(1)
        scale(client, 2)
        wait_until(lambda: len(desk.pids) == 2, PATIENCE)
        desk.order()
        assert result_of(fit.result(PATIENCE)) == expected.result


@pytest.mark.parametrize("kind", ["n_samples", "partial_fit"])
def test_drives_an_adaptive_cluster_up_and_down(kind, desk):
    expected = undisturbed(kind)
    desk.order(pause=60 / expected.rows)
    with disposable_cluster(0) as client:
        client.cluster.adapt(minimum=0, maximum=3, interval="200ms", wait_count=3)
        fit = fit_in_thread(client, make_search(kind, desk), *make_data())
        wait_until(lambda: len(desk.pids) >= 3, PATIENCE)
        desk.order()
        assert result_of(fit.result(PATIENCE)) == expected.result
        wait_until(lambda: not client.nthreads(), PATIENCE)


def test_an_adaptive_cluster_keeps_the_workers_that_are_busy(desk):
    """Two lanes fill two workers with short tasks, and no work is waiting."""
    desk.order(pause=0.002)
    search = make_search("partial_fit", desk, {"rate": [0.1, 0.2]}, cv=0.2)
    with disposable_cluster(2) as client:
        workers = set(client.nthreads())
        fit = fit_in_thread(client, search, *make_data())
        wait_until(lambda: len(desk.pids) == 2, PATIENCE)
        desk.wait_for(desk.rows + 1200)
        client.cluster.adapt(minimum=0, maximum=2, interval="200ms", wait_count=3)
        desk.wait_for(desk.rows + 2000)
        assert set(client.nthreads()) == workers
        desk.order()
        fit.result(PATIENCE)


@pytest.mark.filterwarnings("error::sklearn.exceptions.FitFailedWarning")
def test_a_task_that_is_killed_again_and_again_is_not_condemned(desk):
    """Dask gives up at the fourth death. A batch system may end the child before its worker."""
    kind = "n_samples"
    expected = undisturbed(kind)
    desk.order(hold_at=1)
    with disposable_cluster(1) as client:
        fit = fit_in_thread(client, make_search(kind, desk), *make_data())
        for death in range(5):
            wait_until(lambda death=death: len(desk.pids) > death, PATIENCE)
            fitting = psutil.Process(desk.entries()[-1][1])
            if death % 2:
                fitting.terminate()
            kill_workers(client)
            wait_until(lambda fitting=fitting: _has_ended(fitting))
        desk.order()
        assert result_of(fit.result(PATIENCE)) == expected.result


def test_a_worker_may_retire_with_the_forests_that_the_next_rung_grows(desk):
    """As it does at the end of its `--lifetime`."""
    expected = undisturbed("forest")
    desk.order(hold_at=int(0.8 * expected.rows))
    with disposable_cluster(2) as client:
        fit = fit_in_thread(client, make_search("forest", desk), *make_data())
        desk.wait_for(int(0.8 * expected.rows))
        assert client.retire_workers(list(client.nthreads())[:1])
        desk.order()
        assert result_of(fit.result(PATIENCE)) == expected.result


def test_a_fit_that_drives_the_cluster_itself_starts_again(desk):
    """As dask-ml's estimators do. The loss of their data is not their failure."""

    def total(values):
        desk.feed(len(values))
        return values.sum()

    class Native:
        def fit(self, X, y):
            values = Shipped(X)

            def work():
                return (yield OnClient(lambda delayed: delayed(total, values).compute()))

            with connect(None) as runner:
                runner.wait_for_workers()
                return runner.run(work())

    desk.order(hold_at=1)
    X, y = make_data()
    with disposable_cluster(1) as client:
        fit = fit_in_thread(client, Native(), X, y)
        desk.wait_for(1)
        kill_workers(client)
        desk.order()
        assert fit.result(PATIENCE) == X.sum()


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
