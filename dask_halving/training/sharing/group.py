"""Walking a group of candidates as a tree of leading steps, depth first."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from time import perf_counter
from typing import Any

from sklearn.base import is_classifier

from ..pipelines import is_pipeline
from .candidates import Candidate
from .families import kin_of
from .job import Fitted, Job, failure
from .keys import grouped
from .last_steps import LastSteps
from .memo import Memo
from .stages import Stage, Transformed
from .stopping import cut_stage


def sharing_keys(estimator: Any) -> tuple[Hashable | None, Hashable | None]:
    """(loose, tight): equal `loose` share preparation, and equal `tight` are one fit."""
    if not may_share(estimator):
        return None, None
    candidate = Candidate(0, estimator)
    steps = tuple(step.key for step in candidate.steps)
    tight = None
    if candidate.ensemble_key is not None and None not in steps:
        tight = steps, candidate.ensemble_key
    return (steps[0] if steps else candidate.bins_key or tight), tight


def fit_group(
    estimators: Sequence[Any], job: Job, earlier: Sequence[Memo] = (), memo: Memo | None = None
) -> Iterator[Fitted]:
    """Fit private, unfitted estimators on one fold, each as if alone, in any order.

    `earlier` holds memos of the same fold, which are only read. `memo` is filled if `job.grows`.
    """
    candidates = []
    for index, estimator in enumerate(estimators):
        if not may_share(estimator):
            yield _fit_plainly(index, estimator, job)
        else:
            candidates.append(Candidate(index, estimator))

    first_steps = Counter(c.steps[0].key for c in candidates if c.steps and job.fast)
    first_steps[None] = 0
    stepwise = []
    for c in candidates:
        if c.kin or (c.steps and first_steps[c.steps[0].key] > 1):
            stepwise.append(c)
        else:
            yield _fit_plainly(c.index, c.estimator, job)

    for group in grouped(stepwise, lambda c: job.fast or None):
        yield from _Walk(job, earlier, memo if job.grows else None).start(group)


def may_share(estimator: Any) -> bool:
    return is_pipeline(estimator) or kin_of(estimator) is not None


def _fit_plainly(index: int, estimator: Any, job: Job) -> Fitted:
    rows = job.train()
    start = perf_counter()
    try:
        if rows.y is None:
            estimator.fit(rows.X, **rows.params)
        else:
            estimator.fit(rows.X, rows.y, **rows.params)
    except Exception as error:
        return failure(index, perf_counter() - start, error)

    def respond(method: str, side: str) -> Any:
        return getattr(estimator, method)(job.sides[side]())

    return Fitted(index, estimator, perf_counter() - start, None, respond)


def _fail(group: Sequence[Candidate], error: Exception) -> Iterator[Fitted]:
    return (failure(c.index, c.seconds, error) for c in group)


class _Walk:
    def __init__(self, job: Job, earlier: Sequence[Memo], memo: Memo | None) -> None:
        self.job = job
        self.earlier = earlier
        self.memo = memo

    def start(self, candidates: Sequence[Candidate]) -> Iterator[Fitted]:
        whole = Stage(self.job.train)
        params = whole.peek().params
        uncut: list[Candidate] = []
        stopping: list[Candidate] = []
        for c in candidates:
            try:
                c.route(params)
                cuts = c.needs_stopping_set(params)
            except Exception as error:
                yield failure(c.index, 0.0, error)
            else:
                (stopping if cuts else uncut).append(c)
        yield from self._descend(uncut, whole, 0)
        for group in grouped(stopping, lambda c: is_classifier(c.last)):
            try:
                stage = cut_stage(whole, is_classifier(group[0].last), self.job.seed)
            except (TypeError, ValueError) as error:
                yield from _fail(group, error)
            else:
                yield from self._descend(group, stage, 0)

    def _descend(self, group: Sequence[Candidate], stage: Stage, depth: int) -> Iterator[Fitted]:
        def step_key(c: Candidate) -> Hashable | None:
            key = c.steps[depth].key
            return key and (key, *c.routes[depth].items())

        done = [c for c in group if len(c.steps) == depth]
        yield from LastSteps(stage, self.job, self.earlier, self.memo).fit(done)
        branches = grouped((c for c in group if len(c.steps) > depth), step_key)
        for branch in branches:
            yield from self._step(branch, stage, depth, last=branch is branches[-1])

    def _step(
        self, branch: Sequence[Candidate], stage: Stage, depth: int, last: bool
    ) -> Iterator[Fitted]:
        rows = stage.train(last)
        transformer = branch[0].steps[depth].transformer
        start = perf_counter()
        outcome: Stage | Exception
        try:
            outcome = Transformed(stage, transformer, rows, branch[0].params_at(depth, rows.params))
        except Exception as error:
            outcome = error
        share = (perf_counter() - start) / len(branch)
        del rows
        for c in branch:
            c.seconds += share
            c.steps[depth].replace(transformer)
        if isinstance(outcome, Exception):
            yield from _fail(branch, outcome)
        else:
            yield from self._descend(branch, outcome, depth + 1)
