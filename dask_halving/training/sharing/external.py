"""Training XGBoost on rows that do not fit in memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...data.rows import Rows
from .families import family_of


@dataclass(frozen=True)
class Extent:
    rows: int
    features: int
    classes: int
    blocks: int
    categorical: bool


def fits_externally(estimator: Any) -> bool:
    """Whether this is a bare XGBoost estimator that can train from external memory."""
    family = family_of(estimator)
    return family is not None and family.streams and family.bin_settings(estimator) is not None


def fit_externally(
    estimator: Any,
    blocks: Callable[[], Iterator[Rows]],
    n_rows: int,
    params: Mapping[str, Any],
    classes: Any,
    scratch: str | None,
    seed: int,
) -> Any:
    """Fit on blocks, which are read several times and must come in the same order each time."""
    from .families.xgb_external import fit_from_blocks

    fit_from_blocks(estimator, blocks, n_rows, params, classes, scratch, seed)
    return estimator


def external_bytes(estimator: Any, candidates: Iterable[Mapping[str, Any]], extent: Extent) -> int:
    """The peak memory of `fit_externally` for the largest candidate, less the blocks being read."""
    from .families.xgb_external import peak_bytes

    return peak_bytes(estimator, candidates, extent)
