"""The writes by which Muster steers Kueue. Each that is to be undone carries Muster's mark.

Kueue promises only what `spec.active` does. That it heeds an affinity which the job lacks, keeps a Workload
whose Job is lowered, and leaves a slice an admission gate which its job lacks, is allowed by its code;
`e2e/test_steering.py` holds each version to that.

Parking also needs Kueue to give no quota to a Workload that is created inactive, and to order one that is
active again by its creation and take back its count of waitForPodsReady.
"""

from collections.abc import Mapping
from dataclasses import replace

from muster.api import keys
from muster.cache import checks
from muster.cache.writes import Verb, Write
from muster.model.fields import Fields, Json
from muster.model.parking import Parking, PartialJob, affinity_skipping, has_slice_gate, read_parking
from muster.model.workload import Workload

Skipped = Mapping[str, frozenset[tuple[str, str]]]
"""By podSet, node labels. Kueue passes over the flavors that have any of them."""


def park(workload: Workload, now: float) -> Write:
    """Kueue takes its quota back at once, and stops its pods."""
    before, backoff = read_parking(workload.raw), Fields(workload.raw)["status"]["requeueState"]
    was_let_in = before.evictions == checks.evictions(workload)
    is_in_vain = was_let_in and checks.reservation_of(workload) != ""
    parking = Parking(
        at=int(now),
        tries=before.tries + is_in_vain if was_let_in and "Admitted" not in workload.conditions else 0,
        requeues=backoff.integer("count") or (before.requeues if was_let_in else 0),
        requeue_at=int(backoff.timestamp("requeueAt") or 0),
        declined=before.declined if was_let_in and "QuotaReserved" not in workload.conditions else 0,
    )
    marks = {"labels": {keys.PARKED: "true"}, "annotations": {keys.PARKING: parking.text()}}
    return _patch(workload, marks, {"active": False})


def unpark(workload: Workload, skipped: Skipped, tries: int) -> Write:
    """Lets it into Kueue's queue, at the place that it had."""
    parking = replace(
        read_parking(workload.raw), tries=tries, evictions=checks.evictions(workload), requeue_at=0
    )
    return _edit(workload, {keys.PARKING: parking.text()}, skipped, active=True)


def mark_declined(workload: Workload, digest: int) -> Write:
    """For one in Kueue's queue. The mark lasts until it has had quota."""
    parking = replace(read_parking(workload.raw), declined=digest, evictions=checks.evictions(workload))
    return _patch(workload, {"annotations": {keys.PARKING: parking.text()}}, {})


def release(workload: Workload, *, active: bool) -> Write:
    """Takes off all that Muster has put on. With quota, Kueue does not let it change the podSets."""
    return _edit(workload, {}, None if "QuotaReserved" in workload.conditions else {}, active=active)


def drop_label(workload: Workload) -> Write:
    """For one that its user has activated. With the label, a later pause would look like parking."""
    return _patch(workload, {"labels": {keys.PARKED: None}}, {})


def restore_requeues(workload: Workload) -> Write | None:
    """Gives Kueue back its count of timeouts under waitForPodsReady, once the Workload is active."""
    stored, count = (
        read_parking(workload.raw).requeues,
        Fields(workload.raw)["status"]["requeueState"].integer("count"),
    )
    return checks.status_write(workload, {"requeueState": {"count": stored}}) if stored > count else None


def lower(job: PartialJob, pods: int) -> Write:
    """For a suspended Job whose Workload has no quota. Kueue then gives that Workload the same count."""
    mark = f"{job.lowered[0] if job.lowered else job.parallelism} to {pods}"
    body = {"metadata": {"annotations": {keys.LOWERED: mark}}, "spec": _sized(job, pods)}
    return Write(Verb.PATCH, "Job", job.key, job.version, body)


def drop_reclaimable(workload: Workload) -> Write:
    """Kueue's webhook refuses a count below that of the reclaimable pods, and a lowered Job has none."""
    return checks.status_write(workload, {"reclaimablePods": None})


def restore(job: PartialJob) -> Write:
    """Gives a suspended Job its full size again, unless its user has set another since.

    Like Kueue, it gives no more than its completions. The rest would count as reclaimable, and be taken off.
    """
    spec = (
        _sized(job, _full_size(job, job.lowered[0]))
        if job.lowered and job.parallelism == job.lowered[1]
        else {}
    )
    body = {"metadata": {"annotations": {keys.LOWERED: None}}, "spec": spec}
    return Write(Verb.PATCH, "Job", job.key, job.version, body)


def suspend(job: PartialJob) -> Write:
    return Write(Verb.PATCH, "Job", job.key, job.version, {"spec": {"suspend": True}})


def resize(job: PartialJob, pods: int) -> Write:
    """Kueue's webhook allows it only once the Job is suspended."""
    return Write(Verb.PATCH, "Job", job.key, job.version, {"spec": _sized(job, pods)})


def _full_size(job: PartialJob, parallelism: int) -> int:
    return parallelism if job.completions_follow else min(parallelism, job.completions or parallelism)


def _sized(job: PartialJob, pods: int) -> Json:
    """Kueue refuses a Job whose completions are to follow its parallelism, and differ from it."""
    return dict.fromkeys(("parallelism", "completions") if job.completions_follow else ("parallelism",), pods)


def _patch(workload: Workload, metadata: Json, spec: Json) -> Write:
    body = {"metadata": metadata, "spec": spec}
    return Write(Verb.PATCH, "Workload", workload.key, checks.version_of(workload), body)


def _edit(workload: Workload, annotations: Json, skipped: Skipped | None, *, active: bool) -> Write:
    """Only an affinity is written, since the watch has dropped most of a template."""
    changes = {
        index: affinity_skipping(pod_set.template, wanted)
        for index, pod_set in enumerate(workload.pod_sets)
        if skipped is not None and (wanted := skipped.get(pod_set.name, frozenset())) != pod_set.skipped
    }
    if has_slice_gate(workload.raw):
        annotations = {**annotations, keys.KUEUE_ADMISSION_GATE: None}
    if not changes:
        metadata = {"labels": {keys.PARKED: None}, "annotations": {keys.PARKING: None, **annotations}}
        return _patch(workload, metadata, {"active": active})
    stored = Fields(workload.raw)["metadata"]
    fields: dict[str, object] = {
        "/metadata/labels": {key: value for key, value in stored["labels"].raw.items() if key != keys.PARKED},
        "/metadata/annotations": {
            key: value
            for key, value in {**stored["annotations"].raw, keys.PARKING: None, **annotations}.items()
            if value is not None
        },
        "/spec/active": active,
        **{f"/spec/podSets/{index}/template/spec/affinity": value for index, value in changes.items()},
    }
    return Write(Verb.SET_FIELDS, "Workload", workload.key, checks.version_of(workload), fields)
