"""Scores that are added up block by block equal scikit-learn's on the same predictions."""

from functools import cache

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import metrics, model_selection
from sklearn.base import clone
from sklearn.cluster import MiniBatchKMeans
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.metrics import get_scorer, get_scorer_names, make_scorer
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.naive_bayes import GaussianNB

from dask_halving import GridSearchCV, HalvingGridSearchCV
from dask_halving.training.problem import Arguments, Metric, Recipe
from dask_halving.training.scoring import Judge

pytestmark = [
    pytest.mark.usefixtures("as_if_large"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

N = 400
CHUNKS = (1, 59, 140, 2, 98, 100)
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 3))
X = X[np.argsort(X[:, 0])]  # so that most blocks lack a class
SIGNAL = X + 0.6 * rng.normal(size=(N, 3))
WEIGHTS = rng.uniform(0.1, 3, N) * (np.arange(N) >= 60)
# A percentage error reaches 1e14 where y is zero.
EXACT = {"abs": 1e-9, "rel": 1e-14, "nan_ok": True}
FOLDS = [(np.arange(0, N, 2), np.arange(1, N, 2))]


class PositiveSGD(SGDRegressor):
    """Predicts what the logarithmic and deviance metrics accept."""

    def predict(self, X):
        return np.abs(super().predict(X)) + 0.1


SGD = PositiveSGD(random_state=0)
TASKS = {
    "binary": (GaussianNB(), (SIGNAL[:, 0] > 0.3).astype(int)),
    "binary_text": (GaussianNB(), np.where(SIGNAL[:, 0] > 0.3, "yes", "no")),
    "multiclass": (GaussianNB(), np.array(list("dacb"))[np.digitize(SIGNAL[:, 0], [-1, 0, 1])]),
    "multilabel": (MultiOutputClassifier(GaussianNB()), (SIGNAL > 0.2).astype(int)),
    "regression": (SGD, np.exp(SIGNAL[:, 0] / 2)),
    "multioutput": (MultiOutputRegressor(SGD), np.exp(SIGNAL / 2)),
    "clusters": (MiniBatchKMeans(4, random_state=0), np.digitize(SIGNAL[:, 0], [-1, 1])),
}
MADE = {
    "made_fbeta": make_scorer(metrics.fbeta_score, beta=2, pos_label=0),
    "made_f1_text": make_scorer(metrics.f1_score, pos_label="no"),
    "made_some_labels": make_scorer(metrics.recall_score, labels=[0, 1], average="macro"),
    "made_kappa": make_scorer(metrics.cohen_kappa_score, weights="quadratic"),
    "made_adjusted": make_scorer(metrics.balanced_accuracy_score, adjusted=True),
    "made_count": make_scorer(metrics.zero_one_loss, normalize=False, greater_is_better=False),
    "made_hamming": make_scorer(metrics.hamming_loss),
    "made_top_3": make_scorer(metrics.top_k_accuracy_score, response_method="predict_proba", k=3),
    "made_brier": make_scorer(
        metrics.brier_score_loss, response_method="predict_proba", pos_label="no"
    ),
    "made_pinball": make_scorer(metrics.mean_pinball_loss, alpha=0.9, greater_is_better=False),
    "made_r2": make_scorer(metrics.r2_score, multioutput="variance_weighted"),
    "made_rmse": make_scorer(metrics.root_mean_squared_error, multioutput=[1, 2, 3]),
    "made_negated_rand": make_scorer(metrics.rand_score, greater_is_better=False),
    "made_v_measure": make_scorer(metrics.v_measure_score, beta=3),
    "made_own": make_scorer(lambda y, said: np.mean(np.asarray(y) == said) ** 2),
}
SCORERS = {name: get_scorer(name) for name in get_scorer_names()} | MADE


def lazy(values):
    return da.from_array(values, chunks=(CHUNKS, *values.shape[1:]))


def reference(model, X, y, **weights):
    """The scores of all scorers that scikit-learn can apply here."""
    scores = {}
    for name, scorer in SCORERS.items():
        try:
            scores[name] = scorer(model, X, y, **weights)
        except (AttributeError, TypeError, ValueError):
            continue
    return scores


