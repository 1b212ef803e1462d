"""Which slices of a pool count, and which node each of their devices is on."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from muster.model.dra.layout import LocalSlice
from muster.model.dra.slices import ResourceSlice, TaintRule, Traits


@dataclass(frozen=True, slots=True)
class Pool:
    slices: Mapping[str, ResourceSlice]
    """By name, of any generation."""
    current: tuple[ResourceSlice, ...]
    is_usable: bool
    """Complete and valid. Kubernetes 1.34 would also allocate from an incomplete one."""
    nodes: frozenset[str]
    is_local: bool
    """Whether each device is on one node, and competes only with the others there."""

    @classmethod
    def of(cls, slices: Mapping[str, ResourceSlice]) -> "Pool":
        generation = max(one.generation for one in slices.values())
        current = tuple(slices[name] for name in sorted(slices) if slices[name].generation == generation)
        names = [name for one in current for name in one.names]
        counters = {name: dict(amounts) for one in current for name, amounts in one.counter_sets}
        users: dict[str, set[str]] = defaultdict(set)
        is_usable = len(current) == current[0].slices_in_pool and len(set(names)) == len(names)
        for one in current:
            for node, traits in zip(one.nodes, one.traits, strict=True):
                for name, amounts in traits.counters:
                    users[name].add(node)
                    is_usable &= name in counters and all(key in counters[name] for key, _ in amounts)
        nodes = frozenset(node for one in current for node in one.nodes)
        is_local = "" not in nodes and all(len(own) == 1 for own in users.values())
        return cls(slices, current, is_usable, nodes - {""}, is_local)

    def slices_on(self, node: str, rules: Collection[TaintRule]) -> list[LocalSlice]:
        counter_sets = tuple(entry for one in self.current for entry in one.counter_sets)
        return [
            LocalSlice(one, here, _tainted(one, rules) if rules else one.traits, counter_sets)
            for one in self.current
            if (here := sum(1 << index for index, own in enumerate(one.nodes) if own == node))
        ]


def _tainted(devices: ResourceSlice, rules: Collection[TaintRule]) -> tuple[Traits, ...]:
    return tuple(
        traits._replace(taints=(*traits.taints, *(r.taint for r in rules if r.selects(*devices.pool, name))))
        for name, traits in zip(devices.names, devices.traits, strict=True)
    )
