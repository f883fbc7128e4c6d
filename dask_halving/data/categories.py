"""One list of categories per column, shared by all blocks."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

Categories = Mapping[Hashable, pd.CategoricalDtype]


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
