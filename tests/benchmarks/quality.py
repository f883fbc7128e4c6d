"""Time against held-out score, for us, scikit-learn's halving and Optuna's Hyperband pruner.

All tune the same SGD over the same space with 81 candidates, on two cores, with one holdout of 10%,
and then refit. We and Optuna stream one epoch; "n_samples" and scikit-learn call `fit`.
"""

import numpy as np
import optuna
from scipy.stats import loguniform
from sklearn import model_selection
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import StratifiedShuffleSplit, train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from dask_halving import HalvingRandomSearchCV
from examples.datasets import flights
from tests.benchmarks.harness import seconds, two_workers
from tests.benchmarks.real_data import fashion_mnist

LOSSES, ALPHAS = ["hinge", "log_loss", "modified_huber"], (1e-7, 1e-1)
SPACE = {"alpha": loguniform(*ALPHAS), "loss": LOSSES}
CANDIDATES, BATCH = 81, 10_000


def _ours(resource):
    def tune(model, X, y, scoring, seed):
        options = {"n_candidates": CANDIDATES, "cv": 0.1, "return_train_score": False}
        search = HalvingRandomSearchCV(model, SPACE, resource=resource, scoring=scoring, **options)
        return search.set_params(random_state=seed).fit(X, y).best_estimator_

    return tune


def _scikit_learn(model, X, y, scoring, seed):
    options = {"n_candidates": CANDIDATES, "min_resources": "exhaust", "return_train_score": False}
    cv = StratifiedShuffleSplit(1, test_size=0.1, random_state=seed)
    search = model_selection.HalvingRandomSearchCV(model, SPACE, cv=cv, scoring=scoring, **options)
    return search.set_params(random_state=seed, n_jobs=2).fit(X, y).best_estimator_


def _optuna(model, X, y, scoring, seed):
    classes, scorer = np.unique(y), get_scorer(scoring)
    X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.1, random_state=seed)

    def feed(learner, X, y, start, stop):
        for at in range(start, stop, BATCH):
            rows = slice(at, min(at + BATCH, stop))
            learner.partial_fit(X[rows], y[rows], classes=classes)
        return learner

    def objective(trial):
        learner = clone(model).set_params(
            alpha=trial.suggest_float("alpha", *ALPHAS, log=True),
            loss=trial.suggest_categorical("loss", LOSSES),
        )
        for before, step in zip((0, 1, 3, 9, 27), (1, 3, 9, 27, 81), strict=True):
            feed(learner, X_fit, y_fit, len(y_fit) * before // 81, len(y_fit) * step // 81)
            trial.report(score := scorer(learner, X_held, y_held), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return score

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler, pruner = optuna.samplers.TPESampler(seed=seed), optuna.pruners.HyperbandPruner(1, 81)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    study.optimize(objective, CANDIDATES, n_jobs=2)
    return feed(clone(model).set_params(**study.best_params), X, y, 0, len(y))


def _encoded_flights():
    table = flights()
    encode = make_column_transformer(
        (OneHotEncoder(), ["carrier", "origin", "dest", "month", "hour"]),
        (StandardScaler(), ["distance", "sched_dep_time"]),
    )
    return train_test_split(encode.fit_transform(table), table["late"].to_numpy(), random_state=0)


def quality(repeats):
    images, kinds = fashion_mnist()
    problems = {
        "flights": ("roc_auc", *_encoded_flights()),
        "Fashion-MNIST": ("accuracy", *np.split(images, [60_000]), *np.split(kinds, [60_000])),
    }
    tuners = {"partial_fit": _ours("partial_fit"), "n_samples": _ours("n_samples")}
    tuners |= {"scikit-learn": _scikit_learn, "Optuna": _optuna}
    with two_workers("4GB"):
        for problem, (scoring, X, X_test, y, y_test) in problems.items():
            for name, tune in tuners.items():
                times, winners = [], []
                for seed in range(5):
                    model = SGDClassifier(max_iter=20, random_state=seed)
                    args = model, X, y, scoring, seed
                    times.append(seconds(lambda t=tune, a=args, w=winners: w.append(t(*a))))
                scores = [get_scorer(scoring)(winner, X_test, y_test) for winner in winners]
                found = f"{scoring} {np.mean(scores):.4f} +- {np.std(scores):.4f}"
                print(f"{problem}, {name}: {np.median(times):.1f} s, {found}", flush=True)
