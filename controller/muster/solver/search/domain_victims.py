"""Chooses victims in one domain: each node weighs what clearing it costs against the pods it could take.

The prices give a lower bound, and for every choice how far it would take an answer above that. CP-SAT then
chooses among those that stay closest. If no choice that was left out could do better, that is a proof.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.model.victims import Victim
from muster.solver.cpsat.choice import Choice, ChoiceModel
from muster.solver.patterns import rounding, sharing, whole_slices
from muster.solver.patterns.clearings import Clearings, Table
from muster.solver.patterns.mixes import Best, Mixes, fitting
from muster.solver.patterns.prices import Relaxation, Response, relax
from muster.solver.patterns.rounding import Candidates
from muster.solver.patterns.slice_sums import first_best
from muster.solver.patterns.slices import Slices
from muster.solver.problem.arrays import Assignment
from muster.solver.search import tight_fit
from muster.solver.search.sliced_victims import SlicedSearch, cheapest_of

_CHOICES = (250, 1000)
"""Beyond one for each node, at the first try and at the second."""
_WORK = 0.04  # for each try and second of the time limit
_MARKUPS = (1.0, 1.5, 4.0, 1e2, 1e5)
_STEPS = 400
_FEW_REMAINDERS, _FEW_MIXES = 64, 50
_MARGINS, _FITTING_STEPS = (1.02, 1.05, 1.09, 1.15, 1.25, 1.5, 2.0), 60
_ROUGH = 0.1
_FAR = 1.02
_FEW_NODES = 250
"""Among more, CP-SAT takes long over slices, and seldom betters what their domains have chosen."""
SLACK = 1e-3


@dataclass(frozen=True, slots=True)
class Found:
    victims: list[Victim]
    assignment: Assignment
    """It may break rules that tie nodes together, or by which a pod keeps others away."""
    cost: tuple[int, int]
    """The first two costs as one number, and the third."""
    floor: tuple[int, int] = (0, 0)
    """No victims have lower first two costs."""


class DomainSearch:
    """In one domain of the level that the gang must keep to."""

    def __init__(self, clearings: Clearings, mixes: Mixes, domain: int) -> None:
        self._clearings, self._mixes, self._task = clearings, mixes, clearings.problem.task
        self._problem = clearings.problem.inside(self._task.within, domain)
        self._slices, self._table = Slices(self._problem), clearings.table(domain)
        self._roles, self._work = len(self._task.roles), _WORK * min(self._task.settings.time_limit, 60)
        self._demand: Floats = np.append(self._task.counts.astype(float), clearings.limits)
        self._relaxed = self._relax(self._demand)
        if self._table.is_shared and len(self._table.units) > _CHOICES[0]:
            self._share_out()
        self.bound: float = math.ceil(self._relaxed.bound - SLACK)
        """No victims for this domain cost less."""

    def floors(self) -> Floats:
        """For every domain, the bound that these prices give."""
        return self._clearings.floors(self._mixes, self._relaxed.prices)

    def run(self, to_beat: float, weight: float) -> list[Found]:
        """It gives up if its first try ends far from the bound, and at a higher multiple of `weight`."""
        if self.bound > to_beat or self._relaxed.value > self._clearings.total_cost:
            return []
        starts = {own: answer for own in map(tuple, self._in_slices()) if (answer := self._found(own))}
        found, start = list(starts.values()), list(min(starts, key=lambda own: starts[own].cost, default=()))
        if self.bound > to_beat or (found and len(self._problem) > _FEW_NODES):
            return found
        settled: ChoiceModel | None = None
        for most in _CHOICES if self._task.settings.seconds_left() > 0 else ():
            pairs, reach = self._closest(most, to_beat - self._relaxed.bound_at_prices)
            if not (start or self._slices) and (start := self._quick_choices(pairs)):
                found += filter(None, [self._found(start)])
            model = self._model([*self._choices(*pairs), *start], start)
            chosen, is_settled = model.solve(self._work, self._task.settings.seconds_left())
            if chosen:
                answer = self._found(start := chosen, model.chosen)
                found, is_settled = [*found, *filter(None, [answer])], is_settled and answer is not None
                settled = model if is_settled else settled
            own = min((answer.cost[0] for answer in found), default=math.inf)
            if is_settled:
                self.bound = max(self.bound, min(own, np.ceil(self._relaxed.bound_at_prices + reach - SLACK)))
            to_beat = min(to_beat, own)
            is_far = _FAR * self.bound < own < math.inf and own // weight > self.bound // weight
            settled = None if is_far else settled
            if self.bound >= to_beat or is_far or not is_settled or self._task.settings.seconds_left() <= 0:
                break
        return [*found, *self._younger(settled, to_beat)] if settled else found

    def _relax(self, demand: Floats, start: Floats | None = None, gap: float = 0.0) -> Relaxation:
        dearest, seconds_left = max(float(self._table.costs.max()), 1), self._task.settings.seconds_left
        return relax(self._response_at, demand, seconds_left, dearest=dearest, start=start, gap=gap)

    def _share_out(self) -> None:
        def respond(table: Table, prices: Floats) -> tuple[Ints, Floats]:
            self._table = table
            response = self._response_at(prices)
            return response.choices[0], response.supply.sum(axis=0)

        before = self._table
        self._table, prices = sharing.agreed(
            before, self._relaxed.prices, self._demand, respond, self._task.settings.seconds_left
        )
        if (relaxed := self._relax(self._demand, prices)).bound > self._relaxed.bound:
            self._relaxed = relaxed
        else:
            self._table = before

    def _gains(self, prices: Floats, best: Best) -> tuple[Ints, Floats, Floats]:
        """By subset: its best mix, what that and the subset come to, and a ceiling on that."""
        table = self._table
        own = table.extras @ prices[self._roles :] - table.costs
        return (
            best.mixes[table.rooms],
            own + best.values[table.rooms],
            own + best.ceilings[table.rooms],
        )

    def _response_at(self, prices: Floats) -> Response:
        return self._response(prices, self._mixes.best(prices[: self._roles]))

    def _response(self, prices: Floats, best: Best) -> Response:
        table, (mixes, gains, ceilings) = self._table, self._gains(prices, best)
        gains -= 1e-9 * table.ages
        chosen = first_best(gains, table.starts)
        supply = np.hstack([self._mixes.pods[mixes[chosen]], table.extras[chosen]])
        ceiling = float(np.maximum.reduceat(ceilings, table.starts).sum())
        return Response(supply, table.costs[chosen], ceiling, np.stack([chosen, mixes[chosen]]))

    def _in_slices(self) -> Iterator[list[Choice]]:
        """Answers to start from. Adding up the remainders of each domain also raises the bound."""
        if not self._slices:
            return
        if is_wide := whole_slices.are_wide(self._slices.domains):
            yield self._quick_choices(self._closest(_CHOICES[0], math.inf)[0])
        has_few_mixes = len(self._mixes.pods) <= _FEW_MIXES
        if has_few_mixes or math.prod(self._slices.sizes.tolist()) <= _FEW_REMAINDERS:
            table, prices = self._table, self._relaxed.prices
            best = self._mixes.best(prices[: self._roles])
            worth = best.ceilings[table.rooms]
            *pairs, cut = self._mixes.worth_between(prices[: self._roles], table.rooms, 0 * worth, worth)
            subsets, mixes = np.hstack([self._response(prices, best).choices, np.array(pairs)])
            search = SlicedSearch(table, subsets, self._mixes.pods[mixes], self._slices)
            if len(search.groups) == 1 or (search.groups and has_few_mixes):
                chosen = search.run(prices)
                self.bound = self.bound if cut else max(self.bound, np.ceil(search.bound - SLACK))
                yield [] if chosen is None else self._choices(subsets[chosen], mixes[chosen])
                return
        if not is_wide:
            yield self._with_room_to_spare()

    def _with_room_to_spare(self) -> list[Choice]:
        """The victims that more pods would need if there were no slices, and a tight fit in their place."""
        found, settings = list[Choice](), self._task.settings
        low, high = 0, len(_MARGINS)
        while low < high and settings.seconds_left() > (settings.time_limit / 4 if found else 0):
            choices = self._with_margin(_MARGINS[middle := (low + high) // 2])
            found, low, high = (choices, low, middle) if choices else (found, middle + 1, high)
        return found

    def _with_margin(self, margin: float) -> list[Choice]:
        rooms, demand = self._clearings.rooms, np.append(self._task.counts * margin, self._clearings.limits)
        subsets = rounding.rounded(self._relax(demand, self._relaxed.prices, _ROUGH))[0]
        free = rooms.free[:, self._table.rooms[subsets[: len(self._problem)]]]
        caps = np.minimum(self._problem.caps, fitting(rooms.need, free, self._task.counts))
        cleared = replace(self._problem, caps=caps, need=rooms.need, free=free)
        if (fit := tight_fit.find(cleared, _FITTING_STEPS).best) is None:
            return []
        pods = np.zeros((len(subsets), self._roles), np.int64)
        pods[np.flatnonzero(np.isin(cleared.rows, fit.rows))] = fit.counts.T
        return self._choices_of(subsets, pods)

    def _quick_choices(self, closest: Ints) -> list[Choice]:
        """The relaxation's answer, made whole by local search among what higher prices bring."""
        table, prices = self._table, self._relaxed.prices.copy()
        sizes = prices[: self._roles] + 0.1 * (prices[: self._roles].max() or 1)
        pairs = [rounding.rounded(self._relaxed), closest]
        for markup in _MARKUPS:
            prices[: self._roles] = sizes * markup
            pairs.append(self._response_at(prices).choices)
        (subsets, mixes), places = np.unique(np.hstack(pairs), axis=1, return_inverse=True)
        units, first = table.units[subsets], places[: len(table.starts)]
        candidates = Candidates(units, self._mixes.pods[mixes], first, sizes, table.costs[subsets])
        slices, demand, seconds_left = self._slices, self._task.counts, self._task.settings.seconds_left
        if slices:
            domains = np.pad(slices.domains, (0, len(first) - len(slices.domains)))
            rounds = rounding.in_wide_slices(candidates, domains, slices.sizes, demand, seconds_left)
            met = next(
                (met for met in islice(rounds, _STEPS // rounding.STEPS_A_ROUND) if met is not None), None
            )
        else:
            met = rounding.meet(candidates, demand, _STEPS, seconds_left)
        return [] if met is None else self._choices(subsets[met], mixes[met])

    def _closest(self, most: int, gap: float) -> tuple[Ints, float]:
        """The subsets and mixes that raise the cost least above the bound, and by how much the others do."""
        table, prices = self._table, self._relaxed.prices
        best = self._mixes.best(prices[: self._roles])
        ceilings = self._gains(prices, best)[2]
        regrets = np.maximum.reduceat(ceilings, table.starts)[table.units] - ceilings
        count = min(len(table.starts) + most, len(regrets) - 1)
        reach = min(
            gap + SLACK, np.partition(regrets, count)[count] if count < len(regrets) - 1 else math.inf
        )
        near = np.flatnonzero(regrets <= reach + SLACK)
        worth = best.ceilings[table.rooms[near]]
        widest = min(reach, float((regrets[near] + worth).max()))
        least = worth - (widest - regrets[near])
        places, listed, cut = self._mixes.worth_between(
            prices[: self._roles], table.rooms[near], least, worth
        )
        subsets = near[places]
        ranks = regrets[subsets] + worth[places] - self._mixes.pods[listed] @ prices[: self._roles]
        own = self._response(prices, best).choices
        ages = table.ages[subsets] - table.ages[own[0]][table.units[subsets]]
        is_other = (subsets != own[0][table.units[subsets]]) | (listed != own[1][table.units[subsets]])
        ranked = np.lexsort((ages, (ranks / (1e-5 * table.costs.max() + SLACK)).round()))
        ranked = ranked[is_other[ranked]]
        reach = min(widest - cut if cut else reach, ranks[ranked[most:]].min(initial=math.inf))
        pairs = [own, np.stack([subsets, listed])[:, ranked[:most]], rounding.rounded(self._relaxed)]
        return np.unique(np.hstack(pairs), axis=1), reach

    def _choices(self, subsets: Ints, mixes: Ints) -> list[Choice]:
        return self._choices_of(subsets, self._mixes.pods[mixes])

    def _choices_of(self, subsets: Ints, pods: Ints) -> list[Choice]:
        table, domains = self._table, self._slices.domains.tolist()
        return [
            Choice(unit, table.victims(subset), tuple(own), domains[unit] if unit < len(domains) else 0)
            for subset, unit, own in zip(
                subsets.tolist(), table.units[subsets].tolist(), pods.tolist(), strict=True
            )
        ]

    def _model(self, choices: list[Choice], start: list[Choice]) -> ChoiceModel:
        distinct, clearings = list(dict.fromkeys(choices)), self._clearings
        model = cheapest_of(clearings, distinct, self._task.counts, self._slices.sizes)
        model.cp.add(model.cost((clearings.weight, 1, 0)) >= int(self.bound))
        model.hint(set(start))
        return model

    def _younger(self, model: ChoiceModel, to_beat: float) -> list[Found]:
        """The model's answer once more, with as low a third cost as is found."""
        chief, third = self._clearings.cost_of(model.chosen)
        if chief > to_beat or not third:
            return []
        with model.no_worse(model.cost((self._clearings.weight, 1, 0)), chief):
            model.cp.minimize(model.cost((0, 0, 1)))
            chosen = model.solve(self._work / 2, self._task.settings.seconds_left())[0]
        return list(filter(None, [self._found(chosen or (), model.chosen)]))

    def _found(self, choices: Sequence[Choice], victims: Sequence[Victim] | None = None) -> Found | None:
        """Without `victims`, they are those that these choices need for the gang's pods and its quota."""
        counts, clearings = np.zeros_like(self._problem.caps), self._clearings
        for choice in choices:
            if choice.node < counts.shape[1]:
                counts[:, choice.node] = choice.pods
        counts = self._slices.whole(counts)
        if (counts.sum(axis=1) < self._task.counts).any():
            return None
        if victims is None:
            victims = clearings.completed(victim for choice in choices for victim in choice.victims)
            if not clearings.are_allowed(victims):
                return None
        return Found(
            list(victims),
            self._problem.assignment(self._slices.only_needed(counts)),
            clearings.cost_of(victims),
        )
