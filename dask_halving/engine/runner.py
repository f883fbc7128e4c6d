"""Turning jobs into futures, and running them again when their worker is lost.

Each job is placed on a worker that has a free thread and the memory for it, and nothing more is
submitted. So large jobs never overflow a worker together, and a death implicates few jobs.
"""

import asyncio
import queue
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent import futures as concurrent
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import dask
import sklearn
from distributed import Client, Future, KilledWorker

from dask_halving.engine.child import execute_isolated
from dask_halving.engine.execution import Reply, Setting, execute, without_byproduct
from dask_halving.engine.relief import Relief, execute_relieved
from dask_halving.engine.strands import Strand, Strands
from dask_halving.engine.transport import Transport, call
from dask_halving.engine.workers import PATIENCE_SECONDS, Seat, Workers, logger
from dask_halving.work import Capacity, Job, OnClient, T, Work

POLL_SECONDS = 0.2
MOST_SETBACKS = 20
"""How often a job may be cancelled or lose its input, though its worker lives."""
LOSS_SHARE = 0.03
"""A job takes about this share of the time so far, which is then all that a kill can cost."""
TASK_SECONDS = 0.5, 30.0


class OutOfTime(Exception):
    """The deadline passed before the work was done."""


@dataclass(eq=False)
class _Flight:
    strand: Strand
    job: Job
    seat: Seat
    futures: list[Future]
    """The job's, and that of its reply if the job keeps something."""
    builds_on: list[str]
    """The workers that hold the by-products that it uses."""
    fetch: concurrent.Future[Reply]
    deaths: int
    losses: int
    """How many workers the search had lost when it started."""


async def _fetch(future: Future) -> Reply:
    # Gathers share one request. Cancelling it would fail every later gather of the client.
    fetching = asyncio.ensure_future(future)
    fetching.add_done_callback(lambda done: done.cancelled() or done.exception())  # Not logged.
    return await asyncio.shield(fetching)


