"""Row blocks: X, y and per-row parameters, aligned by position."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dask_halving.data.categories import Categories, with_categories
from dask_halving.data.rows import Rows, concat, n_rows, take
from dask_halving.data.sources import Held, Partition, Source, read
from dask_halving.work import Capacity, Derived, in_jobs

MAX_REREADS = 16
"""A partition that overlaps more blocks than this is read once and held."""


@dataclass(frozen=True)
class Span:
    """The rows of a partition that belong to one block."""

    partition: Partition
    length: int
    start: int
    stop: int


@dataclass(frozen=True)
class Block:
    spans: Mapping[str, Sequence[Span]]
    """By input: "X", "y" or the name of a parameter."""
    categories: Categories

    def only(self, names: Collection[str]) -> "Block":
        return replace(self, spans={n: spans for n, spans in self.spans.items() if n in names})

    def read(self) -> Rows:
        values = iter(read([span.partition for spans in self.spans.values() for span in spans]))
        columns = {}
        for name, spans in self.spans.items():
            parts = [_cut(name, next(values), span) for span in spans]
            if name == "X":
                columns[name] = concat([with_categories(part, self.categories) for part in parts])
            else:
                columns[name] = concat([plain_values(part) for part in parts])
        return Rows(columns.pop("X", None), columns.pop("y", None), columns)


@dataclass(frozen=True)
class PinnedBlock:
    """A block that was read once, with some others, and stays in the cluster's memory."""

    group: Any
    position: int

    def read(self) -> Rows:
        return self.group[self.position]


def read_blocks(blocks: Sequence[Block]) -> list[Rows]:
    return [block.read() for block in blocks]


def _cut(name: str, values: Any, span: Span) -> Any:
    if n_rows(values) != span.length:
        raise ValueError(
            f"A partition of {name} has {n_rows(values)} rows where {span.length} were expected. "
            "Its chunk sizes are wrong, or it gives other rows each time that it is computed: "
            "correct them, or store the data first."
        )
    whole = span.stop - span.start == span.length
    return values if whole else take(values, slice(span.start, span.stop))


def plain_values(values: Any) -> Any:
    """Labels or weights with a NumPy dtype, since scikit-learn turns nullable ones into floats."""
    if isinstance(values, pd.DataFrame) and not all(isinstance(d, np.dtype) for d in values.dtypes):
        return pd.concat([plain_values(column) for _, column in values.items()], axis=1)
    if isinstance(values, pd.Series) and not isinstance(values.dtype, np.dtype):
        plain = np.asarray(values)
        return pd.Series(plain, values.index, plain.dtype, values.name)
    return values


def _read_one(partition: Partition) -> Any:
    return read([partition])[0]


def _read_input(block: Block) -> Any:
    rows = block.read()
    return next(part for part in (rows.X, rows.y, *rows.params.values()) if part is not None)


def held(name: str, source: Source, categories: Categories, capacity: Capacity) -> Source:
    """The same rows, read once by a few tasks and then kept in the cluster's memory."""
    if isinstance(source.partitions[0], Held):
        return source
    sized = zip(source.partitions, source.lengths or (), strict=True)
    runs = in_jobs([Span(part, length, 0, length) for part, length in sized if length], capacity)
    return Source(
        [Held(Derived("read", _read_input, (Block({name: run}, categories),))) for run in runs],
        [sum(span.length for span in run) for run in runs],
        source.row_bytes,
    )


def align(source: Source, bounds: np.ndarray) -> list[list[Span]]:
    """The spans of `source` that make up each of the blocks between `bounds`."""
    assert source.lengths is not None
    spans: list[list[Span]] = [[] for _ in bounds[1:]]
    edges = bounds.tolist()
    start = 0
    for partition, length in zip(source.partitions, source.lengths, strict=True):
        stop = start + length
        first, last = bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop)
        if last - first > MAX_REREADS and not isinstance(partition, Held):
            partition = Held(Derived("read", _read_one, (partition,)))
        for block in range(first, last) if length else ():
            low, high = max(edges[block], start), min(edges[block + 1], stop)
            spans[block].append(Span(partition, length, low - start, high - start))
        start = stop
    return spans
