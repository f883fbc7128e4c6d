"""Which workers there are, and what each has room for."""

import logging
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import dask
import psutil
from distributed import Client, Future
from distributed.system import MEMORY_LIMIT

from dask_halving.engine.allocator import STRANDED_BYTES
from dask_halving.engine.transport import Transport
from dask_halving.version import __version__
from dask_halving.work import MB, Capacity, Job

logger = logging.getLogger("dask_halving")

BASELINE_BYTES = 300 * MB
"""What Python and the libraries take in a worker."""
USABLE_SHARE = 0.85
"""Dask restarts a worker at 95% of its memory limit."""
PATIENCE_SECONDS = 1.0
STUCK_SECONDS = 3.0
MORE_WORKERS = {"dask-halving-more-workers": 1}
SIGNALS_PER_THREAD = 10
"""`adapt` counts half a second for an unknown task, and wants a thread per five seconds."""


@dataclass
class Seat:
    """A worker that has shown that it can run our jobs."""

    address: str
    threads: int
    slots: int
    memory: int
    jobs: list[Job] = field(default_factory=list)

    @property
    def free_bytes(self) -> int:
        return self.memory - sum(job.memory for job in self.jobs)

    def comfortable_bytes(self, job: Job) -> int:
        """A little less than Dask pauses the worker at, or 0 for a job that needs it all."""
        affordable = job.streams or job.memory + STRANDED_BYTES <= self.free_bytes
        return int((BASELINE_BYTES + self.memory) * 0.88) * affordable

    def has_room(self, job: Job, most_memory: int) -> bool:
        return len(self.jobs) < self.slots and min(job.memory, most_memory) <= self.free_bytes


def _greeter() -> Callable[[], tuple[str | None, int]]:
    """A nested function is pickled by value, so it runs where this package is missing."""
    wanted = __version__

    def greet() -> tuple[str | None, int]:
        """What is wrong with this process, if anything, and the memory of its machine."""
        from distributed.system import MEMORY_LIMIT

        try:
            if (found := import_module("dask_halving").__version__) != wanted:
                return f"has dask_halving {found}", 0
        except Exception as error:
            return f"cannot import dask_halving ({error!r})", 0
        return None, MEMORY_LIMIT

    return greet


def _check_greeting(who: str, fault: str | None) -> None:
    if fault:
        raise RuntimeError(
            f"{who} {fault}, and the client has {__version__}. Install the same version in the "
            "environment of the workers and of the scheduler."
        )


