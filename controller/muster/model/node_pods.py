"""The pods and bookings that hold room on nodes, indexed for the rules between pods."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Set
from copy import copy
from dataclasses import dataclass
from typing import Any

from muster.api.keys import WorkloadClass
from muster.model.demand import Demand
from muster.model.podrules import PodQuery, PodTerm
from muster.model.selectors import NOTHING
from muster.model.shape import PodShape

_NAMESPACE_NAME = "kubernetes.io/metadata.name"


@dataclass(frozen=True, slots=True)
class NodePod:
    """A bound pod, or a booking for a pod to come. `key` is any value that names it uniquely."""

    key: Hashable
    node: str
    shape: PodShape
    workload_class: WorkloadClass = WorkloadClass.BATCH
    booked: bool = False
    gone_by: float | None = None  # the end of its grace period, if it is terminating
    created: float = 0.0
    workload: str = ""  # the Workload in its namespace that it belongs to
    protected: bool = False  # it asks not to be evicted
    plan: Hashable = None  # what the bookings of one plan share, if they name no Workload
    pod: str = ""  # its name, if the pod exists and is tied to the node
    is_of_node: bool = False  # a DaemonSet's or a static pod, which a new node would have too

    @property
    def terminating(self) -> bool:
        return self.gone_by is not None

    @property
    def releasing(self) -> bool:
        """Whether it is a booking that has been given up, and is about to go."""
        return self.gone_by == math.inf


Group = dict[Hashable, NodePod]


class NodePods:
    """Look-ups over residents. `Cluster` adds and removes them."""

    def __init__(self) -> None:
        self._all: Group = {}
        self._by_node: dict[str, Group] = defaultdict(dict)
        self._by_namespace: dict[str, Group] = defaultdict(dict)
        self._by_workload: dict[tuple[str, str], Group] = defaultdict(dict)
        self._by_leaving: dict[bool, Group] = defaultdict(dict)
        self._by_port: dict[int, Group] = defaultdict(dict)
        self._by_claim: dict[tuple[str, str], Group] = defaultdict(dict)
        self._with_claims: dict[bool, Group] = defaultdict(dict)  # by whether they are bookings
        self._by_anti_affinity: dict[PodTerm, Group] = defaultdict(dict)
        # Only the label keys that some selector has asked about are indexed.
        self._by_label: dict[str, dict[str, Group]] = {}
        self._label_keys: set[str] = set()  # shared with snapshots, whose questions count too
        self._unshared: set[int] | None = None  # the ids of the groups that no snapshot has; None if all
        self._hidden: Set[Hashable] = frozenset()
        self.namespace_labels: dict[str, Mapping[str, str]] = {}
        self.demand = Demand()
        """A view from `without` shares it: pods that are about to leave still tell what is usual."""

    def snapshot(self) -> "NodePods":
        """A copy. The two share each group until one of them changes it."""
        for key in list(self._label_keys):
            self._label_index(key)
        other = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict):
                setattr(other, name, value.copy())
        other._by_label = {key: index.copy() for key, index in self._by_label.items()}
        other.demand, other._unshared, self._unshared = self.demand.copy(), set(), set()
        return other

    def without(self, keys: Set[Hashable]) -> "NodePods":
        """A view that passes over these residents."""
        view = copy(self)
        view._hidden = self._hidden | keys
        return view

    def all(self) -> Collection[NodePod]:
        return self._shown(self._all)

    def get(self, key: Hashable) -> NodePod | None:
        return None if key in self._hidden else self._all.get(key)

    def on(self, node: str) -> Collection[NodePod]:
        return self._shown(self._by_node.get(node, {}))

    def of_workload(self, namespace: str, name: str) -> Collection[NodePod]:
        return self._shown(self._by_workload.get((namespace, name), {}))

    def terminating(self) -> Collection[NodePod]:
        return self._shown(self._by_leaving.get(True, {}))

    def releasing(self) -> list[NodePod]:
        return [node_pod for node_pod in self.terminating() if node_pod.releasing]

    def using_port(self, port: int) -> Collection[NodePod]:
        return self._shown(self._by_port.get(port, {}))

    def using_claim(self, namespace: str, claim: str) -> Collection[NodePod]:
        return self._shown(self._by_claim.get((namespace, claim), {}))

    def with_claims(self, *, booked: bool) -> Collection[NodePod]:
        return self._shown(self._with_claims.get(booked, {}))

    def repelling(self, shape: PodShape) -> list[tuple[PodTerm, Collection[NodePod]]]:
        """The residents' required anti-affinity terms that select such a pod, each with its owners."""
        terms = self._by_anti_affinity.items()
        return [(term, self._shown(owners)) for term, owners in terms if self.selects(term.query, shape)]

    def selects(self, query: PodQuery, shape: PodShape) -> bool:
        return self.reaches(query, shape.namespace) and query.selector.matches(shape.labels)

    def reaches(self, query: PodQuery, namespace: str) -> bool:
        if namespace in query.namespaces or query.namespace_selector is NOTHING:
            return namespace in query.namespaces
        return query.namespace_selector.matches(
            {**self.namespace_labels.get(namespace, {}), _NAMESPACE_NAME: namespace}
        )

    def matching(self, query: PodQuery) -> list[NodePod]:
        groups = min(self._supersets(query), key=lambda groups: sum(map(len, groups)))
        return [pod for group in groups for pod in self._shown(group) if self.selects(query, pod.shape)]

    def running_per_node(self, query: PodQuery) -> Counter[str]:
        """Matching residents on each node, without those that are on their way out."""
        return Counter(pod.node for pod in self.matching(query) if not pod.terminating)

    def other_gangs(self, query: PodQuery, workload: str) -> set[tuple[Hashable, str]]:
        """Each gang that has matching residents which stay, with each node of theirs. Not this Workload."""
        staying = (pod for pod in self.matching(query) if not pod.terminating and pod.workload != workload)
        return {(pod.workload or pod.plan or pod.key, pod.node) for pod in staying}

    def enter(self, node_pod: NodePod) -> None:
        self._all[node_pod.key] = node_pod
        self.demand.count(node_pod.shape, 1)
        for index, key in self._entries(node_pod):
            self._to_change(index, key)[node_pod.key] = node_pod

    def leave(self, node_pod: NodePod) -> None:
        del self._all[node_pod.key]
        self.demand.count(node_pod.shape, -1)
        for index, key in self._entries(node_pod):
            self._to_change(index, key).pop(node_pod.key, None)
            if not index[key]:
                del index[key]

    def _to_change(self, index: dict[Any, Group], key: Hashable) -> Group:
        if self._unshared is not None and id(index[key]) not in self._unshared:
            index[key] = index[key].copy()
            self._unshared.add(id(index[key]))
        return index[key]

    def _shown(self, group: Group) -> Collection[NodePod]:
        hidden = self._hidden
        return [pod for key, pod in group.items() if key not in hidden] if hidden else group.values()

    def _entries(self, node_pod: NodePod) -> list[tuple[dict[Any, Group], Hashable]]:
        shape = node_pod.shape
        entries: list[tuple[dict[Any, Group], Hashable]] = [
            (self._by_node, node_pod.node),
            (self._by_namespace, shape.namespace),
        ]
        if node_pod.workload:
            entries.append((self._by_workload, (shape.namespace, node_pod.workload)))
        if node_pod.terminating:
            entries.append((self._by_leaving, True))
        if shape.has_claims:
            names = dict.fromkeys((*shape.claims, *(name for name, _ in shape.claim_templates if name)))
            entries += [(self._by_claim, (shape.namespace, name)) for name in names]
            entries.append((self._with_claims, node_pod.booked))
        if shape.claim_sources:
            shared = {str(source) for source in shape.claim_sources if source.kind == "ResourceClaim"}
            entries += [(self._by_claim, (shape.namespace, name)) for name in shared]
        if shape.ports or shape.anti_affinity:
            entries += [(self._by_port, port.port) for port in shape.ports]
            entries += [(self._by_anti_affinity, term) for term in shape.anti_affinity]
        for key in self._by_label.keys() & shape.labels.keys():
            entries.append((self._by_label[key], shape.labels[key]))
        return entries

    def _supersets(self, query: PodQuery) -> Iterable[list[Group]]:
        """Ways to list residents that are each sure to include all that match."""
        if query.namespace_selector is NOTHING:
            yield [self._by_namespace.get(namespace, {}) for namespace in dict.fromkeys(query.namespaces)]
        else:
            yield [self._all]
        for requirement in query.selector.requirements:
            if requirement.operator == "In":
                yield [
                    self._label_index(requirement.key).get(value, {})
                    for value in dict.fromkeys(requirement.values)
                ]
            elif requirement.operator == "Exists":
                yield list(self._label_index(requirement.key).values())

    def _label_index(self, key: str) -> dict[str, Group]:
        if key not in self._by_label:
            index: dict[str, Group] = defaultdict(dict)
            for node_pod in self._all.values():
                if key in node_pod.shape.labels:
                    index[node_pod.shape.labels[key]][node_pod.key] = node_pod
            self._by_label[key] = index
            self._label_keys.add(key)
        return self._by_label[key]
