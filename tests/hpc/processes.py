"""Workers and clients that are real processes, start quickly and may be killed."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import forkserver

import dask
from distributed import Client, LocalCluster

from tests.conftest import LOOPBACK, wait_until
from tests.hpc.desk import PATIENCE
from tests.hpc.searches import result_of

KEEP_NANNIES = {"distributed.deploy.lost-worker-timeout": "1 hour"}
"""Or a cluster closes for good whatever is restarting 15 seconds after an earlier kill."""


def _forking():
    """Forks of a server that has done the slow imports."""
    forkserver.set_forkserver_preload(["dask_halving", "sklearn.ensemble", __name__])
    forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


@contextmanager
def disposable_cluster(n_workers, **options):
    _forking()
    options = {"threads_per_worker": 1, "memory_limit": "700MB", **LOOPBACK, **options}
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        dask.config.set(KEEP_NANNIES),
        LocalCluster(n_workers=n_workers, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def kill_workers(client, count=None):
    """Without warning. Their nannies start new ones."""
    for nanny in list(client.cluster.workers.values())[:count]:
        if pid := nanny.pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def scale(client, n_workers):
    client.cluster.scale(n_workers)
    wait_until(lambda: len(client.nthreads()) == n_workers, PATIENCE)


def fit_in_thread(client, search, X, y):
    """A future of the fitted search. A search that hangs does not keep the tests from ending."""
    future = Future()

    def fit():
        try:
            with client.as_current():
                future.set_result(search.fit(X, y))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=fit, daemon=True).start()
    return future


def _fit(search, X, y, address, pipe):
    with ExitStack() as stack:
        if address:
            stack.enter_context(Client(address))
        pipe.send(result_of(search.fit(X, y)))


class Script:
    """A search in a process of its own: on the scheduler at `address`, or else embedded."""

    def __init__(self, search, X, y, address=None):
        context = _forking()
        self._pipe, theirs = context.Pipe(duplex=False)
        self.process = context.Process(target=_fit, args=(search, X, y, address, theirs))
        self.process.start()
        theirs.close()

    def result(self):
        assert self._pipe.poll(PATIENCE), "timed out"
        return self._pipe.recv()

    def wait_until_killed(self):
        self.process.join(PATIENCE)
        assert self.process.exitcode == -signal.SIGKILL

    @property
    def ended(self):
        return self._pipe.poll()

    def kill(self):
        self.process.kill()
        self.process.join()
        self._pipe.close()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.kill()
