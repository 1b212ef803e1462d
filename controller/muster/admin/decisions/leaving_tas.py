"""Whether flavors can lose their Topology while jobs run and wait, and what takes their place.

Kueue lets nobody remove a flavor's `topologyName`, but it counts usage by the flavor's name. So a flavor that
is deleted and created again keeps its quotas and all that is charged to them.
"""

from collections.abc import Collection, Iterator

from muster.admin.decisions.findings import Evidence, condition_of, listed
from muster.admin.decisions.snapshot import checks_on, name_of
from muster.api import keys
from muster.gangs.tas import levels_in
from muster.model.fields import Fields, Json
from muster.model.levels import detect_levels
from muster.model.workload import read_workload

IN_USE_FINALIZER = "kueue.x-k8s.io/resource-in-use"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def without_topology(flavor: Fields) -> Json:
    """The ResourceFlavor that is created in place of this one."""
    metadata = {
        key: flavor["metadata"].raw[key]
        for key in ("name", "labels", "ownerReferences")
        if key in flavor["metadata"]
    }
    notes = {
        key: value for key, value in flavor["metadata"]["annotations"].raw.items() if key != _LAST_APPLIED
    }
    return {
        "apiVersion": keys.KUEUE_API_VERSION,
        "kind": "ResourceFlavor",
        "metadata": metadata | ({"annotations": notes} if notes else {}),
        "spec": {key: value for key, value in flavor["spec"].raw.items() if key != "topologyName"},
    }


def obstacles(evidence: Evidence, flavors: Collection[Fields]) -> Iterator[str]:
    """What would strand a job, or leave its topology unkept, if these flavors lost their Topology."""
    if evidence.in_shadow():
        yield "Muster runs in shadow mode, so nobody would place the pods"
    for flavor in flavors:
        if others := set(flavor["metadata"].texts("finalizers")) - {IN_USE_FINALIZER}:
            yield f"the finalizer {listed(others)} would keep flavor {name_of(flavor)} from being replaced"
    for queue in evidence.seen.all("ClusterQueue"):
        groups = queue["spec"].each("resourceGroups")
        names = {flavor.text("name") for group in groups for flavor in group.each("flavors")}
        if own := [flavor for flavor in flavors if name_of(flavor) in names]:
            problems = _in_queue(evidence, queue, names, own)
            yield from (f"ClusterQueue {name_of(queue)} {problem}" for problem in problems)


def is_partly_admitted(flavors: Collection[Fields], root: Fields) -> bool:
    """Whether the Workload runs on one of these flavors with fewer pods than it asks for.

    Kueue needs the flavor to see that such a job matches its Workload, and would otherwise stop it.
    """
    workload, names = read_workload(root.raw), set(map(name_of, flavors))
    return "Finished" not in workload.conditions and any(
        "minCount" in spec and pod_set.count < spec.integer("count") and names & set(pod_set.flavors)
        for pod_set, spec in zip(workload.pod_sets, root["spec"].each("podSets"), strict=True)
    )


def _in_queue(
    evidence: Evidence, queue: Fields, names: set[str], leaving: Collection[Fields]
) -> Iterator[str]:
    seen, ours = evidence.seen, evidence.checks()
    with_topology = {
        name_of(flavor) for flavor in seen.all("ResourceFlavor") if "topologyName" in flavor["spec"]
    }
    if staying := (names & with_topology) - set(map(name_of, leaving)):
        yield f"would mix flavors with and without a Topology; also name {listed(staying)}"
    entries = [entry for entry in checks_on(queue) if names <= set(entry.texts("onFlavors") or names)]
    check = next((ours[entry.text("name")] for entry in entries if entry.text("name") in ours), None)
    if check is None or condition_of(check, "Active").text("status") != "True":
        yield "needs an active AdmissionCheck of Muster's on all of its flavors"
        return
    policy = check["spec"]["parameters"].text("name", keys.DEFAULT_POLICY)
    spec = seen.by_name("PlacementPolicy").get(policy, Fields(None))["spec"]
    detected = detect_levels([node["metadata"].labels("labels") for node in seen.all("Node")])
    levels = spec.texts("topologyLevels") if "topologyLevels" in spec else detected
    for name in sorted({flavor["spec"].text("topologyName") for flavor in leaving}):
        wanted = [
            key for key in levels_in(seen.by_name("Topology").get(name, Fields(None))) if key != keys.HOSTNAME
        ]
        if [key for key in levels if key in wanted] != wanted:
            yield (
                f"would lose levels of Topology {name}; give PlacementPolicy {policy} the topologyLevels "
                f"[{', '.join(wanted)}]"
            )
