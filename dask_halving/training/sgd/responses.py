"""Predictions of a group of linear models from one pass over X."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit
from sklearn.linear_model import SGDClassifier
from sklearn.utils import check_array

from dask_halving.training.sgd.inputs import is_numeric_table

BLOCK_BYTES = 256 * 1024


def respond(models: Sequence[Any], method: str, X: Any) -> list[np.ndarray] | None:
    """What `method` of each accepted model gives for X.

    None if that is not covered, or if scikit-learn would warn or raise for any of the models.
    """
    if not is_numeric_table(X):
        return None
    names = None
    if isinstance(X, pd.DataFrame) and any(isinstance(name, str) for name in X.columns):
        names = X.columns.tolist()
    if not all(_can_answer(model, method, X.shape[1], names) for model in models):
        return None
    try:
        X = check_array(X, accept_sparse="csr")
    except (TypeError, ValueError):
        return None
    products = _products([np.atleast_2d(model.coef_) for model in models], X)
    return [
        _answer(model, method, product + model.intercept_)
        for model, product in zip(models, products, strict=True)
    ]


def _can_answer(model: Any, method: str, n_features: int, names: list[Any] | None) -> bool:
    known = getattr(model, "feature_names_in_", None)
    return (
        method in ("predict", "decision_function", "predict_proba")
        and hasattr(model, method)
        and hasattr(model, "coef_")
        and model.coef_.shape[-1] == n_features
        and names == (None if known is None else known.tolist())
    )


def _products(coefs: Sequence[np.ndarray], X: Any) -> list[np.ndarray]:
    """`X @ coef.T` for each.

    BLAS picks its kernel, and so its rounding, by the shapes. A stacked product gives it the
    same shapes whatever the size of the group, and X is still read once, a block at a time.
    """
    if sp.issparse(X):
        # Stacking wide weights would cost more than the products.
        return [X @ coef.T for coef in coefs]
    alike: dict[tuple[int, np.dtype], list[int]] = {}
    for i, coef in enumerate(coefs):
        alike.setdefault((len(coef), np.result_type(coef, X)), []).append(i)
    products: dict[int, np.ndarray] = {}
    step = max(64, BLOCK_BYTES // (X.shape[1] * X.itemsize))
    for (count, dtype), members in alike.items():
        stack = np.array([coefs[i] for i in members], dtype).transpose(0, 2, 1)
        out = np.empty((len(members), len(X), count), dtype)
        for start in range(0, len(X), step):
            block = np.ascontiguousarray(X[start : start + step], dtype)
            np.matmul(block, stack, out=out[:, start : start + step])
        products.update(zip(members, out, strict=True))
    return [products[i] for i in range(len(coefs))]


def _answer(model: Any, method: str, scores: np.ndarray) -> np.ndarray:
    binary = scores.shape[1] == 1
    if binary:
        scores = scores[:, 0]
    if method == "decision_function" or not isinstance(model, SGDClassifier):
        return scores
    if method == "predict":
        return model.classes_.take(scores > 0 if binary else scores.argmax(axis=1))

    if model.loss == "log_loss":
        chances = expit(scores)
    else:
        # Zadrozny and Elkan (2002), for the modified Huber loss.
        chances = (np.clip(scores.astype(float) if binary else scores, -1, 1) + 1) / 2
    if binary:
        return np.column_stack([1 - chances, chances])
    chances[~chances.any(axis=1)] = 1
    return chances / chances.sum(axis=1, keepdims=True)