class Runner:
    def __init__(self, client: Client, local: bool) -> None:
        self.client = client
        self.capacity = Capacity(local=local)
        self.transport = Transport(client, local)
        self.workers = Workers(client, self.transport, self.capacity)
        self.relief = Relief(self.capacity)
        self._config = sklearn.get_config()
        self._started = time.monotonic()
        self._polled = 0.0
        self._losses = 0
        self._flights: set[_Flight] = set()
        self._landed: queue.SimpleQueue[_Flight] = queue.SimpleQueue()
        self._setbacks: WeakKeyDictionary[Strand, int] = WeakKeyDictionary()
        self._deaths: WeakKeyDictionary[Strand, int] = WeakKeyDictionary()
        self._warned: set[tuple[type[Warning], str]] = set()

    def persist(self, graph: Mapping[Any, Any], keys: list[Any]) -> list[Future]:
        return [self.transport.track(f) for f in self.client.get(graph, keys, sync=False)]

    def wait_for_workers(self, deadline: float | None = None) -> None:
        """Until one worker is ready, and for a moment more if others are about to be."""
        self.workers.refresh()
        first = None
        while not self.workers.seats or self.workers.greeting:
            now = time.monotonic()
            first = first or (now if self.workers.seats else None)
            if first and now - first > PATIENCE_SECONDS:
                return
            if deadline and now > deadline and not self.workers.seats:
                raise OutOfTime
            time.sleep(0.002 if self.workers.greeting else POLL_SECONDS)
            self.workers.admit()
            self._poll(None, backlog=not (self.workers.seats or self.workers.greeting))

    def run(self, work: Work[T], deadline: float | None = None) -> T:
        """After `deadline`, on the monotonic clock, no job starts and running ones are awaited."""
        self.capacity.wants_more = False
        strands = Strands(work)
        while True:
            late = deadline is not None and time.monotonic() > deadline
            strands.draw()
            while strands.ready and not late and self._start(strands):
                strands.draw()
            if strands.finished:
                return strands.result
            if late and not self._flights:
                raise OutOfTime
            self._poll(strands, backlog=bool(strands.ready) and not late)
            try:
                flight = self._landed.get(timeout=POLL_SECONDS / 4)
            except queue.Empty:
                self.workers.admit()
            else:
                self._land(flight, strands)

    def _start(self, strands: Strands) -> bool:
        """Start the first request, if there is room."""
        strand, job = strands.ready[0]
        if strand.abandoned:
            strands.ready.popleft()
        elif isinstance(job, OnClient):
            if not self.workers.seats:
                return False
            strands.ready.popleft()
            self._run_here(strands, strand, job)
        else:
            seat = self.workers.choose(job, self._homes(job))
            if seat is None or not self._submit(strand, job, seat):
                return False
            strands.ready.popleft()
        return True

    def _homes(self, job: Job) -> list[str]:
        homes = self.transport.homes
        return [homes[handle] for handle in job.builds_on if handle in homes]

    def _submit(self, strand: Strand, job: Job, seat: Seat) -> bool:
        try:
            packed = self.transport.pack(job.func, job.args, seat.address)
        except (OSError, TimeoutError, KeyError, concurrent.CancelledError):
            # Sending data fails in these ways when the worker has just gone.
            if self._setback(strand) > MOST_SETBACKS:
                raise
            return False
        threads = seat.threads if job.alone else 1
        setting = Setting(self._config, threads, seat.comfortable_bytes(job))
        run: Callable[..., Reply] = execute_isolated if job.isolated else execute
        if self.relief.children and not (job.isolated or job.alone):
            run = partial(execute_relieved, id(self.relief))
        args = setting, job.keep is not None, packed.call, *packed.futures
        reply = future = self.transport.submit(job.name, run, *args, workers=[seat.address])
        if job.keep is not None:
            reply = self.transport.submit(
                "report", without_byproduct, future, workers=[seat.address]
            )
        fetch = asyncio.run_coroutine_threadsafe(_fetch(reply), self.client.loop.asyncio_loop)
        homes = [self.transport.homes[handle] for handle in packed.kept]
        deaths = self._deaths.get(strand, 0)
        flight = _Flight(strand, job, seat, [future, reply], homes, fetch, deaths, self._losses)
        seat.jobs.append(job)
        self._flights.add(flight)
        fetch.add_done_callback(lambda _: self._landed.put(flight))
        return True

    def _setback(self, strand: Strand) -> int:
        self._setbacks[strand] = self._setbacks.get(strand, 0) + 1
        time.sleep(POLL_SECONDS / 2)
        self._polled = 0.0
        return self._setbacks[strand]

    def _remove(self, flight: _Flight) -> None:
        self._flights.remove(flight)
        flight.seat.jobs.remove(flight.job)

    def _land(self, flight: _Flight, strands: Strands) -> None:
        if flight not in self._flights:
            return
        try:
            reply = flight.fetch.result()
        except (KilledWorker, concurrent.CancelledError, asyncio.CancelledError) as error:
            self._recover(flight, strands, error)
            return
        self._remove(flight)
        self._setbacks.pop(flight.strand, None)
        self._deaths.pop(flight.strand, None)
        for category, text in reply.warned:
            if (category, text) not in self._warned:
                self._warned.add((category, text))
                warnings.warn_explicit(text, category, "a Dask worker", 0)
        if flight.job.keep is not None and flight.seat.address in self.workers.seats:
            self.transport.keep(flight.job.keep, flight.futures[0], flight.seat.address)
        strands.resume(flight.strand, reply.result, reply.error)

    def _recover(self, flight: _Flight, strands: Strands, error: BaseException) -> None:
        # A death that takes scattered data with it shows only as a cancellation.
        self._notice_losses(strands)
        killed = isinstance(error, KilledWorker)
        explained = self._losses > flight.losses and not killed
        if not explained:
            self.transport.forget_lost_data()
        if not explained and self._setback(flight.strand) > MOST_SETBACKS:
            raise RuntimeError(
                f"The task {flight.job.name} was lost {MOST_SETBACKS} times. Reading its data "
                "may be killing the workers, or data that you scattered is gone."
            ) from error
        self._retry(flight, strands, killed or flight.seat.address not in self.workers.seats)

    def _retry(self, flight: _Flight, strands: Strands, suspect: bool) -> None:
        self._remove(flight)
        flight.fetch.cancel()
        for future in flight.futures:
            future.release()
        deaths = self._deaths[flight.strand] = flight.deaths + suspect
        if suspect and deaths % 5 == 0:
            logger.warning(
                "The task %s has lost its worker %d times. Is the walltime shorter than one fit?",
                flight.job.name,
                deaths,
            )
        job = replace(flight.job, isolated=flight.job.isolated or suspect)
        strands.ready.appendleft((flight.strand, job))

    def _poll(self, strands: Strands | None, backlog: bool) -> None:
        now = time.monotonic()
        if now - self._polled < POLL_SECONDS:
            return
        self._polled = now
        shortest, longest = TASK_SECONDS
        self.capacity.task_seconds = min(max(LOSS_SHARE * (now - self._started), shortest), longest)
        if self.capacity.local:
            self.relief.observe(len(self._flights), Setting(self._config, 1, 0))
        self._notice_losses(strands)
        self.workers.signal_demand(backlog or self.capacity.wants_more)

    def _notice_losses(self, strands: Strands | None) -> None:
        gone = self.workers.refresh()
        for address in [*gone, *self.workers.unseat_stuck()]:
            self._losses += 1
            self.transport.forget(address)
            self.workers.measure()
            for flight in [flight for flight in self._flights if not flight.fetch.done()]:
                died = flight.seat.address == address
                if strands and (died or address in flight.builds_on):
                    self._retry(flight, strands, suspect=died and address in gone)

    def _run_here(self, strands: Strands, strand: Strand, request: OnClient) -> None:
        def delayed(func: Callable[..., Any], *args: Any) -> Any:
            packed = self.transport.pack(func, args)
            return dask.delayed(call, pure=False)(packed.call, *packed.futures)

        # Fusing gives one key other dependencies in each of an estimator's computations. The
        # scheduler then never forgets those tasks, or fails to find them.
        settings = {"scheduler": self.client, "optimization.fuse.active": False}
        losses = self._losses
        try:
            with self.client.as_current(), dask.config.set(settings):
                result = request.func(delayed)
        except Exception as error:
            # A lost worker shows as whatever error the estimator makes of it. But Dask has tried
            # a task several times before it says that this task is what kills them.
            self._notice_losses(strands)
            most = 1 if isinstance(error, KilledWorker) else MOST_SETBACKS
            if self._losses > losses and self._setback(strand) <= most:
                strands.ready.appendleft((strand, request))
                return
            self._setbacks.pop(strand, None)
            strands.resume(strand, error=error)
        else:
            self._setbacks.pop(strand, None)
            strands.resume(strand, result)

    def close(self) -> None:
        for flight in self._flights:
            flight.fetch.cancel()
        self._flights.clear()
        self.relief.close()
        self.transport.close()
