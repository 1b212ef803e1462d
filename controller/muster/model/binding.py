"""How kube-scheduler gives volumes to claims that wait for their first pod.

It serves one pod at a time and a pod's smallest claim first. Each gets the smallest available volume that
suits it, or else a new one. That can take the only volume that suits a later pod, so order can matter.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from muster.model.cluster import Cluster
from muster.model.gang import MOST_PODS
from muster.model.node import Node
from muster.model.node_pods import NodePod
from muster.model.shape import PodShape
from muster.model.storage import Choice, Choices, Mount
from muster.model.storage_objects import ClaimSpec

Claims = tuple[tuple[Hashable, Choices], ...]
"""One pod's unbound claims on its node, smallest first: each with its name, if other pods can have it too."""

_FEW_CLAIMS = 12
"""Up to so many claims that compete, every order is tried. Beyond that, only the likeliest to fail."""
_MOST_ORDERS = 32


class Arrival(NamedTuple):
    claims: Claims
    pods: int = 1
    wave: int = 0


@dataclass(slots=True)
class Taken:
    """What has been given out."""

    amounts: Counter[str] = field(default_factory=Counter)  # by source
    served: set[Hashable] = field(default_factory=set)  # claims that have a name

    def copy(self) -> "Taken":
        return Taken(self.amounts.copy(), self.served.copy())

    def serve(self, claims: Claims, pods: int, wanted: Collection[str] = ()) -> int:
        """Serve up to this many pods, and say how many. Of equal volumes, the `wanted` go first."""
        done = 0
        while done < pods:
            due = [(name, choices) for name, choices in claims if name not in self.served]
            costs: Counter[str] = Counter()
            times = 1 if any(name for name, _ in due) else pods - done
            for _, choices in due:
                if not (first := self._first_of(choices, costs)):
                    return done
                choice = next((choice for choice in first if choice.source in wanted), first[0])
                if choice.cost:
                    costs[choice.source] += choice.cost
                    times = min(times, (choice.amount - self.amounts[choice.source]) // costs[choice.source])
            for source, cost in costs.items():
                self.amounts[source] += cost * times
            self.served.update(name for name, _ in due if name)
            done += times
        return done

    def after(self, claims: Claims) -> Iterator["Taken"]:
        """Each way in which one pod can be served."""
        if not claims:
            yield self
            return
        name, choices = claims[0]
        if name in self.served:
            yield from self.after(claims[1:])
            return
        for choice in self._first_of(choices, Counter()):
            taken = self.copy()
            taken.serve(((name, (choice,)),), 1)
            yield from taken.after(claims[1:])

    def _first_of(self, choices: Choices, costs: Counter[str]) -> list[Choice]:
        """Those that kube-scheduler may choose, with these further costs. Of equal volumes it takes any."""
        fit = [
            c for c in choices if not c.cost or self.amounts[c.source] + costs[c.source] + c.cost <= c.amount
        ]
        return fit[:1] + [c for c in fit[1:] if c.volume_size and c.volume_size == fit[0].volume_size]


class Binder:
    """For one state of the cluster. The claims of pods that have a node, or a booking, are served already."""

    def __init__(self, cluster: Cluster, workloads: Collection[tuple[str, str]] = ()) -> None:
        """`workloads` are those being placed. Their own bookings come in a planned order; others in any."""
        self._cluster, self._storage = cluster, cluster.storage
        self._choosers: dict[ClaimSpec, Callable[[Node], Choices]] = {}
        self._provisioning = self._being_provisioned()
        self.taken = self._provisioning.copy()
        self.booked_specs: set[ClaimSpec] = set()
        self._own: list[Arrival] = []
        self._others: list[Arrival] = []
        waiting = []
        for pod in self._waiting_pods():
            mounts = [mount for mount in self._storage.mounts(pod.shape) if mount.unbound]
            if mounts and (node := cluster.node(pod.node)):
                self.booked_specs.update(mount.unbound for mount in mounts if mount.unbound)
                is_own = (pod.shape.namespace, pod.workload) in workloads
                waiting.append((Arrival(self.claims_on(mounts, node)), is_own))
        for arrival, is_own in sorted(waiting, key=lambda entry: _breadth(entry[0].claims)):
            if self.taken.serve(arrival.claims, 1):
                (self._own if is_own else self._others).append(arrival)

    def unbound(self, shape: PodShape) -> list[Mount]:
        """The pod's mounts whose claims are yet to be served."""
        return [m for m in self._storage.mounts(shape) if m.unbound and m.volume not in self.taken.served]

    def choices(self, spec: ClaimSpec, node: Node) -> Choices:
        if spec not in self._choosers:
            self._choosers[spec] = self._storage.chooser(spec)
        return self._choosers[spec](node)

    def claims_on(self, mounts: Iterable[Mount], node: Node) -> Claims:
        """Of equal volumes, a claim first tries those that the pod's other claims have no use for."""
        specs = sorted(((m.volume, m.unbound) for m in mounts if m.unbound), key=lambda entry: entry[1].size)
        claims = tuple((name, self.choices(spec, node)) for name, spec in specs)
        if len(claims) < 2:
            return claims
        users = Counter(choice.source for _, choices in claims for choice in choices)
        return tuple(
            (name, tuple(sorted(choices, key=lambda c: (c.volume_size or math.inf, users[c.source]))))
            for name, choices in claims
        )

    def serves(self, arrivals: Sequence[Arrival]) -> bool:
        """Whether these pods get their volumes, in any order within a wave, and booked ones still do."""
        planned = _merged(arrivals)
        labels = pools_of(_sources(arrival.claims) for arrival in (*planned, *self._own, *self._others))
        pools: dict[str, tuple[list[Arrival], ...]] = defaultdict(lambda: ([], [], []))
        members = (
            (part, one) for part, ones in enumerate((planned, self._own, self._others)) for one in ones
        )
        for label, (part, arrival) in zip(labels, members, strict=True):
            pools[label][part].append(arrival)
        return all(_Pool(self._provisioning, *pool).is_safe() for pool in pools.values() if pool[0])

    def waves_for(self, arrivals: Sequence[Arrival], *, may_split: bool) -> list[int] | None:
        """Waves in which all are served: one if that will do, or else those with the least choice first."""
        if self.serves(arrivals):
            return [0] * len(arrivals)
        breadths = [_breadth(arrival.claims) for arrival in arrivals]
        ranks = {breadth: rank for rank, breadth in enumerate(sorted(set(breadths)))}
        waves = [ranks[breadth] for breadth in breadths]
        ordered = [arrival._replace(wave=wave) for arrival, wave in zip(arrivals, waves, strict=True)]
        return waves if may_split and len(ranks) > 1 and self.serves(ordered) else None

    def _being_provisioned(self) -> Taken:
        """A CSIStorageCapacity does not show a volume until it has been made."""
        taken = Taken()
        for key, claim in self._storage.unbound.items():
            node = self._cluster.node(claim.selected_node)
            if node and (spec := self._storage.mount(key, replace(claim, selected_node="")).unbound):
                new = tuple(choice for choice in self.choices(spec, node) if choice.volume_size is None)
                taken.serve(((None, new),), 1)
        return taken

    def _waiting_pods(self) -> Iterable[NodePod]:
        """Bookings, and bound pods whose claims have not been seen bound yet."""
        node_pods = self._cluster.node_pods
        bound = (pod for key in self._storage.unbound for pod in node_pods.using_claim(*key))
        return {pod.key: pod for pod in (*bound, *node_pods.with_claims(booked=True))}.values()


class _Pool:
    """Pods that compete for the same sources. Each list has those with the least choice first."""

    def __init__(
        self, taken: Taken, planned: list[Arrival], own: list[Arrival], others: list[Arrival]
    ) -> None:
        least = _breadth(planned[0].claims)
        in_turn = (
            one._replace(wave=position + (-len(own) if _breadth(one.claims) <= least else MOST_PODS))
            for position, one in enumerate(own)
        )
        self._planned, self._others = [*planned, *in_turn], others
        sources = {source for one in (*self._planned, *others) for source in _sources(one.claims)}
        self._taken = Taken(Counter({source: taken.amounts[source] for source in sources}))

    def is_safe(self) -> bool:
        everyone = (*self._planned, *self._others)
        kinds = {choices for one in everyone for _, choices in one.claims}
        if len(kinds) > 1 and sum(one.pods * len(one.claims) for one in everyone) <= _FEW_CLAIMS:
            return self._in_every_order()
        return all(self._in_order(*trial) for trial in islice(self._bad_orders(), _MOST_ORDERS))

    def _in_every_order(self) -> bool:
        """Other plans' pods can come at any time, but keep their own order."""
        arrivals, first_other = [*self._planned, *self._others], len(self._planned)
        states, seen = [(tuple(one.pods for one in arrivals), self._taken)], set()
        while states:
            waiting, taken = states.pop()
            due = [i for i, pods in enumerate(waiting) if pods]
            wave = min((arrivals[i].wave for i in due if i < first_other), default=0)
            planned = [i for i in due if i < first_other and arrivals[i].wave == wave]
            for i in planned + [i for i in due if i >= first_other][:1]:
                if not (outcomes := list(taken.after(arrivals[i].claims))):
                    return False
                rest = (*waiting[:i], waiting[i] - 1, *waiting[i + 1 :])
                for after in outcomes:
                    if (state := (rest, frozenset(after.amounts.items()))) not in seen:
                        seen.add(state)
                        states.append((rest, after))
        return True

    def _bad_orders(self) -> Iterator[tuple[list[Arrival], Arrival]]:
        """Each with the pod that it is bad for: other plans' pods last, and each kind last in its wave."""
        if self._others:
            yield [*sorted(self._planned, key=lambda one: one.wave), *self._others], self._others[0]
        for last in self._planned:
            yield [*self._others, *sorted(self._planned, key=lambda one: (one.wave, one is last))], last

    def _in_order(self, order: list[Arrival], last: Arrival) -> bool:
        taken, wanted = self._taken.copy(), set(_sources(last.claims))
        return all(
            taken.serve(one.claims, one.pods, () if one is last else wanted) == one.pods for one in order
        )


def pools_of(groups: Iterable[Iterable[str]]) -> list[str]:
    """A name for each group of sources, which is the same for groups that overlap, also through others."""
    parents: dict[str, str] = {}

    def root(source: str) -> str:
        while (parent := parents.setdefault(source, source)) != source:
            parents[source] = parents[parent]
            source = parent
        return source

    firsts = []
    for group in groups:
        first, *rest = list(group) or [""]
        firsts.append(first)
        for source in rest:
            parents[root(source)] = root(first)
    return [root(first) for first in firsts]


def _sources(claims: Claims) -> list[str]:
    return [choice.source for _, choices in claims for choice in choices if choice.cost]


def _breadth(claims: Claims) -> float:
    """How many ways there are to serve the claim that has the fewest."""
    ways = (sum(c.amount // c.cost if c.cost else math.inf for c in choices) for _, choices in claims)
    return min(ways, default=math.inf)


def _merged(arrivals: Sequence[Arrival]) -> list[Arrival]:
    """One for each kind of pod and wave, in no order of the caller's. A claim of one pod needs no name."""
    users: Counter[Hashable] = Counter()
    for claims, pods, _ in arrivals:
        users.update({name: pods for name, _ in claims})
    kinds: Counter[tuple[Claims, int]] = Counter()
    for claims, pods, wave in arrivals:
        kinds[tuple((name if users[name] > 1 else None, choices) for name, choices in claims), wave] += pods
    merged = (Arrival(claims, pods, wave) for (claims, wave), pods in kinds.items())
    return sorted(merged, key=lambda one: (_breadth(one.claims), _sources(one.claims), one.pods))
