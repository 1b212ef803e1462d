"""The Workloads that Muster makes for a group: one for its minimum, and one for each extra pod."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from muster.api import keys
from muster.cache.writes import Verb, Write
from muster.classify.groups import check_size, dns_label
from muster.model.catalog import Catalog
from muster.model.fields import Fields, Json
from muster.model.workload import Owner, Workload
from muster.podgroups.minimum import GroupRole, Incomplete, role_of
from muster.podgroups.pods import GroupPod
from muster.podgroups.topology import request_of

PRIORITY_CLASS = "WorkloadPriorityClass"
RANK_LABEL = "kueue.x-k8s.io/pod-group-pod-index"


def minimum_name(group: str) -> str:
    return f"group-{group}"


def extra_name(pod: GroupPod) -> str:
    return f"extra-{dns_label(pod.key[1])}-{hashlib.sha256(pod.uid.encode()).hexdigest()[:5]}"


def queue_of(workload: Workload) -> str:
    return Fields(workload.raw)["spec"].text("queueName")


def references(owners: Iterable[Owner]) -> list[Json]:
    return [{"apiVersion": o.api_version, "kind": o.kind, "name": o.name, "uid": o.uid} for o in owners]


def create_minimum(roles: Sequence[GroupRole], catalog: Catalog) -> Write:
    """It has the lowest priority and the shortest time limit of its pods, so joining gains a pod nothing."""
    pods = [pod for role in roles for pod in role.pods]
    templates = json.dumps([role.template for role in roles])
    check_size(sum(role.count for role in roles), max(len(pod.key[1]) for pod in pods), len(templates))
    spec = {"queueName": pods[0].queue, **_lowest(_priority(pod, catalog) for pod in pods), **_limit(pods)}
    return _create(minimum_name(pods[0].group), roles, spec, [pod.as_owner for pod in pods])


def create_extra(pod: GroupPod, minimum: Workload | None, catalog: Catalog) -> Write:
    """An executor runs on its driver's terms. Other pods keep their own, but never outrank the minimum."""
    queue, owners = pod.queue, [pod.as_owner]
    if minimum is None:
        priority = _priority(pod, catalog)
    else:
        priority = {k: v for k, v in minimum.raw["spec"].items() if k in ("priority", "priorityClassRef")}
        if is_child(pod, minimum):
            queue = queue_of(minimum)
        else:
            priority = _lowest([_priority(pod, catalog), priority])
        owners.append(Owner(keys.KUEUE_API_VERSION, "Workload", minimum.name, minimum.uid))
    return _create(
        extra_name(pod), [role_of([pod])], {"queueName": queue, **priority, **_limit([pod])}, owners
    )


def is_child(pod: GroupPod, minimum: Workload) -> bool:
    return bool(pod.parents) and any(owner.uid in pod.parents for owner in minimum.owners)


def _create(name: str, roles: Sequence[GroupRole], spec: Json, owners: Sequence[Owner]) -> Write:
    first = next(pod for role in roles for pod in role.pods)
    namespace = first.key[0]
    pod_sets = [
        {
            "name": role.name,
            "count": role.count,
            "template": role.template,
            "topologyRequest": {"podIndexLabel": RANK_LABEL, **request_of(role.pods, role.count)},
        }
        for role in roles
    ]
    marks = first.root["metadata"].labels("labels")
    body = {
        "apiVersion": keys.KUEUE_API_VERSION,
        "kind": "Workload",
        "metadata": {
            "namespace": namespace,
            "name": name,
            "labels": {key: marks[key] for key in (keys.MEMBER_OF, keys.CLASS_LABEL) if key in marks},
            "ownerReferences": references(owners),
        },
        "spec": {**spec, "podSets": pod_sets},
    }
    return Write(Verb.CREATE, "Workload", (namespace, name), "", body)


def _priority(pod: GroupPod, catalog: Catalog) -> dict[str, Any]:
    """As Kueue has it: the WorkloadPriorityClass, or else the pod's own priority."""
    spec = pod.root["spec"]
    if name := pod.root["metadata"]["labels"].text(keys.KUEUE_PRIORITY_CLASS):
        found = catalog.get(PRIORITY_CLASS, name)
        if found is None:
            raise Incomplete(f"the {PRIORITY_CLASS} {name} does not exist")
        reference = {"group": "kueue.x-k8s.io", "kind": PRIORITY_CLASS, "name": name}
        return {"priority": found.integer("value", least=-(2**31)), "priorityClassRef": reference}
    reference = {
        "group": "scheduling.k8s.io",
        "kind": "PriorityClass",
        "name": spec.text("priorityClassName"),
    }
    priority = {"priority": spec.integer("priority", least=-(2**31))}
    return {**priority, "priorityClassRef": reference} if reference["name"] else priority


def _lowest(priorities: Iterable[dict[str, Any]]) -> dict[str, Any]:
    return min(priorities, key=lambda priority: priority.get("priority", 0))


def _limit(pods: Sequence[GroupPod]) -> Json:
    texts = (pod.root["metadata"]["labels"].text(keys.KUEUE_MAX_EXECUTION) for pod in pods)
    limits = [int(text) for text in texts if text.isdecimal() and 0 < int(text) < 2**31]
    return {"maximumExecutionTimeSeconds": min(limits)} if limits else {}
