"""The CP-SAT model that chooses victims and a placement together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product

import numpy as np
from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import LinearExpr, LiteralT

from muster.model.cluster import Cluster, Ints
from muster.model.node_pods import NodePod
from muster.model.shape import PodShape
from muster.model.victims import QuotaLimits, Victim
from muster.solver.cpsat.model import Model
from muster.solver.problem import columns, filters
from muster.solver.problem.arrays import Problem
from muster.solver.problem.volume_rules import Attachments

Holdings = dict[int, dict[Victim, Counter[str]]]
"""By row, what each victim holds there."""


def holdings_of(cluster: Cluster, victims: Sequence[Victim]) -> Holdings:
    held: Holdings = defaultdict(dict)
    for victim in victims:
        for node_pod in victim.node_pods:
            if (row := cluster.rows.get(node_pod.node)) is not None:
                if victim in held[row]:
                    held[row][victim].update(node_pod.shape.requests)
                else:
                    held[row][victim] = Counter(node_pod.shape.requests)
    return held


class Evictions:
    """The part of a model that says which victims go, and holds them to the limits."""

    cp: cp_model.CpModel

    def _begin(self, by_name: Mapping[str, Victim]) -> None:
        self._by_name = by_name
        self.evicts: dict[Victim, cp_model.IntVar] = {}
        self.chosen: list[Victim] = []
        """The victims of the last answer."""
        self._answer: list[int] = []

    def respect(self, allowances: Mapping[str, int]) -> None:
        """Keep within the disruption budgets. No victim may be added after this."""
        for budget, allowed in allowances.items():
            covered = [victim for victim in self.evicts if budget in victim.disrupts]
            pods = LinearExpr.weighted_sum(
                [self.evicts[v] for v in covered], [v.disrupts[budget] for v in covered]
            )
            self.cp.add(pods <= allowed)

    def free(self, quota: QuotaLimits, among: Collection[Victim]) -> None:
        """Free the quota that is needed. Call it before `respect`."""
        for name, need in quota.needs.items():
            self.cp.add(self._freed(name, among) >= need)
        for name, loan in quota.loans.items():
            owing = [victim for victim in self.evicts if victim.frees.get(name)]
            is_last = {victim.frees[name]: self.cp.new_bool_var("") for victim in owing}
            self.cp.add_at_most_one(is_last.values())
            for size, last in is_last.items():
                self.cp.add_bool_or([~last, *(self.evicts[v] for v in owing if v.frees[name] == size)])
            excused = LinearExpr.weighted_sum(list(is_last.values()), list(is_last))
            self.cp.add(self._freed(name, owing) - excused < loan)

    def evict(self, victim: Victim) -> cp_model.IntVar:
        if victim not in self.evicts:
            self.evicts[victim] = self.cp.new_bool_var("")
            for name in victim.takes:
                self.cp.add_implication(self.evicts[victim], self.evict(self._by_name[name]))
        return self.evicts[victim]

    def cost(self, weights: Sequence[int]) -> LinearExpr:
        costs = [sum(w * cost for w, cost in zip(weights, v.costs, strict=True)) for v in self.evicts]
        return LinearExpr.weighted_sum(list(self.evicts.values()), costs)

    def forbid_choice(self, chosen: Collection[Victim]) -> None:
        """Rule out exactly this set of victims."""
        self.cp.add_bool_or([~flag if victim in chosen else flag for victim, flag in self.evicts.items()])

    @contextmanager
    def no_worse(self, cost: LinearExpr, most: int) -> Iterator[None]:
        """For a while, allow only answers that cost no more than the last one, and start from that."""
        bound = self.cp.add(cost <= most)
        self.cp.proto.clear_solution_hint()
        for index, value in enumerate(self._answer):
            self.cp.add_hint(self.cp.get_int_var_from_proto_index(index), value)
        yield
        self.cp.proto.clear_solution_hint()
        self.cp.proto.constraints[bound.index].clear_linear()

    def _note(self, values: list[int]) -> None:
        self._answer = values
        self.chosen = [victim for victim, flag in self.evicts.items() if values[flag.index]]

    def _freed(self, name: str, victims: Collection[Victim]) -> LinearExpr:
        freeing = [victim for victim in victims if victim.frees.get(name)]
        return LinearExpr.weighted_sum(list(map(self.evict, freeing)), [v.frees[name] for v in freeing])


class EvictionModel(Model, Evictions):
    """The problem is posed on the cluster without any of the victims. Each then stays unless it is chosen."""

    def __init__(
        self, problem: Problem, present: Cluster, victims: Sequence[Victim], holdings: Holdings
    ) -> None:
        super().__init__(problem)
        self._present, self._holdings = present, holdings
        self._begin({victim.name: victim for victim in victims})
        self._owner = {node_pod.key: victim for victim in victims for node_pod in victim.node_pods}
        for node, row in enumerate(problem.rows.tolist()):
            if holdings.get(row):
                self._add_room(node, row)
                for rule in problem.task.volumes.attachments if problem.task.volumes else ():
                    self._add_attach_limit(rule, node, row)
        for r, role in enumerate(problem.task.roles):
            self._add_obstruction(r, role.shape)
            self._add_alignment(r, role.shape)
            self._add_devices(r, role.shape)

    def read(self, values: list[int]) -> Ints:
        self._note(values)
        return super().read(values)

    def _add_room(self, node: int, row: int) -> None:
        held = self._holdings[row]
        roles = [
            (r, role.shape.requests)
            for r, role in enumerate(self.problem.task.roles)
            if (r, node) in self.pods
        ]
        resources = dict.fromkeys(name for _, requests in roles for name in requests)
        for resource, stage in product(resources, self.problem.task.stages):
            asks = {r: requests[resource] for r, requests in roles if resource in requests and stage[r]}
            free = int(self._present.free(resource)[row])
            if not asks or sum(ask * int(self.problem.caps[r, node]) for r, ask in asks.items()) <= free:
                continue
            gains = {victim: amounts[resource] for victim, amounts in held.items() if amounts[resource]}
            load = LinearExpr.weighted_sum([self.pods[r, node] for r in asks], list(asks.values()))
            freed = LinearExpr.weighted_sum([self.evict(victim) for victim in gains], list(gains.values()))
            in_use = self.used[-1][node] if free >= 0 else self.present(tuple(asks), (node,))
            self.cp.add(load <= free * in_use + freed)
            cleared = free + sum(gains.values())
            for victim, gain in gains.items():
                if barred := [r for r, ask in asks.items() if cleared - gain < ask]:
                    self._unless_gone(victim, tuple(barred), (node,))

    def _add_attach_limit(self, rule: Attachments, node: int, row: int) -> None:
        """A volume is detached once all of its pods on the node have gone."""
        holders: dict[Hashable, list[Victim]] = defaultdict(list)
        for pod in self._present.node_pods.on(self._present.at(row).name):
            if victim := self._owner.get(pod.key):
                for position, mount in enumerate(self._present.storage.mounts(pod.shape)):
                    if mount.driver == rule.driver and row not in rule.present.rows.get(mount.volume, ()):
                        holders[mount.volume or (pod.key, position)].append(victim)
        free, most = max(int(rule.present.free[row]), 0), rule.added(row, self.problem.caps[:, node])
        if holders and most and most + len(holders) > free:
            stays: dict[Hashable, list[LiteralT]] = {
                volume: [~self.evict(victim) for victim in victims] for volume, victims in holders.items()
            }
            limit = self.cp.add(self.attached(rule, node, stays) <= free)
            limit.only_enforce_if(self.present(rule.roles, (node,)))

    def _add_obstruction(self, role: int, shape: PodShape) -> None:
        domains: dict[str, dict[int, tuple[int, ...]]] = {}
        for node_pod, key in obstructors(self._present, shape):
            victim, row = self._owner.get(node_pod.key), self._present.rows.get(node_pod.node)
            if victim is None or row is None:
                continue
            tiers = self.problem.task.topology.tiers
            codes = {_NODE: tiers[-1], _EVERYWHERE: tiers[0]}.get(key)
            codes = columns.label(self._present, key).codes if codes is None else codes
            if key not in domains:
                domains[key] = self.domains(codes)
            self._unless_gone(victim, (role,), domains[key].get(int(codes[row]), ()))

    def _add_alignment(self, role: int, shape: PodShape) -> None:
        """A node takes more than its NUMA zones have room for now only once all its aligned pods are gone."""
        if not (self._present.numa and shape.aligned):
            return
        caps = np.zeros(len(self._present.nodes), np.int64)
        caps[self.problem.rows] = self.problem.caps[role]
        now = filters.numa_room(self._present, shape, caps)[self.problem.rows]
        for node in np.flatnonzero(now < self.problem.caps[role]).tolist():
            for node_pod in self._present.node_pods.on(self._present.at(self.problem.rows[node]).name):
                if node_pod.shape.aligned and (victim := self._owner.get(node_pod.key)):
                    self.cp.add(self.pods[role, node] <= int(now[node])).only_enforce_if(~self.evict(victim))

    def _add_devices(self, role: int, shape: PodShape) -> None:
        """While a victim stays, its node takes no more than if all others went; while all do, than now."""
        present, problem = self._present, self.problem
        if (demand := present.devices.demand_of(shape)) is None:
            return
        for node in np.flatnonzero(problem.caps[role]).tolist():
            name, cap = present.at(problem.rows[node]).name, int(problem.caps[role, node])
            if (now := present.devices_on(name).room(demand, problem.task.pinned)) >= cap:
                continue
            pods = [pod for pod in present.node_pods.on(name) if pod.key in self._owner]
            holders = dict.fromkeys(
                self._owner[pod.key]
                for pod in pods
                if pod.shape.claim_sources or present.devices.demand_of(pod.shape)
            )
            self.cp.add(
                self.pods[role, node] <= now + (cap - now) * LinearExpr.sum([*map(self.evict, holders)])
            )
            for victim in holders:
                others = [pod for pod in pods if self._owner[pod.key] is not victim]
                if (most := present.devices_without(name, others).room(demand, False)) < cap:
                    self.cp.add(self.pods[role, node] <= most + (cap - most) * self.evict(victim))

    def _unless_gone(self, victim: Victim, roles: tuple[int, ...], nodes: tuple[int, ...]) -> None:
        if room := self.room(roles, nodes):
            self.cp.add(self.count(roles, nodes) <= room * self.evict(victim))


_NODE, _EVERYWHERE = " node", " everywhere"  # no label key has a space


def obstructors(cluster: Cluster, shape: PodShape) -> Iterator[tuple[NodePod, str]]:
    """The residents that keep such a pod away other than by what they request, and from how far."""
    node_pods = cluster.node_pods
    for port in shape.ports:
        yield from (
            (u, _NODE) for u in node_pods.using_port(port.port) if any(map(port.clashes, u.shape.ports))
        )
    for claim in shape.sole_claims:
        yield from ((pod, _EVERYWHERE) for pod in node_pods.using_claim(shape.namespace, claim))
    for term in shape.anti_affinity:
        yield from ((pod, term.key) for pod in node_pods.matching(term.query))
    for term, owners in node_pods.repelling(shape):
        yield from ((owner, term.key) for owner in owners)
