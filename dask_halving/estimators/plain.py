"""Searches of one rung, in which every candidate gets all resources."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from dask_halving.estimators.base import BaseSearch
from dask_halving.estimators.candidates import grid, sampled
from dask_halving.estimators.docstrings import documented
from dask_halving.policy.schedule import Schedule, single_rung
from dask_halving.training.problem import Params


@dataclass(eq=False, repr=False, kw_only=True)
class _Plain(BaseSearch):
    cv: Any = None
    return_train_score: bool = False
    pre_dispatch: int | str = "2*n_jobs"

    _halves: ClassVar[bool] = False
    _trial_columns: ClassVar[tuple[str, ...]] = ()


@documented
@dataclass(eq=False, repr=False)
class GridSearchCV(_Plain):
    """Try every candidate of a grid. With `resource="partial_fit"` it runs out of core.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> GridSearchCV(SVC(), {"C": [0.01, 1]}).fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1}
    """

    param_grid: Any

    def _lay_out(self, smallest: int, largest: int, state: Any) -> tuple[Schedule, list[Params]]:
        candidates = grid(self.param_grid)
        return single_rung(len(candidates), largest), candidates


@documented
@dataclass(eq=False, repr=False)
class RandomizedSearchCV(_Plain):
    """Try `n_iter` random candidates. With `resource="partial_fit"` it runs out of core.

    Examples
    --------
    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> search = RandomizedSearchCV(SVC(), {"C": loguniform(0.01, 10)}, n_iter=4)
    >>> len(search.fit(*load_iris(return_X_y=True)).cv_results_["params"])
    4
    """

    param_distributions: Any
    _: KW_ONLY
    n_iter: int = 10

    def _lay_out(self, smallest: int, largest: int, state: Any) -> tuple[Schedule, list[Params]]:
        candidates = sampled(self.param_distributions, self.n_iter, state)
        return single_rung(len(candidates), largest), candidates
