"""How the lower layers ask for work without knowing how it is run.

They write generators that yield a `Job` and receive its result, or yield a `Spread` to run many
generators side by side. A job's arguments may hold `Shipped`, `Derived` and `Kept` handles at any
depth; its function sees their values. The cluster holds a value for as long as its handle lives.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
MB = 2**20


@dataclass(frozen=True, eq=False)
class Shipped:
    """A value of the client's, sent once and again if the cluster loses it."""

    value: Any


@dataclass(frozen=True, eq=False)
class Derived:
    """A value that the cluster computes once, and again if it is lost."""

    name: str
    func: Callable[..., Any]
    args: tuple[Any, ...]


class Kept:
    """A by-product that a job left on its worker. It reads as None once it is lost."""


@dataclass(frozen=True)
class WithByproduct:
    """What a job may return. Its caller gets only `result`."""

    result: Any
    byproduct: Any


@dataclass(frozen=True, eq=False)
class Job:
    """A pure function call. It may run more than once."""

    name: str
    func: Callable[..., Any]
    args: tuple[Any, ...]
    memory: int = 0
    keep: Kept | None = None
    """The handle under which to keep the by-product."""
    isolated: bool = False
    """Run in a child process, because the call may take its process down."""
    alone: bool = False
    """Nothing runs beside it, so it may use all of its worker's threads."""
    builds_on: Sequence[Kept] = ()
    """By-products that are best used where they are."""
    streams: bool = False
    """Its memory is buffers that it frees and fills again, block after block."""


@dataclass(frozen=True)
class OnClient:
    """A call that drives the cluster itself.

    The function gets one argument, which turns `(func, *args)` into a `dask.delayed` value.
    """

    func: Callable[[Callable[..., Any]], Any]


@dataclass(frozen=True)
class Spread:
    """Work to run side by side. Each item is drawn only when a worker has room for it."""

    items: Iterable["Work[Any]"]


Work: TypeAlias = Generator[Job | Spread | OnClient, Any, T]


class Crashed(RuntimeError):
    """A job killed the process that it had to itself."""


@dataclass
class Capacity:
    """The cluster as it is now. The engine keeps it up to date."""

    slots: int = 1
    widest: int = 1
    """The most threads that one worker has."""
    least_memory: int = 0
    most_memory: int = 0
    task_seconds: float = 0.5
    """How long a job should take: longer ones cost less, and lose more when a worker dies."""
    wants_more: bool = False
    """Set by work that is not waiting, but could be split up if there were more slots."""
    local: bool = False
    """The workers are threads of the client, so data in its memory costs them nothing."""

    @property
    def cache_bytes(self) -> int:
        """How much of one kind of reusable data every worker may hold a copy of."""
        return min(self.least_memory // 6, 512 * MB)


def run_one(job: Job) -> Work[Any]:
    return (yield job)


def run_all(jobs: Iterable[Job]) -> Work[list[Any]]:
    return (yield Spread(map(run_one, jobs)))


def in_parts(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """At most `count` runs of nearly equal length, none of them empty."""
    count = min(max(count, 1), len(items))
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


def in_jobs(blocks: Sequence[T], capacity: Capacity) -> list[Sequence[T]]:
    """Per-block work, cut so that every thread has some and no job runs long."""
    return in_parts(blocks, max(2 * capacity.slots, len(blocks) // 64))
