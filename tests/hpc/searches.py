"""The searches that get disturbed, and what they must come to."""

import tempfile
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dask_halving import HalvingGridSearchCV
from tests.hpc.desk import Desk
from tests.hpc.models import Descent, reported_score

RESOURCES = ["n_samples", "epochs", "partial_fit"]
N_ROWS = 5400
RATES = [step / 50 for step in range(1, 10)]


def make_data(n_rows=N_ROWS):
    """By integer arithmetic, which no release of NumPy changes. Too large to travel in a task."""
    cells = np.arange(n_rows * 5, dtype=np.int64).reshape(n_rows, 5)
    cells = (cells * cells % 10007 * 7919 + cells) % 257 - 128
    return cells[:, :4] / 128, (cells * [3, -2, 1, 5, 1]).sum(axis=1) / 128


def make_search(kind, desk, grid=None, **settings):
    """`kind` is a resource, "pipeline" for a streamed one, or "forest" for one that grows."""
    model, own = Descent(desk=desk.folder), {"rate": RATES}
    chosen = {"resource": kind, "cv": 2, "random_state": 0}
    if kind == "epochs":
        chosen |= {"max_resources": 9}
    if kind in ("partial_fit", "pipeline"):
        chosen |= {"resource": "partial_fit", "batch_size": 100}
    if kind == "pipeline":
        model, own = make_pipeline(StandardScaler(), model), {"descent__rate": RATES}
    if kind == "forest":
        model = RandomForestRegressor(max_depth=4, max_samples=200, random_state=0)
        own = {"min_samples_leaf": list(range(1, 10))}
        scoring = partial(reported_score, desk.folder)
        chosen |= {"resource": "n_estimators", "max_resources": 9, "scoring": scoring}
    return HalvingGridSearchCV(model, grid or own, **chosen | settings)


def result_of(search):
    table = search.cv_results_
    scores = {name: column.tolist() for name, column in table.items() if name.endswith("_score")}
    best = search.best_estimator_
    # The responses to unit vectors are the coefficients.
    return {**scores, "params": table["params"], "final": best.predict(np.eye(4)).tolist()}


@dataclass(frozen=True)
class Undisturbed:
    result: dict
    rows: int


@cache
def undisturbed(kind):
    with tempfile.TemporaryDirectory() as folder:
        desk = Desk(folder).order()
        return Undisturbed(result_of(make_search(kind, desk).fit(*make_data())), desk.rows)
