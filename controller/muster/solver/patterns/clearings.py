"""The ways in which each node could be cleared for a gang: what each costs, and what room it leaves."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from muster.model.cluster import Cluster, Floats, Ints
from muster.model.victims import QuotaLimits, Victim, costs_of, within
from muster.solver.patterns.mixes import Mixes, Rooms
from muster.solver.patterns.slices import Slices
from muster.solver.patterns.subsets import Subsets
from muster.solver.problem.arrays import Problem
from muster.solver.problem.build import cliques, demands

_MOST_LIMITS = 6
_LARGEST = 2**52  # so that no sum overflows


@dataclass(frozen=True, slots=True)
class Table:
    """For one domain, by subset. A unit is one of its nodes, or a victim elsewhere that has quota to give."""

    clearings: "Clearings"
    units: Ints
    starts: Ints
    rooms: Ints
    costs: Floats
    """A victim's cost is shared out among its nodes."""
    ages: Floats
    extras: Floats
    """By subset and limit."""
    others: Ints
    """By subset, the victim that is a unit itself, or -1."""
    shares: Floats
    """By holding, the part of its victim's cost that it bears."""

    @property
    def is_shared(self) -> bool:
        return bool(self.shares.min(initial=1) < 1)

    @property
    def tied_costs(self) -> Floats:
        """With so little for the ages that they only break ties."""
        return self.costs + 1e-9 * self.ages

    def shifted(self, chosen: Ints, step: float) -> "Table":
        """With more of each victim's cost on the nodes whose `chosen` subsets have it go."""
        goes = self.clearings.holdings_in(self, chosen)
        return self.clearings.with_shares(self, self.shares * np.exp(step * goes))

    def whole_costs(self, chosen: Ints, groups: Ints) -> Floats:
        """By group of units: if one of its nodes evicts a victim, they all pay their share."""
        return np.bincount(groups, self.tied_costs[chosen]) + self.clearings.unpaid(self, chosen, groups)

    def victims(self, subset: int) -> tuple[Victim, ...]:
        if (other := self.others[subset]) >= 0:
            return (self.clearings.victims[other],)
        return self.clearings.victims_of(int(self.rooms[subset]))


def costs_nothing(victim: Victim) -> bool:
    return not (any(victim.costs) or victim.disrupts or victim.frees or victim.takes)


