"""What keeps Muster from stopping an admitted Workload, and how it says so."""

from collections.abc import Iterator

from muster.cache import checks
from muster.cache.cache import pod_key
from muster.cache.checks import State
from muster.cache.pods import ManagedPod
from muster.gangs.groups import group_named_by
from muster.model import budgets
from muster.model.fields import Fields
from muster.model.node_pods import NodePod
from muster.model.workload import Workload
from muster.workload.decision import Decision
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState

MOST_BROKEN_PLANS = 5
"""How often in a row a Workload is requeued, or has pods replaced, without all of its pods being bound."""

_STUCK = "Stuck"
_LOOK_AGAIN_SECONDS = 5.0


def objection(state: ClusterState, info: WorkloadInfo) -> str:
    """Why Muster may not have the Workload's pods stopped. Empty if it may."""
    stopped, is_group = [info], bool(group_named_by(Fields(info.workload.raw)))
    if is_group:  # its extras go with it
        uid = info.workload.uid
        stopped += [
            other for other in state.workloads.values() if any(o.uid == uid for o in other.workload.owners)
        ]
    # Muster lifts a group's gate itself, and a pod behind it outlasts an eviction.
    unrun = [pod for one in stopped for pod in unrun_bare_pods(state, one) if not (is_group and pod.queued)]
    if unrun:
        return f"that would delete pod {min(pod.key[1] for pod in unrun)}, which has never run"
    if name := next(_broken_budgets(state, stopped), ""):
        return f"PodDisruptionBudget {name} does not allow its running pods to be stopped"
    return ""


def unrun_bare_pods(state: ClusterState, info: WorkloadInfo) -> list[ManagedPod]:
    """The pods that have yet to run, and that an eviction would delete for good."""
    if not is_made_of_pods(info.workload):
        return []
    pods = [*state.pods_of(info), *state.cache.pods.queued_for(info.workload)]
    return [pod for pod in pods if pod.phase in ("", "Pending") and not (pod.controlled or pod.terminating)]


def is_made_of_pods(workload: Workload) -> bool:
    """Whether no job stands above its pods, so that it is evicted by deleting them."""
    return {owner.kind for owner in workload.owners} - {"Workload"} == {"Pod"}


def say_stuck(decision: Decision, why: str, problem: str) -> None:
    """For a Workload that stays admitted for the reason `why`, in spite of a problem."""
    workload, check = decision.info.workload, decision.info.checks[0]
    if _STUCK in decision.info.warned:
        return
    lead = f"Not requeued, since {why}"
    decision.warn_while(_STUCK, f"{lead}: {problem}")
    decision.wake(decision.state.now + _LOOK_AGAIN_SECONDS)  # a budget's change wakes no Workload
    if not workload.checks[check].text("message").startswith(f"{_STUCK}: {lead}"):
        decision.answer(State.READY, f"{_STUCK}: {lead}: {problem}", checks.updates_of(workload, check))


def is_stuck_no_more(info: WorkloadInfo) -> bool:
    """Whether its check says that it is stuck, and the last decision did not."""
    message = info.workload.checks[info.checks[0]].text("message")
    return message.startswith(f"{_STUCK}: ") and _STUCK not in info.warned


def _broken_budgets(state: ClusterState, stopped: list[WorkloadInfo]) -> Iterator[str]:
    namespace, node_pods = stopped[0].key[0], state.cluster.node_pods
    keys: set[object] = {pod_key(*pod.key) for info in stopped for pod in state.pods_of(info)}
    keys |= {pod.key for info in stopped for pod in node_pods.of_workload(*info.key)}

    def is_leaving(pod: NodePod) -> bool:
        other = state.workloads.get((namespace, pod.workload))
        return other is not None and other.is_leaving

    for budget in state.cache.catalog.all("PodDisruptionBudget", namespace):
        covered = budgets.covered(budget, namespace, node_pods)
        if sum(pod.key in keys for pod in covered) > budgets.remaining(budget, covered, is_leaving):
            yield budget["metadata"].text("name")
