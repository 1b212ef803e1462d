"""The pods that Muster may have to act on: those of a plan, and those behind its gate or Kueue's."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from sys import intern

from muster.api import keys
from muster.cache.pins import pinned_node, release_patch
from muster.cache.writes import Key, PendingWrite, Target, Verb, Write
from muster.classify.kueue import INTEGRATIONS, pod_group
from muster.model.cluster import Cluster
from muster.model.fields import Fields, Json
from muster.model.kinds import kind_of
from muster.model.workload import Workload

_STANDING = ("node", "phase", "terminating", "lineage", "raw")
_JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
_MARKS = ("name", "namespace", "labels", "annotations")


@dataclass(frozen=True, slots=True, eq=False)
class ManagedPod:
    raw: Json
    """Of a bound pod, only its name, labels and annotations."""
    key: Key
    uid: str
    version: str
    plan: str
    workload: str
    """The Workload that Kueue says the pod belongs to, if it says."""
    pod_set: str
    phase: str
    node: str
    """Where it is bound."""
    nominated: bool
    gated: bool
    queued: bool
    """Kueue's gate, or that of a group, holds it: it has not been admitted."""
    awaits_slice: bool
    """It is of an elastic job, and Kueue has yet to count it under an admitted slice."""
    terminating: bool
    discarded: bool
    """It could not start, and Muster has marked it for deletion."""
    controlled: bool
    """Some controller owns it, and would replace it."""
    lineage: tuple[str, ...]
    """Its uid, and those of its owners."""
    refusal: str
    """Why kube-scheduler last found no node for it."""

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed") or (
            not self.node and (self.terminating or self.discarded)
        )

    @property
    def may_be_bound(self) -> bool:
        """Even a discarded pod may, until it has been deleted."""
        return not (self.node or self.terminating or self.phase in ("Succeeded", "Failed"))

    @property
    def created(self) -> float:
        """Known only until it is bound."""
        return Fields(self.raw)["metadata"].timestamp("creationTimestamp") or 0.0

    @property
    def counted(self) -> bool:
        """The cluster counts the pod itself, so it needs no booking."""
        return bool(self.node) or self.nominated

    def stands_like(self, other: "ManagedPod") -> bool:
        """Whether these are versions of one bound pod that no step of its Workload tells apart."""
        return bool(self.node) and all(getattr(self, name) == getattr(other, name) for name in _STANDING)

    def may_be_of(self, workload: Workload) -> bool:
        """Whether it can descend from the Workload's owner, as far as the pod alone tells."""
        if self.workload not in ("", workload.name):
            return False
        if not workload.owners or any(owner.uid in self.lineage for owner in workload.owners):
            return True
        owner = max(workload.owners, key=lambda owner: owner.kind not in ("Pod", "Workload"))
        kind, metadata = (
            kind_of({"apiVersion": owner.api_version, "kind": owner.kind}),
            Fields(self.raw)["metadata"],
        )
        if kind == "Pod":  # a group's new pod may be seen before it is listed as an owner
            return bool(pod_group(metadata)) or keys.MEMBER_OF in metadata["labels"]
        if owner.kind == "SparkApplication":  # a driver is created with no owner
            return metadata["labels"].text("sparkoperator.k8s.io/app-name") == owner.name or self.controlled
        # A Job owns its pods itself. Other kinds may do so through objects that are not watched.
        return kind not in INTEGRATIONS or (kind != "Job.batch" and self.controlled)


def read_managed_pod(raw: Json, current_slice: Callable[[str, str], str]) -> ManagedPod | None:
    """None for a pod that is no concern of Muster's, beyond the room that it takes.

    It runs for every change of every pod, and relies on the API server for the fields' types.
    `current_slice` gives the Workload of the pods that name one, from their namespace and that name.
    """
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    gates = [gate["name"] for gate in spec.get("schedulingGates") or ()]
    queued = keys.KUEUE_GATE in gates or keys.GROUP_GATE in gates
    if not (queued or keys.GATE in gates or keys.PLAN_LABEL in labels):
        return None
    refusals = [
        condition.get("message") or "no reason given"
        for condition in status.get("conditions") or ()
        if condition.get("reason") == "Unschedulable" and condition["type"] == "PodScheduled"
    ]
    owners, node = metadata.get("ownerReferences") or (), spec.get("nodeName", "")
    group = annotations.get(keys.KUEUE_POD_GROUP) or labels.get(keys.KUEUE_POD_GROUP, "")
    namespace = metadata.get("namespace", "")
    return ManagedPod(
        raw=_marks_of(raw) if node else raw,
        key=(namespace, metadata["name"]),
        uid=metadata.get("uid", ""),
        version=metadata.get("resourceVersion", ""),
        plan="" if queued else labels.get(keys.PLAN_LABEL, ""),
        workload=group if queued else current_slice(namespace, annotations.get(keys.KUEUE_WORKLOAD, "")),
        pod_set=labels.get(keys.KUEUE_PODSET) or annotations.get(keys.KUEUE_ROLE_HASH, ""),
        phase=intern(status.get("phase", "")),
        node=node,
        nominated=bool(status.get("nominatedNodeName")),
        gated=keys.GATE in gates,
        queued=queued,
        awaits_slice=keys.KUEUE_ELASTIC in gates,
        terminating="deletionTimestamp" in metadata,
        discarded=annotations.get(keys.DISCARDED) == metadata.get("uid", ""),
        controlled=any(owner.get("controller") for owner in owners),
        lineage=tuple(intern(owner.get("uid", "")) for owner in (metadata, *owners)),
        refusal=refusals[0] if refusals else "",
    )


