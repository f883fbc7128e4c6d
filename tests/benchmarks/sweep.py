"""Every search and resource through every kind of input, beside scikit-learn on the same rows.

scikit-learn gets them in memory, with n_jobs=2, and pays for loading a Dask collection. It has no
"partial_fit" and no Hyperband: there it runs "n_samples", and a halving search for each bracket.
"""

import itertools
import os
from contextlib import nullcontext
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn import model_selection
from sklearn.datasets import make_classification
from sklearn.ensemble import AdaBoostClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB

import dask_halving
from tests.benchmarks.harness import seconds, two_workers

SHAPES = {"small": (1500, 12), "large": (60_000, 20)}
SPACE = list(np.logspace(-3, 0, 9))
RESOURCES = {
    "n_samples": (LogisticRegression(), {"C": SPACE}, {}),
    "partial_fit": (BernoulliNB(), {"alpha": SPACE}, {}),
    "n_estimators": (AdaBoostClassifier(random_state=0), {"learning_rate": SPACE[-3:]}, {"cv": 2}),
}
SEARCHES = {
    "HalvingGridSearchCV": {},
    "HalvingRandomSearchCV": {"n_candidates": 9, "min_resources": "exhaust"},
    "HyperbandSearchCV": {},
    "GridSearchCV": {},
    "RandomizedSearchCV": {"n_iter": 5},
}


def _inputs(n_rows, n_features):
    X, y = make_classification(n_rows, n_features, random_state=1)
    frame = pd.DataFrame(X).add_prefix("x")
    lazy = dd.from_pandas(frame.assign(y=y), npartitions=8)
    return {
        "NumPy": (X, y),
        "pandas": (frame, pd.Series(y)),
        "sparse": (sp.csr_matrix(X * (np.abs(X) > 1)), y),
        "Dask array": (da.from_array(X, (n_rows // 8, -1)), da.from_array(y, n_rows // 8)),
        "Dask frame": (lazy.drop(columns="y"), lazy["y"]),
    }


def _searches(name, resource, n_rows):
    """Ours, and those of scikit-learn's that do the same work."""
    model, space, options = RESOURCES[resource]
    most = 3 if resource == "n_estimators" else n_rows
    ours = getattr(dask_halving, name)(model, space, resource=resource, max_resources=most)
    ours.set_params(random_state=0, n_jobs=2, **options, **SEARCHES[name])
    if "Halving" not in name and "Hyperband" not in name:
        sized = ours.estimator.set_params(**{resource: most}) if most == 3 else model
        return ours, [
            getattr(model_selection, name)(sized, space, n_jobs=2, **options, **SEARCHES[name])
        ]
    options = {"resource": resource if most == 3 else "n_samples", "max_resources": most, **options}
    options |= {"random_state": 0, "n_jobs": 2}
    if "Halving" in name:
        return ours, [getattr(model_selection, name)(model, space, **options, **SEARCHES[name])]
    ours.set_params(min_resources=most // 3)
    bracket = partial(model_selection.HalvingRandomSearchCV, model, space, **options)
    first = bracket(n_candidates=3, min_resources=most // 3, refit=False)
    return ours, [first, bracket(n_candidates=2, min_resources=most)]


def _cell(ours, peers, X, y):
    """For each method, our time and theirs."""

    def fit_peers():
        data = dask.compute(X, y)
        for peer in peers:
            peer.fit(*data)

    return {
        "fit": (lambda: ours.fit(X, y), fit_peers),
        "predict": (
            lambda: dask.compute(ours.predict(X)),
            lambda: peers[-1].predict(*dask.compute(X)),
        ),
        "score": (lambda: ours.score(X, y), lambda: peers[-1].score(*dask.compute(X, y))),
    }


def sweep(repeats):
    """SWEEP="large pandas" runs only the cells that have those words."""
    rows = []
    for cluster, (size, shape) in itertools.product(("no client", "client"), SHAPES.items()):
        inputs = _inputs(*shape)
        with two_workers("4GB") if cluster == "client" else nullcontext():
            for name, resource, kind in itertools.product(SEARCHES, RESOURCES, inputs):
                where = f"{cluster}, {size}, {name}, {resource}, {kind}"
                if not all(word in where for word in os.environ.get("SWEEP", "").split()):
                    continue
                cell = _cell(*_searches(name, resource, shape[0]), *inputs[kind])
                for method, sides in cell.items():
                    ours, peer = map(seconds, sides)
                    # A slow cell may be a first import or a busy spell, so both sides run again.
                    for _ in range(repeats - 1):
                        if ours > max(1.1 * peer, peer + 0.3):
                            ours, peer = min(ours, seconds(sides[0])), min(peer, seconds(sides[1]))
                    rows.append((where, method, ours, peer))
                    print(f"{where}, {method}: {ours:.2f} s, theirs {peer:.2f} s", flush=True)
    table = pd.DataFrame(rows, columns=["cell", "method", "ours", "theirs"])
    slow = table[table["ours"] > np.maximum(1.1 * table["theirs"], table["theirs"] + 0.3)]
    print(table.groupby("method")[["ours", "theirs"]].sum().round(1))
    print(f"{len(slow)} of {len(table)} cells are slower by over 10% and 0.3 s")
    print(slow.round(2).to_string(index=False, header=False) if len(slow) else "")
