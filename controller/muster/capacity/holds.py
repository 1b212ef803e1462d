"""Room that is kept for a gang which cannot start yet."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest

from muster.api.placement import Eviction, HeldPodSet, HoldReason, HoldSpec
from muster.cache.checks import seconds_of, timestamp
from muster.cache.writes import Key
from muster.model.gang import Gang
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.quota.assignments import FlavorAssignment
from muster.quota.preemption import Reservation


@dataclass(frozen=True, slots=True)
class Preemptor:
    """What the remedies need to know of a waiting Workload, besides its gang."""

    queue: str = ""
    waited: float = 0.0
    runs_for: float = math.inf
    """The seconds that are left of its maximum execution time."""
    may_preempt: bool = True
    may_hold: bool = True
    may_clear: bool = True
    """Each is false during the back-off after such a hold has expired."""
    settled: Reservation | None = None
    """Its own quota, if that is counted among what is in use."""


@dataclass(frozen=True, eq=False)
class Hold:
    """The gang's pods are counted on the held nodes, on top of what runs there.

    So the room that pods free as they leave is out of reach until there is more than the gang needs.
    Holds bind only new plans: they are not among the cluster's pods, and disturb no gang that has one.
    """

    reason: HoldReason
    gang: Gang
    plan: Plan
    since: float
    expires: float
    priority: int
    """Gangs of a higher priority pass over the hold."""
    starts_by: float | None = None
    """When all that is in the way will have ended, if that is known and jobs may use the nodes until then."""
    victims: Mapping[Key, str] = field(default_factory=dict)
    """The Workloads that are evicted or moved for it, each with the reservation that it is to lose.

    That is empty for one that is not this hold's to evict.
    """
    planned_at: float = -math.inf
    queue: str = ""
    assignment: FlavorAssignment | None = None
    """The quota with which the gang is to start there. If the hold `clears`, that is kept for it too."""
    is_cheapest: bool = False
    """It is proved that no less work could make way."""
    by_kueue: bool = False
    """Its victims are left to Kueue, which evicts them for quota."""

    @cached_property
    def bookings(self) -> list[NodePod]:
        return list(self.plan.bookings(self.gang, (Hold, self.gang.key)))

    @cached_property
    def nodes(self) -> set[str]:
        return {booking.node for booking in self.bookings}

    @property
    def clears(self) -> bool:
        """Whether the room is its gang's as soon as it is free, and is not just waited for."""
        return self.reason is not HoldReason.WAITING

    def yields_to(self, gang: Gang, queue: str = "") -> bool:
        """Room that others have left is given up only to a higher priority in the same queue.

        One in another queue may be among the victims, since a queue takes its own quota back from any.
        """
        if self.clears:
            return (
                self.reason is not HoldReason.NOMINATED
                and gang.priority > self.priority
                and queue == self.queue
            )
        return (-gang.priority, gang.created) < (-self.priority, self.gang.created)

    def precedes(self, other: "Hold") -> bool:
        """Whether it has the room first, should there no longer be enough for both."""
        is_earlier = (self.since, self.gang.key) < (other.since, other.gang.key)
        return is_earlier or other.yields_to(self.gang, self.queue)

    def backoff_until(self, ended: float) -> float:
        """After it has expired, its gang has no such hold for as long as this one lasted."""
        return ended + self.expires - self.since

    def admits(self, preemptor: Preemptor, now: float) -> bool:
        """Backfill: the job is sure to have ended by the time that the held gang could start."""
        return self.starts_by is not None and now + preemptor.runs_for <= self.starts_by


def bookings_of(holds: Iterable[Hold]) -> list[NodePod]:
    return [booking for hold in holds for booking in hold.bookings]


def hold_spec(hold: Hold) -> HoldSpec:
    """The hold as a Placement keeps it."""
    return HoldSpec(
        reason=hold.reason,
        pod_sets=[
            HeldPodSet(name=pod_set.name, nodes=list(hold.plan.nodes[pod_set.name]), flavors=flavors or None)
            for pod_set, flavors in zip_longest(
                hold.gang.pod_sets, hold.assignment.flavors if hold.assignment else ()
            )
        ],
        priority=hold.priority,
        since=timestamp(hold.since),
        expires=timestamp(hold.expires),
        starts_by=timestamp(hold.starts_by) if hold.starts_by else None,
        evictions=[
            Eviction(namespace=namespace, name=name, reservation=reservation)
            for (namespace, name), reservation in hold.victims.items()
        ],
        by_kueue=hold.by_kueue or None,
    )


def read_hold(spec: HoldSpec, gang: Gang, queue: str, assignment: FlavorAssignment | None) -> Hold:
    """The hold on as many of the gang's pods as it has nodes for. A malformed time is an InputError."""
    held = {pod_set.name: pod_set.nodes for pod_set in spec.pod_sets}
    nodes = {p.name: (*held.get(p.name, ()), *[""] * len(p.shapes))[: len(p.shapes)] for p in gang.pod_sets}
    spare = {(name, rank): None for name in nodes for rank, node in enumerate(nodes[name]) if not node}
    return Hold(
        reason=spec.reason,
        gang=replace(gang, fixed_slots={**spare, **gang.fixed_slots}),
        plan=Plan(Verdict.PLACED, nodes=nodes),
        since=seconds_of(spec.since),
        expires=seconds_of(spec.expires),
        priority=spec.priority,
        starts_by=seconds_of(spec.starts_by) or None,
        victims={(victim.namespace, victim.name): victim.reservation for victim in spec.evictions},
        queue=queue,
        assignment=assignment,
        by_kueue=bool(spec.by_kueue),
    )
