"""Rungs of whole fits, on a sample of the rows or with a parameter as the resource."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

from dask_halving.data.samples import scored_size, train_size
from dask_halving.data.sides import Side
from dask_halving.policy.records import Outcome, Trial
from dask_halving.training import sharing
from dask_halving.training.fitting import fit_and_score, fit_final
from dask_halving.training.grouping import Pace, groups
from dask_halving.training.placement import Extracts, Samples, Supplier, Supply
from dask_halving.training.problem import Ledger, Problem, singling_out
from dask_halving.training.trainer import Pending
from dask_halving.work import Job, Kept, Spread, Work


class FittedRungs:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.example = problem.recipe.build(problem.candidates[0])
        self.supplier = Supplier(problem, self.example)
        self.layout: tuple[int, ...] = ()
        self._pace = Pace()
        self._keys: dict[int, tuple[Hashable | None, Hashable | None]] = {}
        self._memos: dict[tuple[int, int], Kept] = {}
        self._shared: tuple[int, Extracts | None] | None = None

    def rows_at(self, n_resources: int) -> int:
        problem = self.problem
        return n_resources if problem.resource == "n_samples" else problem.dataset.n_rows

    def samples(self, n_resources: int, index: int) -> Samples:
        problem, fold = self.problem, self.problem.folds[index]
        rows = self.rows_at(n_resources), problem.dataset.n_rows
        samples = {"train": problem.sample(fold.train, train_size(fold.train, *rows))}
        if not problem.out_of_bag:
            samples["test"] = problem.sample(fold.test, scored_size(fold.test, *rows))
        return samples

    def stage_bytes(self, n_resources: int) -> int:
        problem = self.problem
        rows = self.rows_at(n_resources), problem.dataset.n_rows
        return max(
            self.supplier.least_bytes(
                train_size(fold.train, *rows),
                0 if problem.out_of_bag else scored_size(fold.test, *rows),
            )
            for fold in problem.folds
        )

    def refit_bytes(self, n_rows: int) -> int:
        return self.supplier.least_bytes(n_rows, 0)

    def refit_rows(self, refit_samples: int | None, max_resources: int) -> int:
        return min(refit_samples or self.problem.dataset.n_rows, self.problem.dataset.n_rows)

    def passes(self, stage: int) -> float:
        problem = self.problem
        folds = (self.samples(problem.stops[stage], index) for index in range(len(problem.folds)))
        blocks = {b for samples in folds for sample in samples.values() for b in sample.blocks}
        return len(blocks) / len(problem.dataset.blocks)

    def _sharing_keys(self, trial: Trial) -> tuple[Hashable | None, Hashable | None]:
        problem = self.problem
        if not (problem.recipe.fast and problem.may_share):
            return None, None
        if trial.candidate not in self._keys:
            first = Trial(trial.candidate, 0, 0, 0, problem.stops[0])
            estimator = problem.recipe.build(problem.params(first))
            self._keys[trial.candidate] = sharing.sharing_keys(estimator)
        return self._keys[trial.candidate]

    def run(self, stage: int, pending: Pending, ledger: Ledger) -> Work[None]:
        problem = self.problem
        n_resources = problem.stops[stage]
        if self._shared is None and problem.resource == "n_samples":
            problem.pin_first(
                [s for fold in range(len(problem.folds)) for s in self.samples(n, fold).values()]
                for n in problem.stops[stage:]
            )
        samples = {fold: self.samples(n_resources, fold) for fold in range(len(problem.folds))}
        if self._shared is None or self._shared[0] != self.rows_at(n_resources):
            self._shared = self.rows_at(n_resources), self.supplier.shared_extracts(samples)
        if stage and self._pace.seconds:
            self._pace.seconds *= n_resources / problem.stops[stage - 1]
        live = {(trial.candidate, fold) for fold, trials in pending.items() for trial in trials}
        self._memos = {key: memo for key, memo in self._memos.items() if key in live}
        share = 1 / len(live)

        def condemn(fold: int, trial: Trial, crash: Exception) -> None:
            error = problem.explain_crash(trial.candidate, crash)
            ledger.record([Outcome(stage, trial.candidate, fold, fit_error=error)])

        def work(shared: Extracts | None) -> Iterator[Work[None]]:
            supply = None
            for fold, trials in groups(pending, self._sharing_keys, self._pace, problem.capacity):
                if supply is None or supply.rows.fold != fold:
                    supply = self.supplier.supply(fold, samples[fold], shared)
                fit = partial(self._fit, supply, ledger, share)
                for group in [[trial] for trial in trials] if supply.rows.external else [trials]:
                    yield singling_out(fit, group, partial(condemn, fold))

        yield Spread(work(self._shared[1]))

    def _fit(
        self, supply: Supply, ledger: Ledger, share: float, trials: Sequence[Trial], isolated: bool
    ) -> Work[None]:
        problem, stage, fold = self.problem, trials[0].stage, supply.rows.fold
        keys = [(trial.candidate, fold) for trial in trials]
        earlier = list(dict.fromkeys(self._memos[key] for key in keys if key in self._memos))
        grows = problem.grows and stage + 1 < len(problem.stops)
        candidates = {trial.candidate: problem.params(trial) for trial in trials}
        args = problem.shipped, supply.rows, stage, candidates, earlier, grows, problem.out_of_bag
        memo = Kept() if grows else None
        outcomes, seconds = yield Job(
            f"fit_rung{stage}",
            fit_and_score,
            args,
            supply.memory,
            memo,
            isolated,
            builds_on=earlier,
        )
        self._memos |= {key: memo for key in keys if memo}
        self._pace.update(seconds / len(trials))
        ledger.record(outcomes)
        ledger.advance(share * len(trials))

    def refit(self, winner: Trial, n_rows: int, ledger: Ledger) -> Work[tuple[Any, int, float]]:
        problem = self.problem
        self._memos.clear()
        self._shared = None
        sample = problem.sample(Side(problem.census), n_rows)
        supply = self.supplier.supply(0, {"train": sample}, None, reused=False)
        args = problem.shipped, supply.rows, problem.params(winner)
        model, seconds = yield Job("refit", fit_final, args, supply.memory, alone=True)
        ledger.advance(1.0)
        return model, sample.size, seconds
