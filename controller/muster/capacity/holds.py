"""Room that is kept for a gang which cannot start yet."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from muster.api.placement import HoldReason
from muster.model.gang import Gang
from muster.model.node_pods import NodePod
from muster.model.plan import Plan

Key = tuple[str, str]
"""A Workload's namespace and name."""


@dataclass(frozen=True, slots=True)
class Preemptor:
    """What the remedies need to know of a waiting Workload, besides its gang."""

    queue: str = ""
    waited: float = 0.0
    runs_for: float = math.inf
    """The seconds that are left of its maximum execution time."""
    may_preempt: bool = True
    leaves_headroom: bool = True


@dataclass(frozen=True)
class Hold:
    """The gang's pods are counted on the held nodes, on top of what runs there.

    So the room that pods free as they leave is out of reach until there is more than the gang needs.
    Holds bind only new plans: they are not among the cluster's residents, and disturb no gang that has one.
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
    victims: tuple[Key, ...] = ()
    """The Workloads that are evicted or moved for it."""
    planned_at: float = -math.inf

    @cached_property
    def bookings(self) -> list[NodePod]:
        return list(self.plan.bookings(self.gang, (Hold, self.gang.key)))

    @cached_property
    def nodes(self) -> set[str]:
        return {each.node for each in self.bookings}

    @property
    def clears(self) -> bool:
        """Whether others are made to leave for it, and not just waited for."""
        return self.reason is not HoldReason.WAITING

    def yields_to(self, gang: Gang) -> bool:
        """Age counts too, unless others have already had to leave for the hold."""
        if not self.clears and gang.priority == self.priority:
            return gang.created < self.gang.created
        return gang.priority > self.priority

    def rests_until(self, ended: float) -> float:
        """After it has expired, its gang has no such hold for as long as this one lasted."""
        return ended + self.expires - self.since

    def admits(self, preemptor: Preemptor, now: float) -> bool:
        """Backfill: the job is sure to have ended by the time that the held gang could start."""
        return self.starts_by is not None and now + preemptor.runs_for <= self.starts_by


def bookings_of(holds: Iterable[Hold]) -> list[NodePod]:
    return [each for hold in holds for each in hold.bookings]
