"""Where a gang's open slots go when their nodes will not do: to the nearest room that its rules allow."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from muster.api.placement import HoldReason, PodSetPlacement
from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.snapshot import Snapshot
from muster.capacity.holds import Hold
from muster.gangs import required
from muster.gangs.unpinned import unless_confined
from muster.model.cluster import Cluster
from muster.model.gang import Gang, Slot
from muster.model.levels import Levels, domain_labels, level_path
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.model.selectors import NodeRule, NodeTerm, Selector
from muster.scheduling import clearing
from muster.scheduling.avoiding import avoiding
from muster.scheduling.postfilter import PostFilter, Request
from muster.scheduling.prospects import Prospects
from muster.scheduling.requests import Clock, settings_for
from muster.solver.settings import Settings
from muster.solver.solve import solve
from muster.solver.verify import violations

Area = Mapping[str, frozenset[NodeTerm]]
"""By podSet, terms of which a node must match one."""


@dataclass(frozen=True, slots=True)
class Repair:
    plan: Plan
    hold: Hold | None = None
    """Where there is no room, that which preemption would make."""


@dataclass(frozen=True, slots=True, eq=False)
class RepairTask:
    gang: Gang
    """Its open slots are those to place."""
    planned: Sequence[PodSetPlacement]
    policy: PlacementPolicySpec
    now: float
    lifted: Collection[Hashable]
    """The keys of those slots' own bookings."""
    kept: Collection[NodePod]
    """The room that others were evicted for."""
    forbidden: frozenset[str]
    refusing: Mapping[str, frozenset[str]]
    """By podSet, nodes to use only as a last resort."""
    preemptor: Request | None = None
    """Given if others may be evicted for the slots."""
    post_filter: Callable[[Snapshot], PostFilter] | None = None

    def solve(self, snapshot: Snapshot, clock: Clock) -> Repair:
        started, settings = clock(), settings_for(snapshot, self.policy, clock)
        for key in self.lifted:
            snapshot.cluster.remove(key)
        with snapshot.cluster.hosting(self.kept):
            plan = self._plan(snapshot.cluster, settings)
        hold = self._preempt(snapshot, settings) if plan.verdict is Verdict.NO_FIT else None
        return Repair(replace(plan, seconds=clock() - started), hold)

    def _preempt(self, snapshot: Snapshot, settings: Settings) -> Hold | None:
        """For room alone, and only if the pods that are still on lost or cordoned nodes could follow."""
        if not (self.preemptor and self.post_filter):
            return None
        request, post_filter, gang = self.preemptor, self.post_filter(snapshot), self.preemptor.gang
        staying = {
            slot: name
            for slot, name in gang.fixed_slots.items()
            if not name or ((node := snapshot.cluster.node(name)) and node.usable)
        }
        wider = replace(request, gang=replace(gang, fixed_slots=staying))
        if staying != gang.fixed_slots and not _hold_for(post_filter, wider, settings.with_share(0.5)):
            return None
        if (hold := _hold_for(post_filter, request, settings)) is None:
            return None
        plan = _with_fixed_slots(hold.plan, dict.fromkeys(gang.fixed_slots))
        return replace(hold, reason=HoldReason.REPAIRING, plan=plan, assignment=None)

    def _plan(self, cluster: Cluster, settings: Settings) -> Plan:
        """A plan in the nearest room. It is Undecided if there will be room once what is leaving has gone."""
        gang = self.gang
        forbidden = {pod_set.name: self.forbidden for pod_set in gang.pod_sets}
        choices = [self.refusing, {}] if self.refusing else [{}]
        for wider, nodes in product(_with_lost_pods(cluster, gang), choices):
            plan = nearest_plan(cluster, avoiding(avoiding(wider, forbidden), nodes), self.planned, settings)
            if plan.placed:
                return _with_fixed_slots(plan, gang.fixed_slots)
        stuck_before = self.now - self.policy.repair_timeout_seconds
        leaving = [pod for pod in cluster.node_pods.terminating() if (pod.gone_by or 0.0) > stuck_before]
        if plan.verdict is Verdict.NO_FIT and leaving:
            later = solve(cluster.without(leaving), avoiding(gang, forbidden), settings, any_fit=True)
            if unless_confined(later, gang).verdict is not Verdict.NO_FIT:
                return Plan(Verdict.UNDECIDED, later.reason or "the room has yet to be vacated")
        return plan


def nearest_plan(
    cluster: Cluster, gang: Gang, planned: Sequence[PodSetPlacement], settings: Settings
) -> Plan:
    """A plan for the open slots, in the first area around the `planned` nodes that has room, or anywhere.

    A service spreads, so nearness means nothing to it.
    """
    for area in () if gang.spreads else _areas(cluster, gang, planned, settings.levels):
        near = _within(gang, area)
        if solve(cluster, near, settings, any_fit=True).placed:
            plan = unless_confined(solve(cluster, near, settings), gang)
            # An area hides the other domains from a spread constraint, which the real pods will count.
            if plan.placed and not violations(cluster, gang, plan, settings.levels):
                return plan
    return unless_confined(solve(cluster, gang, settings), gang)


def _hold_for(post_filter: PostFilter, request: Request, settings: Settings) -> Hold | None:
    """With the quota that the gang has."""
    assert request.queueing is not None
    queueing = replace(request.queueing, may_park=False, may_order=False)
    prospects = Prospects(post_filter, replace(request, queueing=queueing).avoiding_nodes(), settings)
    [option] = prospects.options.at(prospects.options.full)
    if not (prospects.queue and prospects.quota.fits(prospects.queue.name, option.assignment.usage)):
        return None
    return start.hold if (start := clearing.preempt(prospects, option)) else None


def _with_lost_pods(cluster: Cluster, gang: Gang) -> list[Gang]:
    """A required domain had best have room also for the pods whose Node is gone, which will follow."""
    fixed = {slot: node for slot, node in gang.fixed_slots.items() if not node or cluster.node(node)}
    has_lost = len(fixed) < len(gang.fixed_slots) and required.levels_of(gang)
    return [replace(gang, fixed_slots=fixed), gang] if has_lost else [gang]


def _with_fixed_slots(plan: Plan, fixed: Mapping[Slot, str | None]) -> Plan:
    nodes = {
        name: tuple(fixed.get((name, rank), node) or "" for rank, node in enumerate(planned))
        for name, planned in plan.nodes.items()
    }
    return replace(plan, nodes=nodes)


def _areas(cluster: Cluster, gang: Gang, planned: Sequence[PodSetPlacement], levels: Levels) -> list[Area]:
    """Narrowest level first. At each, the domains of the open slots come before those of the whole gang."""
    pod_sets = {pod_set.name: pod_set for pod_set in planned}
    own: dict[str, set[str]] = {}
    for (name, rank), _ in gang.open_slots():
        own.setdefault(name, set()).add(pod_sets[name].nodes[rank])
    whole = {node for pod_set in planned for node in pod_set.nodes}
    areas: list[Area] = [dict.fromkeys(own, frozenset([NodeTerm.by_name("In", whole)]))]
    for level in reversed(levels):
        for nodes in (own, dict.fromkeys(own, whole)):
            area = {
                name: frozenset(_domains(cluster, nodes[name], pod_sets[name], levels, level)) for name in own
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
        gang = gang.restricted(NodeRule("the nodes nearby", tuple(terms)), [name])
    return gang
