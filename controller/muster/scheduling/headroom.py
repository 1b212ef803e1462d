"""Whole free nodes that one-node jobs leave to the gangs to come."""

from collections.abc import Callable, Set
from dataclasses import dataclass, replace

import numpy as np

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.api.placement_policy import Headroom
from muster.capacity.largest import accelerators_by_row
from muster.model.cluster import Cluster, Ints
from muster.model.frozen import FrozenMap
from muster.model.gang import Gang, Slot, TopologyRequest
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.model.resources import is_accelerator
from muster.model.shape import PodShape
from muster.scheduling import wording
from muster.solver.problem.filters import room
from muster.solver.settings import Settings
from muster.solver.solve import solve


@dataclass(frozen=True, slots=True)
class KeptNodes:
    """How many of the nodes in `rows` a job must leave whole."""

    rows: Ints
    nodes: int

    def is_left_by(self, cluster: Cluster, plan: Plan) -> bool:
        whole = self._whole(cluster)
        return len(set(whole) - plan.node_names) >= min(self.nodes, len(whole))

    def enforce(self, cluster: Cluster, plan: Plan, search: Callable[[bool], Plan]) -> Plan:
        """This plan if it leaves enough, else another that does. `search` takes whether any fit will do."""
        if self.is_left_by(cluster, plan):
            return plan
        whole = self._whole(cluster)
        kept = sorted(whole, key=plan.node_names.__contains__)[: self.nodes]
        with cluster.hosting([_filler(cluster, name) for name in kept]):
            other = search(True)
            if other.placed:
                return replace(search(False), optimal=False, fewest_domains=False)
        if other.verdict is Verdict.NO_FIT:
            return Plan(Verdict.NO_FIT, wording.headroom(len(whole), self.nodes), blocked_by_headroom=True)
        return other

    def _whole(self, cluster: Cluster) -> list[str]:
        _, size, free = accelerators_by_row(cluster)
        return [cluster.at(row).name for row in self.rows[free[self.rows] == size[self.rows]]]


def headroom_for(cluster: Cluster, gang: Gang, headroom: Headroom) -> KeptNodes | None:
    """None unless it is a batch job whose pods with accelerators could all share one empty node."""
    is_exempt = headroom.below_priority is not None and gang.priority >= headroom.below_priority
    if not headroom.nodes or is_exempt or gang.workload_class is not WorkloadClass.BATCH:
        return None
    slots = {slot: shape for slot, shape in gang.open_slots() if shape.accelerators}
    shapes, empty = {id(shape): shape for shape in slots.values()}.values(), cluster.emptied()
    rows = np.flatnonzero(sum(room(empty, shape, 1) for shape in shapes))
    asked = sum(shape.accelerators for shape in slots.values())
    largest = int(accelerators_by_row(cluster)[1][rows].max(initial=0))
    if not 0 < asked <= largest or (len(slots) > 1 and not _share_a_node(empty, gang, slots.keys())):
        return None
    nodes = min(headroom.nodes, len(rows) // 2) * asked // largest
    return KeptNodes(rows, nodes) if nodes else None


def _share_a_node(empty: Cluster, gang: Gang, slots: Set[Slot]) -> bool:
    alone = replace(
        gang.for_an_empty_cluster(),
        topology_requests=(TopologyRequest(tuple(pod_set.name for pod_set in gang.pod_sets), keys.HOSTNAME),),
        fixed_slots={
            **gang.fixed_slots,
            **{slot: None for slot, _ in gang.open_slots() if slot not in slots},
        },
    )
    return solve(empty, alone, Settings(), any_fit=True).placed


def _filler(cluster: Cluster, name: str) -> NodePod:
    offered = cluster.at(cluster.rows[name]).allocatable
    requests = FrozenMap({key: amount for key, amount in offered.items() if is_accelerator(key)})
    return NodePod((KeptNodes, name), name, PodShape(requests=requests), booked=True)
