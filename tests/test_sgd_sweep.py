"""The compiled sweep against scikit-learn's own `partial_fit`."""

import copy
import os
import pickle
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.linear_model import Perceptron, SGDClassifier, SGDRegressor

import dask_halving
from dask_halving.data.rows import Rows
from dask_halving.training.sgd import accepts, inputs, respond, selfcheck, sweep, train
from dask_halving.training.sgd.settings import LOSSES, PENALTIES

# Elsewhere compilers fuse scikit-learn's multiplies and adds, so only small steps compare.
EXACT = platform.machine() == "x86_64" and sys.platform == "linux"
REGRESSION_LOSSES = list(LOSSES)[5:]

every_layout = pytest.mark.parametrize(
    ("dtype", "sparse"), [(d, s) for d in ("float32", "float64") for s in (False, True)]
)
every_task = pytest.mark.parametrize("n_classes", [0, 2, 4])


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """The models that the kernel left to `partial_fit`, which would agree with itself."""
    left, original = [], sweep._replay

    def replay(model, *args):
        left.append(model)
        original(model, *args)

    monkeypatch.setattr(sweep, "_replay", replay)
    return left


def problem(n_classes=2, dtype="float64", sparse=False, n_features=13, weighted=False, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(600, n_features)) * (rng.random((600, n_features)) < 0.6)
    X[::50] = 0
    y = X @ rng.normal(size=n_features) + rng.normal(size=600)
    params = {}
    if n_classes:
        y = y.argsort().argsort() * n_classes // len(y)
        params["classes"] = np.arange(n_classes)
    X = X.astype(dtype)
    per_row = {"sample_weight": rng.uniform(-0.2, 2, 600).clip(0)} if weighted else {}
    batches = np.split(rng.permutation(600)[:550], [150, 151 + weighted * 9, 400])
    return Rows(sp.csr_matrix(X) if sparse else X, y, per_row), batches, params


def draw_models(count, n_classes, seed=0):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    models = []
    for _ in range(count):
        model = SGDClassifier() if n_classes else SGDRegressor()
        model.set_params(
            loss=pick(*(LOSSES if n_classes else REGRESSION_LOSSES)),
            penalty=pick(*PENALTIES),
            learning_rate=pick("optimal", "optimal", "constant", "invscaling", "adaptive", "pa1"),
            alpha=10 ** rng.uniform(-5, 1),
            eta0=10 ** rng.uniform(-3, -0.5),
            l1_ratio=pick(0.0, 0.15, 0.7, 1.0),
            power_t=pick(0.25, 0.5),
            epsilon=pick(0.0, 0.1, 1.0),
            average=pick(False, False, False, True, 151, 300, 10_000),
            fit_intercept=pick(True, True, False),
            shuffle=pick(True, True, True, False),
            random_state=pick(0, 0, 0, 7),
        )
        if model.learning_rate == "pa1":
            model.learning_rate = pick("pa1", "pa2")
            model.loss = "hinge" if n_classes else "epsilon_insensitive"
        if n_classes:
            model.class_weight = pick(None, {0: 0.3, 1: 2.1})
        if not EXACT:
            model.alpha, model.eta0 = 10 + model.alpha, model.eta0 / 100
        models.append(model)
    return models


def train_plainly(models, rows, batches, params):
    failures = {}
    for position, model in enumerate(models):
        try:
            for part in map(rows.take, batches):
                model.partial_fit(part.X, part.y, **part.params, **params)
        except Exception as error:
            failures[position] = error
    return failures


def assert_same(got, expected, exact=False):
    assert vars(got).keys() == vars(expected).keys()
    for name, b in vars(expected).items():
        a = getattr(got, name)
        assert type(a) is type(b), name
        if not isinstance(b, np.ndarray):
            assert name == "_loss_function_" or a == b, name
        elif b.dtype.kind == "f" and not exact and not EXACT:
            margin = np.abs(b).max() * (1e-3 if got.coef_.dtype == "float32" else 1e-8)
            np.testing.assert_allclose(a, b, atol=margin, err_msg=f"{name} {got}", strict=True)
        else:
            np.testing.assert_array_equal(a, b, err_msg=f"{name} {got}", strict=True)


def compare(models, rows, batches, params):
    expected = copy.deepcopy(models)
    errors = train_plainly(expected, rows, batches, params)
    failures = train(models, rows, batches, params)
    assert {i: repr(e) for i, e in failures.items()} == {i: repr(e) for i, e in errors.items()}
    for got, reference in zip(models, expected, strict=True):
        assert_same(got, reference)
    return failures


def simple_models(kind=SGDClassifier):
    return [kind(random_state=0, alpha=alpha) for alpha in (0.1, 1.0)]


