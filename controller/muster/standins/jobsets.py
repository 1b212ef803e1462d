"""The JobSet controller."""

from muster.model.fields import Json
from muster.standins.apiserver import ApiServer, Change
from muster.standins.clock import WorkQueue
from muster.standins.objects import (
    Key,
    conditions_with,
    controlled_by,
    controller_of,
    is_true,
    merged,
    status_of,
)

JOB_INDEX_LABEL = "jobset.sigs.k8s.io/job-index"


class JobSetController:
    """Makes the child Jobs, suspends and resumes them with their JobSet, and sums up their statuses."""

    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self._queue = WorkQueue(api.clock, "jobset controller", self._sync)
        api.watch("JobSet", lambda change: self._queue.add(change.key))
        api.watch("Job", self._on_job)

    def _on_job(self, change: Change) -> None:
        job = change.new or change.old
        if job and (owner := controller_of(job)).get("kind") == "JobSet":
            self._queue.add((change.key[0], owner["name"]))

    def _sync(self, key: Key) -> None:
        jobset = self._api.get("JobSet", key)
        if jobset is None or is_true(jobset, "Completed"):
            return
        statuses, is_complete = [], True
        for role in jobset["spec"]["replicatedJobs"]:
            jobs = [self._child(jobset, role, index) for index in range(role.get("replicas", 1))]
            running = [job for job in jobs if not is_true(job, "Complete")]
            active = sum(bool(status_of(job).get("active")) for job in running)
            statuses.append({"name": role["name"], "active": active, "succeeded": len(jobs) - len(running)})
            is_complete &= not running
        status: dict[str, object] = {"replicatedJobsStatus": statuses}
        if is_complete:
            now = self._api.clock.now
            status["conditions"] = conditions_with(jobset, now, Completed=(True, "AllJobsCompleted"))
        self._api.patch("JobSet", key, {"status": status})

    def _child(self, jobset: Json, role: Json, index: int) -> Json:
        """Brings one child Job into line. Resuming merges the template in, and so never removes a key."""
        namespace, parent = jobset["metadata"]["namespace"], jobset["metadata"]["name"]
        key, suspend = (namespace, f"{parent}-{role['name']}-{index}"), bool(jobset["spec"].get("suspend"))
        spec, job = role["template"]["spec"], self._api.get("Job", key)
        if job is None:
            labels = {
                "jobset.sigs.k8s.io/jobset-name": parent,
                "jobset.sigs.k8s.io/replicatedjob-name": role["name"],
                JOB_INDEX_LABEL: str(index),
            }
            own = {"suspend": suspend, "template": {"metadata": {"labels": labels}}}
            metadata = {"namespace": namespace, "name": key[1], "ownerReferences": controlled_by(jobset)}
            spec = merged({"completionMode": "Indexed", **spec}, own)
            job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
            return self._api.create(job) or job
        if job["spec"]["suspend"] == suspend:
            return job
        changes = {"suspend": True} if suspend else {"suspend": False, "template": spec["template"]}
        return self._api.patch("Job", key, {"spec": changes})
