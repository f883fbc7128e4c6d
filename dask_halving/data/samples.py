"""Nested samples of a fold's side. Each is a description that a worker applies to a block."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from dask_halving.data.census import Labels
from dask_halving.data.counting import apportion, class_quotas, generator, lattice, spread_order
from dask_halving.data.dataset import SMALL_BYTES, Dataset
from dask_halving.data.sides import Pick, Side
from dask_halving.work import MB

MIN_TEST_ROWS = 1000


class Sample(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def blocks(self) -> np.ndarray:
        """The blocks that may hold some of its rows, in stored order."""

    def pick(self, block: int) -> Pick: ...

    def completes(self, block: int) -> bool:
        """Whether it is known to have all of its side's rows in this block."""


def train_size(side: Side, n_resources: int, n_rows: int) -> int:
    return max(min(n_resources, n_rows) * side.size // n_rows, 1)


def scored_size(side: Side, n_resources: int, n_rows: int) -> int:
    return max(train_size(side, n_resources, n_rows), min(MIN_TEST_ROWS, side.size))


@dataclass(frozen=True, eq=False)
class Whole:
    side: Side

    @property
    def size(self) -> int:
        return self.side.size

    @cached_property
    def blocks(self) -> np.ndarray:
        return np.flatnonzero(self.side.cells.any(axis=1))

    def pick(self, block: int) -> Pick:
        return self.side.pick(block)

    def completes(self, block: int) -> bool:
        return True


class Scattered:
    """Rows from all over the side, by class. It depends on the seed and the labels alone."""

    def __init__(self, side: Side, size: int, seed: int) -> None:
        self.side = side
        totals = side.cells.sum(axis=0)
        self.quotas = class_quotas(size, totals)
        self.size = int(self.quotas.sum())
        self.moduli = np.maximum(totals, 1)
        self.ends = np.cumsum(side.cells, axis=0)
        self.lattices = [lattice(int(n), seed + code) for code, n in enumerate(self.moduli)]
        pairs = zip(self.lattices, self.moduli.tolist(), strict=True)
        self.inverses = np.array([pow(step, -1, n) for (step, _), n in pairs])

    @cached_property
    def blocks(self) -> np.ndarray:
        if len(self.ends) == 1 or self.size > 20 * len(self.ends):
            return Whole(self.side).blocks
        homes = []
        for code, (step, start) in enumerate(self.lattices):
            ranks = (start + step * np.arange(self.quotas[code])) % self.moduli[code]
            homes.append(self.ends[:, code].searchsorted(ranks, "right"))
        return np.unique(np.concatenate(homes))

    def pick(self, block: int) -> Pick:
        first = self.ends[block] - self.side.cells[block] - [start for _, start in self.lattices]
        # Python's integers, since this product may not fit 64 bits.
        turns = (first.astype(object) * self.inverses % self.moduli).astype(np.int64)
        member = self.side.pick(block)
        return partial(_pick_scattered, member, turns, self.inverses, self.moduli, self.quotas)

    def completes(self, block: int) -> bool:
        return False


def _pick_scattered(
    member: Pick,
    first_turns: np.ndarray,
    inverses: np.ndarray,
    moduli: np.ndarray,
    quotas: np.ndarray,
    labels: Labels,
) -> np.ndarray:
    mask = member(labels)
    rows, codes, ranks = labels.by_class(np.flatnonzero(mask))
    mask[rows] = (first_turns[codes] + ranks * inverses[codes]) % moduli[codes] < quotas[codes]
    return mask


@dataclass(frozen=True, eq=False)
class Stretch:
    """A stretch of a walk: in each of some blocks, a range of each class's shuffled rows."""

    side: Side
    blocks: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seed: int | None
    """None for stored order, in which the ranges are over all classes together."""

    @property
    def size(self) -> int:
        return int((self.high - self.low).sum())

    def pick(self, block: int) -> Pick:
        member = self.side.pick(block)
        if self.completes(block):
            return member
        at = self.blocks.searchsorted(block)
        return partial(_pick_stretch, member, self.low[at], self.high[at], self.seed, block)

    def completes(self, block: int) -> bool:
        at = slice(*self.blocks.searchsorted([block, block + 1]))
        return bool((self.high[at] - self.low[at]).sum() == self.side.cells[block].sum())


def _pick_stretch(
    member: Pick, low: np.ndarray, high: np.ndarray, seed: int | None, block: int, labels: Labels
) -> np.ndarray:
    among = member(labels)
    mask = np.zeros(labels.size, bool)
    if seed is None:
        mask[np.flatnonzero(among)[low[0] : high[0]]] = True
    else:
        # One shuffle for all folds, so that they want much the same rows.
        shuffled = labels.shuffled(seed, block)
        rows, codes, ranks = labels.by_class(shuffled[among[shuffled]])
        mask[rows] = (ranks >= low[codes]) & (ranks < high[codes])
    return mask


def window_blocks(dataset: Dataset) -> int:
    """How many blocks are mixed at a time."""
    typical = max(dataset.bytes_of(dataset.n_rows / len(dataset.blocks)), 1)
    few = 4 if dataset.block_bytes <= 16 * MB else 3 if dataset.block_bytes <= 64 * MB else 2
    return max(few, SMALL_BYTES // typical)


@dataclass(frozen=True)
class Walk:
    """An order of a side's rows that uses up one block after another, so a prefix reads few.

    It starts on the first `spread` blocks together.
    """

    order: np.ndarray
    spread: int
    seed: int | None
    per_class: bool
    """Each class walks on its own, so that any prefix has the classes in proportion."""

    @classmethod
    def over(
        cls, dataset: Dataset, clustered: bool, sampling: str, seed: int, epoch: int = 0
    ) -> "Walk":
        count = len(dataset.blocks)
        if sampling == "ordered":
            return cls(np.arange(count), 1, None, False)
        seed = int(generator(seed, epoch).randint(2**31))
        mixed = sampling == "mixed"
        spread = window_blocks(dataset) if mixed else 1
        return cls(spread_order(count, seed), spread, seed, mixed and clustered)

    def taken(self, side: Side, size: int) -> np.ndarray:
        """The first `size` rows, counted by block and class."""
        cells = side.cells[self.order]
        if self.seed is None:
            cells = cells.sum(axis=1, keepdims=True)
        if size <= 0 or size >= side.size:
            counts = cells * (size > 0)
        elif self.per_class:
            quotas = class_quotas(size, cells.sum(axis=0))
            counts = np.hstack([self._front(cells[:, [c]], q) for c, q in enumerate(quotas)])
        else:
            one_each = (cells > 0) & (np.cumsum(cells, axis=0) == cells)
            counts = one_each + self._front(cells - one_each, size - int(one_each.sum()))
        return counts[np.argsort(self.order)]

    def _front(self, cells: np.ndarray, size: int) -> np.ndarray:
        reached = np.cumsum(cells.sum(axis=1))
        last = int(reached.searchsorted(size))
        start, stop = (0, self.spread) if last < self.spread else (last, last + 1)
        counts = np.zeros_like(cells)
        counts[:start] = cells[:start]
        counts[start:stop] = apportion(size - int(counts.sum()), cells[start:stop])
        return counts

    def stretch(self, side: Side, start: int, stop: int) -> Stretch:
        low, high = self.taken(side, start), self.taken(side, stop)
        blocks = np.flatnonzero((high > low).any(axis=1))
        return Stretch(side, blocks, low[blocks], high[blocks], self.seed)


def draw(side: Side, size: int, walk: Walk | None, seed: int) -> Sample:
    """The first `size` rows of the walk, or without one, rows scattered over all blocks."""
    if size >= side.size:
        return Whole(side)
    return Scattered(side, size, seed) if walk is None else walk.stretch(side, 0, size)
