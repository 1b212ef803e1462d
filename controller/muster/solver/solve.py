"""The solver's entry points."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from muster.api import keys
from muster.model.cluster import Cluster
from muster.model.gang import Gang, TopologyRequest
from muster.model.plan import Plan, Verdict
from muster.solver.problem.arrays import Assignment, SearchResult
from muster.solver.problem.build import build_problem, build_task
from muster.solver.problem.columns import rows_of
from muster.solver.problem.siblings import crowding
from muster.solver.problem.topology import domains_of, topology_of
from muster.solver.reasons.explain import explain
from muster.solver.scoring.score import Scorer
from muster.solver.search import nearby, spreading, tighten
from muster.solver.search.ranks import plans_of
from muster.solver.settings import Settings
from muster.solver.verify import violations

_EXPLAINING_SHARE = 0.5
_UNPINNABLE = (
    "its topology spread constraint has minDomains, by which kube-scheduler would refuse the pods once "
    "they are pinned, so they are not; set nodeAffinityPolicy: Ignore to have them pinned"
)
FIRST_FIT = "kube-scheduler, which takes the first devices that will do, could leave a pinned pod without any"
UNSURE_OF_DEVICES = f"there are devices for all its pods, but {FIRST_FIT}, so they are not pinned"


def solve(cluster: Cluster, gang: Gang, settings: Settings, *, any_fit: bool = False) -> Plan:
    """Place the gang's open slots, or say why not. With `any_fit`, neither improve nor explain the answer."""
    plan = _attempt(cluster, gang, settings, any_fit=any_fit)
    if plan.verdict is Verdict.NO_FIT and any(map(cluster.devices.demand_of, gang.open_shapes())):
        plan = _with_any_devices(cluster, gang, settings, any_fit)
    if any_fit or not plan.pinnable:
        return plan
    if plan.placed:
        if gang.grows and not gang.spreads:
            gang, plan = _beside_its_pods(cluster, gang, settings, plan)
        gang, plan = _with_preferences(cluster, gang, settings, plan)
        return _away_from_siblings(cluster, gang, settings, plan)
    if plan.verdict is Verdict.UNDECIDED:
        return plan
    if any(spread.caps_pinned_pods for _, shape in gang.open_slots() for spread in shape.spread):
        plan = _attempt(cluster, gang, settings, pinned=False)
        if plan.verdict is not Verdict.NO_FIT:
            return replace(plan, reason=_UNPINNABLE) if plan.placed else plan

    # Explaining is worth only part of the time, since the rest of the batch waits.
    cutoff = max(settings.seconds_left() - settings.time_limit * _EXPLAINING_SHARE, 0.0)
    brief = (
        replace(settings, seconds_left=lambda: settings.seconds_left() - cutoff)
        if cutoff < math.inf
        else settings
    )

    def fits(relaxed: Gang, waived: Collection[str] = ()) -> bool | None:
        verdict = _attempt(
            cluster.waiving(waived) if waived else cluster, relaxed, brief, any_fit=True, pinned=False
        ).verdict
        return None if verdict is Verdict.UNDECIDED else verdict is Verdict.PLACED

    return replace(plan, reason=explain(cluster, gang, settings, fits))


def solve_together(cluster: Cluster, gangs: Sequence[Gang], settings: Settings) -> list[Plan] | None:
    """Some way to place all of the gangs at once, if one is found. The plans are not verified."""
    task = build_task(cluster, gangs, settings)
    best = tighten.any_fit(build_problem(task), Scorer(task)).best
    return plans_of(task, best) if best else None


