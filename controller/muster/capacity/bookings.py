"""What room is booked. Nothing else says so, and it is computed afresh from its arguments."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from muster.api.placement import PlacementSpec
from muster.cache import checks
from muster.cache.cache import Cache, pod_key
from muster.cache.pods import ManagedPod
from muster.capacity.assigned import assigned_room
from muster.capacity.assumed import AssumedPlacement
from muster.capacity.holds import Hold
from muster.classify import class_of_pod
from muster.model.dra.shapes import with_claims
from muster.model.fields import Fields
from muster.model.gang import Gang, Slot
from muster.model.node_pods import NodePod
from muster.model.shape import PodShape
from muster.model.stages import SharedRoom
from muster.model.workload import Workload

# Anyone can make a pod that looks pinned and is never bound, so one without a slot is booked only so long.
_REFUSED_SECONDS = 30.0
_UNJUDGED_SECONDS = 600.0  # after an outage, kube-scheduler can be minutes behind


class Kind(StrEnum):
    PLANNED = "Planned"
    """A slot whose pod is still to come, or to be pinned."""
    PINNED = "Pinned"
    """An unbound pod that is tied to a node, with or without a slot."""
    RELEASING = "Releasing"
    """A slot that is given up, while a Placement may still have it or an evicted job may still use it."""
    ASSIGNED = "Assigned"
    """Room in a topology assignment of Kueue's that neither a pod nor a slot takes."""
    HELD = "Held"
    """Kept for a waiting gang, on top of what runs there."""


@dataclass(frozen=True, slots=True)
class Booking:
    owner: Hashable
    kind: Kind
    node_pod: NodePod
    lapses_at: float = math.inf

    @property
    def node(self) -> str:
        return self.node_pod.node

    @property
    def shape(self) -> PodShape:
        return self.node_pod.shape

    @property
    def yields(self) -> bool:
        """Whether no plan stands behind it. It then keeps new plans out, but breaks none under way."""
        return self.kind in (Kind.RELEASING, Kind.ASSIGNED) or self.lapses_at < math.inf


@dataclass(frozen=True, slots=True)
class Placements:
    """The versions of one Workload's Placement that count."""

    assumed: AssumedPlacement | None = None
    others: Sequence[PlacementSpec] = ()
    """The stored one and those that may yet land, where they have other slots for this reservation."""
    gang: Gang | None = None
    """The shapes of the slots. It may be missing if all have a bound pod."""
    hold: Hold | None = None
    uses_assignment: bool = False
    """Whether it may start where Kueue's topology assignment says."""


def bookings(
    cache: Cache,
    owner: Hashable,
    workload: Workload | None,
    placements: Placements,
    pods: Collection[ManagedPod],
    now: float,
) -> Iterator[Booking]:
    """The room that a Workload's Placement and `pods` have, beyond what its bound pods take.

    Pods of no current plan come with no Placement, and perhaps with no Workload.
    """
    assumed, gang, name = placements.assumed, placements.gang, workload.name if workload else ""
    with_slot = set(assumed.slots.pods_by_slot.values()) if assumed else set()
    unbound = (pod for pod in pods if pod.plan and pod.may_be_bound and not pod.nominated)
    tied = {pod: node for pod in unbound if (node := cache.pods.location(pod))}
    pinned_pods: dict[ManagedPod, NodePod] = {}
    for pod, node in tied.items():
        lapses_at = math.inf if pod in with_slot or (assumed and pod.discarded) else _lapse_of(pod, workload)
        if now < lapses_at:
            shape = with_claims(cache.footprints.shape_of(Fields(pod.raw)), cache.cluster.devices)
            pinned = NodePod(
                (owner, pod.key),
                node,
                shape,
                class_of_pod(pod.raw),
                booked=True,
                workload=name,
                pod=pod.key[1],
            )
            pinned_pods[pod] = pinned
            yield Booking(owner, Kind.PINNED, pinned, lapses_at=lapses_at)

    if hold := placements.hold:
        yield from (Booking(owner, Kind.HELD, held) for held in hold.bookings)
    if workload and placements.uses_assignment:
        yield from (Booking(owner, Kind.ASSIGNED, room) for room in assigned_room(cache, workload, assumed))
    if workload is None or gang is None:
        return
    shapes = {pod_set.name: pod_set.shapes for pod_set in gang.pod_sets}

    def booking(kind: Kind, slot: Slot, node: str, room: SharedRoom, *version: int) -> Booking:
        gone_by = math.inf if kind is Kind.RELEASING else None
        key, shape = (owner, *slot, *version), room.add(slot[0], node, shapes[slot[0]][slot[1]])
        node_pod = NodePod(key, node, shape, gang.workload_class, booked=True, gone_by=gone_by, workload=name)
        return Booking(owner, kind, node_pod)

    if assumed:
        kind, slots = Kind.RELEASING if "Evicted" in workload.conditions else Kind.PLANNED, assumed.slots
        # A later step books only what it needs beyond the steps before it, and more as their pods end.
        room, unbound_slots = SharedRoom(gang.stages), slots.unbound()
        if gang.stages:
            unbound_slots.sort(key=lambda slot: list(shapes).index(slot[0]))
            for (pod_set, _), pod in slots.pods_by_slot.items():
                if present := pinned_pods.get(pod) or cache.cluster.node_pods.get(pod_key(*pod.key)):
                    room.add(pod_set, present.node, present.shape)
        for slot in unbound_slots:
            own_pod = slots.pods_by_slot.get(slot)
            if (node := assumed.plan.node(slot)) and not (own_pod and (own_pod.counted or own_pod in tied)):
                yield booking(kind, slot, node, room)
    if placements.others:
        counted = Counter((slot[0], node) for slot, node in _slots(assumed.spec)) if assumed else Counter()
        for version, spec in enumerate(placements.others):
            own: Counter[tuple[str, str]] = Counter()
            room = SharedRoom(gang.stages)
            for slot, node in _slots(spec):  # a slot on the same node counts once
                own[slot[0], node] += 1
                if own[slot[0], node] > counted[slot[0], node]:
                    yield booking(Kind.RELEASING, slot, node, room, version)
            counted |= own


def _lapse_of(pod: ManagedPod, workload: Workload | None) -> float:
    since = max(pod.created, checks.changed_at(workload) if workload else 0.0)
    return since + (_REFUSED_SECONDS if pod.refusal else _UNJUDGED_SECONDS)


def _slots(spec: PlacementSpec) -> Iterator[tuple[Slot, str]]:
    for pod_set in spec.pod_sets:
        yield from (((pod_set.name, rank), node) for rank, node in enumerate(pod_set.nodes) if node)
