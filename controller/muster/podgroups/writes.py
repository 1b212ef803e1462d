"""The writes that Kueue's job reconciler makes for a job, made here for a group's Workload and pods."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from muster.api import keys
from muster.cache.checks import status_write, timestamp, version_of
from muster.cache.writes import Verb, Write
from muster.model.catalog import Catalog
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.workload import Workload, WorkloadPodSet
from muster.podgroups.manifests import RANK_LABEL, references
from muster.podgroups.minimum import Incomplete
from muster.podgroups.pods import GroupPod
from muster.podgroups.topology import updates_for

_REQUEUED_AT_ONCE = ("Preempted", "NodeFailures")
_DEACTIVATED = "Deactivated"


def start(pod: GroupPod, workload: Workload, pod_set: WorkloadPodSet, rank: int, catalog: Catalog) -> Write:
    """Gives the pod what its flavors and checks ask for, and lifts the group's gate."""
    spec = pod.root["spec"]
    selector = dict(spec.labels("nodeSelector"))
    tolerations = [toleration.raw for toleration in spec.each("tolerations")]
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    for update in (*_updates(workload, pod_set, catalog), *updates_for(pod.root, pod_set, rank)):
        for key, value in update.labels("nodeSelector").items():
            if selector.setdefault(key, value) != value:
                raise InputError(f"pod {pod.key[1]} selects {key}={selector[key]}, but was given {value}")
        tolerations += [
            toleration.raw for toleration in update.each("tolerations") if toleration.raw not in tolerations
        ]
        labels |= update.labels("labels")
        annotations |= update.labels("annotations")
    metadata = {
        "labels": labels | {keys.KUEUE_PODSET: pod_set.name, RANK_LABEL: str(rank)},
        "annotations": annotations | {keys.KUEUE_WORKLOAD: workload.name},
    }
    changes = {"nodeSelector": selector or None, "tolerations": tolerations or None, **_ungated(pod)}
    return Write(Verb.PATCH, "Pod", pod.key, pod.version, {"metadata": metadata, "spec": changes})


def let_go(pod: GroupPod) -> Write:
    return Write(Verb.PATCH, "Pod", pod.key, pod.version, {"spec": _ungated(pod)})


def stop(pod: GroupPod) -> Write:
    return Write(Verb.DELETE, "Pod", pod.key, pod.version)


def delete(workload: Workload) -> Write:
    return Write(Verb.DELETE, "Workload", (workload.namespace, workload.name), version_of(workload))


def set_owners(workload: Workload, pods: Sequence[GroupPod]) -> Write:
    body = {"metadata": {"ownerReferences": references(pod.as_owner for pod in pods)}}
    return Write(Verb.PATCH, "Workload", (workload.namespace, workload.name), version_of(workload), body)


def give_back(workload: Workload, counts: Mapping[str, int]) -> Write:
    """Ends the quota and the bookings of that many more pods of each podSet."""
    totals = {
        pod_set.name: pod_set.count - pod_set.remaining_count + counts.get(pod_set.name, 0)
        for pod_set in workload.pod_sets
    }
    entries = [{"name": name, "count": count} for name, count in totals.items() if count]
    return status_write(workload, {"reclaimablePods": entries})


def mark_begun(workload: Workload, now: float) -> Write:
    """Kueue takes this as it takes no such condition at all."""
    return _with_conditions(workload, now, [("PodsReady", False, "WaitForStart", "Its pods have been bound")])


def mark_ready(workload: Workload, now: float) -> Write:
    """Without this, a Kueue with waitForPodsReady would evict it."""
    return _with_conditions(workload, now, [("PodsReady", True, "Started", "All of its pods are ready")])


def finish(workload: Workload, pods: Sequence[GroupPod], now: float) -> Write:
    succeeded = sum(pod.phase == "Succeeded" for pod in pods)
    deciding = [pod for pod in pods if not pod.parents] or pods  # a driver answers for its executors
    reason = "Succeeded" if deciding and all(pod.phase == "Succeeded" for pod in deciding) else "Failed"
    return _with_conditions(workload, now, [("Finished", True, reason, f"Pods succeeded: {succeeded}")])


def clear_admission(workload: Workload, now: float) -> Write:
    """For an evicted Workload with no started pod. Kueue requeues it by the reason that is left here."""
    evicted = workload.conditions["Evicted"]
    reason, message = evicted.text("reason"), evicted.text("message")
    reason = _DEACTIVATED if reason.startswith(_DEACTIVATED) else reason
    conditions = [("QuotaReserved", False, "Pending", message)]
    conditions += [("Requeued", reason in _REQUEUED_AT_ONCE, reason, message)]
    if "Admitted" in workload.conditions:
        conditions += [("Admitted", False, "NoReservation", "The workload has no reservation")]
    return _with_conditions(workload, now, conditions, admission=None)


def _updates(workload: Workload, pod_set: WorkloadPodSet, catalog: Catalog) -> Iterator[Fields]:
    # The plan counted on the template's tolerations, which a pod that came later may lack.
    yield Fields({"tolerations": pod_set.template["spec"].raw.get("tolerations")})
    for name in pod_set.flavors:
        flavor = catalog.get("ResourceFlavor", name)
        if flavor is None:
            raise Incomplete(f"the ResourceFlavor {name} does not exist")
        spec = flavor["spec"].raw
        yield Fields({"nodeSelector": spec.get("nodeLabels"), "tolerations": spec.get("tolerations")})
    for check in workload.checks.values():
        yield from [update for update in check.each("podSetUpdates") if update.text("name") == pod_set.name][
            :1
        ]


def _ungated(pod: GroupPod) -> Json:
    gates = [gate.raw for gate in pod.root["spec"].each("schedulingGates")]
    return {"schedulingGates": [gate for gate in gates if gate["name"] != keys.GROUP_GATE] or None}


def _with_conditions(
    workload: Workload, now: float, changes: Sequence[tuple[str, bool, str, str]], **status: Any
) -> Write:
    root = Fields(workload.raw)
    conditions = {condition.text("type"): condition.raw for condition in root["status"].each("conditions")}
    for kind, holds, reason, message in changes:
        conditions[kind] = {
            "type": kind,
            "status": str(holds),
            "reason": reason,
            "message": message,
            "observedGeneration": root["metadata"].integer("generation"),
            "lastTransitionTime": timestamp(now),
        }
    return status_write(workload, {"conditions": list(conditions.values()), **status})
