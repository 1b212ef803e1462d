"""The least that a parked Workload needs, and a quick count of how many like it could start."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from muster.capacity.holds import Preemptor
from muster.model.cluster import Cluster, Ints
from muster.model.frozen import Labels
from muster.model.gang import MOST_PODS, Gang
from muster.model.shape import PodShape
from muster.quota.queues import FlavorResource
from muster.quota.usage import Quota
from muster.scheduling.options import Option
from muster.solver.problem import columns
from muster.solver.problem.filters import room


@dataclass(frozen=True, slots=True)
class Need:
    """Of one option: its quota, and so many pods of each shape, in one domain of each level named."""

    amounts: tuple[tuple[FlavorResource, int], ...]
    pods: tuple[tuple[PodShape, tuple[str, ...], int], ...]


@dataclass(frozen=True, slots=True)
class Needs:
    """Equal for Workloads that get the same answer, if the older asks first."""

    queue: str
    priority: int
    any_of: tuple[Need, ...] = ()
    likeness: Hashable = None
    runs_for: float = math.inf


def needs_of(
    cluster: Cluster, preemptor: Preemptor, gang: Gang, options: Iterable[Option], likeness: Hashable
) -> Needs:
    """`options` are those of its smallest count. Its labels count only if some rule reads them."""
    shapes = gang.open_shapes()
    is_read = any(next(shape.queries(), None) or cluster.node_pods.repelling(shape) for shape in shapes)
    details = tuple(shape if is_read else _unlabelled(shape) for shape in shapes)
    any_of = tuple(map(need_of, options))
    likeness = gang.outline, gang.workload_class, details, replace(preemptor, settled=None), likeness
    return Needs(preemptor.queue, gang.priority, any_of, likeness, preemptor.runs_for)


def need_of(option: Option) -> Need:
    return Need(option.assignment.amounts, _pods(option.gang) if option.gang else ())


def domains_at(cluster: Cluster, levels: tuple[str, ...]) -> Ints:
    """By row, a number that those share which are in the same domain of each level."""

    def compute() -> Ints:
        codes = np.zeros(len(cluster.nodes), np.int64)
        for column in (columns.label(cluster, level) for level in levels):
            codes = np.unique(codes * (len(column.values) + 1) + column.codes, return_inverse=True)[1]
        return codes

    return cluster.memo((domains_at, levels), compute)


class Bound:
    """It never counts too few. It holds only until the cluster changes."""

    def __init__(self, cluster: Cluster, quota: Quota) -> None:
        self._cluster, self._quota = cluster, quota
        self.rows_with_room = np.zeros(len(cluster.nodes), bool)
        """For any pod that has been asked about."""
        self._room: dict[tuple[int, tuple[str, ...]], int] = {}
        self._available: dict[tuple[str, FlavorResource], float] = {}

    def copies(self, needs: Needs) -> float:
        return sum(
            min(fit, self._with_quota(needs, need)) for need in needs.any_of if (fit := self._with_room(need))
        )

    def _with_room(self, need: Need) -> float:
        return min((self._pods(shape, at) // count for shape, at, count in need.pods), default=math.inf)

    def _with_quota(self, needs: Needs, need: Need) -> float:
        return int(min([MOST_PODS, *(self._left(needs.queue, key) / amount for key, amount in need.amounts)]))

    def _left(self, name: str, key: FlavorResource) -> float:
        if (name, key) not in self._available:
            queue = self._quota.tree.queues.get(name)
            is_limited = queue is not None and key in queue.quotas
            self._available[name, key] = (
                max(self._quota.available(queue, key), 0) if queue and is_limited else math.inf
            )
        return self._available[name, key]

    def _pods(self, shape: PodShape, levels: tuple[str, ...]) -> int:
        """Those that fit in the roomiest domain of the levels, or without any in the whole cluster."""
        if (id(shape), levels) not in self._room:
            pods = room(self._cluster, shape, MOST_PODS)
            self.rows_with_room |= pods > 0
            self._room[id(shape), levels] = int(
                np.bincount(domains_at(self._cluster, levels), pods).max(initial=0)
            )
        return self._room[id(shape), levels]


def _pods(gang: Gang) -> tuple[tuple[PodShape, tuple[str, ...], int], ...]:
    counts = Counter((name, id(shape)) for (name, _), shape in gang.open_slots())
    shapes = {id(shape): shape for _, shape in gang.open_slots()}
    levels = {
        pod_set.name: [
            rule.level for rule in gang.topology_requests if rule.required and pod_set.name in rule.pod_sets
        ]
        for pod_set in gang.pod_sets
    }
    return tuple(
        (_shared(_without_pod_rules(shapes[number])), tuple(levels[name]), count)
        for (name, number), count in counts.items()
    )


def _unlabelled(shape: PodShape) -> PodShape:
    return replace(shape, labels=Labels())


def _without_pod_rules(shape: PodShape) -> PodShape:
    """Nor those of volumes, which change without the shape being made again."""
    return replace(
        _unlabelled(shape), affinity=(), spread=(), pod_preferences=(), obstacle="", volume_rules=()
    )


@lru_cache(maxsize=4096)
def _shared(shape: PodShape) -> PodShape:
    """One object for equal shapes, so that their room is counted once."""
    return shape
