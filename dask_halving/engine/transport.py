"""Packing a call for a worker, with the handles in its arguments turned into dependencies.

Dask sees only bytes and futures, so it neither searches nor tokenizes users' objects.
"""

import io
import pickle
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import cloudpickle
import dask
from distributed import Client, Future

from dask_halving.data.rows import n_bytes
from dask_halving.work import Derived, Kept, Shipped

INLINE_BYTES = 2**16
_in_this_process: WeakValueDictionary[int, Shipped] = WeakValueDictionary()
_importing = threading.RLock()
"""Threads that enter a package such as `dask.array` by different modules find it half imported."""


@dataclass(frozen=True)
class Box:
    """Hides a value from Dask's serializers, and tells Dask its size."""

    value: Any
    size: int

    def __sizeof__(self) -> int:
        return self.size


class _Unpickler(pickle.Unpickler):
    def __init__(self, packed: bytes, boxes: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(packed))
        self.boxes = boxes
        self.inline: dict[bytes, Any] = {}

    def find_class(self, module: str, name: str) -> Any:
        with _importing:
            return super().find_class(module, name)

    def persistent_load(self, reference: tuple[str, Any]) -> Any:
        kind, detail = reference
        if kind == "inline":
            if detail not in self.inline:
                self.inline[detail] = unpack(detail, ())
            return self.inline[detail]
        if kind == "local":
            return _in_this_process[detail].value
        if kind == "lost":
            return None
        return self.boxes[detail] if kind == "future" else self.boxes[detail].value


def unpack(packed: bytes, boxes: Sequence[Any]) -> Any:
    return _Unpickler(packed, boxes).load()


def call(packed: bytes, *boxes: Any) -> Any:
    func, args = unpack(packed, boxes)
    return func(*args)


def _derive(packed: bytes, *boxes: Any) -> Box:
    value = call(packed, *boxes)
    return Box(value, dask.sizeof.sizeof(value))


@dataclass(frozen=True)
class Packed:
    call: bytes
    futures: list[Future]
    kept: list[Kept]


class Transport:
    """Holds a future for each handle, for as long as the handle lives."""

    def __init__(self, client: Client, local: bool) -> None:
        self.client, self.local = client, local
        self.homes: WeakKeyDictionary[Kept, str] = WeakKeyDictionary()
        self._futures: WeakKeyDictionary[Any, Future] = WeakKeyDictionary()
        self._inline: WeakKeyDictionary[Shipped, bytes | None] = WeakKeyDictionary()
        self._made: WeakSet[Future] = WeakSet()

    def submit(self, name: str, func: Callable[..., Any], *args: Any, **options: Any) -> Future:
        key = f"{name}-{uuid.uuid4().hex}"
        # Models travel in the task, on purpose: that way the task can be sent again.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self.track(self.client.submit(func, *args, key=key, **options))

    def track(self, future: Future) -> Future:
        self._made.add(future)
        return future

    def keep(self, handle: Kept, future: Future, worker: str) -> None:
        self._futures[handle], self.homes[handle] = future, worker

    def forget(self, worker: str) -> None:
        """What a lost worker kept is gone. It was only ever a short cut."""
        for handle in [handle for handle, home in self.homes.items() if home == worker]:
            del self._futures[handle], self.homes[handle]

    def forget_lost_data(self) -> None:
        """Data whose worker died just as it was sent looks present to the client for good."""
        sent = {h: future for h, future in self._futures.items() if isinstance(h, Shipped)}
        holders = self.client.who_has(list(sent.values())) if sent else {}
        for handle, future in sent.items():
            if not holders.get(future.key):
                del self._futures[handle]

    def pack(self, func: Callable[..., Any], args: Any, worker: str | None = None) -> Packed:
        """Data that the cluster lacks is sent to `worker`."""
        futures: list[Future] = []
        references: dict[int, tuple[str, Any]] = {}
        kept = []

        def refer(handle: Any) -> tuple[str, Any]:
            if isinstance(handle, Shipped) and self.local:
                _in_this_process[id(handle)] = handle
                return "local", id(handle)
            if isinstance(handle, Shipped) and (inline := self._pickled_if_small(handle)):
                return "inline", inline
            if isinstance(handle, Kept):
                if handle not in self._futures:
                    return "lost", None
                kept.append(handle)
            futures.append(handle if isinstance(handle, Future) else self._future(handle, worker))
            return "future" if isinstance(handle, Future) else "box", len(futures) - 1

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> tuple[str, Any] | None:
                if not isinstance(value, (Shipped, Derived, Kept, Future)):
                    return None
                if id(value) not in references:
                    references[id(value)] = refer(value)
                return references[id(value)]

        buffer = io.BytesIO()
        Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump((func, args))
        packed = Packed(buffer.getvalue(), futures.copy(), kept.copy())
        # The pickler's class is a reference cycle, which must not hold on to these.
        futures.clear(), kept.clear()  # type: ignore[func-returns-value]
        return packed

    def _pickled_if_small(self, handle: Shipped) -> bytes | None:
        if handle not in self._inline:
            small = n_bytes(handle.value) < INLINE_BYTES or hasattr(handle.value, "store")
            pickled = cloudpickle.dumps(handle.value) if small else None
            self._inline[handle] = pickled if pickled and len(pickled) < INLINE_BYTES else None
        return self._inline[handle]

    def _future(self, handle: Shipped | Derived | Kept, worker: str | None) -> Future:
        future = self._futures.get(handle)
        if isinstance(handle, Derived) and (not future or future.status in ("cancelled", "error")):
            packed = self.pack(handle.func, handle.args, worker)
            future = self.submit(handle.name, _derive, packed.call, *packed.futures)
        elif isinstance(handle, Shipped) and (not future or future.status in ("cancelled", "lost")):
            box = Box(handle.value, n_bytes(handle.value))
            workers = worker and [worker]
            (future,) = self.client.scatter([box], workers=workers, hash=False, timeout=1)
            self.track(future)
        self._futures[handle] = future
        return future

    def close(self) -> None:
        # Releasing stops all that cancelling would, and spares keys that the user holds too.
        for future in list(self._made):
            future.release()
        self._futures.clear()
