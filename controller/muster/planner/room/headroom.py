"""Whole free nodes that one-node jobs leave to the gangs to come."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from muster.api.keys import WorkloadClass
from muster.api.placement_policy import Headroom
from muster.model.cluster import Cluster, Ints
from muster.model.frozen import FrozenMap
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.model.residents import Resident
from muster.model.resources import is_accelerator
from muster.model.shape import PodShape
from muster.planner.room import wording
from muster.planner.room.largest import accelerators_by_row
from muster.solver.filters import room


@dataclass(frozen=True, slots=True)
class Margin:
    """How many of the nodes in `rows` a job must leave whole."""

    rows: Ints
    nodes: int

    def enforce(self, cluster: Cluster, plan: Plan, solve: Callable[[bool], Plan]) -> Plan:
        """This plan if it leaves enough, else another that does. `solve` takes whether any fit will do."""
        _, size, free = accelerators_by_row(cluster)
        whole = [cluster.at(row).name for row in self.rows[free[self.rows] == size[self.rows]]]
        used = {node for nodes in plan.nodes.values() for node in nodes}
        left = [name for name in whole if name not in used]
        if len(left) >= min(self.nodes, len(whole)):
            return plan
        kept = sorted(whole, key=used.__contains__)[: self.nodes]
        with cluster.hosting([_filler(cluster, name) for name in kept]):
            other = solve(True)
            if other.placed:
                return replace(solve(False), optimal=False, fewest_domains=False)
        if other.verdict is Verdict.NO_FIT:
            return Plan(Verdict.NO_FIT, wording.headroom(len(whole), self.nodes), withheld=True)
        return other


def margin_for(cluster: Cluster, gang: Gang, headroom: Headroom) -> Margin | None:
    """None unless it is a batch job that asks for accelerators, and for no more than one node has."""
    is_exempt = headroom.below_priority is not None and gang.priority >= headroom.below_priority
    if not headroom.nodes or is_exempt or gang.workload_class is not WorkloadClass.BATCH:
        return None
    shapes = [shape for _, shape in gang.open_slots() if shape.accelerators]
    empty, pool = cluster.emptied(), np.zeros(len(cluster.nodes), bool)
    for shape in {id(each): each for each in shapes}.values():
        pool |= room(empty, shape, 1) > 0
    rows, asked = np.flatnonzero(pool), sum(shape.accelerators for shape in shapes)
    largest = int(accelerators_by_row(cluster)[1][rows].max(initial=0))
    if not 0 < asked <= largest:
        return None
    nodes = min(headroom.nodes, len(rows) // 2) * asked // largest
    return Margin(rows, nodes) if nodes else None


def _filler(cluster: Cluster, name: str) -> Resident:
    offered = cluster.at(cluster.rows[name]).allocatable
    requests = FrozenMap({key: amount for key, amount in offered.items() if is_accelerator(key)})
    return Resident((Margin, name), name, PodShape(requests=requests), booked=True)
