"""Rungs for estimators that fit on Dask collections. Each rung is handed over as a lazy array."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from dask_halving.data.cuts import Cut, make_cuts
from dask_halving.data.rows import PANDAS, Rows
from dask_halving.data.samples import Sample
from dask_halving.data.sides import Side
from dask_halving.policy.records import Outcome, Trial
from dask_halving.training.fitted_rungs import FittedRungs
from dask_halving.training.foreign import in_process
from dask_halving.training.problem import Ledger, Params
from dask_halving.training.score_pass import Entrant, ScorePass
from dask_halving.training.scoring import verdict
from dask_halving.training.trainer import Pending
from dask_halving.work import Job, OnClient, Work, in_jobs, run_all


def _rows(cut: Cut) -> Rows:
    piece = cut.load()
    return piece.rows.where(piece.masks["train"])


def _count(cuts: Sequence[Cut]) -> list[int]:
    """From the labels alone."""
    return [int(cut.load().masks["train"].sum()) for cut in cuts]


def _no_rows(cut: Cut) -> Rows:
    return cut.block.read().take(np.arange(0))


def _column(rows: Rows, name: str, as_array: bool) -> Any:
    values = {"X": rows.X, "y": rows.y, **rows.params}[name]
    return np.asarray(values) if as_array else values


def _collection(blocks: Sequence[Any], sizes: Sequence[int], name: str, empty: Rows) -> Any:
    import dask
    import dask.array as da
    import dask.dataframe as dd

    # Arrays suit all these estimators. Only the boosters take frames, and categories need them.
    numeric = not isinstance(empty.X, PANDAS) or np.asarray(empty.X).dtype != object
    meta = _column(empty, name, False)
    as_array = numeric and isinstance(meta, (*PANDAS, list))
    meta = _column(empty, name, as_array)
    parts = [dask.delayed(_column)(block, name, as_array) for block in blocks]
    if isinstance(meta, PANDAS):
        return dd.from_delayed(parts, meta, verify_meta=False)
    return da.concatenate(
        [
            da.from_delayed(part, (size, *meta.shape[1:]), meta.dtype, meta)
            for part, size in zip(parts, sizes, strict=True)
        ]
    )


class NativeRungs(FittedRungs):
    def stage_bytes(self, n_resources: int) -> int:
        return 2 * self.problem.dataset.block_bytes

    def refit_bytes(self, n_rows: int) -> int:
        return self.stage_bytes(n_rows)

    def _fitter(self, sample: Sample) -> Work[Callable[[Params, Callable[..., Any]], Any]]:
        """A function that fits a candidate on the sample."""
        problem, recipe = self.problem, self.problem.recipe
        cuts = make_cuts(problem.dataset, problem.census.classes, {"train": sample})
        blocks = problem.dataset.blocks
        light = ["y"] if "y" in blocks[0].spans else ["X"]
        labels = [Cut(c.index, blocks[c.index].only(light), c.classes, c.picks) for c in cuts]
        jobs = (Job("count", _count, (part,)) for part in in_jobs(labels, problem.capacity))
        sizes = [size for part in (yield from run_all(jobs)) for size in part]
        empty = yield Job("measure", _no_rows, (cuts[0],))

        def fit(params: Params, delayed: Callable[..., Any]) -> Any:
            lazy = [delayed(_rows, cut) for cut, size in zip(cuts, sizes, strict=True) if size]
            column = partial(_collection, lazy, [size for size in sizes if size], empty=empty)
            data = [column(name) for name in ("X", "y") if name in blocks[0].spans]
            arguments = recipe.fit_arguments
            per_row = {argument: column(name) for argument, name in arguments.per_row.items()}
            model = recipe.build(params)
            model.fit(*data, **arguments.copied_constants(), **per_row)
            return model

        return fit

    def run(self, stage: int, pending: Pending, ledger: Ledger) -> Work[None]:
        problem = self.problem
        share = 1 / sum(map(len, pending.values()))
        for fold, trials in pending.items():
            samples = self.samples(problem.stops[stage], fold)
            fit = yield from self._fitter(samples["train"])
            sides = ["test", "train"] if problem.recipe.train_scores else ["test"]
            scoring = ScorePass.over(problem, stage, {(fold, s): samples[s] for s in sides})
            for trial in trials:
                key = stage, trial.candidate, fold
                start = time.perf_counter()
                try:
                    model = in_process((yield OnClient(partial(fit, problem.params(trial)))))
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
        fit = yield from self._fitter(sample)
        start = time.perf_counter()
        model: Any = yield OnClient(partial(fit, self.problem.params(winner)))
        # Lazy attributes, such as k-means' labels, would tie the model to this search's data.
        model.__dict__.pop("labels_", None)
        return model, sample.size, time.perf_counter() - start
