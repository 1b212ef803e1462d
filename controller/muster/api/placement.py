"""Placement: where the pods of one Workload go. Muster writes it, and rebuilds its bookings from it."""

from enum import StrEnum

from pydantic import Field

from muster.api.base import ApiModel
from muster.api.keys import WorkloadClass


class PodSetPlacement(ApiModel):
    """The slots of one podSet."""

    name: str
    """The podSet's name in the Workload."""
    nodes: list[str]
    """The node of each pod, in rank order. An empty name is a slot for which no pod is due."""
    waves: list[int] | None = None
    """For each pod, in rank order, its wave: it is released once all earlier waves are bound. Unset: 0."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """The domains that Muster chose, and that all of its pods share. A replacement may leave them."""
    pinned: bool = False
    """Whether each pod needs a pin of its own. If not, all share one node, or Muster does not choose."""


class HoldReason(StrEnum):
    WAITING = "Waiting"
    PREEMPTING = "Preempting"
    DEFRAGMENTING = "Defragmenting"
    MOVING = "Moving"
    NOMINATED = "Nominated"
    REPAIRING = "Repairing"


class HeldPodSet(ApiModel):
    """The room that is held for one podSet."""

    name: str
    """The podSet's name in the Workload."""
    nodes: list[str]
    """The node of each pod, in rank order. The names are empty if only quota is held."""
    flavors: dict[str, str] | None = None
    """The flavor of each resource with which it is to start there."""


class Eviction(ApiModel):
    """A Workload that makes way."""

    namespace: str
    """Its namespace, if that is the Placement's own. Otherwise empty."""
    name: str
    """Its name, or for one in another namespace a digest."""
    reservation: str
    """The quota reservation that it loses, and no later one. Empty if it leaves for another cause."""


class HoldSpec(ApiModel):
    """Room that is kept for the Workload, which cannot start on it yet. It outlasts requeues."""

    reason: HoldReason
    """Waiting for jobs to end, Preempting them, Defragmenting by moving them, or itself Moving.
    Repairing is preempting for the pods that it has lost while it runs."""
    pod_sets: list[HeldPodSet]
    """Where the room is."""
    priority: int
    """Workloads of a higher priority may take the room."""
    arrival: int | None = None
    """Of Workloads that were queued in the same second, the one with the lower number came first."""
    since: str
    """When the hold began."""
    expires: str | None = None
    """When it ends, unless the Workload starts first."""
    starts_by: str | None = None
    """When the room will be free. Jobs that are sure to end before then may use it."""
    evictions: list[Eviction] = Field(default_factory=list)
    """The Workloads that are evicted or moved for it."""
    by_kueue: bool | None = None
    """Whether Kueue is to evict them, for quota."""


class PlacementSpec(ApiModel):
    """Where the pods of the Workload with the same name go. Between two plans it has no podSets."""

    plan: str
    """The plan's id. Its pods carry it in the label muster.dev/plan."""
    reservation: str
    """The quota reservation that the plan was made for. The plan ends with it."""
    check: str
    """The AdmissionCheck that the plan answers."""
    workload_class: WorkloadClass = Field(alias="class")
    """Batch packs and services spread."""
    optimal: bool = False
    """Whether the plan was proved to be the best in the whole cluster."""
    pod_sets: list[PodSetPlacement]
    """The slots of each podSet."""
    pods: int | None = None
    """How many slots the plan has."""
    nodes: int | None = None
    """How many nodes they are on."""
    protected_until: str | None = None
    """Others were evicted for it, so it is no victim itself until its pods run, or until then."""
    started: bool | None = None
    """All of its pods have been bound at once. Not written for a lone pod."""
    broken_plans: int | None = None
    """How often it has been requeued or had pods replaced since all of its pods were last bound."""
    observed_requests: dict[str, dict[str, str]] | None = None
    """By podSet, the requests of pods that arrived larger than their template. Later plans allow for them."""
    hold: HoldSpec | None = None
    """Room that is kept for the Workload, which cannot start on it yet."""
    stopped_at: str | None = None
    """When the Workload last lost its place. Kept only under a deadline, which runs from then."""
    moved_at: list[str] | None = None
    """When it was moved, within the last hour. These count against the budget of moves."""
    problems: dict[str, str] | None = None
    """What has been wrong with the plan's pods for a while, and since when. Time limits run from then.

    The keys are Unschedulable, NoRepair, NodeLost, PodsMissing, EarlierWaveMissing, StalePods, SurplusPods,
    ReplacingPods, MemberFailed and InternalError.
    """
    revision: int | None = None
    """Every write raises it."""


class PlacementState(StrEnum):
    QUEUED = "Queued"
    NO_QUOTA = "NoQuota"
    NO_ROOM = "NoRoom"
    HELD = "Held"
    PREEMPTING = "Preempting"
    AWAITING_NODES = "AwaitingNodes"
    UNDECIDED = "Undecided"
    CANNOT_PLAN = "CannotPlan"
    BLOCKED = "Blocked"
    PREEMPTED = "Preempted"
    MOVING = "Moving"
    REQUEUED = "Requeued"
    PLACED = "Placed"
    UNPINNED = "Unpinned"
    STUCK = "Stuck"
    PAUSED = "Paused"
    REJECTED = "Rejected"
    ENDED = "Ended"


class PlacementStatus(ApiModel):
    """Why the Workload waits, and until when. It is for people: Muster decides nothing by it."""

    job: str
    """The name of the job, or else of the Workload."""
    state: PlacementState
    """Why it waits. Placed says that it got its nodes, and not whether its pods still run."""
    message: str | None = None
    """The reason, in one sentence."""
    detail: str | None = None
    """The whole reason, with what would fit instead. `muster explain` shows it."""
    expected_start: str | None = None
    """An estimate. It is rewritten when it has passed, or has moved by a fifth of the wait that is left."""
    expected_end: str | None = None
    """The end that was estimated with that start."""
    latest_start: str | None = None
    """Set where time limits make it sure. It is withdrawn if more urgent work comes or nodes are lost."""
