"""`partial_fit` on data in Zarr: beside dask-ml, beside a bare read, and beside our plain path."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from scipy.stats import loguniform
from sklearn.base import clone
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import SGDClassifier

from dask_halving import HalvingRandomSearchCV
from examples.datasets import movie_reviews
from tests.benchmarks import stream_setup as setup
from tests.benchmarks.harness import (
    SCRATCH,
    generated,
    medians,
    opened,
    report,
    seconds,
    stored,
    two_workers,
    warm,
    watching,
)
from tests.benchmarks.real_data import fashion_mnist

PEER_PACKAGES = "dask-ml==2025.1.0 dask==2025.1.0 distributed==2025.1.0 scikit-learn==1.6.1"
PEER_PACKAGES += " pandas<3 numpy<2.3 zarr pyarrow"


def search_for(name, **options):
    options = {
        "n_candidates": setup.CANDIDATES,
        "min_resources": setup.FIRST_RUNG,
        "cv": setup.HOLDOUT,
        "refit": False,
        "return_train_score": False,
        **options,
    }
    estimator, space = setup.workload(name)
    return HalvingRandomSearchCV(
        estimator, space, resource="partial_fit", random_state=0, **options
    )


def _dask_ml(name):
    home = SCRATCH / "dask-ml"
    if not (home / "done").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "-q", *PEER_PACKAGES.split()], check=True)
        (home / "done").touch()
    command = [
        home / "bin/python",
        "-m",
        "tests.benchmarks.dask_ml_peer",
        name,
        *stored(setup.ROWS),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def _fresh_accuracy(name, params):
    """How good a winner is: streamed alike for both sides, and scored on other rows."""
    X, y = opened(setup.ROWS)
    model = setup.workload(name)[0].set_params(**params)
    for block in range(20):
        model.partial_fit(*dask.compute(X.blocks[block], y.blocks[block]), classes=[0, 1])
    return model.score(*dask.compute(X.blocks[-4:], y.blocks[-4:]))


def _beside_dask_ml(name, repeats):
    """Both sides get a new cluster for each run, with the imports done."""
    X, y = opened(setup.ROWS)
    search, ours, reads, peers = search_for(name), [], [], []
    for _ in range(repeats):
        with two_workers() as client:
            client.run(exec, "import dask_halving, dask.array, zarr")
            warm(stored(setup.ROWS))
            ours.append(seconds(lambda: search.fit(X, y)))
            reads.append(seconds(X.map_blocks(lambda block: block[:1, :1], chunks=(1, 1)).compute))
        warm(stored(setup.ROWS))
        peers.append(_dask_ml(name))
    mine, read = statistics.median(ours), statistics.median(reads)
    winners = [_fresh_accuracy(name, p) for p in (search.best_params_, peers[-1]["params"])]
    note = (
        f"bare read {read:.2f} s ({mine / read:.2f}x); winners {winners[0]:.4f}, {winners[1]:.4f}"
    )
    report(name, mine, statistics.median(peer["seconds"] for peer in peers), "dask-ml", note)
    print(
        f"  rungs in blocks: ours {[n // 50_000 for n in search.n_resources_]},", peers[0]["calls"]
    )


stream = partial(_beside_dask_ml, "stream")
linear = partial(_beside_dask_ml, "linear")


def _plainly(search, X, y):
    with dask.config.set({"dask_halving.fast_paths": False}):
        search.fit(X, y)


def compiled(repeats):
    """The compiled sweep beside `partial_fit`, at cv=5 with train scores and a refit."""
    reviews = movie_reviews()
    texts, labels = reviews["text"], reviews["label"]
    hashed = HashingVectorizer(n_features=2**18).transform(texts)
    images, kinds = fashion_mnist()
    options = {"min_resources": "exhaust", "cv": 5, "refit": True, "return_train_score": True}
    cases = {
        "100 features": (81, *opened(2_025_000)),
        "10 features": (81, *opened(2_025_000, 10, 200_000)),
        "2,000 features": (27, *opened(108_000, 2000, 2500)),
        "sparse text": (27, hashed, np.asarray(labels)),
        "sparse text, ten times": (27, sp.vstack([hashed] * 10), np.tile(labels, 10)),
        "Fashion-MNIST": (27, da.from_array(images, (5000, -1)), kinds),
    }
    with two_workers("2GB"):
        for name, (count, X, y) in cases.items():
            search = search_for("linear", n_candidates=count, **options)
            search.fit(X, y)
            fast, plain = partial(search.fit, X, y), partial(_plainly, clone(search), X, y)
            report(name, *medians(repeats, fast=fast, plain=plain).values(), "plain path")


def compiled_alone(repeats):
    """`linear` on a quarter of the rows at cv=5, with no train scores and no refit."""
    X, y = opened(2_025_000)
    search = search_for("linear", min_resources="exhaust", cv=5)
    with two_workers("2GB"):
        search.fit(X, y)
        fast, plain = partial(search.fit, X, y), partial(_plainly, clone(search), X, y)
        report("cv=5", *medians(repeats, fast=fast, plain=plain).values(), "plain path")


def first_run(repeats):
    """`linear` on workers whose compile cache is empty, and then on new ones that find it full."""
    X, y = opened(setup.ROWS)
    with tempfile.TemporaryDirectory() as cache:
        for name in ("empty cache", "full cache"):
            with two_workers(env={"NUMBA_CACHE_DIR": cache}) as client:
                client.run(exec, "import dask_halving, dask.array, zarr")
                print(f"linear, {name}: {seconds(lambda: search_for('linear').fit(X, y)):.2f} s")


def checkpoint(repeats):
    X, y = opened(setup.ROWS)
    folder = SCRATCH / "checkpoint"

    def saving():
        shutil.rmtree(folder, ignore_errors=True)
        search_for("stream", checkpoint=folder).fit(X, y)

    with two_workers():
        saving()
        times = medians(repeats, saving=saving, plain=lambda: search_for("stream").fit(X, y))
    print(f"checkpoint adds {times['saving'] / times['plain'] - 1:+.1%} to stream: {times}")


def memory(repeats):
    """At cv=3 with a refit, on two workers of 800 MB: from Zarr, and at ten times the rows."""
    space = {"alpha": loguniform(1e-7, 1e-1)}
    search = HalvingRandomSearchCV(SGDClassifier(random_state=0), space, n_candidates=27, cv=3)
    search.set_params(resource="partial_fit", random_state=0)
    cases = {
        "3.2 GB in Zarr": opened(setup.ROWS),
        "3.2 GB generated": generated(setup.ROWS),
        "32 GB generated": generated(10 * setup.ROWS),
    }
    for name, data in cases.items():
        with two_workers() as client, watching(client) as seen:
            took = seconds(partial(search.fit, *data))
        print(f"{name}: {took:.1f} s, {seen}, score {search.best_score_:.4f}")
