"""What is being searched: the part that workers need, and the part that stays on the client."""

import copy
import inspect
import pickle
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Number
from typing import Any, Protocol, TypeVar

import cloudpickle
import numpy as np
from sklearn.base import clone

from dask_halving.data.census import Census
from dask_halving.data.dataset import Dataset
from dask_halving.data.rows import Rows, private_copy
from dask_halving.data.samples import Sample, Walk, draw
from dask_halving.data.sides import Fold, Side
from dask_halving.policy.records import Outcome, Trial
from dask_halving.training import sharing
from dask_halving.training.foreign import inner_name, unwrap
from dask_halving.work import Capacity, Crashed, Shipped, Spread, Work

T = TypeVar("T")
Params = Mapping[str, Any]
ROW_RESOURCES = ("n_samples", "partial_fit")


@dataclass(frozen=True)
class Arguments:
    """The keyword arguments of a method."""

    constants: Params = field(default_factory=dict)
    per_row: Mapping[str, str] = field(default_factory=dict)
    """For each argument that is cut with the rows, its name in `Rows.params`."""

    def cut(self, rows: Rows) -> dict[str, Any]:
        return {argument: rows.params[name] for argument, name in self.per_row.items()}

    def copied_constants(self) -> dict[str, Any]:
        return {name: private_copy(value) for name, value in self.constants.items()}

    def of(self, rows: Rows) -> dict[str, Any]:
        return self.copied_constants() | self.cut(rows)


@dataclass(frozen=True)
class Metric:
    name: str
    scorer: Callable[..., Any] | None
    """None for the estimator's own `score`."""
    arguments: Arguments


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to know besides the rows and the candidates."""

    estimator: Any
    fit_arguments: Arguments
    metrics: Sequence[Metric]
    classes: Any
    train_scores: bool = False
    raises: bool = True
    fast: bool = True
    seed: int = 0

    def build(self, params: Params) -> Any:
        """The estimator that is trained for a candidate."""
        return unwrap(self.configure(params))

    def configure(self, params: Params) -> Any:
        copies = {name: clone(value, safe=False) for name, value in params.items()}
        # For small fits, cloning is a tenth of the time. Without nested objects a copy is as good.
        flat = all(isinstance(v, str | Number | None) for v in vars(self.estimator).values())
        return (copy.copy if flat else clone)(self.estimator).set_params(**copies)

    def explain(self, error: Exception) -> str:
        """The traceback of a candidate's failure, unless failures are to be raised."""
        if self.raises:
            raise error
        return "".join(traceback.format_exception(error))

    def ship(self) -> Shipped:
        """As bytes, so that each task unpacks a copy of its own."""
        return Shipped(cloudpickle.dumps(self))

    @staticmethod
    def unpack(shipped: bytes) -> "Recipe":
        return pickle.loads(shipped)


@dataclass(frozen=True)
class Saved:
    """A pickled model that is part of the way through its training."""

    candidate: int
    fold: int
    position: tuple[int, int, int] = (0, 0, 0)
    """The leg, window and batch that it trains on next."""
    model: bytes = b""
    seconds: float = 0.0
    error: str | None = None
    zeros: int = 0
    """The bytes that the pickle leaves out."""

    @property
    def loaded_bytes(self) -> int:
        return len(self.model) + self.zeros


class Ledger(Protocol):
    """Where training reports to."""

    def record(self, outcomes: Sequence[Outcome]) -> None: ...

    def advance(self, share: float) -> None:
        """Another share of the current rung, or of the refit, is done."""

    def save(self, shelf: str, models: Sequence[Saved]) -> None: ...

    def load(self, shelf: str, candidate: int, fold: int) -> Saved | None: ...


@dataclass(frozen=True)
class Problem:
    recipe: Recipe
    candidates: Sequence[Params]
    resource: str
    stops: Sequence[int]
    """The resources of each stage."""
    dataset: Dataset
    census: Census
    folds: Sequence[Fold]
    halves: bool
    """False for a plain search of one rung."""
    out_of_bag: bool
    pairwise: bool
    sampling: str
    batch_size: int | None
    capacity: Capacity

    @cached_property
    def shipped(self) -> Shipped:
        return self.recipe.ship()

    def explain_crash(self, candidate: int, crash: Exception) -> str:
        """A crash has no traceback that would show whose it is."""
        if self.recipe.raises:
            raise RuntimeError(f"{crash} The candidate is {dict(self.candidates[candidate])}.")
        return self.recipe.explain(crash)

    def raising(self) -> "Problem":
        """The same, with failures raised rather than recorded."""
        return replace(self, recipe=replace(self.recipe, raises=True))

    @cached_property
    def may_share(self) -> bool:
        """A quick look that spares most searches from building each candidate on the client."""
        values = (value for params in self.candidates for value in params.values())
        first = self.recipe.build(self.candidates[0])
        return sharing.may_share(first) or any(hasattr(value, "fit") for value in values)

    @cached_property
    def grows(self) -> bool:
        """Whether the resource is the size of an ensemble."""
        first = self.recipe.build(self.candidates[0])
        name = inner_name(self.recipe.estimator, self.resource)
        return self.recipe.fast and name not in ROW_RESOURCES and sharing.is_size(first, name)

    def params(self, trial: Trial) -> dict[str, Any]:
        resource = {} if self.resource in ROW_RESOURCES else {self.resource: trial.n_resources}
        return {**self.candidates[trial.candidate], **resource}

    @cached_property
    def walk(self) -> Walk:
        return Walk.over(self.dataset, self.census.clustered, self.sampling, self.recipe.seed)

    def sample(self, side: Side, size: int) -> Sample:
        """A sample for a fit in memory."""
        return draw(side, size, None if self.sampling == "mixed" else self.walk, self.recipe.seed)

    def pin_first(self, samples_by_stage: Iterable[Iterable[Sample]]) -> None:
        """Hold the blocks of as many early stages as the cache allows: later ones read them too."""
        dataset = self.dataset
        if dataset.in_memory:
            return
        hot = np.zeros(0, int)
        for samples in samples_by_stage:
            blocks = np.unique(np.concatenate([hot, *(sample.blocks for sample in samples)]))
            if dataset.bytes_of(dataset.lengths[blocks].sum()) > self.capacity.cache_bytes:
                break
            hot = blocks
        dataset.pin(hot.tolist(), self.capacity)


def one_of_each_kind(candidates: Iterable[Params]) -> list[Params]:
    """Candidates that differ only in their numbers are of one kind."""
    kinds: dict[Any, Params] = {}
    for params in candidates:
        kind = tuple((k, v if isinstance(v, str | bool) else type(v)) for k, v in params.items())
        kinds.setdefault(kind, params)
    return list(kinds.values())


def accepts(method: Callable[..., Any], argument: str, *, or_any: bool = False) -> bool:
    parameters = inspect.signature(method).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return argument in parameters or (or_any and takes_any)


def singling_out(
    run: Callable[[Sequence[T], bool], Work[None]],
    group: Sequence[T],
    condemn: Callable[[T, Exception], None],
    isolated: bool = False,
) -> Work[None]:
    """Run a group. If that kills its process, halve the group until the killer is alone."""
    try:
        yield from run(group, isolated)
    except Crashed as crash:
        if len(group) == 1:
            condemn(group[0], RuntimeError(str(crash)))
            return
        halves = group[: len(group) // 2], group[len(group) // 2 :]
        yield Spread(singling_out(run, half, condemn, isolated=True) for half in halves)
