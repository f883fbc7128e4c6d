"""What the two boosters of scikit-learn have in common: `staged_*` methods."""

from collections.abc import Iterator, Sequence
from typing import Any

from .base import Load, Series, WarmStarting, staging_pays


class Staged(WarmStarting):
    def n_stages(self, model: Any) -> int:
        raise NotImplementedError

    def series(self, full: Any, sizes: Sequence[int], load: Load) -> Series | None:
        return _Stages(self, full, load) if staging_pays(sizes) else None


class _Stages:
    def __init__(self, family: Staged, full: Any, load: Load) -> None:
        self.family = family
        self.full = full
        self.load = load
        self.passes: dict[tuple[str, str], tuple[Iterator[Any], int, Any]] = {}

    def respond(self, model: Any, method: str, side: str) -> Any:
        staged = getattr(self.full, f"staged_{method}", None)
        if staged is None:
            return None
        stages, done, response = self.passes.pop((method, side), None) or (
            staged(self.load(side)),
            0,
            None,
        )
        wanted = self.family.n_stages(model)
        for _ in range(done, wanted):
            response = next(stages)
        self.passes[method, side] = stages, wanted, response
        if response is None or response.ndim == 0:
            return None
        # A staged binary decision comes as a column.
        return response.flatten() if response.shape[1:] == (1,) else response.copy()
