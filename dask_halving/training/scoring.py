"""Scores from predictions, so that one prediction serves several metrics and blocks add up.

A scikit-learn scorer is never taken apart. It is called on a stand-in for the model, which replays
responses that the real model gave earlier.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from numbers import Number
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from dask_halving.data.rows import Rows, concat_rows, private_copy
from dask_halving.training.foreign import LocalClusterer, is_classifier
from dask_halving.training.pipelines import last_step
from dask_halving.training.problem import Metric, Recipe, accepts
from dask_halving.training.reducers import BY_NAME, SUM, Reducer, reducer_for, weights_of

METHODS = ("predict", "predict_proba", "decision_function")
ACCURACY, R2 = metrics.get_scorer("accuracy"), metrics.get_scorer("r2")
NEED_EVERY_CLASS = (
    metrics.brier_score_loss,
    metrics.d2_brier_score,
    metrics.d2_log_loss_score,
    metrics.log_loss,
    metrics.top_k_accuracy_score,
)


class Replay(BaseEstimator):
    """Has the given methods, each of which hands its argument to `answer`."""

    def __init__(self, answers: Mapping[str, Callable[[Any], Any]], classes_: Any = None) -> None:
        self.answers, self.classes_ = answers, classes_

    def __getattr__(self, name: str) -> Callable[[Any], Any]:
        if name not in self.__dict__.get("answers", ()):
            raise AttributeError(name)

        def method(X: Any) -> Any:
            return self.answers[name](X)

        method.__name__ = name
        return method

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes_ is None else "classifier"
        return tags


class _Asked(Exception):
    pass


def _method_asked(scorer: Callable[..., Any], available: tuple[str, ...]) -> str | None:
    def ask(name: str) -> Callable[[Any], Any]:
        def answer(X: Any) -> None:
            raise _Asked(name)

        return answer

    try:
        scorer(Replay({name: ask(name) for name in available}), None, None)
    except _Asked as asked:
        return asked.args[0]
    except AttributeError:  # Called on the real model, the scorer will say what that lacks.
        pass
    return None


@dataclass(frozen=True)
class Rule:
    """How one metric is computed for one kind of model."""

    metric: Metric
    scorer: Any
    method: str | None = None
    """The response that it is computed from. None if the scorer needs the model and X."""
    function: Any = None
    reducer: Reducer | None = None

    @property
    def needs_all_of_X(self) -> bool:
        return self.method is None and self.reducer is None


@cache
def _default_scorer(kind: type) -> Any:
    """The scorer that the `score` method of this class amounts to, or SUM for k-means' inertia."""
    method = getattr(kind, "score", None)
    if method is ClassifierMixin.score or method is RegressorMixin.score:
        return ACCURACY if method is ClassifierMixin.score else R2
    if getattr(method, "__module__", "").startswith("dask_ml.linear_model"):
        return ACCURACY if hasattr(kind, "predict_proba") else R2
    if kind is LocalClusterer or "sklearn.cluster" in getattr(method, "__module__", ""):
        return SUM
    return None


def is_made_scorer(scorer: Any) -> bool:
    """Whether it came from a scorer name or from `make_scorer`."""
    return type(scorer) is type(ACCURACY)


def inside(scorer: Any) -> tuple[Any, dict[str, Any]]:
    """A made scorer's function and options, found by type because their names are not public."""
    held = vars(scorer).values()
    function = next((value for value in held if callable(value)), None)
    return function, next((value for value in held if isinstance(value, dict)), {})


def _is_named(scorer: Any, name: str) -> bool:
    named = metrics.get_scorer(name)
    return repr(scorer) == repr(named) and inside(scorer)[0] is inside(named)[0]


def _own_score(model: Any, *data: Any, **arguments: Any) -> Any:
    return model.score(*data, **arguments)


