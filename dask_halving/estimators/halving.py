"""Successive halving over a grid or over random candidates, and Hyperband."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from sklearn.utils import check_random_state

from dask_halving.estimators.base import BaseSearch
from dask_halving.estimators.candidates import grid, sampled, space_size
from dask_halving.estimators.checks import check_count
from dask_halving.estimators.docstrings import documented
from dask_halving.policy.schedule import Schedule, check_range, halving, hyperband
from dask_halving.policy.standings import Standings
from dask_halving.training.problem import Params

AUTO_RATIO = 81
"""With min_resources="auto", the last rung has up to this many times the resources of the first."""


@dataclass(eq=False, repr=False, kw_only=True)
class _Halving(BaseSearch):
    factor: float = 3
    min_resources: int | str = "auto"

    def _least(self, smallest: int, largest: int) -> int:
        """The first rung's resources, before "exhaust" raises them."""
        if self.min_resources == "auto":
            return max(smallest, largest // AUTO_RATIO)
        return smallest if isinstance(self.min_resources, str) else int(self.min_resources)

    def _store_schedule(self, schedule: Schedule, standings: Standings) -> None:
        self.n_resources_ = [stage[0].n_resources for stage in standings.stages]
        self.n_candidates_ = [len(stage) for stage in standings.stages]
        self.n_remaining_candidates_ = math.ceil(self.n_candidates_[-1] / schedule.factor)
        self.min_resources_, self.max_resources_ = schedule.min_resources, schedule.max_resources
        self.n_iterations_ = len(standings.stages)
        self.n_required_iterations_ = schedule.n_required_iterations
        self.n_possible_iterations_ = schedule.n_possible_iterations


@dataclass(eq=False, repr=False, kw_only=True)
class _OneBracket(_Halving):
    aggressive_elimination: bool = False

    def _schedule(self, count: int, smallest: int, largest: int, exhaust: bool) -> Schedule:
        least = smallest if exhaust else self._least(smallest, largest)
        aggressive = self.aggressive_elimination
        return halving(count, least, largest, self.factor, exhaust=exhaust, aggressive=aggressive)


@documented
@dataclass(eq=False, repr=False)
class HalvingGridSearchCV(_OneBracket):
    """Search a grid by successive halving.

    Every candidate gets a few resources, and the best go on with more.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> search = HalvingGridSearchCV(SVC(), {"C": [0.001, 0.01, 1]}, random_state=0)
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1}
    """

    param_grid: Any
    _: KW_ONLY
    min_resources: int | str = "exhaust"

    def _lay_out(self, smallest: int, largest: int, state: Any) -> tuple[Schedule, list[Params]]:
        candidates = grid(self.param_grid)
        exhaust = self.min_resources in ("exhaust", "auto")
        return self._schedule(len(candidates), smallest, largest, exhaust), candidates


@documented
@dataclass(eq=False, repr=False)
class HalvingRandomSearchCV(_OneBracket):
    """Search random candidates by successive halving.

    Every candidate gets a few resources, and the best go on with more.

    Examples
    --------
    >>> import dask.array as da
    >>> from scipy.stats import loguniform
    >>> from sklearn.linear_model import SGDClassifier
    >>> X = da.random.default_rng(0).normal(size=(9000, 5), chunks=(1000, 5))
    >>> search = HalvingRandomSearchCV(
    ...     SGDClassifier(), {"alpha": loguniform(1e-6, 1)}, n_candidates=9, resource="partial_fit"
    ... )
    >>> search.fit(X, X[:, 0] > 0).n_resources_
    [1000, 3000, 9000]
    """

    param_distributions: Any
    _: KW_ONLY
    n_candidates: int | str = "exhaust"

    def _lay_out(self, smallest: int, largest: int, state: Any) -> tuple[Schedule, list[Params]]:
        if self.n_candidates != "exhaust":
            count, exhaust = int(self.n_candidates), self.min_resources in ("exhaust", "auto")
        elif self.min_resources == "exhaust":
            raise ValueError(
                "n_candidates and min_resources cannot be both set to 'exhaust'. Give one a number."
            )
        else:
            check_range(self._least(smallest, largest), largest)
            count, exhaust = largest // self._least(smallest, largest), False
        candidates = sampled(self.param_distributions, count, state)
        return self._schedule(len(candidates), smallest, largest, exhaust), candidates


@documented
@dataclass(eq=False, repr=False)
class HyperbandSearchCV(_Halving):
    """Search random candidates with Hyperband (Li et al., JMLR 2018).

    It runs several brackets of successive halving, from one that starts many candidates on
    `min_resources` to one that starts a few on `max_resources`. Rungs with equal resources run
    together and share their reads. `cv_results_` gains "bracket", and `n_candidates_` counts over
    all brackets.

    Examples
    --------
    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> search = HyperbandSearchCV(SVC(), {"C": loguniform(0.01, 10)}, min_resources=50)
    >>> search.fit(*load_iris(return_X_y=True)).cv_results_["bracket"].tolist()
    [1, 1, 1, 1, 0, 0]
    """

    param_distributions: Any

    _trial_columns: ClassVar[tuple[str, ...]] = ("iter", "n_resources", "bracket")

    def _lay_out(self, smallest: int, largest: int, state: Any) -> tuple[Schedule, list[Params]]:
        if self.min_resources == "exhaust":
            raise ValueError(
                "min_resources='exhaust' does not apply to Hyperband, whose brackets always reach "
                "max_resources. Use 'auto', 'smallest' or a number."
            )
        space = space_size(self.param_distributions)
        schedule = hyperband(self._least(smallest, largest), largest, self.factor, space)
        check_count(schedule.n_candidates)
        state = check_random_state(state)
        counts = [rung.n_candidates for rung in schedule.rungs if rung.iter == 0]
        return schedule, [p for n in counts for p in sampled(self.param_distributions, n, state)]
