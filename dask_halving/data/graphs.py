"""Cutting a Dask graph into one small graph per partition, to be run inside our own tasks.

A task that reads its own blocks decides how many it holds, and nothing moves between workers.
Only what many partitions depend on is left to the scheduler, so that it is computed once.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.core
from dask.sizeof import sizeof
from dask.task_spec import DataNode, GraphNode
from distributed import Future

from dask_halving.work import Shipped

Key = Hashable
Persist = Callable[[Mapping[Key, Any], list[Key]], list[Future]]

MAX_REPEATS = 8
"""A task that more partitions than this depend on is computed once, not once for each."""
INLINE_BYTES = 4096


@dataclass(frozen=True)
class Subgraph:
    """All that is needed to compute `keys`. On a worker, `inputs` holds plain values."""

    keys: tuple[Key, ...]
    tasks: Mapping[Key, Any]
    inputs: Mapping[Key, Any]


def evaluate(subgraphs: Iterable[Subgraph]) -> dict[Key, Any]:
    """Compute the subgraphs together, so that a task which they share runs once."""
    graph: dict[Key, Any] = {}
    keys: list[Key] = []
    for subgraph in subgraphs:
        graph |= subgraph.tasks
        graph |= {key: DataNode(key, value) for key, value in subgraph.inputs.items()}
        keys += subgraph.keys
    return dict(zip(keys, dask.core.get(graph, keys), strict=True)) if keys else {}


class Graph:
    """A materialised graph, with the keys that make up each partition."""

    def __init__(self, tasks: Mapping[Key, Any], partitions: Sequence[Sequence[Key]]) -> None:
        self.tasks = dict(tasks)
        self.partitions = [tuple(keys) for keys in partitions]
        self.inputs: dict[Key, Any] = {}
        self.needs: dict[Key, set[Key]] = {}
        self._walk()

    def _walk(self) -> None:
        pending = [key for keys in self.partitions for key in keys]
        while pending:
            key = pending.pop()
            if key in self.needs:
                continue
            node = self.tasks[key]
            self.needs[key] = set()
            if isinstance(node, Future):
                self.inputs[key] = node
            elif isinstance(node, DataNode) or not isinstance(node, GraphNode | tuple | str | list):
                value = node.value if isinstance(node, DataNode) else node
                small = sizeof(value) < INLINE_BYTES and not hasattr(value, "shape")
                self.inputs[key] = value if small or isinstance(value, Future) else Shipped(value)
            else:
                self.needs[key] = set(dask.core.get_dependencies(self.tasks, key))
                pending += self.needs[key]

    def shared_tasks(self) -> list[Key]:
        """The tasks that many partitions depend on, without those only they depend on."""
        users: dict[Key, set[int]] = {key: set() for key in self.needs}
        outputs = {key: index for index, keys in enumerate(self.partitions) for key in keys}
        for key, index in outputs.items():
            users[key].add(index)
        read_directly = set(outputs)
        for key in reversed(dask.core.toposort(self.needs, dependencies=self.needs)):
            for need in self.needs[key]:
                if len(users[need]) <= MAX_REPEATS:
                    users[need] |= users[key]
                if len(users[key]) <= MAX_REPEATS:
                    read_directly.add(need)
        return [k for k in read_directly if len(users[k]) > MAX_REPEATS and k not in self.inputs]

    def mixes_partitions(self) -> bool:
        """Whether rows move between partitions, as in a join, a sort or a shuffle."""
        return self._runs("shuffle", "p2p", "broadcastjoin")

    def reorders_freely(self) -> bool:
        """Whether it shuffles a frame, which may leave the rows in any order."""
        return self._runs("diskshuffle", "taskshuffle", "p2pshuffle", "joinp2p", "broadcastjoin")

    def _runs(self, *marks: str) -> bool:
        keys = self.needs.keys() - self.inputs.keys()
        names = {str(key[0] if isinstance(key, tuple) else key).lower() for key in keys}
        return any(mark in name for name in names for mark in marks)

    def subgraphs(self, persist: Persist) -> list[Subgraph]:
        # The steps of a shuffle only work when the scheduler runs them.
        outputs = [key for keys in self.partitions for key in keys if key not in self.inputs]
        once = outputs if self.mixes_partitions() else self.shared_tasks()
        if once:
            needed = {key: self.tasks[key] for key in self.needs}
            self.inputs |= zip(once, persist(needed, once), strict=True)
        return [self._cull(keys) for keys in self.partitions]

    def _cull(self, keys: tuple[Key, ...]) -> Subgraph:
        tasks, inputs = {}, {}
        pending = list(keys)
        while pending:
            key = pending.pop()
            if key in self.inputs:
                inputs[key] = self.inputs[key]
            elif key not in tasks:
                tasks[key] = self.tasks[key]
                pending += self.needs[key]
        return Subgraph(keys, tasks, inputs)