class Judge:
    """Works out the rules for each model, once per kind of model."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._rules: dict[Any, list[Rule]] = {}

    def rules(self, model: Any) -> list[Rule]:
        available = tuple(name for name in METHODS if hasattr(model, name))
        kind = type(last_step(model))
        if (kind, available) not in self._rules:
            rules = [self._rule(metric, kind, available) for metric in self.recipe.metrics]
            self._rules[kind, available] = rules
        return self._rules[kind, available]

    def _rule(self, metric: Metric, kind: type, available: tuple[str, ...]) -> Rule:
        arguments = {*metric.arguments.constants, *metric.arguments.per_row}
        only_weights = arguments <= {"sample_weight"} and not metric.arguments.constants
        scorer = metric.scorer or (_default_scorer(kind) if only_weights else None)
        if scorer is None or scorer is SUM:
            return Rule(metric, _own_score, reducer=scorer)
        method = _method_asked(scorer, available) if is_made_scorer(scorer) else None
        if method is None:
            return Rule(metric, scorer)
        function, options = inside(scorer)
        one_label = isinstance(self.recipe.classes, np.ndarray)
        reducer = reducer_for(function, options, one_label) if only_weights else None
        if reducer is None and only_weights and all(accepts(function, a) for a in arguments):
            reducer = next((r for name, r in BY_NAME.items() if _is_named(scorer, name)), None)
            reducer = reducer if one_label or method == "predict" else None
        plain_accuracy = function is metrics.accuracy_score and repr(scorer) == repr(ACCURACY)
        if plain_accuracy and one_label and only_weights:
            scorer = None
        return Rule(metric, scorer, method, function, reducer)

    def sheet(self, model: Any) -> "Sheet":
        # Neither dask-ml's classifiers nor MultiOutputClassifier.partial_fit set classes_.
        classes = getattr(model, "classes_", self.recipe.classes) if is_classifier(model) else None
        return Sheet(self.rules(model), classes)


@dataclass
class Sheet:
    """The scores of one model on one side of a fold, as they add up."""

    rules: list[Rule]
    classes: Any
    parts: dict[str, list[Rows]] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0

    def _attempt(self, recipe: Recipe, rule: Rule, step: Callable[[Rule], None]) -> None:
        if rule.metric.name in self.errors:
            return
        start = time.perf_counter()
        try:
            step(rule)
        except Exception as error:
            self.errors[rule.metric.name] = recipe.explain(error)
        self.seconds += time.perf_counter() - start

    def add_block(
        self, recipe: Recipe, rows: Rows, respond: Callable[[str], Any], model: Any
    ) -> None:
        """Take in some of the rows, for the metrics that can do with that."""
        respond = cache(respond)

        def step(rule: Rule) -> None:
            response = rows.X if rule.method is None else respond(rule.method)
            part = Rows(response, rows.y, rule.metric.arguments.cut(rows))
            if rule.reducer is not None:
                if rule.reducer.averages and not weights_of(part).any():
                    return
                scored = replace(rule, scorer=rule.reducer.block_scorer or rule.scorer)
                part = rule.reducer.chunk(part, lambda p: self._evaluate(recipe, scored, p, model))
            self.parts.setdefault(rule.metric.name, []).append(part)

        for rule in self.rules:
            if not rule.needs_all_of_X:
                self._attempt(recipe, rule, step)

    def add_whole(
        self,
        recipe: Recipe,
        rules: list[Rule],
        rows: Rows,
        respond: Callable[[str], Any],
        model: Any,
        X: Callable[[], Any],
    ) -> None:
        """Score on all the rows at once. `X` gives a private copy."""
        respond = cache(respond)

        def step(rule: Rule) -> None:
            response = X() if rule.method is None else respond(rule.method)
            whole = Rows(response, rows.y, rule.metric.arguments.cut(rows))
            self._store(rule, self._evaluate(recipe, rule, whole, model))

        for rule in rules:
            self._attempt(recipe, rule, step)

    def merge(self, later: "Sheet") -> None:
        for name, parts in later.parts.items():
            self.parts.setdefault(name, []).extend(parts)
        self.errors = later.errors | self.errors
        self.seconds += later.seconds

    def close(self, recipe: Recipe) -> None:
        """Turn the blocks' parts into scores."""

        def step(rule: Rule) -> None:
            parts = self.parts.pop(rule.metric.name, None)
            if not parts:
                raise ValueError("Every scored row has a sample weight of zero.")
            finalize = rule.reducer.finalize if rule.reducer else lambda rows, score: score(rows)
            whole = _joined(parts)
            self._store(rule, finalize(whole, lambda rows: self._evaluate(recipe, rule, rows)))

        for rule in self.rules:
            if not rule.needs_all_of_X:
                self._attempt(recipe, rule, step)
        self.parts.clear()

    def _store(self, rule: Rule, result: Any) -> None:
        named = result if isinstance(result, dict) else {rule.metric.name: result}
        for name, score in named.items():
            if not isinstance(score, Number) and np.size(score) != 1:
                raise ValueError(f"scoring must return a number, got {score!r:.200} instead.")
            self.scores[name] = float(np.asarray(score).item())

    def _evaluate(self, recipe: Recipe, rule: Rule, rows: Rows, model: Any = None) -> Any:
        if rule.scorer is None:
            right = np.asarray(rows.y).ravel() == np.asarray(rows.X).ravel()
            return np.average(right, weights=rows.params.get("sample_weight"))
        classes = self.classes
        if rule.method is not None and isinstance(recipe.classes, np.ndarray):
            rows, classes = _with_every_class(rule, rows, classes, recipe.classes)
        if rule.method is not None:
            model = Replay({rule.method: lambda response: response}, classes)
        # The scorer may write into what it gets. X itself is a private copy already.
        X = private_copy(rows.X) if rule.method or rule.reducer else rows.X
        rows = replace(Rows(None, rows.y, rows.params).copy(), X=X)
        data = (rows.X,) if rows.y is None else (rows.X, rows.y)
        return rule.scorer(model, *data, **rule.metric.arguments.copied_constants(), **rows.params)


