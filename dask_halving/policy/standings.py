"""Who has scored what, and who goes on."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dask_halving.policy.records import SOLE, Outcome, Trial
from dask_halving.policy.schedule import Schedule


def check_deciding_metric(named: str | None, metrics: Collection[str], needed: bool) -> None:
    if named not in metrics and (needed or named is not None):
        raise ValueError(
            "For multi-metric scoring, the parameter refit must be set to the metric that "
            f"decides: one of {list(metrics)}" + (f", not {named!r}." if named else ".")
        )


@dataclass
class Standings:
    """The outcomes so far. Promotion, the winner and the results table all derive from them."""

    schedule: Schedule
    n_folds: int
    error_score: float
    named_metric: str | None
    """The metric that decides when there are several."""
    needs_metric: bool
    stages: list[list[Trial]] = field(default_factory=list)
    """The trials of each finished stage."""
    outcomes: dict[tuple[int, int, int], Outcome] = field(default_factory=dict)
    metrics: dict[str, None] = field(default_factory=dict)

    def add(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            self.outcomes[outcome.stage, outcome.candidate, outcome.fold] = outcome
            self.metrics.update(dict.fromkeys(outcome.test))

    @property
    def trials(self) -> list[Trial]:
        return [trial for stage in self.stages for trial in stage]

    @property
    def metric(self) -> str | None:
        return SOLE if SOLE in self.metrics else self.named_metric

    def missing_folds(self, trial: Trial) -> list[int]:
        folds = range(self.n_folds)
        return [fold for fold in folds if (trial.stage, trial.candidate, fold) not in self.outcomes]

    def of(self, trial: Trial) -> list[Outcome]:
        return [self.outcomes[trial.stage, trial.candidate, fold] for fold in range(self.n_folds)]

    def scores(self, trials: Sequence[Trial], metric: str | None, side: str = "test") -> np.ndarray:
        """One row per trial, one column per fold."""
        table = [
            [getattr(outcome, side).get(metric, self.error_score) for outcome in self.of(trial)]
            for trial in trials
        ]
        return np.array(table, dtype=float).reshape(len(trials), self.n_folds)

    def means(self, trials: Sequence[Trial], metric: str | None) -> np.ndarray:
        """Mean test scores, with NaN as the worst."""
        with np.errstate(invalid="ignore"):
            means = self.scores(trials, metric).mean(axis=1)
        return np.where(np.isnan(means), -np.inf, means)

    def best_first(self, trials: Sequence[Trial]) -> list[int]:
        """Positions in `trials`, of one stage: by score, earlier scores, then earlier candidate."""
        keys: list[Any] = [[trial.candidate for trial in trials]]
        for stage in self.stages[: trials[0].stage]:
            earlier = self.means(stage, self.metric)
            score_of = dict(zip((trial.candidate for trial in stage), earlier, strict=True))
            keys.append([-score_of.get(trial.candidate, -np.inf) for trial in trials])
        keys.append(-self.means(trials, self.metric))
        return np.lexsort(keys).tolist()

    def next_trials(self) -> list[Trial]:
        """The trials of the first unfinished stage."""
        stage = len(self.stages)
        first_new = sum(trial.iter == 0 for trial in self.trials)
        trials = []
        for rung in self.schedule.at(stage):
            if rung.iter == 0:
                candidates = list(range(first_new, first_new + rung.n_candidates))
                first_new += rung.n_candidates
            else:
                candidates = self._survivors(rung.bracket, rung.n_candidates)
            trials += [
                Trial(candidate, stage, rung.iter, rung.bracket, rung.n_resources)
                for candidate in candidates
            ]
        return trials

    def _survivors(self, bracket: int, count: int) -> list[int]:
        rivals = [trial for trial in self.stages[-1] if trial.bracket == bracket]
        means = self.means(rivals, self.metric)
        chosen = self.best_first(rivals)[:count]
        # Worst first, which is the order of scikit-learn's rows.
        return [rivals[i].candidate for i in sorted(chosen, key=lambda i: (means[i], i))]

    def best_index(self) -> int:
        """The winner's position in `trials`."""
        finalists = self.stages[-1]
        return len(self.trials) - len(finalists) + self.best_first(finalists)[0]
