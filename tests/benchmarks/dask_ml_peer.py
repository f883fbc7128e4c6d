"""Runs in an environment of its own, since dask-ml's searches need Dask 2025.2 or older."""

import json
import sys

import dask.array as da
from dask_ml.model_selection import SuccessiveHalvingSearchCV

from tests.benchmarks import stream_setup as setup
from tests.benchmarks.harness import BLOCK, seconds, two_workers


def main(name, *paths):
    search = SuccessiveHalvingSearchCV(
        *setup.workload(name),
        n_initial_parameters=setup.CANDIDATES,
        n_initial_iter=setup.FIRST_RUNG // BLOCK,
        max_iter=setup.ROWS // BLOCK,
        test_size=setup.HOLDOUT,
        random_state=0,
    )
    X, y = map(da.from_zarr, paths)
    with two_workers() as client:
        client.run(exec, "import dask_ml.model_selection, zarr")
        took = seconds(lambda: search.fit(X, y, classes=[0, 1]))
    calls = sorted({int(calls) for calls in search.cv_results_["partial_fit_calls"]})
    result = {"seconds": took, "params": search.best_params_, "calls": calls}
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
