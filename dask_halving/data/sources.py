"""Each kind of input as a list of partitions that a worker can read."""

import mmap
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import dask
import numpy as np
import scipy.sparse as sp
from distributed import futures_of

from dask_halving.data.categories import with_default_text
from dask_halving.data.graphs import Graph, Persist, Subgraph, evaluate
from dask_halving.data.rows import PANDAS, n_bytes, n_rows, take
from dask_halving.work import MB, Shipped

BLOCK_BYTES = 16 * MB
"""The size of the blocks that we cut ourselves."""


@dataclass(frozen=True)
class Held:
    """A partition that is in the cluster's memory."""

    value: Any


@dataclass(frozen=True)
class Stored:
    """Rows of an array that reads from storage when it is sliced."""

    array: Any
    start: int
    stop: int


@dataclass(frozen=True)
class MappedFile:
    """A memory map by its file name, since pickling the map itself would load it."""

    path: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        mapped = np.memmap(self.path, np.uint8, mode="r")
        view: np.ndarray = np.ndarray(self.shape, self.dtype, mapped, self.offset, self.strides)
        return np.array(view[rows], order="C")


Partition = Held | Stored | Subgraph


@dataclass
class Source:
    partitions: list[Partition]
    lengths: list[int] | None
    """None until the rows have been counted."""
    row_bytes: float | None = None
    """None until a partition has been measured."""
    reordered: bool = False
    """Its rows come from a frame's shuffle, in an order that another run may not repeat."""
    outline: list[Partition] | None = None
    """Cheaper stand-ins for the partitions, with the same rows and categorical columns."""


def is_dask_frame(values: Any) -> bool:
    return dask.is_dask_collection(values) and hasattr(values, "map_partitions")


def is_zarr(values: Any) -> bool:
    return "zarr" in sys.modules and isinstance(values, sys.modules["zarr"].Array)


def is_lazy(values: Any) -> bool:
    return dask.is_dask_collection(values) or is_zarr(values) or isinstance(values, np.memmap)


def in_memory(values: Any) -> Any:
    """The same rows in a container that `rows.take` can index."""
    if isinstance(values, (*PANDAS, list)):
        return values
    if isinstance(values, tuple | range):
        return list(values)
    if hasattr(values, "asformat") and not sp.issparse(values):
        values = values.asformat("coo")
    if hasattr(values, "tocsr"):
        return values.tocsr() if len(values.shape) == 2 else values.todense()
    if hasattr(values, "to_pandas"):
        return values.to_pandas()
    return np.asarray(values)


def read(partitions: Sequence[Partition]) -> list[Any]:
    computed = evaluate(part for part in partitions if isinstance(part, Subgraph))
    values = []
    for part in partitions:
        if isinstance(part, Held):
            values.append(part.value)
        elif isinstance(part, Stored):
            values.append(np.asarray(part.array[part.start : part.stop]))
        else:
            chunks = [with_default_text(in_memory(computed[key])) for key in part.keys]
            values.append(chunks[0] if len(chunks) == 1 else _side_by_side(chunks))
    return values


def _side_by_side(chunks: list[Any]) -> Any:
    return sp.hstack(chunks, format="csr") if sp.issparse(chunks[0]) else np.hstack(chunks)


def open_sources(inputs: Mapping[str, Any], persist: Persist, whole: bool) -> dict[str, Source]:
    """With `whole`, an input in memory stays one partition."""
    frames = {name: values for name, values in inputs.items() if is_dask_frame(values)}
    sources = _open_frames(frames, persist)
    for name, values in inputs.items():
        if name not in sources:
            sources[name] = _open(name, values, persist, whole)
    reordered = [name for name, source in sources.items() if source.reordered]
    if len(reordered) > 1 and not frames.keys() >= set(reordered):
        raise ValueError(
            f"{' and '.join(reordered)} would each repeat a shuffle, join or sort, and may order "
            "their rows differently. Pass them all as Dask frames and series rather than arrays, "
            "or store or persist the frame before selecting from it."
        )
    return {name: sources[name] for name in inputs}


