"""A client is killed or runs out of time, and the same script carries on."""

import shutil
import uuid
from contextlib import ExitStack

import fsspec
import numpy as np
import pytest
from scipy.stats import uniform

from dask_halving import HalvingRandomSearchCV
from dask_halving.engine import runner
from dask_halving.engine.progress import Lines
from tests.hpc import stored
from tests.hpc.desk import Desk
from tests.hpc.models import Descent
from tests.hpc.processes import Script
from tests.hpc.searches import N_ROWS, RESOURCES, make_data, make_search, result_of, undisturbed

SECONDS = 6
"""The estimators sleep this long in all. Tasks take half a second or more, whatever the search."""
KILLS = {
    **{(kind, "at 70%"): lambda total: int(0.7 * total) for kind in [*RESOURCES, "pipeline"]},
    **{(kind, "in refit"): lambda total: total - 500 for kind in ["partial_fit", "pipeline"]},
    ("n_samples", "in refit"): lambda total: total,
}


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """Searches that were killed, and their desks. They mostly sleep, so they run side by side."""
    cases, scripts = {}, []
    with ExitStack() as stack:
        for (kind, moment), rows in KILLS.items():
            folder, total = tmp_path_factory.mktemp("killed"), undisturbed(kind).rows
            desk = Desk(str(folder / "desk")).order(pause=SECONDS / total, die_at=rows(total))
            search = make_search(kind, desk, checkpoint=folder, n_jobs=1)
            scripts.append(stack.enter_context(Script(search, *make_data())))
            cases[kind, moment] = search, desk
        for script in scripts:
            script.wait_until_killed()
    return cases


@pytest.mark.parametrize("kind", [*RESOURCES, "pipeline"])
def test_a_resume_after_a_kill_at_70_percent_repeats_little(kind, killed, record_property):
    search, desk = killed[kind, "at 70%"]
    desk.order()
    assert result_of(search.fit(*make_data())) == undisturbed(kind).result
    repeated = desk.rows / undisturbed(kind).rows - 1
    record_property("repeated", repeated)
    assert 0 < repeated < 0.15


@pytest.mark.parametrize("kind", ["n_samples", "partial_fit", "pipeline"])
def test_a_kill_in_the_refit_repeats_no_rung(kind, killed):
    search, desk = killed[kind, "in refit"]
    before = desk.order().rows
    assert result_of(search.fit(*make_data())) == undisturbed(kind).result
    if kind == "n_samples":
        assert desk.rows - before == N_ROWS * Descent().epochs
    else:
        assert 0 < desk.rows - before < N_ROWS


@pytest.mark.parametrize("kind", ["n_samples", "partial_fit"])
def test_an_unseeded_search_resumes(kind, desk, tmp_path):
    def search(folder, seed):
        settings = {"n_candidates": 9, "cv": 0.2, "resource": kind}
        model, space = Descent(desk=desk.folder), {"rate": uniform(0, 0.2)}
        return HalvingRandomSearchCV(model, space, checkpoint=folder, random_state=seed, **settings)

    saved = tmp_path / "saved"
    desk.order(die_at=int(0.8 * undisturbed(kind).rows))
    with Script(search(saved, None), *make_data()) as script:
        script.wait_until_killed()
    first = desk.order().rows
    resumed = search(saved, None).fit(*make_data())
    second = desk.rows - first
    drawn = stored.header(saved)["seed"]
    assert result_of(resumed) == result_of(search(None, drawn).fit(*make_data()))
    assert second < desk.rows - first - second


@pytest.mark.parametrize("kind", ["n_samples", "pipeline"])
def test_a_finished_search_at_a_url_is_loaded_without_training(kind, desk):
    url = f"memory://{uuid.uuid4().hex}"
    for _ in range(2):
        search = make_search(kind, desk, checkpoint=url).fit(*make_data())
        assert result_of(search) == undisturbed(kind).result
        assert desk.rows == undisturbed(kind).rows
    fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.fixture
def late_after_first_rung(monkeypatch):
    """The runner's clock jumps by an hour, so that the load of the machine does not matter."""
    real = runner.time

    class Clock:
        ahead, sleep = 0, real.sleep

        @classmethod
        def monotonic(cls):
            return real.monotonic() + cls.ahead

    monkeypatch.setattr(runner, "time", Clock)
    monkeypatch.setattr(Lines, "end_rung", lambda *_: setattr(Clock, "ahead", 3600))
    return monkeypatch.undo


@pytest.mark.parametrize("kind", RESOURCES)
@pytest.mark.parametrize("saves", [False, True])
def test_max_time_refits_the_best_of_the_last_finished_rung(
    kind, saves, desk, tmp_path, late_after_first_rung
):
    folder = tmp_path / "saved" if saves else None
    search = make_search(kind, desk, max_time=600, checkpoint=folder, verbose=1).fit(*make_data())
    late_after_first_rung()
    expected = undisturbed(kind)
    scores = expected.result["mean_test_score"][:9]
    assert search.cut_short_
    assert search.n_candidates_ == [9]
    assert search.cv_results_["mean_test_score"].tolist() == scores
    assert search.best_index_ == np.argmax(scores)
    assert search.best_estimator_.rate == search.best_params_["rate"]
    assert search.n_refit_samples_ == N_ROWS
    if saves:
        refit = N_ROWS * (1 if kind == "partial_fit" else search.best_estimator_.epochs)
        search.fit(*make_data())
        assert not search.cut_short_
        assert result_of(search) == expected.result
        assert desk.rows <= expected.rows + refit


def test_no_fit_starts_after_max_time(desk):
    desk.order(pause=0.4 / N_ROWS)
    grid = {"rate": np.linspace(0.01, 0.2, 200)}
    settings = {"min_resources": 1, "max_time": 2.5, "cv": 0.2, "n_jobs": 1}
    search = make_search("epochs", desk, grid, **settings).fit(*make_data())
    assert search.cut_short_
    assert 0 < len(search.cv_results_["params"]) < 12
    assert len(desk.entries()) == len(search.cv_results_["params"]) + 1


def test_max_time_before_any_result_is_an_error(desk):
    with pytest.raises(TimeoutError, match="before any candidate had finished"):
        make_search("partial_fit", desk, max_time=1e-6).fit(*make_data())
    assert not desk.rows


def test_the_stored_checkpoint_of_format_1_resumes(tmp_path, monkeypatch):
    expected = undisturbed("partial_fit")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(stored.FOLDER, "saved")
    assert stored.header("saved")["format"] == 1
    desk = stored.DESK.order()
    result = result_of(stored.search("saved").fit(*make_data()))
    assert desk.rows == expected.rows - stored.ROWS_SAVED
    assert result.pop("params") == expected.result["params"]
    for name, values in result.items():
        np.testing.assert_allclose(values, expected.result[name], rtol=1e-9, atol=1e-12)
