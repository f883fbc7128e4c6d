"""A real Slurm of one node, on loopback, that lasts as long as a `with` block."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from tests.conftest import wait_until
from tests.hpc.desk import PATIENCE

PROGRAMS = "munged", "slurmctld", "slurmd", "sbatch", "scancel", "scontrol", "sinfo", "squeue"
SEARCH_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"


def obstacle():
    """Why Slurm cannot be started here, if it cannot."""
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=SEARCH_PATH)]:
        return f"Slurm is absent (no {missing[0]}): install slurmctld, slurmd, slurm-client, munge"
    if os.geteuid():
        return "only root can start Slurm"
    if not _own_address().startswith("127."):
        return "Slurm listens where the host name resolves to, and that is not loopback"
    return None


def _own_address():
    try:
        return socket.gethostbyname(socket.gethostname())
    except OSError:
        return ""


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout


def jobs(states="all"):
    """The state of each job, by its id."""
    lines = run("squeue", "--noheader", f"--states={states}", "--format=%i %T").splitlines()
    return dict(line.split() for line in lines)


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def _configuration(home):
    node, address = socket.gethostname().split(".")[0], _own_address()
    controller_port, node_port = _free_ports(2)
    settings = {
        "ClusterName": "tests",
        "SlurmctldHost": f"{node}({address})",
        "SlurmctldPort": controller_port,
        "SlurmdPort": node_port,
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "AuthInfo": f"socket={home}/munge.socket",
        "StateSaveLocation": home / "controller",
        "SlurmdSpoolDir": home / "node",
        "SlurmctldPidFile": home / "controller.pid",
        "SlurmdPidFile": home / "node.pid",
        "ProctrackType": "proctrack/linuxproc",  # Needs no control groups.
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "KillWait": 2,
        "MailProg": "/bin/true",
        "ReturnToService": 2,
        "SlurmdParameters": "config_overrides",  # The node may claim more than the machine has.
        "NodeName": f"{node} NodeAddr={address} CPUs=16 RealMemory=64000",
        "PartitionName": "tests Nodes=ALL Default=YES MaxTime=INFINITE",
    }
    return "".join(f"{name}={value}\n" for name, value in settings.items())


@contextmanager
def _daemon(name, *arguments):
    """In the foreground, so that it is our child and its log is among the test's output."""
    with subprocess.Popen([shutil.which(name, path=SEARCH_PATH), *arguments]) as process:
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()


@contextmanager
def local_slurm():
    with ExitStack() as stack:
        # munge wants a short path that everyone may search, which pytest's folders are not.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        home.chmod(0o755)
        for folder in ("controller", "node"):
            (home / folder).mkdir()
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "slurm.conf").write_text(_configuration(home))
        stack.enter_context(patch.dict(os.environ, SLURM_CONF=str(home / "slurm.conf")))

        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        where = f"--socket={home}/munge.socket", f"--origin={_own_address()}"
        stack.enter_context(_daemon("munged", "--foreground", *where, *files))
        wait_until((home / "munge.socket").exists)
        stack.enter_context(_daemon("slurmctld", "-D"))
        stack.enter_context(_daemon("slurmd", "-D"))
        wait_until(lambda: run("sinfo", "--noheader", "--format=%t").strip() == "idle", 60)
        try:
            yield
        finally:
            run("scancel", "--partition=tests")
            wait_until(lambda: not jobs("pending,running,completing"), 60)
