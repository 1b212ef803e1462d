"""Karpenter's NodePools."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from muster.api import keys
from muster.cache.snapshot import Snapshot
from muster.model.errors import InputError
from muster.model.frozen import FrozenMap, Labels
from muster.model.selectors import Requirement
from muster.model.taints import Taint, read_taints

CAPACITY_TYPE = "karpenter.sh/capacity-type"
WELL_KNOWN = (
    *(keys.NODE_POOL, keys.INSTANCE_TYPE, keys.ZONE, "topology.kubernetes.io/region", CAPACITY_TYPE),
    *("kubernetes.io/arch", "kubernetes.io/os", "node.kubernetes.io/windows-build"),
)
OF_PROVIDERS = "karpenter."
"""With these, the labels that a pod may select although no NodePool names them."""


@dataclass(frozen=True, slots=True)
class NodePool:
    labels: Labels
    """Those that all of its nodes have."""
    keys: frozenset[str]
    """Of the labels that it names."""
    taints: tuple[Taint, ...]
    limits: Mapping[str, int]
    requirements: tuple[Requirement, ...]
    """Those that list values."""

    def allows(self, labels: Mapping[str, str]) -> bool:
        rules = (rule for rule in self.requirements if rule.key in labels)
        return self.labels.items() <= labels.items() and all(rule.accepts(labels[rule.key]) for rule in rules)


def node_pools(snapshot: Snapshot) -> dict[str, NodePool]:
    """Those that grow for pending pods."""
    pools = {}
    for pool in snapshot.catalog.all("NodePool"):
        name, template = pool["metadata"].text("name"), pool["spec"]["template"]
        if "replicas" in pool["spec"] or "deletionTimestamp" in pool["metadata"]:
            continue
        with suppress(InputError):  # Karpenter makes nothing of such a pool either
            labels, rules = dict(template["metadata"].labels("labels")), template["spec"].each("requirements")
            for rule in rules:
                if rule.text("operator") == "In" and len(values := rule.texts("values")) == 1:
                    labels[rule.text("key")] = values[0]
            known = frozenset((*labels, *(rule.text("key") for rule in rules)))
            taints, limits = read_taints(template["spec"], "taints"), pool["spec"].resources("limits")
            listed = tuple(
                Requirement(rule.text("key"), operator, rule.texts("values"))
                for rule in rules
                if (operator := rule.text("operator")) in ("In", "NotIn")
            )
            pools[name] = NodePool(FrozenMap(labels | {keys.NODE_POOL: name}), known, taints, limits, listed)
    return pools
