"""The settings to try, counted before any is made."""

import math
from collections.abc import Mapping
from typing import Any

from sklearn.model_selection import ParameterGrid, ParameterSampler

from dask_halving.estimators.checks import check_count
from dask_halving.training.problem import Params


def space_size(space: Any) -> int | None:
    """How many settings there are, or None if some parameter has a distribution."""
    grids = [space] if isinstance(space, Mapping) else space
    if any(hasattr(values, "rvs") for grid in grids for values in grid.values()):
        return None
    return sum(math.prod(map(len, grid.values())) for grid in grids)


def grid(param_grid: Any) -> list[Params]:
    settings = ParameterGrid(param_grid)
    check_count(space_size(settings.param_grid) or 0)
    return list(settings)


def sampled(distributions: Any, count: int, state: Any) -> list[Params]:
    sampler = ParameterSampler(distributions, count, random_state=state)
    size = space_size(distributions)
    check_count(count if size is None else min(count, size))
    return list(sampler)
