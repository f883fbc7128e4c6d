"""Dask frames, Parquet, unknown chunks, sparse blocks and text, for all three resources."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import model_selection
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from dask_halving import GridSearchCV, HalvingGridSearchCV

N = 840
FEATURES = ["row", "a", "b", "c"]
RESOURCES = {
    "n_samples": {},
    "partial_fit": {"resource": "partial_fit"},
    "parameter": {"resource": "rounds", "max_resources": 2},
}
every_resource = pytest.mark.parametrize("resource", RESOURCES)


def label_of(rows):
    return (np.asarray(rows, int) ** 2 // 7) % 3


def table():
    rng = np.random.default_rng(0)
    row = np.arange(N)
    frame = pd.DataFrame(rng.normal(size=(N, 3)), columns=FEATURES[1:])
    return frame.assign(row=row, y=label_of(row), w=row + 1.0, key=rng.integers(40, size=N))


class Witness(ClassifierMixin, BaseEstimator):
    """Fails unless labels and weights belong to the rows, and scores 1 only if they do."""

    def __init__(self, unused=0, rounds=1, check=None):
        self.unused, self.rounds, self.check = unused, rounds, check

    def _rows(self, X):
        if self.check:
            self.check(X)
        if sp.issparse(X):
            return X[:, [0]].toarray().ravel()
        return np.asarray(X["row"] if hasattr(X, "columns") else X[:, 0], int)

    def fit(self, X, y, sample_weight=None):
        return self.partial_fit(X, y, np.unique(y), sample_weight)

    def partial_fit(self, X, y, classes=None, sample_weight=None):
        rows, self.classes_ = self._rows(X), classes
        np.testing.assert_array_equal(y, label_of(rows))
        if sample_weight is not None:
            np.testing.assert_array_equal(sample_weight, rows + 1)
        self.seen_ = [*getattr(self, "seen_", []), *rows.tolist()]
        return self

    def predict(self, X):
        return label_of(self._rows(X))


pytestmark = pytest.mark.filterwarnings("ignore:.*(tie|same score).*:UserWarning")


@pytest.fixture(params=["merged", "by_block"])
def both_ways(request):
    if request.param == "by_block":
        request.getfixturevalue("as_if_large")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(table(), npartitions=12).to_parquet(path, write_index=False)
    return path


def assert_paired(X, y, rows, resource="partial_fit", check=None, cv=2, **params):
    search = HalvingGridSearchCV(
        Witness(check=check),
        {"unused": [0, 1]},
        factor=2,
        cv=cv,
        error_score="raise",
        random_state=0,
        **RESOURCES[resource],
    ).fit(X, y, **params)
    assert set(search.cv_results_["mean_test_score"]) == {1.0}
    assert sorted(search.best_estimator_.seen_) == sorted(rows)
    return search


@every_resource
def test_columns_of_one_parquet_folder_stay_paired(folder, both_ways, resource):
    def has_names(X):
        assert list(X.columns) == FEATURES

    frame = dd.read_parquet(folder)
    X, y = frame[FEATURES], frame["y"]
    assert X.optimize().npartitions != y.optimize().npartitions
    cv = model_selection.GroupKFold(2)
    params = {"sample_weight": frame["w"], "groups": frame["key"]}
    assert_paired(X, y, range(N), resource, has_names, cv, **params)


def lookup():
    return dd.from_pandas(pd.DataFrame({"key": range(30), "extra": 1.0}), npartitions=3)


UPSTREAM = {
    "empty_partitions": lambda f: f[(f["row"] >= 200) & (f["row"] < 600)],
    "filter_on_a_mean": lambda f: f[f["a"] > f["a"].mean()],
    "sample": lambda f: f.sample(frac=0.6, random_state=0),
    "random_split": lambda f: f.random_split([0.7, 0.3], random_state=0, shuffle=True)[0],
    "repartition": lambda f: f.repartition(npartitions=5),
    "concat": lambda f: dd.concat([f[f["key"] < 9], f[f["key"] > 20]]),
    "shuffle": lambda f: f.shuffle("key", npartitions=4),
    "set_index": lambda f: f.set_index("key", npartitions=4),
    "sort_values": lambda f: f.sort_values("key", npartitions=4),
    "merge": lambda f: f.merge(lookup(), on="key", broadcast=False, npartitions=4),
    "broadcast_merge": lambda f: f.merge(lookup(), on="key", broadcast=True),
    "drop_duplicates": lambda f: dd.concat([f, f]).drop_duplicates("row", split_out=3),
    "groupby": lambda f: f.groupby("row").max(split_out=3).reset_index(),
    "persist": lambda f: f[f["key"] > 5].persist(),
}


@pytest.mark.parametrize("step", UPSTREAM)
def test_rows_stay_paired_whatever_came_before(folder, as_if_large, step):
    frame = UPSTREAM[step](dd.read_parquet(folder))
    rows = frame.compute()["row"]
    assert_paired(frame[FEATURES], frame["y"], rows, sample_weight=frame["w"])


@pytest.mark.parametrize("step", ["shuffle", "set_index", "merge", "persist"])
def test_rows_stay_paired_on_worker_processes(folder, client, step):
    frame = UPSTREAM[step](dd.read_parquet(folder))
    rows = frame.compute()["row"]
    assert_paired(frame[FEATURES], frame["y"], rows, "n_samples", sample_weight=frame["w"])


@every_resource
def test_values_of_a_filtered_frame(folder, both_ways, resource):
    frame = UPSTREAM["empty_partitions"](dd.read_parquet(folder))
    assert_paired(frame[FEATURES].values, frame["y"].values, range(200, 600), resource)


@pytest.mark.parametrize("step", ["shuffle", "merge", "set_index"])
def test_arrays_from_separate_shuffles_are_refused(folder, step):
    frame = UPSTREAM[step](dd.read_parquet(folder))
    for y in (frame["y"].values, frame["y"]):
        with pytest.raises(ValueError, match="order their rows differently"):
            assert_paired(frame[FEATURES].values, y, ())
    frame = frame.persist()
    assert_paired(frame[FEATURES].values, frame["y"].values, frame["row"].compute())


def test_arrays_permuted_alike_are_accepted():
    frame, order = table(), np.random.default_rng(0).permutation(N)
    X, y = (da.from_array(frame[c].to_numpy(), chunks=210)[order] for c in (FEATURES, "y"))
    assert_paired(X, y, range(N))


def test_partitions_that_change_with_each_read_are_refused(folder):
    frame = dd.read_parquet(folder).map_partitions(lambda part: part.sample(frac=1))
    with pytest.raises(ValueError, match="each time that it is computed"):
        assert_paired(frame[FEATURES], frame["y"], ())


def test_lengths_are_checked(folder):
    frame = dd.read_parquet(folder)
    with pytest.raises(ValueError, match="X has 840, y has 839"):
        assert_paired(frame[FEATURES], frame["y"][frame["row"] > 0], ())
    nothing = frame[frame["row"] < 0]
    with pytest.raises(ValueError, match="X is empty"):
        assert_paired(nothing[FEATURES], nothing["y"], ())


def test_kinds_of_input_mix(folder, both_ways):
    frame = dd.read_parquet(folder, filters=[("row", ">=", 100)])
    weights = da.arange(101.0, N + 1, chunks=99)
    assert_paired(frame[FEATURES], table()["y"][100:], range(100, N), sample_weight=weights)


def test_a_folder_partitioned_by_label(tmp_path, both_ways):
    dd.from_pandas(table(), npartitions=2).to_parquet(tmp_path, partition_on=["y"])
    frame = dd.read_parquet(tmp_path)
    assert_paired(frame[FEATURES], frame["y"], range(N), sample_weight=frame["w"])


def from_parts(parts):
    return dd.from_delayed([dask.delayed(p) for p in parts], parts[0][:0], verify_meta=False)


@every_resource
def test_partitions_share_one_list_of_categories(both_ways, resource):
    def has_shared_codes(X):
        assert list(X["kind"].cat.categories) == ["a", "b", "c"]
        np.testing.assert_array_equal(X["kind"].cat.codes, X["row"] % 2 + (X["row"] >= 420))
        assert X["size"].cat.categories.dtype == np.int64

    frame = table()
    frame["kind"] = np.array(list("abc"))[frame["row"] % 2 + (frame["row"] >= 420)]
    frame["size"] = frame["row"] // 300
    parts = [frame[:420], frame[:0].astype({"size": object}), frame[420:]]
    frame = from_parts([part.astype({"kind": "category", "size": "category"}) for part in parts])
    X = frame[["row", "kind", "size"]]
    search = assert_paired(X, frame["y"], range(N), resource, has_shared_codes)
    last = frame.partitions[2]
    assert search.score(last[list(X.columns)], last["y"]) == 1
    np.testing.assert_array_equal(search.predict(X).compute(), table()["y"])


def assert_same_as_in_memory(estimator, grid, lazy, eager, **options):
    ours = GridSearchCV(estimator, grid, cv=2, error_score="raise", **options).fit(*lazy)
    theirs = model_selection.GridSearchCV(estimator, grid, cv=2, **options).fit(*eager)
    scores = (search.cv_results_["mean_test_score"] for search in (ours, theirs))
    np.testing.assert_allclose(*scores, atol=1e-9)
    return ours


LABELS = {
    "str": ["no", "yes"],
    "string[pyarrow]": ["no", "yes"],
    "category": ["no", "yes"],
    "bool": [False, True],
    "boolean": [False, True],
    "Int64": [3, 7],
    "int8[pyarrow]": [3, 7],
}


@pytest.mark.parametrize("dtype", LABELS)
def test_labels_of_any_dtype(as_if_large, dtype):
    frame = table().sort_values("a").reset_index(drop=True)
    X, y = frame[["a", "b"]].abs(), np.array(LABELS[dtype])[(frame["a"] > 0.5).astype(int)]
    lazy_X = dd.from_pandas(X.astype({"a": "Float64", "b": "double[pyarrow]"}), npartitions=4)
    lazy_y = dd.from_pandas(pd.Series(y), npartitions=3).astype(dtype)
    for resource in ("n_samples", "partial_fit"):
        search = HalvingGridSearchCV(
            MultinomialNB(), {"alpha": [1.0]}, cv=2, resource=resource, scoring="neg_log_loss"
        )
        search.set_params(error_score="raise").fit(lazy_X, lazy_y)
        assert search.classes_.tolist() == LABELS[dtype]
        assert type(search.classes_.tolist()[0]) is type(LABELS[dtype][0])
        expected = MultinomialNB().fit(X, y)
        np.testing.assert_allclose(search.predict_proba(X), expected.predict_proba(X))
    assert search.predict(lazy_X).compute(scheduler="sync").tolist() == expected.predict(X).tolist()


def test_a_missing_label_is_refused():
    frame = dd.from_pandas(table().astype({"y": "Int64"}), npartitions=3)
    with pytest.raises(ValueError, match="missing label"):
        assert_paired(frame[FEATURES], frame["y"].where(frame["row"] != 700), ())


def test_several_nullable_labels(as_if_large):
    X = table()[["a", "b"]]
    Y = X > 0
    lazy = dd.from_pandas(X, npartitions=3), dd.from_pandas(Y.astype("Int64"), npartitions=2)
    tree = DecisionTreeClassifier(random_state=0)
    search = assert_same_as_in_memory(tree, {"max_depth": [1, 2]}, lazy, (X, Y.astype(int)))
    assert search.predict(X).dtype == np.int64


@pytest.mark.parametrize("blocks", [4, 12])
def test_arrays_that_depend_on_all_blocks(as_if_large, blocks):
    X, y = table()[["a", "b", "row"]].to_numpy(), table()["c"].to_numpy()
    lazy = da.from_array(X, chunks=(N // blocks, 2))
    ridge, grid = Ridge(fit_intercept=False), {"alpha": [1, 100]}
    assert_same_as_in_memory(ridge, grid, (lazy - lazy.mean(axis=0), y), (X - X.mean(axis=0), y))


def test_a_centred_frame_and_a_persisted_array(client, folder):
    frame, columns = dd.read_parquet(folder), ["a", "row"]
    lazy = frame[columns] - frame[columns].mean(), frame["c"].values.persist()
    eager = table()[columns] - table()[columns].mean(), table()["c"]
    assert_same_as_in_memory(Ridge(fit_intercept=False), {"alpha": [1, 100]}, lazy, eager)


def sparse_block(block, kind):
    if kind in ("csr_matrix", "coo_array"):
        return getattr(sp, kind)(block)
    import sparse

    return getattr(sparse, kind).from_numpy(block)


@pytest.mark.parametrize(
    ("kind", "resource"),
    [
        *(("csr_matrix", r) for r in RESOURCES),
        *((k, "partial_fit") for k in ("coo_array", "COO", "GCXS")),
    ],
)
def test_sparse_blocks_stay_sparse(as_if_large, kind, resource):
    def is_sparse(X):
        assert sp.issparse(X)
        assert X.shape[1] == 4

    dense = da.from_array(table()[FEATURES].to_numpy(), chunks=(300, 2))
    X = dense.map_blocks(sparse_block, kind, meta=sparse_block(np.zeros((0, 0)), kind))
    search = assert_paired(X, table()["y"], range(N), resource, is_sparse)
    np.testing.assert_array_equal(search.predict(X).compute(), table()["y"])


@pytest.mark.parametrize(
    "options",
    [{}, {"resource": "partial_fit"}, {"resource": "logisticregression__max_iter"}],
    ids=list(RESOURCES),
)
def test_a_series_of_text(both_ways, options):
    rng = np.random.default_rng(0)
    y = np.repeat(["bad", "good"], 150)
    text = pd.Series([f"a {label} film no{rng.integers(50)}" for label in y], index=[0] * 300)
    by_parameter = "__" in options.get("resource", "")
    last = LogisticRegression() if by_parameter else MultinomialNB()
    pipeline = make_pipeline(HashingVectorizer(n_features=2**10, alternate_sign=False), last)
    X = from_parts([text[:100], text[:0], text[100:]])
    search = HalvingGridSearchCV(pipeline, {"hashingvectorizer__norm": ["l1", "l2"]}, cv=2)
    search.set_params(max_resources=50 if by_parameter else "auto", error_score="raise", **options)
    assert search.fit(X, y).best_score_ == 1
    assert search.predict(X).compute().tolist() == y.tolist()
