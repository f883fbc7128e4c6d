"""What a group of candidates is given, and what comes back for each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from ...data.rows import Rows


@dataclass(frozen=True)
class Job:
    """One fold. Each call of `train` or of a side gives a private copy."""

    train: Callable[[], Rows]
    sides: Mapping[str, Callable[[], Any]]
    seed: int
    fast: bool
    # A later rung will fit larger ensembles on the same rows.
    grows: bool


@dataclass(frozen=True)
class Fitted:
    """One candidate. Its callables are valid only until the next candidate is asked for."""

    index: int
    model: Any
    seconds: float
    error: Exception | None
    # (method, side) -> what that method of the model gives for that side.
    respond: Callable[[str, str], Any]
    # The X on which a pipeline's last step was fitted, which `transform` may not reproduce.
    features: Callable[[], Any] | None = None


def failure(index: int, seconds: float, error: Exception) -> Fitted:
    def respond(method: str, side: str) -> NoReturn:
        raise error

    return Fitted(index, None, seconds, error, respond)
