"""The tasks that fit a group of candidates on one fold, and score them."""

import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from distributed import get_worker

from dask_halving.data.cuts import Cut, Piece, parts_of
from dask_halving.data.rows import Rows, gather_rows, private_copy, take
from dask_halving.policy.records import Outcome
from dask_halving.training import sharing
from dask_halving.training.problem import Params, Recipe
from dask_halving.training.score_pass import Entrant, score_blocks
from dask_halving.training.scoring import Judge, Sheet, verdict
from dask_halving.work import WithByproduct


@dataclass(frozen=True)
class FoldRows:
    """Where a task finds the rows of its fold."""

    fold: int
    cuts: Sequence[Any]
    sizes: Mapping[str, int]
    """For "train", and for "test" unless this is the refit."""
    orders: Mapping[str, Any]
    cached: bool
    """Whether there is room to keep the rows. If not, they are read again for each use."""
    external: bool = False
    pairwise: bool = False


@dataclass
class _Loader:
    source: FoldRows
    kept: dict[str, Rows] = field(default_factory=dict)

    def _read(self, side: str) -> Rows:
        source = self.source
        rows = gather_rows(parts_of(source.cuts, (source.fold, side)), source.sizes[side])
        if source.orders.get(side) is not None:
            rows = rows.take(source.orders[side])
        if source.pairwise:
            ((_, mask),) = parts_of(source.cuts, (source.fold, "train"))
            order = source.orders.get("train")
            columns = np.flatnonzero(mask) if order is None else np.flatnonzero(mask)[order]
            square = np.asarray(rows.X) if isinstance(rows.X, list) else rows.X
            rows = Rows(take(square.T, columns).T, rows.y, rows.params)
        self.kept[side] = rows if source.cached else Rows(None, rows.y, rows.params).copy()
        return rows

    def shared(self, side: str) -> Rows:
        """For labels and weights, which must not be changed. X may be missing."""
        if side not in self.kept:
            self._read(side)
        return self.kept[side]

    def private(self, side: str) -> Rows:
        return self.shared(side).copy() if self.source.cached else self._read(side)

    def X(self, side: str) -> Any:
        return private_copy(self.shared(side).X) if self.source.cached else self._read(side).X


def _job(recipe: Recipe, loader: _Loader, sides: Sequence[str], grows: bool) -> sharing.Job:
    def train() -> Rows:
        rows = loader.private("train")
        return Rows(rows.X, rows.y, recipe.fit_arguments.of(rows))

    features = {side: partial(loader.X, side) for side in sides}
    return sharing.Job(train, features, recipe.seed, recipe.fast, grows)


def fit_and_score(
    shipped: bytes,
    source: FoldRows,
    stage: int,
    candidates: Mapping[int, Params],
    earlier: Sequence[sharing.Memo | None],
    grows: bool,
    out_of_bag: bool,
) -> WithByproduct:
    """The outcomes and the seconds that they took; and what a later rung can grow from."""
    start = time.perf_counter()
    recipe = Recipe.unpack(shipped)
    judge, loader, memo = Judge(recipe), _Loader(source), sharing.Memo()
    sides = ["test", "train"] if recipe.train_scores else ["test"]
    numbers = list(candidates)
    estimators = [recipe.build(params) for params in candidates.values()]
    if source.external:
        (number,), (estimator,) = numbers, estimators
        outcome = _fit_and_score_externally(recipe, source, sides, stage, number, estimator)
        return WithByproduct(([outcome], time.perf_counter() - start), memo)
    job = _job(recipe, loader, sides[out_of_bag:], grows)
    outcomes = []
    for fitted in sharing.fit_group(estimators, job, [m for m in earlier if m is not None], memo):
        key = stage, numbers[fitted.index], source.fold
        if fitted.error is not None:
            error = recipe.explain(fitted.error)
            outcomes.append(Outcome(*key, fit_time=fitted.seconds, fit_error=error))
            continue
        sheets = {
            side: _score(judge, loader, fitted, side, out_of_bag and side == "test")
            for side in sides
        }
        outcomes.append(Outcome(*key, fit_time=fitted.seconds, **verdict(sheets)))
    return WithByproduct((outcomes, time.perf_counter() - start), memo)


def _score(
    judge: Judge, loader: _Loader, fitted: sharing.Fitted, side: str, out_of_bag: bool
) -> Sheet:
    sheet = judge.sheet(fitted.model)
    respond: Any
    if out_of_bag:
        start = time.perf_counter()
        scored, respond = sharing.out_of_bag(fitted, loader.X("train"))
        rows = loader.shared("train")
        rows = Rows(None, rows.y, rows.params).where(scored)
        sheet.seconds = time.perf_counter() - start
    else:
        rows, respond = loader.shared(side), lambda method: fitted.respond(method, side)
    sheet.add_whole(judge.recipe, sheet.rules, rows, respond, fitted.model, partial(loader.X, side))
    return sheet


def _fit_externally(recipe: Recipe, source: FoldRows, estimator: Any) -> Any:
    def blocks() -> Iterator[Rows]:
        for rows, mask in parts_of(source.cuts, (source.fold, "train")):
            if mask.any():
                chosen = rows.where(mask)
                yield Rows(chosen.X, chosen.y, recipe.fit_arguments.cut(chosen))

    try:
        scratch = get_worker().local_directory
    except ValueError:
        scratch = tempfile.gettempdir()
    constants = recipe.fit_arguments.copied_constants()
    return sharing.fit_externally(
        estimator, blocks, source.sizes["train"], constants, recipe.classes, scratch, recipe.seed
    )


def _fit_and_score_externally(
    recipe: Recipe, source: FoldRows, sides: list[str], stage: int, candidate: int, estimator: Any
) -> Outcome:
    start = time.perf_counter()
    try:
        model = _fit_externally(recipe, source, estimator)
    except Exception as error:
        return Outcome(stage, candidate, source.fold, fit_error=recipe.explain(error))
    seconds = time.perf_counter() - start
    sizes = {(source.fold, side): source.sizes[side] for side in sides}
    cuts: Sequence[Cut | Piece] = source.cuts
    (sheets,) = score_blocks(recipe, [Entrant(source.fold, model)], cuts, sizes)
    return Outcome(stage, candidate, source.fold, fit_time=seconds, **verdict(sheets))


def fit_final(shipped: bytes, source: FoldRows, params: Params) -> tuple[Any, float]:
    recipe = Recipe.unpack(shipped)
    start = time.perf_counter()
    if source.external:
        return _fit_externally(recipe, source, recipe.build(params)), time.perf_counter() - start
    (fitted,) = sharing.fit_group([recipe.build(params)], _job(recipe, _Loader(source), [], False))
    if fitted.error is not None:
        raise fitted.error
    return fitted.model, time.perf_counter() - start
