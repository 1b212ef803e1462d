"""Chooses victims by prices: each node weighs what leaving it costs against the pods that it could then take.

The prices give a lower bound, and for every choice how far it would take an answer above that. CP-SAT then
chooses among those that stay closest. If no choice that was left out could do better, that is a proof.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from muster.model.cluster import Cluster, Floats, Ints
from muster.model.victims import QuotaLimits, Victim
from muster.solver.cpsat.choice import Choice, ChoiceModel
from muster.solver.patterns import rounding, whole_slices
from muster.solver.patterns.clearings import Clearings
from muster.solver.patterns.mixes import Best, Mixes, can_be_listed
from muster.solver.patterns.prices import Relaxation, Response, relax
from muster.solver.patterns.rounding import Candidates
from muster.solver.patterns.slices import Slices
from muster.solver.problem.arrays import Assignment, Problem

_CHOICES = (250, 1000)
"""Beyond one for each node, at the first try and at the second."""
_WORK = 0.04  # for each try and second of the time limit
_MOST_DOMAINS = 6
_MARKUPS = (1.0, 1.5, 4.0, 1e2, 1e5)
_STEPS, _SHARING_STEPS = 400, 30
_ROUNDS, _DEAREST_POD = 6, 10.0
_SLACK = 1e-3


@dataclass(frozen=True, slots=True)
class Found:
    victims: list[Victim]
    assignment: Assignment
    """It may break rules that tie nodes together, or by which a pod keeps others away."""
    cost: tuple[int, int]
    """The first two costs as one number, and the third."""
    floor: tuple[int, int] = (0, 0)
    """No victims have lower first two costs."""


def cheapest(
    problem: Problem,
    present: Cluster,
    victims: Sequence[Victim],
    allowances: Mapping[str, int],
    quota: QuotaLimits,
) -> Found | None:
    """For a problem that is posed on the cluster without the victims."""
    clearings = Clearings(problem, present, victims, allowances, quota)
    if not (problem.task.has_few_roles and can_be_listed(clearings.rooms)):
        return None
    mixes, tier = Mixes(clearings.rooms), problem.task.within
    floors, found, least = np.zeros(len(problem.tiers[tier])), list[Found](), math.inf
    guesses, bound = clearings.guesses(mixes), math.inf
    for _ in range(_MOST_DOMAINS):
        domain = int(np.lexsort((guesses, floors))[0])
        if floors[domain] > least or floors[domain] == math.inf or problem.task.settings.seconds_left() <= 0:
            break
        search = _DomainSearch(clearings, mixes, domain)
        found += search.run(least)
        least = min((answer.cost[0] for answer in found), default=math.inf)
        floors = np.maximum(floors, np.ceil(search.floors() - _SLACK))
        bound, floors[domain] = min(bound, search.bound), math.inf
    if not found:
        return None
    best, is_sound = (
        min(found, key=lambda answer: answer.cost),
        mixes.is_complete and clearings.subsets.is_complete,
    )
    first, second = divmod(int(min(bound, floors.min(), best.cost[0])), clearings.weight)
    return replace(best, floor=(first, second) if is_sound else (0, 0))


class _DomainSearch:
    """In one domain of the level that the gang must keep to."""

    def __init__(self, clearings: Clearings, mixes: Mixes, domain: int) -> None:
        self._clearings, self._mixes, self._task = clearings, mixes, clearings.problem.task
        self._problem = clearings.problem.inside(self._task.within, domain)
        self._slices, self._table = Slices(self._problem), clearings.table(domain)
        self._roles = len(self._task.roles)
        self._demand: Floats = np.append(self._task.counts.astype(float), clearings.limits)
        self._relaxed = self._relax()
        if clearings.even_shares.min(initial=1) < 1 and len(self._table.units) > _CHOICES[0]:
            self._share_out()
        self.bound: float = math.ceil(self._relaxed.bound - _SLACK)
        """No victims for this domain cost less."""

    def floors(self) -> Floats:
        """For every domain, the bound that these prices give."""
        return self._clearings.floors(self._mixes, self._relaxed.prices)

    def run(self, to_beat: float) -> list[Found]:
        if self.bound > to_beat or self._relaxed.value > self._clearings.total_cost:
            return []
        found: list[Found] = []
        start: list[Choice] = []
        for most in _CHOICES:
            pairs, reach = self._closest(most, to_beat - self._relaxed.bound)
            if not start and (start := self._quick_choices(pairs)):
                found += filter(None, [self._found(start)])
            start, is_settled = self._solve([*self._choices(*pairs), *start], start, found)
            own = min((answer.cost[0] for answer in found), default=math.inf)
            if is_settled:
                self.bound = max(self.bound, min(own, np.ceil(self._relaxed.bound + reach - _SLACK)))
            to_beat = min(to_beat, own)
            if self.bound >= to_beat or not is_settled or self._task.settings.seconds_left() <= 0:
                break
        return found

    def _relax(self, start: Floats | None = None) -> Relaxation:
        dearest, seconds_left = max(float(self._table.costs.max()), 1), self._task.settings.seconds_left
        return relax(self._response_at, self._demand, seconds_left, dearest=dearest, start=start)

    def _share_out(self) -> None:
        """Any sharing of a victim's cost among its nodes gives a bound, and the best has them agree."""
        before, shares, prices = self._table, self._clearings.even_shares, self._relaxed.prices.copy()
        wanted = self._demand > 0
        for number in range(_SHARING_STEPS):
            response, step = self._response_at(prices), 1.2 / (number + 1) ** 0.6
            self._table, shares = self._clearings.shifted(self._table, shares, response.choices[0], step)
            short = 1 - response.supply.sum(axis=0)[wanted] / self._demand[wanted]
            prices[wanted] *= np.exp(
                step * (0.1 * short).clip(-0.02, 0.02) + 0.1 * step * np.sign(short @ prices[wanted])
            )
        if (relaxed := self._relax(prices)).bound > self._relaxed.bound:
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
        tops = np.flatnonzero(gains == np.maximum.reduceat(gains, table.starts)[table.units])
        chosen = tops[np.searchsorted(tops, table.starts)]
        supply = np.hstack([self._mixes.pods[mixes[chosen]], table.extras[chosen]])
        ceiling = float(np.maximum.reduceat(ceilings, table.starts).sum())
        return Response(supply, table.costs[chosen], ceiling, np.stack([chosen, mixes[chosen]]))

    def _quick_choices(self, closest: Ints) -> list[Choice]:
        """The relaxation's answer, made whole by local search among what higher prices bring."""
        table, slices, settings = self._table, self._slices, self._task.settings
        prices = self._relaxed.prices.copy()
        sizes = prices[: self._roles] + 0.1 * (prices[: self._roles].max() or 1)
        pairs = [rounding.rounded(self._relaxed), closest]
        for markup in _MARKUPS:
            prices[: self._roles] = sizes * markup
            pairs.append(self._response_at(prices).choices)
        (subsets, mixes), places = np.unique(np.hstack(pairs), axis=1, return_inverse=True)
        units, first = table.units[subsets], places[: len(table.starts)]
        candidates = Candidates(units, self._mixes.pods[mixes], first, sizes, table.costs[subsets])

        if slices:
            domains = np.pad(slices.domains, (0, len(first) - len(slices.domains)))
            scale = _DEAREST_POD / sizes.max()
            scaled = replace(candidates, sizes=sizes * scale, costs=candidates.costs * scale)
            search = whole_slices.rounds(
                scaled, domains, slices.sizes, self._task.counts, settings.seconds_left
            )
            answers = [met for met in islice(search, _ROUNDS) if met is not None]
            met = min(answers, key=lambda met: table.costs[subsets[met]].sum(), default=None)
        else:
            met = rounding.meet(candidates, self._task.counts, _STEPS, settings.seconds_left)
        return [] if met is None else self._choices(subsets[met], mixes[met])

    def _closest(self, most: int, gap: float) -> tuple[Ints, float]:
        """The subsets and mixes that raise the cost least above the bound, and by how much the others do."""
        table, prices = self._table, self._relaxed.prices
        best = self._mixes.best(prices[: self._roles])
        ceilings = self._gains(prices, best)[2]
        regrets = np.maximum.reduceat(ceilings, table.starts)[table.units] - ceilings
        count = min(len(table.starts) + most, len(regrets) - 1)
        reach = min(
            gap + _SLACK, np.partition(regrets, count)[count] if count < len(regrets) - 1 else math.inf
        )
        near = np.flatnonzero(regrets <= reach + _SLACK)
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
        ranked = np.lexsort((ages, (ranks / (1e-5 * table.costs.max() + _SLACK)).round()))
        ranked = ranked[is_other[ranked]]
        reach = min(widest - cut if cut else reach, ranks[ranked[most:]].min(initial=math.inf))
        pairs = [own, np.stack([subsets, listed])[:, ranked[:most]], rounding.rounded(self._relaxed)]
        return np.unique(np.hstack(pairs), axis=1), reach

    def _choices(self, subsets: Ints, mixes: Ints) -> list[Choice]:
        table, domains = self._table, self._slices.domains.tolist()
        return [
            Choice(unit, table.victims(subset), tuple(pods), domains[unit] if unit < len(domains) else 0)
            for subset, unit, pods in zip(
                subsets.tolist(), table.units[subsets].tolist(), self._mixes.pods[mixes].tolist(), strict=True
            )
        ]

    def _solve(
        self, choices: list[Choice], start: list[Choice], found: list[Found]
    ) -> tuple[list[Choice], bool]:
        """Adds its answers to `found`. Gives the last, and whether none of these choices does better."""
        clearings, settings = self._clearings, self._task.settings
        model = ChoiceModel(
            list(dict.fromkeys(choices)), self._task.counts, self._slices.sizes, clearings.by_name
        )
        model.free(clearings.quota, list(model.evicts))
        model.respect(clearings.allowances)
        chief, work = model.cost((clearings.weight, 1, 0)), _WORK * min(settings.time_limit, 60)
        model.cp.minimize(chief)
        model.cp.add(chief >= int(self.bound))
        model.hint(set(start))
        chosen, is_settled = model.solve(work, settings.seconds_left())
        if chosen and (first := self._found(chosen, model.chosen)):
            found.append(first)
            if first.cost[1] and is_settled:
                with model.no_worse(chief, first.cost[0]):
                    model.cp.minimize(model.cost((0, 0, 1)))
                    if younger := model.solve(work / 2, settings.seconds_left())[0]:
                        found += filter(None, [self._found(younger, model.chosen)])
        elif chosen:
            is_settled = False
        return chosen or start, is_settled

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
