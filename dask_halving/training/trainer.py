"""What the engine asks of each meaning of a rung."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from dask_halving.policy.records import Trial
from dask_halving.training.problem import Ledger
from dask_halving.work import Work

Pending = Mapping[int, Sequence[Trial]]
"""By fold, the trials of one stage that have no outcome yet."""


class Trainer(Protocol):
    layout: tuple[int, ...]
    """Sizes that follow from the data, and that the results depend on."""

    def stage_bytes(self, n_resources: int) -> int:
        """The least memory in which one worker can run a rung."""

    def refit_bytes(self, n_rows: int) -> int: ...

    def refit_rows(self, refit_samples: int | None, max_resources: int) -> int: ...

    def passes(self, stage: int) -> float:
        """About how often a stage reads the data, as a share of all of it."""

    def run(self, stage: int, pending: Pending, ledger: Ledger) -> Work[None]:
        """Record an outcome for everything pending."""

    def refit(self, winner: Trial, n_rows: int, ledger: Ledger) -> Work[tuple[Any, int, float]]:
        """The final model, the rows that it saw, and the seconds that it trained."""
