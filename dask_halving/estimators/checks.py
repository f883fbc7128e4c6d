"""Refusing bad arguments before any data is read."""

import os
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from dask_halving.training import sharing
from dask_halving.training.foreign import inner_name, is_incremental, is_native
from dask_halving.training.heads import split_params
from dask_halving.training.pipelines import last_step
from dask_halving.training.problem import ROW_RESOURCES, Params, Recipe, one_of_each_kind

MAX_CANDIDATES = 1_000_000
Rule = tuple[Callable[[Any], bool], str]


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_word(value: Any, *words: str) -> bool:
    return isinstance(value, str) and value in words


def _count(*others: str | None) -> Rule:
    def allows(value: Any) -> bool:
        return (
            value > 0 if _is_integer(value) else isinstance(value, str | None) and value in others
        )

    return allows, " or ".join(["a positive integer", *map(repr, others)])


def _is_cv(cv: Any) -> bool:
    if isinstance(cv, str):
        return cv == "oob"
    if isinstance(cv, Real):
        return float(cv) >= 2 if _is_integer(cv) else 0 < float(cv) < 1
    return cv is None or hasattr(cv, "split") or hasattr(cv, "__iter__")


_FLAG: Rule = (lambda v: isinstance(v, bool | np.bool_), "True or False")
RULES: dict[str, Rule] = {
    "aggressive_elimination": _FLAG,
    "batch_size": _count("auto"),
    "checkpoint": (lambda v: v != "" and isinstance(v, str | os.PathLike | None), "a folder"),
    "cv": (_is_cv, "a number of folds above 1, a share between 0 and 1, 'oob', or a splitter"),
    "error_score": (lambda v: isinstance(v, Real) or _is_word(v, "raise"), "a number or 'raise'"),
    "estimator": (lambda v: hasattr(v, "fit") or hasattr(v, "partial_fit"), "an estimator"),
    "factor": (lambda v: isinstance(v, Real) and 1 < float(v) < np.inf, "a number greater than 1"),
    "max_resources": _count("auto"),
    "max_time": (lambda v: v is None or (isinstance(v, Real) and float(v) > 0), "seconds above 0"),
    "min_resources": _count("auto", "exhaust", "smallest"),
    "n_candidates": _count("exhaust"),
    "n_iter": _count(),
    "n_jobs": (lambda v: v is None or (_is_integer(v) and v != 0), "None or an integer but 0"),
    "refit": (lambda v: isinstance(v, bool | np.bool_ | str) or callable(v), "a bool or a metric"),
    "refit_samples": _count(None),
    "resource": (lambda v: isinstance(v, str), "'n_samples', 'partial_fit' or a parameter's name"),
    "return_train_score": _FLAG,
    "sampling": (
        lambda v: _is_word(v, "mixed", "blocks", "ordered"),
        "'mixed', 'blocks' or 'ordered'",
    ),
    "verbose": (lambda v: isinstance(v, Integral) and int(v) >= 0, "an integer, 0 or more"),
}


def check_arguments(search: Any) -> None:
    for name, value in search.get_params(deep=False).items():
        if name in RULES and not RULES[name][0](value):
            raise ValueError(
                f"The {name!r} parameter of {type(search).__name__} must be {RULES[name][1]}. "
                f"Got {value!r:.200} instead."
            )


def check_count(n_candidates: int) -> int:
    if n_candidates > MAX_CANDIDATES:
        raise ValueError(
            f"The search would have {n_candidates:,} candidates, and the limit is "
            f"{MAX_CANDIDATES:,}. Use a smaller grid, a random search with fewer candidates, or a "
            "larger min_resources."
        )
    if not n_candidates:
        raise ValueError("The search has no candidates. Give it at least one setting to try.")
    return n_candidates


def resource_of(search: Any) -> str:
    """dask-ml's `Incremental` asks for streaming, whatever the argument says."""
    resource, estimator = search.resource, search.estimator
    if is_incremental(estimator):
        if resource not in ROW_RESOURCES:
            raise ValueError(
                f"Incremental streams rows, so resource={resource!r} cannot be used with it. Pass "
                "the estimator that it wraps."
            )
        return "partial_fit"
    if resource not in ROW_RESOURCES:
        if resource not in estimator.get_params():
            raise ValueError(
                f"Cannot use resource={resource} which is not supported by estimator "
                f"{type(estimator).__name__}. Use 'n_samples', 'partial_fit', or one of its "
                "integer parameters."
            )
        if search.max_resources == "auto":
            raise ValueError(
                f"resource can only be 'n_samples' or 'partial_fit' when max_resources='auto'. "
                f"With resource={resource!r}, set max_resources to its largest value."
            )
    return str(resource)


def check_candidates(
    recipe: Recipe, candidates: Sequence[Params], resource: str, out_of_bag: bool
) -> None:
    """Build one candidate of each kind, which also finds unknown parameters."""
    for params in one_of_each_kind(candidates):
        if resource in params:
            raise ValueError(
                f"Cannot use parameter {resource} as the resource since it is part of the "
                "searched parameters. Take it out of them."
            )
        estimator = recipe.build(params)
        if resource == "partial_fit":
            _check_streams(estimator, recipe)
        elif resource != "n_samples":
            sharing.check_resource(estimator, inner_name(recipe.estimator, resource))
        if out_of_bag:
            sharing.check_out_of_bag(estimator)


def _check_streams(estimator: Any, recipe: Recipe) -> None:
    last = last_step(estimator)
    if not hasattr(last, "partial_fit"):
        instead = "It fits on Dask arrays by itself" if is_native(last) else "Or use one that has"
        raise ValueError(
            f"resource='partial_fit' needs an estimator with partial_fit, and {last!r:.200} has "
            f"none. Use resource='n_samples'. {instead}."
        )
    arguments = recipe.fit_arguments
    split_params(estimator, {**arguments.constants, **arguments.per_row})
