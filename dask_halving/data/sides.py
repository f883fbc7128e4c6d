"""The training or test side of a fold, as a description that is small whatever the row count."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dask_halving.data.census import Census, Labels
from dask_halving.data.counting import scramble

Pick = Callable[[Labels], np.ndarray]
"""Runs on a worker, and marks the chosen rows of one block."""


def pick_all(labels: Labels) -> np.ndarray:
    return np.ones(labels.size, bool)


@dataclass(frozen=True, eq=False)
class Side:
    """Every row. Subclasses leave some out."""

    census: Census

    @property
    def cells(self) -> np.ndarray:
        """Rows by block and class."""
        return self.census.counts

    @cached_property
    def size(self) -> int:
        return int(self.cells.sum())

    @property
    def order(self) -> np.ndarray | None:
        """How to turn the rows in stored order into the rows that the splitter named."""
        return None

    def pick(self, block: int) -> Pick:
        if np.array_equal(self.cells[block], self.census.counts[block]):
            return pick_all
        return self._pick_some(block)

    def _pick_some(self, block: int) -> Pick:
        raise NotImplementedError


@dataclass(frozen=True)
class Fold:
    train: Side
    test: Side


@dataclass(frozen=True, eq=False)
class RankRange(Side):
    """The rows whose rank in their class is in [low, high), or all the others."""

    low: np.ndarray
    high: np.ndarray
    inside: bool = True

    @cached_property
    def cells(self) -> np.ndarray:
        starts, counts = self.census.starts, self.census.counts
        within = np.clip(self.high - starts, 0, counts) - np.clip(self.low - starts, 0, counts)
        return within if self.inside else counts - within

    def _pick_some(self, block: int) -> Pick:
        start = self.census.starts[block]
        return partial(_pick_range, self.low - start, self.high - start, self.inside)


def _pick_range(low: np.ndarray, high: np.ndarray, inside: bool, labels: Labels) -> np.ndarray:
    rows, codes, ranks = labels.grouped
    mask = np.empty(labels.size, bool)
    mask[rows] = ((ranks >= low[codes]) & (ranks < high[codes])) == inside
    return mask


@dataclass(frozen=True, eq=False)
class Holdout(Side):
    """Each class is cut into `quotas` equal runs, and one random row of each run is held out."""

    quotas: np.ndarray
    seed: int
    inside: bool = True

    @cached_property
    def _runs(self) -> np.ndarray:
        return self.census.totals / np.maximum(self.quotas, 1)

    @cached_property
    def _held_before(self) -> np.ndarray:
        """By class, the rows held out before each block, and then in all."""
        ranks = np.vstack([self.census.starts, self.census.totals])
        run = (ranks / self._runs).astype(np.int64)
        held = np.clip(run - 1, 0, self.quotas)
        codes = np.arange(len(self.quotas))
        # Rounding may put a rank in the run next to the one that the division gives.
        for near in (run - 1, run, run + 1):
            exists = (near >= 0) & (near < self.quotas)
            held += exists & (_held_rank(near, codes, self._runs, self.seed) < ranks)
        return held

    @cached_property
    def cells(self) -> np.ndarray:
        held = np.diff(self._held_before, axis=0)
        return held if self.inside else self.census.counts - held

    def _pick_some(self, block: int) -> Pick:
        first, stop = self._held_before[block : block + 2]
        starts = self.census.starts[block]
        return partial(_pick_holdout, first, stop, starts, self._runs, self.seed, self.inside)


def _held_rank(run: np.ndarray, codes: np.ndarray, runs: np.ndarray, seed: int) -> np.ndarray:
    low, high = ((edge * runs[codes]).astype(np.int64) for edge in (run, run + 1))
    return low + scramble(run * len(runs) + codes, seed) % np.maximum(high - low, 1)


def _pick_holdout(
    first: np.ndarray,
    stop: np.ndarray,
    starts: np.ndarray,
    runs: np.ndarray,
    seed: int,
    inside: bool,
    labels: Labels,
) -> np.ndarray:
    held = stop - first
    codes = np.repeat(np.arange(len(held)), held)
    run = np.arange(len(codes)) + (first - (np.cumsum(held) - held))[codes]
    ranks = _held_rank(run, codes, runs, seed) - starts[codes]
    rows = np.argsort(labels.codes, kind="stable")
    counts = np.bincount(labels.codes, minlength=len(held))
    mask = np.full(labels.size, not inside)
    mask[rows[(np.cumsum(counts) - counts)[codes] + ranks]] = inside
    return mask


@dataclass(frozen=True, eq=False)
class Listed(Side):
    """Rows that a splitter named one by one, at one bit a row."""

    bits: list[np.ndarray]
    counted: np.ndarray
    named_order: np.ndarray | None

    @classmethod
    def of(cls, rows: np.ndarray, census: Census, codes: np.ndarray) -> "Listed":
        mask = np.zeros(len(codes), bool)
        mask[rows] = True
        edges = np.cumsum(census.counts.sum(axis=1))[:-1]
        masks, block_codes = np.split(mask, edges), np.split(codes, edges)
        cells = [
            np.bincount(labels[chosen], minlength=len(census.totals))
            for labels, chosen in zip(block_codes, masks, strict=True)
        ]
        order = None
        if (np.diff(rows) <= 0).any():
            order = (np.cumsum(mask) - 1)[rows].astype(np.min_scalar_type(len(mask)))
        return cls(census, [np.packbits(chosen) for chosen in masks], np.array(cells), order)

    @property
    def cells(self) -> np.ndarray:
        return self.counted

    @property
    def order(self) -> np.ndarray | None:
        return self.named_order

    def _pick_some(self, block: int) -> Pick:
        return partial(_pick_listed, self.bits[block])


def _pick_listed(bits: np.ndarray, labels: Labels) -> np.ndarray:
    return np.unpackbits(bits, count=labels.size).view(bool)
