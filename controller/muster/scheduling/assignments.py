"""Chooses between the domains that Kueue's topology-aware scheduling has assigned and Muster's own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from muster.api import keys
from muster.cache.pins import node_with_hostname
from muster.cache.topology_assignments import is_writable
from muster.cache.writes import Key
from muster.capacity.assigned import assigned_to
from muster.gangs import tas
from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.levels import Levels, spans_of
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.scheduling.requests import Clock
from muster.solver.settings import Settings
from muster.solver.solve import solve
from muster.solver.verify import violations

_GANG_SECONDS = 0.1
_BATCH_SECONDS = 0.5
"""How long one gang, and all of a batch, may wait for something better than a sound assignment."""


class AssignedGangs:
    """For one batch."""

    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self.sound: set[Key] = set()
        """The gangs that could start as they are assigned."""
        self._cluster, self._clock = cluster, clock
        self._lifted: list[NodePod] = []
        self._seconds_left = _BATCH_SECONDS

    def lift(self, gang: Gang) -> dict[tuple[str, str, int], NodePod]:
        """Takes the room that is assigned to the gang out of the count, and gives it to `keep`."""
        own = assigned_to(self._cluster, gang.key)
        for key in own:
            self._cluster.remove(key)
        self._lifted += own.values()
        return {(key.pod_set, key.node, key.number): pod for key, pod in own.items()}

    def keep(self, own: dict[tuple[str, str, int], NodePod], plan: Plan) -> None:
        """Counts again what the plan does not take. Kueue has it for the gang until the rewrite lands."""
        planned = Counter((name, node) for name, nodes in plan.nodes.items() for node in nodes) if own else {}
        for (pod_set, node, number), pod in own.items():
            if number >= planned.get((pod_set, node), 0):
                self._cluster.add(pod)

    def restore(self) -> None:
        for pod in self._lifted:
            self._cluster.add(pod)

    def solve(self, gang: Gang, settings: Settings, *, any_fit: bool) -> Plan:
        """The assigned domains if they are sound and as good. Otherwise the plan says why they are not."""
        assigned = _as_assigned(self._cluster, gang, settings)
        if assigned.placed:
            self.sound.add(gang.key)
            return assigned if any_fit else self._better(gang, assigned, settings) or assigned
        if assigned.verdict is Verdict.UNDECIDED:
            return assigned
        plan = solve(self._cluster, gang, settings, any_fit=any_fit)
        if plan.placed and (writable := _writable(self._cluster, gang, plan, settings.levels)):
            return replace(writable, reason=assigned.reason)
        if plan.placed:
            return Plan(Verdict.UNDECIDED, "no topology assignment can state the placement that was found")
        # Kueue lets a preemptor in as soon as its victims' pods have been deleted.
        leaving = [pod for pod in self._cluster.node_pods.terminating() if not pod.booked]
        with self._cluster.lifting(leaving):
            if leaving and _as_assigned(self._cluster, gang, settings).placed:
                return Plan(Verdict.UNDECIDED, "its room is still taken by pods that are terminating")
        return plan

    def _better(self, gang: Gang, assigned: Plan, settings: Settings) -> Plan | None:
        """Only if Kueue assigns nodes. Otherwise nothing tells what room it has given to other gangs."""
        allowed, started = min(_GANG_SECONDS, self._seconds_left), self._clock()
        prefers_spread = any(not spread.required for spread in gang.gang_spreads)
        # Kueue adds up the steps that run in turn, so it would count nodes that they share as overfull.
        can_tighten = not (gang.spreads or gang.stages) and len(assigned.node_names) > 1
        if not (prefers_spread or can_tighten) or not _is_by_node(gang) or allowed <= 0:
            return None

        def seconds_left() -> float:
            return min(settings.seconds_left(), started + allowed - self._clock())

        found = solve(self._cluster, gang, replace(settings, seconds_left=seconds_left))
        self._seconds_left -= self._clock() - started
        plan = _writable(self._cluster, gang, found, settings.levels) if found.placed else None
        if plan is None:
            return None
        if prefers_spread:
            return replace(plan, reason="it was made without the spread that the gang prefers")
        ours, theirs = (_spans(self._cluster, gang, one, settings.levels) for one in (plan, assigned))
        is_tighter = ours != theirs and all(new <= old for new, old in zip(ours, theirs, strict=True))
        return replace(plan, reason="it takes more domains or nodes") if is_tighter else None


def _is_by_node(gang: Gang) -> bool:
    return all(keys.HOSTNAME in domains[0] for domains in gang.assignments.values())


def _as_assigned(cluster: Cluster, gang: Gang, settings: Settings) -> Plan:
    """The plan inside the assigned domains, or why there is none."""
    if _is_by_node(gang) and all(p.name in gang.assignments for p in gang.pod_sets if p.shapes):
        nodes = {
            pod_set.name: tuple(
                node_with_hostname(cluster, domain[keys.HOSTNAME])
                for domain in gang.assignments.get(pod_set.name, ())
            )
            for pod_set in gang.pod_sets
        }
        plan = Plan(Verdict.PLACED, nodes=nodes)
        problems = violations(cluster, gang, plan, settings.levels)
        return Plan(Verdict.NO_FIT, problems[0]) if problems else plan
    plan = solve(cluster, tas.as_assigned(gang, gang.assignments), settings, any_fit=True)
    if plan.verdict is Verdict.NO_FIT:
        return replace(plan, reason="the pods do not fit on the nodes of its domains")
    return replace(plan, optimal=False, fewest_domains=False)


def _writable(cluster: Cluster, gang: Gang, plan: Plan, levels: Levels) -> Plan | None:
    """The plan with the ranks of each domain together, if it can be had so and Kueue may pin its pods."""
    assignments = tas.assignments_for(cluster, plan.nodes, gang.assignments)
    if assignments is None or not plan.pinnable:
        return None
    if all(map(is_writable, assignments.values())):
        return plan
    nodes, waves = dict(plan.nodes), dict(plan.waves)
    for name, domains in assignments.items():
        places = {domain: place for place, domain in enumerate(dict.fromkeys(domains))}
        ranks = [rank for _, rank in sorted((places[domain], rank) for rank, domain in enumerate(domains))]
        nodes[name] = tuple(plan.node((name, rank)) for rank in ranks)
        waves[name] = tuple(plan.wave((name, rank)) for rank in ranks)
    regrouped = replace(plan, nodes=nodes, waves=waves)
    return None if violations(cluster, gang, regrouped, levels) else regrouped


def _spans(cluster: Cluster, gang: Gang, plan: Plan, levels: Levels) -> list[tuple[int, ...]]:
    """Those of the whole gang, and of each part for which a topology is asked."""
    parts: list[Sequence[str]] = [list(plan.nodes), *(rule.pod_sets for rule in gang.topology_requests)]
    return [spans_of(cluster, levels, [node for name in part for node in plan.nodes[name]]) for part in parts]
