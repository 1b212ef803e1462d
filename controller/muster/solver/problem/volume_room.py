"""What is left on each node of attach limits, available volumes and storage capacity, as arrays."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from muster.model.binding import Binder, pools_of
from muster.model.cluster import Cluster, Ints
from muster.model.shape import PodShape
from muster.model.storage import Choice, Choices, Mount, attach_limit_of
from muster.model.storage_objects import ClaimSpec

PLENTY = 2**60
"""Stands for no limit. No amount here is larger."""


@dataclass(frozen=True, slots=True)
class Attached:
    """One driver's volumes on the nodes."""

    free: Ints  # by row; negative on an overfull node
    rows: dict[Hashable, set[int]]  # by volume

    def lacking(self, volume: Hashable) -> Ints:
        """By row, 1 where the volume would take a further place."""
        lacks = np.ones(len(self.free), np.int64)
        lacks[list(self.rows.get(volume, ()))] = 0
        return lacks


@dataclass(frozen=True, slots=True)
class Supply:
    """One measure of what a class has left. No placement exceeds it, but one within it may still fail."""

    name: str
    unit: ClaimSpec | None
    """It counts claims that are at least as demanding as this. Without one it counts bytes."""
    storage_class: str | None
    free: Ints  # by row
    pools: Ints  # by row; nodes that draw on the same sources have the same pool
    totals: Ints  # by pool
    is_shared: bool  # whether two nodes draw on one source

    def weight(self, mounts: Iterable[Mount]) -> int:
        specs = [m.unbound for m in mounts if m.unbound and m.unbound.storage_class == self.storage_class]
        return min(sum(spec.covers(self.unit) if self.unit else spec.size for spec in specs), PLENTY)


