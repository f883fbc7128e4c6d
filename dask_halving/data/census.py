"""How many rows of each class lie in each block.

With these counts a row is known by its class and its rank within the class, whatever the
chunking. Folds and samples are ranges and formulas over those ranks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.multiclass import check_classification_targets

from dask_halving.data.blocks import Block
from dask_halving.data.counting import generator
from dask_halving.data.dataset import Dataset
from dask_halving.work import Capacity, Job, Work, in_jobs, run_all

MAX_CELLS = 20_000_000
"""The limit on blocks times classes."""


@dataclass(frozen=True)
class Census:
    classes: np.ndarray | None
    """The sorted labels. Without them, all rows count as one class."""
    counts: np.ndarray
    """Rows by block and class."""
    before: dict[int, np.ndarray]
    """For some row numbers, the rows of each class that come before."""
    first_seen: np.ndarray
    """The classes in the order in which they first appear."""
    output_classes: list[np.ndarray] | None = None
    """The labels of each column, for a classifier with several outputs."""

    @cached_property
    def starts(self) -> np.ndarray:
        """The rank of each block's first row of each class."""
        return np.cumsum(self.counts, axis=0) - self.counts

    @cached_property
    def totals(self) -> np.ndarray:
        return self.counts.sum(axis=0)

    @cached_property
    def clustered(self) -> bool:
        """Whether some class sits in part of the blocks, far beyond what chance would do."""
        edges = np.unique(np.linspace(0, len(self.counts), 32, endpoint=False).astype(int))
        for counts in (self.counts, np.add.reduceat(self.counts, edges)):
            expected = np.outer(counts.sum(axis=1), self.totals / self.totals.sum())
            excess = np.maximum(np.abs(counts - expected) - 2 * np.sqrt(expected) - 1, 0)
            if (excess.sum(axis=0) > 0.3 * self.totals).any():
                return True
        return False


class Labels:
    """The class of each row of one block, worked out only if a selection needs it."""

    def __init__(self, size: int, y: Any, classes: np.ndarray | None) -> None:
        self.size, self.y, self.classes = size, y, classes
        self._shuffles: dict[int, np.ndarray] = {}

    def compact(self) -> "Labels":
        """The same, in about a byte a row."""
        small = Labels(self.size, None, None)
        small.codes = self.codes
        return small

    def shuffled(self, seed: int, block: int) -> np.ndarray:
        if seed not in self._shuffles:
            self._shuffles[seed] = generator(seed, block).permutation(self.size)
        return self._shuffles[seed]

    @cached_property
    def codes(self) -> np.ndarray:
        if self.classes is None:
            return np.zeros(self.size, np.uint8)
        y = np.asarray(self.y).ravel()
        if len(self.classes) == 2:
            return np.asarray(y == self.classes[1]).view(np.uint8)
        codes = pd.Index(self.classes).get_indexer(y) if y.dtype == object else None
        codes = self.classes.searchsorted(y) if codes is None else codes
        return codes.astype(np.min_scalar_type(len(self.classes)))

    def by_class(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`rows` grouped by class in their given order, with each one's class and rank."""
        codes = self.codes[rows]
        counts = np.bincount(codes)
        if len(counts) > 1:
            rows = rows[np.argsort(codes, kind="stable")]
        ranks = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        return rows, np.repeat(np.arange(len(counts)), counts), ranks

    @cached_property
    def grouped(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.by_class(np.arange(self.size))


def _check_labels(labels: np.ndarray) -> None:
    # Repeated, since scikit-learn warns when most labels occur once.
    check_classification_targets(np.repeat(labels[:1000], 3))


def _tally(y: Any, marks: Sequence[int]) -> tuple[np.ndarray, np.ndarray] | list[np.ndarray]:
    """The labels as they first appear, and their counts before each mark."""
    if sp.issparse(y):
        return [np.array([0, 1])] * y.shape[1]
    y = np.asarray(y)
    if y.ndim > 1 and y.shape[1] > 1:
        return [np.unique(column) for column in y.T]
    codes, labels = pd.factorize(y.ravel())
    if (codes < 0).any():
        raise ValueError(
            "Input y contains NaN or another missing label. Drop those rows, or fill them in."
        )
    labels = np.asarray(labels).astype(y.dtype)
    if len(labels) > 100:  # Stop now if y is a quantity, rather than after counting it all.
        _check_labels(labels)
    return labels, np.array([np.bincount(codes[:mark], minlength=len(labels)) for mark in marks])


def _tally_blocks(blocks: Sequence[tuple[Block, Sequence[int]]]) -> list[Any]:
    return [_tally(block.read().y, marks) for block, marks in blocks]


def plain_census(dataset: Dataset, marks: Sequence[int] = ()) -> Census:
    before = {mark: np.array([mark]) for mark in marks}
    return Census(None, dataset.lengths[:, None], before, np.zeros(1, int))


def take_census(
    dataset: Dataset, marks: Sequence[int], capacity: Capacity, y: Any = None
) -> Work[Census]:
    """Count the classes, also before the rows in `marks`. Pass `y` if it is in memory."""
    bounds = dataset.bounds
    local = [[int(length)] for length in dataset.lengths]
    homes = np.minimum(bounds.searchsorted(marks, "right"), len(local)) - 1
    places = []
    for mark, home in zip(marks, homes, strict=True):
        places.append((mark, home, len(local[home])))
        local[home].append(mark - int(bounds[home]))
    if y is not None:
        y = y if sp.issparse(y) else np.asarray(y)
        tallies = [_tally(y[bounds[i] : bounds[i + 1]], local[i]) for i in range(len(local))]
    else:
        blocks = [(block.only(["y"]), local[i]) for i, block in enumerate(dataset.blocks)]
        jobs = (Job("census", _tally_blocks, (part,)) for part in in_jobs(blocks, capacity))
        tallies = [tally for part in (yield from run_all(jobs)) for tally in part]
    if isinstance(tallies[0], list):
        plain = plain_census(dataset, marks)
        outputs = [np.unique(np.concatenate(column)) for column in zip(*tallies, strict=True)]
        return Census(None, plain.counts, plain.before, plain.first_seen, outputs)
    return _combine(tallies, places)


def _combine(tallies: Sequence[Any], places: Sequence[tuple[int, int, int]]) -> Census:
    seen = np.concatenate([labels for labels, _ in tallies])
    try:
        classes, first = np.unique(seen, return_index=True)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in seen})
        raise ValueError(f"y mixes labels of types {kinds}. Convert them to one type.") from None
    _check_labels(classes)
    if len(classes) * len(tallies) > MAX_CELLS:
        raise ValueError(
            f"y has {len(classes):,} classes in {len(tallies):,} blocks, and their product may be "
            f"at most {MAX_CELLS:,}. Use larger blocks, or a regressor if y is a quantity."
        )
    counts = np.zeros((len(tallies), len(classes)), np.int64)
    for block, (labels, tally) in enumerate(tallies):
        counts[block, classes.searchsorted(labels)] = tally[0]
    before = {}
    for mark, block, position in places:
        labels, tally = tallies[block]
        before[mark] = counts[:block].sum(axis=0)
        before[mark][classes.searchsorted(labels)] += tally[position]
    return Census(classes, counts, before, np.argsort(first))
