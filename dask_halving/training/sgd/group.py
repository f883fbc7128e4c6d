"""Lay out the lanes of several learners side by side, and run the kernel on each batch."""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from dask_halving.training.sgd.inputs import Batches, Matrix
from dask_halving.training.sgd.kernel import shuffle, sweep_batch
from dask_halving.training.sgd.learner import Learner
from dask_halving.training.sgd.native import axpy_address
from dask_halving.training.sgd.settings import LANE, NO_SHUFFLE

# Sharing a row pays only while the weights that it meets stay in a core's own cache.
GROUP_BYTES = 256 * 1024
CACHE_LINE = 64
# Dense rows are padded to whole vectors, which spares each loop its scalar tail.
PADDING = 8


def run(learners: Sequence[Learner], matrix: Matrix, batches: Batches) -> Iterator[Learner]:
    """Train learners that have the same classes. Yields those that failed, left as they were."""
    size = max(1, GROUP_BYTES // (matrix.shape[1] * matrix.dtype.itemsize))
    # Neighbours that take the same branches are predicted better.
    ordered = sorted(learners, key=lambda x: (x.seeds, str(x.model.penalty), x.model.loss))
    for start in range(0, len(ordered), size):
        yield from _run_group(ordered[start : start + size], matrix, batches)


def _run_group(learners: Sequence[Learner], matrix: Matrix, batches: Batches) -> Iterator[Learner]:
    # Lanes that see the same targets in the same order share a pass, so they are adjacent.
    members = sorted(
        ((learner.seeds[k], learner.positive_class(k)), i, k)
        for i, learner in enumerate(learners)
        for k in range(learner.count)
    )
    n_features = matrix.shape[1]
    width = n_features if matrix.sparse else -(-n_features // PADDING) * PADDING
    weights, means, l1_paid = (_aligned_zeros(len(members), width, matrix.dtype) for _ in range(3))
    buffer = _aligned_zeros(1, width, matrix.dtype)
    lanes = np.zeros(len(members), LANE)
    slots = [np.empty(learner.count, np.intp) for learner in learners]
    for slot, (_, i, k) in enumerate(members):
        slots[i][k] = slot
        lanes[slot] = learners[i].lanes[k]
        learners[i].load_weights(k, weights[slot, :n_features], means[slot, :n_features])

    passes, stop = [], 0
    for (seed, positive), same in itertools.groupby(members, key=lambda member: member[0]):
        start, stop = stop, stop + len(list(same))
        state = [array[start:stop] for array in (lanes, weights, means, l1_paid)]
        passes.append((seed, positive, state))

    X = matrix.values, matrix.indices, matrix.indptr
    blas = axpy_address(matrix.dtype)
    t, intercept, mean_intercept = lanes["t"], lanes["intercept"], lanes["mean_intercept"]
    for span in batches.spans:
        rows, row_weights = batches.positions[span], batches.weights[span]
        for learner, own in zip(learners, slots, strict=True):
            t[own], intercept[own] = learner.t, learner.intercept
            mean_intercept[own] = learner.mean_intercept
        for seed, positive, state in passes:
            targets = batches.targets(span, positive)
            order = _order(len(rows), seed)
            sweep_batch(*X, rows, targets, row_weights, order, *state, buffer, n_features, blas)
        if lanes["failed"].all():
            break
        with np.errstate(over="ignore"):
            for learner, own in zip(learners, slots, strict=True):
                learner.end_batch(len(rows), intercept[own], mean_intercept[own])

    for learner, own in zip(learners, slots, strict=True):
        if lanes["failed"][own].any():
            yield learner
        else:
            mean = means[own, :n_features] if learner.model.average else None
            learner.finish(weights[own, :n_features], mean)


@lru_cache(maxsize=16)
def _order(n_rows: int, seed: int) -> np.ndarray:
    order = np.arange(n_rows, dtype=np.uint32)
    if seed != NO_SHUFFLE:
        shuffle(order, seed)
    return order


def _aligned_zeros(count: int, width: int, dtype: np.dtype) -> np.ndarray:
    room = np.zeros(count * width + CACHE_LINE // dtype.itemsize, dtype)
    skip = -room.ctypes.data % CACHE_LINE // dtype.itemsize
    return room[skip : skip + count * width].reshape(count, width)
