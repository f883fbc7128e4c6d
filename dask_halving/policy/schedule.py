"""How many candidates get how many resources, in exact arithmetic."""

import math
from dataclasses import dataclass
from fractions import Fraction

MAX_RUNGS = 1000


@dataclass(frozen=True)
class Rung:
    stage: int
    """Rungs of several brackets that have the same resources run together, as one stage."""
    iter: int
    bracket: int
    n_candidates: int
    n_resources: int


@dataclass(frozen=True)
class Schedule:
    rungs: tuple[Rung, ...]
    min_resources: int
    max_resources: int
    factor: Fraction = Fraction(1)
    n_required_iterations: int = 1
    n_possible_iterations: int = 1

    @property
    def n_candidates(self) -> int:
        return sum(rung.n_candidates for rung in self.rungs if rung.iter == 0)

    @property
    def resources(self) -> list[int]:
        """The resources of each stage."""
        by_stage = {rung.stage: rung.n_resources for rung in self.rungs}
        return [by_stage[stage] for stage in range(len(by_stage))]

    def at(self, stage: int) -> list[Rung]:
        return [rung for rung in self.rungs if rung.stage == stage]


def exact(factor: float) -> Fraction:
    """The fraction that the user meant: 11/10 for 1.1, 4/3 for 1.333..."""
    return Fraction(float(factor)).limit_denominator(10**9)


def floor_log(value: Fraction | int, factor: Fraction) -> int:
    power, reached = 0, factor
    while reached <= value:
        power, reached = power + 1, reached * factor
        if power >= MAX_RUNGS:
            raise ValueError(
                f"factor={float(factor)} gives more than {MAX_RUNGS} rungs. Use a larger factor."
            )
    return power


def check_range(min_resources: int, max_resources: int) -> None:
    if min_resources > max_resources:
        raise ValueError(
            f"min_resources_={min_resources} is greater than max_resources_={max_resources}. "
            "Lower min_resources or the number of folds, or raise max_resources or n_samples."
        )


def halving(
    n_candidates: int,
    min_resources: int,
    max_resources: int,
    factor: float,
    *,
    exhaust: bool = False,
    aggressive: bool = False,
) -> Schedule:
    """With `exhaust`, `min_resources` is raised until the last rung uses all that it can."""
    check_range(min_resources, max_resources)
    step = exact(factor)
    required = 1 + floor_log(n_candidates, step)
    if exhaust:
        min_resources = max(min_resources, max_resources // step ** (required - 1))
    possible = 1 + floor_log(max_resources // min_resources, step)
    count = required if aggressive else min(required, possible)
    rungs = []
    for index in range(count):
        power = max(0, index - required + possible) if aggressive else index
        resources = min(int(step**power * min_resources), max_resources)
        rungs.append(Rung(index, index, 0, n_candidates, resources))
        n_candidates = math.ceil(n_candidates / step)
    return Schedule(tuple(rungs), min_resources, max_resources, step, required, possible)


def hyperband(
    min_resources: int, max_resources: int, factor: float, space: int | None = None
) -> Schedule:
    """Algorithm 1 of Li et al., JMLR 2018. Bracket `s` eliminates `s` times.

    No bracket starts with more candidates than the `space` has, if that is finite.
    """
    check_range(min_resources, max_resources)
    step = exact(factor)
    top = floor_log(Fraction(max_resources, min_resources), step)
    resources = [int(max_resources / step ** (top - stage)) for stage in range(top + 1)]
    rungs = []
    for bracket in range(top, -1, -1):
        entrants = math.ceil(Fraction(top + 1, bracket + 1) * step**bracket)
        for index, stage in enumerate(range(top - bracket, top + 1)):
            count = min(entrants // step**index, space or entrants)
            rungs.append(Rung(stage, index, bracket, count, resources[stage]))
    rungs.sort(key=lambda rung: rung.stage)
    return Schedule(tuple(rungs), resources[0], max_resources, step, top + 1, top + 1)


def single_rung(n_candidates: int, n_resources: int) -> Schedule:
    return Schedule((Rung(0, 0, 0, n_candidates, n_resources),), n_resources, n_resources)
