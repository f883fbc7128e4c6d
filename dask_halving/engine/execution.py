"""What surrounds a job on its worker: the client's settings, thread limits and warnings."""

import os
import pickle
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle
import joblib
import sklearn
from dask.sizeof import sizeof
from threadpoolctl import ThreadpoolController

from dask_halving.engine.allocator import one_allocator, reusing_memory
from dask_halving.engine.transport import unpack
from dask_halving.work import WithByproduct

MOST_WARNINGS = 20
PROCESS = os.urandom(8).hex()


@dataclass(frozen=True)
class Setting:
    config: Mapping[str, Any]
    """scikit-learn's, which is per thread."""
    threads: int
    comfortable_bytes: int
    """Up to this size, the process may hold on to memory that it has freed."""
    client_process: tuple[str, int] = (PROCESS, os.getpid())

    @property
    def in_client(self) -> bool:
        return self.client_process == (PROCESS, os.getpid())


@dataclass(frozen=True)
class Reply:
    result: Any = None
    value: Any = None
    """The by-product."""
    error: BaseException | None = None
    warned: list[tuple[type[Warning], str]] = field(default_factory=list)

    def __sizeof__(self) -> int:
        return int(sizeof(self.value) + sizeof(self.result))


def without_byproduct(reply: Reply) -> Reply:
    return replace(reply, value=None)


def _in_passing_thread(func: Callable[..., Any], **kwargs: Any) -> Any:
    """threadpoolctl lets no other thread change a limit on OpenBLAS while its setter lives."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(func, **kwargs).result()


class _Process:
    """What is set for the whole process by the first task to start, and restored by the last."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.modules = 0
        self.tasks = 0
        self.restore = ExitStack()

    @contextmanager
    def running(self, setting: Setting) -> Iterator[None]:
        threads = setting.threads
        with self.lock:
            # Looking for libraries is slow, and only an import can bring a new one.
            if self.modules != len(sys.modules):
                self.pools, self.modules = ThreadpoolController(), len(sys.modules)
            if not self.tasks:
                # Most thread limits are per thread, but BLAS may have one for the process.
                blas = self.pools.select(user_api="blas")
                if any(library.num_threads != threads for library in blas.lib_controllers):
                    limit = _in_passing_thread(blas.limit, limits=threads)
                    self.restore.callback(_in_passing_thread, limit.restore_original_limits)
                if not setting.in_client:
                    self.restore.enter_context(one_allocator())
                    self.restore.enter_context(reusing_memory(setting.comfortable_bytes))
            self.tasks += 1
        try:
            with self.pools.limit(limits=threads):
                yield
        finally:
            with self.lock:
                self.tasks -= 1
                if not self.tasks:
                    self.restore.close()


_process = _Process()
_this_task = threading.local()
_show_warning = warnings.showwarning


def _note_warning(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
    warned = getattr(_this_task, "warned", None)
    if warned is None:
        _show_warning(message, category, *args, **kwargs)
    elif len(warned) < MOST_WARNINGS:
        warned[category, str(message)] = None


@contextmanager
def _noting_warnings(warned: dict[tuple[type[Warning], str], None]) -> Iterator[None]:
    """`catch_warnings` is not safe among threads, so a hook sorts warnings by thread."""
    warnings.showwarning = _note_warning
    # Any change of the filters makes Python forget which warnings it has shown.
    warnings.filterwarnings("default", "dask_halving never warns with this text")
    _this_task.warned = warned
    try:
        yield
    finally:
        _this_task.warned = None


def _portable(error: Exception) -> Exception:
    text = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(cloudpickle.dumps(error.with_traceback(None)))
    except Exception:
        return RuntimeError(text)
    error.add_note(f"On the worker:\n{text}")
    return error


def execute(setting: Setting, keep: bool, packed: bytes, *boxes: Any) -> Reply:
    """Errors come back as values, so that the worker logs nothing and retries nothing."""
    warned: dict[tuple[type[Warning], str], None] = {}
    try:
        func, args = unpack(packed, boxes)
        with ExitStack() as stack:
            stack.enter_context(sklearn.config_context(**setting.config))
            stack.enter_context(_process.running(setting))
            if setting.threads == 1:
                stack.enter_context(joblib.parallel_config("sequential"))
            if not setting.in_client:
                stack.enter_context(_noting_warnings(warned))
            result = func(*args)
    except Exception as error:
        return Reply(error=_portable(error), warned=list(warned))
    if isinstance(result, WithByproduct):
        return Reply(result.result, result.byproduct if keep else None, warned=list(warned))
    return Reply(result, warned=list(warned))
