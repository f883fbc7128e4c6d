"""The order in which rows reach `partial_fit`.

The stream is cut into legs at the rungs, and a leg into windows of a few blocks from all over the
data. A window is shuffled in memory and fed in batches: block shuffle plus buffer shuffle, as in
CorgiPile (Xu et al., SIGMOD 2022). Nothing here depends on the cluster.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from dask_halving.data.counting import generator
from dask_halving.data.cuts import Cut, make_cuts
from dask_halving.data.dataset import Dataset
from dask_halving.data.samples import Stretch, Walk, train_size, window_blocks
from dask_halving.data.sides import Side

BATCH_VALUES = 1_000_000


@dataclass(frozen=True)
class Window:
    cuts: list[Cut]
    """Their picks are named by fold."""
    most_rows: int
    seed: tuple[int, ...] | None
    batch_size: int
    even: bool
    """Make the batches equal, rather than all full but the last."""

    def batches(self, fold: int, mask: np.ndarray) -> list[np.ndarray]:
        rows = np.flatnonzero(mask)
        if self.seed is not None:
            generator(*self.seed, fold).shuffle(rows)
        starts = range(0, len(rows), self.batch_size)
        if self.even and len(starts) > 1:
            return np.array_split(rows, len(starts))
        return [rows[start : start + self.batch_size] for start in starts]


@dataclass(frozen=True)
class Leg:
    """The rows between two points of the stream, within one epoch."""

    start: int
    stop: int
    windows: list[Mapping[int, Stretch]]
    """For each window, the rows of each fold."""
    shared: bool
    """Whether the folds want much the same blocks in each window."""


class Stream:
    def __init__(
        self,
        dataset: Dataset,
        sides: Sequence[Side],
        stops: Sequence[int],
        sampling: str,
        batch_size: int | None,
        seed: int,
    ) -> None:
        """`stops` are the rungs, in rows of the data set, of which each side gets its share."""
        self.dataset, self.sides, self.sampling, self.seed = dataset, sides, sampling, seed
        self.even = batch_size is None
        automatic = int(np.clip(BATCH_VALUES // dataset.values_per_row, 1000, 20_000))
        self.batch_size = batch_size or automatic
        typical = dataset.n_rows / len(dataset.blocks)
        self.window_blocks = max(window_blocks(dataset), math.ceil(self.batch_size / typical))
        self.window_rows = min(math.ceil(self.window_blocks * typical), dataset.n_rows)
        self.points = sorted({0, *stops, *range(0, max(stops), dataset.n_rows)})

    def walk(self, epoch: int = 0) -> Walk:
        clustered = self.sides[0].census.clustered
        return Walk.over(self.dataset, clustered, self.sampling, self.seed, epoch)

    def leg(self, index: int) -> Leg:
        start, stop = self.points[index : index + 2]
        size = self.dataset.n_rows
        epoch, offset = divmod(start, size)
        walk = self.walk(epoch)
        stretches = {
            fold: walk.stretch(
                side,
                train_size(side, offset, size) if offset else 0,
                train_size(side, offset + stop - start, size),
            )
            for fold, side in enumerate(self.sides)
        }
        turn = np.argsort(walk.order)
        if not walk.per_class:
            return Leg(start, stop, self._by_blocks(stretches, turn), shared=True)
        count = math.ceil((stop - start) / self.window_rows)
        shares = {fold: _by_classes(stretch, turn, count) for fold, stretch in stretches.items()}
        windows: list[Mapping[int, Stretch]] = [
            {fold: parts[at] for fold, parts in shares.items()} for at in range(count)
        ]
        return Leg(start, stop, windows, shared=count == 1)

    def _by_blocks(
        self, stretches: Mapping[int, Stretch], turn: np.ndarray
    ) -> list[Mapping[int, Stretch]]:
        rows = np.zeros(len(turn), np.int64)
        for stretch in stretches.values():
            wanted = (stretch.high - stretch.low).sum(axis=1)
            rows[stretch.blocks] = np.maximum(rows[stretch.blocks], wanted)
        count = max(math.ceil(rows.sum() / self.window_rows), 1)
        in_turn = rows[np.argsort(turn)]
        middles = np.cumsum(in_turn) - in_turn / 2
        window_of = (middles * count // max(rows.sum(), 1)).astype(int)[turn]
        windows: dict[int, dict[int, Stretch]] = {}
        for fold, stretch in stretches.items():
            homes = window_of[stretch.blocks]
            grouped = np.argsort(homes, kind="stable")
            for at in np.split(grouped, np.flatnonzero(np.diff(homes[grouped])) + 1):
                if len(at):
                    part = _part(stretch, at, stretch.low[at], stretch.high[at])
                    windows.setdefault(int(homes[at[0]]), {})[fold] = part
        return [windows[index] for index in sorted(windows)]

    def window(self, leg: Leg, index: int, folds: Sequence[int]) -> Window:
        wanted = {fold: part for fold, part in leg.windows[index].items() if fold in folds}
        cuts = make_cuts(self.dataset, self.sides[0].census.classes, wanted)
        bounds = self.dataset.bounds
        in_blocks = sum(int(bounds[cut.index + 1] - bounds[cut.index]) for cut in cuts)
        most_rows = min(in_blocks, math.ceil(sum(part.size for part in wanted.values()) / 0.75))
        seed = None if self.sampling == "ordered" else (self.seed, leg.start, index)
        return Window(cuts, most_rows, seed, self.batch_size, self.even)


def _part(stretch: Stretch, at: np.ndarray, low: np.ndarray, high: np.ndarray) -> Stretch:
    return replace(stretch, blocks=stretch.blocks[at], low=low, high=high)


def _by_classes(stretch: Stretch, turn: np.ndarray, count: int) -> list[Stretch]:
    """`count` parts that each have an equal share of every class."""
    order = np.argsort(turn[stretch.blocks])
    sizes = stretch.high - stretch.low
    before = np.empty_like(sizes)
    before[order] = np.cumsum(sizes[order], axis=0) - sizes[order]
    totals = sizes.sum(axis=0)
    edges = (np.clip(totals * part // count - before, 0, sizes) for part in range(count + 1))
    parts = []
    for low, high in pairwise(edges):
        at = np.flatnonzero((high > low).any(axis=1))
        parts.append(_part(stretch, at, stretch.low[at] + low[at], stretch.low[at] + high[at]))
    return parts
