"""Stands in for Kueue: the status that it would give a Workload in the files, quota aside."""

import math
from collections.abc import Sequence

from muster.api import keys
from muster.cache.checks import State, timestamp
from muster.model.fields import Fields, Json
from muster.model.gang import Gang
from muster.model.workload import Workload, is_marked, read_workload
from muster.offline import queues
from muster.offline.manifests import Manifests, has_version
from muster.workload.gangs import PODS_LAG_SECONDS

CHECK = "(muster)"
"""Muster's check, for a Workload whose queue has none in the files."""


def is_running(manifests: Manifests, workload: Workload) -> bool:
    """Whether it is admitted. One that was written by hand need not say so, if pods of it run."""
    if "Admitted" in workload.conditions:
        return True
    if has_version(workload.raw) or "Evicted" in workload.conditions:
        return False
    pods = manifests.cache.cluster.node_pods.of_workload(*workload.key)
    return any(not (pod.terminating or pod.booked) for pod in pods)


def completed(manifests: Manifests, workload: Workload) -> Workload:
    """One that was written by hand gets Muster's check and, if it runs, its queue and its job's marks."""
    if has_version(workload.raw):
        return workload
    root, runs = Fields(workload.raw), is_running(manifests, workload)
    checks = [check.raw for check in workload.checks.values()]
    if not checks or not all(map(manifests.cache.controller_of, workload.checks)):
        checks.append({"name": CHECK, "state": (State.READY if runs else State.PENDING).value})
    body = amended(workload.raw, status={"admissionChecks": checks})
    if runs:
        queue = queues.cluster_queue(manifests, workload.namespace, root["spec"].text("queueName"))
        admission = {"clusterQueue": queue["metadata"].text("name"), **root["status"]["admission"].raw}
        conditions = [{"type": name, "status": "True"} for name in ("QuotaReserved", "Admitted")]
        conditions += [dict(condition.raw) for condition in workload.conditions.values()]
        jobs = [manifests.get(owner.kind, owner.name, workload.namespace) for owner in workload.owners]
        marks = {
            key: "true" for key in (keys.MOVABLE, keys.DO_NOT_EVICT) for job in jobs if is_marked(job, key)
        }
        metadata = {"annotations": {**root["metadata"]["annotations"].raw, **marks}}
        body = amended(body, metadata=metadata, status={"admission": admission, "conditions": conditions})
    return read_workload(body)


def without_quota(workload: Workload) -> Json:
    return amended(workload.raw, status={"conditions": []})


def with_quota(workload: Workload, gang: Gang, checks: Sequence[str], now: float, number: int) -> Json:
    """The Workload for this gang, with its `number`th reservation. Only the first of `checks` is Pending."""
    root = Fields(workload.raw if workload.raw.get("kind") == "Workload" else None)
    sizes = {pod_set.name: len(pod_set.shapes) for pod_set in gang.pod_sets}
    pod_sets = root["spec"].raw.get("podSets") or [
        {"name": pod_set.name, "count": sizes[pod_set.name], "template": pod_set.template.raw}
        for pod_set in workload.pod_sets
    ]
    spec = {"podSets": pod_sets, "priority": workload.priority}
    if not root and math.isfinite(workload.seconds_allowed):
        spec["maximumExecutionTimeSeconds"] = int(workload.seconds_allowed)
    has_waited = workload.created and workload.conditions.keys() & {"QuotaReserved", "Evicted"}
    created = timestamp(workload.created if has_waited else now)
    entries: list[Json] = [{"name": checks[0], "state": State.PENDING.value}]
    for name in checks[1:]:
        updates = workload.checks.get(name, Fields(None)).raw.get("podSetUpdates")
        entries.append({"name": name, "state": State.READY.value, "podSetUpdates": updates})
    since = timestamp(now - PODS_LAG_SECONDS)  # so that no pod is waited for
    return amended(
        {**root.raw, "apiVersion": keys.KUEUE_API_VERSION, "kind": "Workload"},
        metadata={"namespace": gang.namespace, "name": gang.name, "creationTimestamp": created},
        spec=spec,
        status={
            "admission": {**root["status"]["admission"].raw, "clusterQueue": workload.cluster_queue},
            "admissionChecks": entries,
            "conditions": [{"type": "QuotaReserved", "status": "True", "lastTransitionTime": since}],
            "schedulingStats": {"evictions": [{"count": number}]},
        },
    )


def amended(obj: Json, **sections: Json) -> Json:
    """The object with these fields set in each of these sections."""
    return {**obj, **{name: {**Fields(obj)[name].raw, **fields} for name, fields in sections.items()}}
