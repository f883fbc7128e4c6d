"""Seeded arithmetic behind folds and samples, which needs no array as long as the data."""

import math
from functools import lru_cache

import numpy as np

GOLDEN = (math.sqrt(5) - 1) / 2


def generator(*seeds: int) -> np.random.RandomState:
    """RandomState's streams are frozen, so a checkpoint outlives an upgrade of NumPy."""
    return np.random.RandomState(np.random.PCG64(seeds))


def scramble(values: np.ndarray, seed: int) -> np.ndarray:
    """A hash of each integer (the SplitMix64 finaliser), as non-negative int64."""
    bits = values.astype(np.uint64) + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(1)).astype(np.int64)


def apportion(total: int, sizes: np.ndarray, one_each: bool = False) -> np.ndarray:
    """Shares of `total` in proportion to `sizes`. No share shrinks when `total` grows.

    This is Webster's method: the j-th unit of a group is due at (j + 1/2) / size.
    """
    whole = int(sizes.sum())
    if total >= whole or total <= 0:
        return sizes * (total > 0)
    flat = sizes.ravel()
    margin = 2 * int(np.count_nonzero(flat))
    surely = np.floor(flat * (max(total - margin, 0) / whole) + 0.5).astype(np.int64)
    maybe = np.minimum(np.ceil(flat * ((total + margin) / whole)).astype(np.int64), flat) - surely
    group = np.repeat(np.arange(flat.size), maybe)
    unit = np.arange(group.size) - np.repeat(np.cumsum(maybe) - maybe - surely, maybe)
    due = (unit + 0.5) / flat[group] * (unit >= one_each)
    first_due = np.argsort(due, kind="stable")[: total - surely.sum()]
    return (surely + np.bincount(group[first_due], minlength=flat.size)).reshape(sizes.shape)


def class_quotas(total: int, sizes: np.ndarray) -> np.ndarray:
    """Like `apportion`, but every class gets a row, even if that exceeds `total`."""
    return apportion(max(total, int(np.count_nonzero(sizes))), sizes, one_each=True)


@lru_cache(maxsize=4096)
def lattice(size: int, seed: int) -> tuple[int, int]:
    """(step, start) for which `(start + step * j) % size` visits every position once.

    Every prefix of the visits is spread evenly, because step / size has a continued fraction
    of ones and twos.
    """
    draws = scramble(np.arange(24), seed).tolist()
    ratio = GOLDEN
    for draw in draws[1:]:
        ratio = 1 / (1 + draw % 2 + ratio)
    step = max(round(size * ratio), 1)
    while math.gcd(step, size) > 1:
        step += 1
    return step, draws[0] % size


def spread_order(size: int, seed: int) -> np.ndarray:
    """A permutation in which any few neighbours lie far apart, all over the range."""
    start = generator(seed, size).random_sample()
    return np.argsort(np.argsort((start + GOLDEN * np.arange(size)) % 1))
