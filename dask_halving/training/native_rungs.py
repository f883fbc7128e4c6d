"""Rungs for estimators that fit on Dask collections. Each rung is handed over as a lazy one."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import cloudpickle
import dask

from dask_halving.data.sides import Side
from dask_halving.policy.records import Outcome, Trial
from dask_halving.training.fitted_rungs import FittedRungs
from dask_halving.training.foreign import in_process, on_loopback
from dask_halving.training.native_inputs import NativeInputs
from dask_halving.training.pipelines import last_step
from dask_halving.training.problem import Ledger
from dask_halving.training.score_pass import Entrant, ScorePass
from dask_halving.training.scoring import verdict
from dask_halving.training.trainer import Pending
from dask_halving.work import OnClient, Work

MAX_LABELS = 100_000_000
"""A clusterer that is refitted on more rows than this keeps no `labels_`."""


def _settle_labels(model: Any, keep: bool) -> None:
    """K-means leaves its labels lazy, which would tie the model to this search's data."""
    last = last_step(model)
    if dask.is_dask_collection(labels := vars(last).get("labels_")):
        del last.labels_
        if keep:
            last.labels_ = labels.compute()


class NativeRungs(FittedRungs):
    def stage_bytes(self, n_resources: int) -> int:
        return 2 * self.problem.dataset.block_bytes

    def refit_bytes(self, n_rows: int) -> int:
        return self.stage_bytes(n_rows)

    def _fit_here(
        self, inputs: NativeInputs, trial: Trial, keeps_labels: bool, delayed: Callable[..., Any]
    ) -> Any:
        problem, recipe = self.problem, self.problem.recipe
        model = recipe.build(problem.params(trial))
        data, per_row = inputs.lazily(model, delayed)
        with on_loopback(model) if problem.capacity.local else nullcontext():
            model.fit(*data, **recipe.fit_arguments.copied_constants(), **per_row)
        _settle_labels(model, keeps_labels)
        return model

    def run(self, stage: int, pending: Pending, ledger: Ledger) -> Work[None]:
        problem = self.problem
        share = 1 / sum(map(len, pending.values()))
        for fold, trials in pending.items():
            samples = self.samples(problem.stops[stage], fold)
            inputs = yield from NativeInputs.of(problem, samples["train"])
            sides = ["test", "train"] if problem.recipe.train_scores else ["test"]
            scoring = ScorePass.over(problem, stage, {(fold, s): samples[s] for s in sides})
            for trial in trials:
                key = stage, trial.candidate, fold
                start = time.perf_counter()
                try:
                    model = in_process(
                        (yield OnClient(partial(self._fit_here, inputs, trial, False)))
                    )
                except Exception as error:
                    outcome = Outcome(*key, fit_error=problem.recipe.explain(error))
                else:
                    seconds = time.perf_counter() - start
                    entrant = Entrant(fold, cloudpickle.dumps(model))
                    (sheets,) = yield from scoring.run([entrant], [model])
                    outcome = Outcome(*key, fit_time=seconds, **verdict(sheets))
                ledger.record([outcome])
                ledger.advance(share)

    def refit(self, winner: Trial, n_rows: int, ledger: Ledger) -> Work[tuple[Any, int, float]]:
        sample = self.problem.sample(Side(self.problem.census), n_rows)
        inputs = yield from NativeInputs.of(self.problem, sample)
        start = time.perf_counter()
        model: Any = yield OnClient(
            partial(self._fit_here, inputs, winner, sample.size <= MAX_LABELS)
        )
        ledger.advance(1.0)
        return model, sample.size, time.perf_counter() - start
