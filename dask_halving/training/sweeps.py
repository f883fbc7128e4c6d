"""Fast paths that train or apply many incremental models at once. They change time, not results."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from dask_halving.data.rows import Rows
from dask_halving.training import sgd


class Sweep(Protocol):
    """Both methods return None, with the models untouched, for input that they do not cover."""

    def accepts(self, model: Any) -> bool: ...

    def train(
        self,
        models: Sequence[Any],
        rows: Rows,
        batches: Sequence[np.ndarray],
        params: Mapping[str, Any],
    ) -> dict[int, Exception] | None: ...

    def respond(self, models: Sequence[Any], method: str, X: Any) -> list[Any] | None: ...


SWEEPS: tuple[Sweep, ...] = (sgd,)


def _claims(models: Sequence[Any]) -> Iterator[tuple[Sweep, list[int]]]:
    for sweep in SWEEPS:
        if claimed := [at for at, model in enumerate(models) if sweep.accepts(model)]:
            yield sweep, claimed


def train(
    models: Sequence[Any], rows: Rows, batches: Sequence[np.ndarray], params: Mapping[str, Any]
) -> dict[int, Exception | None]:
    """Train the models that a sweep covers. The result has their positions, and any failures."""
    done: dict[int, Exception | None] = {}
    for sweep, claimed in _claims(models):
        failures = sweep.train([models[at] for at in claimed], rows, batches, params)
        if failures is not None:
            done |= {at: failures.get(index) for index, at in enumerate(claimed)}
    return done


def respond(models: Sequence[Any], method: str, X: Any) -> dict[int, Any]:
    """The responses of the models that a sweep covers, by position."""
    done: dict[int, Any] = {}
    for sweep, claimed in _claims(models):
        responses = sweep.respond([models[at] for at in claimed], method, X)
        if responses is not None:
            done |= zip(claimed, responses, strict=True)
    return done
