"""The two records that cross the layers: a trial goes down, an outcome comes up."""

from collections.abc import Mapping
from dataclasses import dataclass, field

SOLE = ""
"""The name of the metric when there is only one."""


@dataclass(frozen=True)
class Trial:
    """One candidate on one rung, and so one row of `cv_results_`."""

    candidate: int
    stage: int
    iter: int
    bracket: int
    n_resources: int


@dataclass(frozen=True)
class Outcome:
    """What came of a trial on one fold. A metric that failed is absent from the scores."""

    stage: int
    candidate: int
    fold: int
    test: Mapping[str, float] = field(default_factory=dict)
    train: Mapping[str, float] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0
    fit_error: str | None = None
    score_error: str | None = None
