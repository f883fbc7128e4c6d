"""Clusters that the tests share. A test without the `client` fixture runs on an embedded one."""

import time
from contextlib import suppress

import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, Phase, settings

from dask_halving.data import dataset, samples
from dask_halving.engine import relief
from tests import spies

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # Shrinking whole searches takes minutes.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes. Tests must leave them alive."""
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **LOOPBACK) as shared:
        yield shared


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@pytest.fixture
def as_if_large(monkeypatch):
    """Treat small data like large: block by block, in windows of four blocks."""
    monkeypatch.setattr(dataset, "SMALL_BYTES", 0)
    monkeypatch.setattr(samples, "SMALL_BYTES", 0)


def wait_until(condition, seconds=20):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "timed out"
        time.sleep(0.02)


def scheduler_tasks(client):
    return client.run_on_scheduler(
        lambda dask_scheduler: list(map(repr, dask_scheduler.tasks.values()))
    )


def assert_no_tasks(client):
    with suppress(AssertionError):
        wait_until(lambda: not scheduler_tasks(client))
    assert scheduler_tasks(client) == []


@pytest.fixture(autouse=True)
def _spies_in_this_process(monkeypatch):
    """They report through a global list, so embedded clusters must start no children."""
    monkeypatch.setattr(relief, "BOUND_SECONDS", float("inf"))
    spies.CALLS.clear()