def mark_overdue(pod: ManagedPod, since: str) -> Write | None:
    """None once the mark has been seen, which shows that the pod was still unbound after that time."""
    if Fields(pod.raw)["metadata"]["annotations"].text(keys.OVERDUE) == since:
        return None
    return Write(
        Verb.PATCH, "Pod", pod.key, pod.version, {"metadata": {"annotations": {keys.OVERDUE: since}}}
    )


def nominate(key: Key, version: str, node: str) -> Write:
    """With no node, it takes the nomination back."""
    return Write(Verb.PATCH_STATUS, "Pod", key, version, {"status": {"nominatedNodeName": node or None}})


def discard(pod: ManagedPod) -> Write:
    """The write that comes before the deletion of an unbound pod, which its controller is to make again.

    A Job would count a pod that has its finalizer against the `backoffLimit`. Without it, the Job would
    miss the pod's success too, so the mark makes sure of the deletion.
    """
    finalizers = [
        finalizer
        for finalizer in Fields(pod.raw)["metadata"].texts("finalizers")
        if finalizer != _JOB_FINALIZER
    ]
    metadata = {"annotations": {keys.DISCARDED: pod.uid}, "finalizers": finalizers or None}
    return Write(Verb.PATCH, "Pod", pod.key, pod.version, {"metadata": metadata})


def _marks_of(pod: Json) -> Json:
    metadata = pod["metadata"]
    return {"kind": "Pod", "metadata": {key: metadata[key] for key in _MARKS if key in metadata}}


class ManagedPods:
    """By plan and by Workload."""

    def __init__(self, cluster: Cluster, pending: Mapping[Target, PendingWrite]) -> None:
        self._cluster, self._pending = cluster, pending
        self._all: dict[Key, ManagedPod] = {}
        self._by_plan: dict[Key, dict[Key, ManagedPod]] = defaultdict(dict)
        self._by_workload: dict[Key, dict[Key, ManagedPod]] = defaultdict(dict)

    @property
    def gated(self) -> int:
        return sum(pod.gated and not pod.queued for pod in self._all.values())

    def all(self) -> Collection[ManagedPod]:
        return self._all.values()

    def get(self, key: Key) -> ManagedPod | None:
        return self._all.get(key)

    def put(self, key: Key, pod: ManagedPod | None) -> None:
        """Store a pod's newest version, or with None forget it."""
        if old := self._all.pop(key, None):
            for index, group in self._indexes(old):
                del index[group][key]
                if not index[group]:
                    del index[group]
        if pod:
            self._all[key] = pod
            for index, group in self._indexes(pod):
                index[group][key] = pod

    def of_plan(self, namespace: str, plan: str) -> Collection[ManagedPod]:
        return self._by_plan.get((namespace, plan), {}).values()

    def of_workload(self, key: Key) -> Collection[ManagedPod]:
        return self._by_workload.get(key, {}).values()

    def planned_for(self, workload: Workload, plan: str) -> list[ManagedPod]:
        """The Workload's pods of this plan, ended ones too."""
        return [pod for pod in self.of_plan(workload.namespace, plan) if pod.may_be_of(workload)]

    def queued_for(self, workload: Workload) -> list[ManagedPod]:
        """The pods that exist before their Workload is admitted, and that Kueue will then update."""
        found = {pod.key: pod for pod in self.of_workload((workload.namespace, workload.name))}
        for owner in workload.owners:
            if (pod := self.get((workload.namespace, owner.name))) and pod.uid == owner.uid:
                found[pod.key] = pod
        return [pod for pod in found.values() if pod.queued and not pod.ended]

    def location(self, pod: ManagedPod) -> str:
        """The node that the pod is on or can only go to; empty while that is open."""
        if pod.gated:
            sent = self._pending.get(("Pod", pod.key))
            nodes = (write.pins_to for write in sent.writes) if sent else ()
            return next(filter(self._cluster.node, nodes), "")  # a pin to a lost node is not sent again
        return pod.node or pinned_node(self._cluster, pod.raw)

    def release(self, pod: ManagedPod, node: str = "", *, within: Mapping[str, str] | None = None) -> Write:
        """The write that lifts the pod's gate, and pins it to `node` or keeps it `within` a nodeSelector."""
        patch = release_patch(self._cluster, pod.raw, node)
        if within:
            patch["spec"]["nodeSelector"] = dict(within)
        return Write(Verb.PATCH, "Pod", pod.key, pod.version, patch, pins_to=node)

    def _indexes(self, pod: ManagedPod) -> list[tuple[dict[Key, dict[Key, ManagedPod]], Key]]:
        names = ((self._by_plan, pod.plan), (self._by_workload, pod.workload))
        return [(index, (pod.key[0], name)) for index, name in names if name]