@cache
def scorers_by_task():
    """Every scorer, under one of the tasks that it applies to."""
    homes = dict.fromkeys(SCORERS, "binary_text")
    for task in ("clusters", "regression", "multioutput", "binary", "multilabel", "multiclass"):
        estimator, y = TASKS[task]
        homes |= dict.fromkeys(reference(clone(estimator).fit(X, y), X, y), task)
    return {task: [name for name in homes if homes[name] == task] for task in TASKS}


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("task", TASKS)
def test_every_scorer_inside_a_streamed_search(task, weighted):
    estimator, y = TASKS[task]
    ((train, test),) = FOLDS
    weights = {"sample_weight": WEIGHTS} if weighted else {}
    model = clone(estimator)
    classes = {"classes": np.unique(y)} if isinstance(model, GaussianNB) else {}
    classes = {"classes": [[0, 1]] * 3} if task == "multilabel" else classes
    model.partial_fit(X[train], y[train], **classes, **{k: w[train] for k, w in weights.items()})
    if task == "multilabel":  # Scorers need this, and only its `fit` sets it.
        model.classes_ = [each.classes_ for each in model.estimators_]
    expected = {
        side: reference(model, X[rows], y[rows], **{k: w[rows] for k, w in weights.items()})
        for side, rows in (("test", test), ("train", train))
    }
    search = HalvingGridSearchCV(
        estimator,
        {},
        resource="partial_fit",
        sampling="ordered",
        cv=FOLDS,
        scoring={name: SCORERS[name] for name in expected["test"]},
        refit=next(iter(expected["test"])),
        error_score="raise",
    ).fit(lazy(X), lazy(y), **{name: lazy(w) for name, w in weights.items()})
    for side, scores in expected.items():
        found = {name: search.cv_results_[f"mean_{side}_{name}"][0] for name in scores}
        assert found == pytest.approx(scores, **EXACT)


@pytest.mark.parametrize("task", TASKS)
def test_every_scorer_through_score(task):
    estimator, y = TASKS[task]
    search = GridSearchCV(estimator, {}, cv=FOLDS).fit(X, y)
    model = search.best_estimator_
    assert search.score(lazy(X), lazy(y)) == pytest.approx(model.score(X, y), **EXACT)
    weighted = reference(model, X, y, sample_weight=WEIGHTS)
    for name in scorers_by_task()[task]:
        weights = {"sample_weight": WEIGHTS} if name in weighted else {}
        found = search.set_params(scoring=SCORERS[name]).score(lazy(X), lazy(y), **weights)
        expected = SCORERS[name](model, X, y, **weights)
        assert found == pytest.approx(expected, **EXACT), name


def test_only_ranks_medians_and_adjusted_information_are_gathered():
    model = GaussianNB().fit(X, TASKS["binary"][1])
    every = [Metric(name, get_scorer(name), Arguments()) for name in get_scorer_names()]
    rules = Judge(Recipe(model, Arguments(), every, model.classes_)).rules(model)
    assert not any(rule.needs_all_of_X for rule in rules)
    gathered = {rule.metric.name for rule in rules if rule.reducer is None}
    assert {name for name in gathered if not name.startswith("roc_auc")} == {
        "adjusted_mutual_info_score",
        "average_precision",
        "d2_absolute_error_score",
        "neg_median_absolute_error",
    }


@pytest.mark.parametrize("container", [sp.csr_matrix, np.ndarray.tolist, pd.DataFrame])
@pytest.mark.parametrize("name", ["accuracy", "f1_macro"])
def test_multilabel_targets_in_other_containers(container, name):
    estimator, y = TASKS["multilabel"]
    search = GridSearchCV(estimator, {}, cv=FOLDS, scoring=name).fit(X, y)
    assert search.score(lazy(X), container(y)) == pytest.approx(search.score(X, y), abs=1e-9)


def test_a_label_that_only_weightless_rows_have_still_counts():
    y = TASKS["binary"][1].copy()
    search = GridSearchCV(GaussianNB(), {}, cv=FOLDS, scoring="f1_macro").fit(X, y)
    y[:5] = 2
    expected = search.score(X, y, sample_weight=WEIGHTS)
    assert search.score(lazy(X), y, sample_weight=WEIGHTS) == pytest.approx(expected, abs=1e-9)


