"""The soft rules that pods state: preferred affinity, ScheduleAnyway spread and PreferNoSchedule taints."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from muster.model.cluster import Cluster, Floats, Ints
from muster.model.podrules import PodTerm
from muster.model.shape import PodShape
from muster.solver.problem import columns
from muster.solver.problem.arrays import Assignment, Task
from muster.solver.problem.columns import MISSING
from muster.solver.problem.rules import Roles, running_per_domain

_FULL_WEIGHT = 100


@dataclass(frozen=True, slots=True)
class Pull:
    """A role's wish to share domains with other pods of its gang or, with a negative weight, not to."""

    owner: int
    targets: Roles
    codes: Ints
    weight: float

    def cost(self, assignment: Assignment) -> float:
        """Each of the owner's domains costs if it has no other role's target, or for a repulsion, if it has.

        So a role that is drawn to itself pays for each domain, and one that repels itself gains by each.
        """
        codes, others = self.codes[assignment.rows], [r for r in self.targets if r != self.owner]
        own = set(codes[assignment.counts[self.owner] > 0].tolist()) - {MISSING}
        shared = own & set(codes[assignment.counts[others].any(axis=0)].tolist())
        return self.weight * (len(own) * self.counts_own - len(shared))

    @property
    def counts_own(self) -> bool:
        return self.weight > 0 or self.owner in self.targets


def states_preferences(shape: PodShape) -> bool:
    return bool(shape.node_preferences or any(_pod_terms(shape)))


def preference_costs(cluster: Cluster, shape: PodShape) -> Floats:
    """By row, how far a pod is from what it prefers of nodes and residents: 0 at best, about 1 at worst."""
    costs = (~columns.tolerated(cluster, shape.tolerations, soft=True)).astype(float)
    total = _total_weight(shape)
    for weight, node_term in shape.node_preferences:
        costs += weight / total * ~columns.matching_term(cluster, node_term)
    for weight, term in _pod_terms(shape):
        codes = columns.label(cluster, term.key).codes
        nearby = np.append(running_per_domain(cluster, term.query, codes), 0)[codes]
        crowding = nearby / max(nearby.max(initial=0), 1)
        costs += abs(weight) / total * (crowding if weight < 0 else 1 - crowding)
    return costs


def pulls_of(task: Task) -> list[Pull]:
    found = []
    for r, role in enumerate(task.roles):
        for weight, term in _pod_terms(role.shape):
            selects = task.cluster.node_pods.selects
            if targets := tuple(s for s, other in enumerate(task.roles) if selects(term.query, other.shape)):
                codes = columns.label(task.cluster, term.key).codes
                found.append(Pull(r, targets, codes, weight / _total_weight(role.shape)))
    return found


def _pod_terms(shape: PodShape) -> Iterator[tuple[int, PodTerm]]:
    yield from shape.pod_preferences
    yield from (
        (-_FULL_WEIGHT, PodTerm(spread.query, spread.key)) for spread in shape.spread if not spread.hard
    )


def _total_weight(shape: PodShape) -> int:
    return sum(weight for weight, _ in shape.node_preferences) + sum(abs(w) for w, _ in _pod_terms(shape))