@every_layout
@every_task
@pytest.mark.parametrize(("seed", "n_features"), [(0, 3), (1, 16), (2, 77)])
def test_equals_partial_fit(dtype, sparse, n_classes, seed, n_features, replays):
    models = draw_models(30, n_classes, seed + n_classes)
    assert all(map(accepts, models))
    failures = compare(models, *problem(n_classes, dtype, sparse, n_features, seed == 1, seed))
    assert len(replays) <= len(failures) + 1 < 8


@every_task
def test_takes_turns_with_partial_fit(n_classes):
    rows, batches, params = problem(n_classes, "float32")
    models = draw_models(20, n_classes)
    expected = copy.deepcopy(models)
    errors = train_plainly(expected, rows, batches, params)
    for trainer, batch in zip([train, train_plainly] * 2, batches, strict=True):
        trainer(models, rows, [batch], params)
        models = pickle.loads(pickle.dumps(models))
    for i in set(range(20)) - set(errors):
        assert_same(models[i], expected[i])


@every_layout
@every_task
def test_independent_of_group_and_split(dtype, sparse, n_classes):
    rows, batches, params = problem(n_classes, dtype, sparse, 37)
    together = draw_models(12, n_classes, 5)
    for model in together[:8]:
        model.random_state, model.shuffle = None, True
    alone = copy.deepcopy(together)
    failures = train(together, rows, batches, params)
    for i in set(range(12)) - set(failures):
        for part in (batches[:1], batches[1:3], batches[3:]):
            assert train([alone[i]], rows, part, params) == {}
        assert_same(alone[i], together[i], exact=True)


def test_wide_models_and_mixed_kinds(replays):
    rows, batches, _ = problem(n_features=50, sparse=True)
    wide = sp.hstack([rows.X, sp.csr_matrix((600, 40_000))], format="csr")
    rows = Rows(wide, rows.y)
    models = simple_models() + simple_models()
    train_plainly(models[:2], rows, batches[:1], {"classes": [0, 1]})
    train_plainly(models[2:], rows, batches[:1], {"classes": [-1, 0, 1]})
    assert not compare(models + simple_models(SGDRegressor), rows, batches, {})
    assert not replays


CONTAINERS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: X[:, ::2],
    "integer": lambda X: (X * 3).astype(int),
    "half": lambda X: X.astype("float16"),
    "boolean": lambda X: X > 0,
    "frame": lambda X: pd.DataFrame(X.astype("float32")).add_prefix("x"),
    "mixed frame": lambda X: pd.DataFrame(X.astype("float32")).astype({0: int, 1: bool}),
    "nullable frame": lambda X: pd.DataFrame(X).astype("Float32"),
    "sparse array": sp.csr_array,
    "sparse integer": lambda X: sp.csr_matrix((X * 3).astype(int)),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container, replays):
    rows, batches, params = problem()
    X = CONTAINERS[container](rows.X)
    before = X.copy()
    models = simple_models()
    assert not compare(models, Rows(X, rows.y), batches, params)
    assert not replays
    assert not np.any((before != X).sum())
    for got, model in zip(respond(models, "decision_function", X), models, strict=True):
        np.testing.assert_allclose(got, model.decision_function(X), atol=1e-5, strict=True)


@pytest.mark.parametrize("labels", [["b", "a", "c"], [True, False], [3.0, -1.0], list(range(20))])
@pytest.mark.parametrize(
    "container", [np.asarray, pd.Series, lambda y: pd.Series(y, dtype="category"), list]
)
def test_labels(labels, container, replays):
    rows, batches, _ = problem(len(labels))
    y = container(np.array(labels)[rows.y])
    assert not compare(simple_models(), Rows(rows.X, y), batches, {"classes": labels})
    assert not replays


def test_window_is_neither_copied_nor_kept():
    rows, _, _ = problem(dtype="float32")
    assert np.shares_memory(inputs.matrix_of(rows).values, rows.X)
    assert rows.X.flags.writeable
    key = id(rows)
    del rows
    assert key not in inputs._converted


def test_models_fail_alone(replays):
    bad = [
        SGDClassifier(alpha=-1),
        SGDClassifier(alpha=0),
        SGDClassifier(class_weight={5: 1}),
        SGDClassifier("squared_error", penalty=None, learning_rate="constant", eta0=1e30),
    ]
    models = [model.set_params(random_state=0) for model in bad] + simple_models()
    assert sorted(compare(models, *problem(dtype="float32"))) == [0, 1, 2, 3]
    assert len(replays) == 4


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("where", ["X", "y", "weight", "unused"])
def test_input_that_is_not_finite(sparse, n_classes, value, where):
    rows, batches, params = problem(n_classes, weighted=True)
    X, y, weights = rows.X, rows.y.astype(float), rows.params["sample_weight"]
    if where == "unused":
        X[np.setdiff1d(np.arange(600), np.concatenate(batches))] = value
    else:
        {"X": X[:, -1], "y": y, "weight": weights}[where][batches[2][5]] = value
    rows = Rows(sp.csr_matrix(X) if sparse else X, y, rows.params)
    models = simple_models(SGDClassifier if n_classes else SGDRegressor)
    assert len(compare(models, rows, batches, params)) == (0 if where == "unused" else 2)


