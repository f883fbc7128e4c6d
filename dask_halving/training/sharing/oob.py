"""Out-of-bag predictions of bagged ensembles."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..pipelines import is_pipeline, last_step
from .families import kin_of
from .families.averaging import Averaging
from .job import Fitted


def _bagged_family(estimator: Any) -> Averaging:
    model = last_step(estimator)
    family, name = kin_of(model), type(model).__name__
    if not isinstance(family, Averaging):
        raise ValueError(
            f'cv="oob" needs a random forest, extra trees or bagging, but got {name}. '
            "Use one of those, or folds such as cv=5."
        )
    if not family.leaves_rows_out(model):
        raise ValueError(
            f'cv="oob" needs rows that are left out, but this {name} has bootstrap=False and '
            "trains every member on all rows. Set bootstrap=True."
        )
    return family


def check_out_of_bag(estimator: Any) -> None:
    """Refuse all but a bagged ensemble that leaves rows out, maybe as a pipeline's last step."""
    _bagged_family(estimator)


def out_of_bag(fitted: Fitted, X: Any) -> tuple[np.ndarray, Callable[[str], Any]]:
    """Which training rows have an out-of-bag prediction, and method -> responses for them."""
    family, model = _bagged_family(fitted.model), last_step(fitted.model)
    if fitted.features is not None:
        X = fitted.features()
    else:
        outer = fitted.model
        while is_pipeline(outer):
            X = outer[:-1].transform(X) if len(outer) > 1 else X
            outer = outer[-1]
    X = family.validated(model, X)
    counts = np.zeros(X.shape[0], int)
    left_out = []
    for drawn in model.estimators_samples_:
        left_out.append(np.bincount(drawn, minlength=len(counts)) == 0)
        counts += left_out[-1]
    mask = counts > 0
    if not mask.any():
        raise ValueError(
            f"None of the {len(mask)} training rows was left out of any of the {len(left_out)} "
            "members. Use more members, more rows or a smaller max_samples."
        )

    def mean(method: str) -> np.ndarray:
        total = None
        for member, rows in enumerate(map(np.flatnonzero, left_out)):
            if len(rows):
                vote = family.vote(model, member, X[rows], method)
                if total is None:
                    total = np.zeros((len(mask), *vote.shape[1:]))
                total[rows] += vote
        assert total is not None
        return (total[mask].T / counts[mask]).T

    def respond(method: str) -> Any:
        # Raises as the model would for a method that it lacks.
        getattr(model, method)
        return family.from_mean(model, method, mean(family.vote_method(model, method)))

    return mask, respond
