"""Clusters, clocks and generated data for the benchmarks."""

import os
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster

SCRATCH = Path(os.environ.get("BENCHMARK_DIR") or Path(tempfile.gettempdir(), "dask-halving-bench"))
BLOCK = 50_000


@contextmanager
def two_workers(memory="800MB", **options):
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": memory, **options}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, **loopback) as cluster, Client(cluster) as client:
        yield client


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(repeats, **works):
    """The median time of each, taking turns so that a busy spell hits all alike."""
    times = [[seconds(work) for work in works.values()] for _ in range(repeats)]
    return dict(zip(works, map(statistics.median, zip(*times, strict=True)), strict=True))


def report(name, ours, peer, peer_name, note=""):
    print(
        f"{name:<24} ours {ours:7.2f} s   {peer_name} {peer:7.2f} s   {peer / ours:5.2f}x  {note}"
    )


def _labels(block, block_id):
    weights = np.random.default_rng(0).normal(size=block.shape[1]) / np.sqrt(block.shape[1])
    noise = np.random.default_rng([1, block_id[0]]).normal(size=len(block))
    return (block @ weights.astype(block.dtype) + 0.5 * noise > 0).astype(np.int64)


def generated(n_rows, n_features=100, block=BLOCK):
    """Lazy float32 rows with noisy linear labels."""
    shape, chunks = (n_rows, n_features), (block, n_features)
    X = da.random.default_rng(0).standard_normal(shape, chunks=chunks, dtype=np.float32)
    return X, X.map_blocks(_labels, drop_axis=1, meta=np.zeros(0, np.int64))


def stored(n_rows, n_features=100, block=BLOCK):
    """The same in Zarr, written once. Returns the two paths."""
    folder = SCRATCH / f"{n_rows}x{n_features}-{block}"
    paths = str(folder / "X.zarr"), str(folder / "y.zarr")
    if not (folder / "done").exists():
        for array, path in zip(generated(n_rows, n_features, block), paths, strict=True):
            array.to_zarr(path, mode="w", compute=False).compute(scheduler="threads")
        (folder / "done").touch()
    return paths


def warm(paths):
    """Put the files in the page cache, so that whoever runs first does not pay for the disk."""
    for file in (file for path in paths for file in Path(path).rglob("*") if file.is_file()):
        file.read_bytes()


def opened(*args):
    return tuple(map(da.from_zarr, stored(*args)))


@contextmanager
def watching(client):
    """Yields a dict that ends up with the workers' peak memory, spills and restarts."""
    pids = client.run(os.getpid)
    seen, stop = {"peak MB": 0}, threading.Event()

    def watch():
        while not stop.wait(0.02):
            with suppress(psutil.NoSuchProcess):
                sizes = (psutil.Process(pid).memory_info().rss // 10**6 for pid in pids.values())
                seen["peak MB"] = max(seen["peak MB"], *sizes)

    def spilled(dask_worker):
        return dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        stop.set()
        watcher.join()
    seen["spilled MB"] = int(sum(client.run(spilled).values()) // 10**6)
    seen["restarts"] = len(set(pids.values()) - set(client.run(os.getpid).values()))
