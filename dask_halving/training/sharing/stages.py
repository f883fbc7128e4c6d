"""A fold as it looks after some leading steps."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NoReturn

from ...data.rows import Rows, private_copy
from .keys import digest


class Stage:
    """The fold before any step."""

    def __init__(self, load: Callable[[], Rows], held: Rows | None = None) -> None:
        self._load = load
        self._spare: Rows | None = None
        # The stopping set, if one was cut from the training rows.
        self.held = held

    def peek(self) -> Rows:
        """The training rows, only to be read."""
        if self._spare is None:
            self._spare = self._load()
        return self._spare

    def train(self, last: bool = False) -> Rows:
        """A private copy of the training rows. `last` promises that nobody will ask again."""
        rows, self._spare = self.peek(), None
        return rows

    def apply(self, key: Hashable, load: Callable[[], Any]) -> Any:
        """A private copy of other rows, known by `key`, after the steps so far."""
        return load()

    @property
    def identity(self) -> Hashable:
        """Equal on two rungs of a fold only if the last step sees the same features."""
        return None if self.held is None else self._digest

    @cached_property
    def _digest(self) -> Hashable:
        try:
            return digest(self.peek().X)
        except Exception:
            return object()


def _given_away() -> NoReturn:
    raise RuntimeError("The transformed rows were already handed to their last reader.")


class Transformed(Stage):
    """The fold after one more step, which is fitted here."""

    def __init__(self, parent: Stage, transformer: Any, rows: Rows, params: dict[str, Any]) -> None:
        if hasattr(transformer, "fit_transform"):
            X = transformer.fit_transform(rows.X, rows.y, **params)
        else:
            X = transformer.fit(rows.X, rows.y, **params).transform(rows.X)
        super().__init__(_given_away, parent.held)
        self._spare = Rows(X, rows.y, rows.params)
        self._parent = parent
        self._transformer = transformer
        self._applied: dict[Hashable, Any] = {}

    def train(self, last: bool = False) -> Rows:
        return super().train() if last else self.peek().copy()

    def apply(self, key: Hashable, load: Callable[[], Any]) -> Any:
        if key not in self._applied:
            self._applied[key] = self._transformer.transform(self._parent.apply(key, load))
        return private_copy(self._applied[key])

    @property
    def identity(self) -> Hashable:
        # Equal settings are not enough: an unseeded step gives other features on every fit.
        return self._digest
