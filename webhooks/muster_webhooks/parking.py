"""Keeps a Workload that could make Kueue evict from Kueue's scheduler, until the controller has looked."""

from muster.api import keys
from muster.cache import checks, steering
from muster.classify.directory import Directory
from muster.model.fields import Fields, Json
from muster.model.parking import is_parked, may_be_parked, read_partial_job
from muster.model.workload import Workload, read_workload
from muster.quota.queues import lowest_priority, read_cluster_queue
from muster_webhooks.draft import ANNOTATIONS, LABELS, Draft, lookup
from muster_webhooks.request import AdmissionRequest

_PAUSING_MANAGERS = ("", "kubectl-patch")
_PAUSED = "this Workload was parked, and is now paused by you; set spec.active to true to resume it"


def review(request: AdmissionRequest, directory: Directory) -> list[str]:
    """A new Workload, or an update by which one comes to Kueue's queue, moves up in it, or is paused."""
    draft, old = request.draft, request.old
    if old and is_parked(old):
        if not _asks_to_pause(request, old):
            return []
        draft.remove((*LABELS, keys.PARKED))
        return [_PAUSED]
    workload = read_workload(draft.obj)
    is_queued = not (checks.is_deactivated(workload) or "QuotaReserved" in workload.conditions)
    if is_queued and may_be_parked(draft.obj) and _could_preempt(workload, request.namespace, directory):
        patch = steering.park(workload, 0).body
        for name, marks in patch["metadata"].items():
            for key, value in marks.items():
                draft.put(("metadata", name, key), value)
        draft.put(("spec", "active"), False)
    return []


def keep_lowered(draft: Draft, old: Json) -> None:
    """Applying a Job's manifest again does not undo its partial admission, which Kueue would refuse."""
    mark = (*ANNOTATIONS, keys.LOWERED)
    job = read_partial_job(old) if draft.kind == "Job.batch" and lookup(old, mark) else None
    if not (job and job.lowered) or (job.is_suspended and not draft.get(*mark)):
        return
    draft.fill(mark, lookup(old, mark))
    for name in ("parallelism", "completions") if job.completions_follow else ("parallelism",):
        if draft.get("spec", name) == job.lowered[0]:
            draft.put(("spec", name), lookup(old, ("spec", name)))


def _asks_to_pause(request: AdmissionRequest, old: Json) -> bool:
    """Setting `spec.active` to false changes nothing on a parked Workload, so only the request shows it.

    Programs that write every object again, or apply a Workload's own manifest, mean no such thing.
    """

    def stated(obj: Json) -> object:
        metadata = Fields(obj)["metadata"].raw
        return obj.get("spec"), {name: part for name, part in metadata.items() if name != "managedFields"}

    is_person = not request.submitter.user.startswith("system:") and request.manager in _PAUSING_MANAGERS
    return is_person and "ownerReferences" in old["metadata"] and stated(request.draft.obj) == stated(old)


def _could_preempt(workload: Workload, namespace: str, directory: Directory) -> bool:
    if not directory.is_checked(namespace, workload.local_queue):
        return False
    name = directory.get("LocalQueue", workload.local_queue, namespace)["spec"].text("clusterQueue")
    queue = read_cluster_queue(directory.get("ClusterQueue", name))
    if not queue.preempts or all(
        "topologyName" in directory.get("ResourceFlavor", name)["spec"] for name in queue.flavors
    ):
        return False
    classes = (Fields(obj) for (kind, *_), obj in directory.objects.items() if kind.endswith("PriorityClass"))
    return queue.preempts_at(workload.priority, lowest_priority(classes))
