"""Places a service with the least skew over zones and then nodes, counting the replicas that it has."""

from dataclasses import replace

import numpy as np

from muster.api import keys
from muster.model.cluster import Floats, Ints
from muster.solver.cpsat import exact, objectives
from muster.solver.cpsat.exact import Effort
from muster.solver.heuristics import bounds, packing
from muster.solver.heuristics.order import binding_order
from muster.solver.heuristics.stepping import Stepper
from muster.solver.problem import columns
from muster.solver.problem.arrays import Assignment, Problem, SearchResult, Task
from muster.solver.problem.rules import Rules, running_per_domain
from muster.solver.scoring.score import Scorer
from muster.solver.search import tighten

_ARENAS_TRIED = 8
_WORK = 0.05  # for each second of the time limit


class _Replicas:
    """The service's replicas by zone and by node. A node without a zone is a zone by itself."""

    def __init__(self, task: Task) -> None:
        cluster, levels, siblings = task.cluster, task.topology.levels, task.gangs[0].siblings
        zones = columns.label(cluster, keys.ZONE)
        if not zones.values and levels:
            zones = columns.label(cluster, levels[0])
        rows = np.arange(len(cluster.nodes))
        self.codes = (np.where(zones.codes == columns.MISSING, len(zones.values) + rows, zones.codes), rows)
        self.held = [
            running_per_domain(cluster, siblings, codes) if siblings else np.zeros(codes.max() + 1, np.int64)
            for codes in self.codes
        ]

    def skew(self, assignment: Assignment) -> list[int]:
        """The sums of squares over zones and nodes, which are least when the counts are most even."""
        pods = assignment.counts.sum(axis=0)
        return [
            int(np.square(held + np.bincount(codes[assignment.rows], pods, len(held))).sum())
            for codes, held in zip(self.codes, self.held, strict=True)
        ]


class _Spread:
    """One pod at a time to the emptiest zone and node. With one role and no rules, that is the least skew."""

    def __init__(self, problem: Problem, replicas: _Replicas, scorer: Scorer) -> None:
        self._rows, self._scorer = problem.rows, scorer
        self._zones = replicas.codes[0][problem.rows]
        self._in_zone = replicas.held[0].copy()
        self._on_node = replicas.held[1][problem.rows]

    def crowding(self) -> Floats:
        return self._in_zone[self._zones] * 1e6 + self._on_node

    def choose(self, role: int, nodes: Ints, room: Ints, counts: Ints) -> tuple[int, int]:
        rows, after = self._rows[nodes], counts[:, nodes]
        after[role] += 1
        costs = self._scorer.costs(rows, after)
        for pull in self._scorer.pulls:
            if pull.owner == role:
                taken = pull.codes[self._rows[counts[list(pull.targets)].any(axis=0)]]
                costs -= self._scorer.pull_weight(pull) * np.isin(
                    pull.codes[rows], taken[taken != columns.MISSING]
                )
        return int(nodes[np.argmin(costs)]), 1

    def placed(self, node: int, count: int) -> None:
        self._in_zone[self._zones[node]] += count
        self._on_node[node] += count


def evenest(problem: Problem, scorer: Scorer) -> SearchResult:
    task = problem.task
    alive = bounds.survivors(problem, (1,) * (task.within + 1))
    if alive is None:
        return SearchResult(None, proved=True)
    replicas = _Replicas(task)
    arenas = [alive]
    if task.within:
        roomiest = np.argsort(-np.bincount(alive.tiers[task.within].ids), kind="stable")
        arenas = [alive.inside(task.within, arena) for arena in roomiest[:_ARENAS_TRIED]]
    found = [each for arena in arenas if (each := _step(arena, replicas, scorer))]
    if not found:
        if (fit := tighten.any_fit(alive, scorer)).best is None:
            return fit
        found = [fit.best]
    best = min(found, key=lambda assignment: (replicas.skew(assignment), scorer.total(assignment)))
    if len(task.roles) == 1 and _is_least(alive, best, replicas, scorer):
        return SearchResult(best, proved=True, fewest_domains=True)
    return _improve(alive, best, replicas)


def _step(problem: Problem, replicas: _Replicas, scorer: Scorer) -> Assignment | None:
    for order in packing.role_orders(problem):
        counts = Stepper(problem, _Spread(problem, replicas, scorer)).run(order)
        if counts is not None and binding_order(problem.task, problem.assignment(counts)).steps is not None:
            return problem.assignment(counts)
    return None


def _is_least(problem: Problem, best: Assignment, replicas: _Replicas, scorer: Scorer) -> bool:
    """Whether one role's skew is what it would be without the rules between its pods."""
    task = problem.task
    if task.plain and not task.within:
        return True
    roles = [replace(task.roles[0], slices=())]
    unruled = replace(task, rules=Rules(task.rules.conflicts), roles=roles, volumes=None, devices=None)
    ideal = _step(replace(problem, task=unruled), replicas, scorer)
    return ideal is not None and replicas.skew(ideal) == replicas.skew(best)


def _improve(problem: Problem, best: Assignment, replicas: _Replicas) -> SearchResult:
    effort = Effort(_WORK * problem.task.settings.time_limit)
    model = effort.model_of(problem) if len(problem) <= 4 * tighten.SMALL else None
    if model is None:
        return SearchResult(best)
    model.limit((1,) * (problem.task.within + 1))
    model.hint(best)
    (zones, _), (nodes, most) = (
        objectives.unevenness(model, codes, held)
        for codes, held in zip(replicas.codes, replicas.held, strict=True)
    )
    model.cp.minimize(zones * (most + 1) + nodes)
    outcome = exact.run(model, effort)
    if outcome.best and replicas.skew(outcome.best) < replicas.skew(best):
        best = outcome.best
    proved = outcome.proved and outcome.best is not None
    return SearchResult(best, proved, fewest_domains=proved)