def _open(name: str, values: Any, persist: Persist, whole: bool) -> Source:
    if not is_lazy(values):
        values = in_memory(values)
    if not isinstance(values, list) and not getattr(values, "shape", None):
        raise TypeError(
            f"{name} must be an array, a data frame or a list with one entry per row; "
            f"got {values!r:.80}."
        )
    if dask.is_dask_collection(values):
        return _open_dask_array(values, persist)
    stored = values if is_zarr(values) else _mapped_file(values)
    size = n_rows(values)
    row_bytes = (n_bytes(values) if stored is None else values.nbytes) / max(size, 1)
    bounds = row_bounds(values, 0 if whole else row_bytes)
    partitions: list[Partition]
    if stored is None:
        values = in_memory(values)
        partitions = [Held(Shipped(take(values, slice(*span)))) for span in pairwise(bounds)]
    else:
        array = Shipped(stored)
        partitions = [Stored(array, *span) for span in pairwise(bounds)]
    return Source(partitions, np.diff(bounds).tolist(), row_bytes)


def row_bounds(values: Any, row_bytes: float) -> list[int]:
    """Where to cut an array into blocks. Zarr's chunks are kept whole unless they are huge."""
    size = n_rows(values)
    step = max(int(BLOCK_BYTES / row_bytes) if row_bytes else size, 1)
    if is_zarr(values):
        chunk = values.chunks[0]
        step = max(step // chunk, 1) * chunk if chunk <= 8 * step else 4 * step
    return [*range(0, size, step), size]


def _mapped_file(values: Any) -> MappedFile | None:
    root = values
    while isinstance(root, np.memmap) and not isinstance(root.base, mmap.mmap):
        root = root.base
    # In mode "c" the file does not hold the user's changes.
    if not isinstance(root, np.memmap) or root.mode == "c" or not root.filename:
        return None
    if not os.path.exists(root.filename):
        return None
    root.flush()
    offset = root.offset + values.ctypes.data - root.ctypes.data
    return MappedFile(str(root.filename), offset, values.shape, values.strides, values.dtype)


def _tasks(collection: Any) -> dict[Any, Any]:
    graph = collection.__dask_graph__()
    return {**graph, **{future.key: future for future in futures_of(graph)}}


def _open_dask_array(array: Any, persist: Persist) -> Source:
    if array.ndim > 2:
        array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1), method="tasks")
    keys = [list(dask.core.flatten([row])) for row in array.__dask_keys__()]
    graph = Graph(_tasks(array), keys)
    reordered = graph.reorders_freely()
    partitions: list[Partition] = [*graph.subgraphs(persist)]
    known = not np.isnan(array.shape[0])
    # Blocks that claim to be dense may be sparse, and only wide ones make that matter.
    row_bytes = array.dtype.itemsize * np.prod(array.shape[1:])
    plain = "numpy.ndarray" in repr(array) and array.dtype.kind != "O" and row_bytes < 8192
    lengths = list(array.chunks[0]) if known else None
    return Source(partitions, lengths, row_bytes if plain else None, reordered)


def _frame_graph(frames: Sequence[Any]) -> Graph:
    tasks: dict[Any, Any] = {}
    keys = []
    for frame in frames:
        parts = frame.to_delayed(optimize_graph=False)
        tasks |= _tasks(parts[0])
        keys += [[part.key] for part in parts]
    return Graph(tasks, keys)


def _pruned(frame: Any) -> Any:
    """With columns and filters pushed down, but partitions and shared steps left as they are."""
    with dask.config.set({"optimization.tune.active": False}):
        return frame.optimize(fuse=False)


def _open_frames(frames: Mapping[str, Any], persist: Persist) -> dict[str, Source]:
    graphs = {name: _frame_graph([_pruned(frame)]) for name, frame in frames.items()}
    sources = {}
    if mixed := [name for name, graph in graphs.items() if graph.mixes_partitions()]:
        # Optimised apart, X and y would each get a shuffle, and the two may order rows differently.
        partitions = iter(_frame_graph(list(frames.values())).subgraphs(persist))
        for name, frame in frames.items():
            count = len(frame.to_delayed(optimize_graph=False))
            own: list[Partition] = [next(partitions) for _ in range(count)]
            sources[name] = Source(own, None, reordered=name in mixed)
        return sources
    for name, frame in frames.items():
        sources[name] = source = Source([*graphs[name].subgraphs(persist)], None)
        if frame.ndim == 2 and frame.columns.is_unique and len(frame.columns) > 1:
            columns = [c for c, dtype in frame.dtypes.items() if dtype == "category"]
            outline = _frame_graph([_pruned(frame[columns or list(frame.columns[:1])])])
            if len(outline.partitions) == len(source.partitions):
                source.outline = [*outline.subgraphs(persist)]
    return sources
