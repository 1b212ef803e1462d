"""Stands in for Kueue's scheduler: the Workloads that it would be shown, and the quota that it would give."""

import math
from collections.abc import Iterator
from itertools import filterfalse

from muster.api import keys
from muster.api.placement import HoldReason
from muster.cache.cache import Cache
from muster.cache.checks import State, timestamp
from muster.core.events import Changed
from muster.model.fields import Fields, Json
from muster.model.parking import MIN_PARALLELISM, is_parked
from muster.model.workload import Workload, read_workload
from muster.offline.drafts import PendingWorkload
from muster.offline.kueue import CHECK, amended
from muster.quota.assignments import FlavorAssigner, FlavorAssignment
from muster.quota.flavors import QuotaFit, QuotaMode, flavor_rank
from muster.quota.usage import Quota
from muster.workload import lifecycle
from muster.workload.gangs import PODS_LAG_SECONDS
from muster.workload.info import WorkloadInfo
from muster.workload.parking import could_preempt
from muster.workload.refresh import refresh
from muster.workload.state import ClusterState


def workload_of(draft: PendingWorkload, name: str, state: ClusterState) -> Workload:
    """As Kueue's queue would have it: active, with no delay, and with no flavor ruled out."""
    workload = draft.workload
    assert workload is not None
    root = Fields(workload.raw if workload.raw.get("kind") == "Workload" else None)
    spec: dict[str, object] = {"active": True, "priority": workload.priority, "queueName": draft.local_queue}
    if not root and math.isfinite(workload.seconds_allowed):
        spec["maximumExecutionTimeSeconds"] = int(workload.seconds_allowed)
    has_waited = draft.local_queue or workload.conditions.keys() & {"QuotaReserved", "Evicted"}
    stored = root["metadata"]
    metadata: dict[str, object] = {
        "namespace": workload.namespace,
        "name": name,
        "creationTimestamp": timestamp((has_waited and workload.created) or state.now),
        "labels": {key: value for key, value in stored["labels"].raw.items() if key != keys.PARKED},
        "annotations": {
            key: value for key, value in stored["annotations"].raw.items() if key != keys.PARKING
        },
    }
    if not root and any(pod_set.min_count for pod_set in workload.pod_sets):
        metadata["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": "Job", "name": name}]
    stated = [] if workload.cluster_queue else root["status"].each("conditions")
    status = {
        "admission": None,
        "admissionChecks": _check_states(draft, workload, state.cache),
        "conditions": [condition.raw for condition in stated if condition.text("type") == "Evicted"]
        + [condition.raw for condition in stated if condition.text("reason") == "OnHold"],
        "requeueState": None,
    }
    body = {**root.raw, "apiVersion": keys.KUEUE_API_VERSION, "kind": "Workload"}
    spec["podSets"] = _pod_sets(draft, workload, root)
    return read_workload(amended(body, metadata=metadata, spec=spec, status=status))


def jobs_of(workload: Workload) -> Iterator[Changed]:
    """The Job that Muster could lower for it, as it is before that."""
    first = workload.pod_sets[0]
    for owner in (owner for owner in workload.owners if owner.kind == "Job" and first.min_count):
        metadata = {
            "name": owner.name,
            "uid": owner.uid,
            "annotations": {MIN_PARALLELISM: str(first.min_count)},
        }
        job = {
            "metadata": {"namespace": workload.namespace, **metadata},
            "spec": {"parallelism": first.spec_count, "suspend": True},
        }
        yield Changed("Job", (workload.namespace, owner.name), job)


def parked(workload: Workload) -> Json:
    labels = {**Fields(workload.raw)["metadata"]["labels"].raw, keys.PARKED: "true"}
    return amended(workload.raw, metadata={"labels": labels}, spec={"active": False})


def with_quota(workload: Workload, admission: Json, now: float, number: int) -> Json:
    """The Workload with its `number`th reservation."""
    since = timestamp(now - PODS_LAG_SECONDS)
    status = {
        "admission": admission,
        "conditions": [{"type": "QuotaReserved", "status": "True", "lastTransitionTime": since}],
        "schedulingStats": {"evictions": [{"count": number}]},
    }
    return amended(workload.raw, status=status)


def admission_of(workload: Workload, queue: str, assignment: FlavorAssignment) -> Json:
    entries = [
        {"name": pod_set.name, "flavors": dict(flavors), "count": pod_set.count}
        for pod_set, flavors in zip(assignment.given_to(workload).pod_sets, assignment.flavors, strict=True)
    ]
    return {"clusterQueue": queue, "podSetAssignments": entries}


def first_assignment(
    state: ClusterState, draft: PendingWorkload, workload: Workload, quota: Quota
) -> FlavorAssignment | None:
    """The quota that it gets before Muster has looked at it. None if Muster is to look first."""
    info = refresh(state, read_workload(parked(workload)), None).info
    queue = state.cache.queues.queues[info.queue]
    counts = [pod_set.wanted_count for pod_set in workload.pod_sets]
    assignments = FlavorAssigner(workload, queue, state.cache.catalog).assignments(counts)
    if not state.may_park(info):
        return assignments[0]
    if (draft.workload and is_parked(draft.workload.raw)) or could_preempt(state, info):
        return None
    if not lifecycle.decide(state, info).info.is_nominee:
        return None
    ranks = {
        found: flavor_rank(queue, QuotaFit(QuotaMode.FIT, quota.borrowing_level(queue, found.usage)))
        for found in assignments
        if quota.fits(queue.name, found.usage)
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def nominated_assignment(info: WorkloadInfo) -> FlavorAssignment | None:
    """The other quota that the core has found for it, unless something must leave first."""
    nomination = info.wait.attempt.remedy.nomination if info.wait else None
    if not (nomination and nomination.assignment) or nomination.by_kueue:
        return None
    if info.hold and info.hold.reason is not HoldReason.NOMINATED:
        return None
    return (
        None if info.assignment and info.assignment.is_like(nomination.assignment) else nomination.assignment
    )


def gives_way(info: WorkloadInfo) -> bool:
    """Whether the core parks it for another Workload's sake, and not for lack of room."""
    return bool(info.reservation and not info.wait and info.verdict and info.verdict.state is State.PENDING)


def _pod_sets(draft: PendingWorkload, workload: Workload, root: Fields) -> list[Json]:
    if stored := root["spec"].each("podSets"):
        pairs = zip(stored, workload.pod_sets, strict=True)
        return [{**entry.raw, "template": pod_set.template.raw} for entry, pod_set in pairs]
    sizes = {pod_set.name: len(pod_set.shapes) for pod_set in draft.gang.pod_sets}
    return [
        {
            "name": pod_set.name,
            "count": sizes[pod_set.name],
            "minCount": pod_set.min_count,
            "template": pod_set.template.raw,
            "topologyRequest": pod_set.request.raw if pod_set.request else None,
        }
        for pod_set in workload.pod_sets
    ]


def _check_states(draft: PendingWorkload, workload: Workload, cache: Cache) -> list[Json]:
    """Muster's is Pending, and all others are Ready."""
    local = cache.catalog.get("LocalQueue", draft.local_queue, workload.namespace) or Fields(None)
    queue = cache.queues.queues.get(workload.cluster_queue or local["spec"].text("clusterQueue"))
    entries: list[Json] = [{"name": draft.check or CHECK, "state": State.PENDING.value}]
    for name in filterfalse(cache.is_ours, workload.checks or (queue.checks if queue else ())):
        updates = workload.checks.get(name, Fields(None)).raw.get("podSetUpdates")
        entries.append({"name": name, "state": State.READY.value, "podSetUpdates": updates})
    return entries
