"""How the cost grows with blocks, candidates and threads, and what the format and order change."""

import math
import time
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
from scipy.stats import loguniform, uniform
from sklearn.base import BaseEstimator
from sklearn.linear_model import SGDClassifier

from dask_halving import HalvingRandomSearchCV
from tests.benchmarks.harness import (
    SCRATCH,
    generated,
    medians,
    opened,
    seconds,
    two_workers,
    watching,
)
from tests.benchmarks.real_data import fashion_mnist
from tests.benchmarks.streaming import search_for


class Sleeper(BaseEstimator):
    """Sleeps `pause` seconds for each unit of `size`."""

    def __init__(self, quality=0.0, size=1, pause=0.0):
        self.quality, self.size, self.pause = quality, size, pause

    def fit(self, X, y=None):
        time.sleep(self.pause * self.size)
        return self

    def score(self, X, y=None):
        return self.quality


def _sleepers(count, pause):
    search = HalvingRandomSearchCV(Sleeper(pause=pause), {"quality": uniform()}, n_candidates=count)
    return search.set_params(resource="size", max_resources=27, min_resources=1, refit=False)


def threads(repeats):
    """1,000 sleeping candidates on 64 threads, against whole waves of fits in each rung."""
    search, X = _sleepers(1000, 0.1), np.zeros((100, 2))
    with two_workers("2GB", n_workers=4, threads_per_worker=16):
        _sleepers(10, 0).fit(X)
        (took,) = medians(repeats, fit=lambda: search.fit(X)).values()
    rungs = zip(search.n_candidates_, search.n_resources_, strict=True)
    allowed = sum(math.ceil(5 * count / 64) * 0.1 * size for count, size in rungs)
    print(f"64 threads: {took:.1f} s, the schedule allows {allowed:.1f} s ({took / allowed:.2f}x)")


def candidates(repeats):
    """The CPU time of the client's process, scheduler included, for each trial and fold."""
    X = np.zeros((100, 2))
    with two_workers("2GB"):
        _sleepers(10, 0).fit(X)
        for count in (100, 1000, 10_000):
            start = time.process_time()
            trials = 5 * sum(_sleepers(count, 0).fit(X).n_candidates_)
            print(f"{count} candidates: {(time.process_time() - start) / trials * 1e6:.0f} us")


def blocks(repeats):
    with two_workers("2GB"):
        for resource in ("partial_fit", "n_samples"):
            search = search_for("linear", n_candidates=9, min_resources="exhaust", cv=3)
            search.set_params(resource=resource)
            for count in (1000, 1000, 3000, 10_000):
                data = generated(count * 1000, 20, 1000)
                search.set_params(max_resources="auto" if resource == "partial_fit" else count * 90)
                took = seconds(partial(search.fit, *data))
                print(f"{resource}, {count} blocks: {took / count * 1e3:.2f} ms a block")


def parquet(repeats):
    X, y = opened(4_050_000)
    folder = SCRATCH / "parquet"
    if not folder.exists():
        frame = dd.from_dask_array(X, [f"x{column}" for column in range(100)])
        frame.assign(y=dd.from_dask_array(y, index=frame.index)).to_parquet(
            folder, write_index=False
        )
    frame = dd.read_parquet(folder)
    for name in ("stream", "linear"):
        search = search_for(name, min_resources=50_000)
        for kind, data in {"Zarr": (X, y), "Parquet": (frame.drop(columns="y"), frame.y)}.items():
            with two_workers() as client, watching(client) as seen:
                search.fit(*data)
                (took,) = medians(repeats, fit=partial(search.fit, *data)).values()
            print(f"{name} from {kind}: {took:.2f} s, {seen}")


def order(repeats):
    """Accuracy on Fashion-MNIST's test images, after tuning on sorted and on shuffled rows."""
    images, kinds = fashion_mnist()
    model, space = SGDClassifier("log_loss", random_state=0), {"alpha": loguniform(1e-4, 1e-1)}
    search = HalvingRandomSearchCV(model, space, n_candidates=9, resource="partial_fit", cv=3)
    with two_workers("2GB"):
        for name, y in {"2 classes": kinds // 5, "10 classes": kinds}.items():
            orders = {
                "shuffled": np.arange(60_000),
                "sorted": np.argsort(y[:60_000], kind="stable"),
            }
            for how, rows in orders.items():
                X = da.from_array(images[rows], (2000, -1))
                fits = (search.set_params(random_state=seed).fit(X, y[rows]) for seed in range(30))
                scores = [fitted.score(images[60_000:], y[60_000:]) for fitted in fits]
                print(f"{name}, {how}: {np.mean(scores):.4f} +- {np.std(scores):.4f}")
