"""What the roles' devices take of a node, alone and together.

For pods that are to be pinned, the answers hold whichever devices kube-scheduler chooses: they are `certain`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, permutations, product

import numpy as np

from muster.model.cluster import Cluster, Ints, Mask
from muster.model.dra.claims import ALL, DeviceClaim, requests_in
from muster.model.dra.node_devices import ENOUGH, Demand, NodeDevices, demand_for
from muster.model.gang import MOST_PODS
from muster.model.taints import untolerated
from muster.solver.problem.roles import Role

_ORDERS_TRIED = 6


def device_room(cluster: Cluster, demand: Demand, among: Mask, *, certain: bool) -> Ints:
    """By row, how many such pods get their devices. 0 outside `among`."""
    key, pods = (demand, certain), np.zeros(len(among), np.int64)
    pods[among] = [
        found if (found := node.rooms.get(key)) is not None else node.room(demand, certain)
        for node in devices_on(cluster, among)
    ]
    pods[pods >= ENOUGH] = MOST_PODS
    return pods


def device_faults(cluster: Cluster, demand: Demand, among: Mask) -> dict[str, Mask]:
    """What is wrong with the devices of nodes that have no room for such a pod, each with those rows."""
    found: dict[str, Mask] = {}
    for row, node in zip(np.flatnonzero(among).tolist(), devices_on(cluster, among), strict=True):
        if fault := _fault_of(cluster, cluster.at(row).name, node, demand):
            found.setdefault(fault, np.zeros(len(among), bool))[row] = True
    return found


def _fault_of(cluster: Cluster, name: str, node: NodeDevices, demand: Demand) -> str:
    layout, ask, resources = node.layout, node.ask_of(demand), cluster.devices.classes.resources
    requests = [(resources.get(one.device_class, ""), one) for one in requests_in(demand.claims)]
    faults = (layout.faults[resource] for resource, _ in requests if resource in layout.faults)
    if fault := ask if isinstance(ask, str) else next(faults, ""):
        return f"have a device on which {fault}"
    if name in cluster.devices.nodes_with_unusable_pools:
        return "have a pool of devices that lacks a ResourceSlice, or is invalid"
    for (resource, request), (bit, device) in product(requests, layout.hardware.devices.items()):
        taints = (
            untolerated(device.traits.taints, request.tolerations)
            if bit & layout.members.get(resource, 0)
            else ()
        )
        if taints and not (bit & node.free.used or node.room(demand, False)):
            return f"lack devices for it, and have a free one with the taint {taints[0]}"
    return ""


class DeviceRules:
    def __init__(
        self, cluster: Cluster, roles: Sequence[Role], stages: Mask, caps: Ints, certain: bool
    ) -> None:
        self._cluster, self._stages, self._is_certain = cluster, stages, certain
        self.demands = [cluster.devices.demand_of(role.shape) for role in roles]
        self.may_order = False
        """Whether the pods of one node may come in waves."""
        self._kinds = list(dict.fromkeys(filter(None, self.demands)))
        self._usable = caps[[demand is not None for demand in self.demands]].sum(axis=0) > 0
        self._units = [self._units_of(demand) if demand else Counter() for demand in self.demands]
        self._every_unit = tuple(dict.fromkeys(unit for own in self._units for unit in own))
        self.ties_nodes = not self._add_up()
        """Whether a mix can fail that is within its roles' caps and its node's `amounts`."""

    @cached_property
    def loses_nothing(self) -> bool:
        """Whether every placement that some choice of devices would serve is allowed."""
        rooms = ([self._room(kind, certain=certain) for certain in (True, False)] for kind in self._kinds)
        return not self._is_certain or (not self.ties_nodes and all(np.array_equal(a, b) for a, b in rooms))

    def amounts(self) -> Iterator[tuple[list[int], Ints]]:
        """Limits as resources of a node: what a pod of each role takes, and what is free by row."""
        measures = [
            (kind, [int(own is kind) for own in self.demands], self._is_certain) for kind in self._kinds
        ]
        if len(self._kinds) > 1:
            measures += [(unit, [own[unit] for own in self._units], False) for unit in self._every_unit]
        for demand, weights, certain in measures:
            if sum(map(bool, weights)) > 1:
                free = self._room(demand, certain=certain)
                yield from (((stage * weights).tolist(), free) for stage in self._stages)

    def admits(self, row: int, mix: Ints) -> bool:
        """Whether this many pods of each role get their devices on the node, in every stage."""
        if self._is_certain:
            return self.waves(row, mix) is not None
        node = self._cluster.devices_on(self._cluster.at(row).name)
        return all(node.could_serve(self._pods(mix * stage)) for stage in self._stages)

    def waves(self, row: int, mix: Ints) -> dict[int, int] | None:
        """By role, the wave that makes sure of it. None if no order does.

        Bookings do not tell their waves, so no order is relied on where the pods of two plans compete.
        """
        node = self._cluster.devices_on(self._cluster.at(row).name)
        if all(node.serves([self._pods(mix * stage)]) for stage in self._stages):
            return {}
        pods = self._pods(mix)
        if not self.may_order or node.is_contested(pods):
            return None
        choosiest = sorted(pods, key=lambda demand: node.room(demand, True))
        for order in islice(permutations(choosiest), _ORDERS_TRIED):
            if node.serves([{demand: pods[demand]} for demand in order]):
                return {r: order.index(demand) for r, demand in enumerate(self.demands) if demand in pods}
        return None

    def _room(self, demand: Demand, *, certain: bool) -> Ints:
        return device_room(self._cluster, demand, self._usable, certain=certain)

    def _pods(self, mix: Ints) -> Counter[Demand]:
        pods: Counter[Demand] = Counter()
        for demand, count in zip(self.demands, mix.tolist(), strict=True):
            if demand and count:
                pods[demand] += count
        return pods

    def _units_of(self, demand: Demand) -> Counter[Demand]:
        """The demands for one device of which it takes at least so many."""
        units: Counter[Demand] = Counter()
        for claim in (claim for claim in demand.claims if not claim.shared_as):
            for request, *others in claim.requests:
                if not others and request.number != ALL:
                    one = DeviceClaim(((request._replace(name="", number=1),),))
                    units[demand_for((one,), self._cluster.devices.classes)] += request.number
        return units

    def _add_up(self) -> bool:
        """Whether `amounts` say all: the roles claim the same, or whole devices of unrelated kinds."""
        if len(self._kinds) == 1:
            return True
        claims = [claim for demand in self._kinds for claim in demand.claims]
        requests = [alternatives for claim in claims for alternatives in claim.requests]
        if any(claim.constraints or claim.shared_as for claim in claims) or any(
            others or request.number == ALL for request, *others in requests
        ):
            return False
        return all(node.counts_apart(self._every_unit) for node in devices_on(self._cluster, self._usable))


def devices_on(cluster: Cluster, among: Mask) -> list[NodeDevices]:
    names = cluster.memo("names", lambda: np.array([node and node.name for node in cluster.nodes], object))
    known = cluster.devices.nodes
    return [known.get(name) or cluster.devices_on(name) for name in names[among].tolist()]