def test_other_bad_input():
    rows, batches, params = problem(3)
    weightless = Rows(rows.X, rows.y, {"sample_weight": np.zeros(600)})
    assert compare(simple_models(), rows, batches, {})
    assert compare(simple_models(), rows, batches, {"classes": [0, 1]})
    assert compare(simple_models(), weightless, batches, params)
    assert compare(simple_models(), rows, [batches[0], batches[0][:0]], params)
    assert compare(simple_models(), rows, [batches[0], np.array([600])], params)
    for X in (rows.X[:, :5], rows.X.astype("float32")):
        models = simple_models()
        train(models, rows, batches, params)
        assert compare(models, Rows(X, rows.y), batches, params)


def test_what_is_not_covered():
    class Subclass(SGDClassifier):
        pass

    rows, batches, params = problem()
    for model in (
        Subclass(),
        Perceptron(),
        SGDClassifier(early_stopping=True),
        SGDClassifier(verbose=1),
        SGDClassifier(class_weight="balanced"),
        SGDClassifier(loss=["hinge"]),
        SGDClassifier(learning_rate="other"),
        SGDRegressor(random_state=np.random.RandomState(0)),
        SGDClassifier().partial_fit(rows.X, rows.y, **params).sparsify(),
    ):
        assert not accepts(model)
    model = SGDClassifier()
    for other in (
        Rows(rows.X.tolist(), rows.y),
        Rows(sp.csc_matrix(rows.X), rows.y),
        Rows(rows.X, rows.y[:, None]),
        Rows(rows.X, rows.y, {"groups": rows.y}),
    ):
        assert train([model], other, batches, params) is None
    assert vars(model) == vars(SGDClassifier())


@pytest.mark.parametrize("change", ["arithmetic", "attribute"])
def test_self_check_notices_another_scikit_learn(change, monkeypatch, caplog, request):
    original = SGDClassifier.partial_fit

    def partial_fit(self, *args, **kwargs):
        original(self, *args, **kwargs)
        if change == "arithmetic":
            self.coef_ *= 1 + 1e-7
        else:
            self.steps_ = self.t_
        return self

    monkeypatch.setattr(SGDClassifier, "partial_fit", partial_fit)
    selfcheck.passes.cache_clear()
    request.addfinalizer(selfcheck.passes.cache_clear)
    model = SGDClassifier()
    assert train([model], *problem()) is None
    assert vars(model) == vars(SGDClassifier())
    assert "self-check" in caplog.text
    assert train([SGDRegressor()], *problem(0)) == {}


@every_layout
@every_task
def test_responses(dtype, sparse, n_classes):
    rows, batches, params = problem(n_classes, dtype, sparse, 150)
    models = simple_models(SGDRegressor)
    if n_classes:
        losses = ["log_loss", "modified_huber"] * 3
        models = [SGDClassifier(loss, alpha=0.1, random_state=i) for i, loss in enumerate(losses)]
    train(models, rows, batches, params)
    for method in ["predict", "decision_function", "predict_proba"][: 3 if n_classes else 1]:
        for model, got in zip(models, respond(models, method, rows.X), strict=True):
            np.testing.assert_allclose(got, getattr(model, method)(rows.X), atol=1e-4, strict=True)
            np.testing.assert_array_equal(got, respond([model], method, rows.X)[0])


def test_responses_leave_errors_to_scikit_learn():
    rows, batches, params = problem()
    models = simple_models()
    assert respond(models, "predict", rows.X) is None
    train(models, rows, batches, params)
    assert respond(models, "predict_proba", rows.X) is None
    for X in (rows.X[:, :3], rows.X * np.nan, rows.X[:0], pd.DataFrame(rows.X).add_prefix("x")):
        assert respond(models, "predict", X) is None


SCRIPT = """
import sys
import numpy as np
import dask_halving.training.sgd
assert "numba" not in sys.modules
from dask_halving.training.sgd.kernel import shuffle
shuffle(np.arange(5, dtype=np.uint32), 1)
print(sum(shuffle.stats.cache_hits.values()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is for Linux")
def test_cache_with_a_read_only_package(tmp_path):
    package = tmp_path / "dask_halving"
    source = Path(dask_halving.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the folder's place stops root too, unlike permissions.
    blocked = package / "training" / "sgd" / "__pycache__"
    blocked.touch()

    def cache_hits(folder):
        env = {**os.environ, "XDG_CACHE_HOME": str(folder)}
        env.pop("NUMBA_CACHE_DIR", None)
        return int(subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=env))

    assert cache_hits(tmp_path / "cache") == 0
    assert cache_hits(tmp_path / "cache") == 1
    assert list((tmp_path / "cache").rglob("*.nbi"))
    assert cache_hits(blocked / "nowhere") == 0
