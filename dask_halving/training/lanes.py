"""Moving models along a stream in lanes: groups of models that share each read.

Between tasks the models rest on the client. So a lost worker costs one short task, lanes can be
regrouped at any time, and a checkpoint needs no file system that the workers see.
"""

import math
import pickle
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import cloudpickle

from dask_halving.data.cuts import READERS
from dask_halving.data.sides import Side
from dask_halving.data.stream import Leg, Stream
from dask_halving.training.feeding import Fed, Order, feed
from dask_halving.training.foreign import unwrap
from dask_halving.training.head_fitting import Key, fit_heads
from dask_halving.training.heads import leading_steps, with_head
from dask_halving.training.pipelines import is_pipeline
from dask_halving.training.problem import Ledger, Problem, Saved, singling_out
from dask_halving.work import MB, Job, Kept, Shipped, Spread, Work, in_parts

TRANSFER_BYTES_PER_SECOND = 20 * MB
"""A task trains for a second per this much of models, so that moving them costs little."""
WORTH_A_READ = 2.0
"""Another lane reads the rows again, which pays if training takes this many times as long."""
WORTH_COMPILING = 4_000_000
"""The rows fed to all models together, from which a compiled sweep repays loading it."""


def _loaded_bytes(models: Iterable[Saved]) -> int:
    return sum(saved.loaded_bytes for saved in models)


