"""The CP-SAT model that takes, for each node, one of a few choices of victims and pods."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import IntVar, LinearExpr

from muster.model.cluster import Ints
from muster.model.victims import Victim
from muster.solver.cpsat.engine import ENGINE, Limits
from muster.solver.cpsat.eviction import Evictions


@dataclass(frozen=True, slots=True)
class Choice:
    node: int
    victims: tuple[Victim, ...]
    pods: tuple[int, ...]  # by role
    domain: int = 0
    """The pods of one domain count only in whole slices."""


class ChoiceModel(Evictions):
    def __init__(
        self, choices: Sequence[Choice], demand: Ints, slice_sizes: Ints, by_name: Mapping[str, Victim]
    ) -> None:
        self.cp = cp_model.CpModel()
        self._begin(by_name)
        by_node: dict[int, list[Choice]] = defaultdict(list)
        for choice in choices:
            by_node[choice.node].append(choice)
        self._settled = [own[0] for own in by_node.values() if len(own) == 1]
        self._flags: dict[Choice, IntVar] = {}
        for victim in (victim for choice in self._settled for victim in choice.victims):
            self.cp.add_bool_or([self.evict(victim)])
        for own in (own for own in by_node.values() if len(own) > 1):
            self._add_node(own)
        for role, (pods, size) in enumerate(zip(demand.tolist(), slice_sizes.tolist(), strict=True)):
            self._add_demand(role, pods, size)

    def hint(self, chosen: Collection[Choice]) -> None:
        victims = {victim for choice in chosen for victim in choice.victims}
        for choice, flag in self._flags.items() if chosen else ():
            self.cp.add_hint(flag, choice in chosen)
        for victim, flag in self.evicts.items() if chosen else ():
            self.cp.add_hint(flag, victim in victims)

    def solve(self, work: float, seconds: float) -> tuple[list[Choice] | None, bool]:
        """A choice for each node, and whether these are proved the best, or that there are none."""
        answer = ENGINE.get()(self.cp.proto, Limits(work, max(seconds, 0), first_will_do=False))
        if answer.status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            return None, answer.status == cp_model.INFEASIBLE
        self._note(answer.values)
        taken = [choice for choice, flag in self._flags.items() if answer.values[flag.index]]
        return self._settled + taken, answer.status == cp_model.OPTIMAL

    def _add_node(self, choices: list[Choice]) -> None:
        needing: dict[Victim, list[IntVar]] = defaultdict(list)
        for choice in choices:
            flag = self._flags[choice] = self.cp.new_bool_var("")
            for victim in choice.victims:
                needing[victim].append(flag)
        self.cp.add_exactly_one(self._flags[choice] for choice in choices)
        for victim, flags in needing.items():
            self.cp.add(LinearExpr.sum(flags) <= self.evict(victim))

    def _add_demand(self, role: int, pods: int, size: int) -> None:
        settled: dict[int, int] = defaultdict(int)
        flagged: dict[int, list[Choice]] = defaultdict(list)
        for choice in self._settled:
            settled[choice.domain if size > 1 else 0] += choice.pods[role]
        for choice in (choice for choice in self._flags if choice.pods[role]):
            flagged[choice.domain if size > 1 else 0].append(choice)
        slices: list[LinearExpr | int] = [
            settled[domain] // size for domain in settled.keys() - flagged.keys()
        ]
        for domain, own in flagged.items():
            counts = [choice.pods[role] for choice in own]
            held = LinearExpr.weighted_sum([self._flags[choice] for choice in own], counts) + settled[domain]
            if size > 1:
                most = (int(np.sum(counts)) + settled[domain]) // size
                slices.append(whole := self.cp.new_int_var(0, most, ""))
                self.cp.add(held >= size * whole)
            else:
                slices.append(held)
        self.cp.add(LinearExpr.sum(slices) >= pods // size)
