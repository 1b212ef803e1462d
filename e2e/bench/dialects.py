"""A Job or JobSet that is written for Kueue, as Volcano and KAI want the same gang."""

from copy import deepcopy

from e2e.cluster.api import Json

PREFERRED, REQUIRED = (f"kueue.x-k8s.io/podset-{kind}-topology" for kind in ("preferred", "required"))


def for_volcano(job: Json, queue: str) -> Json:
    """Volcano's own Job, with what its webhook would fill in. A job can name no level but the rack."""
    tasks = [
        {"name": name, "replicas": spec["parallelism"], "minAvailable": spec["parallelism"], "maxRetry": 3}
        | {"template": spec["template"]}
        for name, spec in _roles(job).items()
    ]
    spec = {"schedulerName": "volcano", "queue": queue, "maxRetry": 3, "tasks": tasks}
    spec["minAvailable"] = sum(task["replicas"] for task in tasks)
    if priority := tasks[0]["template"]["spec"].get("priorityClassName"):
        spec["priorityClassName"] = priority
    if REQUIRED in (wishes := _wishes(job)):
        spec["networkTopology"] = {"mode": "hard", "highestTierAllowed": 1}
    elif PREFERRED in wishes:
        # This tries each rack, then each block, then the cluster. With `soft`, nothing steers the first pod.
        spec["networkTopology"] = {"mode": "hard", "highestTierAllowed": 3}
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": job["metadata"],
        "spec": spec,
    }


def for_kai(job: Json, queue: str) -> Json:
    """The Topology has the queue's name. A JobSet is a gang as it is, and a Job has to say so."""
    job = deepcopy(job)
    for spec in _roles(job).values():
        spec["template"]["spec"]["schedulerName"] = "kai-scheduler"
    job["metadata"]["labels"]["kai.scheduler/queue"] = queue
    annotations = job["metadata"].setdefault("annotations", {})
    if job["kind"] == "Job":
        annotations["kai.scheduler/batch-min-member"] = str(job["spec"]["parallelism"])
    for key, kind in ((PREFERRED, "preferred"), (REQUIRED, "required")):
        if level := _wishes(job).get(key):
            annotations |= {
                "kai.scheduler/topology": queue,
                f"kai.scheduler/topology-{kind}-placement": level,
            }
    return job


def _roles(job: Json) -> dict[str, Json]:
    """The JobSpecs by name. Each role of a JobSet has one replica."""
    if job["kind"] == "Job":
        return {"main": job["spec"]}
    return {role["name"]: role["template"]["spec"] for role in job["spec"]["replicatedJobs"]}


def _wishes(job: Json) -> dict[str, str]:
    first, *_ = _roles(job).values()
    return dict(first["template"]["metadata"].get("annotations", {}))
