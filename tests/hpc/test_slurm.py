"""Searches on a real Slurm, through dask-jobqueue."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import pytest
from distributed import Client

from tests.conftest import LOOPBACK, wait_until
from tests.hpc import slurm
from tests.hpc.desk import PATIENCE, Desk
from tests.hpc.processes import KEEP_NANNIES, fit_in_thread
from tests.hpc.searches import make_data, make_search, result_of, undisturbed

pytestmark = pytest.mark.slurm
ROOT = Path(__file__).resolve().parents[2]
KINDS = ["partial_fit", "n_samples"]


@pytest.fixture(scope="module", autouse=True)
def _slurm():
    if reason := slurm.obstacle():
        (pytest.fail if os.environ.get("DASK_HALVING_REQUIRE_SLURM") == "1" else pytest.skip)(
            reason
        )
    with slurm.local_slurm():
        yield


@pytest.fixture(scope="module")
def batch(_slurm, tmp_path_factory):
    from dask_jobqueue import SLURMCluster

    scratch = str(tmp_path_factory.mktemp("jobs"))
    cluster = SLURMCluster(
        silence_logs="warning",  # Anything stricter also silences `caplog`.
        cores=4,
        processes=1,
        memory="2GB",
        walltime="00:10:00",
        local_directory=scratch,
        log_directory=scratch,
        job_script_prologue=[f"cd '{ROOT}'", f"export PYTHONPATH='{ROOT}'"],
        worker_extra_args=["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"],
        scheduler_options=dict(LOOPBACK),
    )
    with dask.config.set(KEEP_NANNIES), cluster, Client(cluster, set_as_default=False) as client:
        cluster.scale(jobs=2)
        yield client


@contextmanager
def ending_every_job(client, folder, caplog, state):
    """Stops two searches halfway, for the body to end their jobs. New jobs must finish them."""
    caplog.clear()
    halves = {kind: undisturbed(kind).rows // 2 for kind in KINDS}
    desks = {kind: Desk(str(folder / kind)).order(hold_at=halves[kind]) for kind in KINDS}
    try:
        wait_until(lambda: len(client.nthreads()) == 2, PATIENCE)
        fits = {}
        for kind, desk in desks.items():
            fits[kind] = fit_in_thread(client, make_search(kind, desk), *make_data())
            desk.wait_for(halves[kind])
        running = list(slurm.jobs("running"))
        assert len(running) == 2
        yield running
        wait_until(lambda: time.sleep(0.2) or not client.nthreads(), PATIENCE)
        wait_until(lambda: {slurm.jobs()[job] for job in running} == {state}, PATIENCE)
        wait_until(lambda: caplog.text.count("waiting for workers") >= 2)
        assert not any(fit.done() for fit in fits.values())
    finally:
        for desk in desks.values():
            desk.order()
    client.cluster.scale(0)
    wait_until(lambda: not client.cluster.workers, PATIENCE)
    client.cluster.scale(jobs=2)
    for kind, fit in fits.items():
        assert result_of(fit.result(PATIENCE)) == undisturbed(kind).result


def test_every_job_is_cancelled_and_then_replaced(batch, tmp_path, caplog):
    with ending_every_job(batch, tmp_path, caplog, "CANCELLED") as jobs:
        slurm.run("scancel", *jobs)


def test_every_job_reaches_its_walltime(batch, tmp_path, caplog):
    with ending_every_job(batch, tmp_path, caplog, "TIMEOUT") as jobs:
        for job in jobs:  # Slurm looks for expired jobs every 30 seconds.
            slurm.run("scontrol", "update", f"JobId={job}", "EndTime=now+1")


def test_the_example_runs(tmp_path):
    options = "--checkpoint=saved", "--interface=lo", "--jobs=1", "--rows=100000"
    command = [sys.executable, ROOT / "examples" / "slurm.py", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split("Best accuracy ")[1].split()[0]) > 0.8
    assert (tmp_path / "saved" / "dask-halving" / "search.json").exists()
