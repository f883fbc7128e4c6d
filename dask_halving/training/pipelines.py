"""Taking a pipeline apart into its leading steps and its last step."""

from collections.abc import Mapping
from typing import Any

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import process_routing


def is_pipeline(estimator: Any) -> bool:
    """Subclasses may fit their steps in another way, so they do not count."""
    return type(estimator) is Pipeline


def last_step(estimator: Any) -> Any:
    while is_pipeline(estimator):
        estimator = estimator.steps[-1][1]
    return estimator


def is_skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def params_by_step(pipeline: Pipeline, params: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The fit parameters that `pipeline.fit` would hand to each of its steps."""
    by_step: dict[str, dict[str, Any]] = {name: {} for name, _ in pipeline.steps}
    if params and get_config()["enable_metadata_routing"]:
        routed = process_routing(pipeline, "fit", **params)
        for name in by_step.keys() & routed.keys():
            by_step[name] = {**routed[name].get("fit", {}), **routed[name].get("fit_transform", {})}
        return by_step
    for key, value in params.items():
        name, _, param = key.partition("__")
        if not param or name not in by_step:
            raise ValueError(
                f"The pipeline cannot route the fit parameter {key!r}. Name its step, as in "
                f"{pipeline.steps[-1][0]}__{param or key}=..."
            )
        by_step[name][param] = value
    return by_step
