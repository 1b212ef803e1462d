"""What Kueue writes on an object: added if its webhook ran too early, and kept if an update drops it."""

import hashlib
import json

from muster.api import keys
from muster.classify.kueue import INTEGRATIONS, POD_MAKERS, pod_group, suspend_field
from muster.model.fields import Json
from muster.model.kinds import templates_of
from muster_webhooks.draft import ANNOTATIONS, LABELS, QUEUE, Draft, PodPaths, lookup

_GATES = ("spec", "schedulingGates")
_ADMISSION_KEYS = (
    keys.CLASS_LABEL,
    keys.PLAN_LABEL,
    keys.PIN_LABEL,
    keys.UNSELECT,
    keys.REQUIRED_DOMAIN,
    keys.KUEUE_PODSET,
    keys.KUEUE_WORKLOAD,
    "kueue.x-k8s.io/local-queue-name",
    "kueue.x-k8s.io/cluster-queue-name",
)
_MANIFEST_SENDERS = ("kubectl-client-side-apply", "kubectl-replace", "helm", "argocd-controller")
_SHAPE = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "runtimeClassName")


def hold(draft: Draft) -> None:
    """On creation. Only for a kind that Kueue manages: nothing else would release it."""
    if draft.kind == "Pod":
        _hold_pod(draft)
    elif draft.kind in POD_MAKERS:
        _mark_templates(draft, INTEGRATIONS[draft.kind])
    else:
        draft.put(suspend_field(draft.kind), True)


def hold_pod_by_pod(draft: Draft, queue: str) -> None:
    """On creation. Kueue gates a pod with this mark whatever its owners are, and ignores such a StatefulSet.

    Any other kind gets no queue label, since Kueue would take it whole. Its pods are marked when they come.
    """
    if draft.kind == "Pod":
        draft.put(QUEUE, queue)
        draft.put((*ANNOTATIONS, keys.KUEUE_SUSPENDING_PARENT), keys.POD_BY_POD)
        _hold_pod(draft)
    elif draft.kind == "StatefulSet.apps":
        draft.put(QUEUE, queue)
        _mark_templates(draft, keys.POD_BY_POD)


def keep_marks(draft: Draft, old: Json) -> None:
    """Bring the templates in line with the object's labels, if Kueue's marks are on them or were."""
    if parent := suspending_parent(draft, old):
        _mark_templates(draft, parent)


def suspending_parent(draft: Draft, obj: Json) -> str:
    """What the templates of this version of a Deployment, StatefulSet or LeaderWorkerSet are marked with."""
    roles = draft.pod_paths if draft.kind in POD_MAKERS else []
    marks = (lookup(obj, (*role.annotations, keys.KUEUE_SUSPENDING_PARENT)) for role in roles)
    return next(filter(None, marks), "")


def keep_suspend(draft: Draft, old: Json, manager: str) -> list[str]:
    """Kueue starts and stops a queued job, whatever its manifest says. `manager` sends the update."""
    path = suspend_field(draft.kind)
    stored = bool(lookup(old, path))
    if bool(draft.get(*path)) == stored:
        return []
    applied = any(
        manager.get("operation") == "Apply" and not manager.get("manager", "").startswith("kueue")
        for manager in draft.managers(path)
    )
    if not (applied or manager in _MANIFEST_SENDERS or (stored and _lacks_admission(draft, manager))):
        return []
    draft.put(path, stored)
    return [f"suspend stays {str(stored).lower()}: Kueue sets it on a queued job"]


def _lacks_admission(draft: Draft, manager: str) -> bool:
    """Kueue names the podSets in the templates as it starts a job. Two kinds get that elsewhere."""
    if not draft.pod_paths or draft.kind.startswith("AppWrapper."):
        return manager.startswith("kubectl")
    return not any(draft.get(*role.labels, keys.KUEUE_PODSET) for role in draft.pod_paths)


