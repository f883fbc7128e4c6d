"""Pictures of a fitted search. They need matplotlib: `pip install "dask-halving[plot]"`."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["params", "rungs"]

OUT, ON, BEST = "#9aa0a6", "#1f77b4", "#d95f02"
MOST_TICKS = 12
MOST_CHARACTERS = 24


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    return pyplot


def _trials(search: Any, metric: str | None) -> tuple[pd.DataFrame, str]:
    """One row for each row of `cv_results_`, and the name of the score."""
    check_is_fitted(search)
    results = search.cv_results_
    names = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
    metric = metric or (search.refit if search.refit in names else names[0])
    if metric not in names:
        raise ValueError(f"metric={metric!r} was not computed. Choose one of {names}.")
    trials = pd.DataFrame(search._trials)
    trials["score"] = results[f"mean_test_{metric}"]
    trials["last"] = ~trials["candidate"].duplicated(keep="last")
    trials["best"] = trials.index == getattr(search, "best_index_", -1)
    trials["finite"] = np.isfinite(trials["score"])
    return trials, f"mean test {metric}"


def _text(value: Any) -> str:
    """Users' text, which matplotlib must not read as mathematics."""
    text = " ".join(str(value).split())
    text = text if len(text) <= MOST_CHARACTERS else f"{text[: MOST_CHARACTERS - 1]}…"
    return text.replace("$", r"\$")


def _mark_best(ax: "Axes", x: Any, y: Any) -> None:
    ax.scatter(x, y, s=170, marker="*", color=BEST, edgecolor="white", zorder=4, label="winner")


def rungs(search: Any, *, ax: "Axes | None" = None, metric: str | None = None) -> "Axes":
    """Plot each candidate's score against its resources, with the survivors marked.

    Parameters
    ----------
    search : fitted search
    ax : matplotlib Axes, default=None
        Where to draw. By default, on a new figure.
    metric : str, default=None
        With several metrics, the one to show. By default, the one that decided.
    """
    trials, label = _trials(search, metric)
    axes: Axes = ax or _pyplot().subplots(layout="constrained")[1]
    from matplotlib.collections import LineCollection

    shown = trials[trials["finite"]]
    fade = float(np.clip(12 / np.sqrt(len(trials)), 0.25, 0.9))
    points = shown[["n_resources", "score"]].to_numpy(float)
    paths = [points[rows] for rows in shown.groupby("candidate").indices.values() if len(rows) > 1]
    axes.add_collection(LineCollection(paths, colors=ON, linewidths=0.8, alpha=fade / 2))
    out = (shown["last"] & (shown["stage"] < trials["stage"].max())).to_numpy()
    axes.scatter(
        points[out, 0], points[out, 1], s=16, marker="x", color=OUT, alpha=fade, label="eliminated"
    )
    axes.scatter(
        points[~out, 0], points[~out, 1], s=16, color=ON, alpha=fade, zorder=3, label="survived"
    )
    if shown["best"].any():
        winner = shown["candidate"] == shown.loc[shown["best"], "candidate"].iloc[0]
        axes.plot(*points[winner].T, color=BEST, linewidth=2, zorder=3)
        _mark_best(axes, *points[shown["best"]].T)
    counts = trials.groupby("n_resources")["candidate"].nunique()
    counts = counts.iloc[:: len(counts) // 8 + 1]
    axes.set_xscale("log")
    axes.set_xticks(counts.index, [f"{size:,}\n({count:,})" for size, count in counts.items()])
    axes.set_xticks([], minor=True)
    unit = "rows" if search.resource in ("n_samples", "partial_fit") else _text(search.resource)
    axes.set(xlabel=f"{unit} (candidates)", ylabel=_text(label))
    axes.legend(loc="lower right")
    return axes


def _positions(ax: "Axes", values: list[Any]) -> np.ndarray:
    """Set up the x axis for these values, and place them on it."""
    numeric = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    if numeric and np.isfinite(numbers := np.array(values, float)).all():
        low, middle, high = np.quantile(numbers, [0, 0.5, 1])
        if low > 0 and high > 30 * low and middle < high / 5:
            ax.set_xscale("log")
        return numbers
    codes, names = pd.factorize(np.array([str(value) for value in values]), sort=True)
    ticks = range(0, len(names), len(names) // MOST_TICKS + 1)
    tilt: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 32 else {}
    ax.set_xticks(ticks, [_text(names[tick]) for tick in ticks], **tilt)
    return codes + np.random.default_rng(0).uniform(-0.2, 0.2, len(codes))


def params(search: Any, *, ax: Any = None, metric: str | None = None) -> Any:
    """Plot each candidate's last score against each parameter, coloured by how far it got.

    Parameters
    ----------
    search : fitted search
    ax : matplotlib Axes or a sequence of them, default=None
        One for each searched parameter. A single Axes is divided among them.
    metric : str, default=None
        With several metrics, the one to show. By default, the one that decided.

    Returns
    -------
    The Axes that was passed, or the only one; else an array with one for each parameter.
    """
    trials, label = _trials(search, metric)
    shown = trials[(trials["last"] | trials["best"]) & trials["finite"]]
    settings = [search.cv_results_["params"][row] for row in shown.index]
    names = sorted({name for setting in settings for name in setting} - {search.resource})
    if not names:
        raise ValueError("The search has no parameters to plot. Use plot.rungs instead.")
    panels = _panels(ax, len(names))
    last_stage = max(trials["stage"].max(), 1)
    for panel, name in zip(panels, names, strict=True):
        has = np.array([name in setting for setting in settings])
        rows = shown[has]
        x = _positions(panel, [setting[name] for setting in settings if name in setting])
        colours = {"c": rows["stage"], "cmap": "viridis_r", "vmin": 0, "vmax": last_stage}
        dots = panel.scatter(x, rows["score"], 10 + 30 * rows["stage"] / last_stage, **colours)
        _mark_best(panel, x[rows["best"]], rows.loc[rows["best"], "score"])
        panel.set_xlabel(_text(name.rsplit("__", 1)[-1] if len(name) > MOST_CHARACTERS else name))
    panels[0].set_ylabel(_text(label))
    if trials["stage"].max():
        ticks = range(0, last_stage + 1, last_stage // MOST_TICKS + 1)
        beside = (
            {"ax": panels} if ax is None else {"cax": panels[-1].inset_axes([1.04, 0, 0.05, 1])}
        )
        panels[0].figure.colorbar(dots, label="last rung", ticks=ticks, **beside)
    return ax if ax is not None else panels[0] if len(panels) == 1 else np.array(panels)


def _panels(ax: Any, count: int) -> list[Any]:
    if ax is None:
        columns = min(count, 4)
        rows = -(-count // columns)
        size = 3.2 * columns + 1.2, 3.2 * rows
        figure = _pyplot().figure(figsize=size, layout="constrained")
        grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
        for spare in grid[count:]:
            spare.remove()
        return list(grid[:count])
    given = list(np.ravel(ax))
    if len(given) == count:
        return given
    if len(given) > 1:
        raise ValueError(f"ax has {len(given)} axes for {count} parameters. Pass one, or {count}.")
    given[0].set_axis_off()
    panels = [given[0].inset_axes([i / count, 0, 0.9 / count, 1]) for i in range(count)]
    for panel in panels[1:]:
        panel.sharey(panels[0])
        panel.tick_params(labelleft=False)
    return panels