class VolumeRoom:
    """It computes only what it is asked for, and holds until the cluster changes."""

    def __init__(self, cluster: Cluster, workloads: Collection[tuple[str, str]] = ()) -> None:
        self.cluster, self._storage, self._workloads = cluster, cluster.storage, workloads
        self._attached: dict[str, Attached | None] = {}
        self._supplies: dict[tuple[ClaimSpec, bool], Supply] = {}

    @cached_property
    def binder(self) -> Binder:
        return Binder(self.cluster, self._workloads)

    def unbound(self, shape: PodShape) -> list[Mount]:
        return self.binder.unbound(shape) if any(m.unbound for m in self._storage.mounts(shape)) else []

    def limits(self, shape: PodShape) -> dict[str, Ints]:
        """By the name of each limit, the most pods of this shape that it allows on each row."""
        if not shape.has_claims:
            return {}
        found, mounts = {}, self._storage.mounts(shape)
        for driver in dict.fromkeys(mount.driver for mount in mounts):
            if attached := self.attached(driver):
                volumes = [mount.volume for mount in mounts if mount.driver == driver]
                left = attached.free.clip(min=0) - sum(map(attached.lacking, filter(None, volumes)))
                found[attach_limit_of(driver)] = _pods_within(left, volumes.count(None))
        for supply, once, each in self._draws(shape):
            pods = _pods_within(supply.free - once, each)
            found[supply.name] = np.minimum(found.get(supply.name, PLENTY), pods)
        return found

    def shared_limits(self, shape: PodShape) -> Iterator[tuple[str, Ints, Ints]]:
        """Of each limit that nodes share: its name, each row's pool, and the most such pods by pool."""
        for supply, once, each in self._draws(shape) if shape.has_claims else ():
            if supply.is_shared:
                yield supply.name, supply.pools, _pods_within(supply.totals - once, each)

    def attached(self, driver: str) -> Attached | None:
        """None if no node limits the driver."""
        if driver not in self._attached:
            self._attached[driver] = self._count_attached(driver) if driver else None
        return self._attached[driver]

    def supplies(self, mounts: Iterable[Mount]) -> Iterator[Supply]:
        """The measures that bear on these unbound claims."""
        by_class: dict[str, list[ClaimSpec]] = defaultdict(list)
        for spec in dict.fromkeys(mount.unbound for mount in mounts if mount.unbound):
            by_class[spec.storage_class or ""].append(spec)
            yield self._supply(spec, in_bytes=False)
        for name, specs in by_class.items():
            if len(specs) > 1 and not self._storage.has_volumes(name):
                yield self._supply(min(specs, key=lambda spec: spec.size), in_bytes=True)

    def left_of(self, choice: Choice) -> int:
        return choice.amount - self.binder.taken.amounts[choice.source]

    def _draws(self, shape: PodShape) -> Iterator[tuple[Supply, int, int]]:
        """Each measure, with what all pods of the shape take of it together, and what each takes besides."""
        mounts = self.unbound(shape)
        named, own = [m for m in mounts if m.volume], [m for m in mounts if not m.volume]
        return ((supply, supply.weight(named), supply.weight(own)) for supply in self.supplies(mounts))

    def _count_attached(self, driver: str) -> Attached | None:
        cluster, storage = self.cluster, self._storage

        def limits() -> Ints:
            found = (node and storage.attach_limit(node.name, driver) for node in cluster.nodes)
            return np.array([limit if isinstance(limit, int) else PLENTY for limit in found], np.int64)

        free = storage.memo((driver, self._nodes), limits).copy()
        if (free == PLENTY).all():
            return None
        rows: dict[Hashable, set[int]] = defaultdict(set)
        counts: Counter[int] = Counter()
        for pod in (
            *cluster.node_pods.with_claims(booked=False),
            *cluster.node_pods.with_claims(booked=True),
        ):
            if (row := cluster.rows.get(pod.node)) is not None:
                for volume, own_driver, _ in storage.mounts(pod.shape):
                    if own_driver == driver and row not in rows.get(volume, ()):
                        counts[row] += 1
                        if volume:
                            rows[volume].add(row)
        free[list(counts)] -= np.array(list(counts.values()), np.int64)
        return Attached(free, rows)

    def _supply(self, spec: ClaimSpec, *, in_bytes: bool) -> Supply:
        if (spec, in_bytes) in self._supplies:
            return self._supplies[spec, in_bytes]
        reach = self._storage.memo((spec, self._nodes), lambda: _Reach.of(self.cluster, spec))
        taken = self.binder.taken.amounts
        free, pooled = [], [dict[str, int]() for _ in range(reach.pools.max(initial=0) + 1)]
        for choices, pool in zip(reach.choices, reach.pools.tolist(), strict=True):
            left = {
                source: (amount - taken[source]) // (1 if in_bytes else cost) if cost else PLENTY
                for source, amount, cost, _ in choices
            }
            free.append(min(sum(left.values()), PLENTY))
            pooled[pool] |= left
        supply = self._supplies[spec, in_bytes] = Supply(
            name=self._storage.supply_of(spec.storage_class),
            unit=None if in_bytes else spec,
            storage_class=spec.storage_class,
            free=np.array(free, np.int64)[reach.codes],
            pools=reach.pools[reach.codes],
            totals=np.array([min(sum(left.values()), PLENTY) for left in pooled], np.int64),
            is_shared=reach.is_shared,
        )
        return supply

    @property
    def _nodes(self) -> object:
        """The same object until a node changes."""
        return self.cluster.memo(VolumeRoom, object)


@dataclass(frozen=True, slots=True)
class _Reach:
    """The choices that one claim has on each node."""

    codes: Ints  # by row, an index into `choices`
    choices: list[Choices]
    pools: Ints  # like `choices`
    is_shared: bool

    @classmethod
    def of(cls, cluster: Cluster, spec: ClaimSpec) -> "_Reach":
        choices_on = cluster.storage.chooser(spec)
        by_row = [choices_on(node) if node else () for node in cluster.nodes]
        distinct = {id(choices): choices for choices in by_row}
        numbers = {key: number for number, key in enumerate(distinct)}
        codes = np.array([numbers[id(choices)] for choices in by_row], np.int64)
        sources = [[choice.source for choice in choices if choice.cost] for choices in distinct.values()]
        names, pools = np.unique(np.array(pools_of(sources), str), return_inverse=True)
        nodes = np.bincount(pools[codes], minlength=len(names))
        return cls(codes, list(distinct.values()), pools, bool((nodes[names != ""] > 1).any()))


def _pods_within(left: Ints, each: int) -> Ints:
    """How many pods fit that each take this much. None fit where less than nothing is left."""
    return np.where(left < 0, 0, left // each if each else PLENTY)
