"""Running the rungs one after another, and then the refit."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from dask_halving.engine.checkpoint import Checkpoint
from dask_halving.engine.progress import Listener
from dask_halving.engine.runner import OutOfTime, Runner
from dask_halving.policy.records import Outcome, Trial
from dask_halving.policy.standings import Standings
from dask_halving.policy.verdicts import check_last_stage
from dask_halving.training.problem import Problem, Saved
from dask_halving.training.trainer import Trainer


@dataclass
class Search:
    """Also the ledger that training reports to."""

    runner: Runner
    problem: Problem
    trainer: Trainer
    standings: Standings
    checkpoint: Checkpoint | None
    listeners: Sequence[Listener]
    costs: Sequence[float]
    """The share of all work that each stage makes up, and last the refit."""
    _done: float = 0.0
    _left_of_stage: float = 0.0

    def run_rungs(self, deadline: float | None) -> bool:
        """False if time ran out first."""
        standings = self.standings
        standings.add(self.checkpoint.outcomes if self.checkpoint else ())
        for stage in range(len(self.problem.stops)):
            trials = standings.next_trials()
            self._tell("begin_rung", trials, standings.n_folds)
            try:
                self._run_stage(stage, trials, deadline)
            except OutOfTime:
                finished = [trial for trial in trials if not standings.missing_folds(trial)]
                if finished and not stage:
                    self._finish_stage(finished)
                return False
            self._finish_stage(trials)
            self._discard_eliminated()
        if self.checkpoint:
            self.checkpoint.discard(lambda shelf, _: shelf.startswith("search"))
        return True

    def _discard_eliminated(self) -> None:
        if self.checkpoint:
            out = {trial.candidate for trial in self.standings.stages[-1]}
            out -= {trial.candidate for trial in self.standings.next_trials()}
            self.checkpoint.discard(lambda shelf, candidate: shelf == "search" and candidate in out)

    def _run_stage(self, stage: int, trials: Sequence[Trial], deadline: float | None) -> None:
        pending: dict[int, list[Trial]] = {fold: [] for fold in range(self.standings.n_folds)}
        for trial in trials:
            for fold in self.standings.missing_folds(trial):
                pending[fold].append(trial)
        share = sum(map(len, pending.values())) / (len(trials) * len(pending))
        self._left_of_stage = share * self.costs[stage]
        self._done = sum(self.costs[: stage + 1]) - self._left_of_stage
        if share:
            pending = {fold: waiting for fold, waiting in pending.items() if waiting}
            self.runner.run(self.trainer.run(stage, pending, self), deadline)

    def _finish_stage(self, trials: list[Trial]) -> None:
        standings = self.standings
        standings.stages.append(trials)
        check_last_stage(standings)
        decided = standings.metric is not None
        self._tell("end_rung", standings.means(trials, standings.metric).max() if decided else None)

    def refit(self, winner: Trial, n_rows: int) -> tuple[Any, int, float]:
        self._done, self._left_of_stage = 1 - self.costs[-1], self.costs[-1]
        self._tell("begin_refit")
        shelf = f"final-{n_rows}-{winner.n_resources}"
        if saved := self.load(shelf, winner.candidate, 0):
            return pickle.loads(saved.model)
        final = self.runner.run(self.trainer.refit(winner, n_rows, self))
        if self.checkpoint:
            self.save(shelf, [Saved(winner.candidate, 0, model=cloudpickle.dumps(final))])
            self.checkpoint.discard(
                lambda other, c: (
                    other.startswith(("refit", "final")) and (other, c) != (shelf, winner.candidate)
                )
            )
        return final

    def _tell(self, event: str, *details: Any) -> None:
        for listener in self.listeners:
            getattr(listener, event)(*details)

    def record(self, outcomes: Sequence[Outcome]) -> None:
        if self.checkpoint and outcomes:
            self.checkpoint.record(outcomes)
        self.standings.add(outcomes)
        for outcome in outcomes:
            self._tell("outcome", outcome, self.problem.candidates[outcome.candidate])

    def advance(self, share: float) -> None:
        self._done += share * self._left_of_stage
        self._tell("progress", self._done)

    def save(self, shelf: str, models: Sequence[Saved]) -> None:
        if self.checkpoint:
            self.checkpoint.save(shelf, models)

    def load(self, shelf: str, candidate: int, fold: int) -> Saved | None:
        return self.checkpoint.load(shelf, candidate, fold) if self.checkpoint else None
