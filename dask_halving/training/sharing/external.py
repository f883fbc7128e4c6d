"""Training XGBoost on rows that do not fit in memory."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...data.rows import Rows
from .families import family_of


def fits_externally(estimator: Any) -> bool:
    """Whether this is a bare XGBoost estimator that can train from external memory."""
    family = family_of(estimator)
    return family is not None and family.streams and family.bin_settings(estimator) is not None


def fit_externally(
    estimator: Any,
    blocks: Callable[[], Iterator[Rows]],
    params: Mapping[str, Any],
    classes: Any,
    scratch: str | None,
    seed: int,
) -> Any:
    """Fit on blocks, which are read several times and must come in the same order each time."""
    from .families.xgb_external import fit_from_blocks

    fit_from_blocks(estimator, blocks, params, classes, scratch, seed)
    return estimator


def external_bytes(estimator: Any, n_rows: int, n_features: int, n_classes: int) -> int:
    """The peak memory of `fit_externally` above that of the idle process, for 20 MB blocks."""
    from .families.xgb_external import peak_bytes

    return peak_bytes(estimator, n_rows, n_features, n_classes)
