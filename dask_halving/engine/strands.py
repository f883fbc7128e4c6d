"""Stepping the generators that describe work. No cluster is involved here."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from dask_halving.work import Job, OnClient, Spread, Work


@dataclass(eq=False)
class Strand:
    """A generator that is under way."""

    work: Work[Any]
    fork: "_Fork | None" = None
    index: int = 0

    @property
    def abandoned(self) -> bool:
        """A strand beside it, or beside one of its parents, has failed."""
        strand = self
        while strand.fork is not None:
            if strand.fork.failed:
                return True
            strand = strand.fork.parent
        return False


@dataclass(eq=False)
class _Fork:
    """A `Spread` that is under way."""

    parent: Strand
    items: Iterator[Work[Any]]
    results: list[Any] = field(default_factory=list)
    unfinished: int = 0
    drawn: bool = False
    failed: bool = False


class Strands:
    def __init__(self, work: Work[Any]) -> None:
        self.ready: deque[tuple[Strand, Job | OnClient]] = deque()
        self.finished = False
        self.result: Any = None
        self._forks: list[_Fork] = []
        self.resume(Strand(work))

    def resume(self, strand: Strand, value: Any = None, error: BaseException | None = None) -> None:
        """Run a strand up to its next request. An error that no strand handles is raised."""
        while not strand.abandoned:
            fork = strand.fork
            try:
                request = strand.work.throw(error) if error else strand.work.send(value)
            except StopIteration as stop:
                if fork is None:
                    self.finished, self.result = True, stop.value
                    return
                fork.results[strand.index] = stop.value
                fork.unfinished -= 1
                if fork.unfinished or not fork.drawn:
                    return
                strand, value, error = fork.parent, fork.results, None
            except Exception as raised:
                if fork is None:
                    raise
                fork.failed = True
                strand, error = fork.parent, raised
            else:
                if isinstance(request, Spread):
                    self._forks.append(_Fork(strand, iter(request.items)))
                else:
                    self.ready.append((strand, request))
                return

    def draw(self) -> None:
        """Start more strands, until one has a request or none is left."""
        while self._forks and not self.ready:
            fork = self._forks[-1]
            dropped = fork.failed or fork.parent.abandoned
            work = None if dropped else next(fork.items, None)
            if work is not None:
                fork.results.append(None)
                fork.unfinished += 1
                self.resume(Strand(work, fork, len(fork.results) - 1))
                continue
            self._forks.pop()
            fork.drawn = True
            if not (dropped or fork.unfinished):
                self.resume(fork.parent, fork.results)
