"""A sample of the rows as Dask collections, for estimators that fit on those."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd
import scipy.sparse as sp

from dask_halving.data.census import Labels
from dask_halving.data.cuts import Cut, make_cuts
from dask_halving.data.rows import PANDAS, Rows, concat_rows
from dask_halving.data.samples import Sample
from dask_halving.training.foreign import learns_by_worker, takes_frames
from dask_halving.training.problem import Problem
from dask_halving.work import Job, Work, in_jobs, run_all

DEALT_BLOCKS = 16
"""How many blocks, from all over the data, are dealt out to as many partitions."""
WEIGHT = "sample_weight"

Partitions = list[tuple[Any, int]]
"""Delayed rows, and how many they are."""


def _rows(cut: Cut) -> Rows:
    piece = cut.load()
    return piece.rows.where(piece.masks["train"])


def _count(cuts: Sequence[Cut], n_classes: int) -> list[np.ndarray]:
    blocks = ((_rows(cut), cut.classes) for cut in cuts)
    codes = (Labels(len(rows), rows.y, classes).codes for rows, classes in blocks)
    return [np.bincount(each, minlength=n_classes) for each in codes]


def _no_rows(cut: Cut) -> Rows:
    return cut.block.read().take(np.arange(0))


def _share(block: Rows, classes: np.ndarray | None, turn: int, hands: int) -> Rows:
    rows, _, ranks = Labels(len(block), block.y, classes).grouped
    return block.take(np.sort(rows[ranks % hands == turn]))


def _first_of_class(block: Rows, classes: np.ndarray, code: int) -> Rows:
    return block.take(np.flatnonzero(Labels(len(block), block.y, classes).codes == code)[:1])


def _joined(shares: Sequence[Rows], fillers: Sequence[Rows], weight: str) -> Rows:
    rows = concat_rows([*shares, *fillers])
    weights = np.array(rows.params.get(weight, np.ones(len(rows))), float)
    weights[len(rows) - len(fillers) :] = 0
    return replace(rows, params={**rows.params, weight: weights})


def _dealt(
    blocks: Sequence[Any], counts: np.ndarray, classes: np.ndarray | None, weight: str
) -> Partitions:
    """Partitions that are all alike. One that lacks a class gets a weightless row of it."""
    homes, present = (counts > 0).argmax(axis=0), counts.any(axis=0)
    n_groups = math.ceil(len(blocks) / DEALT_BLOCKS)
    partitions = []
    for start in range(n_groups):
        group = blocks[start::n_groups]
        for turn in range(len(group)):
            held = ((counts[start::n_groups] - turn - 1) // len(group) + 1).sum(axis=0)
            shares = [dask.delayed(_share)(block, classes, turn, len(group)) for block in group]
            fillers = [
                dask.delayed(_first_of_class)(blocks[homes[code]], classes, code)
                for code in np.flatnonzero(present & (held == 0))
            ]
            if held.any():
                rows = dask.delayed(_joined)(shares, fillers, weight)
                partitions.append((rows, int(held.sum()) + len(fillers)))
    return partitions


def _column(rows: Rows, name: str, as_frame: bool) -> Any:
    values = {"X": rows.X, "y": rows.y, **rows.params}[name]
    if not as_frame:
        return values if sp.issparse(values) else np.asarray(values)
    frame = pd.Series(values) if np.ndim(values) == 1 else pd.DataFrame(values)
    return frame.reset_index(drop=True)


def _collection(partitions: Partitions, empty: Rows, name: str, as_frame: bool) -> Any:
    import dask.array as da
    import dask.dataframe as dd

    meta = _column(empty, name, as_frame)
    parts = [(dask.delayed(_column)(rows, name, as_frame), size) for rows, size in partitions]
    if as_frame:
        return dd.from_delayed([part for part, _ in parts], meta, verify_meta=False)
    return da.concatenate(
        [da.from_delayed(part, (size, *meta.shape[1:]), meta.dtype, meta) for part, size in parts]
    )


@dataclass(frozen=True)
class NativeInputs:
    cuts: Sequence[Cut]
    counts: np.ndarray
    """The rows of the sample, by cut and class."""
    empty: Rows
    per_row: Mapping[str, str]

    @classmethod
    def of(cls, problem: Problem, sample: Sample) -> Work["NativeInputs"]:
        cuts = make_cuts(problem.dataset, problem.census.classes, {"train": sample})
        blocks = problem.dataset.blocks
        light = ["y"] if "y" in blocks[0].spans else ["X"]
        labels = [replace(cut, block=blocks[cut.index].only(light)) for cut in cuts]
        width, parts = len(problem.census.totals), in_jobs(labels, problem.capacity)
        counted = yield from run_all(Job("count", _count, (part, width)) for part in parts)
        counts = np.array([block for part in counted for block in part])
        used = np.flatnonzero(counts.any(axis=1))
        empty = yield Job("measure", _no_rows, (cuts[0],))
        return cls(
            [cuts[at] for at in used], counts[used], empty, problem.recipe.fit_arguments.per_row
        )

    def lazily(self, model: Any, delayed: Callable[..., Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional arguments of the model's `fit`, and those that are given by row."""
        blocks = [delayed(_rows, cut) for cut in self.cuts]
        partitions = list(zip(blocks, self.counts.sum(axis=1).tolist(), strict=True))
        empty, per_row = self.empty, dict(self.per_row)
        if learns_by_worker(model) and len(blocks) > 1:
            weight = per_row.setdefault(WEIGHT, WEIGHT)
            partitions = _dealt(blocks, self.counts, self.cuts[0].classes, weight)
            empty = _joined([empty], [], weight)
        as_frame = isinstance(empty.X, PANDAS) and (takes_frames(model) or not _plain(empty.X))
        names = ["X"] if empty.y is None else ["X", "y"]
        return (
            [_collection(partitions, empty, name, as_frame) for name in names],
            {key: _collection(partitions, empty, name, as_frame) for key, name in per_row.items()},
        )


def _plain(frame: Any) -> bool:
    return all(isinstance(d, np.dtype) and d.kind != "O" for d in pd.DataFrame(frame).dtypes)
