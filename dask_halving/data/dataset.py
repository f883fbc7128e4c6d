"""Opening the inputs: counting their rows once, checking them, and cutting them into blocks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dask_halving.data.blocks import Block, PinnedBlock, align, held, read_blocks
from dask_halving.data.categories import Categories, categories_of, merge_categories
from dask_halving.data.graphs import Persist, Subgraph
from dask_halving.data.rows import Rows, concat_rows, n_bytes, n_rows
from dask_halving.data.sources import Held, Partition, Source, open_sources, read
from dask_halving.work import MB, Capacity, Derived, Job, Spread, Work, in_jobs, run_all

SMALL_BYTES = 32 * MB


@dataclass
class Dataset:
    blocks: list[Block]
    bounds: np.ndarray
    """The first row of each block, and then the number of rows."""
    row_bytes: float
    working_row_bytes: float
    """The size of a row once an estimator has converted it to floats."""
    n_features: int
    values_per_row: int
    """About how many numbers a row of X has, whatever their type."""
    in_memory: bool
    """The blocks are held by the cluster, not read from storage."""
    pinned: dict[int, PinnedBlock] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    @property
    def block_bytes(self) -> int:
        return self.bytes_of(self.lengths.max())

    @property
    def reading_bytes(self) -> int:
        """What one task needs to go through blocks: this one, the next, and a decoding buffer."""
        return 0 if self.in_memory else 3 * self.block_bytes

    def bytes_of(self, rows: float) -> int:
        return int(rows * self.row_bytes)

    def block(self, index: int) -> Block | PinnedBlock:
        return self.pinned.get(index) or self.blocks[index]

    def recode(self, categories: Categories) -> None:
        """Give categorical columns the codes that they had in other data."""
        self.blocks = [replace(b, categories={**b.categories, **categories}) for b in self.blocks]

    def pin(self, indices: Sequence[int], capacity: Capacity) -> None:
        """Read these blocks once, when one is first needed, and hold them."""
        for part in in_jobs(indices, capacity):
            group = Derived("read", read_blocks, ([self.blocks[index] for index in part],))
            self.pinned |= {index: PinnedBlock(group, at) for at, index in enumerate(part)}

    def fetch(self, names: Collection[str], capacity: Capacity) -> Work[Rows]:
        """Bring some of the inputs to the client, whole."""
        parts = in_jobs([block.only(names) for block in self.blocks], capacity)
        fetched = yield from run_all(Job("fetch", read_blocks, (part,)) for part in parts)
        return concat_rows([rows for part in fetched for rows in part])


def open_dataset(
    inputs: Mapping[str, Any],
    maybe: Mapping[str, Any],
    capacity: Capacity,
    persist: Persist,
    whole: bool = False,
    merge: bool = False,
) -> Work[Dataset]:
    """Open "X" and the other `inputs`, and those of `maybe` that have an entry for each row.

    With `whole`, X in memory stays one block. With `merge`, small data becomes one block, so that
    it is read once and its chunks make no difference.
    """
    sources = open_sources(inputs, persist, whole)
    categories = (yield from _count(sources, capacity)) or categories_of(inputs["X"])
    size = sum(sources["X"].lengths or ())
    per_row = {name: values for name, values in maybe.items() if n_rows(values) == size}
    sources |= open_sources(per_row, persist, whole)
    _check_lengths({name: sum(source.lengths or ()) for name, source in sources.items()})
    yield from _measure(list(sources.values()))
    row_bytes = max(sum(source.row_bytes or 0 for source in sources.values()), 1)
    bounds = np.unique(np.cumsum([0, *(sources["X"].lengths or ())]))
    if merge and size * row_bytes <= SMALL_BYTES:
        bounds = np.array([0, size])
        sources = {n: held(n, source, categories, capacity) for n, source in sources.items()}
    spans = {name: align(source, bounds) for name, source in sources.items()}
    blocks = [
        Block({name: spans[name][index] for name in spans}, categories)
        for index in range(len(bounds) - 1)
    ]
    X = inputs["X"]
    shape = [len(X.columns)] if hasattr(X, "columns") else getattr(X, "shape", ())[1:]
    shape = np.shape(X[:1])[1:] if isinstance(X, list) else shape
    n_features = int(np.nan_to_num(np.prod(shape), nan=1))
    values = max(min(n_features, int(sources["X"].row_bytes or 0)), 1)
    narrow = getattr(getattr(X, "dtype", None), "kind", "f") in "biu" and values == n_features
    working = max(row_bytes, 8 * n_features * narrow)
    first = sources["X"].partitions[0]
    in_memory = isinstance(first, Held) or (isinstance(first, Subgraph) and not first.tasks)
    return Dataset(blocks, bounds, row_bytes, working, n_features, values, in_memory)


def _check_lengths(lengths: Mapping[str, int]) -> None:
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {found}. "
            "Each needs one entry for every row of X."
        )
    if not lengths["X"]:
        raise ValueError("X is empty: found 0 sample(s). Pass at least one row for each fold.")


def _check_repeats(name: str, partition: Partition, values: Any) -> None:
    """Inputs are read apart and more than once, so a random step would part them from X."""
    first, again = (pd.DataFrame(each) for each in (values, read([partition])[0]))
    first, again = first.reset_index(drop=True), again.reset_index(drop=True)
    numbers = all(dtype.kind == "f" for dtype in first.dtypes) and first.shape == again.shape
    if not first.equals(again) and not (
        numbers and np.allclose(first.astype(float), again.astype(float), atol=0, equal_nan=True)
    ):
        raise ValueError(
            f"A partition of {name} gives other rows each time that it is computed, so they "
            "cannot be paired with X. Seed the random step, or store or persist the data first."
        )


def _survey(name: str, partitions: Sequence[Partition]) -> tuple[list[int], Categories]:
    lengths: list[int] = []
    categories: Categories = {}
    for partition in partitions:
        (values,) = read([partition])
        tabular = not sp.issparse(values) and getattr(values, "ndim", 1) <= 2
        if name != "X" and tabular and n_rows(values) and not any(lengths):
            _check_repeats(name, partition, values)
        lengths.append(n_rows(values))
        categories = merge_categories([categories, categories_of(values)])
    return lengths, categories


def _count(sources: Mapping[str, Source], capacity: Capacity) -> Work[Categories]:
    """Fill in the unknown lengths, and find the categories of X on the way."""

    def count(name: str, source: Source) -> Work[Categories]:
        parts = in_jobs(source.outline or source.partitions, capacity)
        found = yield from run_all(Job("count", _survey, (name, part)) for part in parts)
        source.lengths = [length for lengths, _ in found for length in lengths]
        return merge_categories(part for _, part in found if name == "X")

    unknown = [(name, source) for name, source in sources.items() if source.lengths is None]
    return merge_categories((yield Spread(count(*each) for each in unknown)))


def _row_bytes(partition: Partition) -> float:
    (values,) = read([partition])
    return n_bytes(values) / max(n_rows(values), 1)


def _measure(sources: Sequence[Source]) -> Work[None]:
    unknown = [source for source in sources if source.row_bytes is None]
    longest = [source.partitions[int(np.argmax(source.lengths or 0))] for source in unknown]
    sizes = yield from run_all(Job("measure", _row_bytes, (part,)) for part in longest)
    for source, size in zip(unknown, sizes, strict=True):
        source.row_bytes = size
