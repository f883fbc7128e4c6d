"""Which trials of a rung go into one task."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from dask_halving.policy.records import Trial
from dask_halving.training.trainer import Pending
from dask_halving.work import Capacity, in_parts

SHORTEST_SECONDS = 0.15
"""Shorter tasks spend much of their time on being scheduled."""
LONGEST_SHARED_SECONDS = 60.0
MOST_SHARING = 256

Keys = Callable[[Trial], tuple[Hashable | None, Hashable | None]]
Unit = list[Trial]
"""Trials that one fit serves."""


@dataclass
class Pace:
    """How long a trial takes on one fold, going by those that finished lately."""

    seconds: float | None = None

    def update(self, seconds: float) -> None:
        self.seconds = seconds if self.seconds is None else (self.seconds + seconds) / 2


def _bundles(trials: Sequence[Trial], keys: Keys) -> list[list[Unit]]:
    """Units, bundled by the preparation that they share."""
    bundles: dict[Hashable, dict[Hashable, Unit]] = {}
    for trial in trials:
        loose, tight = keys(trial)
        unit = ("alone", trial.candidate) if tight is None else ("tight", tight)
        bundle = unit if loose is None else ("loose", loose)
        bundles.setdefault(bundle, {}).setdefault(unit, []).append(trial)
    return [list(units.values()) for units in bundles.values()]


def groups(
    pending: Pending, keys: Keys, pace: Pace, capacity: Capacity
) -> Iterator[tuple[int, list[Trial]]]:
    """Folds with some of their trials, each group sized by what is known when it is drawn."""
    queue = deque((f, bundle) for f, trials in pending.items() for bundle in _bundles(trials, keys))
    left = sum(map(len, pending.values()))
    pieces = math.ceil(capacity.slots / len(queue))
    while queue:
        seconds = max(pace.seconds or 0.0, 1e-6)
        size = 1.0
        if pace.seconds is not None:
            # Groups shrink towards the end of the rung, so that all threads finish together.
            even = max(
                left / (2 * capacity.slots), min(SHORTEST_SECONDS / seconds, left / capacity.slots)
            )
            size = min(even, capacity.task_seconds / seconds)
        fold, bundle = queue.popleft()
        longest = min(MOST_SHARING, max(LONGEST_SHARED_SECONDS / seconds, 8))
        parts = in_parts(bundle, max(pieces, math.ceil(len(bundle) / longest)))
        for part in parts:
            group = [trial for unit in part for trial in unit]
            while len(parts) == 1 and queue and queue[0][0] == fold:
                more = [trial for unit in queue[0][1] for trial in unit]
                if len(group) + len(more) > math.ceil(size):
                    break
                group += more
                queue.popleft()
            left -= len(group)
            yield fold, group
