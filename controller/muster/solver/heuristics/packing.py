"""Greedy bin packing for plain gangs, a whole array of nodes at a time."""

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.solver.problem.arrays import Problem
from muster.solver.scoring.score import Scorer


def role_orders(problem: Problem) -> list[tuple[int, ...]]:
    """Orders in which to serve the roles: largest pods first, and least room to spare first."""
    room = problem.caps.sum(axis=1).clip(min=1)
    keys = (-_sizes(problem), -problem.task.counts / room)
    return list(dict.fromkeys(tuple(np.argsort(key, kind="stable").tolist()) for key in keys))


def pack(problem: Problem, order: tuple[int, ...], costs: Floats) -> Ints | None:
    """Pods by role and node. It takes the nodes that hold most of what is left, the cheaper among equals."""
    remaining, sizes = problem.task.counts.copy(), _sizes(problem)
    counts = np.zeros_like(problem.caps)
    unused = np.ones(len(problem), bool)
    while remaining.any():
        loads = fullest_loads(problem, order, remaining) * unused
        worth = sizes @ loads
        ranked = np.lexsort((costs, -worth))[: np.count_nonzero(worth)]
        if not len(ranked):
            return None
        chosen = ranked[(np.cumsum(loads[:, ranked], axis=1) <= remaining[:, None]).all(axis=0)]
        counts[:, chosen] = loads[:, chosen]
        remaining -= loads[:, chosen].sum(axis=1)
        unused[chosen] = False
    return counts


def fullest_loads(problem: Problem, order: tuple[int, ...], remaining: Ints) -> Ints:
    """By role and node: what each node would take of the remaining pods, serving the roles in order."""
    conflicts = problem.task.rules.conflicts
    loads, free = np.zeros_like(problem.caps), problem.free.copy()
    for r in order:
        if remaining[r]:
            fit = np.minimum(problem.room(r, free), remaining[r])
            loads[r] = fit * ~loads[conflicts[r]].any(axis=0) if conflicts[r].any() else fit
            free -= problem.need[r, :, None] * loads[r]
    return loads


def pack_cheaply(
    problem: Problem, order: tuple[int, ...], counts: Ints, scorer: Scorer, costs: Floats
) -> Ints:
    """A packing on no more nodes than `counts` that does without the costliest nodes, if there is one."""
    most = np.count_nonzero(counts.any(axis=0))
    ceilings = np.unique(costs[costs < costs[counts.any(axis=0)].max()])
    found = [counts]
    while len(ceilings):
        middle = len(ceilings) // 2
        cheap = costs <= ceilings[middle]
        shares = np.sort(problem.shares[:, cheap], axis=1)[:, -most:]
        packed = pack(problem.only(cheap), order, costs[cheap]) if shares.sum(axis=1).min() > 0.999 else None
        if packed is not None and np.count_nonzero(packed.any(axis=0)) <= most:
            found[1:] = [np.zeros_like(counts)]
            found[1][:, cheap] = packed
            ceilings = ceilings[:middle]
        else:
            ceilings = ceilings[middle + 1 :]
    settled = [_settle(problem, counts, scorer) for counts in found]
    return min(
        settled, key=lambda counts: (counts.any(axis=0).sum(), scorer.total(problem.assignment(counts)))
    )


def _settle(problem: Problem, counts: Ints, scorer: Scorer) -> Ints:
    """Move each node's whole load to wherever among the problem's nodes it costs least."""
    counts = counts.copy()
    used = counts.sum(axis=0) > 0
    for load in dict.fromkeys(map(tuple, counts[:, used].T.tolist())):
        column = np.array(load)[:, None]
        holders = (counts == column).all(axis=0)
        fits = (problem.caps >= column).all(axis=0) & (problem.free >= problem.need.T @ column).all(axis=0)
        options = np.flatnonzero(holders | (fits & ~used))
        best = options[
            np.argsort(scorer.costs(problem.rows[options], column), kind="stable")[: holders.sum()]
        ]
        counts[:, holders], used[holders] = 0, False
        counts[:, best], used[best] = column, True
    return counts


def _sizes(problem: Problem) -> Floats:
    """How much of the nodes' room one pod of each role takes, by the resource that it is shortest of."""
    alone = 1 / (problem.caps.sum(axis=1) + 1) / 1000
    shared = (problem.need / (problem.free.sum(axis=1, dtype=float) + 1)).max(axis=1, initial=0)
    return alone + shared
