"""The changes that take Muster out of a cluster, in stages.

Each stage looks only at the cluster as it is, and counts on the earlier ones being complete. So an uninstall
can stop anywhere and be run again.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from muster.admin.decisions import unsteering
from muster.admin.decisions.snapshot import WEBHOOKS, ClusterObjects, checks_on, gates_of
from muster.admin.decisions.steps import RemovalStep, Stage
from muster.api import keys
from muster.cache import checks
from muster.gangs.groups import group_named_by
from muster.gangs.required import selector_for_unpinned
from muster.model.catalog import Catalog
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.workload import Workload, read_workload
from muster.podgroups.minimum import Incomplete
from muster.podgroups.pods import GroupPod, read_group_pod
from muster.podgroups.writes import start

PLACEHOLDER_KINDS = ("PlaceholderPod", "PodTemplate", "ProvisioningRequest")
MANAGED_BY = "app.kubernetes.io/managed-by"
STARTS_WITHOUT_QUOTA = "pods of label groups that start without waiting for quota"

_RUNS_OUTSIDE_QUOTA = "pods of label groups that run outside quota"
_GATES = {keys.GATE, keys.GROUP_GATE}
_ALIVE = ("Pending", "Running")
_IN_USE = "kueue.x-k8s.io/resource-in-use"


def is_marked(pod: Fields) -> bool:
    """Whether an uninstall has anything to do with this pod."""
    return keys.MEMBER_OF in pod["metadata"]["labels"] or not _GATES.isdisjoint(gates_of(pod))


def is_needed(pod: Fields) -> bool:
    """Whether an uninstall has to see the pod: it is marked, or shows where its gang's required domain is."""
    return is_marked(pod) or keys.REQUIRED_DOMAIN in pod["metadata"]["annotations"]


def _cut_off(seen: ClusterObjects) -> Iterator[RemovalStep]:
    """The webhook refuses pods while it is down, and running jobs will make such pods.

    Without its bindings a live controller is as harmless as a dead one. It would otherwise take the changes
    to a group for a loss, and delete the group's pods.
    """
    for webhook in seen.our_webhooks():
        yield _delete(WEBHOOKS, webhook)
    yield from _delete_all(seen, "ClusterRoleBinding", "RoleBinding")


def _free_queues(seen: ClusterObjects) -> Iterator[RemovalStep]:
    ours, path = seen.our_checks(), "/spec/admissionChecksStrategy"
    for queue in seen.all("ClusterQueue"):
        entries = [check.raw for check in checks_on(queue)]
        kept = [entry for entry in entries if entry["name"] not in ours]
        if kept != entries:
            # A busy queue's status changes too often for its resourceVersion to guard the patch.
            guard = {"op": "test", "path": f"{path}/admissionChecks", "value": entries}
            edit = guard | {"op": "replace", "value": kept} if kept else {"op": "remove", "path": path}
            yield RemovalStep("ClusterQueue", queue, "remove Muster's check", [guard, edit])


def _free_workloads(seen: ClusterObjects) -> Iterator[RemovalStep]:
    """Kueue drops the answers itself, but not from a Workload that has finished or sits out a delay.

    After the delay it could admit on a stale Ready, with the node selectors of a plan long gone.
    """
    ours = seen.our_checks()
    for workload in seen.all("Workload"):
        entries = workload["status"].each("admissionChecks")
        kept = [entry for entry in entries if entry.text("name") not in ours]
        if len(kept) == len(entries):
            continue
        status: dict[str, Any] = {"admissionChecks": [entry.raw for entry in kept] or None}
        delayers = {entry.text("name") for entry in entries if "requeueAfterSeconds" in entry}
        state = workload["status"]["requeueState"]
        if delayers and delayers <= ours.keys() and "count" not in state:  # a count is waitForPodsReady's
            status["requeueState"] = None
        patch = _guarded(workload, status=status)
        yield RemovalStep("Workload", workload, "remove Muster's answer", patch, "status")


def _free_pods(seen: ClusterObjects) -> Iterator[RemovalStep]:
    flavors = Catalog()
    for name, flavor in seen.by_name("ResourceFlavor").items():
        flavors.put("ResourceFlavor", name, "", flavor)
    with_quota: dict[tuple[str, str], list[Workload]] = defaultdict(list)
    for obj in seen.all("Workload"):
        if (group := group_named_by(obj)) and checks.reservation_of(workload := read_workload(obj.raw)):
            with_quota[workload.namespace, group].append(workload)
    nodes = seen.by_name("Node")
    neighbours = {
        _pod_set_of(pod): node["metadata"].labels("labels")
        for pod in seen.all("Pod")
        if (node := nodes.get(pod["spec"].text("nodeName"))) and pod["status"].text("phase") in _ALIVE
    }
    for pod in filter(is_marked, seen.all("Pod")):
        member = None
        with suppress(InputError):  # one pod with an absurd request must not stop it all
            member = read_group_pod(pod.raw)
        workloads = with_quota[member.key[0], member.group] if member else []
        domain = selector_for_unpinned(pod.raw, neighbours.get(_pod_set_of(pod)))
        yield _free_pod(pod, member, workloads, flavors, domain)


