"""Which topology levels exist: those that some node has as a label, or that a new node would have."""

from collections.abc import Container, Iterable

from muster.api import keys
from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.snapshot import Snapshot
from muster.model.gang import Gang
from muster.model.levels import carried_keys
from muster.model.wishes import LevelCheck


def missing(
    levels: Iterable[str], carried: Container[str], policies: Iterable[PlacementPolicySpec]
) -> list[str]:
    """The levels that are neither among the nodes' label keys nor on a shape of these policies."""
    shapes = (shape for policy in policies for shape in policy.provisioning.shapes)
    to_come = {keys.HOSTNAME, *(key for shape in shapes for key in shape.labels)}
    return [key for key in dict.fromkeys(levels) if key not in carried and key not in to_come]


def level_check(snapshot: Snapshot, policy: PlacementPolicySpec, *, any_label: bool) -> LevelCheck:
    """With `any_label`, a label that nodes have will do even if the policy lists other levels."""
    levels = (*snapshot.levels(policy), keys.HOSTNAME)

    def check(key: str) -> str:
        known = ", ".join(levels)
        if key in levels:
            return ""
        if policy.topology_levels is not None and not any_label:
            return f"{key!r} is not a topology level; the PlacementPolicy has {known}"
        if _missing_in(snapshot, policy, [key]):
            return f"{key!r} is not a topology level, and no node has that label; the levels are {known}"
        return ""

    return check


def missing_for(snapshot: Snapshot, policy: PlacementPolicySpec, gang: Gang) -> str:
    """Says so if no node has a level that the gang asks for, or a wider one. Empty otherwise."""
    asked = {rule.level for rule in gang.topology_requests}
    asked |= {layer.level for pod_set in gang.pod_sets for layer in pod_set.slices}
    asked |= {spread.level for spread in gang.gang_spreads}
    if not asked:
        return ""
    levels = snapshot.levels(policy)
    depth = max((levels.index(key) + 1 for key in asked if key in levels), default=0)
    if absent := _missing_in(snapshot, policy, levels[:depth]):
        return (
            f"no node has the label {absent[0]} of topologyLevels, so from there down each node is a domain"
        )
    return ""


def _missing_in(snapshot: Snapshot, policy: PlacementPolicySpec, levels: Iterable[str]) -> list[str]:
    """A cluster with no nodes says nothing against any level."""
    return missing(levels, carried_keys(snapshot.cluster), [policy]) if snapshot.cluster.rows else []
