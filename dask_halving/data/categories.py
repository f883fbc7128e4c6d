"""Columns of categories and of text, made alike in all blocks."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

Categories = Mapping[Hashable, pd.CategoricalDtype]
DEFAULT_TEXT = pd.Series(["a"]).dtype
"""Objects before pandas 3."""


def _is_nullable_text(dtype: Any) -> bool:
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    nullable = isinstance(dtype, pd.StringDtype | pd.ArrowDtype) and dtype.na_value is pd.NA
    return nullable and dtype.type is str


def _default_text(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        names = pd.Index(column.cat.categories.tolist())
        recoded = pd.Categorical.from_codes(column.cat.codes, names, column.cat.ordered)
        return pd.Series(recoded, column.index, name=column.name)
    if isinstance(DEFAULT_TEXT, pd.StringDtype):
        return column.astype(DEFAULT_TEXT)
    return pd.Series(column.to_numpy(object, na_value=np.nan), column.index, name=column.name)


def with_default_text(values: Any) -> Any:
    """Text as pandas reads it. Dask marks its gaps with `pd.NA`, which encoders fail on."""
    if isinstance(values, pd.Series):
        return _default_text(values) if _is_nullable_text(values.dtype) else values
    dtypes = values.dtypes if isinstance(values, pd.DataFrame) else []
    if text := [at for at, dtype in enumerate(dtypes) if _is_nullable_text(dtype)]:
        values = values.copy(deep=False)
        for at in text:
            values.isetitem(at, _default_text(values.iloc[:, at]))
    return values


def categories_of(values: Any) -> Categories:
    """A Series has one column, named None."""
    if isinstance(values, pd.Series):
        dtypes: Iterable[tuple[Hashable, Any]] = [(None, values.dtype)]
    else:
        dtypes = values.dtypes.items() if isinstance(values, pd.DataFrame) else []
    return {name: dtype for name, dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)}


def merge_categories(found: Iterable[Categories]) -> Categories:
    merged: dict[Hashable, pd.CategoricalDtype] = {}
    for categories in found:
        for name, dtype in categories.items():
            merged[name] = _union(name, merged.get(name, dtype), dtype)
    return merged


def _union(name: Hashable, a: pd.CategoricalDtype, b: pd.CategoricalDtype) -> pd.CategoricalDtype:
    if a.categories.equals(b.categories):
        return a
    if not (len(a.categories) and len(b.categories)):  # An empty list may be of any dtype.
        return a if len(a.categories) else b
    if a.ordered or b.ordered:
        for long, short in ((a, b), (b, a)):
            if long.categories[long.categories.isin(short.categories)].equals(short.categories):
                return long
        raise ValueError(
            f"Column {name!r} is ordered as {list(a.categories)} in one partition and as "
            f"{list(b.categories)} in another. Give it one order with .cat.set_categories()."
        )
    union = a.categories.append(b.categories).unique()
    with suppress(TypeError):  # Values of mixed types have no order.
        union = union.sort_values()
    return pd.CategoricalDtype(union)


def with_categories(values: Any, categories: Categories) -> Any:
    """Recode categorical columns. Values that are not listed keep codes after the listed ones."""
    for name, own in categories_of(values).items() if categories else ():
        shared = categories.get(name, own).categories
        if not shared.equals(own.categories):
            unlisted = own.categories[~own.categories.isin(shared)]
            shared = shared.append(unlisted) if len(unlisted) else shared
            if isinstance(values, pd.Series):
                return values.cat.set_categories(shared)
            values = values.copy(deep=False)
            values[name] = values[name].cat.set_categories(shared)
    return values
