"""The rules that tie one pod's node to another's, compiled to arrays over the cluster's rows."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from muster.api import keys
from muster.model.cluster import Cluster, Ints, Mask
from muster.model.podrules import PodQuery, PodTerm, Spread
from muster.model.shape import PodShape
from muster.solver.problem import columns
from muster.solver.problem.columns import MISSING
from muster.solver.problem.roles import Role, Tie
from muster.solver.problem.topology import Topology, domains_of

Roles = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Together:
    """All pods of these roles share one domain."""

    roles: Roles
    key: str
    codes: Ints


@dataclass(frozen=True, slots=True)
class Apart:
    """Pods of two roles that are enemies never share a domain. A role may be its own enemy."""

    key: str
    codes: Ints
    enemies: Mask


@dataclass(frozen=True, slots=True)
class Near:
    """Pod affinity: for each term, an owner's domain must hold a resident or a target that came before it.

    While no such pod exists anywhere, an owner that is a target itself may go first.
    """

    owners: Roles
    targets: Roles
    codes: tuple[Ints, ...]
    node_pods: tuple[Ints, ...]  # by term and domain

    @property
    def unstarted(self) -> bool:
        return not any(pod.any() for pod in self.node_pods)


@dataclass(frozen=True, slots=True)
class Even:
    """Topology spread: once an owner is bound, its domain is at most `skew` targets above the emptiest."""

    owners: Roles
    targets: Roles
    key: str
    codes: Ints  # MISSING on nodes that do not count
    node_pods: Ints  # by domain
    skew: int
    from_zero: bool  # there are fewer domains than minDomains, so the emptiest is taken to hold none
    needs_waves: bool = True
    """Not if kube-scheduler counts only a pinned pod's own node, and the rule binds just the pods it counts.

    Other pods that it counts must not be pinned early, or the rest of the plan would no longer verify.
    """


@dataclass(slots=True)
class Rules:
    conflicts: Mask
    """Like `Apart.enemies`, for a node."""
    together: list[Together] = field(default_factory=list)
    apart: list[Apart] = field(default_factory=list)
    near: list[Near] = field(default_factory=list)
    even: list[Even] = field(default_factory=list)
    anchored: list[tuple[Roles, Mask]] = field(default_factory=list)
    """Roles that are held to the domain of pods already placed."""

    @property
    def ordering(self) -> list[Near | Even]:
        """The rules under which the order of binding matters."""
        return [*self.near, *self.even]


def compile_rules(
    cluster: Cluster, topology: Topology, roles: list[Role], ties: list[Tie], pinned: bool
) -> Rules:
    """With `pinned`, the rules are those that hold for pods that have been given a hostname."""
    compiler = _Compiler(cluster, topology, roles)
    compiler.add_ties(ties)
    compiler.add_claims()
    compiler.add_anti_affinity()
    compiler.add_affinity()
    compiler.add_spread(pinned)
    return compiler.rules


def spread_domains(cluster: Cluster, shape: PodShape, constraint: Spread) -> Ints:
    """The domain of each node that the constraint counts, numbered from 0, and MISSING for the others."""
    counted = np.ones(len(cluster.nodes), bool)
    for spread in shape.spread:
        if spread.hard == constraint.hard:
            counted &= columns.label(cluster, spread.key).codes != MISSING
    for rule in shape.own_rules if constraint.honor_affinity else ():
        counted &= columns.matching_rule(cluster, rule)
    if constraint.honor_taints:
        counted &= columns.tolerated(cluster, shape.tolerations)
    codes = np.full(len(counted), MISSING)
    codes[counted] = np.unique(columns.label(cluster, constraint.key).codes[counted], return_inverse=True)[1]
    return codes


def running_per_domain(cluster: Cluster, query: PodQuery, codes: Ints) -> Ints:
    """Matching residents that are not terminating, by domain."""
    found = codes[columns.rows_of(cluster, list(cluster.node_pods.running_per_node(query).elements()))]
    return np.bincount(found[found != MISSING], minlength=codes.max(initial=MISSING) + 1)


class _Compiler:
    def __init__(self, cluster: Cluster, topology: Topology, roles: list[Role]) -> None:
        self._cluster, self._topology, self._roles = cluster, topology, roles
        self._shapes = [role.shape for role in roles]
        self._columns: dict[str | None, columns.Column[str]] = {}
        self.rules = Rules(np.zeros((len(roles), len(roles)), bool))

    def add_ties(self, ties: list[Tie]) -> None:
        for tie in ties:
            codes = domains_of(self._cluster, self._topology, tie.level)
            self._tie(tie.roles, tie.level, codes)
            for domain in set(codes[columns.rows_of(self._cluster, list(tie.anchors))].tolist()):
                self.rules.anchored.append((tie.roles, codes == domain))

    def add_claims(self) -> None:
        sharers: dict[tuple[str, str, str], list[int]] = defaultdict(list)
        sole: dict[tuple[str, str], list[int]] = defaultdict(list)
        for r, shape in enumerate(self._shapes):
            for claim, key in shape.unbound_claims:
                sharers[shape.namespace, claim, key].append(r)
            for claim in shape.sole_claims:
                sole[shape.namespace, claim].append(r)
        for (namespace, claim, key), members in sharers.items():
            users = self._cluster.node_pods.using_claim(namespace, claim)
            self.add_ties([Tie(tuple(members), key, tuple(pod.node for pod in users))])
        for (_, claim), members in sole.items():
            enemies = np.zeros_like(self.rules.conflicts)
            enemies[np.ix_(members, members)] = True
            self.rules.apart.append(
                Apart(f"ReadWriteOncePod claim {claim}", self._topology.tiers[0], enemies)
            )

    def add_anti_affinity(self) -> None:
        by_key: dict[str, Mask] = defaultdict(lambda: np.zeros_like(self.rules.conflicts))
        listeners = [(r, shape.ports) for r, shape in enumerate(self._shapes) if shape.ports]
        for r, ours in listeners:
            for s, theirs in listeners:
                self.rules.conflicts[r, s] = any(a.clashes(b) for a in ours for b in theirs)
        for r, shape in enumerate(self._shapes):
            for term in shape.anti_affinity:
                targets = np.array(self._selected(term.query), np.int64)
                by_key[term.key][r, targets] = by_key[term.key][targets, r] = True
        for key, enemies in by_key.items():
            domains = columns.label(self._cluster, key)
            if len(domains.values) == len(self._cluster.rows):
                self.rules.conflicts |= enemies
            elif enemies.any():
                self.rules.apart.append(Apart(key, domains.codes, enemies))

    def add_affinity(self) -> None:
        owners: dict[tuple[PodTerm, ...], list[int]] = defaultdict(list)
        for r, shape in enumerate(self._shapes):
            if shape.affinity:
                owners[shape.affinity].append(r)
        node_pods = self._cluster.node_pods
        for terms, members in owners.items():
            # A pod counts only if it matches every term.
            queries = [term.query for term in terms]
            running = node_pods.matching(queries[0])
            names = [pod.node for pod in running if all(node_pods.selects(q, pod.shape) for q in queries[1:])]
            labels = [columns.label(self._cluster, term.key) for term in terms]
            rows = columns.rows_of(self._cluster, names)
            present = tuple(columns.tally(label, rows) for label in labels)
            rule = Near(
                tuple(members), self._selected(*queries), tuple(label.codes for label in labels), present
            )
            if rule.unstarted and rule.targets == rule.owners:
                for term, codes in zip(terms, rule.codes, strict=True):
                    self._tie(rule.owners, term.key, np.maximum(codes, 0))
            else:
                self.rules.near.append(rule)

    def add_spread(self, pinned: bool) -> None:
        found: dict[tuple[Spread, bytes], tuple[Ints, list[int]]] = {}
        for r, shape in enumerate(self._shapes):
            for constraint in shape.spread:
                # An empty selector counts no pods, so it is never broken.
                if constraint.hard and constraint.query.selector.requirements:
                    codes = spread_domains(self._cluster, shape, constraint)
                    found.setdefault((constraint, codes.tobytes()), (codes, []))[1].append(r)
        for (constraint, _), (codes, members) in found.items():
            even = self._even(constraint, members, constraint.key, codes, codes.max(initial=MISSING) + 1)
            is_free = constraint.honor_affinity and set(even.owners) == set(even.targets)
            self.rules.even.append(replace(even, needs_waves=not is_free))
            if pinned and constraint.caps_pinned_pods:
                self.rules.even.append(
                    self._even(constraint, members, keys.HOSTNAME, self._topology.tiers[-1], 1)
                )

    def _even(self, constraint: Spread, members: list[int], key: str, codes: Ints, domains: int) -> Even:
        node_pods = running_per_domain(self._cluster, constraint.query, codes)
        owners, targets = tuple(dict.fromkeys(members)), self._selected(constraint.query)
        from_zero = bool(domains < constraint.min_domains)
        return Even(owners, targets, key, codes, node_pods, constraint.max_skew, from_zero)

    def _tie(self, members: Roles, key: str, codes: Ints) -> None:
        if sum(len(self._roles[r].ranks) for r in members) > 1:
            self.rules.together.append(Together(members, key, codes))

    def _selected(self, *queries: PodQuery) -> Roles:
        """With hundreds of exclusive child Jobs, asking of each role for each term would take seconds."""
        chosen = np.ones(len(self._shapes), bool)
        for query in queries:
            namespaces = self._column(None)
            reached = [self._cluster.node_pods.reaches(query, value) for value in namespaces.values]
            chosen &= np.array(reached)[namespaces.codes]
            for requirement in query.selector.requirements:
                chosen &= self._column(requirement.key).passing(requirement)
        return tuple(np.flatnonzero(chosen).tolist())

    def _column(self, key: str | None) -> columns.Column[str]:
        """A label's value, or with None the namespace, by role."""
        if key not in self._columns:
            values = [shape.namespace if key is None else shape.labels.get(key) for shape in self._shapes]
            self._columns[key] = columns.Column.of(values)
        return self._columns[key]
