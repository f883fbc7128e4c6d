"""Rungs of `partial_fit`: survivors carry on with new rows, and are then scored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dask_halving.data.cuts import Cut, ExcerptedCut
from dask_halving.data.samples import Sample, draw, scored_size, train_size
from dask_halving.data.sides import Side
from dask_halving.policy.records import Outcome, Trial
from dask_halving.training.head_fitting import Key
from dask_halving.training.lanes import Lanes
from dask_halving.training.problem import Ledger, Problem, one_of_each_kind, singling_out
from dask_halving.training.score_pass import Entrant, Name, ScorePass, gathered_bytes
from dask_halving.training.scoring import verdict
from dask_halving.training.trainer import Pending
from dask_halving.work import Work

TRAINING_SHARE = 0.8


class StreamedRungs:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.example = problem.recipe.build(problem.candidates[0])
        self.lanes = Lanes(problem, [fold.train for fold in problem.folds], problem.stops, "search")
        self.layout: tuple[int, ...] = self.lanes.stream.batch_size, self.lanes.stream.window_rows
        self._prepared = False

    def _scored(self, n_resources: int, train: bool) -> dict[Name, Sample]:
        problem, size = self.problem, self.problem.dataset.n_rows
        samples: dict[Name, Sample] = {}
        for index, fold in enumerate(problem.folds):
            rows = scored_size(fold.test, n_resources, size)
            samples[index, "test"] = draw(fold.test, rows, problem.walk, 0)
            if train:
                rows = train_size(fold.train, n_resources, size)
                samples[index, "train"] = draw(fold.train, rows, problem.walk, 0)
        return samples

    def stage_bytes(self, n_resources: int) -> int:
        problem, size = self.problem, self.problem.dataset.n_rows
        scored = max(
            scored_size(fold.test, n_resources, size)
            + problem.recipe.train_scores * train_size(fold.train, n_resources, size)
            for fold in problem.folds
        )
        gathered = sum(gathered_bytes(problem.recipe, [self.example], problem.dataset, scored))
        return max(gathered, self.refit_bytes(n_resources))

    def refit_bytes(self, n_rows: int) -> int:
        dataset = self.problem.dataset
        window = min(self.lanes.stream.window_rows, n_rows)
        return dataset.bytes_of(window) + dataset.block_bytes

    def refit_rows(self, refit_samples: int | None, max_resources: int) -> int:
        epochs = max(self.problem.dataset.n_rows, max_resources)
        return min(refit_samples or epochs, epochs)

    def passes(self, stage: int) -> float:
        problem = self.problem
        new_rows = problem.stops[stage] - (problem.stops[stage - 1] if stage else 0)
        scored = 0 if self._sets_test_rows_aside() else problem.stops[stage]
        return (new_rows + min(scored, problem.dataset.n_rows)) / problem.dataset.n_rows

    def _sets_test_rows_aside(self) -> bool:
        """A small holdout lies in every block, so scoring would read them all again for it."""
        problem, dataset = self.problem, self.problem.dataset
        held = dataset.bytes_of(sum(fold.test.size for fold in problem.folds)) + dataset.n_rows
        reads_anyway = problem.recipe.train_scores or dataset.in_memory
        fits = held <= problem.capacity.cache_bytes < dataset.bytes_of(dataset.n_rows)
        return fits and not reads_anyway

    def run(self, stage: int, pending: Pending, ledger: Ledger) -> Work[None]:
        problem, lanes = self.problem, self.lanes
        if not self._prepared:
            self._prepared = True
            problem.pin_first(self._scored(stop, True).values() for stop in problem.stops[stage:])
            if self._sets_test_rows_aside():
                lanes.set_aside = {(i, "test"): fold.test for i, fold in enumerate(problem.folds)}
        keys = [(trial.candidate, fold) for fold, trials in pending.items() for trial in trials]
        yield from lanes.enter(keys, ledger)
        yield from lanes.advance(problem.stops[stage], ledger, TRAINING_SHARE, f"train_rung{stage}")
        failed = [lanes.models[key] for key in keys if lanes.models[key].error]
        ledger.record([Outcome(stage, s.candidate, s.fold, fit_error=s.error) for s in failed])
        if trained := [key for key in keys if not lanes.models[key].error]:
            yield from self._score(stage, trained, ledger)
        ledger.advance(1 - TRAINING_SHARE)

    def _score(self, stage: int, keys: Sequence[Key], ledger: Ledger) -> Work[None]:
        problem, lanes = self.problem, self.lanes
        samples = self._scored(problem.stops[stage], problem.recipe.train_scores)
        scoring = ScorePass.over(problem, stage, samples)
        scoring = replace(scoring, cuts=[self._from_excerpt(cut, samples) for cut in scoring.cuts])

        def score(group: Sequence[Key], isolated: bool) -> Work[None]:
            entrants = [self._entrant(key) for key in group]
            examples = self._examples(group)
            sheets = yield from scoring.run(entrants, examples, isolated)
            ledger.record(
                [
                    Outcome(stage, *key, fit_time=lanes.models[key].seconds, **verdict(sheet))
                    for key, sheet in zip(group, sheets, strict=True)
                ]
            )

        def condemn(key: Key, crash: Exception) -> None:
            ledger.record([Outcome(stage, *key, score_error=problem.explain_crash(key[0], crash))])

        yield from singling_out(score, keys, condemn)

    def _entrant(self, key: Key) -> Entrant:
        saved = self.lanes.models[key]
        return Entrant(saved.fold, saved.model, self.lanes.head(key), saved.loaded_bytes)

    def _examples(self, keys: Sequence[Key]) -> list[Any]:
        """One estimator for each kind of candidate, since kinds may be scored in different ways."""
        candidates = (self.problem.candidates[candidate] for candidate, _ in keys)
        return [self.problem.recipe.build(params) for params in one_of_each_kind(candidates)]

    def _from_excerpt(self, cut: Cut, samples: Mapping[Name, Sample]) -> Cut:
        kept = self.lanes.excerpts.get(cut.index)
        if kept is None:
            return cut
        complete = all(sample.completes(cut.index) for sample in samples.values())
        return ExcerptedCut(cut.index, cut.block, cut.classes, cut.picks, kept, complete)

    def refit(self, winner: Trial, n_rows: int, ledger: Ledger) -> Work[tuple[Any, int, float]]:
        self.lanes.models.clear()
        self.lanes.excerpts.clear()
        lanes = Lanes(
            self.problem.raising(), [Side(self.problem.census)], [n_rows], f"refit{n_rows}"
        )
        key = winner.candidate, 0
        yield from lanes.enter([key], ledger)
        yield from lanes.advance(n_rows, ledger, 1.0, "refit")
        if n_rows < self.problem.dataset.n_rows:
            n_rows = draw(lanes.stream.sides[0], n_rows, self.problem.walk, 0).size
        return lanes.estimator(key), n_rows, lanes.models[key].seconds
