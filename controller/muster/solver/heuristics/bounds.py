"""Lower bounds, by vector arithmetic on the nodes' shares of the gang.

Every test here is necessary for a placement, so a node that fails one is in no placement, and when none
is left that is a proof.
"""

from collections.abc import Sequence

import numpy as np

from muster.model.cluster import Floats, Ints, Mask
from muster.solver.problem.arrays import Limit, Problem
from muster.solver.problem.columns import MISSING

WHOLE = 1 - 1e-7
"""What shares must add up to. The slack absorbs rounding, and only ever weakens a bound."""

_ROUNDS = 4
_PRICE_POINTS = (0.999, 0.8, 0.6, 0.4)


def capacity(problem: Problem, tier: int) -> Floats:
    """By measure and domain: the largest share of the gang that the domain can take."""
    starts = problem.tiers[tier].starts
    sums = problem.shares if len(starts) == len(problem) else np.add.reduceat(problem.shares, starts, axis=1)
    if problem.task.limits:
        sums = np.vstack([sums, *(_limited(problem, tier, limit) for limit in problem.task.limits)])
    return np.minimum(sums, 1.0)


def roomy(problem: Problem, tier: int) -> Mask:
    """The domains that might hold the whole gang."""
    return capacity(problem, tier).min(axis=0) >= WHOLE


def fewest(problem: Problem, arena_tier: int, tier: int) -> Ints:
    """For each domain of `arena_tier`, the fewest of its domains of `tier` that might hold the gang."""
    arenas = _parents(problem, arena_tier, tier)
    running, starts = _running_totals(capacity(problem, tier), arenas)
    short = running[:, 1:] - running[:, starts[arenas]] < WHOLE
    return np.add.reduceat(short, starts[:-1], axis=1, dtype=np.int64).max(axis=0) + 1


def arena_tier(budget: Sequence[int]) -> int:
    """The narrowest tier down to which a budget allows only one domain."""
    return next((tier for tier, most in enumerate(budget) if most > 1), len(budget)) - 1


def survivors(problem: Problem, budget: Sequence[int]) -> Problem | None:
    """The nodes that may be in a placement on at most `budget[t]` domains of each tier t, or None."""
    arena = arena_tier(budget)
    for _ in range(_ROUNDS):
        before = len(problem)
        for tier in range(arena, len(budget)):
            if not len(problem):
                return None
            if tier == arena:
                keep = roomy(problem, tier)
            else:
                keep = _among_best(capacity(problem, tier), _parents(problem, arena, tier), budget[tier])
            problem = _keeping(problem, tier, keep)
        for tier in range(arena + 1, len(budget) - 1):
            if len(problem):
                priced = _priced(problem, tier, len(budget) - 1, budget[-1])
                problem = _keeping(
                    problem, tier, _among_best(priced, _parents(problem, arena, tier), budget[tier])
                )
        if len(problem) == before or arena == len(budget) - 1:
            break
    return problem if len(problem) else None


def _keeping(problem: Problem, tier: int, domains: Mask) -> Problem:
    return problem if domains.all() else problem.only(domains[problem.tiers[tier].ids])


def _parents(problem: Problem, wide: int, narrow: int) -> Ints:
    return problem.tiers[wide].ids[problem.tiers[narrow].starts]


def _running_totals(values: Floats, arenas: Ints) -> tuple[Floats, Ints]:
    """Running sums of `values` (at most 1), largest first within each arena, and where the arenas start."""
    offsets = 2.0 * arenas
    ranked = offsets - np.sort(offsets - values, axis=1)
    running = np.zeros((len(values), len(arenas) + 1))
    np.cumsum(ranked, axis=1, out=running[:, 1:])
    return running, np.searchsorted(arenas, np.arange(arenas[-1] + 2))


def _among_best(values: Floats, arenas: Ints, most: int) -> Mask:
    """The domains that, with the best `most` - 1 others of their arena, add up to the whole gang."""
    running, starts = _running_totals(values, arenas)

    def best(count: int) -> Floats:
        return running[:, np.minimum(starts[:-1] + count, starts[1:])] - running[:, starts[:-1]]

    enough = best(most).min(axis=0) >= WHOLE
    return enough[arenas] & (best(most - 1)[:, arenas] + values >= WHOLE).all(axis=0)


def _priced(problem: Problem, wide: int, narrow: int, most: int) -> Floats:
    """Measures for the wide tier that also count on there being at most `most` narrow domains.

    For any price p, narrow domains that hold the gang exceed p by at least 1 - p * most in all. So a wide
    domain is worth only the sum of its narrow domains' excess, and many small ones are worth little.
    """
    starts = np.searchsorted(problem.tiers[narrow].starts, problem.tiers[wide].starts)
    rows = [np.ones(len(starts))]
    for values in capacity(problem, narrow):
        ranked = np.sort(values)
        below = np.searchsorted(ranked, np.array(_PRICE_POINTS) / most) - 1
        for price in set(ranked[below[below >= 0]].tolist()) - {0.0}:
            excess = np.add.reduceat(np.maximum(values - price, 0), starts)
            rows.append(np.minimum(excess / (1 - price * most), 1.0))
    return np.stack(rows)


def _limited(problem: Problem, tier: int, limit: Limit) -> Floats:
    """One more measure: the share of the limit's roles that each domain can take within that limit."""
    task, ids = problem.task, problem.tiers[tier].ids
    codes = limit.codes[problem.rows]
    width = int(codes.max()) + 2
    cells, first, inverse = np.unique(ids * width + codes + 1, return_index=True, return_inverse=True)
    held = np.bincount(inverse, problem.caps[list(limit.roles)].sum(axis=0))
    if limit.rivals:
        whole = len(limit.roles)
        return np.bincount(cells // width, np.where(codes[first] == MISSING, whole, 1) * (held > 0)) / whole
    if limit.most is not None:
        held = np.minimum(held, limit.most[codes[first]])
    elif tier <= (task.topology.tier_of(limit.key) or 0):
        held -= held % limit.step
    return np.bincount(cells // width, held) / task.counts[list(limit.roles)].sum()
