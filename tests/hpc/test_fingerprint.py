"""Digests tell real differences apart, and stay the same across releases of the libraries."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import fbeta_score, get_scorer, get_scorer_names, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from dask_halving.data.fingerprint import digest


class Costs:
    def __init__(self, missed, false_alarm):
        self.missed, self.false_alarm, self.itself = missed, false_alarm, self

    def score(self):
        return self.missed


def scaled(factor):
    return lambda y, predicted: factor * (y - predicted)


def frame():
    times = pd.to_datetime(["2020-01-01", "2021-01-01", None])
    return pd.DataFrame(
        {
            "number": [1.5, np.nan, 3],
            "text": ["a", None, "é"],
            "kind": pd.Categorical(["x", "y", "x"]),
            "count": pd.array([1, None, 3], "Int64"),
            "tags": [["a"], [], ["b", "c"]],
            "time": times,
            "zoned": times.tz_localize("UTC"),
        }
    )


def nested(last):
    cells = np.empty(1, object)
    cells[0] = np.r_[np.zeros(2000), last, np.zeros(2000)]
    return cells


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (make_scorer(fbeta_score, beta=1), make_scorer(fbeta_score, beta=2)),
        (make_scorer(fbeta_score), make_scorer(fbeta_score, greater_is_better=False)),
        (make_scorer(scaled(1)), make_scorer(scaled(2))),
        (scaled(np.ones(2)), scaled(np.zeros(2))),
        (lambda x: x + 1, lambda x: x - 1),
        (lambda x, k=1: x, lambda x, k=2: x),
        (eval("lambda x: x + 1"), eval("lambda x: x + 2")),
        (Costs(1, 5), Costs(5, 1)),
        (Costs(1, 5).score, Costs(2, 5).score),
        (FunctionTransformer(np.log1p), FunctionTransformer(np.sqrt)),
        (np.array([1, 2], object), np.array(["1", "2"], object)),
        (np.array(["cat", "dog"]), np.array(["dog", "cat"])),
        (nested(0), nested(1)),
        (sp.csr_array(np.eye(2)), sp.csr_array(np.eye(2)[::-1])),
        (frame(), frame().rename(columns={"text": "words"})),
        *[(frame(), frame().assign(**{name: frame()[name].shift()})) for name in frame()],
    ],
)
def test_tells_apart(one, other):
    assert digest(one) != digest(other)


def test_tells_all_named_scorers_apart():
    names = get_scorer_names()
    assert len({digest(get_scorer(name)) for name in names}) == len(names)


def test_a_lambda_is_the_same_whatever_else_is_on_its_line():
    first = {"scoring": lambda x: x + 1, "max_time": 10}
    second = {"refit": lambda x: 0, "scoring": lambda x: x + 1, "max_time": 20}  # A comment.
    assert digest(first["scoring"]) == digest(second["scoring"])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (frame(), "f45a3ad019ebb5c5d794f292357fe04d"),
        (np.arange(6.0).reshape(2, 3), "e4ec7a9547b388c80ec4560923ee99f7"),
        (sp.csr_array(np.eye(2)), "112e6236944450a9f2af1c92f6269336"),
        (get_scorer("roc_auc"), "91db8ce2ff48df28db0925ef499df58b"),
        (make_scorer(scaled(np.float64(2))), "3ce029fb8a10ab4e500c7b0e00021944"),
        (
            make_pipeline(FunctionTransformer(np.log1p), SGDClassifier(alpha=0.5)),
            "9004a8fd4b2262dac5618bda03e0d9ce",
        ),
        (
            [np.mean, np.float32, np.dtype("f4"), np.int64(3), {"b", "a"}],
            "24780a5062bf0b09deb558cf3ea33519",
        ),
    ],
)
def test_digests_are_those_that_saved_checkpoints_hold(value, expected):
    assert digest(value) == expected
