"""How the rows of a fit in memory reach its task, and how much memory that takes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_halving.data.cuts import extracts, make_cuts
from dask_halving.data.samples import Sample, Whole
from dask_halving.training import sharing
from dask_halving.training.fitting import FoldRows
from dask_halving.training.problem import Problem
from dask_halving.work import Derived, Shipped

Samples = Mapping[str, Sample]
"""The "train" and "test" rows of one fold."""


@dataclass(frozen=True)
class Supply:
    rows: FoldRows
    memory: int


@dataclass(frozen=True)
class Extracts:
    parts: list[Derived]
    memory: int
    """What a task must allow for them, if they are too large to count as cached."""


def _sizes(samples: Samples) -> tuple[int, int]:
    return samples["train"].size, samples["test"].size if "test" in samples else 0


class Supplier:
    def __init__(self, problem: Problem, example: Any) -> None:
        self.problem, self.dataset, self.example = problem, problem.dataset, example

    def _fit_bytes(self, train: int, test: int) -> int:
        """The rows, and as much again for the estimator's own copy and its working memory."""
        return self.dataset.bytes_of(train + test) + int(train * self.dataset.working_row_bytes)

    def _block_bytes(self) -> int:
        """What reading takes: blocks in the cluster's memory all come to the task at once."""
        dataset = self.dataset
        if not dataset.in_memory:
            return 2 * dataset.block_bytes * (len(dataset.blocks) > 1)
        return 0 if self.problem.capacity.local else dataset.bytes_of(dataset.n_rows)

    def _in_memory_bytes(self, train: int, test: int) -> int:
        extracted = self.dataset.bytes_of(train + test)
        return self._fit_bytes(train, test) + min(self._block_bytes(), extracted)

    def _is_external(self, train: int, test: int) -> bool:
        too_large = self._in_memory_bytes(train, test) > self.problem.capacity.most_memory
        return too_large and not self.problem.out_of_bag and sharing.fits_externally(self.example)

    def least_bytes(self, train: int, test: int) -> int:
        if not self._is_external(train, test):
            return self._in_memory_bytes(train, test)
        problem, dataset = self.problem, self.dataset
        counts = train, dataset.n_features, len(problem.census.totals), len(dataset.blocks)
        extent = sharing.Extent(*counts, categorical=bool(dataset.blocks[0].categories))
        external = sharing.external_bytes(self.example, problem.candidates, extent)
        return external + self._block_bytes()

    def _extracts(self, samples: Mapping[Any, Sample]) -> list[Derived]:
        cuts = make_cuts(self.dataset, self.problem.census.classes, samples)
        return extracts(self.dataset, cuts, self.problem.capacity)

    def shared_extracts(self, folds: Mapping[int, Samples]) -> Extracts | None:
        """The rows of all folds from one read, if every worker can afford a copy of them."""
        dataset, capacity = self.dataset, self.problem.capacity
        named = {(f, side): sample for f, sides in folds.items() for side, sample in sides.items()}
        rows = min(sum(sample.size for sample in named.values()), dataset.n_rows)
        size = dataset.bytes_of(rows) + rows * len(named)
        largest_fit = max(self._fit_bytes(*_sizes(samples)) for samples in folds.values())
        beyond_cache = size <= capacity.least_memory / 3 and not dataset.in_memory
        room = size <= capacity.cache_bytes or beyond_cache
        if self._cut_in_place or not room or size + largest_fit > capacity.least_memory:
            return None
        return Extracts(self._extracts(named), size * (size > capacity.cache_bytes))

    @property
    def _cut_in_place(self) -> bool:
        """Few rows in memory are cut faster than another task is scheduled. Kernels must be."""
        dataset = self.dataset
        small = dataset.bytes_of(dataset.n_rows) <= self.problem.capacity.cache_bytes
        return self.problem.pairwise or (dataset.in_memory and small and dataset.n_rows <= 20_000)

    def supply(
        self, fold: int, samples: Samples, shared: Extracts | None, reused: bool = True
    ) -> Supply:
        """`reused`: several fits want these rows, so they are worth keeping."""
        dataset, room = self.dataset, self.problem.capacity.least_memory
        train, test = _sizes(samples)
        named = {(fold, side): sample for side, sample in samples.items()}
        memory, extracted = self._fit_bytes(train, test), dataset.bytes_of(train + test)
        external = self._is_external(train, test)
        nearly_all = train + test > dataset.n_rows // 2
        saves_reads = not (nearly_all and (dataset.in_memory or not reused))
        saves_memory = extracted < self._block_bytes()
        cuts: list[Any]
        if shared is not None and not external:
            cuts, memory = shared.parts, memory + shared.memory
        elif not (external or self._cut_in_place) and (
            saves_memory or (saves_reads and memory + extracted <= room)
        ):
            cuts, memory = self._extracts(named), memory + extracted
        else:
            cuts = make_cuts(dataset, self.problem.census.classes, named)
            memory = self.least_bytes(train, test)
        cached = reused and memory + extracted <= room
        sizes = {side: sample.size for side, sample in samples.items()}
        orders = dict(self._orders(samples))
        rows = FoldRows(fold, cuts, sizes, orders, cached, external, self.problem.pairwise)
        return Supply(rows, memory + extracted * cached)

    def _orders(self, samples: Samples) -> Iterator[tuple[str, Shipped]]:
        """Where no rows are sampled, a fit gets them just as the splitter named them."""
        problem = self.problem
        if problem.resource == "n_samples" and problem.halves:
            return
        for side, sample in samples.items():
            if isinstance(sample, Whole) and isinstance(sample.side.order, np.ndarray):
                yield side, Shipped(sample.side.order)