class Clearings:
    """Victims that cost nothing count as gone."""

    def __init__(
        self,
        problem: Problem,
        present: Cluster,
        victims: Sequence[Victim],
        allowances: Mapping[str, int],
        quota: QuotaLimits,
    ) -> None:
        self.problem, self.allowances, self.quota = problem, allowances, quota
        self.by_name = {victim.name: victim for victim in victims}
        self.victims = [victim for victim in victims if not costs_nothing(victim)]
        costs = np.array([victim.costs for victim in self.victims], float).reshape(-1, 3)
        self.weight = int(costs[:, 1].sum()) + 1
        """Of the first cost, against the second."""
        self._costs, self._ages = (
            costs[:, 0] * self.weight + costs[:, 1],
            costs[:, 2] / (costs[:, 2].max(initial=0) or 1),
        )
        self.total_cost = float(self._costs.sum())
        self._extras, self.limits = self._limits()
        self._read_holdings(present, victims)

    def victims_of(self, subset: int) -> tuple[Victim, ...]:
        holdings = self.subsets.holdings(subset) if subset < len(self.subsets.nodes) else ()
        return tuple(self.victims[self._owners[holding]] for holding in holdings)

    def cost_of(self, victims: Iterable[Victim]) -> tuple[int, int]:
        first, second, third = costs_of(victims)
        return first * self.weight + second, third

    def completed(self, victims: Iterable[Victim]) -> list[Victim]:
        """With the cheapest others for any quota that they leave short, and with their followers."""
        chosen = dict.fromkeys(victims)
        for name, need in self.quota.needs.items():
            short = need - sum(victim.frees.get(name, 0) for victim in chosen)
            others = (
                [one for one in self.victims if one.frees.get(name) and one not in chosen]
                if short > 0
                else []
            )
            for other in sorted(others, key=lambda one: self.cost_of([one])[0] / min(one.frees[name], short)):
                if short > 0:
                    chosen[other], short = None, short - other.frees[name]
        return [*(chosen | {self.by_name[name]: None for victim in chosen for name in victim.takes})]

    def are_allowed(self, victims: Sequence[Victim]) -> bool:
        return self.quota.are_met_by(victims) and len(within(victims, self.allowances)) == len(victims)

    def table(self, domain: int) -> Table:
        subsets, tier = self.subsets, self.problem.tiers[self.problem.task.within]
        first, end = np.searchsorted(tier.ids, [domain, domain + 1]).tolist()
        own = np.arange(subsets.starts[first], subsets.starts[end])
        is_elsewhere = self._extras.max(axis=1, initial=0) > 0
        is_elsewhere[self._owners[tier.ids[self._holders] == domain]] = False
        others = np.column_stack([np.full(is_elsewhere.sum(), -1), np.flatnonzero(is_elsewhere)]).ravel()
        units = np.append(subsets.nodes[own] - first, end - first + np.arange(len(others)) // 2)
        values = np.vstack([self._sums[own], self._values[others] * (others >= 0)[:, None]])
        return Table(
            self,
            units,
            np.searchsorted(units, np.arange(units[-1] + 1)),
            np.append(own, np.full(len(others), len(subsets.nodes))),
            values[:, 0],
            values[:, 1],
            values[:, 2:],
            np.append(np.full(len(own), -1), others),
            self._even_shares,
        )

    def floors(self, mixes: Mixes, prices: Floats) -> Floats:
        """For each domain, a lower bound on the cost."""
        task, roles = self.problem.task, len(self.problem.task.roles)
        gains = (
            mixes.best(prices[:roles]).ceilings[:-1] + self._sums[:, 2:] @ prices[roles:] - self._sums[:, 0]
        )
        by_node = np.maximum.reduceat(gains, self.subsets.starts[:-1])
        elsewhere = np.maximum(self._extras @ prices[roles:] - self._costs, 0).sum()
        due = prices @ np.append(task.counts, self.limits)
        return due - elsewhere - np.add.reduceat(by_node, self.problem.tiers[task.within].starts)

    def guesses(self, mixes: Mixes) -> Floats:
        """By domain, about how dear it is: what share of the gang has no room as it is."""
        task = self.problem.task
        worth = mixes.best(1 / task.counts).values[self.subsets.starts[:-1]]
        return -np.add.reduceat(worth, self.problem.tiers[task.within].starts)

    @cached_property
    def _values(self) -> Floats:
        return np.column_stack([self._costs, self._ages, self._extras])

    @cached_property
    def _sums(self) -> Floats:
        return self.subsets.sums(self._values[self._owners] * self._even_shares[:, None])

    @cached_property
    def _sharers(self) -> Ints:
        """Numbers the holdings by victim and domain."""
        domains = self.problem.tiers[self.problem.task.within].ids[self._holders]
        return np.unique(domains * len(self.victims) + self._owners, return_inverse=True)[1]

    @cached_property
    def _even_shares(self) -> Floats:
        return 1 / np.bincount(self._sharers)[self._sharers]

    def holdings_in(self, table: Table, chosen: Ints) -> Floats:
        """By holding, 1 if it is in one of the table's `chosen` subsets."""
        rooms = table.rooms[chosen]
        return self.subsets.are_in(rooms[rooms < len(self.subsets.nodes)], len(self._owners))

    def with_shares(self, table: Table, weights: Floats) -> Table:
        """With each victim's cost shared out in proportion to these, by holding."""
        shares, costs = weights / np.bincount(self._sharers, weights)[self._sharers], table.costs.copy()
        is_node = table.rooms < len(self.subsets.nodes)
        costs[is_node] = self.subsets.sums(self._costs[self._owners] * shares)[table.rooms[is_node]]
        return replace(table, costs=costs, shares=shares)

    def unpaid(self, table: Table, chosen: Ints, groups: Ints) -> Floats:
        """By group of units, the shares of its own nodes that keep a victim which others of them evict."""
        first, last = self.subsets.nodes[table.rooms[table.rooms < len(self.subsets.nodes)][[0, -1]]]
        own = slice(*np.searchsorted(self._holders, [first, last + 1]))
        group, owners = groups[self._holders[own] - first], self._owners[own]
        goes = self.holdings_in(table, chosen)[own]
        pairs = np.unique(group * len(self.victims) + owners, return_inverse=True)[1]
        is_unpaid = (np.bincount(pairs, goes)[pairs] > 0) & (goes == 0)
        amounts = self._costs[owners] * table.shares[own] * is_unpaid
        return np.bincount(group, amounts, groups.max() + 1).astype(float)

    def _limits(self) -> tuple[Floats, Floats]:
        """By victim and limit, amounts whose sums must reach the second value. Of many limits, only some."""
        rows: list[tuple[dict[int, int], float]] = []
        frees, draws = (
            _by_name(getattr(victim, part) for victim in self.victims) for part in ("frees", "disrupts")
        )
        for name, loan in self.quota.loans.items():
            rows.append((own := frees.get(name, {}), loan - 1 + max(own.values(), default=0)))
        rows += [(own, self.allowances[name]) for name, own in draws.items()]
        rows = sorted((row for row in rows if sum(row[0].values()) > row[1]), key=lambda row: -len(row[0]))
        rows = [({i: -amount for i, amount in own.items()}, -most) for own, most in rows[:_MOST_LIMITS]]
        rows += [(frees.get(name, {}), need) for name, need in self.quota.needs.items()]
        amounts = np.zeros((len(self.victims), len(rows)))
        for column, (own, _) in zip(amounts.T, rows, strict=True):
            column[list(own)] = list(own.values())
        # In units like those of the pods, or one row would drown the others.
        scale = np.abs(amounts).max(axis=0, initial=1)
        return amounts / scale, np.array([limit for _, limit in rows], float) / scale

    def _read_holdings(self, present: Cluster, victims: Sequence[Victim]) -> None:
        problem, task = self.problem, self.problem.task
        wanted = list(demands(task))
        names, numbers = [name for name, _ in wanted], {victim: i for i, victim in enumerate(self.victims)}
        nodes = {present.at(row).name: node for node, row in enumerate(problem.rows.tolist())}
        pods = [
            (
                nodes[pod.node],
                numbers.get(victim, -1),
                *(min(pod.shape.requests.get(name, 0), _LARGEST) for name in names),
            )
            for victim in victims
            for pod in victim.node_pods
            if pod.node in nodes
        ]
        table = np.array(pods, np.int64).reshape(-1, 2 + len(names))
        free = (
            np.array([present.free(name)[problem.rows] for name in names]).reshape(len(names), len(problem)).T
        )
        free = free.clip(-_LARGEST, _LARGEST)
        gone, table = table[table[:, 1] < 0], table[table[:, 1] >= 0]
        np.add.at(free, gone[:, 0], gone[:, 2:])
        pairs, inverse = np.unique(table[:, 0] * len(self.victims) + table[:, 1], return_inverse=True)
        held = np.zeros((len(pairs), len(names)), np.int64)
        np.add.at(held, inverse, table[:, 2:])
        holders, owners = np.divmod(pairs, max(len(self.victims), 1))

        need = np.array([amounts for _, amounts in wanted], np.int64).reshape(len(names), len(task.roles)).T
        size = (held / need.max(axis=0)).sum(axis=1)
        is_alone = (np.bincount(owners)[owners] == 1) & self._is_plain[owners]
        traits = np.column_stack(
            [holders, self._costs[owners], np.where(is_alone, -1, owners), held, self._extras[owners]]
        )
        order = np.lexsort(
            (self._ages[owners], *traits.T[:0:-1], self._costs[owners] / (size + 1e-9), holders)
        )
        self._holders, self._owners, traits = holders[order], owners[order], traits[order]
        is_alike = np.append(False, (traits[1:] == traits[:-1]).all(axis=1))[: len(traits)]
        self.subsets = Subsets(len(problem), self._holders, is_alike)
        self.rooms = self._rooms(need, free[self.subsets.nodes] + self.subsets.sums(held[order]))

    @cached_property
    def _is_plain(self) -> np.ndarray:
        """Whether nothing but its holdings and its amounts in the limits tells a victim from others."""
        taken = {name for victim in self.victims for name in victim.takes}
        budgets = {name for victim in self.victims for name in victim.disrupts}
        is_limited = len(budgets) + len(self.quota.loans) > _MOST_LIMITS
        return np.array([not (is_limited or v.takes or v.name in taken) for v in self.victims], bool)

    def _rooms(self, need: Ints, free: Ints) -> Rooms:
        """One for each subset, and a last one that takes nothing."""
        problem, roles = self.problem, len(self.problem.task.roles)
        units = np.array([math.gcd(*column) for column in need.T.tolist()], np.int64)
        need, free = need // units, free.clip(min=0) // units
        for clique in (clique for clique in cliques(problem.task.rules.conflicts) if len(clique) > 1):
            need = np.column_stack([need, np.isin(np.arange(roles), clique)])
            free = np.column_stack([free, np.ones(len(free), np.int64)])
        cleared = Slices(problem).rooms()
        caps = np.column_stack([cleared.caps[:, self.subsets.nodes], cleared.caps.max(axis=1)])
        free = np.vstack([free, np.zeros(need.shape[1], np.int64)]).T
        caps[:, -1] *= need.any(axis=1)
        return Rooms(need, free, caps, cleared.conflicts, cleared.strides)


def _by_name(mappings: Iterable[Mapping[str, int]]) -> dict[str, dict[int, int]]:
    found: dict[str, dict[int, int]] = {}
    for number, mapping in enumerate(mappings):
        for name, amount in mapping.items():
            found.setdefault(name, {})[number] = amount
    return found
