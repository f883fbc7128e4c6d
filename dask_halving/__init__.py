"""Hyper-parameter search by successive halving, on data larger than memory."""

from dask_halving import plot
from dask_halving.estimators.halving import (
    HalvingGridSearchCV,
    HalvingRandomSearchCV,
    HyperbandSearchCV,
)
from dask_halving.estimators.plain import GridSearchCV, RandomizedSearchCV
from dask_halving.estimators.plan import NotEnoughMemory, Plan
from dask_halving.version import __version__

__all__ = [
    "GridSearchCV",
    "HalvingGridSearchCV",
    "HalvingRandomSearchCV",
    "HyperbandSearchCV",
    "NotEnoughMemory",
    "Plan",
    "RandomizedSearchCV",
    "__version__",
    "plot",
]
