"""`predict` and its kin: lazy for Dask input, eager for anything else."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from dask_halving import GridSearchCV
from dask_halving.data import sources

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 4))
LABELS = np.array(["a", "bbb", "cc"])[X[:, :3].argmax(axis=1)]
FRAME = pd.DataFrame(X, pd.Index(np.arange(120) // 3, name="day"), list("wxyz"))
CASES = [
    (LogisticRegression(), LABELS, "predict"),
    (LogisticRegression(), LABELS, "predict_proba"),
    (LogisticRegression(), LABELS, "predict_log_proba"),
    (LogisticRegression(), LABELS == "a", "decision_function"),
    (Ridge(), X[:, :2], "predict"),
    (PCA(2), None, "transform"),
    (PCA(2), None, "score_samples"),
    (PCA(4), None, "inverse_transform"),
]


def fitted(estimator, X, y=None, **options):
    return GridSearchCV(estimator, {}, cv=2, error_score="raise", **options).fit(X, y)


def without_computing(method, X):
    def refuse(*args, **kwargs):
        pytest.fail("Something was computed.")

    with dask.config.set(scheduler=refuse):
        return method(X)


@pytest.mark.parametrize(("estimator", "y", "name"), CASES)
def test_arrays(estimator, y, name):
    search = fitted(estimator, X, y)
    expected = getattr(search.best_estimator_, name)(X)
    lazy = da.from_array(X, chunks=((50, 0, 70), 2))
    result = without_computing(getattr(search, name), lazy)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert result.compute() == pytest.approx(expected)
    late = np.arange(120) >= 60
    result = without_computing(getattr(search, name), lazy[da.from_array(late, lazy.chunks[:1])])
    assert result.compute() == pytest.approx(expected[late])


@pytest.mark.parametrize(("estimator", "y", "name"), CASES)
def test_frames_keep_their_index_and_skip_empty_partitions(estimator, y, name):
    search, rows = fitted(estimator, FRAME, y), FRAME[FRAME.index >= 20]
    lazy = dd.from_pandas(FRAME, npartitions=4).map_partitions(lambda f: f[f.index >= 20])
    result = without_computing(getattr(search, name), lazy)
    assert result.divisions == lazy.divisions
    assert len(result.partitions[0].compute()) == 0
    computed = result.compute()
    pd.testing.assert_index_equal(computed.index, rows.index)
    assert computed.to_numpy() == pytest.approx(np.asarray(getattr(search, name)(rows)))
    if "proba" in name:
        assert list(result.columns) == list(computed.columns) == ["a", "bbb", "cc"]


def test_predictions_join_their_parquet_frame(tmp_path, client):
    dd.from_pandas(FRAME.assign(label=LABELS), npartitions=12).to_parquet(tmp_path / "in")
    frame = dd.read_parquet(tmp_path / "in")
    search = fitted(LogisticRegression(), frame[list("wxyz")], frame["label"])
    frame.assign(said=search.predict(frame[list("wxyz")])).to_parquet(tmp_path / "out")
    stored = dd.read_parquet(tmp_path / "out").compute()
    assert stored["said"].tolist() == search.predict(FRAME).tolist()
    assert stored["label"].tolist() == LABELS.tolist()


@pytest.mark.parametrize("name", ["predict", "predict_proba", "decision_function"])
def test_an_encoder_that_refuses_made_up_rows(name):
    frame = FRAME.assign(kind=np.where(X[:, 0] > 0, "up", "down"))
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    search = fitted(make_pipeline(encode, LogisticRegression()), frame, LABELS)
    method, lazy = getattr(search, name), dd.from_pandas(frame, npartitions=3)
    result = method(lazy) if name == "decision_function" else without_computing(method, lazy)
    assert result.compute().to_numpy() == pytest.approx(method(frame))


def test_wrong_columns_are_refused_at_once():
    search = fitted(Ridge(), FRAME, X[:, 0])
    with pytest.raises(ValueError, match="feature names should match"):
        search.predict(dd.from_pandas(FRAME[list("zyxw")], npartitions=2))


def test_probabilities_of_several_outputs_are_a_list():
    y = np.column_stack([X[:, 0] > 0, X[:, :3].argmax(axis=1)])
    search = fitted(DecisionTreeClassifier(max_depth=2), X, y, scoring=lambda *_: 1.0)
    expected = search.predict_proba(X)
    for source in (da.from_array(X, chunks=50), dd.from_array(X, chunksize=50), zarr.array(X)):
        for found, wanted in zip(search.predict_proba(source), expected, strict=True):
            np.testing.assert_array_equal(dask.compute(found)[0], wanted)


def test_transforms_stay_sparse():
    text = pd.Series([f"word{row % 7} {label}" for row, label in enumerate(LABELS)])
    search = fitted(TfidfVectorizer(), text, scoring=lambda *_: 1.0)
    result = without_computing(search.transform, dd.from_pandas(text, npartitions=3)).compute()
    np.testing.assert_array_equal(result.toarray(), search.transform(text).toarray())
    search = fitted(MaxAbsScaler(), X, scoring=lambda *_: 1.0)
    result = without_computing(search.transform, da.from_array(X, 50).map_blocks(sp.csr_matrix))
    assert sp.issparse(da.utils.meta_from_array(result))
    np.testing.assert_allclose(result.compute().toarray(), search.transform(X))


def test_a_transform_keeps_its_column_names_and_leaves_the_input_alone():
    scaler = StandardScaler(copy=False).set_output(transform="pandas")
    search = fitted(scaler, FRAME.copy(), scoring=lambda *_: 1.0)
    lazy = dd.from_pandas(FRAME, npartitions=3).persist()
    pd.testing.assert_frame_equal(search.transform(lazy).compute(), search.transform(FRAME.copy()))
    pd.testing.assert_frame_equal(lazy.compute(), FRAME)


def test_stored_arrays_are_predicted_at_once_block_by_block(tmp_path, monkeypatch):
    search = fitted(LogisticRegression(), X, LABELS)
    expected = search.predict_proba(X)
    monkeypatch.setattr(sources, "BLOCK_BYTES", 1000)
    np.save(tmp_path / "X.npy", X)
    for stored in (np.load(tmp_path / "X.npy", mmap_mode="r"), zarr.array(X, chunks=(25, 2))):
        result = search.predict_proba(stored)
        assert type(result) is np.ndarray
        np.testing.assert_allclose(result, expected)


def test_a_lazy_prediction_outlives_another_fit():
    search, lazy = fitted(Ridge(), X, X[:, 0]), da.from_array(X, chunks=50)
    expected, first = search.predict(X), search.predict(lazy)
    second = search.fit(X, -X[:, 0]).predict(lazy)
    np.testing.assert_allclose(dask.compute(first, second), [expected, -expected])
