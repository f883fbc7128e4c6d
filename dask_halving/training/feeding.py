"""The task that streams windows of rows through `partial_fit` for a group of models."""

import math
import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice
from typing import Any

import cloudpickle
import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.utils import get_tags

from dask_halving.data.cuts import Cut, Excerpt, Piece, pool, prefetched
from dask_halving.data.rows import Rows
from dask_halving.data.sides import Pick
from dask_halving.data.stream import Window
from dask_halving.training import sweeps
from dask_halving.training.foreign import unwrap
from dask_halving.training.heads import apply_head, leading_steps, split_params
from dask_halving.training.pickles import without_zeros
from dask_halving.training.pipelines import last_step
from dask_halving.training.problem import Params, Recipe, Saved, accepts
from dask_halving.work import WithByproduct

Batches = Mapping[int, list[np.ndarray]]
"""The row positions of each fold's batches."""
PATIENCE = 1.5
"""A task gives up the rest of its windows after this many times the planned duration."""
REREAD_RATIO = 100
"""A task stops within a window only after training this many times as long as reading took."""


@dataclass(frozen=True)
class Order:
    """What a task is to do. Its models are all at the same position of the stream."""

    models: Sequence[Saved]
    params: Sequence[Params]
    heads: Sequence[Any]
    windows: Sequence[Window]
    seconds: float
    model_bytes: int
    """Models that have not been trained yet are left for another task beyond this size."""
    compiled: bool
    ahead: int
    """How many blocks to read in advance."""
    set_aside: Mapping[int, Mapping[Any, Pick]]
    """The test rows to keep from each block."""


@dataclass(frozen=True)
class Fed:
    models: list[Saved]
    windows: float
    """How far they got, with the share of a window that was begun."""
    read_seconds: float
    train_seconds: float
    """Both for one window."""


@dataclass
class _Learner:
    saved: Saved
    model: Any = None
    seconds: float = 0.0
    error: str | None = None


@dataclass
class _Team:
    """Models that are fed the very same batches: those of one fold behind one head."""

    fold: int
    head: Any
    pipeline: Any
    learners: list[_Learner] = field(default_factory=list)


class _Feeder:
    def __init__(self, recipe: Recipe, order: Order) -> None:
        self.recipe, self.order = recipe, order
        self.excerpts: dict[int, Excerpt] = {}
        self.load_head = cache(lambda head: head and pickle.loads(head))
        self.teams: dict[tuple[int, int], _Team] = {}
        self.learners: list[_Learner] = []
        self.ready: dict[int, Rows] = {}
        """The current window behind each stateless head."""
        self.read_times: list[float] = []
        self.batch_seconds = math.inf
        self.classes: Callable[[Any], dict[str, Any]] = cache(partial(_classes, recipe))

    def enrol(self, index: int) -> _Learner:
        saved, head = self.order.models[index], self.load_head(self.order.heads[index])
        pipeline = head or unwrap(self.recipe.estimator)
        team = self.teams.setdefault((saved.fold, id(head)), _Team(saved.fold, head, pipeline))
        if saved.model:
            learner = _Learner(saved, pickle.loads(saved.model))
        else:
            learner = _Learner(saved, last_step(self.recipe.build(self.order.params[index])))
        team.learners.append(learner)
        self.learners.append(learner)
        return learner

    def load(self, cut: Cut) -> Piece:
        start = time.perf_counter()
        piece = cut.load()
        if picks := self.order.set_aside.get(cut.index):
            self.excerpts[cut.index] = Excerpt.of(piece.rows, cut.classes, picks)
        self.read_times.append(time.perf_counter() - start)
        return piece

    def feed(self, rows: Rows, batches: Batches, span: slice, but: _Learner | None = None) -> None:
        for team in self.teams.values():
            learners = [each for each in team.learners if each.error is None and each is not but]
            own = batches.get(team.fold, [])[span]
            if not (learners and own):
                continue
            start = time.perf_counter()
            before = sum(learner.seconds for learner in learners)
            self._feed_team(team, learners, rows, own)
            shared = time.perf_counter() - start - sum(each.seconds for each in learners) + before
            for learner in learners:
                learner.seconds += shared / len(learners)

    def _feed_team(
        self, team: _Team, learners: list[_Learner], rows: Rows, batches: list[np.ndarray]
    ) -> None:
        arguments = self.recipe.fit_arguments
        try:
            constants = split_params(team.pipeline, arguments.constants)[-1]
            rows = Rows(rows.X, rows.y, split_params(team.pipeline, arguments.cut(rows))[-1])
            if team.head is None or _is_stateless(team.head):
                if id(team.head) not in self.ready:
                    self.ready[id(team.head)] = replace(rows, X=apply_head(team.head, rows.X))
                self._train(learners, self.ready[id(team.head)], batches, constants)
                return
            for batch in batches:
                ready = rows.take(batch)
                ready = replace(ready, X=apply_head(team.head, ready.X))
                self._train(learners, ready, [np.arange(len(batch))], constants)
        except Exception as error:
            for learner in learners:
                learner.error = learner.error or self.recipe.explain(error)

    def _train(
        self, learners: list[_Learner], rows: Rows, batches: list[np.ndarray], constants: Params
    ) -> None:
        learners = [learner for learner in learners if learner.error is None]
        swept: dict[int, Exception | None] = {}
        if self.order.compiled:
            classes = {} if self.recipe.classes is None else {"classes": self.recipe.classes}
            models = [learner.model for learner in learners]
            swept = sweeps.train(models, rows, batches, {**classes, **constants})
        for at, failure in swept.items():
            learners[at].error = None if failure is None else self.recipe.explain(failure)
        plain = [learner for at, learner in enumerate(learners) if at not in swept]
        for batch in batches if plain else ():
            chosen = rows.take(batch)
            for learner in (learner for learner in plain if learner.error is None):
                self._call(learner, chosen if learner is plain[-1] else chosen.copy(), constants)

    def _call(self, learner: _Learner, rows: Rows, constants: Params) -> None:
        start = time.perf_counter()
        data = (rows.X,) if rows.y is None else (rows.X, rows.y)
        fixed = Rows(None, None, {**self.classes(type(learner.model)), **constants}).copy()
        try:
            learner.model.partial_fit(*data, **fixed.params, **rows.params)
        except Exception as error:
            learner.error = self.recipe.explain(error)
        learner.seconds += time.perf_counter() - start