def _attempt(
    cluster: Cluster, gang: Gang, settings: Settings, *, any_fit: bool = False, pinned: bool = True
) -> Plan:
    """The verified answer under the gang's hard rules."""
    task = build_task(cluster, [gang], settings, pinned=pinned)
    if not task.roles:
        outcome = SearchResult(Assignment(np.zeros(0, np.int64), np.zeros((0, 0), np.int64)), True, True)
    elif not cluster.rows:
        outcome = SearchResult(None, proved=True)
    else:
        best = spreading.evenest if gang.spreads else tighten.tightest
        search = partial(tighten.any_fit, is_loose=True) if any_fit else best
        outcome = search(build_problem(task), Scorer(task))
    if outcome.best is None:
        reason = f"found no placement, nor proof that there is none, in at most {settings.time_limit:g} s"
        return Plan(Verdict.NO_FIT) if outcome.proved else Plan(Verdict.UNDECIDED, reason)
    (plan,) = plans_of(task, outcome.best)
    plan = replace(
        plan, optimal=outcome.proved, fewest_domains=outcome.fewest_domains, gap=outcome.gap, pinnable=pinned
    )
    if task.devices and not (any_fit or task.devices.loses_nothing):
        plan = replace(plan, optimal=False, fewest_domains=False)
    if faults := violations(cluster, gang, plan, settings.levels):
        return Plan(
            Verdict.UNDECIDED, f"the verifier turned down the solver's answer: {faults[0]}", has_failed=True
        )
    return plan


def _with_any_devices(cluster: Cluster, gang: Gang, settings: Settings, any_fit: bool) -> Plan:
    """For a gang that has no plan which is sure of its devices. It may fit if kube-scheduler chooses well."""
    plan = _attempt(cluster, gang, settings, any_fit=any_fit, pinned=False)
    if not plan.placed:
        return plan
    is_spread = any(spread.caps_pinned_pods for shape in gang.open_shapes() for spread in shape.spread)
    reason = _UNPINNABLE if is_spread else UNSURE_OF_DEVICES
    return Plan(Verdict.UNDECIDED, reason) if any_fit else replace(plan, reason=reason)


def _beside_its_pods(cluster: Cluster, gang: Gang, settings: Settings, plan: Plan) -> tuple[Gang, Plan]:
    """The gang in the narrowest area around its running pods that has room, with its plan there."""
    # An area hides the other domains from a spread constraint, which the real pods will count.
    if not any(rule.hard for _, shape in gang.open_slots() for rule in shape.spread):
        for area in nearby.areas(cluster, gang, settings.levels):
            if (trial := _attempt(cluster, near := gang.restricted(area), settings)).placed:
                return near, trial
    return gang, plan


def _with_preferences(cluster: Cluster, gang: Gang, settings: Settings, plan: Plan) -> tuple[Gang, Plan]:
    """Make each preferred topology required if the gang then still fits, or else the next wider level."""
    ladder = (*settings.levels, keys.HOSTNAME)
    certain = True
    for wish in [request for request in gang.topology_requests if not request.required]:
        for level in ladder[ladder.index(wish.level) :: -1] if wish.level in ladder else [wish.level]:
            stricter = replace(
                gang, topology_requests=(*gang.topology_requests, TopologyRequest(wish.pod_sets, level))
            )
            met = not violations(cluster, stricter, plan, settings.levels)
            trial = plan if met else _attempt(cluster, stricter, settings)
            if trial.placed:
                gang, plan = stricter, trial
                break
            certain &= trial.verdict is Verdict.NO_FIT
    return gang, plan if certain and not gang.grows else replace(plan, optimal=False, fewest_domains=False)


def _away_from_siblings(cluster: Cluster, gang: Gang, settings: Settings, plan: Plan) -> Plan:
    """Go to the domains with the fewest siblings, for each preferred spread, unless that splits the gang."""
    for wish in [spread for spread in gang.gang_spreads if not spread.required and plan.node_names]:
        topology = topology_of(cluster, settings.levels)
        codes, crowds = domains_of(cluster, topology, wish.level), crowding(cluster, topology, gang, wish)
        rows = rows_of(cluster, list(plan.node_names))
        for most in np.unique(crowds[crowds < crowds[rows].max(initial=0)]).tolist():
            stricter = replace(
                gang, gang_spreads=(*gang.gang_spreads, replace(wish, required=True, most=most))
            )
            trial = _attempt(cluster, stricter, settings)
            moved = rows_of(cluster, list(trial.node_names))
            if trial.placed and len(np.unique(codes[moved])) <= len(np.unique(codes[rows])):
                if gang.spreads or topology.spanned(moved) != topology.spanned(rows):
                    plan = replace(plan, optimal=False, fewest_domains=False)
                gang, plan = (
                    stricter,
                    replace(trial, optimal=plan.optimal, fewest_domains=plan.fewest_domains),
                )
                break
    return plan
