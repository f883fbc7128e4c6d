"""What all searches have in common: `fit`, `plan`, and the methods of the best estimator."""

import os
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dask_halving.data.categories import with_categories
from dask_halving.data.sources import is_lazy
from dask_halving.engine.checkpoint import open_checkpoint
from dask_halving.engine.cluster import connect
from dask_halving.engine.progress import Listener, displays
from dask_halving.engine.runner import OutOfTime
from dask_halving.engine.search import Search
from dask_halving.estimators.applying import apply
from dask_halving.estimators.callbacks import Callbacks
from dask_halving.estimators.checks import check_arguments, resource_of
from dask_halving.estimators.plan import Plan
from dask_halving.estimators.preparation import Prepared, identify, prepare
from dask_halving.estimators.routing import Routes, make_router, make_scorers, route
from dask_halving.estimators.streamed_score import streamed_scores
from dask_halving.policy.records import SOLE
from dask_halving.policy.results import results_table
from dask_halving.policy.schedule import Schedule
from dask_halving.policy.standings import Standings, check_deciding_metric
from dask_halving.policy.verdicts import notices
from dask_halving.training.foreign import in_process, is_classifier, rewrap, unwrap
from dask_halving.training.problem import ROW_RESOURCES, Params


def _check_refit(search: "BaseSearch", name: str) -> None:
    if not search.refit:
        raise AttributeError(
            f"This {type(search).__name__} instance was initialized with `refit=False`. {name} is "
            "available only after refitting on the best parameters."
        )


def _delegated(name: str) -> Any:
    def available(search: "BaseSearch") -> bool:
        _check_refit(search, name)
        return bool(getattr(unwrap(getattr(search, "best_estimator_", search.estimator)), name))

    def method(self: "BaseSearch", X: Any) -> Any:
        check_is_fitted(self)
        return apply(in_process(self.best_estimator_), name, X, self._categories)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"Call `{name}` of the best estimator: lazily for Dask input, else at once."
    return available_if(available)(method)


