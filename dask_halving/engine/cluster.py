"""Finding the client to run on, or starting a small cluster for the length of one call."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Scheduler, SpecCluster, Worker, get_worker, worker_client

from dask_halving.engine.runner import Runner

EMBEDDED_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.worker-ttl": None,  # An estimator may hold the GIL for long.
    "distributed.scheduler.active-memory-manager.start": False,
}


class _EmbeddedWorker(Worker):
    async def close(self, *args: Any, **kwargs: Any) -> Any:
        # Ctrl-C must not wait for a fit that cannot be interrupted.
        return await super().close(*args, **{**kwargs, "executor_wait": False})


@contextmanager
def _embedded(n_jobs: int | None) -> Iterator[Client]:
    """Threads of this process: they start at once, share its data, and need no `__main__` guard."""
    threads = CPU_COUNT if n_jobs is None else n_jobs if n_jobs > 0 else CPU_COUNT + 1 + n_jobs
    # Dask always starts an HTTP server. Ours has no routes, and is on loopback.
    common = {"protocol": "inproc", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    worker = {**common, "nthreads": max(threads, 1), "memory_limit": 0}
    with ExitStack() as stack:
        # Threads that change the warning filters side by side may leave them changed.
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Couldn't detect a suitable IP address")
        with dask.config.set(EMBEDDED_CONFIG):
            cluster = SpecCluster(
                {0: {"cls": _EmbeddedWorker, "options": worker}},
                {"cls": Scheduler, "options": common},
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
            client = stack.enter_context(Client(cluster, set_as_default=False))
        yield client


def _in_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True


def _current() -> Client | None:
    try:
        client = Client.current()
    except ValueError:
        return None
    if client.asynchronous:
        raise RuntimeError("A search needs a blocking client. Create it with asynchronous=False.")
    return client if client.status == "running" else None


@contextmanager
def connect(n_jobs: int | None) -> Iterator[Runner]:
    with ExitStack() as stack:
        # Inside a task, `worker_client` frees the thread for the tasks that we wait on.
        client = stack.enter_context(worker_client()) if _in_task() else _current()
        local = client is None
        client = client or stack.enter_context(_embedded(n_jobs))
        yield stack.enter_context(closing(Runner(client, local)))