def _pod_set_of(pod: Fields) -> tuple[str, ...]:
    metadata = pod["metadata"]
    return metadata.text("namespace"), *map(metadata["labels"].text, (keys.PLAN_LABEL, keys.KUEUE_PODSET))


def _free_pod(
    pod: Fields,
    member: GroupPod | None,
    workloads: list[Workload],
    flavors: Catalog,
    domain: dict[str, str] | None,
) -> RemovalStep:
    """No gate can be added to a pod, so one that waits in a group cannot be handed to Kueue.

    `domain` keeps it to its required topology, and is None if nothing can.
    """
    lifted = sorted(_GATES & gates_of(pod))
    actions = [f"lift {' and '.join(lifted)}"] if lifted else []
    spec: dict[str, Any] = {}
    labels, caution = {}, ""
    if keys.MEMBER_OF in pod["metadata"]["labels"]:
        actions.append(f"remove the label {keys.MEMBER_OF}")
        labels = {keys.MEMBER_OF: None}
    if member:
        if member.waiting:
            spec |= _flavor_fields(member, workloads, flavors)
        if member.alive:
            caution = STARTS_WITHOUT_QUOTA if member.waiting and not spec else _RUNS_OUTSIDE_QUOTA
    if lifted:
        if domain:
            spec["nodeSelector"] = (spec.get("nodeSelector") or {}) | domain
        elif domain is None:
            caution = caution or "pods that may leave their required topology"
        gates = pod["spec"].each("schedulingGates")
        spec["schedulingGates"] = [gate.raw for gate in gates if gate.text("name") not in _GATES] or None
    return RemovalStep(
        "Pod", pod, ", ".join(actions), _guarded(pod, {"labels": labels}, spec=spec), "", caution
    )


def _flavor_fields(pod: GroupPod, workloads: list[Workload], flavors: Catalog) -> Json:
    """The node selector and tolerations of the quota that the pod's role has got. Empty if it has none."""
    for workload in sorted(workloads, key=lambda candidate: pod.as_owner not in candidate.owners):
        for pod_set in (pod_set for pod_set in workload.pod_sets if pod_set.name == pod.role):
            with suppress(InputError, Incomplete):
                spec = start(pod, workload, pod_set, 0, flavors).body["spec"]
                return {key: spec[key] for key in ("nodeSelector", "tolerations")}
    return {}


def _remove_own_objects(seen: ClusterObjects) -> Iterator[RemovalStep]:
    """Nothing would finish a group's Workload any more, or clear it after an eviction."""
    for workload in filter(group_named_by, seen.all("Workload")):
        yield _delete("Workload", workload)
    yield from _delete_all(seen, "Placement", "Refusal", *PLACEHOLDER_KINDS)
    for queue in seen.all("LocalQueue"):  # jobs wait in them, so they stay
        if queue["metadata"]["labels"].text(MANAGED_BY) == "muster":
            patch = {"metadata": {"labels": {MANAGED_BY: None}}}
            yield RemovalStep("LocalQueue", queue, f"remove the label {MANAGED_BY}", patch)


def _remove_checks(seen: ClusterObjects) -> Iterator[RemovalStep]:
    """Last, because only they tell which entries of queues and Workloads are Muster's."""
    listed = {entry.text("name") for queue in seen.all("ClusterQueue") for entry in checks_on(queue)}
    for name, check in seen.our_checks().items():
        finalizers = check["metadata"].texts("finalizers")
        if "deletionTimestamp" in check["metadata"] and _IN_USE in finalizers and name not in listed:
            patch = _guarded(
                check, {"finalizers": [finalizer for finalizer in finalizers if finalizer != _IN_USE]}
            )
            yield RemovalStep("AdmissionCheck", check, "delete", patch)  # Kueue may be down or gone
        else:
            yield _delete("AdmissionCheck", check)


def _delete(kind: str, obj: Fields) -> RemovalStep:
    return RemovalStep(kind, obj, "delete")


def _delete_all(seen: ClusterObjects, *kinds: str) -> Iterator[RemovalStep]:
    return (_delete(kind, obj) for kind in kinds for obj in seen.all(kind))


def _guarded(obj: Fields, metadata: Json | None = None, **body: Json) -> Json:
    """A merge patch that fails if the object has changed."""
    version = obj["metadata"].text("resourceVersion")
    return {"metadata": {**(metadata or {}), "resourceVersion": version}, **body}


RELEASE = (
    Stage((WEBHOOKS, "ClusterRoleBinding", "RoleBinding"), _cut_off),
    Stage(("Workload", "Job"), unsteering.park_steered),
    Stage(("AdmissionCheck", "ClusterQueue"), _free_queues),
    Stage(("AdmissionCheck", "Workload"), _free_workloads),
    Stage(("Pod", "Workload", "ResourceFlavor", "Node"), _free_pods),
    Stage(("Workload", "Job"), unsteering.restore_jobs),
    Stage(("Workload", "Job"), unsteering.release_workloads),
)
"""After these, no job depends on Muster."""

STAGES = (
    *RELEASE,
    Stage(("Workload", "Placement", "Refusal", "LocalQueue", *PLACEHOLDER_KINDS), _remove_own_objects),
    Stage(("AdmissionCheck", "ClusterQueue"), _remove_checks),
)
