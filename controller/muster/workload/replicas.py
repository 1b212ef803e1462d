"""A service replica under an autoscaler is nominated to its node, where any other pod is pinned.

An autoscaler frees a node only if its pods, as they are, would fit elsewhere, and a pinned pod fits nowhere
else. kube-scheduler tries a pod's `nominatedNodeName` first, and no other node if that one will do.
"""

from collections.abc import Sequence

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.api.placement import PlacementSpec, PodSetPlacement
from muster.cache.pods import ManagedPod, nominate
from muster.classify.kueue import pod_group
from muster.gangs import required
from muster.gangs.unpinned import is_left_unpinned
from muster.model.fields import Fields
from muster.model.gang import Gang
from muster.workload.decision import Decision
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState

_PATIENCE_SECONDS = 5.0
_POLL_SECONDS = 0.1
"""A change to a pod that has no plan yet does not have its Workload looked at."""


def without_pin(
    state: ClusterState, info: WorkloadInfo, gang: Gang, laid_out: Sequence[PodSetPlacement]
) -> list[PodSetPlacement]:
    """The podSets as they are, unless the gang is such a replica."""
    if (
        gang.workload_class is not WorkloadClass.SERVICE
        or required.levels_of(gang)
        or not _replica(state, info)
    ):
        return list(laid_out)
    node = state.cluster.node(laid_out[0].nodes[0])
    if not (info.policy.provisioning.has_autoscaler or (node and keys.NODE_POOL in node.labels)):
        return list(laid_out)
    return [laid_out[0].model_copy(update={"pinned": False, "node_selector": {}})]


def is_unpinned(spec: PlacementSpec) -> bool:
    return spec.workload_class is WorkloadClass.SERVICE and is_left_unpinned(spec.pod_sets[0])


def awaits_nomination(decision: Decision, spec: PlacementSpec) -> bool:
    """Asks for it. Kueue lets the pod go as soon as the check is Ready, so that has to wait."""
    if not is_unpinned(spec):
        return False
    pod, node = _replica(decision.state, decision.info), spec.pod_sets[0].nodes[0]
    if pod is None or Fields(pod.raw)["status"].text("nominatedNodeName") == node:
        return False
    decision.after_placement.append(nominate(pod.key, pod.version, node))
    decision.wake(decision.state.now + _POLL_SECONDS)
    return not decision.is_refused(("Pod", pod.key), 0.0, _PATIENCE_SECONDS)


def withdraw_nomination(decision: Decision) -> None:
    """Of a replica that has lost its plan, or kube-scheduler would keep its room from the next."""
    state = decision.state
    if decision.info.assumed or (pod := _replica(state, decision.info)) is None:
        return
    if pod.nominated:
        decision.writes.append(nominate(pod.key, pod.version, ""))
    if pod.nominated or ("Pod", pod.key) in state.cache.pending:
        decision.wake(state.now + 10 * _POLL_SECONDS)


def _replica(state: ClusterState, info: WorkloadInfo) -> ManagedPod | None:
    """The Workload's one pod, if it waits for Kueue alone and some controller would replace it."""
    workload = info.workload
    if [owner.kind for owner in workload.owners] != ["Pod"] or workload.pod_sets[0].is_placed_by_kueue:
        return None
    pod = next(iter(state.cache.pods.queued_for(workload)), None)
    return (
        pod if pod and pod.controlled and not (pod.gated or pod_group(Fields(pod.raw)["metadata"])) else None
    )
