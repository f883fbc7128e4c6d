"""From a search's arguments and its data to a problem that the engine can run."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state, get_tags

from dask_halving.data.census import Census
from dask_halving.data.dataset import Dataset, open_dataset
from dask_halving.data.fingerprint import digest, digest_data
from dask_halving.data.folds import Splitting, make_folds
from dask_halving.data.sources import is_lazy
from dask_halving.engine.runner import Runner
from dask_halving.estimators.checks import check_candidates, resource_of
from dask_halving.estimators.plan import Plan, make_plan
from dask_halving.estimators.routing import Routes
from dask_halving.policy.schedule import Schedule
from dask_halving.training.fitted_rungs import FittedRungs
from dask_halving.training.foreign import is_classifier, is_native, unwrap
from dask_halving.training.native_rungs import NativeRungs
from dask_halving.training.pipelines import last_step
from dask_halving.training.problem import ROW_RESOURCES, Problem, Recipe
from dask_halving.training.scoring import Judge
from dask_halving.training.streamed_rungs import StreamedRungs
from dask_halving.training.trainer import Trainer
from dask_halving.work import Work

if TYPE_CHECKING:
    from dask_halving.estimators.base import BaseSearch

FAST_PATHS = "dask_halving.fast_paths"


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    schedule: Schedule
    trainer: Trainer
    plan: Plan


def open_inputs(
    runner: Runner, X: Any, y: Any, routes: Routes, whole: bool = False, merge: bool = False
) -> Work[Dataset]:
    surely, maybe = routes.per_row()
    labels = {} if y is None else {"y": np.asarray(y) if isinstance(y, list | tuple) else y}
    inputs = {"X": X, **labels, **surely}
    return open_dataset(inputs, maybe, runner.capacity, runner.persist, whole, merge)


def _randomness(search: "BaseSearch", saved: int | None) -> tuple[int, Any]:
    """The seed of the samples, and what to draw the candidates with, as scikit-learn would."""
    given = search.random_state
    state = check_random_state(given)
    if isinstance(given, int | np.integer):
        return int(given), int(given)
    before = copy.deepcopy(state)
    seed = int(state.randint(2**31)) if saved is None else saved
    return seed, before if search.checkpoint is None else seed


def _without_callbacks(estimator: Any) -> Any:
    """scikit-learn's callbacks talk over a socket of the client's, which workers cannot reach."""
    estimator = clone(estimator)
    for part in (estimator, *estimator.get_params().values()):
        if hasattr(part, "set_callbacks") and not isinstance(part, type):
            part.set_callbacks()
    return estimator


def _classes(census: Census, given: Any) -> Any:
    """The user may name classes that the data lacks."""
    if given is None:
        return census.output_classes if census.classes is None else census.classes
    if census.classes is None:
        return list(given) if census.output_classes else given  # An array means one label a row.
    if missing := sorted(set(census.classes.tolist()) - set(np.asarray(given).tolist())):
        raise ValueError(f"y has labels that classes lacks: {missing!r:.200}. Leave classes out.")
    return np.unique(given)


def prepare(
    search: "BaseSearch",
    runner: Runner,
    X: Any,
    y: Any,
    routes: Routes,
    classes: Any,
    saved_seed: int | None = None,
) -> Work[Prepared]:
    resource, inner = resource_of(search), unwrap(search.estimator)
    seed, sampler_state = _randomness(search, saved_seed)
    pairwise = hasattr(inner, "__sklearn_tags__") and get_tags(inner).input_tags.pairwise
    if pairwise:
        _check_kernel(X, resource)
    if y is None and _needs_labels(inner):
        raise ValueError(
            f"{type(inner).__name__} requires y to be passed, but the target y is None."
        )
    merge = search.sampling != "blocks" and not is_native(inner)
    dataset = yield from open_inputs(runner, X, y, routes, pairwise, merge)
    split_params = {argument: routes.params[name] for argument, name in routes.splitter.items()}
    splitting = Splitting(search.cv, is_classifier(inner), seed, X, y, split_params)
    census, folds = yield from make_folds(splitting, dataset, runner.capacity)

    largest = dataset.n_rows if search.max_resources == "auto" else int(search.max_resources)
    if resource == "n_samples" and largest > dataset.n_rows:
        raise ValueError(
            f"max_resources={largest} is more than n_samples={dataset.n_rows}. Lower it, or use "
            "resource='partial_fit' for several epochs."
        )
    smallest = 2 * len(folds) * len(census.totals) if resource in ROW_RESOURCES else 1
    schedule, candidates = search._lay_out(smallest, largest, sampler_state)
    per_row = dataset.blocks[0].spans.keys() - {"X", "y"}
    recipe = Recipe(
        _without_callbacks(search.estimator),
        routes.arguments(routes.estimator, per_row),
        routes.metrics(per_row),
        _classes(census, classes),
        bool(search.return_train_score),
        raises=search.error_score == "raise",
        fast=bool(dask.config.get(FAST_PATHS, True)),
        seed=seed,
    )
    out_of_bag = isinstance(search.cv, str)
    check_candidates(recipe, candidates, resource, out_of_bag)
    _check_model(recipe, recipe.build(candidates[0]), resource, out_of_bag)
    problem = Problem(
        recipe=recipe,
        candidates=candidates,
        resource=resource,
        stops=schedule.resources,
        dataset=dataset,
        census=census,
        folds=folds,
        halves=search._halves,
        out_of_bag=out_of_bag,
        pairwise=pairwise,
        sampling=search.sampling,
        batch_size=None if search.batch_size == "auto" else int(search.batch_size),
        capacity=runner.capacity,
    )
    kind = NativeRungs if is_native(inner) else FittedRungs
    trainer: Trainer = StreamedRungs(problem) if resource == "partial_fit" else kind(problem)
    refit_rows = trainer.refit_rows(search.refit_samples, largest) if search.refit else 0
    return Prepared(problem, schedule, trainer, make_plan(problem, schedule, trainer, refit_rows))


def _needs_labels(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).target_tags.required


def _check_kernel(X: Any, resource: str) -> None:
    if is_lazy(X) and not isinstance(X, np.memmap):
        raise ValueError("A precomputed kernel must be in memory. Pass numpy.asarray(X).")
    shape = X.shape if hasattr(X, "shape") else np.shape(X)
    if len(shape) != 2 or shape[0] != shape[1] or resource == "partial_fit":
        raise ValueError(
            f"X should be a square kernel matrix, which cannot be streamed; got shape {shape} and "
            f"resource={resource!r}."
        )


def _check_model(recipe: Recipe, model: Any, resource: str, out_of_bag: bool) -> None:
    if out_of_bag and any(rule.method is None for rule in Judge(recipe).rules(model)):
        raise ValueError(
            "cv='oob' scores out-of-bag predictions, so scoring must be a scorer's name or come "
            "from make_scorer."
        )
    model = last_step(model)
    two_classes_only = type(model).__module__.startswith("dask_ml.linear_model")
    if two_classes_only and recipe.classes is not None and set(recipe.classes) - {0, 1}:
        raise ValueError(
            f"dask-ml's {type(model).__name__} takes only the labels 0 and 1, and y has "
            f"{recipe.classes!r:.200}. Pass y == positive_label."
        )


def identify(search: "BaseSearch", prepared: Prepared) -> Work[Mapping[str, str]]:
    """A digest of everything that the outcomes depend on, by the name that an error gives it."""
    problem, recipe = prepared.problem, prepared.problem.recipe
    sides = [side for fold in problem.folds for side in (fold.train, fold.test)]
    settings = {
        "estimator": recipe.estimator,
        "candidates": problem.candidates,
        "schedule": [tuple(vars(rung).values()) for rung in prepared.schedule.rungs],
        "resource": problem.resource,
        "cv": [[side.cells, getattr(side, "bits", None), side.order] for side in sides],
        "scoring": [(m.name, m.scorer, vars(m.arguments)) for m in recipe.metrics],
        "refit": search.refit if isinstance(search.refit, str) else None,
        "fit parameters": [vars(recipe.fit_arguments), recipe.classes],
        "error_score": search.error_score,
        "return_train_score": recipe.train_scores,
        "random_state": recipe.seed,
        "sampling": problem.sampling,
        "batch_size": prepared.trainer.layout,
    }
    data = yield from digest_data(problem.dataset, problem.capacity)
    return {"data or its chunks": data} | {name: digest(value) for name, value in settings.items()}
