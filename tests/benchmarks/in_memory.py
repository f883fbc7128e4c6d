"""Searches on data in memory, beside scikit-learn's halving with n_jobs=2."""

import statistics
import subprocess
import sys
from functools import partial

import numpy as np
from lightgbm import LGBMClassifier
from sklearn import model_selection
from sklearn.datasets import load_digits, make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import Pipeline
from xgboost import XGBClassifier

import dask_halving
from tests.benchmarks import small_setup
from tests.benchmarks.harness import medians, opened, report, seconds, two_workers, watching

SIZES = [5, 10, 15, 20, 25, 30, 40, 50, 60, 70, 80, 100]


def _beside_scikit_learn(name, repeats, estimator, grid, data, **options):
    options |= {"random_state": 0}
    ours = dask_halving.HalvingGridSearchCV(estimator, grid, **options)
    peer = model_selection.HalvingGridSearchCV(estimator, grid, n_jobs=2, **options)
    with two_workers("4GB"):
        # Both sides start their workers, and import in them, before the clock runs.
        one = {name: values[:1] for name, values in grid.items()}
        for search in (ours, peer):
            search.set_params(param_grid=one).fit(*data).set_params(param_grid=grid)
        times = medians(repeats, ours=partial(ours.fit, *data), peer=partial(peer.fit, *data))
    assert (ours.n_resources_, ours.n_candidates_) == (peer.n_resources_, peer.n_candidates_)
    note = f"best scores {ours.best_score_:.4f}, {peer.best_score_:.4f}"
    report(name, *times.values(), "scikit-learn", note)


def _rows(n_rows, n_features):
    return make_classification(n_rows, n_features, n_informative=n_features // 2, random_state=0)


def _forest(sizes, repeats):
    model, options = RandomForestClassifier(random_state=0), {"factor": 1.5, "min_resources": 500}
    grid = {"n_estimators": sizes, "max_depth": [3, 6, None], "max_features": ["sqrt", 0.5]}
    name = f"forest, {sizes[0]} to 100"
    _beside_scikit_learn(name, repeats, model, grid, _rows(3000, 20), **options)


# The sizes add up to 8.7 times the largest in the first grid, and to 5 times in the second.
forest = partial(_forest, list(range(45, 101, 5)))
wide_forest = partial(_forest, SIZES)


def full_forest(repeats):
    grid = {"n_estimators": SIZES, "max_depth": [2, 3, 4, 5, 6, 8, 12, None]}
    grid |= {
        "max_features": ["sqrt", 0.5, None],
        "min_impurity_decrease": [0, 1e-4, 1e-3, 1e-2, 0.1],
    }
    search = dask_halving.HalvingGridSearchCV(RandomForestClassifier(random_state=0), grid)
    search.set_params(factor=1.5, min_resources=500, random_state=0)
    with two_workers("4GB"):
        took = seconds(lambda: search.fit(*_rows(3000, 20)))
    print(f"full forest grid: {took:.1f} s for {search.n_candidates_} candidates")


def pipeline(repeats):
    steps = [
        ("kernel", Nystroem(n_components=600, random_state=0)),
        ("pca", PCA(40, random_state=0)),
        ("model", RidgeClassifier()),
    ]
    grid = {"kernel__gamma": [0.001, 0.003, 0.01], "model__alpha": list(np.logspace(-4, 3, 8))}
    _beside_scikit_learn("pipeline", repeats, Pipeline(steps), grid, _rows(18_000, 40))


def _boost(name, model, size, third, repeats):
    grid = {"max_depth": [3, 5, 7], "learning_rate": [0.03, 0.1, 0.3], third: [0.1, 1, 10]}
    options = {"resource": size, "max_resources": 81}
    _beside_scikit_learn(name, repeats, model, grid, _rows(60_000, 40), **options)


boosting = partial(_boost, "boosting", XGBClassifier(random_state=0), "n_estimators", "reg_lambda")
lightgbm = partial(
    _boost,
    "lightgbm",
    LGBMClassifier(random_state=0, verbose=-1, n_jobs=1),
    "n_estimators",
    "reg_lambda",
)
histogram = partial(
    _boost,
    "histogram",
    HistGradientBoostingClassifier(random_state=0),
    "max_iter",
    "l2_regularization",
)


def small(repeats):
    _beside_scikit_learn(
        "small", 3 * repeats, *small_setup.workload(), load_digits(return_X_y=True)
    )


def cold(repeats):
    """Each run is a new process with no client. The clock runs around `fit`, and around all."""
    runs = {"ours": [], "peer": []}
    for _ in range(3 * repeats):
        for side, times in runs.items():
            command = [sys.executable, "-m", "tests.benchmarks.small_setup", side]
            whole = seconds(
                lambda c=command, t=times: t.append([float(subprocess.check_output(c))])
            )
            times[-1].append(whole)
    for column, name in enumerate(["cold", "cold, with imports"]):
        times = (statistics.median(run[column] for run in side) for side in runs.values())
        report(name, *times, "scikit-learn")


def external(repeats):
    """XGBoost on 1.6 GB, on workers of 800 MB."""
    X, y = opened(4_000_000)
    search = dask_halving.HalvingGridSearchCV(
        XGBClassifier(n_estimators=10), {"max_depth": [2, 4, 6]}
    )
    search.set_params(cv=0.05, random_state=0, error_score="raise")
    with two_workers() as client, watching(client) as seen:
        took = seconds(lambda: search.fit(X, y))
    print(f"external: {took:.1f} s, rungs {search.n_resources_}, {search.n_refit_samples_}, {seen}")
