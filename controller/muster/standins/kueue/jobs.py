"""Kueue's reconciler of Jobs and JobSets: makes their Workloads, and starts, stops and finishes them."""

from collections.abc import Mapping, Sequence
from typing import Any

from muster.api import keys
from muster.model.fields import Json
from muster.standins.apiserver import ApiServer, Change
from muster.standins.clock import WorkQueue
from muster.standins.jobs import INDEX_LABEL, completions_of, parallelism_of
from muster.standins.jobsets import JOB_INDEX_LABEL
from muster.standins.kueue import status
from muster.standins.objects import (
    EMPTY,
    Key,
    condition,
    conditions_with,
    controlled_by,
    controller_of,
    is_true,
    key_of,
    labels_of,
    merged,
    status_of,
)

MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
EQUAL_COMPLETIONS = "kueue.x-k8s.io/job-completions-equal-parallelism"

_KINDS = ("Job", "JobSet")


class _Clash(Exception):
    """Two sources give one key of a pod template different values."""


def workload_key(job: Json) -> Key:
    namespace, name = key_of(job)
    return namespace, f"{job['kind'].lower()}-{name}"


class JobReconciler:
    """Manages those that name a queue. They must be created suspended, as Kueue's webhook has them."""

    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self._deleted: dict[Key, Json] = {}
        """By job, its Workload if that has just been deleted. Kueue's finalizer would keep it that long."""
        self._queue: WorkQueue[tuple[str, Key]] = WorkQueue(api.clock, "kueue", self._reconcile)
        for kind in _KINDS:
            api.watch(kind, self._on_job)
        api.watch("Workload", self._on_workload)

    def _on_job(self, change: Change) -> None:
        if change.new and keys.KUEUE_QUEUE in labels_of(change.new):
            self._queue.add((change.kind, change.key))

    def _on_workload(self, change: Change) -> None:
        workload = change.new or change.old
        if workload and (owner := controller_of(workload)).get("kind") in _KINDS:
            key = change.key[0], owner["name"]
            if change.new is None:
                self._deleted[key] = workload
            self._queue.add((owner["kind"], key))

    def _reconcile(self, target: tuple[str, Key]) -> None:
        deleted = self._deleted.pop(target[1], None)
        if (job := self._api.get(*target)) is None:
            return
        workload, now = self._api.get("Workload", workload_key(job)), self._api.clock.now
        if is_true(job, "Complete") or is_true(job, "Completed"):
            if workload:
                self._finish(workload, "Succeeded")
        elif workload is None:
            if deleted and _is_started(job):
                self._stop(job, deleted)
            elif not _is_active(job):
                self._api.create(self._workload_for(job))
        elif is_true(workload, "Finished"):
            return
        elif not _is_equivalent(job, workload):
            self._follow(job, workload)
        elif (priority := self._priority_of(job)) != workload["spec"]["priority"]:
            self._api.patch("Workload", key_of(workload), {"spec": {"priority": priority}})
        elif (reclaimable := _reclaimable(job, workload)) != status_of(workload).get("reclaimablePods", []):
            if not _is_refused(workload, reclaimable):  # or else Kueue gets no further
                self._api.patch("Workload", key_of(workload), {"status": {"reclaimablePods": reclaimable}})
        elif is_true(workload, "Evicted"):
            self._stop(job, workload)
            if is_true(workload, "QuotaReserved") and not _is_active(job):
                released = status.released(workload, condition(workload, "Evicted")["reason"], now)
                self._api.patch("Workload", key_of(workload), {"status": released})
        elif is_true(workload, "Admitted"):
            if job["spec"].get("suspend"):
                self._start(job, workload)
        elif not job["spec"].get("suspend"):
            self._stop(job, workload)

    def _follow(self, job: Json, workload: Json) -> None:
        """One without quota is given the job's podSets, and stays as active as it was. Any other goes."""
        if job["spec"].get("suspend") and not is_true(workload, "QuotaReserved"):
            spec = {**self._workload_for(job)["spec"], "active": status.is_active(workload)}
            counts = {pod_set["name"]: pod_set["count"] for pod_set in spec["podSets"]}
            reclaimable = status_of(workload).get("reclaimablePods", ())
            # Kueue's webhook refuses any other.
            if all(entry["count"] <= counts[entry["name"]] for entry in reclaimable):
                self._api.replace({**workload, "spec": spec})
        else:
            self._stop(job, workload)
            self._api.delete("Workload", key_of(workload))

    def _priority_of(self, job: Json) -> int:
        name = labels_of(job).get(keys.KUEUE_PRIORITY_CLASS, "")
        named = self._api.get("WorkloadPriorityClass", ("", name))
        return int(named["value"] if named else _roles(job)[0][2]["template"]["spec"].get("priority", 0))

    def _workload_for(self, job: Json) -> Json:
        pod_sets = []
        for name, replicas, spec in _roles(job):
            ranks: dict[str, object] = {"podIndexLabel": INDEX_LABEL}
            if job["kind"] == "JobSet":
                ranks |= {"subGroupIndexLabel": JOB_INDEX_LABEL, "subGroupCount": replicas}
            count = replicas * parallelism_of(spec)
            pod_sets.append(
                {"name": name, "count": count, "template": spec["template"], "topologyRequest": ranks}
            )
        if least := _min_count(job):
            pod_sets[0]["minCount"] = least
        labels, (namespace, name) = labels_of(job), workload_key(job)
        spec = {
            "queueName": labels[keys.KUEUE_QUEUE],
            "priority": self._priority_of(job),
            "podSets": pod_sets,
        }
        if limit := labels.get(keys.KUEUE_MAX_EXECUTION):
            spec["maximumExecutionTimeSeconds"] = int(limit)
        metadata = {"namespace": namespace, "name": name, "ownerReferences": controlled_by(job)}
        return {"apiVersion": keys.KUEUE_API_VERSION, "kind": "Workload", "metadata": metadata, "spec": spec}

    def _start(self, job: Json, workload: Json) -> None:
        assignments = status_of(workload)["admission"]["podSetAssignments"]
        try:
            templates = [
                _updated(spec["template"], self._updates(workload, assignment))
                for (_, _, spec), assignment in zip(_roles(job), assignments, strict=True)
            ]
        except _Clash:
            self._finish(workload, "FailedToStart")
        else:
            self._set_templates(job, templates, assignments[0]["count"], suspend=False)

    def _updates(self, workload: Json, assignment: Json) -> list[Json]:
        """What the flavors, Kueue itself and the checks add. A check's updates count whatever its state."""
        name, updates = assignment["name"], list[Json]()
        for flavor_name in dict.fromkeys(assignment["flavors"].values()):
            flavor = (self._api.get("ResourceFlavor", ("", flavor_name)) or EMPTY).get("spec", EMPTY)
            updates.append(
                {"nodeSelector": flavor.get("nodeLabels"), "tolerations": flavor.get("tolerations")}
            )
        notes = {keys.KUEUE_WORKLOAD: workload["metadata"]["name"]}
        updates.append({"labels": {keys.KUEUE_PODSET: name}, "annotations": notes})
        for check in status.checks_of(workload):
            updates += [update for update in check.get("podSetUpdates") or () if update["name"] == name][:1]
        return updates

    def _stop(self, job: Json, workload: Json) -> None:
        """Suspends the job, and undoes what its start has changed."""
        if _is_started(job):
            templates = [
                _restored(spec["template"], pod_set["template"])
                for (_, _, spec), pod_set in zip(_roles(job), workload["spec"]["podSets"], strict=True)
            ]
            self._set_templates(job, templates, workload["spec"]["podSets"][0]["count"], suspend=True)

    def _set_templates(self, job: Json, templates: Sequence[Json], pods: int, *, suspend: bool) -> None:
        spec = {**job["spec"], "suspend": suspend}
        if _min_count(job):
            spec["parallelism"] = pods
            if job["metadata"]["annotations"].get(EQUAL_COMPLETIONS) == "true":
                spec["completions"] = pods
        if job["kind"] == "Job":
            spec["template"] = templates[0]
        else:
            spec["replicatedJobs"] = [
                {**role, "template": {"spec": {**role["template"]["spec"], "template": template}}}
                for role, template in zip(spec["replicatedJobs"], templates, strict=True)
            ]
        self._api.replace({**job, "spec": spec})

    def _finish(self, workload: Json, reason: str) -> None:
        if not is_true(workload, "Finished"):
            conditions = conditions_with(workload, self._api.clock.now, Finished=(True, reason))
            self._api.patch("Workload", key_of(workload), {"status": {"conditions": conditions}})


