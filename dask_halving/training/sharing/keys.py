"""Telling when two settings, or two sets of features, are the same."""

import hashlib
import pickle
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import cloudpickle
import numpy as np
import pandas as pd
import scipy.sparse as sp

T = TypeVar("T")


def key_of(value: Any) -> Hashable | None:
    """Equal only for equal settings. None for those that cannot be compared."""
    try:
        return _freeze(value)
    except Exception:
        return None


def _freeze(value: Any) -> Hashable:
    kind: Any = type(value)
    if value is None or kind in (str, int):
        return (value,)
    if kind in (bool, float) or isinstance(value, np.generic):
        # As parameters, 1, 1.0 and True differ, and NaN equals itself.
        return kind, repr(value)
    if kind in (list, tuple):
        return kind, *map(_freeze, value)
    if kind is dict:
        return kind, *((_freeze(name), _freeze(item)) for name, item in value.items())
    if isinstance(value, np.random.RandomState | np.random.Generator):
        raise TypeError("A generator has a state, not a setting.")
    if hasattr(kind, "get_params"):
        # Unlike get_params, this sees set_output and metadata requests.
        return kind, _freeze(dict(sorted(vars(value).items())))
    return hashlib.sha256(cloudpickle.dumps(value)).digest()


def digest(X: Any) -> bytes:
    """A fingerprint of the values in a matrix."""
    hasher = hashlib.sha256()
    if isinstance(X, pd.DataFrame):
        X = list(X.columns), list(X.dtypes), pd.util.hash_pandas_object(X, index=False).to_numpy()
    elif sp.issparse(X):
        X = X.tocsr()
        X = X.shape, X.data, X.indices, X.indptr
    hasher.update(pickle.dumps(X, 5, buffer_callback=lambda buffer: hasher.update(buffer.raw())))
    return hasher.digest()


def grouped(items: Iterable[T], key: Callable[[T], Hashable | None]) -> list[list[T]]:
    """Items with equal keys together, and each one whose key is None alone."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        found = key(item)
        groups.setdefault(object() if found is None else found, []).append(item)
    return list(groups.values())
