"""What a kubelet's topology manager admits, predicted from a NodeResourceTopology object."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

from muster.model.fields import Fields
from muster.model.frozen import FrozenMap
from muster.model.resources import Aligned, peak

Pod = tuple[Aligned, ...]
Zones = tuple[tuple[int, ...], ...]
"""Amounts by zone, then by the position of the resource in `Numa.resources`."""

_MOST_ZONES = 8  # the kubelet's own default limit


@dataclass(frozen=True, slots=True)
class Numa:
    """A node whose kubelet refuses pods that it cannot align."""

    single_zone: bool  # single-numa-node; otherwise restricted, which allows the fewest zones that could do
    pod_scope: bool
    resources: tuple[str, ...]
    allocatable: Zones
    available: Zones

    def tracked(self, pod: Pod) -> Pod:
        """The pod's containers with only the resources that this node aligns."""
        kept = (
            Aligned(
                FrozenMap({k: v for k, v in container.requests.items() if k in self.resources}),
                container.transient,
            )
            for container in pod
        )
        return tuple(container for container in kept if container.requests)

    def emptied(self) -> "Numa":
        return replace(self, available=self.allocatable)

    def unshown(self, newest_first: list[Pod]) -> list[Pod]:
        """Of the pods bound to the node, those that `available` does not reflect yet."""
        totals = [_total(self.tracked(pod)) for pod in newest_first]
        behind = {
            name: sum(total[name] for total in totals)
            - sum(whole[i] - left[i] for whole, left in zip(self.allocatable, self.available, strict=True))
            for i, name in enumerate(self.resources)
        }
        late = []
        for pod, total in zip(newest_first, totals, strict=True):
            # Devices are always reported. CPU and memory are only with static managers, so they tell less.
            telling = [name for name in total if "/" in name] or [name for name in total if name == "cpu"]
            if telling and all(behind[name] >= total[name] for name in telling):
                late.append(pod)
                for name, amount in total.items():
                    behind[name] -= amount
        return late

    def admits(self, pods: Iterable[Pod]) -> bool:
        """Whether the kubelet admits all of these pods, in whichever order they reach it."""
        counts = Counter(filter(None, map(self.tracked, pods)))
        return _admits_in_every_order(self, frozenset(counts.items()))

    def room_for(self, pod: Pod, others: list[Pod], most: int) -> int:
        """How many copies of the pod, up to `most`, the kubelet admits along with the others."""
        return bisect_left(
            range(1, most + 1), True, key=lambda count: not self.admits(others + [pod] * count)
        )


def read_numa(topology: Fields) -> Numa | None:
    """A NodeResourceTopology object; None if the node's policy refuses nothing."""
    attributes = {
        attribute.text("name"): attribute.text("value") for attribute in topology.each("attributes")
    }
    old_style = "".join(topology.texts("topologyPolicies"))
    policy = (attributes.get("topologyManagerPolicy") or old_style).lower().replace("-", "")
    zones = [zone for zone in topology.each("zones") if zone.text("type", "Node") == "Node"]
    if not policy.startswith(("singlenumanode", "restricted")) or not 0 < len(zones) <= _MOST_ZONES:
        return None
    zones.sort(key=lambda zone: [int(number[:9]) for number in re.findall(r"[0-9]+", zone.text("name"))])
    tables = [
        {resource.required_text("name"): resource for resource in zone.each("resources")} for zone in zones
    ]
    names = tuple(sorted({name for table in tables for name in table}))

    def amounts(*fields: str) -> Zones:
        def amount(entry: Fields, name: str) -> int:
            return next((entry.amount(field, name) for field in fields if field in entry), 0)

        return tuple(
            tuple(amount(table[name], name) if name in table else 0 for name in names) for table in tables
        )

    return Numa(
        single_zone=policy.startswith("single"),
        pod_scope=attributes.get("topologyManagerScope", "pod" if "PodLevel" in old_style else "") == "pod",
        resources=names,
        allocatable=amounts("allocatable", "capacity", "available"),
        available=amounts("available", "allocatable", "capacity"),
    )


def _total(pod: Pod) -> Counter[str]:
    return peak((container.requests, container.transient) for container in pod)


@lru_cache(maxsize=16384)
def _admits_in_every_order(numa: Numa, pods: frozenset[tuple[Pod, int]]) -> bool:
    kinds = [pod for pod, _ in pods]
    states = {(numa.available, tuple(count for _, count in pods))}
    while states:
        following = set()
        for zones, waiting in states:
            for i in (i for i, count in enumerate(waiting) if count):
                after = _admit(numa, zones, kinds[i])
                if after is None:
                    return False
                following.add((after, (*waiting[:i], waiting[i] - 1, *waiting[i + 1 :])))
        states = following
    return True


@lru_cache(maxsize=16384)
def _admit(numa: Numa, zones: Zones, pod: Pod) -> Zones | None:
    """What is left after one pod, or None if it is refused. The kubelet takes the lowest zones that fit.

    The CPUs and devices of an init container stay the pod's, for its later containers to use again. Until
    they have, a container that asks for the same resource gets only zones that include them. Memory does not.
    """
    reusable: Zones = tuple((0,) * len(zone) for zone in zones)
    for container in (Aligned(FrozenMap(_total(pod))),) if numa.pod_scope else pod:
        wanted = {numa.resources.index(name): amount for name, amount in container.requests.items()}
        tied = {z for z, zone in enumerate(reusable) if any(zone[i] for i in wanted)}
        chosen = next(
            (
                group
                for group in _acceptable_groups(numa, wanted)
                if tied.issubset(group)
                and all(sum(zones[z][i] + reusable[z][i] for z in group) >= n for i, n in wanted.items())
            ),
            None,
        )
        if chosen is None:
            return None
        if container.transient:
            wanted = {i: amount for i, amount in wanted.items() if _ties_to_zones(numa.resources[i])}
        new = {i: max(amount - sum(zone[i] for zone in reusable), 0) for i, amount in wanted.items()}
        left = _take(zones, chosen, new)
        if container.transient:
            reusable = tuple(
                tuple(kept + before - after for kept, before, after in zip(*amounts, strict=True))
                for amounts in zip(reusable, zones, left, strict=True)
            )
        else:
            reusable = _take(reusable, chosen, wanted)
        zones = left
    return zones


def _ties_to_zones(resource: str) -> bool:
    return resource == "cpu" or "/" in resource


def _acceptable_groups(numa: Numa, wanted: Mapping[int, int]) -> Iterator[tuple[int, ...]]:
    """The sets of zones that the policy accepts, in the kubelet's order. All resources must agree."""
    count = len(numa.allocatable)
    widths = {1} if numa.single_zone else {_fewest_zones(numa, i, amount) for i, amount in wanted.items()}
    if len(widths) == 1:
        yield from sorted(combinations(range(count), widths.pop()), key=lambda group: group[::-1])


def _fewest_zones(numa: Numa, resource: int, amount: int) -> int:
    sizes = sorted((zone[resource] for zone in numa.allocatable), reverse=True)
    return next((width for width in range(1, len(sizes)) if sum(sizes[:width]) >= amount), len(sizes))


def _take(zones: Zones, chosen: tuple[int, ...], wanted: Mapping[int, int]) -> Zones:
    left = [list(zone) for zone in zones]
    for i, amount in wanted.items():
        for z in chosen:
            taken = min(amount, left[z][i])
            left[z][i] -= taken
            amount -= taken
    return tuple(map(tuple, left))