def keep_gates(pod: Draft, old: Json) -> list[str]:
    """Whoever admits a pod names its podSet in the same write.

    In the rollout of a LeaderWorkerSet or StatefulSet, Kueue itself would let old pods start without quota.
    """
    if not lookup(old, QUEUE) or pod.get(*LABELS, keys.KUEUE_PODSET):
        return []
    stored, kept = lookup(old, _GATES) or [], pod.get(*_GATES) or []
    if not any(gate["name"] in (keys.KUEUE_GATE, keys.GROUP_GATE) for gate in stored if gate not in kept):
        return []
    pod.put(_GATES, stored)
    pod.fill((*LABELS, keys.KUEUE_MANAGED), lookup(old, (*LABELS, keys.KUEUE_MANAGED)))
    return ["the scheduling gates stay until the pod has quota; `muster explain` says why it waits"]


def keep_plan(draft: Draft, old: Json) -> None:
    """Put back what admission wrote into the templates of a running job.

    `kubectl apply` replaces a list of roles whole. That would be refused, or would unpin later pods.
    """
    suspend = suspend_field(draft.kind)
    if draft.kind in POD_MAKERS or draft.get(*suspend) or lookup(old, suspend):
        return
    if [role.name for role in templates_of(old)] != [role.name for role in templates_of(draft.obj)]:
        return
    for role in draft.pod_paths:
        if not lookup(old, (*role.labels, keys.PLAN_LABEL)):
            continue
        for path in (role.labels, role.annotations) if draft.kind != "Pod" else ():
            for key, value in (lookup(old, path) or {}).items():
                if key in _ADMISSION_KEYS:
                    draft.fill((*path, key), value)
        _keep_nodes(draft, old, role)


def _keep_nodes(draft: Draft, old: Json, role: PodPaths) -> None:
    for key, value in (lookup(old, (*role.spec, "nodeSelector")) or {}).items():
        if draft.get(*role.spec, "nodeSelector", key) is None:
            draft.put((*role.spec, "nodeSelector", key), value)
    tolerations = (*role.spec, "tolerations")
    stored = lookup(old, tolerations) or ()
    if draft.kind != "Pod" or len(draft.get(*tolerations) or ()) < len(stored):  # a pod's may be edited
        for toleration in stored:
            draft.include(tolerations, toleration)


def _hold_pod(draft: Draft) -> None:
    draft.put((*LABELS, keys.KUEUE_MANAGED), "true")
    draft.include(("metadata", "finalizers"), keys.KUEUE_MANAGED)
    draft.include(("spec", "schedulingGates"), {"name": keys.KUEUE_GATE})
    if pod_group(draft.root["metadata"]):
        draft.fill((*ANNOTATIONS, keys.KUEUE_ROLE_HASH), role_hash(draft.get("spec")))


def role_hash(spec: Json) -> str:
    """Equal for pods that are scheduled alike. Without one, Kueue sees a new role once it adds a selector."""
    containers = [
        (container.get("resources"), container.get("ports"))
        for key in ("initContainers", "containers")
        for container in spec.get(key) or ()
    ]
    shape = json.dumps([containers, *map(spec.get, _SHAPE)], sort_keys=True)
    return hashlib.sha256(shape.encode()).hexdigest()[:8]


def _mark_templates(draft: Draft, parent: str) -> None:
    roles = draft.pod_paths
    priority = draft.get(*LABELS, keys.KUEUE_PRIORITY_CLASS)
    one_by_one = draft.kind == "Deployment.apps" or parent == keys.POD_BY_POD
    for role in roles:
        draft.put((*role.annotations, keys.KUEUE_SUSPENDING_PARENT), parent)
        if priority and (one_by_one or draft.kind != "StatefulSet.apps"):
            draft.put((*role.labels, keys.KUEUE_PRIORITY_CLASS), priority)
        if one_by_one:
            draft.put((*role.labels, keys.KUEUE_MANAGED), "true")
        queue = draft.get(*LABELS, keys.KUEUE_QUEUE)
        if queue and (one_by_one or draft.get(*role.labels, keys.KUEUE_QUEUE)):
            draft.put((*role.labels, keys.KUEUE_QUEUE), queue)
        if draft.kind.startswith("LeaderWorkerSet"):
            draft.put((*role.annotations, keys.KUEUE_POD_GROUP_SERVING), "true")
    if len(roles) == 2 and not draft.get(*roles[1].annotations, "kueue.x-k8s.io/podset-group-name"):
        draft.put((*roles[1].annotations, "kueue.x-k8s.io/pod-index-offset"), "1")  # workers follow a leader
