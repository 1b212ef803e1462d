"""The stages of an uninstall that undo Muster's changes to Workloads and Jobs.

Kueue lets a Workload's podSets change only while it has no quota, and replaces one that has quota if its Job
is resized. So a Workload that has yet to start is parked first, and made active once it is as submitted.
"""

from collections.abc import Iterator
from dataclasses import replace

from muster.admin.decisions.findings import condition_of
from muster.admin.decisions.snapshot import ClusterObjects
from muster.admin.decisions.steps import RemovalStep
from muster.api import keys
from muster.cache import checks, steering
from muster.cache.writes import Verb, Write
from muster.gangs.groups import group_named_by
from muster.model.fields import Fields
from muster.model.parking import (
    PartialJob,
    has_slice_gate,
    is_parked,
    may_be_parked,
    read_parking,
    read_partial_job,
)
from muster.model.workload import Workload, read_workload

_STAYS_LOWERED = "running Jobs that keep a lowered parallelism"
_STILL_SKIPS = "running Workloads that would skip flavors if they were queued again"
_QUOTA_BACK = "Kueue has yet to take its quota back"


def park_steered(seen: ClusterObjects) -> Iterator[RemovalStep]:
    what = "park, to undo Muster's choice of flavors or pods"
    for workload, job in _workloads(seen):
        is_steered = _skips(workload) or bool(job and job.lowered)
        is_waiting = not (checks.is_admitted(workload) or checks.is_deactivated(workload))
        if is_steered and is_waiting and _can_lose_quota(workload) and may_be_parked(workload.raw):
            yield _step(workload, what, steering.park(workload, 0))


def restore_jobs(seen: ClusterObjects) -> Iterator[RemovalStep]:
    stopping = {job.uid for workload, job in _workloads(seen) if job and _is_losing_quota(workload)}
    for obj in (obj for obj in seen.all("Job") if keys.LOWERED in obj["metadata"]["annotations"]):
        job = read_partial_job(obj.raw)
        write, what, caution = steering.restore(job), f"remove the annotation {keys.LOWERED}", ""
        if write.body["spec"] and (job.is_suspended or job.uid in stopping):
            what = f"restore parallelism {write.body['spec']['parallelism']}"
        elif write.body["spec"]:  # Kueue refuses to resize it
            what += f", and leave parallelism {job.parallelism} of {write.body['spec']['parallelism']}"
            write = steering.restore(replace(job, lowered=None))
            caution = "" if any(condition_of(obj, end) for end in ("Complete", "Failed")) else _STAYS_LOWERED
        awaits = _QUOTA_BACK if job.uid in stopping else ""
        yield RemovalStep("Job", obj, what, write.patch, caution=caution, awaits=awaits)


def release_workloads(seen: ClusterObjects) -> Iterator[RemovalStep]:
    """In Kueue's order, since it gives quota to each as it comes."""
    for workload, job in sorted(_workloads(seen), key=lambda pair: (-pair[0].priority, pair[0].queued_at)):
        metadata = Fields(workload.raw)["metadata"]
        is_marked = keys.PARKED in metadata["labels"] or keys.PARKING in metadata["annotations"]
        if is_marked or has_slice_gate(workload.raw) or (_skips(workload) and not _has_quota(workload)):
            yield _release(workload, job)


def _release(workload: Workload, job: PartialJob | None) -> RemovalStep:
    parking, is_inactive = read_parking(workload.raw), checks.is_deactivated(workload)
    write = steering.release(workload, active=not checks.is_paused(workload))
    awaits = _QUOTA_BACK if _skips(workload) and _is_losing_quota(workload) else ""
    if is_parked(workload.raw) and not checks.is_over(workload):
        if job and job.is_suspended and job.pods != workload.pod_sets[0].spec_count:
            awaits = "Kueue has yet to give it its Job's size"
        if parking.requeues:  # which the annotation has to keep until Kueue can have them back
            write = steering.unpark(workload, {}, 0)
        return _step(workload, "make active", write, awaits=awaits)
    is_let_in = not is_inactive and parking.evictions == checks.evictions(workload)
    if is_let_in and (requeues := steering.restore_requeues(workload)):
        return _step(workload, "restore its count of requeues", requeues)
    runs_on = _skips(workload) and _has_quota(workload) and not (is_inactive or checks.is_over(workload))
    return _step(
        workload, "remove Muster's marks", write, awaits=awaits, caution=_STILL_SKIPS if runs_on else ""
    )


def _workloads(seen: ClusterObjects) -> Iterator[tuple[Workload, PartialJob | None]]:
    """Each with its Job, if that accepts fewer pods. Those of label groups are deleted as they are."""
    jobs = {job.uid: job for job in (read_partial_job(obj.raw) for obj in seen.all("Job"))}
    for obj in seen.all("Workload"):
        if not group_named_by(obj):
            workload = read_workload(obj.raw)
            yield workload, next((jobs[owner.uid] for owner in workload.owners if owner.uid in jobs), None)


def _skips(workload: Workload) -> bool:
    return any(pod_set.skipped for pod_set in workload.pod_sets)


def _has_quota(workload: Workload) -> bool:
    return "QuotaReserved" in workload.conditions


def _can_lose_quota(workload: Workload) -> bool:
    """Kueue takes none back from one that has finished, or has no job behind it."""
    return bool(workload.owners) and not checks.is_over(workload)


def _is_losing_quota(workload: Workload) -> bool:
    return checks.is_deactivated(workload) and _has_quota(workload) and _can_lose_quota(workload)


def _step(workload: Workload, what: str, write: Write, *, awaits: str = "", caution: str = "") -> RemovalStep:
    subresource = "status" if write.verb is Verb.PATCH_STATUS else ""
    return RemovalStep("Workload", Fields(workload.raw), what, write.patch, subresource, caution, awaits)
