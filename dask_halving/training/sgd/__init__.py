"""Train many `SGDClassifier` and `SGDRegressor` models in one sweep over the rows.

Numba is imported by the first call of `train`, not by this package.
"""

from dask_halving.training.sgd.responses import respond
from dask_halving.training.sgd.settings import accepts
from dask_halving.training.sgd.sweep import train

__all__ = ["accepts", "respond", "train"]
