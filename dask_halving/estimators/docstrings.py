"""Each argument and attribute is described once, for the docstrings of all searches."""

import inspect
import textwrap
from typing import TypeVar

C = TypeVar("C", bound=type)

ARGUMENTS = {
    "estimator": ("estimator", "A scikit-learn estimator or pipeline."),
    "param_grid": ("dict or list of dict", "Lists of values to try, by parameter name."),
    "param_distributions": (
        "dict or list of dict",
        "Distributions or lists to draw values from, by parameter name.",
    ),
    "n_candidates": (
        'int or "exhaust"',
        'How many candidates to draw. "exhaust" draws `max_resources // min_resources`.',
    ),
    "n_iter": ("int", "How many candidates to draw."),
    "factor": (
        "int or float above 1",
        "One in `factor` candidates goes on to the next rung, with `factor` times the resources.",
    ),
    "resource": (
        "str",
        '"n_samples" fits afresh on a sample of the rows. "partial_fit" streams rows, and a '
        "survivor carries on with new ones. Any other name is an integer parameter of the "
        'estimator, such as "n_estimators".',
    ),
    "min_resources": (
        'int, "auto", "exhaust" or "smallest"',
        'The resources of the first rung. "exhaust" is as many as let the last rung reach '
        '`max_resources`. "smallest" is two rows per fold and class, or 1 for a parameter. "auto" '
        'is "exhaust" if the number of candidates is given, else the larger of "smallest" and '
        "`max_resources // 81`.",
    ),
    "max_resources": (
        'int or "auto"',
        'The most resources that a candidate gets. "auto" is the number of rows. With '
        '"partial_fit", three times that is three epochs.',
    ),
    "aggressive_elimination": (
        "bool",
        "Repeat the first rung until few enough candidates are left for the last.",
    ),
    "cv": (
        'int, float, "oob", splitter, iterable or None',
        "A number of folds (None is 5) or the share of one holdout, both stratified for "
        'classifiers; "oob" for the out-of-bag rows of a bagged ensemble; or any splitter.',
    ),
    "scoring": (
        "str, callable, list, dict or None",
        "As in scikit-learn. With several metrics, the one that `refit` names decides.",
    ),
    "refit": (
        "bool, str or callable",
        "Whether to fit the winner on all rows. A string also names the metric that decides. A "
        "callable gets `cv_results_` and returns `best_index_`.",
    ),
    "refit_samples": ("int or None", "Refit on this many sampled rows instead of all."),
    "error_score": ('float or "raise"', "The score of a candidate that fails."),
    "return_train_score": ("bool", "Also score on the rows that a candidate trained on."),
    "batch_size": (
        'int or "auto"',
        'The most rows in a `partial_fit` call. "auto" is about a million values, and from 1,000 '
        "to 20,000 rows.",
    ),
    "sampling": (
        '"mixed", "blocks" or "ordered"',
        '"mixed" is right for any stored order. "blocks" reads only the blocks that it uses up, '
        'for data shuffled beforehand. "ordered" takes rows in stored order.',
    ),
    "checkpoint": (
        "path, fsspec URL or None",
        "A folder to save to and resume from. It holds pickles, so use only one that you trust.",
    ),
    "max_time": (
        "float or None",
        "Seconds after which no new work starts, except for the refit. The best candidate of the "
        "highest finished rung wins.",
    ),
    "random_state": ("int, RandomState or None", "Seeds the candidates, samples and holdout."),
    "n_jobs": (
        "int or None",
        "The size of the embedded cluster, by default all cores. Ignored when there is a client.",
    ),
    "pre_dispatch": ("int or str", "Accepted for scikit-learn's sake. It has no effect."),
    "verbose": ("int", "1 prints lines about each rung instead of a bar, and 2 about each fit."),
}
ATTRIBUTES = {
    "cv_results_": ("dict of arrays", "One row for each candidate and rung, as in scikit-learn."),
    "best_estimator_": ("estimator", "The winner, refitted."),
    "best_index_, best_params_, best_score_": ("int, dict, float", "The winner's row."),
    "n_refit_samples_": ("int", "The rows that the final model saw, counting every epoch."),
    "cut_short_": ("bool", "Whether `max_time` ended the search."),
    "scorer_, multimetric_, n_splits_, refit_time_, feature_names_in_": ("", "As in scikit-learn."),
}
HALVING_ATTRIBUTES = {
    "n_resources_, n_candidates_": ("list of int", "For each rung."),
    "min_resources_, max_resources_, n_remaining_candidates_": ("int", "As in scikit-learn."),
    "n_iterations_, n_possible_iterations_, n_required_iterations_": ("int", "As in scikit-learn."),
}


def _section(title: str, entries: dict[str, tuple[str, str]]) -> str:
    lines = [title, "-" * len(title)]
    for name, (kind, text) in entries.items():
        lines.append(f"{name} : {kind}" if kind else name)
        lines += textwrap.wrap(text, 88, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines) + "\n\n"


def documented(search: C) -> C:
    """Put the sections on parameters and attributes in front of the examples."""
    signature = inspect.signature(search).parameters
    arguments = {}
    for name, (kind, text) in ARGUMENTS.items():
        if name in signature:
            default = signature[name].default
            suffix = "" if default is inspect.Parameter.empty else f", default={default!r}"
            arguments[name] = kind + suffix, text
    attributes = ATTRIBUTES | (HALVING_ATTRIBUTES if "factor" in signature else {})
    sections = _section("Parameters", arguments) + _section("Attributes", attributes)
    search.__doc__ = inspect.cleandoc(search.__doc__ or "").replace(
        "Examples", sections + "Examples"
    )
    return search
