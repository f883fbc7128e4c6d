"""Reading a block once for all the samples that want rows of it."""

from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dask_halving.data.blocks import Block, PinnedBlock
from dask_halving.data.census import Labels
from dask_halving.data.dataset import Dataset
from dask_halving.data.rows import Rows, concat_rows, gather_rows
from dask_halving.data.samples import Sample
from dask_halving.data.sides import Pick
from dask_halving.work import Capacity, Derived, in_jobs, in_parts

T = TypeVar("T")
U = TypeVar("U")
READERS = 2
"""Decoding a block can take longer than training a few models on it."""


@dataclass(frozen=True)
class Piece:
    """Some rows, and which of them each sample has."""

    rows: Rows
    masks: Mapping[Any, np.ndarray]
    reads = False

    def __sizeof__(self) -> int:
        return self.rows.__sizeof__() + len(self.masks) * len(self.rows)

    def load(self) -> "Piece":
        return self

    def wanted(self) -> np.ndarray:
        return np.logical_or.reduce(list(self.masks.values()))

    def trimmed(self) -> "Piece":
        wanted = self.wanted()
        return Piece(self.rows.where(wanted), {n: mask[wanted] for n, mask in self.masks.items()})


@dataclass(frozen=True)
class Cut:
    """A block that is yet to be read, and how each sample picks from it."""

    index: int
    block: Block | PinnedBlock
    classes: np.ndarray | None
    picks: Mapping[Any, Pick]

    @property
    def reads(self) -> bool:
        return isinstance(self.block, Block)

    def load(self) -> Piece:
        rows = self.block.read()
        labels = Labels(len(rows), rows.y, self.classes)
        return Piece(rows, {name: pick(labels) for name, pick in self.picks.items()})


@dataclass(frozen=True)
class Excerpt:
    """Rows set aside from a block, so that it need not be read again for them."""

    piece: Piece
    positions: np.ndarray
    labels: Labels

    def __sizeof__(self) -> int:
        return self.piece.__sizeof__() + self.positions.nbytes + self.labels.size

    @classmethod
    def of(cls, rows: Rows, classes: np.ndarray | None, picks: Mapping[Any, Pick]) -> "Excerpt":
        labels = Labels(len(rows), rows.y, classes)
        whole = Piece(rows, {name: pick(labels) for name, pick in picks.items()})
        return cls(whole.trimmed(), np.flatnonzero(whole.wanted()), labels.compact())


@dataclass(frozen=True)
class ExcerptedCut(Cut):
    """A cut whose rows are all in an excerpt, unless that has been lost."""

    excerpts: Any
    complete: bool
    """It wants every row of the excerpt."""

    @property
    def reads(self) -> bool:
        return self.excerpts is None

    def load(self) -> Piece:
        if self.excerpts is None:
            return super().load()
        excerpt = self.excerpts[self.index]
        if self.complete:
            return excerpt.piece
        labels = excerpt.labels.compact()
        masks = {name: pick(labels)[excerpt.positions] for name, pick in self.picks.items()}
        return Piece(excerpt.piece.rows, masks)


def make_cuts(
    dataset: Dataset, classes: np.ndarray | None, samples: Mapping[Any, Sample]
) -> list[Cut]:
    """One cut for each block that the samples touch, in stored order."""
    picks: dict[int, dict[Hashable, Pick]] = {}
    for name, sample in samples.items():
        for block in sample.blocks.tolist():
            picks.setdefault(block, {})[name] = sample.pick(block)
    return [Cut(block, dataset.block(block), classes, picks[block]) for block in sorted(picks)]


def prefetched(
    load: Callable[[T], U], items: Sequence[T], ahead: int = 1
) -> Generator[U, None, None]:
    """`map(load, items)`, with the next few items loading while the caller works on this one."""
    if len(items) < 2:
        yield from map(load, items)
        return
    readers = ThreadPoolExecutor(min(ahead, READERS), "prefetch")
    loading = deque(readers.submit(load, item) for item in items[:ahead])
    try:
        for index in range(ahead, len(items) + ahead):
            loading[0].result()
            loading.extend(readers.submit(load, item) for item in items[index : index + 1])
            yield loading.popleft().result()
    finally:
        readers.shutdown(cancel_futures=True)


def pieces_of(cuts: Sequence[Cut | Piece]) -> Iterator[Piece]:
    ahead = any(cut.reads for cut in cuts)
    return prefetched(lambda cut: cut.load(), cuts) if ahead else (cut.load() for cut in cuts)


def _joined_masks(parts: Sequence[tuple[int, Mapping[Any, np.ndarray]]]) -> dict[Any, np.ndarray]:
    names = dict.fromkeys(name for _, masks in parts for name in masks)
    return {
        name: np.concatenate([m[name] if name in m else np.zeros(size, bool) for size, m in parts])
        for name in names
    }


def _extract(cuts: Sequence[Cut]) -> Piece:
    """The wanted rows of these blocks, as one piece."""
    pieces = [cut.load().trimmed() for cut in cuts]
    masks = _joined_masks([(len(piece.rows), piece.masks) for piece in pieces])
    return Piece(concat_rows([piece.rows for piece in pieces]), masks)


def extracts(dataset: Dataset, cuts: Sequence[Cut], capacity: Capacity) -> list[Derived]:
    """Dask decides how many of these run at once, so there are few if reading takes much memory."""
    parts = in_jobs(cuts, capacity)
    readers = max(capacity.least_memory // 3 // max(dataset.reading_bytes, 1), 1)
    if readers < capacity.widest:
        parts = in_parts(cuts, readers * capacity.slots // capacity.widest)
    return [Derived("sample", _extract, (part,)) for part in parts]


def pool(pieces: Iterable[Piece], most_rows: int) -> Piece:
    """The wanted rows as one piece, never holding more than the result and one block.

    A block that is mostly wanted is copied whole, which is faster, so `most_rows` must allow
    for all of its rows.
    """
    parts = []

    def wanted_rows() -> Iterator[tuple[Rows, np.ndarray]]:
        for piece in pieces:
            wanted = piece.wanted()
            count = int(np.count_nonzero(wanted))
            if count > 0.75 * len(wanted):
                wanted[:] = True
                parts.append((len(wanted), piece.masks))
            else:
                parts.append((count, {name: mask[wanted] for name, mask in piece.masks.items()}))
            yield piece.rows, wanted

    return Piece(gather_rows(wanted_rows(), most_rows, by_row=True), _joined_masks(parts))


def parts_of(cuts: Sequence[Cut | Piece], name: Hashable) -> Iterator[tuple[Rows, np.ndarray]]:
    """The blocks of one sample, each with the mask of its rows."""
    own = [cut for cut in cuts if name in (cut.masks if isinstance(cut, Piece) else cut.picks)]
    return ((piece.rows, piece.masks[name]) for piece in pieces_of(own))
