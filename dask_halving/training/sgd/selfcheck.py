"""Compare the sweep with the installed scikit-learn, once for each kind of work in a process."""

import copy
import logging
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import SGDClassifier, SGDRegressor

from dask_halving.data.rows import Rows
from dask_halving.training.sgd.inputs import Matrix, matrix_of

logger = logging.getLogger(__name__)

Sweep = Callable[..., list[int]]


class Case(NamedTuple):
    """Work that is checked apart, so that a change to averaging, say, turns off only that."""

    dtype: str
    sparse: bool
    n_classes: int  # 0 for regression, and 3 for any more than two
    average: bool


def case_of(model: Any, params: Mapping[str, Any], matrix: Matrix) -> Case:
    n_classes = 0
    if isinstance(model, SGDClassifier):
        classes = getattr(model, "classes_", params.get("classes", ()))
        n_classes = 3 if np.size(classes) > 2 else 2
    return Case(matrix.dtype.name, matrix.sparse, n_classes, bool(model.average))


@cache
def passes(case: Case, sweep: Sweep) -> bool:
    try:
        _compare(case, sweep)
    except Exception as error:
        logger.warning("SGD models are trained one by one: the self-check failed with %r", error)
        return False
    return True


def _compare(case: Case, sweep: Sweep) -> None:
    generator = np.random.default_rng(0)
    X = generator.normal(scale=0.5, size=(60, 5)) * (generator.random((60, 5)) < 0.7)
    y: np.ndarray = X @ generator.normal(size=5) + generator.normal(size=60)
    params = {}
    if case.n_classes:
        y = y.argsort().argsort() * case.n_classes // len(y)
        params["classes"] = np.arange(case.n_classes)
    X = X.astype(case.dtype)
    weights = generator.uniform(0.5, 1.5, len(y))
    rows = Rows(sp.csr_matrix(X) if case.sparse else X, y, {"sample_weight": weights})
    batches = np.array_split(generator.permutation(len(y)), 3)

    ours = _models(case)
    theirs = copy.deepcopy(ours)
    if sweep(ours, rows, matrix_of(rows), batches, params):
        raise ValueError("the sweep left models untrained")
    for part in map(rows.take, batches):
        for model in theirs:
            model.partial_fit(part.X, part.y, **part.params, **params)

    # Not exact, because compilers for some processors fuse scikit-learn's multiplies and adds.
    tolerance = 1e-5 if case.dtype == "float32" else 1e-11
    for got, expected in zip(ours, theirs, strict=True):
        if vars(got).keys() != vars(expected).keys():
            raise ValueError(f"other attributes in {expected}")
        for name, value in vars(expected).items():
            if isinstance(value, np.ndarray | float):
                a, b = np.asarray(getattr(got, name)), np.asarray(value)
                alike = (a.shape, a.dtype) == (b.shape, b.dtype)
                if not (alike and np.allclose(a, b, rtol=tolerance, atol=tolerance)):
                    raise ValueError(f"another {name} in {expected}")


def _models(case: Case) -> list[Any]:
    """Every loss, penalty and schedule, with steps too small to amplify rounding."""
    settings = [
        ("squared_error", "l2", "invscaling"),
        ("huber", "elasticnet", "optimal"),
        ("squared_epsilon_insensitive", "l1", "adaptive"),
        ("epsilon_insensitive", None, "constant"),
    ]
    if case.n_classes:
        settings += [
            ("hinge", "l2", "optimal"),
            ("log_loss", "elasticnet", "optimal"),
            ("modified_huber", "l1", "optimal"),
            ("squared_hinge", "elasticnet", "invscaling"),
            ("perceptron", "l2", "constant"),
        ]
    passive_loss = "hinge" if case.n_classes else "epsilon_insensitive"
    settings += [(passive_loss, None, "pa1"), (passive_loss, "l2", "pa2")]

    models = []
    for i, (loss, penalty, schedule) in enumerate(settings):
        model = SGDClassifier(class_weight={0: 0.7, 1: 1.2}) if case.n_classes else SGDRegressor()
        model.loss, model.penalty, model.learning_rate = loss, penalty, schedule
        model.alpha, model.eta0 = (0.2 if schedule == "optimal" else 0.01), 0.1
        model.random_state, model.shuffle, model.fit_intercept = i % 2, i != 2, i != 3
        model.average = case.average and (25 if i % 2 else True)
        models.append(model)
    return models
