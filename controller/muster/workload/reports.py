"""What the core has to tell: events for users, and records for logs and metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from muster.api.keys import WorkloadClass
from muster.cache.writes import Key
from muster.capacity.largest import Largest
from muster.model.plan import Plan
from muster.model.workload import Owner


@dataclass(frozen=True, slots=True)
class Event:
    """An event on a user's own object."""

    namespace: str
    about: Owner
    reason: str
    message: str
    is_warning: bool = True


class Outcome(StrEnum):
    PLACED = "placed"
    WAITING = "waiting"
    PASSED_THROUGH = "passed_through"
    REPAIRED = "repaired"
    PARKED = "parked"
    REQUEUED = "requeued"
    PREEMPTED = "preempted"
    MOVED = "moved"
    REJECTED = "rejected"
    ORDERED = "nodes_ordered"
    ORDER_REDUCED = "order_reduced"
    ORDER_ENDED = "order_ended"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class LogRecord:
    """Something that happened to a Workload, or to an order for nodes, for logs and metrics."""

    outcome: Outcome
    key: Key
    detail: str = ""
    error: Exception | None = None


@dataclass(frozen=True, slots=True)
class BatchReport:
    size: int
    backlog: int
    seconds: float
    plans: tuple[Plan, ...]


@dataclass(frozen=True, slots=True)
class Waited:
    """A Workload has got its plan, this long after it was created or last lost its place."""

    workload_class: WorkloadClass
    seconds: float


class Cause(StrEnum):
    PREEMPTED = "preempted"
    MOVED = "moved"
    BROKEN_PLAN = "broken_plan"
    MEMBER_FAILED = "member_failed"
    KUEUE = "kueue"


@dataclass(frozen=True, slots=True)
class Evicted:
    key: Key
    workload_class: WorkloadClass
    cause: Cause


class ShadowFinding(StrEnum):
    TIGHTER = "tighter"
    EQUAL = "equal"
    DIFFERENT = "different"
    WOULD_START = "would_start"
    WOULD_WAIT = "would_wait"
    UNPLANNED = "unplanned"


@dataclass(frozen=True, slots=True)
class Comparison:
    """How Muster's plan, in shadow mode, stands to what really happened."""

    key: Key
    finding: ShadowFinding
    detail: str


class ParkingReason(StrEnum):
    ROOM = "room"
    QUOTA = "quota"
    ORDER = "order"
    """An earlier Workload of its StrictFIFO queue cannot start."""
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class ClusterStats:
    largest: tuple[Largest, ...] = ()
    fragmented: int = 0
    """Free accelerators on nodes where others are in use."""
    waiting_since: Mapping[WorkloadClass, float] = field(default_factory=dict)
    driver_waiting_since: float | None = None
    gated: int = 0
    without_room: int = 0
    """Workloads for which no room has been found, whether they are parked or keep their quota."""
    parked: Mapping[tuple[str, ParkingReason], int] = field(default_factory=dict)
    """By ClusterQueue and reason. Each queue that Muster checks has all reasons."""


Report = Event | LogRecord | BatchReport | Waited | Evicted | Comparison | ClusterStats
