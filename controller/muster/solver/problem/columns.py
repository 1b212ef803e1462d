"""Facts about nodes as arrays over the cluster's rows, kept until a node changes."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from muster.model.cluster import Cluster, Ints, Mask
from muster.model.node import Node
from muster.model.selectors import NodeRule, NodeTerm, Requirement
from muster.model.taints import Taint, Toleration, untolerated

V = TypeVar("V", bound=Hashable)
MISSING = -1
"""The code of a row without a value. An array by code has one spare entry at its end, which this indexes."""


@dataclass(frozen=True, slots=True)
class Column(Generic[V]):
    """A value for each row, stored as an index into the distinct values."""

    codes: Ints
    values: dict[V, int]

    @classmethod
    def of(cls, values: Iterable[V | None]) -> "Column[V]":
        index: dict[V, int] = {}
        codes = [MISSING if value is None else index.setdefault(value, len(index)) for value in values]
        return cls(np.array(codes, np.int64), index)

    def where(self, test: Callable[[V | None], bool]) -> Mask:
        return np.array([*map(test, self.values), test(None)])[self.codes]

    def passing(self: "Column[str]", requirement: Requirement) -> Mask:
        """Like `where`, without asking about every value where the requirement names those that matter."""
        if requirement.operator in ("Gt", "Lt"):
            return self.where(requirement.accepts)
        passes = np.full(len(self.values) + 1, requirement.operator in ("NotIn", "Exists"))
        passes[MISSING] = requirement.accepts(None)
        for value in filter(self.values.__contains__, requirement.values):
            passes[self.values[value]] = requirement.accepts(value)
        return passes[self.codes]


def column(cluster: Cluster, name: Hashable, read: Callable[[Node], V | None]) -> Column[V]:
    return cluster.memo(
        (Column, name), lambda: Column.of(None if node is None else read(node) for node in cluster.nodes)
    )


def flags(cluster: Cluster, name: str, test: Callable[[Node], bool]) -> Mask:
    return cluster.memo(name, lambda: np.array([bool(node and test(node)) for node in cluster.nodes], bool))


def label(cluster: Cluster, key: str) -> Column[str]:
    return column(cluster, ("label", key), lambda node: node.labels.get(key))


def declaring(cluster: Cluster, feature: str) -> Mask:
    return flags(cluster, f"declares {feature}", lambda node: feature in node.features)


def taints(cluster: Cluster) -> Column[tuple[Taint, ...]]:
    return column(cluster, "taints", lambda node: node.taints)


def tolerated(cluster: Cluster, tolerations: tuple[Toleration, ...], *, soft: bool = False) -> Mask:
    return cluster.memo(
        (Toleration, tolerations, soft),
        lambda: taints(cluster).where(lambda held: not untolerated(held or (), tolerations, soft=soft)),
    )


def matching_term(cluster: Cluster, term: NodeTerm) -> Mask:
    def build() -> Mask:
        mask = np.ones(len(cluster.nodes), bool)
        for requirement in term.labels.requirements:
            mask &= label(cluster, requirement.key).passing(requirement)
        for requirement in term.name.requirements:
            mask &= column(cluster, "name", lambda node: node.name).passing(requirement)
        return mask

    return cluster.memo(term, build)


def matching_rule(cluster: Cluster, rule: NodeRule) -> Mask:
    mask = np.zeros(len(cluster.nodes), bool)
    for term in rule.terms:
        mask |= matching_term(cluster, term)
    return mask


def rows_of(cluster: Cluster, names: list[str]) -> Ints:
    """The rows of those nodes that the cluster has."""
    return np.array([cluster.rows[name] for name in names if name in cluster.rows], np.int64)


def tally(domains: Column[V], rows: Ints) -> Ints:
    """How many of the rows lie in each domain. The spare entry is 0."""
    codes = domains.codes[rows]
    return np.bincount(codes[codes != MISSING], minlength=len(domains.values) + 1)
