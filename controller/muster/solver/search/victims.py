"""Proposes sets of victims that make room for a gang, the cheapest first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.plan import Plan
from muster.model.victims import QuotaLimits, Victim, costs_of, node_pods_of
from muster.solver.cpsat import exact
from muster.solver.cpsat.eviction import EvictionModel, holdings_of, obstructors
from muster.solver.cpsat.exact import Effort
from muster.solver.cpsat.moving import add_new_places, is_small
from muster.solver.heuristics import bounds
from muster.solver.problem.arrays import Problem
from muster.solver.problem.build import build_problem, build_task
from muster.solver.search import clearing, priced_victims, sparing, tight_fit
from muster.solver.search.ranks import plans_of
from muster.solver.settings import Settings

_WORK = 0.05  # for each second of the time limit
_MOVING_WORK = 6


@dataclass(frozen=True, slots=True)
class Proposal:
    victims: list[Victim]
    plan: Plan
    """It has not been verified."""
    floor: tuple[int, int] = (0, 0)
    """No victims that would do have lower first two costs."""


def proposals(
    cluster: Cluster,
    gang: Gang,
    victims: Sequence[Victim],
    allowances: Mapping[str, int],
    settings: Settings,
    quota: QuotaLimits,
    *,
    most: int | None = None,
    exactly: bool = False,
    moving: Mapping[Victim, Gang] | None = None,
) -> Iterator[Proposal]:
    """Those found by prices, which know only of room, and then those of the whole model on ever more nodes.

    `most` limits their first cost. If they are `moving`, victims on nodes that the gang does not use may be
    chosen too, to make room for the others. `exactly` goes straight to the whole model on all nodes.
    """
    task = build_task(cluster.without(node_pods_of(victims)), [gang], settings)
    unpruned = build_problem(task)
    budget = (1,) * (task.within + 1)
    if not victims or (whole := bounds.survivors(unpruned, budget)) is None:
        return
    if len(whole) > tight_fit.TINY and moving is None and not exactly:
        for proposal in _by_prices(whole, cluster, victims, allowances, quota):
            if most is None or costs_of(proposal.victims)[0] <= most:
                yield proposal
    held = holdings_of(cluster, victims)
    for shortlist in [whole] if exactly else clearing.shortlists(whole, cluster, victims, held):
        if settings.seconds_left() <= 0:
            break
        if problem := bounds.survivors(shortlist, budget):
            model = EvictionModel(problem, cluster, victims, held)
            model.limit(budget)
            for victim in victims if moving and shortlist is whole else ():
                model.evict(victim)
            work = _WORK * settings.time_limit
            if moving and is_small(cluster, len(model.evicts)):
                add_new_places(model, cluster, held, moving)
                work *= _MOVING_WORK
            model.free(quota, victims)
            model.respect(allowances)
            if most is not None:
                model.cp.add(model.cost((1, 0, 0)) <= most)
            yield from _by_model(
                model, cluster, quota, work, prune=moving is None, is_whole=shortlist is whole
            )


def obstructing(cluster: Cluster, gang: Gang, victims: Sequence[Victim]) -> set[Victim]:
    """Those that may keep the gang's pods away other than by what they request."""
    shapes = gang.open_shapes()
    keys = {pod.key for shape in shapes for pod, _ in obstructors(cluster, shape)}
    if any(shape.has_claims for shape in shapes):
        keys.update(pod.key for pod in node_pods_of(victims) if pod.shape.has_claims)
    if any(map(cluster.devices.demand_of, shapes)):
        keys.update(pod.key for pod in node_pods_of(victims) if cluster.devices.demand_of(pod.shape))
    zoned = cluster.numa if any(shape.aligned for shape in shapes) else {}
    return {
        victim
        for victim in (victims if keys or zoned else ())
        if any(pod.key in keys or (pod.shape.aligned and pod.node in zoned) for pod in victim.node_pods)
    }


def _by_prices(
    problem: Problem,
    cluster: Cluster,
    victims: Sequence[Victim],
    allowances: Mapping[str, int],
    quota: QuotaLimits,
) -> Iterator[Proposal]:
    """Only the best, since the whole model is the better judge once that has been turned down."""
    if found := priced_victims.cheapest(problem, cluster, victims, allowances, quota):
        (plan,), (gang,) = plans_of(problem.task, found.assignment), problem.task.gangs
        yield Proposal(sparing.needed(cluster, gang, plan, found.victims, quota), plan, found.floor)


def _by_model(
    model: EvictionModel, cluster: Cluster, quota: QuotaLimits, work: float, *, prune: bool, is_whole: bool
) -> Iterator[Proposal]:
    task = model.problem.task
    spread = sum(victim.costs[1] for victim in model.evicts) + 1
    chief = model.cost((spread, 1, 0))
    seen: set[frozenset[Victim]] = set()
    floor = 0, 0
    while True:
        model.cp.minimize(chief)
        outcome = exact.run(model, Effort(work))
        is_whole &= outcome.proved
        if outcome.best is None and not outcome.proved and not seen:
            outcome = exact.run(model, Effort(), first_will_do=True)
        if (assignment := outcome.best) is None:
            return
        chosen = model.chosen
        if is_whole and not seen:  # a cheaper set may have been turned down only for lack of time
            floor = costs_of(chosen)[:2]
        if any(victim.costs[2] for victim in chosen):
            least = sum(victim.costs[0] * spread + victim.costs[1] for victim in chosen)
            with model.no_worse(chief, least):
                model.cp.minimize(model.cost((0, 0, 1)))
                if better := exact.run(model, Effort(work)).best:
                    assignment, chosen = better, model.chosen
        (plan,) = plans_of(task, assignment)
        needed = sparing.needed(cluster, task.gangs[0], plan, chosen, quota) if prune else chosen
        for selection in (needed, chosen):
            if frozenset(selection) not in seen:
                seen.add(frozenset(selection))
                yield Proposal(selection, plan, floor)
        model.forbid_choice(chosen)