@dataclass(eq=False, repr=False)
class BaseSearch(MetaEstimatorMixin, CallbackSupportMixin, BaseEstimator, ABC):
    """The generated constructors only store their arguments, as scikit-learn requires."""

    estimator: Any
    _: KW_ONLY
    resource: str = "n_samples"
    max_resources: int | str = "auto"
    cv: Any = 5
    scoring: Any = None
    refit: bool | str | Callable[[dict[str, Any]], int] = True
    error_score: float | str = np.nan
    return_train_score: bool = True
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None
    verbose: int = 0
    batch_size: int | str = "auto"
    refit_samples: int | None = None
    sampling: str = "mixed"
    checkpoint: str | os.PathLike[str] | None = None
    max_time: float | None = None

    _halves: ClassVar[bool] = True
    _trial_columns: ClassVar[tuple[str, ...]] = ("iter", "n_resources")

    @abstractmethod
    def _lay_out(self, smallest: int, largest: int, state: Any) -> tuple[Schedule, list[Params]]:
        """The schedule and the candidates, given the range of the resources and a random state."""

    def _store_schedule(self, schedule: Schedule, standings: Standings) -> None:
        """Set the fitted attributes that describe the rungs."""

    def _route(self, params: dict[str, Any]) -> tuple[Routes, Any]:
        """Check all that can be checked without the data. Returns `classes` apart."""
        check_arguments(self)
        classes = params.pop("classes", None) if resource_of(self) == "partial_fit" else None
        routes = route(self, "fit", params)
        if SOLE not in routes.scorers:
            check_deciding_metric(self._named_metric, routes.scorers, self._needs_metric)
        return routes, classes

    @property
    def _named_metric(self) -> str | None:
        return self.refit if isinstance(self.refit, str) else None

    @property
    def _needs_metric(self) -> bool:
        return self._halves or self.refit is True

    def plan(self, X: Any, y: Any = None, **params: Any) -> Plan:
        """Work out what `fit` would do with these arguments, and fit nothing.

        It counts the rows and the classes, and asks the workers how much memory they have.
        """
        routes, classes = self._route(params)
        with connect(self.n_jobs) as runner:
            runner.wait_for_workers()
            return runner.run(prepare(self, runner, X, y, routes, classes)).plan

    @with_callbacks
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Run the search, on the current `distributed.Client` or else on an embedded cluster.

        Parameters
        ----------
        X : Dask array or frame, Zarr array, memory map, NumPy, pandas, SciPy sparse or list
            The rows to tune on.
        y : the same kinds, default=None
            The targets, paired with the rows of X by position.
        **params
            Passed on to the estimator, the scorer and the splitter, as in scikit-learn. Those
            with an entry for each row are cut with the rows.
        """
        start = time.monotonic()
        routes, classes = self._route(params)
        deadline = None if self.max_time is None else start + self.max_time
        root = self._init_callback_context(max_subtasks=1 + bool(self.refit))
        root.call_on_fit_task_begin(estimator=self, X=X, y=y)
        with (
            self._explaining_timeout(),
            open_checkpoint(self.checkpoint) as checkpoint,
            connect(self.n_jobs) as runner,
        ):
            runner.wait_for_workers(deadline)
            seed = checkpoint.seed if checkpoint else None
            prepared = runner.run(prepare(self, runner, X, y, routes, classes, seed))
            prepared.plan.check()
            if checkpoint:
                identity = runner.run(identify(self, prepared))
                checkpoint.resume(prepared.problem.recipe.seed, identity)
            problem, standings = prepared.problem, self._standings(prepared, routes)
            with self._listening(root, len(problem.stops)) as listeners:
                parts = problem, prepared.trainer, standings, checkpoint
                search = Search(runner, *parts, listeners, prepared.plan.costs)
                complete = search.run_rungs(deadline)
                if not standings.stages:
                    raise OutOfTime
                self._conclude(search, prepared, complete)
        resource = None if problem.resource in ROW_RESOURCES else problem.resource
        for notice in notices(standings, problem.candidates, resource):
            warnings.warn(notice, stacklevel=3)
        root.call_on_fit_task_end(estimator=self, X=X, y=y)
        return self

    @contextmanager
    def _listening(self, root: Any, n_rungs: int) -> Iterator[list[Listener]]:
        listeners = [*displays(n_rungs, self.verbose), Callbacks(self, root, n_rungs)]
        with ExitStack() as stack:
            yield [stack.enter_context(closing(listener)) for listener in listeners]

    @contextmanager
    def _explaining_timeout(self) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            more = ", or run again to carry on from the checkpoint" if self.checkpoint else ""
            raise TimeoutError(
                f"max_time={self.max_time} ran out before any candidate had finished its first "
                f"rung. Allow more time or lower min_resources{more}."
            ) from None

    def _standings(self, prepared: Prepared, routes: Routes) -> Standings:
        return Standings(
            prepared.schedule,
            len(prepared.problem.folds),
            np.nan if isinstance(self.error_score, str) else float(self.error_score),
            self._named_metric,
            self._needs_metric,
            metrics={} if SOLE in routes.scorers else dict.fromkeys(routes.scorers),
        )

    def _conclude(self, search: Search, prepared: Prepared, complete: bool) -> None:
        """Set the results, and then refit: if that fails, the results are not lost with it."""
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        standings, problem = search.standings, prepared.problem
        trials = standings.trials
        params = [problem.params(trial) for trial in trials]
        self.cv_results_ = results_table(
            standings, params, self._trial_columns, self.return_train_score
        )
        scorers = make_scorers(self)
        self.scorer_ = scorers.get(SOLE, scorers)
        self.multimetric_ = SOLE not in standings.metrics
        self.n_splits_ = standings.n_folds
        self.cut_short_ = not complete
        self._trials = trials
        self._categories = problem.dataset.blocks[0].categories
        self._store_schedule(prepared.schedule, standings)
        if callable(self.refit):
            self.best_index_ = _checked_index(self.refit(self.cv_results_), len(trials))
        elif standings.metric is not None:
            self.best_index_ = standings.best_index()
        else:
            return
        self.best_params_ = params[self.best_index_]
        if standings.metric is not None and (self._halves or not callable(self.refit)):
            column = f"mean_test_{standings.metric or 'score'}"
            self.best_score_ = self.cv_results_[column][self.best_index_]
        if self.refit:
            model, self.n_refit_samples_, self.refit_time_ = search.refit(
                trials[self.best_index_], prepared.plan.refit_rows
            )
            self.best_estimator_ = rewrap(problem.recipe.configure(self.best_params_), model)
            if hasattr(model, "feature_names_in_"):
                self.feature_names_in_ = model.feature_names_in_

    def score(self, X: Any, y: Any = None, **params: Any) -> float:
        """Score the best estimator with the search's metric. Data on disk is streamed."""
        _check_refit(self, "score")
        check_is_fitted(self)
        routes, model = route(self, "score", params), in_process(self.best_estimator_)
        metric = SOLE if SOLE in routes.scorers else self._named_metric
        if metric is None:
            raise ValueError("With several metrics, score needs refit to name one of them.")
        result: Any
        if any(map(is_lazy, (X, y, *params.values()))):
            result = streamed_scores(model, X, y, routes, metric, self.n_jobs, self._categories)
        else:
            scorer, names = routes.scorers[metric]
            arguments = {argument: params[name] for argument, name in names.items()}
            X = with_categories(X, self._categories)
            result = (scorer or type(model).score)(model, X, y, **arguments)
        if isinstance(result, dict):
            return result[self._named_metric if self.multimetric_ else SOLE]
        return result

    predict = _delegated("predict")
    predict_proba = _delegated("predict_proba")
    predict_log_proba = _delegated("predict_log_proba")
    decision_function = _delegated("decision_function")
    score_samples = _delegated("score_samples")
    transform = _delegated("transform")
    inverse_transform = _delegated("inverse_transform")

    @property
    def classes_(self) -> Any:
        """The class labels of the best estimator."""
        _check_refit(self, "classes_")
        return in_process(self.best_estimator_).classes_

    @property
    def n_features_in_(self) -> int:
        """The number of features that the best estimator saw."""
        return unwrap(self.best_estimator_).n_features_in_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_" if self.refit else "cv_results_")

    def get_metadata_routing(self) -> MetadataRouter:
        """How metadata reaches the estimator, the scorers and the splitter."""
        return make_router(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(unwrap(self.estimator), "__sklearn_tags__"):
            inner = deepcopy(get_tags(unwrap(self.estimator)))
            tags.estimator_type = inner.estimator_type
            tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
            tags.input_tags.pairwise = inner.input_tags.pairwise
            tags.input_tags.sparse = inner.input_tags.sparse
        if is_classifier(self.estimator):
            tags.estimator_type = "classifier"
        return tags


def _checked_index(index: Any, count: int) -> int:
    if not isinstance(index, Integral):
        raise TypeError(f"best_index_ returned is not an integer: refit gave {index!r:.200}.")
    if not 0 <= int(index) < count:
        raise IndexError(f"best_index_ index out of range: refit gave {index} for {count} rows.")
    return int(index)
