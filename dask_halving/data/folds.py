"""From the `cv` argument to folds."""

import copy
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit, check_cv

from dask_halving.data.census import Census, Labels, plain_census, take_census
from dask_halving.data.counting import class_quotas
from dask_halving.data.dataset import Dataset
from dask_halving.data.sides import Fold, Holdout, Listed, RankRange, Side
from dask_halving.data.sources import is_lazy
from dask_halving.work import Capacity, Work

Span = tuple[int, int]


@dataclass(frozen=True)
class Splitting:
    """The user's `cv` and what it may look at."""

    cv: Any
    classifier: bool
    seed: int
    X: Any
    y: Any
    params: Mapping[str, Any]


def make_folds(
    splitting: Splitting, dataset: Dataset, capacity: Capacity
) -> Work[tuple[Census, list[Fold]]]:
    cv: Any = 5 if splitting.cv is None else splitting.cv
    y = splitting.y
    by_class = splitting.classifier and y is not None
    if isinstance(cv, Integral):
        cv = (StratifiedKFold if by_class and _n_columns(y) == 1 else KFold)(int(cv))
    spans = _spans(cv, dataset.n_rows)
    marks = sorted({row for fold in spans for span in fold for row in span})
    if by_class:
        census = yield from take_census(dataset, marks, capacity, None if is_lazy(y) else y)
    else:
        census = plain_census(dataset, marks)
    if isinstance(cv, str):
        return census, [Fold(Side(census), Side(census))]
    if isinstance(cv, float | np.floating):
        folds = [_holdout(float(cv), census, splitting.seed)]
    elif spans:
        folds = [_between(train, test, census) for train, test in spans]
    elif type(cv) is StratifiedKFold and not cv.shuffle and census.classes is not None:
        folds = _stratified(cv.n_splits, census)
    else:
        folds = yield from _run_splitter(check_cv(cv), splitting, dataset, census, capacity)
    for index, fold in enumerate(folds):
        if not (fold.train.size and fold.test.size):
            raise ValueError(
                f"Fold {index} of cv={cv!r:.200} has {fold.train.size} training rows and "
                f"{fold.test.size} test rows, with n_samples={dataset.n_rows}. It needs both."
            )
    return census, folds


def _n_columns(y: Any) -> int:
    if hasattr(y, "columns"):
        return len(y.columns)
    return math.prod((y if hasattr(y, "shape") else np.asarray(y)).shape[1:])


def _spans(cv: Any, size: int) -> list[tuple[Span, Span]]:
    """Training and test rows of the splitters that cut by position. Test rows never train."""
    if type(cv) is KFold and not cv.shuffle:
        _check_enough(cv.n_splits, size)
        even, extra = divmod(size, cv.n_splits)
        edges = [fold * even + min(fold, extra) for fold in range(cv.n_splits + 1)]
        return [((0, size), test) for test in pairwise(edges)]
    if type(cv) is not TimeSeriesSplit:
        return []
    _check_enough(cv.n_splits + 1, size)
    length = size // (cv.n_splits + 1) if cv.test_size is None else cv.test_size
    first = size - cv.n_splits * length
    if first <= cv.gap:
        raise ValueError(
            f"Too many splits={cv.n_splits} for n_samples={size} with test_size={length} and "
            f"gap={cv.gap}. Lower one of them."
        )
    longest = cv.max_train_size or size
    return [
        ((max(start - cv.gap - longest, 0), start - cv.gap), (start, start + length))
        for start in range(first, size, length)
    ]


def _check_enough(n_splits: int, size: int) -> None:
    if n_splits > size:
        raise ValueError(
            f"Cannot have number of splits n_splits={n_splits} greater than the number of "
            f"samples: n_samples={size}. Use fewer folds."
        )


def _between(train: Span, test: Span, census: Census) -> Fold:
    held = census.before[test[0]], census.before[test[1]]
    if train[1] >= test[1]:
        return Fold(RankRange(census, *held, inside=False), RankRange(census, *held))
    trained = census.before[train[0]], census.before[train[1]]
    return Fold(RankRange(census, *trained), RankRange(census, *held))


def _stratified(n_splits: int, census: Census) -> list[Fold]:
    """Rows sorted by class are dealt to the folds in turn, which gives each fold's share."""
    totals = census.totals
    _check_enough(n_splits, int(totals.sum()))
    if n_splits > totals.max():
        raise ValueError(
            f"n_splits={n_splits} cannot be greater than the number of members in each class. "
            "Use fewer folds."
        )
    if n_splits > totals.min():
        warnings.warn(
            f"The least populated class in y has only {totals.min()} members, which is less than "
            f"n_splits={n_splits}.",
            stacklevel=2,
        )
    edges = np.cumsum([0, *totals[census.first_seen]])
    shares = np.zeros((n_splits + 1, len(totals)), np.int64)
    for fold in range(n_splits):
        shares[fold + 1, census.first_seen] = np.diff((edges - fold + n_splits - 1) // n_splits)
    return [
        Fold(RankRange(census, low, high, inside=False), RankRange(census, low, high))
        for low, high in pairwise(np.cumsum(shares, axis=0))
    ]


def _holdout(share: float, census: Census, seed: int) -> Fold:
    held = math.ceil(Fraction(share).limit_denominator(10**9) * int(census.totals.sum()))
    # One row of each class always trains.
    quotas = class_quotas(held, census.totals - 1)
    return Fold(Holdout(census, quotas, seed, inside=False), Holdout(census, quotas, seed))


def _run_splitter(
    cv: Any, splitting: Splitting, dataset: Dataset, census: Census, capacity: Capacity
) -> Work[list[Fold]]:
    size = dataset.n_rows
    inputs = {"y": splitting.y, **splitting.params}
    if lazy := [name for name, values in inputs.items() if is_lazy(values)]:
        fetched = yield from dataset.fetch(lazy, capacity)
        inputs |= {name: fetched.y if name == "y" else fetched.params[name] for name in lazy}
    y = inputs.pop("y")
    if getattr(cv, "random_state", 0) is None:
        cv = copy.copy(cv)
        cv.random_state = splitting.seed  # so that a resumed search gets the same folds
    codes = Labels(size, y, census.classes).codes
    folds = []
    for train, test in cv.split(_stand_in(cv, splitting.X, dataset), y, **inputs):
        sides = (Listed.of(_row_numbers(rows, size), census, codes) for rows in (train, test))
        folds.append(Fold(*sides))
    if not folds:
        raise ValueError(f"cv={splitting.cv!r:.200} gave no folds. Is it a used-up generator?")
    return folds


def _stand_in(cv: Any, X: Any, dataset: Dataset) -> Any:
    """What the splitter gets for X: X itself only if it is in memory."""
    if type(cv).__module__.startswith("dask_ml."):
        import dask.array as da

        return da.zeros((dataset.n_rows, 1), chunks=(tuple(dataset.lengths.tolist()), 1))
    return np.broadcast_to(0.0, (dataset.n_rows, 1)) if is_lazy(X) else X


def _row_numbers(rows: Any, size: int) -> np.ndarray:
    rows = np.asarray(rows)
    if rows.dtype == bool and len(rows) == size:
        return np.flatnonzero(rows)
    if rows.size and (rows.dtype.kind not in "iu" or rows.max() >= size or rows.min() < -size):
        raise ValueError(f"cv must give row numbers below {size}; got {rows!r:.200}.")
    return rows.astype(np.int64) % size
