"""The `cv_results_` table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from dask_halving.policy.standings import Standings


def results_table(
    standings: Standings,
    params: Sequence[Mapping[str, Any]],
    trial_columns: Sequence[str],
    train_scores: bool,
) -> dict[str, Any]:
    """`params` has one entry per trial; `trial_columns` names the fields of a trial to show."""
    trials = standings.trials
    table: dict[str, Any] = {
        name: np.array([getattr(trial, name) for trial in trials]) for name in trial_columns
    }
    for name in ("fit_time", "score_time"):
        times = [[getattr(outcome, name) for outcome in standings.of(trial)] for trial in trials]
        table |= _summary(name, np.array(times))
    table |= _param_columns(params)
    table["params"] = list(params)
    for metric in standings.metrics:
        for side in ("test", "train") if train_scores else ("test",):
            name = f"{side}_{metric or 'score'}"
            scores = standings.scores(trials, metric, side)
            table |= {f"split{fold}_{name}": column for fold, column in enumerate(scores.T)}
            table |= _summary(name, scores)
            if side == "test":
                table[f"rank_{name}"] = _ranks(standings, metric)
    return table


def _summary(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    with np.errstate(invalid="ignore", over="ignore"):
        return {f"mean_{name}": values.mean(axis=1), f"std_{name}": values.std(axis=1)}


def _ranks(standings: Standings, metric: str) -> np.ndarray:
    """Any trial of a later stage ranks above every trial of an earlier one."""
    above = len(standings.trials)
    ranks = []
    for stage in standings.stages:
        above -= len(stage)
        ranks.append(above + rankdata(-standings.means(stage, metric), method="min"))
    return np.concatenate(ranks).astype(np.int32)


def _param_columns(params: Sequence[Mapping[str, Any]]) -> dict[str, np.ma.MaskedArray]:
    columns = {}
    for name in dict.fromkeys(name for setting in params for name in setting):
        values = {row: setting[name] for row, setting in enumerate(params) if name in setting}
        numeric = all(isinstance(v, int | float | np.number | np.bool_) for v in values.values())
        data = np.empty(len(params), np.array(list(values.values())).dtype if numeric else object)
        mask = np.ones(len(params), bool)
        for row, value in values.items():
            data[row], mask[row] = value, False
        columns[f"param_{name}"] = np.ma.MaskedArray(data, mask)
    return columns
