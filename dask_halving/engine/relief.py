"""Child processes for an embedded cluster whose threads turn out to be waiting on the GIL.

Threads start at once and share the data, so they come first. If they keep only about one core busy,
children start on the idle ones, and take over jobs once they are ready.
"""

import pickle
import queue
import threading
import time
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
from dask.system import CPU_COUNT

from dask_halving.engine.child import Child
from dask_halving.engine.execution import Reply, Setting, execute
from dask_halving.engine.transport import unpack
from dask_halving.engine.workers import BASELINE_BYTES
from dask_halving.work import MB, Capacity, Crashed

BOUND_SECONDS = 0.4
"""For how long the threads must be held up before children start."""
BOUND_CORES = 0.7, 1.3
"""Below this range the threads are waiting for something other than the GIL."""
MOST_SENT_BYTES = 64 * MB

_reliefs: WeakValueDictionary[int, "Relief"] = WeakValueDictionary()


class Relief:
    def __init__(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self.children: list[Child] = []
        self.idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
        self._since = time.monotonic(), time.process_time()
        _reliefs[id(self)] = self

    def observe(self, running: int, setting: Setting) -> None:
        """Call often, with the number of jobs that are running."""
        now = time.monotonic(), time.process_time()
        wall, cpu = now[0] - self._since[0], now[1] - self._since[1]
        if running < 2 or wall >= BOUND_SECONDS:
            self._since = now
        bound = running > 1 and wall >= BOUND_SECONDS
        if bound and BOUND_CORES[0] < cpu / wall < BOUND_CORES[1] and not self.children:
            affordable = self.capacity.most_memory // (4 * BASELINE_BYTES)
            for _ in range(min(self.capacity.slots - 1, CPU_COUNT - 1, affordable)):
                self.children.append(child := Child())
                threading.Thread(target=self._warm, args=(child, setting), daemon=True).start()

    def _warm(self, child: Child, setting: Setting) -> None:
        with suppress(ValueError):  # The search ended first, and closed the pipes.
            if child.execute(setting, False, pickle.dumps((int, ()))):
                self.idle.put(child)

    def close(self) -> None:
        for child in self.children:
            child.close()


def _self_contained(packed: bytes, boxes: Any) -> bytes | None:
    """The call with its data, unless that is too large to send, or cannot be pickled."""
    with suppress(Exception):
        call = unpack(packed, boxes)
        buffers: list[pickle.PickleBuffer] = []
        size = len(cloudpickle.dumps(call, buffer_callback=buffers.append))
        if size + sum(buffer.raw().nbytes for buffer in buffers) <= MOST_SENT_BYTES:
            return bytes(cloudpickle.dumps(call))
    return None


def execute_relieved(key: int, setting: Setting, keep: bool, packed: bytes, *boxes: Any) -> Reply:
    """In an idle child if there is one, and else in this thread."""
    idle = _reliefs[key].idle
    try:
        child = idle.get_nowait()
    except queue.Empty:
        return execute(setting, keep, packed, *boxes)
    call = _self_contained(packed, boxes)
    reply = call and child.execute(setting, keep, call)
    if call and not reply:
        return Reply(error=Crashed("It killed the process that it ran in."))
    idle.put(child)
    # What fails only in another process, such as importing a class, is not the candidate's fault.
    return reply if reply and not reply.error else execute(setting, keep, packed, *boxes)
