"""Fitting the heads of streamed pipelines: on a bounded sample, plus a row of each category."""

import pickle
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np

from dask_halving.data.cuts import Cut, Piece, extracts, make_cuts, parts_of, pieces_of
from dask_halving.data.rows import Rows, concat_rows, gather_rows
from dask_halving.data.samples import Whole, draw
from dask_halving.data.sides import Side
from dask_halving.training.heads import (
    fit_head,
    leading_steps,
    learns_categories,
    unseen_categories,
)
from dask_halving.training.problem import Params, Problem, Recipe, Saved, singling_out
from dask_halving.work import MB, Job, Shipped, Spread, Work, in_jobs, run_all

SAMPLE_ROWS = 100_000
SAMPLE_BYTES = 32 * MB
SAMPLE_BLOCKS = 32
MAX_PASSES = 4
"""An encoder that refuses unknown values costs the encoders after it another pass."""

Key = tuple[int, int]
"""The candidate and the fold."""
Witnesses = list[tuple[set[Any], Rows]]
"""Single rows, each with the categories that it is the first to show."""


def _fit(
    shipped: bytes, params: Params, key: Key, pieces: Sequence[Piece], size: int, extra: list[Rows]
) -> Saved:
    recipe = Recipe.unpack(shipped)
    rows = concat_rows([gather_rows(parts_of(pieces, key[1]), size), *extra])
    start = time.perf_counter()
    try:
        head = recipe.build(params)
        fit_head(head, rows.X, rows.y, recipe.fit_arguments.of(rows))
    except Exception as error:
        return Saved(*key, error=recipe.explain(error))
    return Saved(*key, model=cloudpickle.dumps(head), seconds=time.perf_counter() - start)


def _find_witnesses(
    heads: Mapping[Key, bytes], cuts: Sequence[Cut]
) -> tuple[dict[Key, Witnesses], set[Key]]:
    """Also the heads with a step that failed, and so hid the rows from the encoders after it."""
    fitted = {key: pickle.loads(head) for key, head in heads.items()}
    found: dict[Key, Witnesses] = {key: [] for key in heads}
    seen: dict[Key, set[Any]] = {key: set() for key in heads}
    failed = set()
    for piece in pieces_of(cuts):
        for fold, mask in piece.masks.items():
            rows = piece.rows.where(mask)
            for key in (key for key in heads if key[1] == fold and len(rows)):
                by_row: dict[int, set[Any]] = {}
                try:
                    for category, row in unseen_categories(fitted[key], rows.X):
                        if category not in seen[key]:
                            seen[key].add(category)
                            by_row.setdefault(row, set()).add(category)
                except Exception:  # If it lasts, streaming meets it too and reports it.
                    failed.add(key)
                found[key] += [(by_row[r], rows.take(np.array([r]))) for r in sorted(by_row)]
    return found, failed


def _first_witnesses(found: Iterable[Witnesses]) -> list[Rows]:
    seen: set[Any] = set()
    rows = []
    for categories, row in (witness for part in found for witness in part):
        if not categories <= seen:
            seen |= categories
            rows.append(row)
    return rows


def fit_heads(problem: Problem, sides: Sequence[Side], keys: Sequence[Key]) -> Work[list[Saved]]:
    """Fit the heads of these candidates, each on the training side of its fold."""
    dataset, classes = problem.dataset, problem.census.classes
    size = int(np.clip(SAMPLE_BYTES / dataset.row_bytes, 1000, SAMPLE_ROWS))
    walk = problem.walk
    if problem.sampling == "mixed":
        walk = replace(walk, spread=max(walk.spread, SAMPLE_BLOCKS))
    else:
        # These read no block that the last rung does not.
        size = min(size, max(max(problem.stops), 1000))
    folds = sorted({fold for _, fold in keys})
    samples = {fold: draw(sides[fold], size, walk, 0) for fold in folds}
    cuts = make_cuts(dataset, classes, samples)
    pieces = extracts(dataset, cuts, problem.capacity)
    heads: dict[Key, Saved] = {}
    extra: dict[Key, list[Rows]] = {}

    def fit(group: Sequence[Key], isolated: bool) -> Work[None]:
        ((candidate, fold),) = (key,) = group
        params = problem.candidates[candidate]
        args = problem.shipped, params, key, pieces, samples[fold].size, extra.get(key, [])
        heads[key] = yield Job("fit_head", _fit, args, 3 * dataset.bytes_of(size))

    def condemn(key: Key, crash: Exception) -> None:
        heads[key] = Saved(*key, error=problem.explain_crash(key[0], crash))

    yield Spread(singling_out(fit, [key], condemn) for key in keys)
    unsure = [
        key
        for key in keys
        if heads[key].model
        and samples[key[1]].size < sides[key[1]].size
        and any(map(learns_categories, leading_steps(pickle.loads(heads[key].model))))
    ]
    for _ in range(MAX_PASSES):
        if not unsure:
            break
        cuts = make_cuts(dataset, classes, {fold: Whole(sides[fold]) for _, fold in unsure})
        shipped = {key: Shipped(heads[key].model) for key in unsure}
        parts = in_jobs(cuts, problem.capacity)
        jobs = (
            Job("categories", _find_witnesses, (shipped, p), dataset.reading_bytes) for p in parts
        )
        found = yield from run_all(jobs)
        new = {key: _first_witnesses(part[key] for part, _ in found) for key in unsure}
        extra |= {key: extra.get(key, []) + rows for key, rows in new.items()}
        yield Spread(singling_out(fit, [key], condemn) for key in unsure if new[key])
        failed = {key for _, part in found for key in part}
        unsure = [key for key in unsure if key in failed and new[key] and heads[key].model]
    return [heads[key] for key in keys]
