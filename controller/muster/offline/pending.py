"""Finds what is still to be placed in the files, so that nothing that runs is placed again or twice."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from muster.api import keys
from muster.cache.checks import is_over
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.gang import MOST_PODS
from muster.model.kinds import templates_of
from muster.model.parking import is_parked
from muster.model.selectors import Selector, read_selector
from muster.model.workload import Owner
from muster.offline.kueue import is_running
from muster.offline.manifests import WORKLOAD, Item, Manifests, Ref, blaming, was_stored

REPLICATED = ("Deployment.apps", "ReplicaSet.apps", "StatefulSet.apps", "ReplicationController")
_ENDED = ("Complete", "Completed", "Succeeded", "Failed")
_OWNER_LABELS = {
    "Job": ("batch.kubernetes.io/job-name", "job-name"),
    "JobSet": ("jobset.sigs.k8s.io/jobset-name",),
    "LeaderWorkerSet": ("leaderworkerset.sigs.k8s.io/name",),
}


@dataclass(frozen=True, slots=True)
class Pending:
    item: Item
    pods: list[Item] = field(default_factory=list)
    """The pods that it consists of, if they exist before their plan."""
    replicas: list[Item] = field(default_factory=list)
    """For a Deployment or the like, or for a pod group of Kueue's, the pods that need no place from it."""
    members: list[Item] = field(default_factory=list)
    """For a group that Muster queues itself, all its pods. `pods` are those that have no Workload."""


def replica_selector(item: Item) -> Selector:
    spec = item.root["spec"]
    if item.kind == "ReplicationController" and "selector" in spec:
        return Selector.of(spec.labels("selector"))
    if "selector" in spec:
        return read_selector(spec, "selector")
    return Selector.of(spec["template"]["metadata"].labels("labels") or {"muster.dev/owner": item.name})


def missing_replicas(item: Item, replicas: list[Item]) -> list[str]:
    """The names of a StatefulSet's pods that have yet to be placed. Those of other kinds get the like."""
    count, present = item.root["spec"].integer("replicas", 1), {pod.name for pod in replicas}
    if count > MOST_PODS:
        raise InputError(f"it has {count:,} pods; the limit for one workload is {MOST_PODS:,}")
    names = (f"{item.name}-{ordinal}" for ordinal in range(count + len(present)))
    return [name for name in names if name not in present][: max(count - len(replicas), 0)]


def pending_in(manifests: Manifests, among: Iterable[Item] | None = None) -> Iterator[Pending]:
    """In the order of the files."""
    finder = _Finder(manifests)
    for item in manifests.items.values() if among is None else among:
        if item.ref[0] in ("Node", "Placement"):
            continue
        with blaming(item.place):
            found = finder.pending(item)
        if found:
            yield found


