"""What a search will do, and whether it fits in memory."""

import html
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
from dask.utils import format_bytes

from dask_halving.policy.schedule import Schedule
from dask_halving.training.pipelines import last_step
from dask_halving.training.problem import ROW_RESOURCES, Problem
from dask_halving.training.trainer import Trainer

HEADROOM = 0.9
"""Suggested arguments leave some room, since the next cluster may have a little less."""


class NotEnoughMemory(MemoryError, ValueError):
    """A rung or the refit does not fit a worker. Nothing has been fitted."""


@dataclass(frozen=True, repr=False)
class Plan:
    """What `fit` would do. It prints as a table, in a terminal and in a notebook.

    Attributes
    ----------
    steps : list of dict
        One for each rung, and one for the refit. `table` has them as a DataFrame.
    passes : float
        About how often the search reads the data, as a multiple of its size.
    work_saved : float
        The share of training that it saves against giving every candidate all resources.
    memory_available : int
        The bytes that a fit can use on the largest worker.
    problem : str or None
        What will not fit, and the arguments that would.
    """

    steps: list[dict[str, int | str]]
    passes: float
    work_saved: float
    memory_available: int
    problem: str | None
    costs: list[float]
    refit_rows: int

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.steps).set_index("rung")

    def check(self) -> None:
        if self.problem:
            raise NotEnoughMemory(self.problem)

    def _readable(self) -> pd.DataFrame:
        table = self.table
        shown = table.map(lambda value: f"{value:,}" if isinstance(value, int) else value)
        shown["memory"] = [
            format_bytes(size) + " (too much)" * (size > self.memory_available)
            for size in table["memory"]
        ]
        return shown.reset_index()

    def _summary(self) -> list[str]:
        work = f"saves {self.work_saved:.0%} of" if self.work_saved >= 0 else "adds to"
        return [
            f"About {self.passes:.1f} passes over the data. It {work} the work of a full search.",
            self.problem or f"All fits in the {format_bytes(self.memory_available)} of a worker.",
        ]

    def __repr__(self) -> str:
        return "\n".join([self._readable().to_string(index=False), *self._summary()])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(line)}</p>" for line in self._summary())
        return self._readable().to_html(index=False) + notes


def make_plan(problem: Problem, schedule: Schedule, trainer: Trainer, refit_rows: int) -> Plan:
    size, n_folds = problem.dataset.n_rows, len(problem.folds)
    by_rows, streams = problem.resource in ROW_RESOURCES, problem.resource == "partial_fit"
    has_brackets = any(rung.bracket for rung in schedule.rungs)
    memory = [trainer.stage_bytes(resources) for resources in problem.stops]
    steps: list[dict[str, int | str]] = []
    costs = [0.0] * (len(problem.stops) + 1)

    def add(rung: int | str, bracket: int | str, count: int, resources: int, *rest: int) -> None:
        rows, fits, needed = rest
        step = {"rung": rung, "bracket": bracket, "candidates": count, problem.resource: resources}
        step |= {"rows": rows, "fits": fits, "memory": needed}
        unwanted = [*ROW_RESOURCES, *([] if has_brackets else ["bracket"])]
        steps.append({name: value for name, value in step.items() if name not in unwanted})

    for rung in schedule.rungs:
        count, resources = rung.n_candidates, rung.n_resources
        rows = resources if by_rows else size
        add(rung.stage, rung.bracket, count, resources, rows, count * n_folds, memory[rung.stage])
        carried = problem.stops[rung.stage - 1] if streams and rung.iter else 0
        costs[rung.stage] += count * n_folds * (resources - carried)
    full = schedule.n_candidates * n_folds * problem.stops[-1]
    saved = 1 - sum(costs) / full
    passes = sum(trainer.passes(stage) for stage in range(len(problem.stops)))
    refit_bytes = trainer.refit_bytes(refit_rows) if refit_rows else 0
    if refit_rows:
        add("refit", "", 1, problem.stops[-1], refit_rows, 1, refit_bytes)
        costs[-1] = refit_rows if by_rows else problem.stops[-1]
        passes += refit_rows / size if streams else 1
    shortage = _shortage(problem, schedule, trainer, memory, refit_rows, refit_bytes)
    shares = [cost / sum(costs) for cost in costs]
    return Plan(steps, passes, saved, problem.capacity.most_memory, shortage, shares, refit_rows)


def _most_rows(bytes_for: Callable[[int], int], rows: int, available: int) -> int:
    most = bisect_right(range(1, rows + 1), available * HEADROOM, key=bytes_for)
    digits = max(len(str(most)) - 2, 0)
    return most // 10**digits * 10**digits


def _shortage(
    problem: Problem,
    schedule: Schedule,
    trainer: Trainer,
    memory: list[int],
    refit_rows: int,
    refit_bytes: int,
) -> str | None:
    available = problem.capacity.most_memory
    needs = {f"Rung {stage}": needed for stage, needed in enumerate(memory)}
    needs["The refit"] = refit_bytes
    short = {step: needed for step, needed in needs.items() if needed > available}
    if not short:
        return None
    fixes: dict[str, int] = {}
    if max(memory) > available and problem.resource in ROW_RESOURCES:
        fixes["max_resources"] = _most_rows(trainer.stage_bytes, problem.stops[-1], available)
        if schedule.min_resources > fixes["max_resources"] and problem.halves:
            fixes["min_resources"] = max(fixes["max_resources"] // 9, 1)
    if refit_bytes > available:
        fixes["refit_samples"] = _most_rows(trainer.refit_bytes, refit_rows, available)
    options = []
    if not all(fixes.values()):
        options.append("cut the data into smaller blocks")
    elif max(memory) > available and problem.resource not in ROW_RESOURCES:
        options.append('use resource="n_samples", since a parameter as the resource takes all rows')
    elif fixes:
        options.append("pass " + ", ".join(f"{name}={rows}" for name, rows in fixes.items()))
    if problem.resource == "partial_fit":
        options.append('score with a metric that adds up by block, such as scoring="accuracy"')
    elif hasattr(last_step(problem.recipe.build(problem.candidates[0])), "partial_fit"):
        options.append('stream all rows with resource="partial_fit"')
    found = " ".join(f"{step} needs {_bytes(needed)}." for step, needed in short.items())
    advice = "; or ".join([*options, "give the workers more memory"])
    return f"{found} The largest worker has {_bytes(available)} available. Either {advice}."


def _bytes(size: int) -> str:
    return f"{size:,} bytes ({format_bytes(size)})"
