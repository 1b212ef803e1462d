"""Nodes that have joined but are of no use to a gang they were ordered for, being unlike their shape."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from muster.cache.writes import Key
from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.node import Node
from muster.model.shape import PodShape
from muster.provisioning.backoff import pods_fitting
from muster.provisioning.nodes import NodesByShape
from muster.solver.problem import filters
from muster.solver.problem.volume_room import VolumeRoom
from muster.workload.state import ClusterState

_FIRST_REST_SECONDS = 3600.0


@dataclass(slots=True)
class _Delivery:
    shape: Node
    node_hashes: Collection[str]
    earlier_mismatches: int = 0
    """How many deliveries before this one were of no use."""
    reason: str = ""
    """Why this one is of none, once that is known."""
    rests_until: float = 0.0

    def is_of(self, shape: Node | None) -> bool:
        """Its size does not count, since that of a seen shape changes with its nodes."""
        return shape is not None and (shape.labels, shape.taints) == (self.shape.labels, self.shape.taints)


@dataclass(frozen=True, slots=True)
class ShapeMismatch:
    gang: Gang
    shape: str
    reason: str
    is_new: bool


class Deliveries:
    """For each gang, the nodes of each shape that came last while it waited. A restart forgets them."""

    def __init__(self) -> None:
        self._last: dict[Key, dict[str, _Delivery]] = {}

    def add(self, gangs: Iterable[Key], shape: Node, node_hashes: Collection[str]) -> None:
        for key in gangs:
            last, count = self._last.setdefault(key, {}).get(shape.name), 0
            if last and last.is_of(shape):
                count = last.earlier_mismatches + bool(last.reason)
            self._last[key][shape.name] = _Delivery(shape, node_hashes, count)

    def keep(self, gangs: Collection[Key]) -> None:
        self._last = {key: last for key, last in self._last.items() if key in gangs}

    def mismatches(
        self, state: ClusterState, nodes: NodesByShape, gangs: Iterable[Gang], advice: str
    ) -> Iterator[ShapeMismatch]:
        """One lasts as long as its nodes are there and its shape is unchanged.

        An autoscaler soon takes empty nodes back. So if the next are of no use either, it outlasts them.
        """
        for gang in gangs:
            for name, delivery in self._last.get(gang.key, {}).items():
                if not delivery.is_of(nodes.shapes.get(name)):
                    continue
                names = sorted(
                    nodes.names[node_hash]
                    for node_hash in nodes.present[name].intersection(delivery.node_hashes)
                )
                if names and (flaw := _flaw(state.cluster, gang, nodes.shapes[name], names)):
                    if (is_new := not delivery.reason) and (count := delivery.earlier_mismatches):
                        delivery.rests_until = state.now + _FIRST_REST_SECONDS * 2 ** (count - 1)
                    delivery.reason = f"the new nodes of shape {name}, such as {names[0]}, {flaw}{advice}"
                    yield ShapeMismatch(gang, name, delivery.reason, is_new)
                elif names:
                    self._last[gang.key][name] = _Delivery(delivery.shape, delivery.node_hashes)
                elif state.now < delivery.rests_until:
                    yield ShapeMismatch(gang, name, delivery.reason, is_new=False)


def left_out(
    mismatches: Collection[ShapeMismatch], gangs: Collection[Gang], shapes: Collection[Node]
) -> tuple[set[Key], set[str]]:
    """The gangs that have only mismatched shapes, and the shapes that are so for every gang."""
    if not mismatches:
        return set(), set()
    bad = {(mismatch.gang.key, mismatch.shape) for mismatch in mismatches}
    good = {(gang.key, s.name) for gang in gangs for s in shapes if pods_fitting(gang, s)} - bad
    return {key for key, _ in bad} - {key for key, _ in good}, {s for _, s in bad} - {s for _, s in good}


def _flaw(cluster: Cluster, gang: Gang, shape: Node, names: Collection[str]) -> str:
    """Why these nodes, even if empty, would not take pods that fit the shape and have no other room."""
    empty, rows = cluster.emptied(), [cluster.rows[name] for name in names]
    for resident in (pod for name in names for pod in cluster.node_pods.on(name) if pod.is_of_node):
        empty.node_pods.enter(resident)  # for its ports and its labels
    counts = Counter(pod for _, pod in gang.open_slots())
    for pod in pods_fitting(gang, shape):
        if (
            not filters.room(empty, pod, 1)[rows].any()
            and filters.room(cluster, pod, counts[pod]).sum() < counts[pod]
        ):
            return _why_not(empty, pod, rows[0])
    return ""


def _why_not(empty: Cluster, pod: PodShape, row: int) -> str:
    broken = (rule for rule, passing in filters.node_filters(empty, pod) if not passing[row])
    limits = VolumeRoom(empty).limits(pod)
    spent = (f"have no room for its pods within {name}" for name, pods in limits.items() if not pods[row])
    return next(chain(broken, spent), "have too little room for its pods, even with only system pods on them")
