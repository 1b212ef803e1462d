"""A Workload whose pods Kueue's topology-aware scheduling (TAS) pins. Muster has its say before Ready."""

from muster.api.placement import PlacementSpec
from muster.cache.checks import CheckState
from muster.cache.topology_assignments import with_assignments
from muster.cache.writes import Write
from muster.capacity.assigned import AssignedKey, assigned_to
from muster.gangs import placers, tas
from muster.model.cluster import Cluster
from muster.model.errors import InputError
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.workload.decision import Decision
from muster.workload.info import WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.placements import NOT_STORED
from muster.workload.state import ClusterState

_POLL_SECONDS = 0.05
_WRITE_SECONDS = 5.0
"""How long the API server may refuse the Placement or the rewrite before Kueue's choice stands."""


def may_stand(state: ClusterState, info: WorkloadInfo) -> bool:
    """Whether Kueue's choice alone keeps all that the Workload requires."""
    pods = [pod.raw for pod in state.cache.pods.queued_for(info.workload)]
    return placers.kueue_suffices(info.workload, state.cache, pods)


def why_it_stands(state: ClusterState, info: WorkloadInfo) -> str:
    """Why a Workload without a plan starts where Kueue says. Empty if it is to wait."""
    plan = info.wait.attempt.plan if info.wait else None
    is_undecided = plan and plan.verdict is Verdict.UNDECIDED
    return placers.stands(plan.reason) if plan and is_undecided and may_stand(state, info) else ""


def rewritten(state: ClusterState, info: WorkloadInfo, spec: PlacementSpec) -> tas.Assignments:
    """The assignments that have to change for the plan. Raises InputError if none can state it."""
    if not (old := tas.assignments_of(info.workload)):
        return {}
    nodes = {pod_set.name: pod_set.nodes for pod_set in spec.pod_sets}
    if not tas.is_rewritable(info.workload, old):
        return {}
    if (new := tas.assignments_for(state.cluster, nodes, old)) is None:
        raise InputError("a node of its plan lacks a label of its topology assignment")
    return {name: domains for name, domains in new.items() if domains != old[name]}


def yielding_to(state: ClusterState, info: WorkloadInfo, spec: PlacementSpec) -> list[NodePod]:
    """The bookings that do not break its plan. A rewrite gives way to what Kueue has assigned since."""
    yielding = state.ledger.yielding
    if rewritten(state, info, spec):
        return [node_pod for key, node_pod in yielding.items() if not isinstance(key, AssignedKey)]
    return list(yielding.values())


def awaits_rewrite(decision: Decision) -> bool:
    """Whether another Workload is about to be moved onto its assigned nodes.

    That one then gives way, or its write lands and frees the nodes that it had.
    """
    state, key = decision.state, decision.info.key
    nodes = {assigned.node for assigned in assigned_to(state.cluster, key)}
    booked = (pod for node in nodes for pod in state.cluster.node_pods.on(node) if pod.booked)
    owners = {(pod.shape.namespace, pod.workload) for pod in booked if not isinstance(pod.key, AssignedKey)}
    moving = [
        owner
        for owner in sorted(owners - {key})
        if (other := state.workloads.get(owner)) and other.phase is Phase.PLANNED
        if assigned_to(state.cluster, owner)
    ]
    if moving:
        decision.enqueued += moving
        decision.wake(state.now + _POLL_SECONDS)
    return bool(moving)


def cluster_for(state: ClusterState, info: WorkloadInfo) -> Cluster:
    """The cluster in which its plan is verified. The room that is assigned to it is not in its way."""
    return state.cluster.without(assigned_to(state.cluster, info.key).values())


def remark(state: ClusterState, info: WorkloadInfo, spec: PlacementSpec, plan: Plan) -> str:
    """What the event about a new plan adds. Raises InputError if no assignment can state the plan."""
    return f"; Muster turned down Kueue's own choice: {plan.reason}" if rewritten(state, info, spec) else ""


def ready_write(decision: Decision, answer: CheckState) -> list[Write]:
    """It has any rewrite too, so Kueue never admits the Workload on a choice that Muster has turned down."""
    info, writes = decision.info, decision.check_write(answer)
    assignments = rewritten(decision.state, info, info.assumed.spec) if info.assumed else {}
    return (
        [with_assignments(write, info.workload, assignments) for write in writes] if assignments else writes
    )


def refused_write(decision: Decision) -> str:
    """Says so if the API server keeps refusing a write that the Workload could start without."""
    state, info = decision.state, decision.info
    if not any(pod_set.is_placed_by_kueue for pod_set in info.workload.pod_sets):
        return ""
    pending = state.cache.pending.get(("Workload", info.key))
    if pending and any(write.applied_as for write in pending.writes):
        is_refused = decision.is_past(pending.since + _WRITE_SECONDS)
        return "the API server does not take another topology assignment" if is_refused else ""
    pending = state.cache.pending.get(("Placement", info.key))
    is_refused = bool(
        pending and not pending.is_optional and decision.is_past(pending.since + _WRITE_SECONDS)
    )
    return NOT_STORED if is_refused and may_stand(state, info) else ""
