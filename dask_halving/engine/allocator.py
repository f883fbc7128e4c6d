"""Letting a task reuse the memory that it frees.

Dask's nanny tells glibc to return freed memory to the system at once. Every block and batch then
lands on new pages, and faulting those in takes longer than decompressing the block.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from dask_halving.work import MB

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3
"""The names of these settings in `mallopt`."""
DEFAULT_MMAP_BYTES = 128 * 1024


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Afterwards the nanny's setting holds again, and what is free goes back to the system."""
    nannys = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    libc = _glibc() if nannys.isdigit() and "MALLOC_MMAP_THRESHOLD_" not in os.environ else None
    if libc is None:
        yield
        return
    libc.mallopt(MMAP_THRESHOLD, 32 * MB)
    libc.mallopt(TRIM_THRESHOLD, 64 * MB)
    try:
        yield
    finally:
        libc.mallopt(MMAP_THRESHOLD, DEFAULT_MMAP_BYTES)
        libc.mallopt(TRIM_THRESHOLD, int(nannys))
        libc.malloc_trim(0)
