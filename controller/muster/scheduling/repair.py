"""Where a gang's open slots go when their nodes will not do: to the nearest room that its rules allow."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from muster.api.placement import PodSetPlacement
from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.cache import Cache
from muster.gangs.unpinned import unless_confined
from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.levels import Levels, domain_labels, level_path
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.model.selectors import NODE_NAME, NodeRule, NodeTerm, Requirement, Selector
from muster.model.shape import PodShape
from muster.scheduling.batch import Clock, Request, plan_batch
from muster.solver.settings import Settings
from muster.solver.solve import solve
from muster.solver.verify import violations

Area = Mapping[str, frozenset[NodeTerm]]
"""By podSet, terms of which a node must match one."""


def nearest_plan(
    cache: Cache, gang: Gang, planned: Sequence[PodSetPlacement], policy: PlacementPolicySpec, clock: Clock
) -> Plan:
    """A plan for the open slots, in the first area around the `planned` nodes that has room, or anywhere.

    A service spreads, so nearness means nothing to it.
    """
    cluster, levels, settings = cache.cluster, cache.levels(policy), _settings(cache, policy, clock)
    for area in () if gang.spreads else _areas(cluster, gang, planned, levels):
        near = _within(gang, area)
        with suppress(Exception):  # if the solver keeps failing, the last plan says so
            if solve(cluster, near, settings, any_fit=True).placed:
                [plan] = plan_batch(cache, [Request(near, policy)], clock)
                # An area hides the other domains from a spread constraint, which the real pods will count.
                if plan.placed and not violations(cluster, gang, plan, levels):
                    return plan
    return plan_batch(cache, [Request(gang, policy)], clock)[0]


def plan_without(
    cache: Cache, gone: Collection[NodePod], gang: Gang, policy: PlacementPolicySpec, clock: Clock
) -> Plan:
    """Any plan for the open slots in the cluster as it will be once these residents have gone."""
    try:
        plan = solve(cache.cluster.without(gone), gang, _settings(cache, policy, clock), any_fit=True)
    except Exception as failure:  # as in a batch, that proves nothing
        return Plan(Verdict.UNDECIDED, f"the solver failed: {failure!r}")
    return unless_confined(plan, gang)


def avoiding(gang: Gang, nodes: Collection[str]) -> Gang:
    """The gang, kept off these nodes."""
    if not nodes:
        return gang
    rule = NodeRule("the nodes that have not refused it", (_by_name("NotIn", nodes),))
    return gang.reshaped(partial(_with_rule, rule))


def _settings(cache: Cache, policy: PlacementPolicySpec, clock: Clock) -> Settings:
    limit = policy.time_limit_milliseconds / 1000
    deadline = clock() + limit
    return Settings(cache.levels(policy), policy.weights, limit, lambda: deadline - clock())


def _areas(cluster: Cluster, gang: Gang, planned: Sequence[PodSetPlacement], levels: Levels) -> list[Area]:
    """Narrowest level first. At each, the domains of the open slots come before those of the whole gang."""
    by_name = {pod_set.name: pod_set for pod_set in planned}
    own: dict[str, set[str]] = {}
    for (name, rank), _ in gang.open_slots():
        own.setdefault(name, set()).add(by_name[name].nodes[rank])
    whole = {node for pod_set in planned for node in pod_set.nodes}
    areas: list[Area] = [dict.fromkeys(own, frozenset([_by_name("In", whole)]))]
    for level in reversed(levels):
        for nodes in (own, dict.fromkeys(own, whole)):
            area = {
                name: frozenset(_domains(cluster, nodes[name], by_name[name], levels, level)) for name in own
            }
            if all(area.values()) and area not in areas:
                areas.append(area)
    return areas


def _domains(
    cluster: Cluster, names: Collection[str], pod_set: PodSetPlacement, levels: Levels, level: str
) -> Iterator[NodeTerm]:
    """Of a node that has gone, only the domains that its podSet shared are known."""
    path = level_path(levels, level)
    shared = {key: value for key, value in pod_set.node_selector.items() if key in path}
    for name in names:
        node = cluster.node(name)
        labels = domain_labels(node, levels, level) if node else shared
        if level in labels:
            yield NodeTerm(Selector.of(labels))


def _within(gang: Gang, area: Area) -> Gang:
    for name, terms in area.items():
        gang = gang.reshaped(partial(_with_rule, NodeRule("the nodes nearby", tuple(terms))), [name])
    return gang


def _with_rule(rule: NodeRule, shape: PodShape) -> PodShape:
    return replace(shape, node_affinity=(*shape.node_affinity, rule))


def _by_name(operator: str, names: Collection[str]) -> NodeTerm:
    return NodeTerm(name=Selector((Requirement(NODE_NAME, operator, tuple(sorted(names))),)))
