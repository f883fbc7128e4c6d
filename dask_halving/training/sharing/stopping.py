"""Cutting a stopping set from training rows."""

from typing import Any

import numpy as np
import pandas as pd

from ...data.rows import Rows, n_rows
from .stages import Stage

FRACTION = 0.1

# Fit parameters that are not per row, even when their length is the number of rows.
_CONSTANTS = ("callbacks", "categorical_feature", "classes", "feature_name", "feature_weights")


def stopping_mask(
    rows: Rows, stratify: bool, rng: np.random.Generator, fraction: float = FRACTION
) -> np.ndarray:
    """Which rows to hold out. Every class keeps a row to train on."""
    strata = np.zeros(len(rows), int)
    if stratify and np.size(rows.y) == len(rows):
        strata = pd.factorize(np.ravel(rows.y))[0]
    order = rng.permutation(len(rows))
    members = [order[strata[order] == stratum] for stratum in np.unique(strata)]
    mask = np.zeros(len(rows), bool)
    for index in members:
        mask[index[: min(round(fraction * len(index)), len(index) - 1)]] = True
    if members and not mask.any():
        largest = max(members, key=len)
        mask[largest[0]] = len(largest) > 1
    return mask


def _is_per_row(name: str, value: Any, total: int) -> bool:
    is_column = isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))
    return is_column and n_rows(value) == total and name.rpartition("__")[2] not in _CONSTANTS


def _select(rows: Rows, mask: np.ndarray) -> Rows:
    per_row = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in rows.params.items()
        if _is_per_row(name, value, len(rows))
    }
    part = Rows(rows.X, rows.y, per_row).take(np.flatnonzero(mask))
    return Rows(part.X, part.y, {**rows.params, **part.params})


def cut_stage(whole: Stage, stratify: bool, seed: int) -> Stage:
    """The fold less a stopping set, which no leading step will be fitted on."""
    mask = stopping_mask(whole.peek(), stratify, np.random.default_rng(seed))
    if not mask.any():
        raise ValueError(
            f"Early stopping needs a stopping set, but none of the {len(mask)} training rows can "
            "be spared. Train on more rows, or pass an eval_set."
        )
    return Stage(lambda: _select(whole.train(), ~mask), held=_select(whole.peek(), mask))
