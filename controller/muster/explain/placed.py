"""Why an admitted Workload has its nodes."""

from collections import Counter
from collections.abc import Container, Sequence

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.api.placement import PlacementSpec
from muster.explain.story import Permissions
from muster.model.fields import Fields
from muster.model.levels import Levels, domain_path, level_name
from muster.model.workload import Workload, WorkloadPodSet
from muster.offline.manifests import Manifests
from muster.view.text import counted, natural, some

_WISHES = {
    keys.REQUIRED_TOPOLOGY: "{role} must lie in one {level}.",
    keys.PREFERRED_TOPOLOGY: "{role} asks to lie in one {level}, if it can.",
    keys.GANG_REQUIRED_TOPOLOGY: "The whole gang must lie in one {level}.",
    keys.GANG_PREFERRED_TOPOLOGY: "The whole gang asks to lie in one {level}, if it can.",
    keys.SPREAD_REQUIRED_TOPOLOGY: "The gang must share no {level} with its siblings.",
    keys.SPREAD_PREFERRED_TOPOLOGY: "The gang asks for the {level} with the fewest of its siblings.",
    keys.SLICE_TOPOLOGY: "Each slice of {role} must lie in one {level}.",
}
_RULES = {"affinity": "affinity", "topologySpreadConstraints": "spread constraints"}
_AIMS = {
    WorkloadClass.BATCH: ("Batch packs into the fewest domains and nodes", "took fewer"),
    WorkloadClass.SERVICE: ("A service spreads over zones and nodes", "spread it more evenly"),
}


def where(manifests: Manifests, levels: Levels, nodes: Sequence[str], besides: Container[str] = ()) -> str:
    """Such as `n1 x2, n2 (1 zone, 2 racks)`. Levels are counted only if the nodes are in sight."""
    counts = Counter(filter(None, nodes))
    names = [f"{name} x{counts[name]}" if counts[name] > 1 else name for name in sorted(counts, key=natural)]
    known = [node for name in counts if (node := manifests.cache.cluster.node(name))]
    spans = []
    for key in levels if len(known) == len(counts) > 1 else ():
        paths = {domain_path(node, levels, key) for node in known}
        if None not in paths and key not in besides:
            spans.append(counted(len(paths), level_name(key)))
    return some(names, 8) + (f" ({', '.join(spans)})" if spans else "")


def tell_placement(
    manifests: Manifests, workload: Workload, placement: PlacementSpec, permissions: Permissions
) -> list[str]:
    levels: Levels = ()
    kinds = ("Node",) if permissions.from_files else ("Node", "AdmissionCheck", "PlacementPolicy")
    if not permissions.lacks(*kinds, loss="how many domains its nodes span"):
        is_there = manifests.get("PlacementPolicy", manifests.cache.policy_name(placement.check))
        levels = manifests.cache.levels(manifests.cache.policy_for(placement.check if is_there else ""))
    found = []
    for pod_set in placement.pod_sets:
        if nodes := [node for node in pod_set.nodes if node]:
            selector = pod_set.node_selector
            order = dict.fromkeys((*(levels or (keys.REGION, keys.ZONE)), *selector))
            shared = [f"{level_name(k)} {selector[k]}" for k in order if k in selector and k != keys.HOSTNAME]
            inside = f", in {', '.join(shared)}" if shared else ""
            spread = where(manifests, levels, nodes, besides=selector)
            found.append(f"{pod_set.name}: {counted(len(nodes), 'pod')} on {spread}{inside}.")
    found += dict.fromkeys(line for pod_set in workload.pod_sets for line in _asked(manifests, pod_set))
    aim, better = _AIMS.get(placement.workload_class, _AIMS[WorkloadClass.SERVICE])
    if placement.optimal:
        return [*found, f"{aim}. It was proved that no placement in the cluster, as it was then, {better}."]
    return [*found, f"{aim}. This placement was the best found, or has been repaired; it is not proved best."]


def _asked(manifests: Manifests, pod_set: WorkloadPodSet) -> list[str]:
    spec, notes = pod_set.template["spec"], pod_set.template["metadata"].labels("annotations")
    wishes = pod_set.requested_topology() | {keys.FROM_KUEUE_TOPOLOGY.get(k, k): v for k, v in notes.items()}
    found = [
        text.format(role=pod_set.name, level=level_name(wishes[key]))
        for key, text in _WISHES.items()
        if key in wishes
    ]
    for name in pod_set.flavors:
        labels = _pairs(manifests.get("ResourceFlavor", name)["spec"], "nodeLabels")
        found.append(
            f"Its quota is in the flavor {name}" + (f", whose nodes have {labels}." if labels else ".")
        )
    rules = [f"nodeSelector {_pairs(spec, 'nodeSelector')}"] if spec["nodeSelector"] else []
    rules += [text for key, text in _RULES.items() if spec.raw.get(key)]
    if rules:
        found.append(f"The plan obeys the {', '.join(rules)} of {pod_set.name}.")
    return found


def _pairs(parent: Fields, key: str) -> str:
    return ", ".join(f"{name}={value}" for name, value in parent.labels(key).items())
