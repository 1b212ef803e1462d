"""A gang that has lost pods while it runs: when room is sought for them, and when others must make it.

Whether it would fit after a requeue is judged in its present flavors, and that room is not held meanwhile.
"""

from collections.abc import Sequence

from muster.cache.pods import ManagedPod
from muster.capacity.assumed import AssumedPlacement
from muster.model.taints import untolerated
from muster.scheduling import wording
from muster.scheduling.postfilter import COOL_DOWN_SECONDS
from muster.workload.decision import Decision
from muster.workload.failures import has_limit_per_index
from muster.workload.holding import has_lost_its_room
from muster.workload.info import PlanProblem, WorkloadInfo
from muster.workload.orphans import is_run_by_jobs
from muster.workload.recovery import planned_gang

_FAILURE_SECONDS = 2.0
"""By then a Job that does not outlast the loss of a pod has failed, or is ending its other pods."""


def has_lost_a_node(decision: Decision, assumed: AssumedPlacement) -> bool:
    """Whether a pod has gone from a node that will take no other: after a drain, a taint or a failure."""
    state, info = decision.state, decision.info
    pod_sets = planned_gang(state.cache, info).pod_sets if info.vacated else ()
    shapes = {pod_set.name: pod_set.shapes for pod_set in pod_sets}
    for name, rank in info.vacated:
        node = state.cluster.node(assumed.plan.node((name, rank)))
        if not (node and node.usable) or untolerated(node.taints, shapes[name][rank].tolerations):
            return True
    return False


def will_all_come(info: WorkloadInfo, assumed: AssumedPlacement, pods: Sequence[ManagedPod]) -> bool:
    """Whether each open slot has its pod, or has lost one that a Job which is not ending will replace."""
    if not assumed.slots.expected:
        return True
    if not (info.vacated.keys() >= set(assumed.slots.expected) and is_run_by_jobs(info.workload)):
        return False
    return not any(
        (pod.terminating and not pod.ended) or pod.phase == "Succeeded" or has_limit_per_index(pod)
        for pod in pods
    )


def awaits_replacement(decision: Decision, assumed: AssumedPlacement, pods: Sequence[ManagedPod]) -> bool:
    """Whether room is due to be sought for pods that do not exist. A Job backs off for 10 s or more."""
    if not (assumed.slots.expected and will_all_come(decision.info, assumed, pods)):
        return False
    if planned_gang(decision.state.cache, decision.info).stages:  # only a pod shows whose turn it is
        return False
    return has_lost_a_node(decision, assumed) and decision.has_lasted(PlanProblem.NODE_LOST, _FAILURE_SECONDS)


def awaits_victims(decision: Decision, reason: str) -> bool:
    """Whether it is preempting for them. It seeks others if the room that these leave has been taken."""
    state, info, hold = decision.state, decision.info, decision.info.hold
    if not (hold and info.is_preempting_to_repair):
        return False
    if decision.is_past(hold.since + COOL_DOWN_SECONDS) and has_lost_its_room(state, info):
        decision.update(hold=None, repairs={})
        decision.wake(state.now)
    decision.warn_while("NoRoom", f"No room: {reason}; {wording.remedy(hold)}")
    return True
