"""The plan, progress, callbacks and plots."""

import io
import sys

import dask.array as da
import matplotlib
import numpy as np
import pytest
from distributed import get_task_stream
from matplotlib import pyplot
from scipy.stats import loguniform, uniform
from sklearn.callback import FitCallback
from sklearn.linear_model import LogisticRegression

from dask_halving import GridSearchCV, HalvingGridSearchCV, HyperbandSearchCV, plot
from dask_halving.engine import progress, runner
from tests.spies import CALLS, Spy, numbered, qualities

matplotlib.use("Agg")
X, y = numbered(900)


def test_plan_fits_nothing_and_is_what_fit_does():
    search = HalvingGridSearchCV(Spy(), qualities(9), cv=3, resource="partial_fit")
    plan = search.plan(da.from_array(X, 100), y)
    assert not CALLS and not hasattr(search, "cv_results_")
    search.fit(X, y)
    assert plan.table["candidates"].tolist() == [*search.n_candidates_, 1]
    assert plan.table["rows"].tolist() == [*search.n_resources_, 900]
    assert plan.table["fits"].tolist() == [27, 9, 3, 1]
    assert plan.work_saved == pytest.approx(1 - (9 * 100 + 3 * 200 + 600) / (9 * 900))
    assert "saves 74% of the work" in repr(plan) and plan.problem is None
    assert "<table" in plan._repr_html_()


def test_plan_shows_brackets_and_a_parameter():
    search = HyperbandSearchCV(Spy(), {"quality": uniform()}, resource="size", max_resources=81)
    table = search.set_params(refit=False).plan(X, y).table
    assert table.groupby("bracket")["candidates"].max().tolist() == [5, 8, 15, 34, 81]
    assert sorted(set(table["size"])) == [1, 3, 9, 27, 81]


def test_verbose_gives_plain_lines(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    monkeypatch.setattr(progress, "LINE_SHARE", 0)
    HalvingGridSearchCV(Spy(), qualities(9), cv=2, verbose=2).fit(X, y)
    out, err = capsys.readouterr()
    assert "rung 2/3: iter: 1, n_candidates: 3, n_resources: 300" in out
    assert "best score 0.888889" in out and "left" in out and "refit" in out
    assert out.count("fold 1 of {'quality'") == 13
    assert "\r" not in out and not err


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("resource", ["n_samples", "partial_fit"])
def test_the_bar_moves_within_rungs_and_in_the_refit(resource, monkeypatch, as_if_large):
    monkeypatch.setattr(runner, "TASK_SECONDS", (0, 0))
    terminal, tqdm = Terminal(), progress.tqdm
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "tqdm", lambda **kw: tqdm(**kw | {"delay": 0, "mininterval": 0}))
    search = HalvingGridSearchCV(Spy(), qualities(9), resource=resource, batch_size=20)
    search.fit(da.from_array(X, 20), y)
    frames = terminal.getvalue().split("\r")
    assert len({frame.split("%")[0] for frame in frames if "rung 3/3" in frame}) > 2
    assert "refit" in frames[-1] and "100%" in frames[-1] and "best score 0.8889" in frames[-1]


class Recorder(FitCallback):
    def __init__(self):
        self.events = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context):
        self.events.append(f"end {context.task_name}")


@pytest.mark.parametrize("name", ["GridSearchCV", "HalvingGridSearchCV"])
@pytest.mark.filterwarnings("ignore")
def test_callbacks_get_scikit_learns_events(name, client):
    from sklearn import model_selection
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401

    import dask_halving

    recorders = Recorder(), Recorder()
    for module, recorder in zip((dask_halving, model_selection), recorders, strict=True):
        getattr(module, name)(Spy(), qualities(4), cv=2).set_callbacks(recorder).fit(X, y)
    assert recorders[0].events == recorders[1].events


def test_an_estimators_own_callbacks_stay_off_the_workers(client):
    class Unreachable(Recorder):
        def setup(self, estimator, context):
            raise ConnectionError

    model = LogisticRegression().set_callbacks(Unreachable())
    assert GridSearchCV(model, {}, error_score="raise").fit(X, y).best_score_ > 0.3


def test_tasks_have_readable_names(client):
    with get_task_stream(client) as stream:
        HalvingGridSearchCV(Spy(), qualities(3), resource="partial_fit").fit(X, y)
    names = {task["key"].split("-")[0] for task in stream.data}
    assert {"train_rung0", "score_rung1", "refit"} <= names


@pytest.fixture
def fitted():
    grid = {"quality": qualities(9)["quality"], "size": ["$a_{$"]}
    yield HalvingGridSearchCV(Spy(), grid, cv=2).fit(X, y)
    pyplot.close("all")


def test_rungs_plot(fitted):
    ax = pyplot.subplots()[1]
    assert plot.rungs(fitted, ax=ax) is ax
    points = {each.get_label(): each.get_offsets() for each in ax.collections}
    assert (len(points["eliminated"]), len(points["survived"])) == (8, 5)
    np.testing.assert_allclose(points["winner"], [[900, 8 / 9]])


def test_params_plot_keeps_users_text_as_text(fitted):
    axes = plot.params(fitted)
    assert [ax.get_xlabel() for ax in axes] == ["quality", "size"]
    assert len(axes[0].collections[0].get_offsets()) == 9
    axes[0].figure.canvas.draw()
    one = pyplot.subplots()[1]
    assert plot.params(fitted, ax=one) is one and len(one.child_axes) == 2
    with pytest.raises(ValueError, match="3 axes for 2 parameters"):
        plot.params(fitted, ax=pyplot.subplots(3)[1])


def test_plots_of_plain_and_hyperband_searches():
    plain = GridSearchCV(Spy(), qualities(3), scoring=["accuracy", "f1"], refit=False)
    space = {"quality": loguniform(1e-4, 1)}
    band = HyperbandSearchCV(Spy(), space, resource="size", max_resources=9, cv=2)
    assert plot.rungs(plain.fit(X, y), metric="f1").get_ylabel() == "mean test f1"
    assert plot.params(plain).get_xlabel() == "quality"
    assert plot.params(band.fit(X, y)).get_xscale() == "log"
    assert plot.rungs(band).get_xlabel() == "size (candidates)"
    pyplot.close("all")
