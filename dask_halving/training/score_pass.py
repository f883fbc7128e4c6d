"""Scoring fitted models in one pass over the blocks, without gathering X."""

import math
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from dask_halving.data.cuts import Cut, Piece, make_cuts, parts_of, pieces_of
from dask_halving.data.dataset import Dataset
from dask_halving.data.rows import Rows, gather_rows, private_copy
from dask_halving.data.samples import Sample
from dask_halving.training import sweeps
from dask_halving.training.heads import apply_head, with_head
from dask_halving.training.problem import Problem, Recipe
from dask_halving.training.scoring import Judge, Sheet
from dask_halving.work import MB, Capacity, Job, Shipped, Work, in_parts, run_all

CHUNK_BYTES = 8 * MB
Name = tuple[int, str]
"""A sample: the fold, and "test" or "train"."""
Sheets = dict[str, Sheet]


@dataclass(frozen=True)
class Entrant:
    fold: int
    model: Any
    head: Any = None
    """The fitted leading steps of its pipeline. Entrants that share them hold the same object."""
    loaded_bytes: int = 0
    """Of a pickle that grows when it is loaded."""


def score_blocks(
    recipe: Recipe,
    entrants: Sequence[Entrant],
    cuts: Sequence[Cut | Piece],
    sizes: Mapping[Name, int],
    close: bool = True,
) -> list[Sheets]:
    judge = Judge(recipe)
    models = [with_head(entrant.head, entrant.model) for entrant in entrants]
    sheets = [
        {side: judge.sheet(model) for fold, side in sizes if fold == entrant.fold}
        for entrant, model in zip(entrants, models, strict=True)
    ]
    teams: dict[int, dict[int, list[int]]] = {}
    for index, entrant in enumerate(entrants):
        teams.setdefault(entrant.fold, {}).setdefault(id(entrant.head), []).append(index)
    streams = any(not rule.needs_all_of_X for model in models for rule in judge.rules(model))
    for (fold, side), rows in _chunks(cuts if streams else [], [n for n in sizes if n[0] in teams]):
        for team in teams[fold].values():
            respond = _responder(recipe, [entrants[index] for index in team], rows.X)
            for at, index in enumerate(team):
                sheets[index][side].add_block(recipe, rows, partial(respond, at), models[index])
    for (fold, side), size in sizes.items():
        gathered = cache(partial(_gather, cuts, (fold, side), size))
        for index in (index for team in teams.get(fold, {}).values() for index in team):
            sheet = sheets[index][side]
            if rules := [rule for rule in sheet.rules if rule.needs_all_of_X]:
                rows = gathered()
                sheet.add_whole(
                    recipe, rules, rows, str, models[index], partial(private_copy, rows.X)
                )
            if close:
                sheet.close(recipe)
    return sheets


def _gather(cuts: Sequence[Cut | Piece], name: Name, size: int) -> Rows:
    return gather_rows(parts_of(cuts, name), size)


