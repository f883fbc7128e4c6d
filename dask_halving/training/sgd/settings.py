"""Which estimators the sweep covers, and their settings as the numbers that it reads.

A *lane* is one weight vector in training: a regressor, a binary classifier, or one class of
a one-vs-rest classifier.
"""

from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.linear_model import SGDClassifier, SGDRegressor

HINGE, PERCEPTRON, SQUARED_HINGE, MODIFIED_HUBER, LOGISTIC = range(5)
SQUARED, HUBER, INSENSITIVE, SQUARED_INSENSITIVE = range(5, 9)
LOSSES = {
    "hinge": HINGE,
    "perceptron": PERCEPTRON,
    "squared_hinge": SQUARED_HINGE,
    "modified_huber": MODIFIED_HUBER,
    "log_loss": LOGISTIC,
    "squared_error": SQUARED,
    "huber": HUBER,
    "epsilon_insensitive": INSENSITIVE,
    "squared_epsilon_insensitive": SQUARED_INSENSITIVE,
}

CONSTANT, OPTIMAL, INVSCALING, PA1, PA2 = range(5)
SCHEDULES = {
    "constant": CONSTANT,
    # It adapts between the epochs of one call, and partial_fit runs only one.
    "adaptive": CONSTANT,
    "optimal": OPTIMAL,
    "invscaling": INVSCALING,
    "pa1": PA1,
    "pa2": PA2,
}
PENALTIES = (None, "l2", "l1", "elasticnet")

INT32_MAX = 2**31 - 1
NO_SHUFFLE = -1

LANE = np.dtype(
    [
        ("loss", np.int32),
        ("schedule", np.int32),
        ("has_l1", np.bool_),
        ("has_l2", np.bool_),
        ("has_intercept", np.bool_),
        ("failed", np.bool_),
        ("alpha", float),
        ("l1_ratio", float),
        ("epsilon", float),
        ("eta0", float),
        ("power_t", float),
        ("average_from", float),
        ("positive_weight", float),
        ("negative_weight", float),
        # Carried from batch to batch.
        ("t", float),
        ("intercept", float),
        ("mean_intercept", float),
        # The kernel's own, within one batch.
        ("t0", float),
        ("dot", float),
        ("scale", float),
        ("l1_due", float),
        ("mean_share", float),
        ("mean_divisor", float),
    ],
    align=True,
)


def accepts(model: Any) -> bool:
    """Whether the sweep covers this estimator. Values out of range fail later, in `train`."""
    if type(model) not in (SGDClassifier, SGDRegressor) or "partial_fit" in vars(model):
        return False
    try:
        passive_loss = "hinge" if type(model) is SGDClassifier else "epsilon_insensitive"
        return bool(
            model.loss in LOSSES
            and model.penalty in PENALTIES
            and (SCHEDULES[model.learning_rate] < PA1 or model.loss == passive_loss)
            and not model.early_stopping
            and not model.verbose
            and model.average <= INT32_MAX
            # A generator's state would depend on the order in which models are trained.
            and isinstance(model.random_state, Integral | None)
            and isinstance(getattr(model, "class_weight", None), dict | None)
            and (not hasattr(model, "coef_") or type(model.coef_) is np.ndarray)
        )
    except (KeyError, TypeError, ValueError):
        return False


def describe(model: Any, count: int) -> np.ndarray:
    """The `count` lanes of an estimator that has been through `partial_fit`, without state."""
    lanes = np.zeros(count, LANE)
    lanes["loss"] = LOSSES[model.loss]
    lanes["schedule"] = SCHEDULES[model.learning_rate]
    lanes["has_l1"] = model.penalty in ("l1", "elasticnet")
    lanes["has_l2"] = model.penalty in ("l2", "elasticnet")
    lanes["has_intercept"] = model.fit_intercept
    lanes["l1_ratio"] = {"l1": 1, "elasticnet": model.l1_ratio or 0}.get(model.penalty, 0)
    lanes["average_from"] = model.average or np.inf
    for name in ("alpha", "epsilon", "eta0", "power_t"):
        lanes[name] = getattr(model, name)
    by_class = getattr(model, "_expanded_class_weight", (1.0, 1.0))
    lanes["positive_weight"] = by_class if count > 1 else by_class[1]
    lanes["negative_weight"] = 1.0 if count > 1 else by_class[0]
    return lanes


def shuffle_seeds(model: Any, count: int) -> tuple[int, ...]:
    """For each lane, the seed of the shuffle that `partial_fit` applies to every batch."""
    if not model.shuffle:
        return (NO_SHUFFLE,) * count
    if model.random_state is None:
        # Any order will do, and lanes with the same one share a pass.
        return (INT32_MAX,) * count
    return _draw_seeds(int(model.random_state), count, type(model) is SGDClassifier)


@lru_cache(maxsize=4096)
def _draw_seeds(random_state: int, count: int, classifier: bool) -> tuple[int, ...]:
    generator = np.random.RandomState(random_state)
    if count > 1:
        by_class = generator.randint(INT32_MAX, size=count).tolist()
        return tuple(_draw_seeds(seed, 1, True)[0] for seed in by_class)
    if classifier:
        # A classifier spends its first draw on something else.
        generator.randint(1, INT32_MAX)
    return (int(generator.randint(INT32_MAX)),)
