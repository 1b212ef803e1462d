"""A gang on a flavor of Kueue's topology-aware scheduling (TAS): its levels, its nodes and its assignment."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from muster.api import keys
from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.pins import hostname_of
from muster.cache.snapshot import Snapshot
from muster.gangs import elastic
from muster.model.cluster import Cluster
from muster.model.fields import Fields
from muster.model.frozen import FrozenMap, Labels
from muster.model.gang import Gang, PodSet
from muster.model.levels import Levels
from muster.model.selectors import NodeRule, NodeTerm, Requirement, Selector
from muster.model.shape import PodShape
from muster.model.workload import Workload

Assignments = Mapping[str, tuple[Labels, ...]]
"""By podSet, the labels of each pod's domain, in rank order."""


def levels_in(topology: Fields) -> Levels:
    return tuple(level.text("nodeLabel") for level in topology["spec"].each("levels"))


def topology_levels(flavors: Iterable[str], snapshot: Snapshot) -> Levels:
    """The levels of the flavors' Topology, perhaps with the hostname. Empty unless there is just one."""
    found = (snapshot.catalog.get("ResourceFlavor", name) for name in flavors)
    names = {flavor["spec"].text("topologyName") for flavor in found if flavor} - {""}
    topology = snapshot.catalog.get("Topology", names.pop()) if len(names) == 1 else None
    return levels_in(topology) if topology else ()


def policy_on(
    workload: Workload, snapshot: Snapshot, policy: PlacementPolicySpec, choices: Iterable[str] = ()
) -> PlacementPolicySpec:
    """The policy with the levels of the Workload's Topology. Until it has flavors, the `choices` tell."""
    flavors = [name for pod_set in workload.pod_sets for name in pod_set.flavors]
    levels = topology_levels(flavors or choices, snapshot)
    return policy.model_copy(update={"topology_levels": list(levels)}) if levels else policy


def within_topology(gang: Gang, workload: Workload, snapshot: Snapshot) -> Gang:
    """The gang kept off the nodes that Kueue leaves out of the Topology, since they lack a level's label."""
    for pod_set in workload.pod_sets:
        if levels := [key for key in topology_levels(pod_set.flavors, snapshot) if key != keys.HOSTNAME]:
            term = NodeTerm(Selector(tuple(Requirement(key, "Exists") for key in levels)))
            rule = NodeRule("the labels of its flavor's Topology", (term,))
            gang = gang.reshaped(partial(_with_rule, rule), [pod_set.name])
    return gang


def assignments_of(workload: Workload) -> dict[str, tuple[Labels, ...]]:
    found = {pod_set.name: tuple(pod_set.assigned_domains()) for pod_set in workload.pod_sets}
    return {name: domains for name, domains in found.items() if domains}


def is_rewritable(workload: Workload, assignments: Assignments) -> bool:
    """Whether other domains may take the place of these. An elastic job's slices build on each other's."""
    return not elastic.is_elastic(workload) and all(
        len(assignments.get(pod_set.name, ())) == pod_set.count == pod_set.remaining_count
        for pod_set in workload.pod_sets
        if pod_set.is_placed_by_kueue
    )


def as_assigned(gang: Gang, assignments: Assignments) -> Gang:
    """The gang with each rank confined to the domain that it has been assigned."""
    narrowed = cache(lambda shape, domain: shape.narrowed(domain, "Kueue's topology assignment"))

    def confine(pod_set: PodSet) -> PodSet:
        domains, shapes = assignments.get(pod_set.name, ()), pod_set.shapes
        return replace(pod_set, shapes=(*map(narrowed, shapes, domains), *shapes[len(domains) :]))

    return replace(gang, pod_sets=tuple(map(confine, gang.pod_sets)), assignments={}) if assignments else gang


def assignments_for(
    cluster: Cluster, nodes: Mapping[str, Sequence[str]], old: Assignments
) -> dict[str, tuple[Labels, ...]] | None:
    """The assignments, by the levels of the `old` ones, for these nodes. None if labels cannot name one."""

    @cache
    def domain_of(name: str, levels: Levels) -> Labels | None:
        node = cluster.node(name)
        if node is None or not node.labels.keys() >= set(levels):
            return None
        is_ambiguous = keys.HOSTNAME in levels and not hostname_of(cluster, name)
        return None if is_ambiguous else FrozenMap({key: node.labels[key] for key in levels})

    found = {}
    for pod_set, domains in old.items():
        levels = tuple(domains[0])
        found[pod_set] = tuple(filter(None, (domain_of(name, levels) for name in nodes[pod_set])))
        if len(found[pod_set]) != len(nodes[pod_set]):
            return None
    return found


def _with_rule(rule: NodeRule, shape: PodShape) -> PodShape:
    return replace(shape, node_affinity=(*shape.node_affinity, rule))
