"""A quick, tight placement for a batch gang: choose domains from the top down, then fill their nodes."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from muster.model.cluster import Floats, Mask
from muster.solver.heuristics import bounds, packing
from muster.solver.heuristics.order import binding_order
from muster.solver.heuristics.stepping import Packed, Stepper
from muster.solver.problem.arrays import Assignment, Problem
from muster.solver.scoring.score import Scorer

_ARENAS_TRIED = 3
_MARGINS = (1.0, 1.04, 1.12, 1.3, 2.0, 4.0, 16.0)


def greedy(problem: Problem, scorer: Scorer, widest: int, *, is_loose: bool = False) -> Assignment | None:
    """The best of a few tries inside one domain, of the narrowest tier that works, from `widest` down.

    If `is_loose`, the first placement will do, on however many domains inside that one.
    """
    task = problem.task
    for tier in range(len(problem.tiers) - 1, widest - 1, -1):
        roomy = bounds.roomy(problem, tier)
        if not roomy.any():
            continue
        inside = problem if roomy.all() else problem.only(roomy[problem.tiers[tier].ids])
        if task.plain and tier == len(problem.tiers) - 1:
            found = _on_one_node(inside, scorer)
        else:
            arenas = ranked_arenas(inside, tier, scorer)[:_ARENAS_TRIED]
            fills = (_fill(inside.inside(tier, arena), scorer, is_loose) for arena in arenas)
            found = list(islice(filter(None, fills), 1 if is_loose else None))
        if len(found) == 1:
            return found[0]
        if found:
            return min(
                found,
                key=lambda assignment: (
                    task.topology.spanned(assignment.rows),
                    round(scorer.total(assignment), 9),
                ),
            )
    return None


def refine(problem: Problem, assignment: Assignment, scorer: Scorer) -> Assignment:
    """A plain gang's placement, moved to cheaper nodes of the domains that it already uses."""
    leaves = problem.task.topology.tiers[-2]
    region = problem.only(np.isin(leaves[problem.rows], leaves[assignment.rows]))
    counts = np.zeros_like(region.caps)
    counts[:, np.isin(region.rows, assignment.rows)] = assignment.counts
    order = packing.role_orders(region)[0]
    return region.assignment(packing.pack_cheaply(region, order, counts, scorer, node_costs(region, scorer)))


def ranked_arenas(problem: Problem, tier: int, scorer: Scorer) -> list[int]:
    """The tier's domains, most promising first: by lower bounds, then by what their nodes would cost."""
    ids = problem.tiers[tier].ids
    if len(problem.tiers[tier]) == 1:
        return [0]
    fewest = [bounds.fewest(problem, tier, narrow) for narrow in range(tier + 1, len(problem.tiers))]
    wanted = (fewest[-1] if fewest else np.ones(len(problem), np.int64))[ids]
    # Guess at the nodes that would be used: the largest, where all that take their fair part count as equal.
    costs, size = node_costs(problem, scorer), np.minimum(_bulk(problem.shares), 1 / wanted)
    ranked = np.lexsort((costs, -size, ids))
    likely = np.arange(len(problem)) - problem.tiers[tier].starts[ids] < wanted
    guess = np.bincount(ids, costs[ranked] * likely)
    return np.lexsort((guess, *fewest[::-1])).tolist()


def regions(problem: Problem, scorer: Scorer) -> Iterator[Problem]:
    """Growing parts of the problem, from the fewest domains that might do up to all of it."""
    seen, costs = 0, node_costs(problem, scorer)
    for margin in _MARGINS:
        region, region_costs = problem, costs
        for tier in range(1, len(problem.tiers) - 1):
            if len(region.tiers[tier]) > 1:
                keep = _cover(region, tier, margin, region_costs)[region.tiers[tier].ids]
                region, region_costs = region.only(keep), region_costs[keep]
        if seen < len(region) < len(problem):
            seen = len(region)
            yield region
    yield problem


def node_costs(problem: Problem, scorer: Scorer) -> Floats:
    """Roughly what using each node would cost, before it is known what goes on it."""
    pods = scorer.per_pod[:, problem.rows] * (problem.caps > 0)
    mix = problem.task.counts / problem.task.counts.sum()
    return scorer.opening[problem.rows] + mix @ pods


def _on_one_node(problem: Problem, scorer: Scorer) -> list[Assignment]:
    """Every one of these nodes has room for the whole gang, so the cheapest is the best there is."""
    counts, conflicts = problem.task.counts[:, None], problem.task.rules.conflicts
    if conflicts.sum() > conflicts.trace():
        return []
    fits = (problem.caps >= counts).all(axis=0) & (problem.free >= problem.need.T @ counts).all(axis=0)
    rows = problem.rows[fits]
    return [Assignment(rows[[np.argmin(scorer.costs(rows, counts))]], counts)] if len(rows) else []


def _fill(arena: Problem, scorer: Scorer, is_loose: bool) -> Assignment | None:
    task = arena.task
    for region in [arena] if is_loose else regions(arena, scorer):
        costs, found = node_costs(region, scorer), []
        for order in packing.role_orders(region):
            counts = (
                packing.pack(region, order, costs)
                if task.plain
                else Stepper(region, Packed(region, costs)).run(order)
            )
            if counts is not None:
                found.append(region.assignment(counts))
            if found and is_loose and not task.ties_nodes:
                break
        for assignment in sorted(found, key=lambda candidate: task.topology.spanned(candidate.rows)):
            if binding_order(task, assignment).steps is not None:
                return assignment
        if task.settings.seconds_left() < 0:
            break
    return None


def _bulk(shares: Floats) -> Floats:
    """One size for each node: its share by the measure that is scarcest over all of them."""
    return shares[np.argmin(shares.sum(axis=1))]


def _cover(problem: Problem, tier: int, margin: float, costs: Floats) -> Mask:
    """Few domains that together hold `margin` times the gang by every measure, as far as there are any."""
    starts = problem.tiers[tier].starts
    shares = bounds.capacity(problem, tier)
    bulk = _bulk(problem.shares)
    weight = np.add.reduceat(bulk, starts) + 1e-12
    # Among equals prefer large nodes, of which fewer are needed, and then cheap ones.
    merit = (
        np.add.reduceat(bulk * bulk, starts) - 1e-3 * bulk.max() * np.add.reduceat(bulk * costs, starts)
    ) / weight
    chosen: Mask = shares[shares.sum(axis=1) < margin * bounds.WHOLE].any(axis=0)  # all that help
    missing = np.maximum(margin - shares[:, chosen].sum(axis=1, keepdims=True), 0)
    while missing.max() > 1 - bounds.WHOLE:
        gain = np.minimum(shares, missing)
        progress = np.where(chosen, 0, (missing.T * missing.T @ gain)[0])
        best = np.argmax(progress + 1e-6 * merit * (progress > 0))
        if progress[best] <= 0:
            break
        chosen[best] = True
        missing -= gain[:, best, None]
    return chosen
