"""What the CP-SAT model minimises."""

import numpy as np
from ortools.sat.python.cp_model import LinearExpr

from muster.model.cluster import Ints
from muster.solver.cpsat.model import Model
from muster.solver.scoring.score import Scorer

_LARGEST_WEIGHT = 10**12
_SOFT_STEPS = 1000


def tightness(model: Model, first_tier: int = 1) -> LinearExpr:
    """Domains used, tier by tier from `first_tier`, each tier outweighing all that are narrower."""
    pods = int(model.problem.task.counts.sum())
    total, reach = LinearExpr.sum([]), 1
    for used in model.used[first_tier:]:
        base = min(len(used), pods) + 1
        if len(used) > 1 and (reach := reach * base) < _LARGEST_WEIGHT:
            total = total * base + LinearExpr.sum(used)
    return total


def soft_cost(model: Model, scorer: Scorer) -> LinearExpr:
    """The part of the soft score that is linear. What pods leave stranded is judged on the answer."""
    rows = model.problem.rows
    variables = [*model.used[-1], *model.pods.values()]
    costs = [*scorer.opening[rows], *(scorer.per_pod[r, rows[n]] for r, n in model.pods)]
    for pull in scorer.pulls:
        others, weight = tuple(r for r in pull.targets if r != pull.owner), scorer.pull_weight(pull)
        for nodes in model.domains(pull.codes).values():
            own, other = model.present((pull.owner,), nodes), model.present(others, nodes)
            shared = model.cp.new_bool_var("")
            model.cp.add_min_equality(shared, [own, other])
            variables += [own, shared]
            costs += [weight * pull.counts_own, -weight]
    return LinearExpr.weighted_sum(variables, [round(cost * _SOFT_STEPS) for cost in costs])


def unevenness(model: Model, codes: Ints, node_pods: Ints) -> tuple[LinearExpr, int]:
    """How much the sum of squares of the replicas in each domain grows, and the most that it can."""
    roles = tuple(range(len(model.problem.task.roles)))
    pods = int(model.problem.task.counts.sum())
    terms = []
    for code, nodes in model.domains(codes).items():
        held, count, room = int(node_pods[code]), model.count(roles, nodes), model.room(roles, nodes)
        terms.append(model.cp.new_int_var(0, room * (2 * held + room), ""))
        for k in range(room):  # the chords of a parabola
            model.cp.add(terms[-1] >= (2 * held + 2 * k + 1) * count - k * (k + 1))
    return LinearExpr.sum(terms), pods * (2 * int(np.max(node_pods, initial=0)) + pods)
