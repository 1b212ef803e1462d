"""Chooses victims for a gang in slices. Here it is each domain of the slices that answers to the prices.

A node that is cheap to clear is of no use unless its domain has enough others. So this gives a far higher
bound than the nodes do by themselves, and choices that they would never come to.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.solver.cpsat.choice import Choice, ChoiceModel
from muster.solver.patterns import rounding, sharing
from muster.solver.patterns.clearings import Clearings, Table
from muster.solver.patterns.prices import Relaxation, Response, relax
from muster.solver.patterns.rounding import Candidates
from muster.solver.patterns.slice_sums import SliceSums, in_groups
from muster.solver.patterns.slices import Slices

_MARKUPS = (1.1, 1.5, 4.0)
_WAYS, _STEPS = 200, 200
_WORK = 0.01  # for each second of the time limit


def cheapest_of(clearings: Clearings, choices: Sequence[Choice], demand: Ints, sizes: Ints) -> ChoiceModel:
    """The model that minimizes the first two costs, within the limits."""
    model = ChoiceModel(choices, demand, sizes, clearings.by_name)
    model.free(clearings.quota, list(model.evicts))
    model.respect(clearings.allowances)
    model.cp.minimize(model.cost((clearings.weight, 1, 0)))
    return model


class SlicedSearch:
    def __init__(self, table: Table, subsets: Ints, pods: Ints, slices: Slices) -> None:
        """A candidate is a subset with the pods that it has room for."""
        self._table, self._clearings = table, table.clearings
        elsewhere = np.arange(len(table.starts) - len(slices.domains)) + slices.domains.max() + 1
        self._domains = np.append(slices.domains, elsewhere)
        self._subsets, self._supply = subsets, np.hstack([pods, table.extras[subsets]])
        self._task = table.clearings.problem.task
        self._demand = np.append(self._task.counts.astype(float), table.clearings.limits)
        self._victims, self._seconds_left = cache(table.victims), self._task.settings.seconds_left
        sizes = np.append(slices.sizes, np.ones(table.extras.shape[1], np.int64))
        self.groups = in_groups(table.units[subsets], self._supply, sizes)
        self.bound = -math.inf
        """No choice among the candidates costs less."""

    def run(self, prices: Floats) -> Ints | None:
        """A candidate for each unit.

        If there are too many roles to add up at once, some come first, and the others go around their pods.
        """
        units, chosen = self._table.units[self._subsets], None
        kept = np.arange(len(units))
        for done, group in enumerate(self.groups):
            # Rough prices and an answer are worth more than the best prices and none.
            self._seconds_left = self._task.settings.with_share(0.6 / (len(self.groups) - done)).seconds_left
            sums = SliceSums(units[kept], self._supply[kept], self._domains, group)
            found, more = self._relax(sums, kept, prices), list[Response]()
            if chosen is None and self._table.is_shared and self._seconds_left() > 0:
                found, more = self._share_out(sums, found)
            self.bound = found.bound if chosen is None else self.bound
            if found.bound > self._clearings.total_cost or self._task.settings.seconds_left() <= 0:
                return None
            if (chosen := self._rounded(sums, kept, found, more)) is None:
                return None
            pods = self._supply[:, group > 1]
            kept = kept[(pods[kept] >= pods[chosen][units[kept]]).all(axis=1)]
            self._demand, prices = self._demand * (group == 1), found.prices * (group == 1)
        return chosen

    def _relax(self, sums: SliceSums, kept: Ints, start: Floats) -> Relaxation:
        costs = self._table.tied_costs[self._subsets[kept]]
        response_at = partial(sums.response_at, costs)
        return relax(response_at, self._demand, self._seconds_left, dearest=max(costs.max(), 1), start=start)

    def _share_out(self, sums: SliceSums, found: Relaxation) -> tuple[Relaxation, list[Response]]:
        """Also gives the responses on the way."""
        before, responses = self._table, list[Response]()

        def respond(table: Table, prices: Floats) -> tuple[Ints, Floats]:
            responses.append(sums.response_at(table.tied_costs[self._subsets], prices))
            return self._subsets[responses[-1].choices], responses[-1].supply.sum(axis=0)

        self._table, prices = sharing.agreed(before, found.prices, self._demand, respond, self._seconds_left)
        if (other := self._relax(sums, np.arange(len(self._subsets)), prices)).bound > found.bound:
            return other, responses
        self._table = before
        return found, responses

    def _rounded(self, sums: SliceSums, kept: Ints, found: Relaxation, more: list[Response]) -> Ints | None:
        """One of its responses for each domain: by local search, and then by CP-SAT among the closest."""
        roles, settings, table = len(self._task.counts), self._task.settings, self._table
        prices, wanted = found.prices[:roles], self._demand[:roles].astype(np.int64)
        sizes = prices + 0.1 * (prices.max() or 1)
        dearer = (np.append(sizes * markup * (wanted > 0), found.prices[roles:]) for markup in _MARKUPS)
        response_at = partial(sums.response_at, table.tied_costs[self._subsets[kept]])
        responses = [*found.responses, *more, *map(response_at, dearer)]
        by_unit = kept[np.stack([response.choices for response in responses])]
        supply, count = np.vstack([response.supply for response in responses]), found.weights.shape[1]
        costs = np.concatenate([table.whole_costs(own, self._domains) for own in self._subsets[by_unit]])
        costs -= supply[:, roles:] @ found.prices[roles:]
        first = rounding.drawn(found.weights) * count + np.arange(count)
        ways = Candidates(np.arange(len(supply)) % count, supply[:, :roles].astype(int), first, sizes, costs)
        many, places = rounding.best_of(ways)
        met = rounding.meet(many, wanted, _STEPS, settings.seconds_left)
        start = first[:0] if met is None else places[met]
        closest = rounding.best_of(replace(ways, sizes=prices), _WAYS)[1]
        choices = self._choices(ways, by_unit, np.union1d(closest, start))
        numbers = {choice: way for way, choice in choices.items()}
        model = cheapest_of(self._clearings, list(numbers), wanted, np.ones(roles, np.int64))
        model.hint({choices[way] for way in start.tolist()})
        chosen = model.solve(_WORK * min(settings.time_limit, 60), settings.seconds_left())[0]
        taken = np.array([numbers[choice] for choice in chosen], np.int64) if chosen else start
        if not len(taken):
            return None
        response_of = taken[np.argsort(taken % count)] // count
        answer: Ints = by_unit[response_of[self._domains], np.arange(len(self._domains))]
        return answer

    def _choices(self, ways: Candidates, by_unit: Ints, numbers: Ints) -> dict[int, Choice]:
        """In these, a domain stands for a node."""
        members = np.split(np.argsort(self._domains, kind="stable"), np.cumsum(np.bincount(self._domains)))
        found = {}
        for way in numbers.tolist():
            response, domain = divmod(way, len(ways.first))
            subsets = self._subsets[by_unit[response, members[domain]]].tolist()
            victims = dict.fromkeys(victim for subset in subsets for victim in self._victims(subset))
            found[way] = Choice(domain, tuple(victims), tuple(ways.supply[way].tolist()))
        return found
