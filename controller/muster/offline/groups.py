"""The Workloads that the controller would make for the waiting pods of a group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from muster.classify.groups import EXECUTOR
from muster.model.fields import Fields, Json
from muster.model.workload import Workload, read_workload
from muster.offline import queues
from muster.offline.manifests import Item, Manifests
from muster.podgroups.manifests import create_extra, create_minimum, is_child, minimum_name
from muster.podgroups.minimum import GroupRole, minimum_of
from muster.podgroups.pods import GroupPod, read_group_pod


def read_members(pods: Sequence[Item]) -> list[GroupPod]:
    """Oldest first, as the controller takes them. A pod that has yet to be submitted is the youngest."""
    members = filter(None, (read_group_pod(_identified(pod)) for pod in pods))
    return sorted(members, key=lambda pod: (not pod.created, pod.created, len(pod.key[1]), pod.key))


def stored_minimum(manifests: Manifests, pod: GroupPod) -> Workload | None:
    minimum = manifests.workloads.get(("Workload", pod.key[0], minimum_name(pod.group)))
    return None if minimum is None or "Finished" in minimum.conditions else minimum


def roles_of(manifests: Manifests, members: Sequence[GroupPod]) -> list[GroupRole]:
    """The minimum that waiting pods form. Empty if they need none. Raises Incomplete or InputError."""
    waiting = [pod for pod in members if pod.waiting and pod.spark_role != EXECUTOR]
    if not waiting or stored_minimum(manifests, waiting[0]):
        return []
    running = sum(pod.alive and not pod.held for pod in members)
    return minimum_of(waiting, running, manifests.group_catalog)


def extras_of(waiting: Sequence[GroupPod], roles: Sequence[GroupRole]) -> list[GroupPod]:
    """The pods that are not in the minimum, and take none of the slots that it keeps for pods to come."""
    chosen = {pod for role in roles for pod in role.pods}
    slots = Counter({role.name: role.count - len(role.pods) for role in roles})
    templates = {role.name: Fields(role.template) for role in roles}
    extras = []
    for pod in (pod for pod in waiting if pod not in chosen):
        if slots[pod.role] > 0 and pod.is_covered_by(templates[pod.role]):
            slots[pod.role] -= 1
        else:
            extras.append(pod)
    return extras


def minimum_workload(manifests: Manifests, roles: Sequence[GroupRole]) -> Workload:
    pods = [pod for role in roles for pod in role.pods]
    body = create_minimum(roles, manifests.group_catalog).body
    return replace(read_workload(body), priority=min(_priority(manifests, pod) for pod in pods))


def extra_workload(manifests: Manifests, pod: GroupPod, minimum: Workload | None) -> Workload:
    """It has the name of its pod, since the controller's name for it depends on a uid."""
    workload = read_workload(create_extra(pod, minimum, manifests.group_catalog).body)
    priority = _priority(manifests, pod)
    if minimum:
        priority = minimum.priority if is_child(pod, minimum) else min(priority, minimum.priority)
    return replace(workload, name=pod.key[1], priority=priority)


def _priority(manifests: Manifests, pod: GroupPod) -> int:
    """A pod in a file lacks the priority that the API server works out."""
    return queues.priority_of(manifests, pod.root["metadata"]["labels"], [pod.root["spec"]])


def _identified(pod: Item) -> Json:
    metadata = pod.root["metadata"]
    identity = {"name": pod.name, "namespace": pod.namespace, "uid": metadata.text("uid") or pod.name}
    return {**pod.root.raw, "metadata": {**metadata.raw, **identity}}
