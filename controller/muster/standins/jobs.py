"""The Job controller. A pod that fails or is deleted is replaced at once, and no Job ever fails."""

from collections import defaultdict
from dataclasses import dataclass, field

from muster.model.fields import Json
from muster.standins.apiserver import ApiServer, Change
from muster.standins.clock import WorkQueue
from muster.standins.objects import (
    Key,
    conditions_with,
    controlled_by,
    controller_of,
    has_ended,
    is_terminating,
    is_true,
    labels_of,
    merged,
    status_of,
)

INDEX_LABEL = "batch.kubernetes.io/job-completion-index"


def parallelism_of(spec: Json) -> int:
    """How many pods a Job runs at first."""
    return min(int(spec.get("parallelism", 1)), completions_of(spec))


def completions_of(spec: Json) -> int:
    return int(spec.get("completions", spec.get("parallelism", 1)))


@dataclass(slots=True)
class _Progress:
    active: dict[Key, Json] = field(default_factory=dict)
    succeeded: set[str] = field(default_factory=set)
    """Indexes, or the uids of pods that have none."""


class JobController:
    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self._progress: dict[str, _Progress] = defaultdict(_Progress)
        self._queue = WorkQueue(api.clock, "job controller", self._sync)
        api.watch("Job", self._on_job)
        api.watch("Pod", self._on_pod)

    def _on_job(self, change: Change) -> None:
        old, new = change.old, change.new
        if old and not new:
            self._progress.pop(old["metadata"]["uid"], None)
        elif not (old and new and old["spec"] is new["spec"]):
            self._queue.add(change.key)

    def _on_pod(self, change: Change) -> None:
        pod = change.new or change.old
        if not pod or (owner := controller_of(pod)).get("kind") != "Job":
            return
        progress = self._progress[owner["uid"]]
        was_active = progress.active.pop(change.key, None) is not None
        if change.new and not (has_ended(pod) or is_terminating(pod)):
            progress.active[change.key] = pod
        elif status_of(pod).get("phase") == "Succeeded":
            progress.succeeded.add(_index_of(pod))
        if was_active != (change.key in progress.active) or has_ended(pod):
            self._queue.add((change.key[0], owner["name"]))

    def _sync(self, key: Key) -> None:
        job = self._api.get("Job", key)
        if job is None or is_true(job, "Complete"):
            return
        spec, progress = job["spec"], self._progress[job["metadata"]["uid"]]
        remaining = max(completions_of(spec) - len(progress.succeeded), 0)
        wanted = 0 if spec.get("suspend") else min(parallelism_of(spec), remaining)
        kept: set[str] = set()
        for pod_key, pod in sorted(progress.active.items(), key=lambda item: _progress_order(item[1])):
            if len(kept) == wanted or _index_of(pod) in kept or _index_of(pod) in progress.succeeded:
                self._api.delete("Pod", pod_key)
            else:
                kept.add(_index_of(pod))
        if len(kept) < wanted:
            indexes = map(str, range(completions_of(spec)))
            missing = [index for index in indexes if index not in kept and index not in progress.succeeded]
            for index in missing[: wanted - len(kept)]:
                self._api.create(pod_for(job, index))
        status: dict[str, object] = {"active": len(progress.active), "succeeded": len(progress.succeeded)}
        if not remaining:
            status["conditions"] = conditions_with(job, self._api.clock.now, Complete=(True, "Completed"))
        self._api.patch("Job", key, {"status": status})


def pod_for(job: Json, index: str) -> Json:
    """A new pod of the Job. The index counts only if the Job is Indexed."""
    template, name = job["spec"]["template"], job["metadata"]["name"]
    is_indexed = job["spec"].get("completionMode") == "Indexed"
    own = {
        "namespace": job["metadata"]["namespace"],
        "generateName": f"{name}-{index}-" if is_indexed else f"{name}-",
        "labels": {"batch.kubernetes.io/job-name": name, INDEX_LABEL: index if is_indexed else None},
        "ownerReferences": controlled_by(job),
        "finalizers": ["batch.kubernetes.io/job-tracking"],
    }
    metadata = merged(template.get("metadata"), own)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _index_of(pod: Json) -> str:
    return labels_of(pod).get(INDEX_LABEL) or str(pod["metadata"]["uid"])


def _progress_order(pod: Json) -> tuple[bool, bool, str]:
    """Of too many pods the controller keeps those that are bound, then running, then oldest."""
    is_running = status_of(pod).get("phase") == "Running"
    return "nodeName" not in pod["spec"], not is_running, pod["metadata"]["creationTimestamp"]
