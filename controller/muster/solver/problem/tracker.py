"""Follows affinity and spread while pods are bound one at a time, as kube-scheduler sees them."""

import numpy as np

from muster.model.cluster import Ints, Mask
from muster.solver.problem.columns import MISSING
from muster.solver.problem.rules import Even, Near, Rules


class Tracker:
    """Targets per domain for each rule, from the residents onwards."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.near: list[tuple[Near, list[Ints]]] = [
            (r, [node_pod.copy() for node_pod in r.node_pods]) for r in rules.near
        ]
        self.even: list[tuple[Even, Ints]] = [(r, np.append(r.node_pods, 0)) for r in rules.even]

    def allowed(self, role: int, rows: Ints) -> Mask:
        """Where kube-scheduler would accept the role's next pod."""
        mask = np.ones(len(rows), bool)
        for near, counts in self.near:
            if role in near.owners and (role not in near.targets or any(count.any() for count in counts)):
                for codes, present in zip(near.codes, counts, strict=True):
                    mask &= present[codes[rows]] > 0
        for even, held in self.even:
            if role in even.owners:
                domains = even.codes[rows]
                mask &= (domains != MISSING) & (held[domains] + (role in even.targets) <= ceiling(even, held))
        return mask

    def one_at_a_time(self, role: int) -> bool:
        """Whether each of the role's pods changes where the next may go on the same node."""
        return any(role in even.owners and role in even.targets for even, _ in self.even)

    def add(self, role: int, row: int, count: int = 1) -> None:
        """Count bound pods, or with a negative count take them back."""
        tallies = [(even.codes, held) for even, held in self.even if role in even.targets]
        for near, counts in self.near:
            tallies += zip(near.codes, counts, strict=True) if role in near.targets else ()
        for codes, held in tallies:
            if codes[row] != MISSING:
                held[codes[row]] += count


def ceiling(even: Even, held: Ints) -> int:
    """The most targets that an owner's domain may hold, given `Tracker`'s counts for the rule."""
    return even.skew + (0 if even.from_zero or len(held) == 1 else int(held[:-1].min()))
