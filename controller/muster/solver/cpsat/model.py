"""The CP-SAT model: how many pods of each role go on each node."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import IntVar, LinearExpr, LiteralT

from muster.model.cluster import Ints
from muster.model.storage import Choice, Choices
from muster.model.storage_objects import ClaimSpec
from muster.solver.problem.arrays import Assignment, Problem
from muster.solver.problem.build import cliques, rivals
from muster.solver.problem.columns import MISSING
from muster.solver.problem.rules import Apart, Even, Near, Roles, Together
from muster.solver.problem.volume_rules import Attachments, VolumeRules

Cell = tuple[int, int]
"""A role and a node."""


class Model:
    """Every placement that kube-scheduler could reach satisfies these constraints, so infeasible is a proof.

    The converse has two gaps, binding order and refused mixes, which `exact` closes by forbidding answers.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self._task = problem, problem.task
        self.cp = cp_model.CpModel()
        self.pods: dict[Cell, IntVar] = {
            (r, n): self.cp.new_int_var(0, cap, "")
            for r, caps in enumerate(problem.caps.tolist())
            for n, cap in enumerate(caps)
            if cap
        }
        self.used: list[list[IntVar]] = []
        """By tier and domain: true if it gets a pod."""
        self._presence: dict[tuple[Roles, tuple[int, ...]], IntVar] = {}
        rules = self._task.rules
        self._add_demand()
        self._add_domains()
        self._add_capacity()
        self._add_slices()
        self._add_apart(Apart("", self._task.topology.tiers[-1], rules.conflicts))
        for together in rules.together:
            self._add_together(together)
        for apart in rules.apart:
            self._add_apart(apart)
        for near in rules.near:
            self._add_near(near)
        for even in rules.even:
            self._add_even(even)
        if (volumes := self._task.volumes) and volumes.ties_nodes:
            self._add_attach_limits(volumes)
            self._add_claims(volumes)

    def limit(self, budget: Sequence[int]) -> None:
        """Use at most `budget[t]` domains of each tier t."""
        for used, most in zip(self.used, budget, strict=False):
            if len(used) > most:
                self.cp.add(LinearExpr.sum(used) <= most)

    def hint(self, assignment: Assignment) -> None:
        counts = np.zeros_like(self.problem.caps)
        counts[:, np.isin(self.problem.rows, assignment.rows)] = assignment.counts
        for cell, variable in self.pods.items():
            self.cp.add_hint(variable, int(counts[cell]))
        flags = {}
        for tier, used in zip(self.problem.tiers, self.used, strict=True):
            occupied = np.add.reduceat(counts.sum(axis=0), tier.starts) > 0
            flags.update(
                {flag.index: (flag, value) for flag, value in zip(used, occupied.tolist(), strict=True)}
            )
        for flag, value in flags.values():
            self.cp.add_hint(flag, value)

    def forbid(self, at_least: Iterable[tuple[Cell, int]]) -> None:
        """Rule out the answers that have at least these counts in all of these cells."""
        escapes = []
        for cell, count in at_least:
            escapes.append(self.cp.new_bool_var(""))
            self.cp.add(self.pods[cell] < count).only_enforce_if(escapes[-1])
        self.cp.add_bool_or(escapes)

    def read(self, values: list[int]) -> Ints:
        counts = np.zeros_like(self.problem.caps)
        for cell, variable in self.pods.items():
            counts[cell] = values[variable.index]
        return counts

    def domains(self, codes: Ints) -> dict[int, tuple[int, ...]]:
        """The problem's nodes by domain, without those that are in none."""
        members = defaultdict(list)
        for node, code in enumerate(codes[self.problem.rows].tolist()):
            if code != MISSING:
                members[code].append(node)
        return {code: tuple(nodes) for code, nodes in members.items()}

    def count(self, roles: Iterable[int], nodes: Sequence[int]) -> LinearExpr:
        return LinearExpr.sum([self.pods[r, n] for r in roles for n in nodes if (r, n) in self.pods])

    def room(self, roles: Roles, nodes: Sequence[int]) -> int:
        """The most that `count` can be."""
        caps = self.problem.caps
        return sum(min(int(self._task.counts[r]), sum(int(caps[r, n]) for n in nodes)) for r in roles)

    def present(self, roles: Roles, nodes: tuple[int, ...]) -> IntVar:
        """True exactly when these nodes get a pod of these roles."""
        if (roles, nodes) not in self._presence:
            flag = self._presence[roles, nodes] = self.cp.new_bool_var("")
            self.cp.add(self.count(roles, nodes) <= self.room(roles, nodes) * flag)
            self.cp.add(self.count(roles, nodes) >= flag)
        return self._presence[roles, nodes]

    def attached(
        self, rule: Attachments, node: int, held: Mapping[Hashable, Sequence[LiteralT]]
    ) -> LinearExpr:
        """The node's volumes beyond `rule.present`: the gang's, and each `held` one with a true flag."""
        row, reasons = int(self.problem.rows[node]), {volume: list(flags) for volume, flags in held.items()}
        for volume, roles in rule.shared.items():
            if self.room(roles, (node,)):
                reasons.setdefault(volume, []).append(self.present(roles, (node,)))
        terms = [int(rule.own[r]) * self.count([r], (node,)) for r in np.flatnonzero(rule.own).tolist()]
        for volume, flags in reasons.items():
            if row not in rule.present.rows.get(volume, ()):
                terms.append(is_attached := self.cp.new_bool_var(""))
                for flag in flags:
                    self.cp.add_implication(flag, is_attached)
        return LinearExpr.sum(terms)

    def _add_demand(self) -> None:
        for r, pods in enumerate(self._task.counts.tolist()):
            self.cp.add(self.count([r], range(len(self.problem))) == pods)

    def _add_domains(self) -> None:
        tiers, counts = self.problem.tiers, self._task.counts
        self.used = [[self.cp.new_bool_var("") for _ in range(len(self.problem))]]
        for (r, n), variable in self.pods.items():
            self.cp.add(variable <= int(self.problem.caps[r, n]) * self.used[0][n])
        for t in range(len(tiers) - 2, -1, -1):
            edges = [*tiers[t].starts.tolist(), len(self.problem)]
            firsts = [*np.searchsorted(tiers[t + 1].starts, tiers[t].starts).tolist(), len(tiers[t + 1])]
            spare = np.add.reduceat(self.problem.caps, tiers[t].starts, axis=1) > counts[:, None]
            flags = []
            for d in range(len(tiers[t])):
                children = self.used[0][firsts[d] : firsts[d + 1]]
                flags.append(children[0] if len(children) == 1 else self.cp.new_bool_var(""))
                if len(children) > 1:
                    for child in children:
                        self.cp.add_implication(child, flags[-1])
                    for r in np.flatnonzero(spare[:, d]).tolist():
                        self.cp.add(
                            self.count([r], range(edges[d], edges[d + 1])) <= int(counts[r]) * flags[-1]
                        )
            self.used.insert(0, flags)

    def _add_capacity(self) -> None:
        problem = self.problem
        need, free = problem.need.tolist(), problem.free.tolist()
        for k, n in np.argwhere(problem.need.T @ problem.caps > problem.free).tolist():
            roles = [r for r in range(len(need)) if need[r][k] and (r, n) in self.pods]
            load = LinearExpr.weighted_sum([self.pods[r, n] for r in roles], [need[r][k] for r in roles])
            self.cp.add(load <= free[k][n] * self.used[-1][n])

    def _add_attach_limits(self, volumes: VolumeRules) -> None:
        for rule in (rule for rule in volumes.attachments if rule.shared):
            for node, row in enumerate(self.problem.rows.tolist()):
                if rule.added(row, self.problem.caps[:, node]) > (
                    free := max(int(rule.present.free[row]), 0)
                ):
                    self.cp.add(self.attached(rule, node, {}) <= free)

    def _add_claims(self, volumes: VolumeRules) -> None:
        """Each unbound claim takes one of its node's choices, and no source gives more than it has left."""
        users: dict[ClaimSpec, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
        for r, mounts in enumerate(volumes.unbound):
            for name, _, spec in mounts:
                assert spec is not None
                users[spec][name].append(r)
        draws: dict[str, list[tuple[Choice, IntVar, int]]] = defaultdict(list)
        for spec, by_name in users.items():
            alike: dict[int, tuple[Choices, list[int]]] = {}
            for node, row in enumerate(self.problem.rows.tolist()):
                choices = volumes.room.binder.choices(spec, self._task.cluster.at(row))
                alike.setdefault(id(choices), (choices, []))[1].append(node)
            own, shared = tuple(by_name.pop(None, ())), [tuple(roles) for roles in by_name.values()]
            for choices, nodes in alike.values():
                if all(choice.cost for choice in choices):
                    most = self.room(own, nodes) + len(shared)
                    served = [self.cp.new_int_var(0, most, "") for _ in choices]
                    named = LinearExpr.sum([self.present(roles, tuple(nodes)) for roles in shared])
                    self.cp.add(LinearExpr.sum(served) == self.count(own, nodes) + named)
                    for choice, claims in zip(choices, served, strict=True):
                        draws[choice.source].append((choice, claims, most))
        for entries in draws.values():
            left, unit = volumes.room.left_of(entries[0][0]), math.gcd(*(entry[0].cost for entry in entries))
            if sum(choice.cost * most for choice, _, most in entries) > left:
                load = LinearExpr.sum([choice.cost // unit * claims for choice, claims, _ in entries])
                self.cp.add(load <= left // unit)

    def _add_slices(self) -> None:
        for limit in self._task.limits:
            for nodes in self.domains(limit.codes).values() if limit.step > 1 else ():
                slices = self.cp.new_int_var(0, self.room(limit.roles, nodes) // limit.step, "")
                self.cp.add(self.count(limit.roles, nodes) == limit.step * slices)

    def _add_together(self, rule: Together) -> None:
        choices = []
        for nodes in self.domains(rule.codes).values():
            if self.room(rule.roles, nodes):
                choices.append(self.present(rule.roles, nodes))
                for r in rule.roles:
                    self.cp.add(self.count([r], nodes) == int(self._task.counts[r]) * choices[-1])
        self.cp.add_exactly_one(choices)

    def _add_apart(self, rule: Apart) -> None:
        if not rule.enemies.any():
            return
        loners = cliques(rule.enemies)
        exclusive = rivals(rule.enemies)
        uncovered = np.triu(rule.enemies, 1)
        for clique in loners + exclusive:
            uncovered[np.ix_(clique, clique)] = False
        exclusive += [tuple(pair) for pair in np.argwhere(uncovered).tolist()]
        for nodes in self.domains(rule.codes).values():
            for clique in loners:
                self.cp.add(self.count(clique, nodes) <= 1)
            for clique in exclusive:
                if len(here := [r for r in clique if self.room((r,), nodes)]) > 1:
                    self.cp.add_at_most_one(self.present((r,), nodes) for r in here)

    def _add_near(self, rule: Near) -> None:
        """Owners cannot give one another a start, except in the one domain where the very first goes."""
        others = tuple(r for r in rule.targets if r not in rule.owners)
        starters = tuple(r for r in rule.owners if r in rule.targets and rule.unstarted)
        for codes, node_pods in zip(rule.codes, rule.node_pods, strict=True):
            seeds = []
            for code, nodes in self.domains(codes).items():
                if not node_pods[code] and self.room(rule.owners, nodes):
                    seeds.append(self.cp.new_bool_var(""))
                    self.cp.add(seeds[-1] <= self.count(starters, nodes))
                    self.cp.add(self.present(rule.owners, nodes) <= self.count(others, nodes) + seeds[-1])
            self.cp.add_at_most_one(seeds)

    def _add_even(self, rule: Even) -> None:
        """When a domain's last owner is bound, the emptiest domain holds no more than it does in the end."""
        domains, node_pods = self.domains(rule.codes), rule.node_pods.tolist()
        untouched = [held for code, held in enumerate(node_pods) if code not in domains]
        highest = min(untouched, default=max(node_pods, default=0) + int(self._task.counts.sum()))
        emptiest = self.cp.new_int_var(0, 0 if rule.from_zero else highest, "")
        counting = tuple(r for r in rule.owners if r in rule.targets)
        for code, nodes in domains.items():
            self.cp.add(emptiest <= node_pods[code] + self.count(rule.targets, nodes))
            if self.room(rule.owners, nodes):
                within = self.cp.add(node_pods[code] + self.count(counting, nodes) <= emptiest + rule.skew)
                if node_pods[code] > rule.skew:
                    within.only_enforce_if(self.present(rule.owners, nodes))