class _Finder:
    def __init__(self, manifests: Manifests) -> None:
        self._manifests = manifests
        self._queued = {ref for key in manifests.workloads for ref in manifests.items[key].owner_refs}
        """What has a Workload to speak for it."""
        self._started: set[Ref] = set()
        self._groups: dict[tuple[str, str], list[Item]] = defaultdict(list)
        self._unbound: dict[Ref, Item] = {}
        self._members: dict[tuple[str, str], list[Item]] = defaultdict(list)
        """By group, until the group has been found pending."""
        for pod in chain(*manifests.pods.values()):
            with blaming(pod.place):
                self._index(pod)
        for item in (item for item in manifests.items.values() if item.kind in REPLICATED):
            with blaming(item.place):
                if (group := _member_of(item)) and not self._is_covered(item):
                    self._members[item.namespace, group] += self._pods_to_come(item)

    def pending(self, item: Item) -> Pending | None:
        if item.kind == WORKLOAD:
            return self._workload(item)
        if item.kind in ("Pod", *REPLICATED) and (group := _member_of(item)):
            return self._group(item, group)
        if item.kind == "Pod":
            return self._pod(item)
        if item.ref in self._queued and was_stored(item.root.raw):  # a snapshot has no template of it
            return None
        if item.kind == "DaemonSet.apps" or not templates_of(item.root.raw) or self._is_covered(item):
            return None
        if item.kind in REPLICATED:
            return Pending(item, replicas=self._replicas(item))
        status = item.root["status"]
        ended = any(
            condition.text("type") in _ENDED and condition.text("status").lower() == "true"
            for condition in status.each("conditions")
        )
        return None if ended or "lastScheduleTime" in status or item.ref in self._started else Pending(item)

    def _group(self, item: Item, group: str) -> Pending | None:
        members = self._members.pop((item.namespace, group), [])
        waiting = [
            pod
            for pod in members
            if (pod.ref in self._unbound or pod.ref not in self._manifests.items)
            and pod.ref not in self._queued
        ]
        return Pending(waiting[0], waiting, members=members) if waiting else None

    def _pods_to_come(self, item: Item) -> Iterator[Item]:
        template = item.root["spec"]["template"]
        pod = Fields({**template.raw, "apiVersion": "v1", "kind": "Pod"}, template.path)
        owner = Owner(item.root.text("apiVersion"), item.ref[0], item.name, "")
        for name in missing_replicas(item, self._replicas(item)):
            yield Item(item.place, pod, "Pod", item.namespace, name, (owner,))

    def _index(self, pod: Item) -> None:
        if group := _member_of(pod):
            self._members[pod.namespace, group].append(pod)
        if self._manifests.has_node(pod):
            workload = self._manifests.workloads.get(("Workload", pod.namespace, pod.workload_name))
            if not (
                workload and any(owner.kind != "Pod" for owner in workload.owners)
            ):  # or it speaks for the job
                self._started.update(self._ancestors(pod))
        elif "deletionTimestamp" not in pod.root["metadata"]:
            self._unbound[pod.ref] = pod
            if group := _group_of(pod):
                self._groups[pod.namespace, group].append(pod)

    def _ancestors(self, item: Item) -> set[Ref]:
        found: set[Ref] = set()
        frontier = item.owner_refs
        if item.kind == "Pod":
            named = (
                (kind, item.labels.text(key)) for kind, labels in _OWNER_LABELS.items() for key in labels
            )
            frontier += [(kind, item.namespace, name) for kind, name in named if name]
            revision = f"-{item.labels.text('pod-template-hash')}"
            frontier += [
                ("Deployment", ns, n.removesuffix(revision)) for k, ns, n in frontier if k == "ReplicaSet"
            ]
        while frontier:
            if (ref := frontier.pop()) not in found:
                found.add(ref)
                frontier += self._manifests.items[ref].owner_refs if ref in self._manifests.items else ()
        return found

    def _is_covered(self, item: Item) -> bool:
        """Whether a Workload, or an object that owns it, is placed in its stead."""
        owners = self._ancestors(item)
        speaks = (
            (ref in self._manifests.items and ref[0] != "CronJob") or ref in self._queued for ref in owners
        )
        return item.ref in self._queued or any(speaks)

    def _workload(self, item: Item) -> Pending | None:
        workload, spec = self._manifests.workloads[item.ref], item.root["spec"]
        if is_over(workload) or (
            "active" in spec and not spec.flag("active") and not is_parked(workload.raw)
        ):
            return None
        if is_running(self._manifests, workload):
            return None
        owners = [self._unbound[ref] for ref in item.owner_refs if ref in self._unbound]
        return Pending(item, self._groups.get((item.namespace, item.name), owners))

    def _pod(self, item: Item) -> Pending | None:
        if item.ref not in self._unbound or self._is_covered(item):
            return None
        group = _group_of(item)
        if ("Workload", item.namespace, group or item.workload_name) in self._manifests.workloads:
            return None
        if any(owner.kind == "DaemonSet" for owner in item.owners):
            return None
        if not item.root["spec"]:
            raise InputError("spec: is required")
        pods = self._groups[item.namespace, group] if group else [item]
        if pods[0] is not item:
            return None
        return Pending(item, pods, self._bound_by_group[item.namespace, group] if group else [])

    @cached_property
    def _bound_by_group(self) -> dict[tuple[str, str], list[Item]]:
        groups = defaultdict(list)
        for pod in filter(self._manifests.has_node, chain(*self._manifests.pods.values())):
            groups[pod.namespace, _group_of(pod)].append(pod)
        return groups

    def _replicas(self, item: Item) -> list[Item]:
        selector = replica_selector(item)
        return [
            pod
            for pod in self._manifests.pods.get(item.namespace, ())
            if selector.matches(pod.root["metadata"].labels("labels"))
            and "deletionTimestamp" not in pod.root["metadata"]
            and (self._manifests.has_node(pod) or pod.ref in self._queued or _member_of(pod))
        ]


def _member_of(item: Item) -> str:
    """The group that the webhook has put a pod into, or will put the pods of a Deployment or the like."""
    pod = item.root if item.kind == "Pod" else item.root["spec"]["template"]
    return pod["metadata"]["labels"].text(keys.MEMBER_OF)


def _group_of(pod: Item) -> str:
    notes = pod.root["metadata"]["annotations"]
    return notes.text(keys.KUEUE_POD_GROUP) or pod.labels.text(keys.KUEUE_POD_GROUP)
