"""Which of the parameters of `fit` go to the estimator, the scorers and the splitter."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sklearn import get_config
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from dask_halving.data.sources import is_lazy
from dask_halving.policy.records import SOLE
from dask_halving.training.foreign import in_process, is_wrapper, unwrap
from dask_halving.training.pipelines import is_pipeline
from dask_halving.training.problem import Arguments, Metric, accepts
from dask_halving.training.scoring import inside, is_made_scorer

ALWAYS_PER_ROW = ("sample_weight", "groups")
NEVER_PER_ROW = (
    "categorical_feature",
    "classes",
    "coef_init",
    "eval_",
    "feature_",
    "intercept_init",
    "sample_weight_eval_set",
    "sample_weight_val",
    "X_val",
    "y_val",
)
"""Beginnings of names whose values may be as long as the data by chance."""

Names = Mapping[str, str]
"""For each argument of a method, the name under which the user passed it."""


def scoring_of(search: Any) -> Any:
    wrapped = search.scoring is None and is_wrapper(search.estimator)
    return search.estimator.scoring if wrapped else search.scoring


def make_scorers(search: Any) -> dict[str, Any]:
    scoring, estimator = scoring_of(search), unwrap(search.estimator)
    if scoring is None:
        return {SOLE: check_scoring(in_process(estimator, fitted=False))}
    check_scoring(None, scoring)
    if isinstance(scoring, str) or callable(scoring):
        return {SOLE: check_scoring(None, scoring)}
    named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
    return {name: check_scoring(estimator, each) for name, each in named.items()}


def _training_method(search: Any) -> str:
    """A streamed estimator may request its metadata for `partial_fit`, or else for `fit`."""
    estimator = unwrap(search.estimator)
    if search.resource != "partial_fit" or is_pipeline(estimator):
        return "fit"
    routing = get_routing_for_object(estimator)

    def asked(method: str) -> tuple[int, int]:
        """An alias counts for more, since scikit-learn makes some requests by default."""
        requests = getattr(getattr(routing, method, None), "requests", {}).values()
        return sum(isinstance(alias, str) for alias in requests), sum(map(bool, requests))

    return "partial_fit" if asked("partial_fit") > asked("fit") else "fit"


def _route_name(metric: str) -> str:
    return f"scorer_{metric}" if metric else "scorer"


def make_router(search: Any) -> MetadataRouter:
    trains = MethodMapping().add(caller="fit", callee=_training_method(search))
    scores = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
    splits = MethodMapping().add(caller="fit", callee="split")
    scorers = {_route_name(name): scorer for name, scorer in make_scorers(search).items()}
    router = MetadataRouter(owner=search)
    router.add(estimator=unwrap(search.estimator), method_mapping=trains)
    router.add(**scorers, method_mapping=scores)
    return router.add(splitter=search.cv, method_mapping=splits)


@dataclass(frozen=True)
class Routes:
    params: Mapping[str, Any]
    estimator: Names
    splitter: Names
    scorers: Mapping[str, tuple[Any, Names]]
    """By metric. The scorer is None for the estimator's own `score`."""

    def per_row(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parameters that must have an entry for each row, and those that may."""
        surely: dict[str, Any] = {}
        maybe: dict[str, Any] = {}
        for name, value in self.params.items():
            short = name.rsplit("__", 1)[-1]
            listed = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
            if listed and short in ALWAYS_PER_ROW:
                surely[name] = value
            elif listed and not short.startswith(NEVER_PER_ROW):
                (surely if is_lazy(value) else maybe)[name] = value
        return surely, maybe

    def arguments(self, names: Names, per_row: Collection[str]) -> Arguments:
        return Arguments(
            {argument: self.params[n] for argument, n in names.items() if n not in per_row},
            {argument: name for argument, name in names.items() if name in per_row},
        )

    def metrics(self, per_row: Collection[str]) -> list[Metric]:
        return [
            Metric(metric, scorer, self.arguments(names, per_row))
            for metric, (scorer, names) in self.scorers.items()
        ]


def route(search: Any, method: str, params: Mapping[str, Any]) -> Routes:
    """Names are routed in place of the values, which may be lazy and are cut later."""
    params = {name: value for name, value in params.items() if value is not None}
    names = {name: name for name in params}
    scorers = make_scorers(search)
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(search, method, **names)
        trains = routed["estimator"][_training_method(search)] if method == "fit" else {}
        splits = routed["splitter"]["split"] if method == "fit" else {}
        scored = {metric: routed[_route_name(metric)]["score"] for metric in scorers}
    else:
        splits = {"groups": names.pop("groups")} if "groups" in names else {}
        trains = names
        scored = {
            metric: names if method == "score" else _weights_for(search, scorer, names)
            for metric, scorer in scorers.items()
        }
    own = scoring_of(search) is None
    by_metric = {m: (None if own else scorer, dict(scored[m])) for m, scorer in scorers.items()}
    return Routes(params, dict(trains), dict(splits), by_metric)


def _weights_for(search: Any, scorer: Any, names: Names) -> Names:
    if "sample_weight" not in names:
        return {}
    if scoring_of(search) is None:
        function = in_process(search.estimator, fitted=False).score
    else:
        function = inside(scorer)[0] if is_made_scorer(scorer) else scorer
    if accepts(function, "sample_weight"):
        return {"sample_weight": "sample_weight"}
    warnings.warn(
        f"The scoring {scorer} does not support sample_weight, so the scores are not weighted.",
        stacklevel=2,
    )
    return {}