def _roles(job: Json) -> list[tuple[str, int, Json]]:
    """For each podSet its name, its number of Jobs and their spec."""
    if job["kind"] == "Job":
        return [("main", 1, job["spec"])]
    roles = job["spec"]["replicatedJobs"]
    return [(role["name"], role.get("replicas", 1), role["template"]["spec"]) for role in roles]


def _min_count(job: Json) -> int:
    return int((job["metadata"].get("annotations") or EMPTY).get(MIN_PARALLELISM, 0))


def _is_equivalent(job: Json, workload: Json) -> bool:
    """Compares the counts. Kueue compares containers too, which nothing here changes, but no affinity."""
    counts = [replicas * parallelism_of(spec) for _, replicas, spec in _roles(job)]
    is_as_asked = counts == [pod_set["count"] for pod_set in workload["spec"]["podSets"]]
    if not (_min_count(job) and (admission := status_of(workload).get("admission"))):
        return is_as_asked
    is_as_admitted = counts == [assignment["count"] for assignment in admission["podSetAssignments"]]
    return is_as_admitted or (is_as_asked and bool(job["spec"].get("suspend")))


def _is_started(job: Json) -> bool:
    """Whether it has what a start gives it. It keeps that if somebody else suspends it."""
    labels = (_roles(job)[0][2]["template"].get("metadata") or EMPTY).get("labels") or EMPTY
    return not job["spec"].get("suspend") or keys.KUEUE_PODSET in labels


