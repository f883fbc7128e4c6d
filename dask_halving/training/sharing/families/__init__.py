"""The families of estimators whose work can be shared."""

from functools import lru_cache
from importlib import import_module
from typing import Any

from .base import Family, Series

__all__ = ["PLAIN", "Family", "Series", "family_of", "kin_of"]

PLAIN = Family()

# The package that defines the estimators -> our modules for them, imported on first sight.
_MODULES = {
    "sklearn.ensemble": ("forests", "bagging", "gradient_boosting", "histogram_boosting"),
    "xgboost": ("xgb",),
    "lightgbm": ("lgbm",),
}


@lru_cache(maxsize=256)
def _lookup(kind: type) -> Family | None:
    for package, modules in _MODULES.items():
        if any(f"{base.__module__}.".startswith(f"{package}.") for base in kind.__mro__):
            for module in modules:
                family: Family = import_module(f"{__name__}.{module}").FAMILY
                if issubclass(kind, family.classes):
                    return family
    return None


def kin_of(estimator: Any) -> Family | None:
    """The family of an estimator or its base class, for early stopping, threads and checks."""
    kind: type = type(estimator)
    return _lookup(kind)


def family_of(estimator: Any) -> Family | None:
    """The family with which it shares work. A subclass may fit in another way, so has none."""
    kin = kin_of(estimator)
    return kin if kin is not None and type(estimator) in kin.classes else None
