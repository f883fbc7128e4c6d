"""The task that streams windows of rows through `partial_fit` for a group of models."""

import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import cloudpickle
import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.utils import get_tags

from dask_halving.data.cuts import Excerpt, Piece, pieces_of, pool
from dask_halving.data.rows import Rows
from dask_halving.data.sides import Pick
from dask_halving.data.stream import Window
from dask_halving.training import sweeps
from dask_halving.training.foreign import unwrap
from dask_halving.training.heads import apply_head, leading_steps, split_params
from dask_halving.training.pipelines import last_step
from dask_halving.training.problem import Params, Recipe, Saved, accepts
from dask_halving.work import WithByproduct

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
    set_aside: Mapping[int, Sequence[Pick]]
    """The test rows to keep from each block."""


@dataclass(frozen=True)
class Fed:
    models: list[Saved]
    windows: float
    """How far they got, with the share of a window that was begun."""
    read_seconds: float
    train_seconds: float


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
        self.features: dict[int, Any] = {}
        self.classes: Callable[[Any], dict[str, Any]] = cache(self._classes)

    def enrol(self, index: int) -> _Learner:
        saved, head = self.order.models[index], self.load_head(self.order.heads[index])
        pipeline = head or unwrap(self.recipe.estimator)
        team = self.teams.setdefault((saved.fold, id(head)), _Team(saved.fold, head, pipeline))
        if saved.model:
            learner = _Learner(saved, pickle.loads(saved.model))
        else:
            learner = _Learner(saved, last_step(self.recipe.build(self.order.params[index])))
        team.learners.append(learner)
        return learner

    def read(self, window: Window) -> tuple[Piece, dict[int, list[np.ndarray]], float]:
        start = time.perf_counter()

        def noting(piece: Piece, cut: Any) -> Piece:
            if picks := self.order.set_aside.get(cut.index):
                self.excerpts[cut.index] = Excerpt.of(piece.rows, cut.classes, picks)
            return piece

        if not window.cuts:
            return Piece(Rows([]), {}), {}, 0.0
        piece = pool(map(noting, pieces_of(window.cuts), window.cuts), window.most_rows)
        batches = {fold: window.batches(fold, mask) for fold, mask in piece.masks.items()}
        return piece, batches, time.perf_counter() - start

    def feed(self, rows: Rows, batches: Mapping[int, list[np.ndarray]], span: slice) -> None:
        for team in self.teams.values():
            learners = [learner for learner in team.learners if learner.error is None]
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
                if id(team.head) not in self.features:
                    self.features[id(team.head)] = apply_head(team.head, rows.X)
                ready = replace(rows, X=self.features[id(team.head)])
                self._train(learners, ready, batches, constants)
                return
            for batch in batches:
                ready = rows.take(batch)
                ready = replace(ready, X=apply_head(team.head, ready.X))
                self._train(learners, ready, [np.arange(len(batch))], constants)
        except Exception as error:
            for learner in learners:
                learner.error = learner.error or self.recipe.explain(error)

    def _classes(self, kind: Any) -> dict[str, Any]:
        known = self.recipe.classes
        if isinstance(known, list) and issubclass(kind, MLPClassifier):
            known = np.arange(len(known))  # Its classes of multi-label data are the columns.
        wanted = accepts(kind.partial_fit, "classes", or_any=True)
        return {"classes": known} if wanted and known is not None else {}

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


def _is_stateless(head: Any) -> bool:
    """Such a head is the same in every fold, so a window passes through it once for all."""
    steps = leading_steps(head)
    return all(hasattr(s, "__sklearn_tags__") and not get_tags(s).requires_fit for s in steps)


def _enrol_all(feeder: _Feeder, rows: Rows, batches: Any, at: int) -> list[_Learner]:
    """Feed every model batch `at`. The first shows how large models are, and so how many fit."""
    order = feeder.order
    learners = [feeder.enrol(0)]
    count = len(order.models)
    feeder.feed(rows, batches, slice(at, at + 1))
    if not order.models[0].model:
        count = min(count, order.model_bytes // len(cloudpickle.dumps(learners[0].model)))
    (first_team,) = feeder.teams.values()
    first_team.learners.clear()
    learners += [feeder.enrol(index) for index in range(1, count)]
    feeder.feed(rows, batches, slice(at, at + 1))
    first_team.learners.append(learners[0])
    return learners


def feed(shipped: bytes, order: Order) -> WithByproduct:
    """Train until the windows or the time run out."""
    feeder = _Feeder(Recipe.unpack(shipped), order)
    leg, window, at = order.models[0].position
    learners: list[_Learner] = []
    start = time.perf_counter()
    read_seconds = waited = progress = 0.0
    with ThreadPoolExecutor(1, "prefetch") as reader:
        ahead: Future[Any] | None = reader.submit(feeder.read, order.windows[0])
        done = 0
        while ahead is not None:
            began = time.perf_counter()
            piece, batches, took = ahead.result()
            read_seconds += took
            waited += time.perf_counter() - began
            # Judged by the windows so far, does the time allow for one after this?
            pace = (began - start) / done if done else 0.0
            more = done + 1 < len(order.windows) and pace * (done + 1) < order.seconds
            ahead = reader.submit(feeder.read, order.windows[done + 1]) if more else None
            feeder.features.clear()
            deadline = max(start + order.seconds, began + REREAD_RATIO * took)
            total = max(map(len, batches.values()), default=0)
            fed, began = 0, time.perf_counter()
            if not learners:
                learners = _enrol_all(feeder, piece.rows, batches, at)
                fed, at = 1, at + 1
            while at < total and (not fed or time.perf_counter() < deadline):
                now = time.perf_counter()
                step = max(int((deadline - now) * fed / max(now - began, 1e-9)), 1)
                feeder.feed(piece.rows, batches, slice(at, at + step))
                fed, at = fed + step, at + step
            progress += (min(at, total) - (at - fed)) / total if total else 1
            if at < total:
                break
            del piece
            window, at, done = window + 1, 0, done + 1
    saved = [_save(learner, (leg, window, at)) for learner in learners]
    fed_models = Fed(saved, progress, read_seconds, time.perf_counter() - start - waited)
    return WithByproduct(fed_models, feeder.excerpts)


def _save(learner: _Learner, position: tuple[int, int, int]) -> Saved:
    return replace(
        learner.saved,
        position=position,
        model=b"" if learner.error else cloudpickle.dumps(learner.model),
        seconds=learner.saved.seconds + learner.seconds,
        error=learner.error,
    )
