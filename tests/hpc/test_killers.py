"""Candidates that take their worker down."""

import numpy as np
import pytest
from sklearn.exceptions import FitFailedWarning

from tests.hpc.searches import RESOURCES, make_data, make_search, result_of


def grid(first, second):
    return [{"rate": [0.1]}, {"hazard": [first]}, {"rate": [0.2]}, {"hazard": [second]}]


@pytest.mark.parametrize("kind", RESOURCES)
def test_killers_are_singled_out_and_the_others_keep_their_scores(kind, desk, disposable):
    settings = {"cv": 0.25, "error_score": -7.0}
    with pytest.warns(FitFailedWarning):
        failing = make_search(kind, desk, grid("error", "error"), **settings).fit(*make_data())
    search = make_search(kind, desk, grid("segfault", "memory"), **settings)
    with disposable.as_current(), pytest.warns(FitFailedWarning) as caught:
        search.fit(*make_data())

    assert np.flatnonzero(search.cv_results_["mean_test_score"] == -7).tolist() == [1, 3]
    assert result_of(search) | {"params": None} == result_of(failing) | {"params": None}
    (text,) = [str(each.message) for each in caught if each.category is FitFailedWarning]
    _, segfault, memory = text.split("-" * 80)
    assert "'segfault'" in segfault and "SIGSEGV" in segfault
    assert "'memory'" in memory and "bytes of memory" in memory
    assert "'rate'" not in text


def test_a_killer_is_named_when_errors_are_raised(desk, disposable):
    search = make_search("partial_fit", desk, [{"hazard": ["segfault"]}], cv=0.25)
    with disposable.as_current(), pytest.raises(RuntimeError, match=r"SIGSEGV.*'segfault'"):
        search.set_params(error_score="raise").fit(*make_data())
