"""Fitting the last steps that see the same features: bins once, and one fit for all sizes."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from ...data.rows import Rows, private_copy
from .candidates import Candidate
from .families import PLAIN, Family, Series
from .job import Fitted, Job, failure
from .keys import grouped
from .memo import Bins, Memo, find_bins, find_ensemble
from .stages import Stage


class LastSteps:
    def __init__(self, stage: Stage, job: Job, earlier: Sequence[Memo], memo: Memo | None) -> None:
        self.stage = stage
        self.job = job
        self.earlier = earlier
        self.memo = memo
        self._read_sides: dict[str, Any] = {}

    def fit(self, candidates: Sequence[Candidate]) -> Iterator[Fitted]:
        sharing = []
        for c in candidates:
            if self.job.fast and c.family and c.family.shares_with(self._params(c)):
                sharing.append(c)
            else:
                yield self._fit_alone(c)
        for group in grouped(sharing, lambda c: (c.bins_key, *c.routes[-1].items())):
            yield from self._fit_on_same_bins(group)

    def _params(self, c: Candidate) -> dict[str, Any]:
        return c.params_at(-1, self.stage.peek().params)

    def _rows(self, c: Candidate, rows: Rows) -> Rows:
        """The arguments of the last step's `fit`, with evaluation sets transformed."""

        def transform(name: str | None, position: int, X: Any) -> Any:
            return self.stage.apply((name, position), partial(private_copy, X))

        kin = c.kin or PLAIN
        params = c.params_at(-1, rows.params)
        if c.steps:
            for own in params.keys() & kin.eval_params:
                name = c.routes[-1][own]
                if params[own] is not None:
                    params[own] = kin.map_eval(own, params[own], partial(transform, name))
        if (held := self.stage.held) is not None:
            stopping = Rows(transform(None, 0, held.X), held.y, c.params_at(-1, held.params))
            params = kin.with_stopping_set(c.last, Rows(rows.X, rows.y, params), stopping)
        return Rows(rows.X, rows.y, params)

    def _side(self, side: str, read_only: bool = False) -> Any:
        if not read_only:
            return self.stage.apply(side, self.job.sides[side])
        if side not in self._read_sides:
            self._read_sides[side] = self._side(side)
        return self._read_sides[side]

    def _fitted(self, c: Candidate, series: Series | None = None) -> Fitted:
        read_only = c.family is not None and c.family.only_reads

        def respond(method: str, side: str) -> Any:
            with (c.kin or PLAIN).threads(c.last):
                response = series.respond(c.last, method, side) if series else None
                if response is None:
                    response = getattr(c.last, method)(self._side(side, read_only))
                return response

        features = (lambda: self.stage.train().X) if c.steps else None
        return Fitted(c.index, c.estimator, c.seconds, None, respond, features)

    def _fit_alone(self, c: Candidate) -> Fitted:
        rows = self.stage.train()
        error = _charge(c, lambda: (c.kin or PLAIN).fit(c.last, self._rows(c, rows)))
        return self._fitted(c) if error is None else failure(c.index, c.seconds, error)

    def _memo_key(self, c: Candidate, key: Hashable) -> Hashable:
        return self.stage.identity, key, *c.routes[-1].items()

    def _fit_on_same_bins(self, group: Sequence[Candidate]) -> Iterator[Fitted]:
        first = group[0]
        bins = key = None
        if first.bins_key is not None:
            if self.earlier or self.memo is not None:
                key = self._memo_key(first, first.bins_key)
            bins = find_bins(self.earlier, key)
        waiting = {c.index: c for c in group}
        for nest in grouped(group, lambda c: c.ensemble_key):
            for fitted in self._fit_nest(nest, bins, waiting):
                del waiting[fitted.index]
                yield fitted
        if bins is not None and self.memo is not None:
            self.memo.keep_bins(key, bins)

    def _fit_nest(
        self, nest: list[Candidate], bins: Bins | None, waiting: dict[int, Candidate]
    ) -> Iterator[Fitted]:
        """Fit the largest ensemble and cut the others from it; again for those that cannot be."""
        family = nest[0].family or PLAIN
        nest = sorted(nest, key=lambda c: family.size_of(c.last))
        while nest:
            *smaller, largest = nest
            unbinned = bins is not None and bins.content is None
            rows = self.stage.peek() if family.only_reads else self.stage.train()
            before = largest.seconds
            error = _charge(largest, partial(self._fit_largest, largest, family, rows, bins))
            del rows
            if error is not None:
                yield failure(largest.index, largest.seconds, error)
                nest = smaller
                continue
            spent, largest.seconds = largest.seconds - before, before
            if bins is not None and unbinned:
                spent -= bins.seconds
                for c in waiting.values():
                    c.seconds += bins.seconds / len(waiting)
            served = [c for c in smaller if family.shrink(largest.last, c.last)] + [largest]
            nest = [c for c in smaller if c not in served]
            sizes = [family.size_of(c.last) or 1 for c in served]
            series = family.series(largest.last, sizes, self._side) if len(sizes) > 1 else None
            for c, size in zip(served, sizes, strict=True):
                c.seconds += spent * size / sum(sizes)
                yield self._fitted(c, series)

    def _fit_largest(self, c: Candidate, family: Family, rows: Rows, bins: Bins | None) -> None:
        rows = self._rows(c, rows)
        remembers = bool(self.earlier) or self.memo is not None
        if not (remembers and c.ensemble_key and family.continues(c.last, rows.params)):
            family.fit(c.last, rows, bins)
            return
        key, size = self._memo_key(c, c.ensemble_key), family.size_of(c.last)
        family.fit(c.last, rows, bins, find_ensemble(self.earlier, key, below=size))
        if self.memo is not None:
            self.memo.keep_ensemble(key, size, c.last)


def _charge(c: Candidate, work: Callable[[], None]) -> Exception | None:
    """Do the work at this candidate's expense, and return what it raised."""
    start = perf_counter()
    try:
        work()
    except Exception as error:
        return error
    finally:
        c.seconds += perf_counter() - start
    return None
