"""Letting a task reuse the memory that it frees.

Dask's nanny tells glibc to return freed memory to the system at once. Every block and batch then
lands on new pages, and faulting those in takes longer than decompressing the block.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import psutil
import pyarrow

from dask_halving.work import MB

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3
"""The names of these settings in `mallopt`."""
DEFAULT_MMAP_BYTES = 128 * 1024
WATCH_SECONDS = 0.03
KEPT_BYTES = 64 * MB
STRANDED_BYTES = 3 * KEPT_BYTES
"""What the heaps of reading threads keep meanwhile. Neither trimming nor other threads reach it."""


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def one_allocator() -> Iterator[None]:
    """Arrow's own pool keeps hundreds of megabytes from Parquet that nothing else can use."""
    arrows = pyarrow.default_memory_pool()
    pyarrow.set_memory_pool(pyarrow.system_memory_pool())
    try:
        yield
    finally:
        pyarrow.set_memory_pool(arrows)


@contextmanager
def reusing_memory(most_bytes: int) -> Iterator[None]:
    """What is free still goes back to the system above `most_bytes`, and at the end."""
    nannys = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    libc = _glibc() if nannys.isdigit() and "MALLOC_MMAP_THRESHOLD_" not in os.environ else None
    if libc is None or not most_bytes:
        yield
        return
    done = threading.Event()

    def trim_when_high() -> None:
        process = psutil.Process()
        while not done.wait(WATCH_SECONDS):
            high = process.memory_info().rss > most_bytes
            # Only a thread's own `free` shrinks its heap.
            libc.mallopt(TRIM_THRESHOLD, int(nannys) if high else KEPT_BYTES)
            if high:
                libc.malloc_trim(0)

    libc.mallopt(MMAP_THRESHOLD, 32 * MB)
    libc.mallopt(TRIM_THRESHOLD, KEPT_BYTES)
    watcher = threading.Thread(target=trim_when_high, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        # It could undo what follows, but that is not worth hanging a task for.
        watcher.join(timeout=1)
        libc.mallopt(MMAP_THRESHOLD, DEFAULT_MMAP_BYTES)
        libc.mallopt(TRIM_THRESHOLD, int(nannys))
        libc.malloc_trim(0)