def test_r2_of_a_target_far_from_zero(client):
    y = 1e6 + SIGNAL[:, 0]
    search = GridSearchCV(Ridge(), {}, cv=FOLDS).fit(X, y)
    assert search.score(lazy(X), lazy(y)) == pytest.approx(search.score(X, y), abs=1e-9)


def test_decision_functions_and_frames():
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(N) % 7)
    y = pd.Series(np.where(np.abs(X[:, 0]) > 1.5, -1, 1), frame.index)
    blocks = dd.from_pandas(frame, npartitions=3, sort=False)
    for model in (IsolationForest(n_estimators=5, random_state=0), LogisticRegression()):
        search = GridSearchCV(model, {}, cv=FOLDS, scoring="roc_auc").fit(frame, y)
        assert search.score(blocks, y) == pytest.approx(search.score(frame, y), abs=1e-9)


@pytest.mark.parametrize("resource", ["n_samples", "partial_fit"])
@pytest.mark.parametrize("side", ["test", "train"])
def test_log_loss_with_a_class_missing_from_a_fold(resource, side):
    y = np.digitize(SIGNAL[:, 0], [-0.5, 1])
    rows = dict(zip(["train", "test"], FOLDS[0], strict=True))
    rows[side] = rows[side][y[rows[side]] != 1]
    train, test = rows.values()
    search = HalvingGridSearchCV(
        LogisticRegression() if resource == "n_samples" else GaussianNB(),
        {},
        resource=resource,
        sampling="ordered",
        cv=[(train, test)],
        scoring="neg_log_loss",
        error_score="raise",
    )
    model = clone(search.estimator).fit(X[train], y[train])
    said = np.zeros((len(test), 3))
    said[:, model.classes_] = model.predict_proba(X[test])
    with np.errstate(divide="ignore"):
        search.fit(lazy(X), lazy(y))
    assert search.best_score_ == pytest.approx(-metrics.log_loss(y[test], said, labels=[0, 1, 2]))


class Counting(GaussianNB):
    def predict(self, X):
        Counting.rows += len(X)
        return super().predict(X)


def broken(y, said):
    raise RuntimeError("broken metric")


@pytest.mark.parametrize("resource", ["n_samples", "partial_fit"])
def test_one_prediction_serves_all_metrics_and_one_may_fail(resource):
    Counting.rows = 0
    scoring = {"a": "accuracy", "f": "f1", "m": MADE["made_own"], "bad": make_scorer(broken)}
    search = HalvingGridSearchCV(
        Counting(), {}, resource=resource, cv=FOLDS, scoring=scoring, refit="f", n_jobs=1
    ).set_params(error_score=-7, return_train_score=False)
    with pytest.warns(UserWarning, match="broken metric"):
        search.fit(lazy(X), lazy(TASKS["binary"][1]))
    assert Counting.rows == N // 2
    assert search.cv_results_["mean_test_bad"][0] == -7
    y, ((train, test),) = TASKS["binary"][1], FOLDS
    said = GaussianNB().fit(X[train], y[train]).predict(X[test])
    assert search.best_score_ == pytest.approx(metrics.f1_score(y[test], said))


@pytest.mark.parametrize(("refit", "winner"), [("precision", 0.05), ("recall", 0.95)])
def test_elimination_follows_the_metric_that_refit_names(refit, winner):
    grid = {"priors": [[1 - p, p] for p in (0.05, 0.5, 0.95)]}
    search = HalvingGridSearchCV(
        GaussianNB(), grid, resource="partial_fit", cv=FOLDS, scoring=["precision", "recall"]
    ).set_params(refit=refit, random_state=0)
    assert search.fit(lazy(X), lazy(TASKS["binary"][1])).best_params_["priors"][1] == winner


def test_a_scorer_that_needs_X_gets_the_whole_fold():
    def spread(model, X, y):
        return float(np.median(X[:, 0] * model.predict(X)))

    y, options = TASKS["binary"][1], {"cv": FOLDS, "scoring": spread}
    expected = model_selection.GridSearchCV(GaussianNB(), {}, **options).fit(X, y)
    search = HalvingGridSearchCV(GaussianNB(), {}, resource="partial_fit", **options)
    assert search.fit(lazy(X), lazy(y)).best_score_ == pytest.approx(expected.best_score_)
    assert search.score(lazy(X), lazy(y)) == pytest.approx(expected.score(X, y))
