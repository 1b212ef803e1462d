"""What the core knows of one Workload. What is booked for it can be read again from the cluster's objects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from muster.api.placement import HoldReason
from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.checks import CheckState, is_leaving
from muster.cache.writes import Key
from muster.capacity.assumed import AssumedPlacement
from muster.capacity.holds import FIRST, Hold, QueuePosition, Standing
from muster.model.frozen import Resources
from muster.model.gang import Gang, Slot
from muster.model.plan import Plan
from muster.model.workload import Workload
from muster.quota.assignments import FlavorAssignment
from muster.quota.preemption import Reservation
from muster.scheduling.options import Nomination
from muster.scheduling.remedies import Remedy
from muster.workload.phase import Phase, phase
from muster.workload.reports import Cause

_DEFAULT_POLICY = PlacementPolicySpec.model_construct()

Position = tuple[int, float, int]

Search = tuple[frozenset[Slot], frozenset[str]]
"""The slots that need other room, and the nodes that they may not have."""


def _for_open_slots(assumed: AssumedPlacement) -> Search:
    return assumed.slots.open(), frozenset()


class PlanProblem(StrEnum):
    """What can be wrong with an admitted Workload. A Placement keeps since when, by these names."""

    EARLIER_WAVE_MISSING = "EarlierWaveMissing"
    EVICTION_STALLED = "EvictionStalled"
    INTERNAL_ERROR = "InternalError"
    MEMBER_FAILED = "MemberFailed"
    NODE_LOST = "NodeLost"
    NO_REPAIR = "NoRepair"
    PODS_MISSING = "PodsMissing"
    REPLACING_PODS = "ReplacingPods"
    STALE_PODS = "StalePods"
    SURPLUS_PODS = "SurplusPods"
    UNSCHEDULABLE = "Unschedulable"


@dataclass(frozen=True, slots=True)
class Attempt:
    """A solve's answer."""

    plan: Plan
    generation: int
    """The state of the cluster that was tried. Trying again is of use only once that has changed."""
    at: float
    version: int = 0
    """The cluster's, which also shows room that has been taken since."""
    remedy: Remedy = field(default_factory=Remedy)
    sought_victims: bool = False
    """Of a repair."""


@dataclass(frozen=True, slots=True)
class Wait:
    """A Workload for which no plan has been found."""

    attempt: Attempt
    reason: str
    keeps_quota_seconds: float
    shortage: bool = False
    """It has been proved not to fit, at this attempt or an earlier one, or it stays Undecided."""
    is_fault: bool = False
    """No plan could even be sought."""
    shown: str = ""
    shown_at: float = -math.inf


