"""What keeps Muster from stopping an admitted Workload, and how it says so."""

from collections.abc import Iterator

from muster.cache import checks
from muster.cache.cache import pod_key
from muster.cache.checks import CheckState, State
from muster.cache.pods import ManagedPod
from muster.gangs.groups import group_named_by
from muster.model import budgets
from muster.model.fields import Fields
from muster.model.node_pods import NodePod
from muster.model.workload import Workload
from muster.workload.books import Books
from muster.workload.info import WorkloadInfo

MOST_BROKEN_PLANS = 5
"""How often in a row a Workload is requeued, or has pods replaced, without all of its pods being bound."""

_STUCK = "Stuck: "
_LOOK_AGAIN_SECONDS = 5.0


def objection(books: Books, record: WorkloadInfo) -> str:
    """Why Muster may not have the Workload's pods stopped. Empty if it may."""
    records = [record, *_extras(books, record)]
    is_group = bool(group_named_by(Fields(record.workload.raw)))
    # Muster lifts a group's gate itself, and a pod behind it outlasts an eviction.
    unrun = [pod for each in records for pod in unrun_bare_pods(books, each) if not (is_group and pod.queued)]
    if unrun:
        return f"that would delete pod {min(pod.key[1] for pod in unrun)}, which has never run"
    if name := next(_broken_budgets(books, records), ""):
        return f"PodDisruptionBudget {name} does not allow its running pods to be stopped"
    return ""


def unrun_bare_pods(books: Books, record: WorkloadInfo) -> list[ManagedPod]:
    """The pods that have yet to run, and that an eviction would delete for good."""
    if not is_made_of_pods(record.workload):
        return []
    pods = [*_planned_pods(books, record), *books.members.queued_for(record.workload)]
    return [pod for pod in pods if pod.phase in ("", "Pending") and not (pod.controlled or pod.terminating)]


def is_made_of_pods(workload: Workload) -> bool:
    """Whether no job stands above its pods, so that it is evicted by deleting them."""
    return {owner.kind for owner in workload.owners} - {"Workload"} == {"Pod"}


def say_stuck(books: Books, record: WorkloadInfo, why: str, problem: str) -> None:
    """For a Workload that stays admitted for the reason `why`, in spite of a problem. Say so at each step."""
    turn, workload, check = record.turn, record.workload, record.checks[0]
    if _STUCK in turn.ongoing:
        return
    lead = f"Not requeued, since {why}"
    if _STUCK not in turn.since:
        books.warn(record, "Stuck", f"{lead}: {problem}")
    books.outlasts(record, _STUCK, 0)
    books.wake(record, books.now + _LOOK_AGAIN_SECONDS)  # a budget's change wakes no Workload
    if not workload.checks[check].text("message").startswith(_STUCK + lead):
        books.answer(
            record, CheckState(State.READY, f"{_STUCK}{lead}: {problem}", checks.updates_of(workload, check))
        )


def is_stuck_no_more(record: WorkloadInfo) -> bool:
    """After a step: whether its check says that it is stuck, and that step did not."""
    message = record.workload.checks[record.checks[0]].text("message")
    return message.startswith(_STUCK) and _STUCK not in record.turn.ongoing


def _extras(books: Books, record: WorkloadInfo) -> list[WorkloadInfo]:
    """The Workloads that are stopped with a group's minimum."""
    if not group_named_by(Fields(record.workload.raw)):
        return []
    uid = record.workload.uid
    return [each for each in books.records.values() if any(o.uid == uid for o in each.workload.owners)]


def _planned_pods(books: Books, record: WorkloadInfo) -> list[ManagedPod]:
    commitment = record.turn.commitment
    return books.pods_of(record, commitment.spec.plan) if commitment else []


def _broken_budgets(books: Books, records: list[WorkloadInfo]) -> Iterator[str]:
    namespace, node_pods = records[0].key[0], books.cluster.node_pods
    stopped = {pod_key(*pod.key) for record in records for pod in _planned_pods(books, record)}
    own = [pod for record in records for pod in node_pods.of_workload(*record.key)]

    def is_leaving(pod: NodePod) -> bool:
        other = books.records.get((namespace, pod.workload))
        return other is not None and bool(other.turn.requeue or checks.is_leaving(other.workload))

    keys = {*stopped, *(pod.key for pod in own)}
    for budget in books.cache.catalog.all("PodDisruptionBudget", namespace):
        covered = budgets.covered(budget, namespace, node_pods)
        if sum(pod.key in keys for pod in covered) > budgets.remaining(budget, covered, is_leaving):
            yield budget["metadata"].text("name")