def _chunks(cuts: Sequence[Cut | Piece], names: Sequence[Name]) -> Iterator[tuple[Name, Rows]]:
    for piece in pieces_of(cuts):
        step = max(CHUNK_BYTES * len(piece.rows) // max(piece.rows.__sizeof__(), 1), 1000)
        for name, mask in piece.masks.items():
            rows = np.flatnonzero(mask & (name in names))
            for start in range(0, len(rows), step):
                yield name, piece.rows.take(rows[start : start + step])


def _responder(recipe: Recipe, team: Sequence[Entrant], X: Any) -> Callable[[int, str], Any]:
    """The responses of models that share their leading steps, which are applied once."""
    features = cache(lambda: apply_head(team[0].head, X))

    @cache
    def together(method: str) -> dict[int, Any]:
        models = [entrant.model for entrant in team]
        return sweeps.respond(models, method, features()) if recipe.fast else {}

    def respond(at: int, method: str) -> Any:
        if at in together(method):
            return together(method)[at]
        return getattr(team[at].model, method)(private_copy(features()))

    return respond


def _score_pickles(
    recipe: bytes,
    models: Sequence[tuple[int, bytes]],
    heads: Sequence[bytes | None],
    cuts: Sequence[Cut],
    sizes: Mapping[Name, int],
    close: bool,
) -> list[Sheets]:
    load_head = cache(lambda head: head and pickle.loads(head))
    entrants = [
        Entrant(fold, pickle.loads(model), load_head(head))
        for (fold, model), head in zip(models, heads, strict=True)
    ]
    return score_blocks(Recipe.unpack(recipe), entrants, cuts, sizes, close)


def gathered_bytes(
    recipe: Recipe, examples: Sequence[Any], dataset: Dataset, n_rows: int
) -> tuple[int, int]:
    """What scoring these rows must hold: once for all models, and once for each."""
    judge = Judge(recipe)
    rules = [rule for model in examples for rule in judge.rules(model)]
    width = len(recipe.classes) if isinstance(recipe.classes, np.ndarray) else 1
    gathered = {rule.metric.name: rule.method for rule in rules if rule.method and not rule.reducer}
    columns = sum(2 + (1 if method == "predict" else width) for method in gathered.values())
    whole = 2 * dataset.bytes_of(n_rows) * any(rule.needs_all_of_X for rule in rules)
    # Sorting the predictions for a ranking metric takes a few more copies, one model at a time.
    return whole + 2 * 8 * columns * n_rows, 8 * columns * n_rows


@dataclass(frozen=True)
class ScorePass:
    """Plans the jobs that score pickled models."""

    name: str
    recipe: Recipe
    dataset: Dataset
    capacity: Capacity
    cuts: Sequence[Cut]
    sizes: Mapping[Name, int]

    @classmethod
    def over(cls, problem: Problem, stage: int, samples: Mapping[Name, Sample]) -> "ScorePass":
        return cls(
            f"score_rung{stage}",
            problem.recipe,
            problem.dataset,
            problem.capacity,
            make_cuts(problem.dataset, problem.census.classes, samples),
            {name: sample.size for name, sample in samples.items()},
        )

    def run(
        self, entrants: Sequence[Entrant], examples: Sequence[Any], isolated: bool = False
    ) -> Work[list[Sheets]]:
        """Here an entrant's model is a pickle, and its head a shipped pickle."""
        capacity, shipped = self.capacity, self.recipe.ship()
        most_rows = max(sum(n for (f, _), n in self.sizes.items() if f == e) for e, _ in self.sizes)
        once, each = gathered_bytes(self.recipe, examples, self.dataset, most_rows)
        each += 2 * max(entrant.loaded_bytes or len(entrant.model) for entrant in entrants)
        fit_together = max((capacity.least_memory // 2 - once) // each, 1)
        # Sums add up from any split of the blocks. What is gathered needs all blocks in one job.
        parts = in_parts(self.cuts, 1 if once else max(capacity.slots, len(self.cuts) // 64))
        count = max(math.ceil(len(entrants) / fit_together), capacity.slots // len(parts))
        groups = in_parts(entrants, count)

        def jobs() -> Iterator[Job]:
            for group in groups:
                models = Shipped([(entrant.fold, entrant.model) for entrant in group])
                heads = [entrant.head for entrant in group]
                folds = {entrant.fold for entrant in group}
                for part in parts:
                    cuts = [cut for cut in part if any(fold in folds for fold, _ in cut.picks)]
                    args = shipped, models, heads, cuts, self.sizes, len(parts) == 1
                    memory = once + each * len(group) + self.dataset.reading_bytes
                    yield Job(
                        self.name, _score_pickles, args, memory, isolated=isolated, streams=True
                    )

        results = yield from run_all(jobs())
        sheets = []
        for start in range(0, len(results), len(parts)):
            for first, *later in zip(*results[start : start + len(parts)], strict=True):
                for side, sheet in first.items() if later else ():
                    for part in later:
                        sheet.merge(part[side])
                    sheet.close(self.recipe)
                sheets.append(first)
        return sheets
