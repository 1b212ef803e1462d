"""Keeps a Workload that could make Kueue evict from Kueue's scheduler, until the controller has looked."""

from contextlib import suppress

from muster.api import keys
from muster.cache import steering
from muster.classify.directory import Directory
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.parking import is_parked, may_be_parked, read_partial_job
from muster.model.workload import read_workload
from muster.quota.queues import read_cluster_queue
from muster_webhooks.draft import ANNOTATIONS, LABELS, Draft, lookup
from muster_webhooks.request import AdmissionRequest

_ACTIVE, _MARK = ("spec", "active"), (*LABELS, keys.PARKED)
_PAUSED = "this Workload was parked, and is now paused by you; set spec.active to true to resume it"
_PARKED = "this Workload could preempt others, so it is parked until it can start"


def review(request: AdmissionRequest, directory: Directory) -> list[str]:
    """A new Workload, or an update by which one comes to Kueue's queue, changes in it, or is paused."""
    draft, old = request.draft, request.old
    was_parked = bool(old and is_parked(old))
    if was_parked and draft.get(*_MARK) is None:  # let in by the controller, or paused by its user
        return []
    with suppress(InputError):  # what Muster cannot read is for Kueue to judge
        if not old and draft.get(*ANNOTATIONS, keys.KUEUE_SLICE_REPLACES):
            _gate_slice(draft, request.namespace, directory)
        elif draft.get(*_ACTIVE) is not False and _could_preempt(draft, request.namespace, directory):
            if was_parked:
                draft.put(_ACTIVE, False)
            elif not _park(draft):
                return keep_mark_true(request, directory)
            return [_PARKED] if old and lookup(old, _ACTIVE) is False else []
    return keep_mark_true(request, directory)


def keep_mark_true(request: AdmissionRequest, _: Directory) -> list[str]:
    """Takes the label off a Workload that is active or paused, or a pause would be taken for Muster's."""
    draft, old = request.draft, request.old
    if draft.get(*_MARK) is None:
        return []
    if draft.get(*_ACTIVE) is not False:
        draft.remove(_MARK)
    elif old and is_parked(old) and _asks_to_pause(request, old):
        draft.remove(_MARK)
        return [_PAUSED]
    return []


def keep_lowered(draft: Draft, old: Json) -> None:
    """Applying a Job's manifest again does not undo its partial admission, which Kueue would refuse.

    A size of the user's own ends it at once, or a further edit could pass for Muster's.
    """
    mark = (*ANNOTATIONS, keys.LOWERED)
    job = read_partial_job(old) if draft.kind == "Job.batch" and lookup(old, mark) else None
    if not (job and job.lowered) or (job.is_suspended and not draft.get(*mark)):
        return
    is_resized = draft.get("spec", "parallelism") not in (*job.lowered, job.parallelism)
    if is_resized and draft.get("spec", "suspend") and draft.get(*mark) == lookup(old, mark):
        draft.remove(mark)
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

    is_program = request.manager or request.submitter.user.startswith("system:")
    is_person = request.manager == "kubectl-patch" or not is_program
    return is_person and "ownerReferences" in old["metadata"] and stated(request.draft.obj) == stated(old)


def _gate_slice(draft: Draft, namespace: str, directory: Directory) -> None:
    """Once it has quota, a slice that grows its job cannot give that back, even if it has no room."""
    is_checked = directory.is_checked(namespace, draft.root["spec"].text("queueName"))
    if is_checked and draft.get(*_ACTIVE) is not False:
        draft.fill((*ANNOTATIONS, keys.KUEUE_ADMISSION_GATE), keys.SLICE_GATE)


def _could_preempt(draft: Draft, namespace: str, directory: Directory) -> bool:
    """It reads no podSet, since every Workload in the cluster comes here."""
    local_queue = draft.root["spec"].text("queueName")
    if local_queue and directory.lacks_queue(namespace, local_queue):  # it may come to preempt
        return directory.namespace_labels(namespace).get(keys.ENABLED_LABEL) == "true"
    if not directory.is_checked(namespace, local_queue):
        return False
    name = directory.get("LocalQueue", local_queue, namespace)["spec"].text("clusterQueue")
    queue = read_cluster_queue(directory.get("ClusterQueue", name))
    priority = draft.root["spec"].integer("priority", least=-(2**31))
    return queue.preempts_at(priority, directory.lowest_priority) and not all(
        "topologyName" in directory.get("ResourceFlavor", flavor)["spec"] for flavor in queue.flavors
    )


def _park(draft: Draft) -> bool:
    """Parks it, unless it has quota, has finished, or would lose something."""
    workload = read_workload(draft.obj)
    if workload.conditions.keys() & {"QuotaReserved", "Finished"} or not may_be_parked(draft.obj):
        return False
    for name, marks in steering.park(workload, 0).body["metadata"].items():
        for key, value in marks.items():
            draft.put(("metadata", name, key), value)
    draft.put(_ACTIVE, False)
    return True
