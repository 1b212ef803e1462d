"""Stands in for Kueue: what it would have written on the Workloads in the files."""

from dataclasses import replace

from muster.api import keys
from muster.cache.checks import State, is_leaving
from muster.model.fields import Fields, Json
from muster.model.parking import MIN_PARALLELISM, read_partial_job
from muster.model.workload import Workload, WorkloadPodSet, is_marked, read_workload
from muster.offline import queues
from muster.offline.manifests import Manifests, has_version
from muster.quota.assignments import has_topology
from muster.quota.queues import ClusterQueue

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
        admission = {"clusterQueue": queue.name if queue else "", **root["status"]["admission"].raw}
        conditions = [{"type": name, "status": "True"} for name in ("QuotaReserved", "Admitted")]
        conditions += [dict(condition.raw) for condition in workload.conditions.values()]
        jobs = [manifests.get(owner.kind, owner.name, workload.namespace) for owner in workload.owners]
        marks = {
            key: "true" for key in (keys.MOVABLE, keys.DO_NOT_EVICT) for job in jobs if is_marked(job, key)
        }
        metadata = {"annotations": {**root["metadata"]["annotations"].raw, **marks}}
        body = amended(body, metadata=metadata, status={"admission": admission, "conditions": conditions})
    return read_workload(body)


def set_aside(workload: Workload) -> Json:
    """Without quota, and such that the core does not nominate it. It keeps any nodes held for it."""
    stated = (
        [] if "QuotaReserved" in workload.conditions else Fields(workload.raw)["status"].each("conditions")
    )
    conditions = [*(condition.raw for condition in stated), {"type": "DeactivationTarget", "status": "True"}]
    return amended(workload.raw, status={"conditions": conditions})


def as_queued(manifests: Manifests, workload: Workload) -> Workload:
    """A Workload with the full size of its Job, and without an admission that it is about to lose."""
    body, root = workload.raw, Fields(workload.raw)
    if workload.cluster_queue and is_leaving(workload):
        body = amended(body, status={"admission": None, "conditions": []})
    for job in (manifests.get("Job", owner.name, workload.namespace) for owner in workload.owners):
        partial = read_partial_job(job.raw) if keys.LOWERED in job["metadata"]["annotations"] else None
        if partial and partial.lowered and partial.parallelism == partial.lowered[1]:
            full = partial.lowered[0]
            if not partial.completions_follow:
                full = min(full, job["spec"].integer("completions", full))
            body = amended(body, spec={"podSets": [{**root["spec"].each("podSets")[0].raw, "count": full}]})
    return workload if body is workload.raw else read_workload(body)


def pod_set_in(
    manifests: Manifests, queue: ClusterQueue, job: Fields, pod_set: WorkloadPodSet
) -> WorkloadPodSet:
    """A job's podSet with what narrows Kueue's choice: its least count, and whether it needs a Topology."""
    notes, own = pod_set.template["metadata"]["annotations"], job["metadata"]["annotations"]
    asked = {ours: notes.text(theirs) for theirs, ours in keys.FROM_KUEUE_TOPOLOGY.items() if theirs in notes}
    if asked and any(has_topology(flavor, manifests.cache.catalog) for flavor in queue.flavors):
        request = {"unconstrained": True, "podSetGroupName": asked.get(keys.PODSET_GROUP)}
        pod_set = replace(pod_set, request=Fields(request))
    if job.text("kind") != "Job" or MIN_PARALLELISM not in own:
        return pod_set
    text = own.text(MIN_PARALLELISM)
    if not (text.isascii() and text.isdigit() and len(text) < 10 and 0 < int(text) < pod_set.count):
        problem = f"expected a whole number above 0 and below its {pod_set.count} pods, found {text[:60]!r}"
        raise own.error(MIN_PARALLELISM, problem)
    return replace(pod_set, min_count=int(text))


def amended(obj: Json, **sections: Json) -> Json:
    """The object with these fields set in each of these sections."""
    return {**obj, **{name: {**Fields(obj)[name].raw, **fields} for name, fields in sections.items()}}
