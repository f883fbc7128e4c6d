"""Running a job in a child process of its worker.

When a worker dies, nothing says whether its job killed it or its walltime did. So the job is run
again in a child: if the child dies while the worker lives, the job is to blame.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import cloudpickle
import psutil
from distributed import get_worker

from dask_halving.engine.execution import Reply, execute
from dask_halving.work import Crashed

GRACE_SECONDS = 1.0
"""A batch system ends a job's processes one by one, so the child may go just before its worker."""
BATCH_SIGNALS = "SIGTERM", "SIGKILL", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"
"""These may have been meant for the worker."""
START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from dask_halving.engine.child import serve; serve()"
)


def _follow(parent: int) -> None:
    """A fit must not outlive its worker, whose successor needs the memory."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def serve() -> None:
    """The child's main loop. It ends when the parent closes the pipe, or dies."""
    threading.Thread(target=_follow, args=(os.getppid(),), daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What an estimator prints must not land among the replies.
    with suppress(EOFError, BrokenPipeError):
        while True:
            cloudpickle.dump(execute(*pickle.load(sys.stdin.buffer)), replies)
            replies.flush()


class Child:
    def __init__(self, scratch: str | None = None) -> None:
        pipe, command = subprocess.PIPE, [sys.executable, "-c", START]
        environment = os.environ | {"TMPDIR": scratch} if scratch else None
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
        self._send(sys.path)

    def _send(self, value: Any) -> None:
        assert self.process.stdin
        cloudpickle.dump(value, self.process.stdin)
        self.process.stdin.flush()

    def execute(self, *args: Any) -> Reply | None:
        """None if the child died."""
        assert self.process.stdout
        try:
            self._send(args)
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            return None

    def close(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:
            pass


def _attempt(limit: int | None, args: Any) -> Reply | str:
    """The reply, or how the child died."""
    child = Child(get_worker().local_directory)
    with ThreadPoolExecutor(1) as talker:
        try:
            reply = talker.submit(child.execute, *args)
            while not wait([reply], 0.02).done:
                with suppress(psutil.Error):
                    if limit and psutil.Process(child.process.pid).memory_info().rss > limit:
                        return f"it used more than the worker's {limit:,} bytes of memory"
            if result := reply.result():
                return result
            code = child.process.wait()
            return signal.Signals(-code).name if code < 0 else f"exit code {code}"
        finally:
            child.process.kill()
            wait([reply])
            child.close()


def execute_isolated(*args: Any) -> Reply:
    limit = get_worker().memory_manager.memory_limit
    outcome = _attempt(limit, args)
    if outcome in BATCH_SIGNALS:
        time.sleep(GRACE_SECONDS)
        outcome = _attempt(limit, args)
    if isinstance(outcome, Reply):
        return outcome
    return Reply(error=Crashed(f"It killed its worker, and then a process of its own ({outcome})."))
