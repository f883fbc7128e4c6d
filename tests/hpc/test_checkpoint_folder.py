"""What a checkpoint refuses, what it bears, and what it leaves alone."""

import errno
import json
import shutil
from pathlib import Path

import dask.array as da
import fsspec
import numpy as np
import pytest

from dask_halving.engine import journal, lease
from dask_halving.engine.checkpoint import FORMAT
from tests.hpc import stored
from tests.hpc.models import Descent
from tests.hpc.processes import Script
from tests.hpc.searches import make_data, make_search, result_of, undisturbed


@pytest.fixture
def inside(tmp_path, monkeypatch):
    """The files of a search that stopped halfway. `resume` carries it on."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(stored.FOLDER, "saved")
    stored.DESK.order()
    return Path("saved", "dask-halving")


def resume(data=None, **settings):
    return stored.search("saved").set_params(**settings).fit(*(data or make_data()))


def assert_resumes():
    expected = undisturbed("partial_fit").result
    result = result_of(resume())
    for name in ("mean_test_score", "final"):
        np.testing.assert_allclose(result[name], expected[name], rtol=1e-9)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"estimator": Descent(epochs=4, desk="desk")}, "estimator"),
        ({"param_grid": {"rate": np.arange(1, 10) / 51}}, "candidates"),
        ({"factor": 2}, "schedule"),
        ({"resource": "n_samples", "batch_size": "auto"}, "resource"),
        ({"cv": 3}, "cv"),
        ({"scoring": "neg_mean_absolute_error"}, "scoring"),
        ({"error_score": 0}, "error_score"),
        ({"return_train_score": False}, "return_train_score"),
        ({"random_state": 1}, "random_state"),
        ({"sampling": "ordered"}, "sampling"),
        ({"batch_size": 50}, "batch_size"),
    ],
)
def test_other_settings_are_refused_by_name(settings, cause, inside):
    before = contents(inside)
    with pytest.raises(ValueError, match=f"another search. What differs: {cause}[.,]"):
        resume(**settings)
    assert contents(inside) == before


@pytest.mark.parametrize("changed", [0, 1], ids=["X", "y"])
def test_one_changed_value_is_refused(changed, inside):
    data = make_data()
    data[changed].flat[1234] += 1e-9
    with pytest.raises(ValueError, match=r"What differs: data or its chunks\."):
        resume(data)


def test_of_large_data_every_label_counts(desk, tmp_path, as_if_large, monkeypatch):
    monkeypatch.setattr("dask_halving.data.fingerprint.WHOLE_BYTES", 0)
    X, y = make_data()
    search = make_search("n_samples", desk, {"rate": [0.1]}, checkpoint=tmp_path)
    search.fit(da.from_array(X, (300, -1)) + 0, da.from_array(y, 300))
    y[301] += 1
    with pytest.raises(ValueError, match=r"What differs: data or its chunks\."):
        search.fit(da.from_array(X, (300, -1)) + 0, da.from_array(y, 300))


def test_settings_that_change_no_result_may_differ(inside):
    resume(n_jobs=2, verbose=1, max_time=1000)
    assert stored.DESK.rows == undisturbed("partial_fit").rows - stored.ROWS_SAVED


def test_a_newer_format_is_refused(inside):
    (inside / "search.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(ValueError, match=f"format {FORMAT + 1}, which is newer"):
        resume()


def test_a_damaged_or_lost_header_is_refused(inside):
    (inside / "search.json").write_text("{")
    with pytest.raises(ValueError, match=r"search\.json is damaged"):
        resume()
    (inside / "search.json").unlink()
    with pytest.raises(ValueError, match=r"has lost its search\.json"):
        resume()


def test_a_live_search_keeps_others_out_until_it_is_killed(desk, tmp_path):
    search = make_search("n_samples", desk.order(hold_at=1), checkpoint=tmp_path)
    with Script(search, *make_data()) as script:
        desk.wait_for(1)
        with pytest.raises(RuntimeError, match=f"Another search .*process {script.process.pid}"):
            search.fit(*make_data())
    assert list(tmp_path.glob("*/lease-*"))
    desk.order()
    assert result_of(search.fit(*make_data())) == undisturbed("n_samples").result
    assert not list(tmp_path.glob("*/lease-*"))


def test_another_hosts_lease_counts_while_it_is_renewed(inside, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    theirs = lease.Lease(fsspec.filesystem("file"), str(inside.resolve()))
    theirs.holder["host"] = ["login2", 0]
    theirs.acquire()
    try:
        left_behind = json.dumps(theirs.holder)
        with pytest.raises(RuntimeError, match="Another search is running"):
            resume()
    finally:
        theirs.release()
    monkeypatch.setattr(lease, "STALE_SECONDS", 0.3)
    Path(theirs.path).write_text(left_behind)
    assert_resumes()
    assert not Path(theirs.path).exists()


def test_a_search_whose_lease_was_taken_stops_writing(inside, monkeypatch):
    before = contents(inside)
    monkeypatch.setattr(lease.Lease, "held", lambda self: False)
    with pytest.raises(RuntimeError, match="another search took it over"):
        resume()
    assert contents(inside) == before


@pytest.mark.parametrize("tail", [b'{"outcomes": [{"sta', b"\0" * 40])
def test_a_torn_last_record_is_dropped(tail, inside):
    (path,) = inside.glob("journal-*")
    path.write_bytes(path.read_bytes() + tail)
    assert_resumes()
    assert_resumes()
    assert stored.DESK.rows == undisturbed("partial_fit").rows - stored.ROWS_SAVED


def test_damage_before_the_last_record_is_an_error(inside):
    (path,) = inside.glob("journal-*")
    path.write_bytes(b"{\n" + path.read_bytes())
    with pytest.raises(ValueError, match=r"Line 1 of .* is damaged"):
        resume()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"junk")])
def test_models_that_are_lost_or_damaged_are_trained_again(damage, inside):
    for path in inside.glob("models-*"):
        damage(path)
    assert_resumes()


@pytest.mark.parametrize("writes", range(4))
def test_a_full_disk_is_explained_and_spoils_nothing(writes, inside, monkeypatch):
    write, left = journal._write, iter(range(writes))

    def write_until_full(path, mode, content):
        if next(left, None) is not None:
            return write(path, mode, content)
        write(path, mode, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(journal, "_write", write_until_full)
        with pytest.raises(OSError, match=r"checkpoint .*No space left.*intact") as caught:
            resume()
    assert caught.value.errno == errno.ENOSPC
    assert not list(inside.glob("*.part"))
    before = stored.DESK.rows
    assert_resumes()
    assert stored.DESK.rows - before <= undisturbed("partial_fit").rows - stored.ROWS_SAVED


def test_only_its_own_superseded_files_are_deleted(inside):
    names = ["notes.txt", "models-mine.pkl", "journal-of-mine.jsonl", "lease-of-the-flat"]
    foreign = [folder / name for name in names for folder in (inside, inside.parent)]
    for path in foreign:
        path.write_text("mine")
    (inside / f"models-{'0' * 32}.pkl.part").write_text("left by a kill")
    assert_resumes()
    assert all(path.read_text() == "mine" for path in foreign)
    own = [path for path in inside.glob("models-*") if path not in foreign]
    assert len(own) == 1, "Only the final model is left."


def test_superseded_models_go_during_the_search(desk, tmp_path, monkeypatch):
    counts, put = [], journal.Journal.put

    def counting_put(self, name, content):
        counts.append(len(list(tmp_path.glob("*/models-*"))))
        put(self, name, content)

    monkeypatch.setattr(journal.Journal, "put", counting_put)
    monkeypatch.setattr("dask_halving.training.feeding.REREAD_RATIO", 0)
    monkeypatch.setattr("dask_halving.engine.runner.TASK_SECONDS", (0, 0))
    make_search("partial_fit", desk, checkpoint=tmp_path, n_jobs=1).fit(*make_data())
    assert len(counts) > 20
    assert max(counts) <= 2
