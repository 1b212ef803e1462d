"""The cluster's nodes and their free capacity, in arrays that are updated in place."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from muster.api.keys import WorkloadClass
from muster.model.dra.inventory import Inventory
from muster.model.dra.node_devices import NodeDevices
from muster.model.memos import Memos
from muster.model.node import Node
from muster.model.node_pods import NodePod, NodePods
from muster.model.numa import Numa, Pod
from muster.model.storage import Storage

T = TypeVar("T")
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

LARGEST_AMOUNT = 2**63 - 1

_MOST_MEMOS = 1024


class Cluster:
    """Every array has one entry per row; a row holds a node, or None after its node has gone.

    The solver only reads a cluster, and nothing may change one while it does.
    """

    def __init__(self) -> None:
        self.nodes: list[Node | None] = []
        self.rows: dict[str, int] = {}
        self.node_pods = NodePods()
        self.numa: dict[str, Numa] = {}
        self.gpus_per_root: dict[str, int] = {}
        self.storage = Storage()
        self.devices = Inventory()
        self.version = 0
        """Grows with every change."""
        self._vacant: list[int] = []
        self._allocatable: dict[str, Ints] = {}
        self._free: dict[str, Ints] = {}
        self._system: dict[str, Ints] = {}  # what system pods take
        self._population = {workload_class: np.zeros(0, np.int64) for workload_class in WorkloadClass}
        self._memos = Memos(_MOST_MEMOS)

    def node(self, name: str) -> Node | None:
        return self.nodes[self.rows[name]] if name in self.rows else None

    def at(self, row: int) -> Node:
        node = self.nodes[row]
        assert node is not None
        return node

    def allocatable(self, resource: str) -> Ints:
        return self._view(self._allocatable.get(resource))

    def free(self, resource: str) -> Ints:
        """Allocatable less the residents' requests. It is negative on an overfull node."""
        return self._view(self._free.get(resource))

    def population(self, workload_class: WorkloadClass) -> Ints:
        """How many residents of this class each node has."""
        return self._view(self._population[workload_class])

    @property
    def resources(self) -> list[str]:
        return list(self._free)

    def awaited_by_kubelet(self, name: str) -> list[Pod]:
        """The node's bookings and newest pods, which its NodeResourceTopology does not show yet."""
        aligned = [pod for pod in self.node_pods.on(name) if pod.shape.aligned]
        bound = sorted((pod for pod in aligned if not pod.booked), key=lambda pod: -pod.created)
        booked = [pod.shape.aligned for pod in aligned if pod.booked]
        return booked + self.numa[name].unshown([pod.shape.aligned for pod in bound])

    def devices_on(self, name: str) -> NodeDevices:
        return self.devices.on(name, self.node_pods)

    def devices_without(self, name: str, gone: Collection[NodePod]) -> NodeDevices:
        """As in `without`, for this one node."""
        view = self.devices.without(gone, only=name)
        return view.on(name, self.node_pods, {pod.key for pod in gone})

    def snapshot(self) -> "Cluster":
        """A cluster that changes apart from this one, so that another thread can have it."""
        other = copy(self)
        other.node_pods, other.storage = self.node_pods.snapshot(), self.storage.snapshot()
        other.devices = self.devices.snapshot(self.node_pods)
        other.nodes, other.rows, other._vacant = list(self.nodes), dict(self.rows), list(self._vacant)
        other.numa, other.gpus_per_root = dict(self.numa), dict(self.gpus_per_root)
        other._allocatable, other._free, other._system, other._population = (
            {key: column.copy() for key, column in table.items()} for table in self._tables()
        )
        return other

    def without(self, gone: Collection[NodePod]) -> "Cluster":
        """The cluster as it would be without these residents. It is for reading, until this one changes."""
        if not gone:
            return self
        view = copy(self)
        view.node_pods = self.node_pods.without({pod.key for pod in gone})
        view.devices = self.devices.without(gone)
        view._allocatable = dict(self._allocatable)
        view._system = {name: column.copy() for name, column in self._system.items()}
        view._free = {name: column.copy() for name, column in self._free.items()}
        view._population = {
            workload_class: column.copy() for workload_class, column in self._population.items()
        }
        rows_by_class: dict[WorkloadClass, list[int]] = defaultdict(list)
        freed: dict[str, list[int]] = defaultdict(list)  # rows and amounts in turn
        for leaving in {pod.key: pod for pod in gone if pod.node in self.rows}.values():
            rows_by_class[leaving.workload_class].append(row := self.rows[leaving.node])
            for name, amount in leaving.shape.requests.items():
                freed[name] += row, min(amount, LARGEST_AMOUNT)
        for workload_class, rows in rows_by_class.items():
            np.subtract.at(view._population[workload_class], rows, 1)
        for name, pairs in freed.items():
            np.add.at(view._free[name], pairs[::2], pairs[1::2])
        # Which NUMA zone a pod gives back is not known, unless it leaves no aligned pod behind.
        view.numa = dict(self.numa)
        for name in self.numa.keys() & {pod.node for pod in gone if pod.shape.aligned and not pod.booked}:
            if not any(self.numa[name].tracked(pod.shape.aligned) for pod in view.node_pods.on(name)):
                view.numa[name] = self.numa[name].emptied()
        return view

    def emptied(self) -> "Cluster":
        """The same nodes with only their system pods' requests taken, also for reading only."""
        view = copy(self)
        view.node_pods = NodePods()
        view.node_pods.namespace_labels = self.node_pods.namespace_labels
        view._free = {name: column - self._system[name] for name, column in self._allocatable.items()}
        view._population = {
            workload_class: np.zeros_like(column) for workload_class, column in self._population.items()
        }
        view.numa = {name: numa.emptied() for name, numa in self.numa.items()}
        view.storage, view.devices = self.storage.emptied(), self.devices.without(None)
        return view

    def waiving(self, limits: Collection[str]) -> "Cluster":
        """The cluster without the limits on volumes that have these names, for reading only."""
        view = copy(self)
        view.storage = self.storage.waiving(limits)
        return view

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """A value that depends on the nodes alone. Snapshots share it until a node changes."""
        return self._memos.get(key, compute)

    def set_node(self, node: Node) -> None:
        if node == self.node(node.name):
            return
        self.remove_node(node.name)
        row = self.rows[node.name] = self._vacant.pop() if self._vacant else self._new_row()
        self.nodes[row] = node
        for resource, amount in node.allocatable.items():
            self._column(resource)[row] = self._allocatable[resource][row] = min(amount, LARGEST_AMOUNT)
        for node_pod in self.node_pods.on(node.name):
            self._count(node_pod, 1)
        self._nodes_changed()

    def remove_node(self, name: str) -> None:
        if name in self.rows:
            row = self.rows.pop(name)
            self.nodes[row] = None
            self._vacant.append(row)
            for column in (array for table in self._tables() for array in table.values()):
                column[row] = 0
            self._nodes_changed()

    def set_numa(self, name: str, numa: Numa | None) -> None:
        if numa != self.numa.pop(name, None):
            self.version += 1
        if numa is not None:
            self.numa[name] = numa

    def set_gpus_per_root(self, name: str, count: int) -> None:
        if count != self.gpus_per_root.pop(name, 0):
            self._nodes_changed()
        if count:
            self.gpus_per_root[name] = count

    def add(self, node_pod: NodePod) -> None:
        """Count a resident, in place of any with the same key. Its node need not be known yet."""
        self.remove(node_pod.key)
        self.node_pods.enter(node_pod)
        self._count(node_pod, 1)

    def remove(self, key: Hashable) -> None:
        if (node_pod := self.node_pods.get(key)) is not None:
            self.node_pods.leave(node_pod)
            self._count(node_pod, -1)

    @contextmanager
    def hosting(self, guests: Collection[NodePod]) -> Iterator[None]:
        """Count these residents for a while. A view from `without` can do that too."""
        version = self.version
        for guest in guests:
            self.add(guest)
        try:
            yield
        finally:
            for guest in guests:
                self.remove(guest.key)
            self.version = version

    @contextmanager
    def lifting(self, node_pods: Collection[NodePod]) -> Iterator[None]:
        """Leave these out of the count for a while."""
        for node_pod in node_pods:
            self.remove(node_pod.key)
        try:
            yield
        finally:
            for node_pod in node_pods:
                self.add(node_pod)

    def _count(self, node_pod: NodePod, sign: int) -> None:
        self.version += 1
        self.devices.nodes.pop(node_pod.node, None)
        if (row := self.rows.get(node_pod.node)) is not None:
            self._population[node_pod.workload_class][row] += sign
            is_system = node_pod.workload_class is WorkloadClass.SYSTEM
            for resource, amount in node_pod.shape.requests.items():
                taken = sign * min(amount, LARGEST_AMOUNT)
                self._column(resource)[row] -= taken
                if is_system:
                    self._system[resource][row] += taken

    def _nodes_changed(self) -> None:
        self.version += 1
        self._memos = Memos(_MOST_MEMOS)

    def _tables(self) -> tuple[dict[Any, Ints], ...]:
        return self._allocatable, self._free, self._system, self._population

    def _view(self, column: Ints | None) -> Ints:
        return np.zeros(len(self.nodes), np.int64) if column is None else column[: len(self.nodes)]

    def _column(self, resource: str) -> Ints:
        if resource not in self._free:
            self._free[resource] = np.zeros_like(self._population[WorkloadClass.BATCH])
            self._allocatable[resource] = np.zeros_like(self._free[resource])
            self._system[resource] = np.zeros_like(self._free[resource])
        return self._free[resource]

    def _new_row(self) -> int:
        row = len(self.nodes)
        if row == len(self._population[WorkloadClass.BATCH]):
            for table in self._tables():
                table.update({key: np.pad(column, (0, max(row, 16))) for key, column in table.items()})
        self.nodes.append(None)
        return row