class Lanes:
    def __init__(
        self, problem: Problem, sides: Sequence[Side], stops: Sequence[int], shelf: str
    ) -> None:
        self.problem, self.shelf = problem, shelf
        self.stream = Stream(
            problem.dataset, sides, stops, problem.sampling, problem.batch_size, problem.recipe.seed
        )
        self.models: dict[Key, Saved] = {}
        self.heads: dict[Key, Shipped] = {}
        self.head_errors: dict[Key, str] = {}
        self.set_aside: Mapping[Any, Side] = {}
        """Sides whose rows are kept from each block that is read."""
        self.excerpts: dict[int, Kept] = {}
        self._claimed: set[int] = set()
        self._read_seconds, self._train_seconds = 1.0, math.inf
        """For a row, and a row and model, as last measured."""
        self._running = 0
        self._owners: dict[bytes, int] = {}
        self._owner: dict[int, int | None] = {}

    @cached_property
    def compiled(self) -> bool:
        problem = self.problem
        first_rung = len(problem.candidates) * len(problem.folds) * problem.stops[0]
        width = max(problem.dataset.row_bytes / 400, 1)
        rows = max(first_rung * len(problem.stops), self.stream.points[-1]) * width
        return problem.recipe.fast and rows >= WORTH_COMPILING

    def head(self, key: Key) -> Shipped | None:
        owner = self._owner_of(key[0])
        return None if owner is None else self.heads[owner, key[1]]

    def _owner_of(self, candidate: int) -> int | None:
        """The first candidate with the same leading steps, or None if it has none."""
        problem = self.problem
        if not is_pipeline(unwrap(problem.recipe.estimator)):
            return None
        for index in range(len(self._owner), candidate + 1):
            steps = leading_steps(problem.recipe.build(problem.candidates[index]))
            setting = cloudpickle.dumps(steps) if problem.recipe.fast else str(index).encode()
            self._owner[index] = self._owners.setdefault(setting, index) if steps else None
        return self._owner[candidate]

    def estimator(self, key: Key) -> Any:
        """The trained model, in its pipeline."""
        head = self.head(key)
        whole = self.problem.recipe.build(self.problem.candidates[key[0]])
        model = pickle.loads(self.models[key].model)
        return with_head(pickle.loads(head.value) if head else whole, model)

    def enter(self, keys: Collection[Key], ledger: Ledger) -> Work[None]:
        """Make these the models in training: carried on, restored or new."""
        self.models = {
            key: self.models.get(key) or ledger.load(self.shelf, *key) or Saved(*key)
            for key in keys
        }
        owners = {key: (o, key[1]) for key in keys if (o := self._owner_of(key[0])) is not None}
        new = sorted(set(owners.values()) - self.heads.keys())
        heads = [head for key in new if (head := ledger.load(f"{self.shelf}-heads", *key))]
        if unfitted := sorted(set(new) - {(head.candidate, head.fold) for head in heads}):
            fitted = yield from fit_heads(self.problem, self.stream.sides, unfitted)
            ledger.save(f"{self.shelf}-heads", fitted)
            heads += fitted
            # What trained behind a head that was lost cannot carry on behind a new one.
            self.models |= {key: Saved(*key) for key in owners if owners[key] in unfitted}
        for head in heads:
            self.heads[head.candidate, head.fold] = Shipped(head.model)
            if head.error:
                self.head_errors[head.candidate, head.fold] = head.error
        for key, owner in owners.items():
            if owner in self.head_errors:
                self.models[key] = Saved(*key, error=self.head_errors[owner])

    def advance(self, stop: int, ledger: Ledger, share: float, name: str) -> Work[None]:
        """Train every model up to `stop` rows, which makes up `share` of the rung."""
        points = self.stream.points
        live = [saved for saved in self.models.values() if saved.error is None]
        to_go = sum(stop - points[saved.position[0]] for saved in live)
        for index in range(points.index(stop)):
            waiting = [s for s in self.models.values() if not s.error and s.position[0] == index]
            if waiting:
                leg = self.stream.leg(index)
                per_window = share * (leg.stop - leg.start) / to_go / len(leg.windows)
                lane = partial(self._lane, leg, ledger, per_window, name)
                yield Spread(self._guarded(lane, ledger, keys) for keys in self._form(waiting, leg))

    def _form(self, waiting: Sequence[Saved], leg: Leg) -> Iterable[Sequence[Key]]:
        def company(saved: Saved) -> Any:
            return saved.position, None if leg.shared else saved.fold

        def place(saved: Saved) -> Any:
            return company(saved), saved.fold, self._owner_of(saved.candidate) or 0

        worthwhile = min(
            len(waiting) * self._train_seconds / self._read_seconds / WORTH_A_READ * 2, len(waiting)
        )
        lanes = min(self.problem.capacity.slots, max(int(worthwhile), 1))
        for _, group in groupby(sorted(waiting, key=place), company):
            keys = [(saved.candidate, saved.fold) for saved in group]
            yield from in_parts(keys, round(lanes * len(keys) / len(waiting)))

    def _guarded(self, lane: Any, ledger: Ledger, keys: Sequence[Key]) -> Work[None]:
        def condemn(key: Key, crash: Exception) -> None:
            self._keep([Saved(*key, error=self.problem.explain_crash(key[0], crash))], ledger)

        return singling_out(lane, keys, condemn)

    def _keep(self, models: Sequence[Saved], ledger: Ledger) -> None:
        self.models |= {(saved.candidate, saved.fold): saved for saved in models}
        ledger.save(self.shelf, models)

    def _lane(
        self,
        leg: Leg,
        ledger: Ledger,
        per_window: float,
        name: str,
        keys: Sequence[Key],
        isolated: bool,
    ) -> Work[None]:
        lane = partial(self._lane, leg, ledger, per_window, name)
        index = self.stream.points.index(leg.start)
        measured = False
        while models := self._on_leg(index, keys):
            keys = [(saved.candidate, saved.fold) for saved in models]
            if parts := self._regroup(keys, measured):
                yield Spread(self._guarded(lane, ledger, part) for part in parts)
                return
            fed = yield from self._feed(name, self._order(models, leg), isolated)
            if fed.models[0].position[1] == len(leg.windows):
                fed.models[:] = [replace(s, position=(index + 1, 0, 0)) for s in fed.models]
            self._keep(fed.models, ledger)
            ledger.advance(per_window * fed.windows * len(fed.models))
            measured, isolated = True, False

    def _on_leg(self, index: int, keys: Iterable[Key]) -> list[Saved]:
        models = (self.models[key] for key in keys)
        return [saved for saved in models if saved.error is None and saved.position[0] == index]

    def _feed(self, name: str, order: Order, isolated: bool) -> Work[Fed]:
        """Run one task, and note its pace and the rows that it set aside."""
        rows = max(window.most_rows for window in order.windows)
        memory = self._working_bytes(rows, order.ahead) + 3 * _loaded_bytes(order.models)
        memory = min(memory, self.problem.capacity.most_memory)
        kept = Kept() if order.set_aside else None
        self._running += 1
        try:
            args = self.problem.shipped, order
            fed = yield Job(name, feed, args, memory, kept, isolated, streams=True)
        finally:
            self._running -= 1
        if kept:
            _, reached, batch = fed.models[0].position
            read = order.windows[: reached - order.models[0].position[1] + bool(batch)]
            blocks = {cut.index for window in read for cut in window.cuts}
            self.excerpts |= dict.fromkeys(blocks & order.set_aside.keys(), kept)
        self._claimed -= order.set_aside.keys() - self.excerpts.keys()
        self._read_seconds = max(fed.read_seconds, 1e-6) / max(rows, 1)
        self._train_seconds = fed.train_seconds / len(fed.models) / max(rows, 1)
        return fed

    def _working_bytes(self, window_rows: int, ahead: int) -> int:
        """The window, the blocks read in advance, and the buffers of those being decoded."""
        dataset = self.problem.dataset
        blocks = min(ahead + 4 * min(ahead, READERS), len(dataset.blocks)) * (not dataset.in_memory)
        return dataset.bytes_of(window_rows) + blocks * dataset.block_bytes

    def _regroup(self, keys: Sequence[Key], measured: bool) -> list[Sequence[Key]]:
        """Smaller lanes, if these models are at different places, too large, or could be faster."""
        capacity = self.problem.capacity
        by_position: dict[Any, list[Key]] = {}
        for key in keys:
            by_position.setdefault(self.models[key].position, []).append(key)
        if len(by_position) > 1:
            return [*by_position.values()]
        too_large = _loaded_bytes(self.models[key] for key in keys) > capacity.cache_bytes
        faster = measured and len(keys) * self._train_seconds / self._read_seconds > WORTH_A_READ
        room = self._running + 1 < capacity.slots
        capacity.wants_more = faster and len(keys) > 1 and not room
        return in_parts(keys, 2) if len(keys) > 1 and (too_large or (faster and room)) else []

    def _order(self, models: Sequence[Saved], leg: Leg) -> Order:
        problem, stream = self.problem, self.stream
        moved = sum(len(saved.model) for saved in models)
        seconds = max(problem.capacity.task_seconds, moved / TRANSFER_BYTES_PER_SECOND)
        pace = stream.window_rows * (self._read_seconds + len(models) * self._train_seconds)
        indices = range(models[0].position[1], len(leg.windows))[: max(round(seconds / pace), 1)]
        folds = sorted({saved.fold for saved in models})
        windows = [stream.window(leg, index, folds) for index in indices]
        blocks = {cut.index for window in windows for cut in window.cuts} - self._claimed
        sides = self.set_aside.items()
        set_aside = {b: {name: side.pick(b) for name, side in sides} for b in blocks if sides}
        self._claimed |= set_aside.keys()
        room = problem.capacity.least_memory / 2
        ahead = (
            stream.window_blocks
            if self._working_bytes(stream.window_rows, stream.window_blocks) < room
            else 1
        )
        return Order(
            models,
            [{} if saved.model else problem.candidates[saved.candidate] for saved in models],
            [self.head((saved.candidate, saved.fold)) for saved in models],
            windows,
            seconds,
            problem.capacity.cache_bytes,
            self.compiled,
            ahead,
            set_aside,
        )
