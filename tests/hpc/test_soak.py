"""The first few seeds of the soak: one for each kind of search."""

import pytest

from tests.benchmarks.soak import KINDS, soak


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_random_kills_change_nothing(seed, disposable):
    run = soak(seed, disposable)
    assert run.kills
    assert run.equal