@dataclass(frozen=True, slots=True)
class History:
    """What outlasts a reservation, in the Placement."""

    observed: Mapping[str, Resources] = field(default_factory=dict)
    """By podSet, the requests of pods that arrived larger than their template."""
    broken_plans: int = 0
    """How often it has been requeued or had pods replaced since all of its pods were last bound."""
    stopped_at: float = 0.0
    moved_at: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class WorkloadInfo:
    workload: Workload
    checks: tuple[str, ...] = ()
    """Muster's checks on the Workload. The first carries the plan; any others just say the same."""
    policy: PlacementPolicySpec = field(default_factory=lambda: _DEFAULT_POLICY)
    queue: str = ""
    """The ClusterQueue that has given it quota, or in which it waits."""
    arrival: int = 0
    """In which order it was first seen. Kueue's times are whole seconds, so they often tie."""
    asks: int = 0
    """Grows when its quota or what it asks for changes, which makes any solve under way void."""
    edits: int = 0
    """Grows when its pods or its priority are changed."""
    history: History = History()
    hold: Hold | None = None
    hold_backoff: Mapping[bool, float] = field(default_factory=dict)
    """By whether an expired hold cleared others away, when there may be another."""
    undecided_searches: int = 0
    """How many in a row have found neither a plan nor a proof."""
    is_within_min_run: bool = False
    has_unrun_bare_pods: bool = False
    is_partial: bool = False
    """It has quota for fewer pods than its user wants, and would ask for all of them again if it stopped."""
    assignment: FlavorAssignment | None = None
    quota: Reservation | None = None
    """These two last until Kueue has taken the quota back."""

    # While it has no quota.
    is_nominee: bool = False
    """It is solved, to see whether Kueue's scheduler may have it."""
    is_blocking: bool = False
    """In a StrictFIFO queue, no later Workload can start before it."""
    is_among_parked: bool = False
    """Gangs that share its quota have had no room while it waited."""
    is_passed_over: bool = False
    """Its nomination has run out."""
    offered_at: float = 0.0
    """Since when it has been in Kueue's queue with the quota of its victims free."""
    why_no_nodes: str = ""
    """Why no nodes were added for it while it last had quota."""
    is_left_to_kueue: bool = False
    """Muster has failed on it. Kueue's own choice is better than none."""

    # The rest ends with the quota reservation.
    reservation: str = ""
    assumed: AssumedPlacement | None = None
    gang: Gang | None = None
    """As it was planned. After a restart it is made only once a slot needs it."""
    verdict: CheckState | None = None
    """The Retry, Rejected or pass-through that has been decided on. It lasts until the next reservation."""
    verdict_at: float = 0.0
    verdict_cause: Cause | None = None
    history_before: History | None = None
    """As it was before a Retry or Rejected was counted in it."""
    protected_until: float = 0.0
    """Others were evicted for it, so it is no victim itself until it runs, or until then."""
    wait: Wait | None = None
    problems: Mapping[PlanProblem, float] = field(default_factory=dict)
    repairs: Mapping[Search, Attempt | None] = field(default_factory=dict)
    """None while the first answer is awaited."""
    vacated: Mapping[Slot, str] = field(default_factory=dict)
    """The open slots whose bound pods this process has seen go undone, each with that pod's uid.

    No watch that is behind can feign that.
    """
    warned: frozenset[str] = frozenset()

    def changed(self, changes: Mapping[str, object]) -> "WorkloadInfo":
        """As `dataclasses.replace`, which would take a tenth of the core's time."""
        other = object.__new__(WorkloadInfo)
        vars(other).update({name: vars(self)[name] for name in self.__dataclass_fields__}, **changes)
        return other

    @property
    def key(self) -> Key:
        return self.workload.key

    @cached_property
    def phase(self) -> Phase:
        return phase(self.workload, self.assumed.spec if self.assumed else None, self.checks, self.verdict)

    @cached_property
    def is_leaving(self) -> bool:
        return self.phase is Phase.EVICTING or is_leaving(self.workload)

    @property
    def awaits_plan(self) -> bool:
        return bool(self.checks) and self.phase is Phase.QUOTA_RESERVED

    @property
    def is_waiting(self) -> bool:
        return self.is_nominee or self.awaits_plan

    @property
    def is_preempting_to_repair(self) -> bool:
        return self.hold is not None and self.hold.reason is HoldReason.REPAIRING

    @property
    def attempt(self) -> Attempt | None:
        """The last search for the room that it lacks, before it starts or while it runs."""
        if self.phase is Phase.ADMITTED and self.assumed:
            return self.repairs.get(_for_open_slots(self.assumed))
        return self.wait.attempt if self.wait and self.is_waiting else None

    @property
    def needs_repair(self) -> bool:
        """Its open slots have lost their room, and have no other yet."""
        return self.assumed is not None and _for_open_slots(self.assumed) in self.repairs

    @property
    def stays_undecided(self) -> bool:
        """Whether a longer search has failed too. It then counts as having no room."""
        return self.undecided_searches > 1

    @property
    def nomination(self) -> Nomination | None:
        return self.wait.attempt.remedy.nomination if self.wait else None

    @property
    def is_nominated_otherwise(self) -> bool:
        """Whether it is to start with other flavors or counts than those of its quota."""
        wanted = self.nomination.assignment if self.nomination else None
        return bool(wanted and self.assignment and not wanted.is_like(self.assignment))

    @property
    def may_hold_at(self) -> float:
        """From when nodes may be held for it."""
        if not self.policy.holds.enabled:
            return math.inf
        return max(self.workload.created + self.policy.holds.after_seconds, self.hold_backoff.get(False, 0.0))

    @property
    def is_settled(self) -> bool:
        """Whether its quota counts as used. That of an unsolved gang may yet go to an earlier one."""
        if self.quota is None or self.is_leaving:
            return False
        keeps_quota = self.wait is not None or len(self.workload.checks) > len(self.checks)
        return not self.awaits_plan or (keeps_quota and not (self.hold and self.hold.clears))

    @property
    def position(self) -> Position:
        """Its place in its ClusterQueue."""
        return -self.workload.priority, self.workload.queued_at, self.arrival

    def position_at(self, standing: Standing = FIRST) -> QueuePosition:
        return QueuePosition(self.queue, self.workload.priority, self.position[1:], standing)

    @property
    def waiting_since(self) -> float:
        return max(self.workload.created, self.history.stopped_at)
