"""Which nodes a policy's blocked gangs need, and how that is told. `muster plan` shares this."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from muster.api.placement import HoldReason
from muster.api.placement_policy import PlacementPolicySpec
from muster.api.provisioning import Method
from muster.cache.cache import Cache
from muster.capacity.holds import Hold, Key
from muster.model.gang import Gang
from muster.provisioning.nodes import nodes_by_shape
from muster.provisioning.requests import NodeRequest, credited, on_their_way
from muster.scheduling.wording import HOPELESS
from muster.solver.purchase import Offer, Purchase, cheapest_nodes
from muster.solver.settings import Settings

UNSERVED = "no nodes are asked for, since provisioning.shapes has none that would do within its maxNodes"
UNPINNED = "there is no room for it, and its pending pods are to bring the nodes"

_KUEUE_PROVISIONING = "kueue.x-k8s.io/provisioning-request"
_COST_UNITS = 1_000_000


@dataclass(frozen=True, slots=True)
class NodeChoice:
    purchase: Purchase
    coming: Counter[str]

    @property
    def waiting(self) -> frozenset[Key]:
        """The gangs that start once nodes have joined."""
        return self.purchase.served if self.purchase.nodes or self.purchase.awaited else frozenset()

    @property
    def promise(self) -> str:
        return f"waiting for new nodes ({listed(self.coming + Counter(self.purchase.nodes))})"


def survey(
    cache: Cache,
    policy: PlacementPolicySpec,
    gangs: Sequence[Gang],
    orders: Sequence[NodeRequest],
    holds: Mapping[Key, Hold],
    clock: Callable[[], float],
    resting: Collection[str] = (),
    unasked: Counter[str] | None = None,
    useless: Collection[str] = (),
) -> NodeChoice:
    """No more nodes of the `resting` shapes are to be had for now, and none at all of the `useless` ones.

    The `unasked` nodes of the orders come only if they are chosen again. They cost nothing and outlast a
    rest, so that a lost pod does not turn the choice to another shape.
    """
    nodes = nodes_by_shape(cache.cluster, policy)
    orders = credited(orders, nodes)
    ordered, offers = on_their_way(orders), []
    coming = ordered - (unasked or Counter())
    for shape in policy.provisioning.shapes:
        name = shape.name
        booting = {m for m in nodes.booting(name) if any(m not in (o.seen or ()) for o in orders)}
        room = shape.max_nodes - len(nodes.known[name])
        free = max(0, min(ordered[name], room + len(booting)) - coming[name])
        new = 0 if name in resting else max(0, room - max(0, ordered[name] - len(booting)))
        most = 0 if name in useless else free + new
        offers.append(Offer(nodes.shapes[name], round(shape.cost * _COST_UNITS), most, coming[name], free))
    limit = policy.time_limit_milliseconds / 1000
    deadline = clock() + limit
    settings = Settings(cache.levels(policy), policy.weights, limit, lambda: deadline - clock())
    ranked = sorted(gangs, key=lambda gang: (-gang.priority, gang.created))
    held = {key: hold.bookings for key, hold in holds.items()}
    purchase = cheapest_nodes(cache.cluster, ranked, offers, settings, held) if gangs else Purchase()
    return NodeChoice(purchase, coming)


def is_clearing(hold: Hold | None) -> bool:
    """Whether room is being made for the gang on the nodes that there are."""
    return hold is not None and hold.reason is not HoldReason.WAITING


def kueue_provisions(cache: Cache, checks: Iterable[str]) -> bool:
    return any(cache.controller_of(name) == _KUEUE_PROVISIONING for name in checks)


def goes_unpinned(policy: PlacementPolicySpec, gang: Gang) -> bool:
    """Not if it requires a topology, to which nothing would then keep its pods."""
    is_confined = any(each.required for each in gang.topology_requests) or any(
        p.slices for p in gang.pod_sets
    )
    return policy.provisioning.method is Method.ADMIT_UNPINNED and not is_confined


def told(reason: str, outlook: str, *, hopeful: bool) -> str:
    """The reason why a gang has no room, with what is being done to get nodes for it."""
    return "; ".join(filter(None, (reason.replace(f"; {HOPELESS}", "") if hopeful else reason, outlook)))


def listed(nodes: Mapping[str, int]) -> str:
    return ", ".join(f"{count} x {shape}" for shape, count in sorted(nodes.items()))