def _joined(parts: list[Rows]) -> Rows:
    whole = concat_rows(parts)
    if not isinstance(whole.X, list):
        return whole
    # A classifier with several outputs gives a list of arrays, one for each output.
    outputs = [np.concatenate(output) for output in zip(*(part.X for part in parts), strict=True)]
    return Rows(outputs, whole.y, whole.params)


def _with_every_class(rule: Rule, rows: Rows, classes: Any, known: np.ndarray) -> tuple[Rows, Any]:
    """Mend what would fail for a class that the model, or else the rows, do not have."""
    if classes is None or rule.method == "predict":
        return rows, classes
    response, y = np.asarray(rows.X), np.asarray(rows.y).ravel()
    if rule.method == "predict_proba" and len(classes) < len(known):
        lacking = len(classes) == 1 or not np.isin(y, classes).all()
        if lacking and np.isin(classes, known).all():
            wide = np.zeros((len(y), len(known)), response.dtype)
            wide[:, known.searchsorted(classes)] = response[:, : len(classes)]
            response, classes, rows = wide, known, Rows(wide, rows.y, rows.params)
    if rule.function in NEED_EVERY_CLASS and len(set(y.tolist())) < len(classes):
        filler = np.full((len(classes), *response.shape[1:]), 1 / len(classes), response.dtype)
        weights = np.concatenate([weights_of(rows), np.zeros(len(classes))])
        y = np.concatenate([y, np.asarray(classes, y.dtype if y.dtype == object else None)])
        rows = Rows(np.concatenate([response, filler]), y, {"sample_weight": weights})
    return rows, classes


def verdict(sheets: Mapping[str, Sheet]) -> dict[str, Any]:
    """The fields of an outcome that come from the "test" and "train" sheets."""
    errors = (error for sheet in sheets.values() for error in sheet.errors.values())
    return {
        **{side: sheet.scores for side, sheet in sheets.items()},
        "score_time": sheets["test"].seconds,
        "score_error": next(errors, None),
    }
