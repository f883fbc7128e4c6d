"""What one rung leaves for the next on the same fold."""

import pickle
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle

# Bounds memory when nearly every candidate needs bins of its own.
MAX_BINS = 4


@dataclass
class Bins:
    """A binned fold: filled by the first fit that needs it, and only read from then on."""

    content: Any = None
    n_bytes: int = 0
    seconds: float = 0.0


class Memo:
    """Ensembles to continue from, and binned folds.

    Ensembles are kept pickled, so that every reader gets its own and their size is known.
    """

    def __init__(self) -> None:
        self.ensembles: dict[Hashable, tuple[int, bytes]] = {}
        self.bins: dict[Hashable, Bins] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"ensembles": self.ensembles, "bins": {}}

    def __sizeof__(self) -> int:
        trees = sum(len(pickled) for _, pickled in self.ensembles.values())
        return object.__sizeof__(self) + trees + sum(bins.n_bytes for bins in self.bins.values())

    def keep_ensemble(self, key: Hashable, size: int, model: Any) -> None:
        # One that does not pickle is fitted afresh next time.
        with suppress(Exception):
            self.ensembles[key] = size, cloudpickle.dumps(model)

    def keep_bins(self, key: Hashable, bins: Bins) -> None:
        if bins.content is not None and len(self.bins) < MAX_BINS:
            self.bins[key] = bins


def find_ensemble(memos: Sequence[Memo], key: Hashable, below: int) -> Any:
    """A private copy of the largest ensemble smaller than `below`, or None."""
    kept = [memo.ensembles[key] for memo in memos if key in memo.ensembles]
    smaller = [entry for entry in kept if entry[0] < below]
    return pickle.loads(max(smaller, key=lambda entry: entry[0])[1]) if smaller else None


def find_bins(memos: Sequence[Memo], key: Hashable) -> Bins:
    return next((memo.bins[key] for memo in memos if key in memo.bins), Bins())