class Workers:
    def __init__(self, client: Client, transport: Transport, capacity: Capacity) -> None:
        self.client, self.transport, self.capacity = client, transport, capacity
        self.annotations = dask.get_annotations()
        self.seats: dict[str, Seat] = {}
        self._known: set[str] = set()
        self._greeted: dict[str, tuple[Future, Mapping[str, Any]]] = {}
        self._signals: list[Future] = []
        self._empty_since: float | None = None
        self._said_so = False
        self._paused: set[str] = set()
        self._looked_for_stuck = time.monotonic()
        self._backlog = False
        self._backlog_since = time.monotonic()
        self._busy: deque[tuple[float, int]] = deque()
        if not capacity.local:  # The scheduler unpickles our tasks too.
            _check_greeting("The scheduler", client.run_on_scheduler(_greeter())[0])

    @property
    def greeting(self) -> bool:
        return bool(self._greeted)

    def refresh(self) -> list[str]:
        """Look for changes, and return the workers that are gone."""
        if self.capacity.local and self.seats:
            return []
        present = set(self.client.nthreads())
        lost = sorted(self._known - present)
        for address in lost:
            self.seats.pop(address, None)
            self._greeted.pop(address, None)
        self._known &= present
        if present - self._known:
            for address, info in self.client.scheduler_info(n_workers=-1)["workers"].items():
                if address not in self._known:
                    self._known.add(address)
                    self._greet(address, info)
        self.admit()
        self._say_if_waiting()
        return lost

    def unseat_stuck(self) -> list[str]:
        """Workers that Dask keeps paused with nothing running. They are greeted anew."""
        now = time.monotonic()
        if self.capacity.local or now - self._looked_for_stuck < STUCK_SECONDS:
            return []
        self._looked_for_stuck, earlier = now, self._paused
        self._paused = {
            address
            for address, info in self.client.scheduler_info(n_workers=-1)["workers"].items()
            if info["status"] == "paused" and not info["metrics"]["task_counts"].get("executing")
        }
        stuck = sorted(self._paused & earlier & self.seats.keys())
        for address in stuck:
            logger.warning(
                "Worker %s is paused for lack of memory. The search carries on without it, or "
                "waits for it if there is no other. Free its memory, or restart it.",
                address,
            )
            del self.seats[address]
            self._known.discard(address)
        return stuck

    def _greet(self, address: str, info: Mapping[str, Any]) -> None:
        if self.capacity.local:
            free = min(psutil.virtual_memory().available, MEMORY_LIMIT)
            self._seat(address, info, int(free * USABLE_SHARE))
        elif self._slots(address, info):
            future = self.transport.submit("greet", _greeter(), workers=[address])
            self._greeted[address] = future, info

    def _slots(self, address: str, info: Mapping[str, Any]) -> int:
        """How many jobs the worker may run at once, under the user's `dask.annotate`."""
        named = self.annotations.get("workers")
        if named is not None and not self.annotations.get("allow_other_workers"):
            named = named if isinstance(named, list | tuple | set) else [named]
            if not {address, address.split("://")[-1], info["name"], info["host"]} & set(named):
                return 0
        wanted = self.annotations.get("resources") or {}
        shares = (info["resources"].get(name, 0) // n for name, n in wanted.items() if n)
        return int(min([info["nthreads"], *shares]))

    def admit(self) -> None:
        for address, (future, info) in list(self._greeted.items()):
            if not future.done():
                continue
            try:
                fault, system_memory = future.result(timeout=PATIENCE_SECONDS)
            except Exception:  # The worker is dying, or it restarted and is greeted again.
                self._known.discard(address)
                continue
            finally:
                del self._greeted[address]
            _check_greeting(f"Worker {address}", fault)
            limit = info["memory_limit"] or system_memory
            self._seat(address, info, max(int(limit * USABLE_SHARE) - BASELINE_BYTES, limit // 4))

    def _seat(self, address: str, info: Mapping[str, Any], memory: int) -> None:
        slots = info["nthreads"] if self.capacity.local else self._slots(address, info)
        self.seats[address] = Seat(address, info["nthreads"], slots, memory)
        self.measure()

    def measure(self) -> None:
        if seats := self.seats.values():
            self.capacity.slots = sum(seat.slots for seat in seats)
            self.capacity.widest = max(seat.threads for seat in seats)
            self.capacity.least_memory = min(seat.memory for seat in seats)
            self.capacity.most_memory = max(seat.memory for seat in seats)

    def _say_if_waiting(self) -> None:
        now = time.monotonic()
        if self.seats or self._greeted:
            self._empty_since, self._said_so = None, False
            return
        self._empty_since = self._empty_since or now
        if not self._said_so and now - self._empty_since >= PATIENCE_SECONDS / 2:
            self._said_so = True
            asked = {k: v for k, v in self.annotations.items() if k in ("workers", "resources")}
            logger.warning(
                "The search is waiting for workers%s, and will carry on when one joins.",
                f" that match {asked}" if asked else "",
            )

    def signal_demand(self, backlog: bool) -> None:
        """Show `cluster.adapt()` that work is waiting, with tasks that no worker can run.

        The real jobs wait here, not on the scheduler, so that we choose where each one runs.
        """
        now = time.monotonic()
        if backlog != self._backlog:
            self._backlog, self._backlog_since = backlog, now
        if self.capacity.local:
            return
        wanted = SIGNALS_PER_THREAD * self._threads_wanted(now)
        del self._signals[wanted:]
        if missing := wanted - len(self._signals):
            futures = self.client.map(
                int, range(missing), key=f"more_workers-{uuid.uuid4().hex}", resources=MORE_WORKERS
            )
            self._signals += map(self.transport.track, futures)

    def _threads_wanted(self, now: float) -> int:
        """More if work is waiting, else those in use: `adapt` takes short tasks for idling."""
        seats = self.seats.values()
        if self._backlog and (not seats or now - self._backlog_since >= PATIENCE_SECONDS):
            threads = sum(seat.threads for seat in seats)
            return min(max(4 * threads, 1), threads + 128)
        self._busy.append((now, sum(len(s.jobs) * s.threads // s.slots for s in seats)))
        while self._busy[0][0] < now - PATIENCE_SECONDS:
            self._busy.popleft()
        return max(threads for _, threads in self._busy)

    def choose(self, job: Job, preferred: list[str]) -> Seat | None:
        """Of the workers with room, one that holds what the job builds on, or the least busy."""
        seats = [s for s in self.seats.values() if s.has_room(job, self.capacity.most_memory)]

        def cost(seat: Seat) -> tuple[bool, float]:
            return seat.address not in preferred, len(seat.jobs) / seat.slots

        return min(seats, key=cost, default=None)
