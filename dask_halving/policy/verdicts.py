"""What the user must be told about the outcomes: errors that stop a search, and warnings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from dask_halving.policy.records import SOLE, Outcome
from dask_halving.policy.standings import Standings, check_deciding_metric

Candidates = Sequence[Mapping[str, Any]]
SHOWN = 3


def check_last_stage(standings: Standings) -> None:
    """Refuse to choose among candidates that have no scores."""
    trials = standings.stages[-1]
    outcomes = [outcome for trial in trials for outcome in standings.of(trial)]
    if standings.metrics and SOLE not in standings.metrics:
        # A callable scorer shows only in its results that it gives several metrics.
        check_deciding_metric(standings.named_metric, standings.metrics, standings.needs_metric)
    metrics = [standings.metric] if standings.metric is not None else list(standings.metrics)
    if any(outcome.test for outcome in outcomes) and any(
        np.isfinite(standings.means(trials, metric)).any() for metric in metrics
    ):
        return
    causes = (outcome.fit_error or outcome.score_error for outcome in outcomes)
    cause = next(filter(None, causes), "The scorer returned NaN or an infinite value.")
    failed = all(outcome.fit_error for outcome in outcomes)
    raise ValueError(
        (f"All the {len(outcomes)} fits failed. " if failed else "")
        + f"No candidate has a finite score on rung {trials[0].stage} "
        f"(n_resources={trials[0].n_resources}), so none can be chosen. "
        f"Set error_score='raise' to debug a failure. The first cause:\n{cause}"
    )


def notices(standings: Standings, candidates: Candidates, resource: str | None) -> list[Warning]:
    """`resource` is the parameter that served as the resource, if one did."""
    outcomes = [outcome for trial in standings.trials for outcome in standings.of(trial)]
    found: list[Warning] = []
    for category, what, errors in (
        (FitFailedWarning, "fits failed", [(o, o.fit_error) for o in outcomes if o.fit_error]),
        (UserWarning, "scorings failed", [(o, o.score_error) for o in outcomes if o.score_error]),
    ):
        if errors:
            headline = (
                f"{len(errors)} {what} out of a total of {len(outcomes)}. Their score is "
                f"error_score={standings.error_score}. Set error_score='raise' to debug them."
            )
            found.append(category(headline + _causes(errors, candidates)))
    if odd := sum(not np.isfinite(score) for o in outcomes for score in o.test.values()):
        found.append(UserWarning(f"{odd} of the test scores are non-finite."))
    if standings.metric is not None:
        texts = [_tie(standings), resource and _decline(standings, resource)]
        found += [UserWarning(text) for text in texts if text]
    return found


def _causes(errors: Sequence[tuple[Outcome, str]], candidates: Candidates) -> str:
    by_cause: dict[str, Counter[int]] = {}
    for outcome, error in errors:
        by_cause.setdefault(error, Counter())[outcome.candidate] += 1
    text = ""
    for position, (error, failed) in enumerate(by_cause.items()):
        named = ", ".join(str(dict(candidates[index])) for index in list(failed)[: 3 * SHOWN])
        more = f" and {len(failed) - 3 * SHOWN} more" if len(failed) > 3 * SHOWN else ""
        detail = error if position < SHOWN else error.strip().splitlines()[-1]
        text += f"\n{'-' * 80}\n{failed.total()} times, for {named}{more}:\n{detail}"
        if position == 10 * SHOWN:
            return f"{text}\n...and {len(by_cause) - position - 1} more causes."
    return text


def _tie(standings: Standings) -> str | None:
    if len(standings.schedule.resources) == 1:
        return None
    tied = [
        str(index)
        for index, stage in enumerate(standings.stages)
        if len(stage) > 1 and len(set(standings.means(stage, standings.metric))) == 1
    ]
    if not tied:
        return None
    return (
        f"All candidates tie on rung {', '.join(tied)}, so earlier rungs and then their order "
        "decided. Raise min_resources, or use a finer metric."
    )


def _decline(standings: Standings, resource: str) -> str | None:
    trials = standings.trials
    winner = trials[standings.best_index()]
    top = trials[int(standings.means(trials, standings.metric).argmax())]
    top_scores, winner_scores = standings.scores([top, winner], standings.metric)
    gain = top_scores - winner_scores
    noise = gain.std(ddof=1) / np.sqrt(len(gain)) if len(gain) > 1 else 0.0
    if top.n_resources == winner.n_resources or not gain.mean() > noise:
        return None
    return (
        f"Scores got worse as {resource} grew: rung {top.stage} ({resource}={top.n_resources}) "
        f"scored {top_scores.mean():.6g}, better than the winner's {winner_scores.mean():.6g} at "
        f"{resource}={winner.n_resources}. Consider max_resources={top.n_resources}."
    )
