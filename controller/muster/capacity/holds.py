"""Room that is kept for a gang which cannot start yet."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from muster.api.placement import Eviction, HeldPodSet, HoldReason, HoldSpec
from muster.cache.checks import seconds_of, timestamp
from muster.cache.writes import Key
from muster.model.gang import Gang
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.quota.assignments import FlavorAssignment
from muster.quota.preemption import Reservation

Standing = tuple[tuple[object, ...], float]
"""How a Workload's ClusterQueue stands in its cohort, and its LocalQueue in that. The least goes first."""
FIRST: Standing = (), 0.0


class QueuePosition(NamedTuple):
    """A Workload's place in Kueue's order."""

    queue: str = ""
    priority: int = 0
    queued: tuple[float, int] = (0.0, 0)
    """Since when, and in which order it was first seen."""
    standing: Standing = FIRST

    def is_before(self, other: "QueuePosition") -> bool:
        start = int(self.queue == other.queue)
        own, others = ((*one.standing[start:], -one.priority, one.queued) for one in (self, other))
        return own < others


@dataclass(frozen=True, slots=True)
class Preemptor:
    """What the remedies need to know of a waiting Workload, besides its gang."""

    queue: str = ""
    runs_for: float = math.inf
    """The seconds after which its room is sure to be free again."""
    may_preempt: bool = True
    may_clear: bool = True
    """False during the back-off after such a hold has expired."""
    settled: Reservation | None = None
    """Its own quota, if that is counted among what is in use."""
    awaited_by: frozenset[Key] = frozenset()
    """The gangs whose holds wait for the running job that it adds pods to."""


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
    position: QueuePosition
    """Gangs that come before this pass over the hold."""
    starts_by: float | None = None
    """When all that is in the way is sure to have ended."""
    is_backfilled: bool = False
    """Whether jobs may use its room until then."""
    awaited: tuple[Key, ...] | None = None
    """The work that must end first. It is known only to the process that has planned the hold."""
    victims: Mapping[Key, str] = field(default_factory=dict)
    """The Workloads that are evicted or moved for it, each with the reservation that it is to lose.

    That is empty for one that is not this hold's to evict.
    """
    assignment: FlavorAssignment | None = None
    """The quota with which the gang is to start there, which is kept for it too."""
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
    def queue(self) -> str:
        return self.position.queue

    @property
    def priority(self) -> int:
        return self.position.priority

    @property
    def clears(self) -> bool:
        """Whether the room is its gang's as soon as it is free, and is not just waited for."""
        return self.reason is not HoldReason.WAITING

    def yields_to(self, other: QueuePosition) -> bool:
        """Room that others have left is given up only to a higher priority in the same queue.

        One in another queue may be among the victims, since a queue takes its own quota back from any.
        """
        if self.clears:
            return (
                self.reason is not HoldReason.NOMINATED
                and other.priority > self.priority
                and other.queue == self.queue
            )
        return other.is_before(self.position)

    def is_like(self, other: "Hold") -> bool:
        times = [(one.expires, one.starts_by, one.is_backfilled, one.awaited) for one in (self, other)]
        rooms = [(one.position, one.plan.nodes, one.assignment) for one in (self, other)]
        return times[0] == times[1] and rooms[0] == rooms[1] and self.gang == other.gang

    def may_keep_out_more(self, other: "Hold | None") -> bool:
        """Whether it may keep out some job that the `other` does not, even on the same nodes."""
        if other is None or self.awaited is None or other.awaited is None:
            return True
        is_same = (self.position, self.assignment) == (other.position, other.assignment)
        is_longer = other.is_backfilled and not (
            self.is_backfilled and (self.starts_by or 0) >= (other.starts_by or 0)
        )
        return is_longer or not (is_same and set(self.awaited).issuperset(other.awaited))

    def precedes(self, other: "Hold") -> bool:
        """Whether it has the room first, should there no longer be enough for both."""
        is_earlier = (self.since, self.gang.key) < (other.since, other.gang.key)
        return is_earlier or other.yields_to(self.position._replace(priority=self.gang.priority))

    def backoff_until(self, ended: float) -> float:
        """After it has expired, its gang has no such hold for as long as this one lasted."""
        return ended + self.expires - self.since

    def admits(self, runs_for: float, now: float) -> bool:
        """Backfill: the job is sure to have ended by the time that the held gang could start."""
        return self.is_backfilled and now + runs_for <= (self.starts_by or -math.inf)


def bookings_of(holds: Iterable[Hold]) -> list[NodePod]:
    return [booking for hold in holds for booking in hold.bookings]


def holds_awaiting(holds: Mapping[Key, Hold], jobs: Collection[Key]) -> frozenset[Key]:
    """Those that wait for these jobs with no sure end, or for gangs that do.

    Such a job may need further pods before it can end, so these holds do not keep them out.
    """
    found, last = set[Key](), set(jobs)
    while last:
        unsure = ((key, hold) for key, hold in holds.items() if not (hold.starts_by or key in found))
        found |= (last := {key for key, hold in unsure if not last.isdisjoint(hold.awaited or ())})
    return frozenset(found)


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
        arrival=None if hold.clears else hold.position.queued[1],
        since=timestamp(hold.since),
        expires=timestamp(hold.expires) if math.isfinite(hold.expires) else None,
        starts_by=timestamp(hold.starts_by) if hold.starts_by else None,
        evictions=[
            Eviction(namespace=namespace, name=name, reservation=reservation)
            for (namespace, name), reservation in hold.victims.items()
        ],
        by_kueue=hold.by_kueue or None,
    )


def read_hold(
    spec: HoldSpec, gang: Gang, position: QueuePosition, assignment: FlavorAssignment | None
) -> Hold:
    """The hold on as many of the gang's pods as it has nodes for. A malformed time is an InputError."""
    held = {pod_set.name: pod_set.nodes for pod_set in spec.pod_sets}
    nodes = {p.name: (*held.get(p.name, ()), *[""] * len(p.shapes))[: len(p.shapes)] for p in gang.pod_sets}
    spare = {(name, rank): None for name in nodes for rank, node in enumerate(nodes[name]) if not node}
    return Hold(
        reason=spec.reason,
        gang=replace(gang, fixed_slots={**spare, **gang.fixed_slots}),
        plan=Plan(Verdict.PLACED, nodes=nodes),
        since=seconds_of(spec.since),
        expires=seconds_of(spec.expires) or math.inf,
        position=position._replace(priority=spec.priority),
        starts_by=seconds_of(spec.starts_by) or None,
        victims={(victim.namespace, victim.name): victim.reservation for victim in spec.evictions},
        assignment=assignment,
        by_kueue=bool(spec.by_kueue),
    )
