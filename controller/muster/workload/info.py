"""What the planner remembers of each Workload. All that matters can be rebuilt from the cluster."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

from muster.api.placement import PlacementSpec
from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.checks import CheckState
from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.capacity.slots import SlotAssignment
from muster.gangs.unpinned import as_planned
from muster.model.frozen import Resources
from muster.model.gang import Gang, Slot
from muster.model.plan import Plan, Verdict
from muster.model.workload import Workload
from muster.workload.waiting import Wait

_DEFAULT_POLICY = PlacementPolicySpec.model_construct()


@dataclass(slots=True)
class FailedRepair:
    reason: str
    epoch: int
    next_try: float
    no_room: bool
    """It was proved that there is none. Otherwise the search ran out of time, or failed."""


@dataclass
class Commitment:
    """A plan that holds room."""

    spec: PlacementSpec
    make_gang: Callable[[], Gang]
    seating: SlotAssignment = field(default_factory=SlotAssignment)
    offer: tuple[str, CheckState] | None = None
    """The Ready that was sent, and the Workload's version then. Until that changes, it may yet land."""
    measured: set[str] = field(default_factory=set)
    """The uids of the pods whose requests have been compared with their slot's."""
    failed_repairs: dict[frozenset[Slot], FailedRepair] = field(default_factory=dict)
    """By the slots that were to be placed."""

    @cached_property
    def gang(self) -> Gang:
        """The shapes that the slots are booked with. A plan whose pods are all bound never needs them."""
        return self.make_gang()

    @property
    def plan(self) -> Plan:
        pod_sets = self.spec.pod_sets
        nodes = {each.name: tuple(each.nodes) for each in pod_sets}
        waves = {each.name: tuple(each.waves or ()) for each in pod_sets}
        return as_planned(Plan(Verdict.PLACED, nodes=nodes, waves=waves), pod_sets)

    def follow(self, plan: Plan) -> None:
        """Take over this plan's nodes and waves."""
        if plan == self.plan:
            return
        pod_sets = []
        for each in self.spec.pod_sets:
            waves = list(plan.waves.get(each.name, ()))
            changes = {"nodes": list(plan.nodes[each.name]), "waves": waves if any(waves) else None}
            pod_sets.append(each.model_copy(update=changes))
        self.spec = self.spec.model_copy(update={"pod_sets": pod_sets})


@dataclass(frozen=True, slots=True)
class ProvisioningStatus:
    """What is being done to get nodes for a gang."""

    text: str
    hopeful: bool = False
    """Nodes are on their way or about to be chosen, so the gang keeps its quota."""


@dataclass(slots=True)
class Turn:
    """One quota reservation, or with an empty `reservation` the time between two."""

    reservation: str = ""
    looked_for_placement: bool = False
    commitment: Commitment | None = None
    wait: Wait | None = None
    awaited: tuple[str, float] | None = None
    """A node that its last plan needed and another Placement still had, and when that was."""
    shortage: str = ""
    """Why it waits, once it has been proved not to fit."""
    outlook: ProvisioningStatus | None = None
    passing: str = ""
    """Why the Workload passes through unpinned."""
    requeue: CheckState | None = None
    """The Retry, or the Rejected, that has been decided on."""
    since: dict[Hashable, float] = field(default_factory=dict)
    """When each condition that has a time limit, and held at the last step, was first seen."""
    ongoing: set[Hashable] = field(default_factory=set)
    ran: bool = False
    """It has been admitted under this reservation."""
    told_of_failure: bool = False


@dataclass(slots=True)
class Claim:
    """What a Workload's wait for room leaves behind. It outlasts reservations, in the Placement."""

    recovered: bool = False
    hold: Hold | None = None
    evictions: dict[Key, str] = field(default_factory=dict)
    """The hold's victims, each with the reservation that it is to lose."""
    rests_until: dict[bool, float] = field(default_factory=dict)
    """By whether an expired hold cleared others away, when there may be another. A restart forgets this."""
    queue: str = ""
    """The ClusterQueue that last gave it quota."""
    stopped_at: float = 0.0
    moved_at: list[float] = field(default_factory=list)
    broken_plans: int = 0
    """How often it has been requeued or had pods replaced since all of its pods were last bound."""
    refusing_nodes: frozenset[str] = frozenset()
    """Where kube-scheduler has refused its pods in that time, for a cause that Muster does not see."""

    def forget_broken_plans(self) -> None:
        self.broken_plans, self.refusing_nodes = 0, frozenset()


@dataclass(slots=True)
class WorkloadInfo:
    key: Key
    workload: Workload
    checks: list[str] = field(default_factory=list)
    """Muster's checks on the Workload. The first carries the plan; any others just say the same."""
    policy: PlacementPolicySpec = field(default_factory=lambda: _DEFAULT_POLICY)
    turn: Turn = field(default_factory=Turn)
    claim: Claim = field(default_factory=Claim)
    observed: dict[str, Resources] = field(default_factory=dict)
    """By podSet, the requests of pods that arrived larger than their template."""
    farewell: str = ""
    """Why Muster requeued it. Kueue's reset of the check wipes that message."""
    compared: str = ""
    """The reservation that shadow mode has last looked at."""

    @property
    def waiting_since(self) -> float:
        return max(self.workload.created, self.claim.stopped_at)
