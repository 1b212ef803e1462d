"""What a plan leaves out or takes for granted."""

from collections.abc import Iterator, Sequence

from muster.api import keys
from muster.classify.known import KINDS
from muster.model.kinds import templates_of
from muster.offline.manifests import Item, Manifests, blaming, was_stored

_NO_JOBS = (
    *("Node", "Pod", "Workload", "DaemonSet", "PodTemplate"),
    *("TrainingRuntime", "ClusterTrainingRuntime", "WorkflowTemplate", "Task", "Pipeline"),
)


def warnings_about(manifests: Manifests, pending: Sequence[Item]) -> list[str]:
    found = manifests.warnings + ([] if pending else ["the files hold nothing to place"])
    kinds = {kind for kind, _, _ in manifests.items}
    for item in pending:
        with blaming(item.place):
            found += (
                f"{item.place}: {text}" for text in _assumptions(manifests, item, "LocalQueue" in kinds)
            )
    checks = (name for kind, _, name in manifests.items if kind == "AdmissionCheck")
    named = {"default", *map(manifests.cache.policy_name, checks)}
    stored = (manifests.items[ref] for ref in manifests.workloads if manifests.items[ref].is_tenants)
    submitted = {owner for workload in stored for owner in workload.owner_refs}
    for (kind, _, name), item in manifests.items.items():
        if kind == "PlacementPolicy" and name not in named:
            found.append(
                f"PlacementPolicy {name} is unused: it is not `default`, and no AdmissionCheck names it"
            )
        if kind in _NO_JOBS or was_stored(item.root.raw):  # the pods of a stored job speak for themselves
            continue
        if item.ref in submitted:
            found.append(f"{item.place}: the cluster has a {kind} of this name, which counts in its place")
        elif (item.kind in KINDS or holds_containers(item.root.raw)) and not templates_of(item.root.raw):
            found.append(f"{item.place}: Muster cannot tell which pods it makes, so they are left out")
    return found


def holds_containers(value: object) -> bool:
    """Whether there is a pod's spec anywhere inside."""
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(map(holds_containers, value.values()))
    return isinstance(value, list) and any(map(holds_containers, value))


def _assumptions(manifests: Manifests, item: Item, has_queues: bool) -> Iterator[str]:
    wanted = item.labels.text(keys.KUEUE_PRIORITY_CLASS)
    if wanted and not manifests.get("WorkloadPriorityClass", wanted):
        yield f"WorkloadPriorityClass {wanted} is not in the files, so it is ignored"
    if was_stored(item.root.raw):
        return
    queue = item.labels.text(keys.KUEUE_QUEUE)
    if queue and has_queues and not manifests.get("LocalQueue", queue, item.namespace):
        yield f"LocalQueue {item.namespace}/{queue} is not in the files, so no flavor or policy of it applies"
    named = manifests.get("LocalQueue", queue, item.namespace)["spec"].text("clusterQueue")
    if named and manifests.cache.queues.queues and not manifests.get("ClusterQueue", named):
        yield f"ClusterQueue {named} is not in the files, so no quota, flavor or policy of it applies"
    specs = [role.template["spec"] for role in templates_of(item.root.raw)]
    for name in sorted({spec.text("priorityClassName") for spec in specs if "priority" not in spec} - {""}):
        if not manifests.get("PriorityClass", name):
            yield f"PriorityClass {name} is not in the files, so it is ignored"
    if item.ref[0] == "TrainJob":
        yield "only spec.trainer is read, and not the pods, requests and selectors that its runtime adds"
