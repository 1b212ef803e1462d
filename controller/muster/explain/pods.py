"""How the pods of an admitted Workload stand. It is Running only if all that are due do run."""

from collections import Counter
from collections.abc import Sequence

from muster.api import keys
from muster.explain.story import Chapter, JobState, sentence
from muster.model.fields import Fields
from muster.model.operators import JOB_INDEX
from muster.model.workload import Workload
from muster.offline.manifests import Item, Manifests
from muster.view.text import counted

_LOOP_SECONDS = 900.0
"""Kubernetes waits at most 6 minutes between two tries, so a loop has had a failure within this time."""
_LOGS = "See why its pods end: `kubectl describe pod` and `kubectl logs --previous`."


def tell_pods(chapter: Chapter, manifests: Manifests, workload: Workload, items: Sequence[Item]) -> JobState:
    """Adds what keeps pods from running."""
    pods, due = [item.root for item in items], sum(pod_set.remaining_count for pod_set in workload.pod_sets)
    live = [pod for pod in pods if _phase(pod) not in ("Succeeded", "Failed")]
    hindered = Counter(filter(None, map(_hindrance, live)))
    running = len(live) - hindered.total()
    if not pods and due:
        hindered[
            "not been created", "If no event says why, check that the job's own controller is running."
        ] = due
    for (problem, remedy), count in hindered.most_common(4):
        chapter.why.append(sentence(f"{counted(count, 'pod')} {'has' if count == 1 else 'have'} {problem}"))
        chapter.unblock += [remedy] if remedy else []
    if pods and len(live) < due:
        chapter.why.append(f"{len(live):,} of its {counted(due, 'pod')} exist and have not ended.")
    if loop := _restarts(live, manifests.now) or _replacements(manifests, workload, pods, due):
        chapter.why.append(loop)
        chapter.unblock.append(_LOGS)
        return JobState.FAILING
    if running and running >= due:
        return JobState.RUNNING
    if running:
        return JobState.PARTLY_RUNNING
    is_starting = not pods or any(not _has_started(pod) for pod in live)
    return JobState.STARTING if is_starting else JobState.ADMITTED


def _phase(pod: Fields) -> str:
    return pod["status"].text("phase", "Running")


def _has_started(pod: Fields) -> bool:
    return bool(pod["spec"].text("nodeName")) and _phase(pod) != "Pending"


def _containers(pod: Fields) -> list[Fields]:
    return pod["status"].each("initContainerStatuses") + pod["status"].each("containerStatuses")


def _restarts(live: Sequence[Fields], now: float) -> str:
    """Says so if the kubelet keeps restarting a container."""
    for pod in live:
        for container in _containers(pod):
            last, count = container["lastState"]["terminated"], container.integer("restartCount")
            is_recent = (last.timestamp("finishedAt") or 0.0) > now - _LOOP_SECONDS
            if container["state"]["waiting"].text("reason") == "CrashLoopBackOff" or (
                count > 1 and is_recent
            ):
                which = f"Container {container.text('name')} of pod {pod['metadata'].text('name')}"
                cause = f", last after {last.text('reason')}" if last.text("reason") else ""
                return f"{which} keeps ending, and has been restarted {counted(count, 'time')}{cause}."
    return ""


def _replacements(manifests: Manifests, workload: Workload, pods: Sequence[Fields], due: int) -> str:
    """Says so if pods fail again and again. A Job also counts those that have been deleted."""
    failed = [pod for pod in pods if _phase(pod) == "Failed"]
    jobs = [
        manifests.get("Job", o.name, workload.namespace)["status"] for o in workload.owners if o.kind == "Job"
    ]
    failures = max(len(failed), sum(job.integer("failed") for job in jobs))
    successes = max(
        sum(_phase(pod) == "Succeeded" for pod in pods), sum(j.integer("succeeded") for j in jobs)
    )

    def task(pod: Fields) -> tuple[str, ...]:
        owners = (owner.text("name") for owner in pod["metadata"].each("ownerReferences"))
        return *owners, pod["metadata"]["labels"].text(JOB_INDEX) or pod["metadata"].text("name")

    done = {task(pod) for pod in pods if _phase(pod) == "Succeeded"}
    again = {one for one, count in Counter(map(task, failed)).items() if count > 1} - done
    tries = pods if failures > max(due, successes) else [pod for pod in pods if task(pod) in again]
    times = [pod["metadata"].timestamp("creationTimestamp") for pod in tries]
    times += [one["state"]["terminated"].timestamp("finishedAt") for pod in tries for one in _containers(pod)]
    is_between_tries = failures > max(due, successes) and not pods
    if is_between_tries or max(filter(None, times), default=0.0) > manifests.now - _LOOP_SECONDS:
        return f"Its pods keep failing: {failures:,} have so far."
    return ""


def _hindrance(pod: Fields) -> tuple[str, str] | None:
    spec, status = pod["spec"], pod["status"]
    if "deletionTimestamp" in pod["metadata"]:
        return "been deleted, and yet to end", ""
    if gates := [gate.text("name") for gate in spec.each("schedulingGates")]:
        ours = {keys.GATE, keys.GROUP_GATE} & set(gates)
        remedy = (
            "Muster lifts its gate once it has room. If it stays, an administrator can run `muster doctor`."
        )
        return (
            f"the scheduling gate {', '.join(gates)}",
            remedy if ours else "Whoever set that gate must lift it.",
        )
    if not spec.text("nodeName"):
        said = next(
            (c.text("message") for c in status.each("conditions") if c.text("type") == "PodScheduled"), ""
        )
        remedy = "If a planned pod stays unschedulable, Muster repairs the plan or requeues the gang."
        return (f"been refused by kube-scheduler: {said}", remedy) if said else ("not been bound yet", "")
    reason = next(filter(None, (one["state"]["waiting"].text("reason") for one in _containers(pod))), "")
    remedy = "The rest is up to the kubelet: see `kubectl describe pod`."
    if _phase(pod) == "Running":
        return (f"a container that does not run ({reason})", remedy) if reason else None
    if _phase(pod) == "Unknown":
        return "a node that does not answer", ""
    return f"a node, but not started{f' ({reason})' if reason else ''}", remedy
