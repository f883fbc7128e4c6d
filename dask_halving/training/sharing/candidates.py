"""A candidate seen as a row of leading steps and a last step."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sklearn.utils.validation import has_fit_parameter

from ..pipelines import is_pipeline, is_skipped, params_by_step
from .families import family_of, kin_of
from .keys import key_of


@dataclass(frozen=True)
class Step:
    """A leading step, by its place in the pipeline that holds it."""

    pipeline: Any
    position: int

    @property
    def name(self) -> str:
        return str(self.pipeline.steps[self.position][0])

    @property
    def transformer(self) -> Any:
        return self.pipeline.steps[self.position][1]

    @cached_property
    def key(self) -> Hashable | None:
        return key_of(self.transformer)

    def replace(self, transformer: Any) -> None:
        steps = list(self.pipeline.steps)
        steps[self.position] = self.name, transformer
        self.pipeline.steps = steps


def _comes_apart(estimator: Any) -> bool:
    """A malformed pipeline stays whole, and so raises its own error."""
    if not is_pipeline(estimator):
        return False
    try:
        names, (*leading, last) = zip(*estimator.steps, strict=True)
    except (TypeError, ValueError):
        return False
    kin = kin_of(last)
    harmless = set(kin.eval_params if kin else ())
    if _has(last, "fit") and not has_fit_parameter(last, "X_val"):
        harmless.add("X_val")  # The default from scikit-learn 1.10 on.
    return (
        all(isinstance(name, str) and "__" not in name for name in names)
        and len(set(names)) == len(names)
        and all(is_skipped(step) or _has(step, "fit", "transform") for step in leading)
        and _has(last, "fit")
        and set(estimator.transform_input or ()) <= harmless
    )


def _has(step: Any, *methods: str) -> bool:
    return not isinstance(step, type) and all(hasattr(step, method) for method in methods)


class Candidate:
    def __init__(self, index: int, estimator: Any) -> None:
        self.index = index
        self.estimator = estimator
        self.pipelines: list[Any] = []
        self.steps: list[Step] = []
        while _comes_apart(estimator):
            self.pipelines.append(estimator)
            steps = (Step(estimator, i) for i in range(len(estimator.steps) - 1))
            self.steps += [step for step in steps if not is_skipped(step.transformer)]
            estimator = estimator.steps[-1][1]
        self.last = estimator
        self.kin = kin_of(estimator)
        self.family = family_of(estimator)
        # Its share of the work done so far.
        self.seconds = 0.0
        # For each leading step and then the last: its name for a fit parameter -> the user's.
        self.routes: list[dict[str, str]] = []

    def route(self, params: Mapping[str, Any]) -> None:
        names = {name: name for name in params}
        self.routes = []
        for pipeline in self.pipelines:
            by_step = params_by_step(pipeline, names)
            self.routes += [by_step[step.name] for step in self.steps if step.pipeline is pipeline]
            names = by_step[pipeline.steps[-1][0]]
        self.routes.append(names)

    def params_at(self, depth: int, params: Mapping[str, Any]) -> dict[str, Any]:
        return {own: params[name] for own, name in self.routes[depth].items()}

    def needs_stopping_set(self, params: Mapping[str, Any]) -> bool:
        if self.kin is None or not self.kin.needs_stopping_set(
            self.last, self.params_at(-1, params)
        ):
            return False
        # A subclass that takes none presumably cuts its own.
        return any(has_fit_parameter(self.last, name) for name in self.kin.eval_params)

    @cached_property
    def bins_key(self) -> Hashable | None:
        settings = self.family.bin_settings(self.last) if self.family else None
        return None if settings is None else key_of((type(self.last).__name__, settings))

    @cached_property
    def ensemble_key(self) -> Hashable | None:
        """Equal for last steps that differ only in size, where the smaller is a prefix."""
        family = self.family
        if family is None or not family.size_of(self.last) or not family.nests(self.last):
            return None
        settings = family.settings(self.last)
        del settings[family.size]
        return key_of((type(self.last).__name__, settings))
