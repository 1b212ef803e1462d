"""Which nodes a policy's blocked gangs need, and how that is told."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.model.gang import Gang
from muster.provisioning.nodes import nodes_by_shape
from muster.provisioning.requests import NodeRequest, credited, on_their_way
from muster.scheduling.requests import Clock, settings_for
from muster.solver.purchase import Offer, Purchase, cheapest_nodes

_COST_UNITS = 1_000_000


@dataclass(frozen=True, slots=True)
class NodeChoice:
    purchase: Purchase
    coming: Counter[str]
    seconds: float = 0.0

    @property
    def waiting(self) -> frozenset[Key]:
        """The gangs that start once nodes have joined."""
        return self.purchase.served if self.purchase.nodes or self.purchase.awaited else frozenset()

    @property
    def promise(self) -> str:
        return f"waiting for new nodes ({listed(self.coming + Counter(self.purchase.nodes))})"


@dataclass(frozen=True, slots=True, eq=False)
class NodesTask:
    policy: PlacementPolicySpec
    gangs: Sequence[Gang]
    orders: Sequence[NodeRequest]
    holds: Mapping[Key, Hold]
    backed_off: Collection[str] = ()
    """No more nodes of these shapes are to be had for now."""
    unasked: Counter[str] = field(default_factory=Counter)
    """The orders' nodes that come only if they are chosen again. They cost nothing and outlast a rest, so
    that a lost pod does not turn the choice to another shape."""
    useless: Collection[str] = ()

    def solve(self, snapshot: Snapshot, clock: Clock) -> NodeChoice:
        started, cluster = clock(), snapshot.cluster
        nodes = nodes_by_shape(cluster, self.policy)
        orders = credited(self.orders, nodes)
        ordered, offers = on_their_way(orders), []
        coming = ordered - self.unasked
        for shape in self.policy.provisioning.shapes:
            name, cost = shape.name, round(shape.cost * _COST_UNITS)
            booting = {node for node in nodes.booting(name) if any(node not in o.seen for o in orders)}
            room = shape.max_nodes - len(nodes.known[name])
            free = max(0, min(ordered[name], room + len(booting)) - coming[name])
            new = 0 if name in self.backed_off else max(0, room - max(0, ordered[name] - len(booting)))
            most = 0 if name in self.useless else free + new
            offers.append(Offer(nodes.shapes[name], cost, most, coming[name], free))
        if not self.gangs:
            return NodeChoice(Purchase(), coming)
        ranked = sorted(self.gangs, key=lambda gang: (-gang.priority, gang.created))
        held = {key: hold.bookings for key, hold in self.holds.items()}
        with cluster.lifting(cluster.node_pods.releasing()):
            purchase = cheapest_nodes(
                cluster, ranked, offers, settings_for(snapshot, self.policy, clock), held
            )
        return NodeChoice(purchase, coming, clock() - started)


def listed(nodes: Mapping[str, int]) -> str:
    return ", ".join(f"{count} x {shape}" for shape, count in sorted(nodes.items()))