def _is_active(job: Json) -> bool:
    """Terminating pods do not count, so quota comes free before their nodes do."""
    statuses = status_of(job).get("replicatedJobsStatus") or [status_of(job)]
    return any(entry.get("active") for entry in statuses)


def _reclaimable(job: Json, workload: Json) -> list[Json]:
    if job["kind"] == "Job":
        parallelism, succeeded = job["spec"].get("parallelism", 1), status_of(job).get("succeeded", 0)
        idle = parallelism - max(completions_of(job["spec"]) - succeeded, 0)
        counts = {
            "main": min(idle, workload["spec"]["podSets"][0]["count"]) if succeeded and parallelism > 1 else 0
        }
    else:
        done = {entry["name"]: entry["succeeded"] for entry in status_of(job).get("replicatedJobsStatus", ())}
        counts = {name: done.get(name, 0) * parallelism_of(spec) for name, _, spec in _roles(job)}
    return [{"name": name, "count": count} for name, count in counts.items() if count > 0]


def _is_refused(workload: Json, reclaimable: list[Json]) -> bool:
    """Kueue's webhook lets no count fall while there is quota."""
    counts = {entry["name"]: entry["count"] for entry in reclaimable}
    stored = status_of(workload).get("reclaimablePods", ()) if is_true(workload, "QuotaReserved") else ()
    return any(counts.get(entry["name"], 0) < entry["count"] for entry in stored)


def _restored(template: Json, kept: Json) -> Json:
    """Only what a start can change comes back from the Workload, so its affinity does not."""
    names = ("nodeSelector", "tolerations")
    spec = {name: part for name, part in template["spec"].items() if name not in names}
    return {**kept, "spec": spec | {name: kept["spec"][name] for name in names if name in kept["spec"]}}


def _updated(template: Json, updates: Sequence[Json]) -> Json:
    metadata, spec = template.get("metadata") or EMPTY, template["spec"]
    sources = [{**metadata, **spec}, *updates]
    tolerations = [toleration for source in sources for toleration in source.get("tolerations") or ()]
    changes = {
        "metadata": {name: _union(sources, name) for name in ("labels", "annotations")},
        "spec": {"nodeSelector": _union(sources, "nodeSelector"), "tolerations": tolerations or None},
    }
    result: Json = merged(template, changes)
    return result


def _union(sources: Sequence[Json], field: str) -> Mapping[str, Any] | None:
    union: dict[str, Any] = {}
    for source in sources:
        for key, value in (source.get(field) or EMPTY).items():
            if union.setdefault(key, value) != value:
                raise _Clash(key)
    return union or None
