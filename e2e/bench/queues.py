"""Each contender's one queue, and what it is told of the blocks and racks."""

from collections import defaultdict
from dataclasses import dataclass, replace

from e2e.cluster.api import Json, Objects, manifest
from muster.api import keys
from tests.builders import BLOCK, GPU, RACK, cluster_queue, local_queue, placement_policy, resource_flavor

POOL = {"bench.muster.dev/pool": "all"}
_LEVELS = [{"nodeLabel": key} for key in (BLOCK, RACK, keys.HOSTNAME)]


@dataclass(frozen=True)
class Rules:
    """What a measure asks of the queue. Volcano and KAI always preempt, and know the cluster's size."""

    gpus: int | None = None
    """Kueue's quota, which is otherwise ample."""
    preempts: bool = False
    keeps_order: bool = False
    """The guard against starvation acts at once: StrictFIFO, Volcano's `sla` plugin, or Muster's hold."""


def plain_queue(name: str, rules: Rules) -> Objects:
    return _kueue_queue(name, rules, {}, {})


def tas_queue(name: str, rules: Rules) -> Objects:
    return [_kueue("Topology", name, levels=_LEVELS), *_kueue_queue(name, rules, {"topologyName": name}, {})]


def muster_queue(name: str, rules: Rules) -> Objects:
    policy = {"apiGroup": keys.GROUP, "kind": "PlacementPolicy", "name": name}
    rule = {"name": "all", "set": {"localQueue": name}}
    checks = {"admissionChecksStrategy": {"admissionChecks": [{"name": name}]}}
    holds = {"afterSeconds": 0} if rules.keeps_order else {}
    return [
        placement_policy(name, (BLOCK, RACK), holds=holds),
        _kueue("AdmissionCheck", name, controllerName=keys.CONTROLLER_NAME, parameters=policy),
        manifest(keys.API_VERSION, "QueuePolicy", name, spec={"rules": [rule]}),
        *_kueue_queue(name, replace(rules, keeps_order=False), {}, checks),
    ]


def volcano_queue(name: str, nodes: Objects) -> Objects:
    """A HyperNode for each rack, each block and the cluster, from the bottom up."""
    tiers: list[dict[str, set[str]]] = [defaultdict(set) for _ in range(3)]
    for labels in (node["metadata"]["labels"] for node in nodes):
        path = [labels[keys.HOSTNAME], f"rack-{labels[RACK]}", f"block-{labels[BLOCK]}", "cluster"]
        for tier, member, domain in zip(tiers, path, path[1:], strict=False):
            tier[domain].add(member)

    def hyper_node(tier: int, domain: str, names: set[str]) -> Json:
        kind = "Node" if tier == 1 else "HyperNode"
        members = [{"type": kind, "selector": {"exactMatch": {"name": each}}} for each in sorted(names)]
        spec = {"tier": tier, "members": members}
        return manifest("topology.volcano.sh/v1alpha1", "HyperNode", domain, spec=spec)

    return [
        *(hyper_node(number, *each) for number, tier in enumerate(tiers, 1) for each in tier.items()),
        manifest("scheduling.volcano.sh/v1beta1", "Queue", name, spec={"weight": 1, "parent": "root"}),
    ]


def kai_queue(name: str) -> Objects:
    """A queue and its parent, with no limit."""
    ample = {each: {"quota": -1, "limit": -1, "overQuotaWeight": 1} for each in ("cpu", "memory", "gpu")}
    version, parent = "scheduling.run.ai/v2", f"{name}-parent"
    return [
        manifest("kai.scheduler/v1alpha1", "Topology", name, spec={"levels": _LEVELS}),
        manifest(version, "Queue", parent, spec={"resources": ample}),
        manifest(version, "Queue", name, spec={"resources": ample, "parentQueue": parent}),
    ]


def _kueue(kind: str, name: str, **spec: object) -> Json:
    return manifest(keys.KUEUE_API_VERSION, kind, name, spec=spec)


def _kueue_queue(name: str, rules: Rules, flavor: Json, spec: Json) -> Objects:
    queue = cluster_queue(name, name, **spec)
    for quota in queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]:
        if rules.gpus and quota["name"] == GPU:
            quota["nominalQuota"] = rules.gpus
    if rules.preempts:
        queue["spec"]["preemption"] = {"withinClusterQueue": "LowerPriority"}
    if rules.keeps_order:
        queue["spec"]["queueingStrategy"] = "StrictFIFO"
    return [resource_flavor(name, nodeLabels=POOL, **flavor), queue, local_queue(name, name, namespace=name)]
