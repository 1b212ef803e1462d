"""The cheapest, and then the fewest, new nodes on which a backlog of gangs can start.

The nodes on offer are added to a copy of the cluster, so every rule of placement holds for them too.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from ortools.sat.python.cp_model import LinearExpr

from muster.api import keys
from muster.model.cluster import Cluster
from muster.model.frozen import FrozenMap, Labels
from muster.model.gang import Gang, PodSet
from muster.model.node import Node
from muster.model.node_pods import NodePod
from muster.model.shape import PodShape
from muster.solver.cpsat import exact
from muster.solver.heuristics import bounds
from muster.solver.heuristics.greedy import greedy
from muster.solver.problem import filters
from muster.solver.problem.arrays import Assignment, Problem, SearchResult
from muster.solver.problem.build import build_problem, build_task
from muster.solver.scoring.score import Scorer
from muster.solver.search import tighten
from muster.solver.settings import Settings

Key = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Offer:
    node: Node
    """What each such node is like. Its name is that of the shape."""
    cost: int
    most: int
    """How many more may be bought."""
    coming: int = 0
    """How many are on their way, and cost nothing more."""
    free: int = 0
    """How many of `most` cost nothing either, but are bought only if needed."""


@dataclass(frozen=True, slots=True)
class Purchase:
    served: frozenset[Key] = frozenset()
    """The gangs that all fit once the nodes are there."""
    nodes: Mapping[str, int] = field(default_factory=dict)
    """How many to buy, by shape."""
    awaited: frozenset[str] = frozenset()
    """The shapes of which nodes on their way are counted on."""
    optimal: bool = False


def cheapest_nodes(
    cluster: Cluster,
    gangs: Sequence[Gang],
    offers: Sequence[Offer],
    settings: Settings,
    held: Mapping[Key, Collection[NodePod]] | None = None,
) -> Purchase:
    """`gangs` are in order of precedence: if not all can be served, none is at the cost of an earlier one.

    `held` is the room that is kept for each gang, which only that gang's being served sets free.
    """
    market = _Market(cluster, gangs, offers, settings, held or {})
    served: list[Gang] = []
    found = None
    unresolvable = set()
    untried = [list(gangs)] if gangs else []
    # Halving finds the few that cannot be served without a search for each of the many that can.
    while untried and (found is None or settings.seconds_left() > 0):
        part = untried.pop()
        if not (part := [gang for gang in part if gang.outline not in unresolvable]):
            continue
        if trial := market.fit(served + part):
            served, found = served + part, trial
        elif len(part) > 1:
            untried += [part[len(part) // 2 :], part[: len(part) // 2]]
        elif market.is_plain(part[0]) and part[0].key not in (held or {}):
            unresolvable.add(part[0].outline)
    if found is None:
        return Purchase()
    return replace(market.cheapest(*found), served=frozenset(gang.key for gang in served))


class _Market:
    def __init__(
        self,
        cluster: Cluster,
        gangs: Sequence[Gang],
        offers: Sequence[Offer],
        settings: Settings,
        held: Mapping[Key, Collection[NodePod]],
    ) -> None:
        self._cluster, self._settings, self._held = _copy(cluster), settings, held
        self._queries = {query for gang in gangs for shape in gang.open_shapes() for query in shape.queries()}
        self._plain = {gang.key for gang in gangs if self._has_no_ties(gang)}
        self._coming: dict[int, str] = {}
        self._for_sale: dict[int, Offer] = {}
        for offer in offers:
            for number in range(offer.coming + min(offer.most, self._most_useful(offer, gangs))):
                name = f"new {offer.node.name} {number:05}"  # no real node has a space in its name
                labels = FrozenMap({**offer.node.labels, keys.HOSTNAME: name})
                self._cluster.set_node(replace(offer.node, name=name, labels=labels))
                if number < offer.coming:
                    self._coming[self._cluster.rows[name]] = offer.node.name
                else:
                    is_free = number < offer.coming + offer.free
                    self._for_sale[self._cluster.rows[name]] = replace(offer, cost=0) if is_free else offer
        self._cluster.storage = cluster.storage.expecting(self._cluster.rows.keys() - cluster.rows.keys())

    def is_plain(self, gang: Gang) -> bool:
        """Whether each of its pods can go wherever it fits, whatever the others do."""
        return gang.key in self._plain

    def fit(self, gangs: Sequence[Gang]) -> tuple[Problem, Assignment] | None:
        """Some way to place all of the gangs, at any cost."""
        own = {gang.key for gang in gangs}
        kept = [booking for key, bookings in self._held.items() if key not in own for booking in bookings]
        pooled = [PodSet(str(i), (shape,) * n) for i, (shape, n) in enumerate(self._pool(gangs).items())]
        merged = [Gang("", "", tuple(pooled)), *(gang for gang in gangs if not self.is_plain(gang))]
        with self._cluster.hosting(kept):
            task = build_task(self._cluster, merged, self._settings)
            if not (task.roles and self._cluster.rows):
                return None
            problem = build_problem(task)
            best = tighten.any_fit(problem, Scorer(task)).best
        return (problem, best) if best else None

    def cheapest(self, problem: Problem, start: Assignment) -> Purchase:
        start = min([start, *self._thrifty(problem)], key=self._price)
        outcome = self._search(problem, start)
        best = min(filter(None, (outcome.best, start)), key=self._price)
        rows = best.rows.tolist()
        return Purchase(
            nodes=Counter(self._for_sale[row].node.name for row in rows if row in self._for_sale),
            awaited=frozenset(self._coming[row] for row in rows if row in self._coming),
            optimal=not self._price(best)[1] or (outcome.proved and outcome.best is not None),
        )

    def _thrifty(self, problem: Problem) -> Iterator[Assignment]:
        """Greedy answers, for a backlog too large for the search. They get half of the time at most.

        Each shape in turn is favoured: all others are cut to as few nodes as will do, and then it is.
        """
        scorer, within, rows = Scorer(problem.task), problem.task.within, problem.rows.tolist()
        nodes = defaultdict(list)
        for node, row in enumerate(rows):
            if row in self._for_sale:
                nodes[self._for_sale[row]].append(node)
        # A shape's worth is the share of the backlog that one node takes.
        dearest = sorted(nodes, key=lambda offer: -offer.cost / problem.shares[:, nodes[offer][0]].mean())
        budget, stop_at = (1,) * (within + 1), self._settings.seconds_left() / 2
        for favourite in reversed(dearest):
            allowed = np.ones(len(rows), bool)
            for offer in sorted(dearest, key=lambda offer: offer is favourite):
                low, high, count = 0, len(nodes[offer]), 0
                while low < high and self._settings.seconds_left() >= stop_at:
                    trial = allowed.copy()
                    trial[nodes[offer][count:]] = False
                    alive = bounds.survivors(problem.only(trial), budget) if trial.any() else None
                    if alive and (found := greedy(alive, scorer, within)):
                        allowed, high = trial, count
                        yield found
                    else:
                        low = count + 1
                    count = (low + high) // 2

    def _search(self, problem: Problem, start: Assignment) -> SearchResult:
        effort = exact.Effort()
        if not self._price(start)[1] or (model := effort.model_of(problem)) is None:
            return SearchResult(None)
        model.limit([1] * (problem.task.within + 1))
        by_offer = defaultdict(list)
        for row, used in zip(problem.rows.tolist(), model.used[-1], strict=True):
            if row in self._for_sale:
                by_offer[self._for_sale[row]].append(used)
        unit = math.gcd(*(offer.cost for offer in by_offer)) or 1
        # One unit of cost outweighs any number of nodes.
        weight = sum(map(len, by_offer.values())) + 1
        terms = []
        for offer, flags in by_offer.items():
            count = model.cp.new_int_var(0, len(flags), "")
            model.cp.add(count == LinearExpr.sum(flags))
            terms.append((offer.cost // unit * weight + 1) * count)
            for earlier, later in pairwise(flags):
                model.cp.add_implication(later, earlier)
        model.cp.minimize(LinearExpr.sum(terms))
        model.hint(start)
        return exact.run(model, effort)

    def _price(self, assignment: Assignment) -> tuple[int, int]:
        costs = [self._for_sale[row].cost for row in assignment.rows.tolist() if row in self._for_sale]
        return sum(costs), len(costs)

    def _has_no_ties(self, gang: Gang) -> bool:
        node_pods = self._cluster.node_pods
        is_confined = any(rule.required for rule in gang.topology_requests)
        if is_confined or gang.stages or gang.gang_spreads or any(p.slices for p in gang.pod_sets):
            return False
        return not any(
            shape.ports
            or shape.has_claims
            or node_pods.repelling(shape)
            or any(shape.queries())
            or any(node_pods.selects(query, shape) for query in self._queries)
            for shape in gang.open_shapes()
        )

    def _pool(self, gangs: Sequence[Gang]) -> Counter[PodShape]:
        """The pods of plain gangs by what they ask of a node. The search grows with their kinds only."""
        pods: Counter[PodShape] = Counter()
        for gang in filter(self.is_plain, gangs):
            for shape, count in Counter(shape for _, shape in gang.open_slots()).items():
                pods[replace(shape, namespace="", labels=Labels())] += count
        return pods

    def _most_useful(self, offer: Offer, gangs: Sequence[Gang]) -> int:
        """No best answer has more such nodes than it takes to give each kind of pod nodes of its own."""
        alone = Cluster()
        alone.set_node(offer.node)
        tied = sum(1 for gang in gangs if not self.is_plain(gang) for _ in gang.open_slots())
        fits = [(n, int(filters.room(alone, shape, n)[0])) for shape, n in self._pool(gangs).items()]
        return tied + sum(math.ceil(pods / room) for pods, room in fits if room)


def _copy(cluster: Cluster) -> Cluster:
    copy = Cluster()
    copy.numa, copy.node_pods.namespace_labels = cluster.numa, cluster.node_pods.namespace_labels
    for node in filter(None, cluster.nodes):
        copy.set_node(node)
    for node_pod in cluster.node_pods.all():
        copy.add(node_pod)
    return copy