def _classes(recipe: Recipe, kind: Any) -> dict[str, Any]:
    known = recipe.classes
    if isinstance(known, list) and issubclass(kind, MLPClassifier):
        known = np.arange(len(known))  # Its classes of multi-label data are the columns.
    wanted = accepts(kind.partial_fit, "classes", or_any=True)
    return {"classes": known} if wanted and known is not None else {}


def _is_stateless(head: Any) -> bool:
    """Such a head is the same in every fold, so a window passes through it once for all."""
    steps = leading_steps(head)
    return all(hasattr(s, "__sklearn_tags__") and not get_tags(s).requires_fit for s in steps)


def _enrol_all(feeder: _Feeder, rows: Rows, batches: Batches, at: int) -> int:
    """Enrol the models, and return how many batches that fed them.

    New models are of unknown size, so the first goes ahead by a batch to show how many fit.
    """
    order = feeder.order
    first = feeder.enrol(0)
    count, new = len(order.models), not order.models[0].model
    if new:
        feeder.feed(rows, batches, slice(at, at + 1))
        count = min(count, order.model_bytes // len(cloudpickle.dumps(first.model)))
    for index in range(1, count):
        feeder.enrol(index)
    if new:
        feeder.feed(rows, batches, slice(at, at + 1), but=first)
    return int(new)


def _feed_window(feeder: _Feeder, rows: Rows, batches: Batches, at: int, deadline: float) -> int:
    """Feed batches from `at` on, in as few calls as the deadline allows. Returns the next one."""
    began, total = time.perf_counter(), max(map(len, batches.values()), default=0)
    fed = 0 if feeder.learners else _enrol_all(feeder, rows, batches, at)
    while at + fed < total and not (fed and time.perf_counter() > deadline):
        now = time.perf_counter()
        pace = (now - began) / fed if fed else feeder.batch_seconds
        step = min(max(int((deadline - now) / pace), 1), total - at - fed)
        feeder.feed(rows, batches, slice(at + fed, at + fed + step))
        fed += step
    feeder.batch_seconds = (time.perf_counter() - began) / fed if fed else feeder.batch_seconds
    feeder.ready.clear()
    return at + fed


def feed(shipped: bytes, order: Order) -> WithByproduct:
    """Train until the windows or the time run out."""
    feeder = _Feeder(Recipe.unpack(shipped), order)
    leg, index, at = order.models[0].position
    give_up = time.perf_counter() + PATIENCE * order.seconds
    train_seconds = progress = 0.0
    cuts = [cut for window in order.windows for cut in window.cuts]
    with closing(prefetched(feeder.load, cuts, order.ahead)) as pieces:
        for window in order.windows:
            count = len(window.cuts)
            piece = pool(islice(pieces, count), window.most_rows) if count else Piece(Rows([]), {})
            batches = {fold: window.batches(fold, mask) for fold, mask in piece.masks.items()}
            began, total = time.perf_counter(), max(map(len, batches.values()), default=0)
            deadline = max(give_up, began + REREAD_RATIO * sum(feeder.read_times[-count:]))
            before, at = at, _feed_window(feeder, piece.rows, batches, at, deadline)
            del piece
            train_seconds += time.perf_counter() - began
            progress += (min(at, total) - before) / total if total else 1
            if at < total:
                break
            index, at = index + 1, 0
            if time.perf_counter() > give_up:
                break
    saved = [_save(learner, (leg, index, at)) for learner in feeder.learners]
    read_seconds = sum(feeder.read_times) / max(len(feeder.read_times), 1) * len(cuts)
    fed = Fed(saved, progress, read_seconds / len(order.windows), train_seconds / progress)
    return WithByproduct(fed, feeder.excerpts)


def _save(learner: _Learner, position: tuple[int, int, int]) -> Saved:
    model, zeros = (b"", 0) if learner.error else without_zeros(learner.model)
    return replace(
        learner.saved,
        position=position,
        model=model,
        zeros=zeros,
        seconds=learner.saved.seconds + learner.seconds,
        error=learner.error,
    )
