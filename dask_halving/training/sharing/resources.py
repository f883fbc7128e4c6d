"""What a parameter does when it is used as the resource."""

from typing import Any

from ..pipelines import is_pipeline, is_skipped
from .families import family_of, kin_of

_NO_EFFECT = frozenset(
    {
        "cache_size",
        "copy",
        "copy_X",
        "copy_x",
        "memory",
        "n_jobs",
        "nthread",
        "num_threads",
        "pre_dispatch",
        "verbose",
        "verbosity",
        "warm_start",
    }
)


def is_size(estimator: Any, resource: str) -> bool:
    """Whether the resource is the size of an ensemble that can be grown."""
    prefix = ""
    while is_pipeline(estimator):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    family = family_of(estimator)
    return family is not None and resource == prefix + family.size


def check_resource(estimator: Any, resource: str) -> None:
    """Refuse a parameter that would have no effect on the model."""
    reason = _why_idle(estimator, resource)
    if reason:
        raise ValueError(f"resource={resource!r} would have no effect on the model: {reason}")


def _why_idle(owner: Any, resource: str) -> str | None:
    *path, name = resource.split("__")
    for part in path:
        parts = owner.get_params() if hasattr(owner, "get_params") else {}
        if part not in parts:
            return None
        owner = parts[part]
        if is_skipped(owner) or (isinstance(owner, str) and owner == "drop"):
            return f"{part!r} is {owner!r}. Put an estimator there, or choose another resource."
    if name in _NO_EFFECT:
        return (
            f"{name} only changes how it is computed. Choose a parameter that buys a better "
            "model, such as n_estimators or max_iter, or use 'n_samples'."
        )
    kin = kin_of(owner)
    return kin.why_idle(owner, name) if kin else None
