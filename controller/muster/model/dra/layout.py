"""The devices of one node, and which of them suit a claim."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import NamedTuple

from muster.model.dra import cel
from muster.model.dra.allocator import MOST_DEVICES, Ask, Candidate, Draws, Free, Option, Part, part_of
from muster.model.dra.claims import ALL, AllocatedDevice, Amounts, DeviceClaim, DeviceClaims, Request
from muster.model.dra.classes import DeviceClasses
from muster.model.dra.slices import Property, ResourceSlice, Traits, property_of
from muster.model.taints import untolerated

Outline = tuple[str, int, int, tuple[Traits, ...], tuple[tuple[str, Amounts], ...]]
"""A slice's driver, a number for its pool, and the rest of its `LocalSlice`."""

_UNLIMITED_SHARES = 1024
_NO_OPTION = Option(1, ())


class LocalSlice(NamedTuple):
    devices: ResourceSlice
    here: int  # a bit for each of its devices that is on this node
    traits: tuple[Traits, ...]  # with the taints of DeviceTaintRules
    counter_sets: tuple[tuple[str, Amounts], ...]  # those of its pool


class Device(NamedTuple):
    group: int  # its slice
    position: int  # in that slice
    traits: Traits
    meters: tuple[int, ...]  # of its capacities, if it is shareable
    counters: Draws

    @property
    def shares(self) -> int:
        """How many requests that name no capacity it can serve."""
        if not self.traits.is_shareable:
            return 1
        fits = (capacity.value // capacity.default for capacity in self.traits.capacities if capacity.default)
        return min([_UNLIMITED_SHARES, *fits])


class Hardware:
    """All of a layout but names and attributes. Nodes of one kind share it."""

    def __init__(self, slices: Iterable[Outline], plugins: Amounts) -> None:
        self.devices: dict[int, Device] = {}
        """By bit."""
        self.wholes: list[tuple[int, ...]] = []
        """The meters of each thing that can be taken in part: a shareable device, or a counter set."""
        self.totals = [amount for _, amount in plugins]
        self.plugins = {name: meter for meter, (name, _) in enumerate(plugins)}
        counters: dict[tuple[int, str], dict[str, int]] = {}
        first = 0
        for group, (_, pool, here, all_traits, counter_sets) in enumerate(slices):
            for name, amounts in (entry for entry in counter_sets if (pool, entry[0]) not in counters):
                counters[pool, name] = dict(
                    zip(dict(amounts), self._add(dict(amounts).values()), strict=True)
                )
            for index, traits in (entry for entry in enumerate(all_traits) if here >> entry[0] & 1):
                meters = self._add(one.value for one in traits.capacities) if traits.is_shareable else ()
                draws = ((counters[pool, name][key], n) for name, own in traits.counters for key, n in own)
                self.devices[1 << first + index] = Device(group, index, traits, meters, tuple(draws))
            first += len(all_traits)

    def _add(self, amounts: Iterable[int]) -> tuple[int, ...]:
        start = len(self.totals)
        self.totals += amounts
        self.wholes.append(tuple(range(start, len(self.totals))))
        return self.wholes[-1]


_hardware = lru_cache(maxsize=1024)(Hardware)


class Layout:
    """It never changes."""

    __slots__ = ("_classes", "_firsts", "_is_settled", "_slices", "faults", "hardware", "members", "pools")

    def __init__(
        self,
        slices: Sequence[LocalSlice],
        classes: DeviceClasses,
        allocatable: Mapping[str, int],
        *,
        is_settled: bool = True,
    ) -> None:
        """Unless `is_settled`, a further pool of the node is incomplete or invalid."""
        self._slices, self._classes, self._is_settled = [one.devices for one in slices], classes, is_settled
        self._firsts = tuple(accumulate((len(one.traits) for one in slices), initial=0))
        self.pools = tuple(dict.fromkeys(one.pool for one in self._slices))
        self.members: dict[str, int] = {}
        """By counted resource, the bits of its class's devices."""
        self.faults: dict[str, str] = {}
        """Likewise, how its class's selector fails."""
        here = sum(one.here << first for one, first in zip(slices, self._firsts, strict=False))
        for name, device_class in classes.by_name.items():
            try:
                if bits := self._matching(device_class.selectors, here):
                    self.members[classes.resources[name]] = bits
            except cel.SelectorError as error:
                self.faults[classes.resources[name]] = str(error)
        outlines = tuple(
            (one.devices.pool[0], self.pools.index(one.devices.pool), *one[1:]) for one in slices
        )
        plugins = tuple((name, allocatable[name]) for name in sorted(self.members) if allocatable.get(name))
        self.hardware = _hardware(outlines, plugins)

    @property
    def counts(self) -> dict[str, int]:
        """What its devices add to the node's allocatable."""
        devices = self.hardware.devices.items()
        return {
            name: sum(device.shares for bit, device in devices if bit & bits)
            for name, bits in self.members.items()
        }

    def of_driver(self, driver: str) -> int:
        """The bits of its devices."""
        spans = zip(self._slices, pairwise(self._firsts), strict=True)
        return sum((1 << end) - (1 << first) for one, (first, end) in spans if one.pool[0] == driver)

    def bit_of(self, device: AllocatedDevice) -> int:
        """0 if the node does not have it."""
        for one, first in zip(self._slices, self._firsts, strict=False):
            if one.pool == device.pool and device.name in one.names:
                bit = 1 << first + one.names.index(device.name)
                return bit if bit in self.hardware.devices else 0
        return 0

    def left_by(self, allocated: Iterable[AllocatedDevice], shared_claims: Iterable[str] = ()) -> Free:
        used, left = 0, list(self.hardware.totals)
        for one in allocated:
            if bit := self.bit_of(one):
                device = self.hardware.devices[bit]
                for meter, amount in () if used & bit else device.counters:
                    left[meter] -= amount
                for meter, capacity in zip(device.meters, device.traits.capacities, strict=False):
                    left[meter] -= (
                        capacity.value if one.share is None else dict(one.share).get(capacity.name, 0)
                    )
                used |= bit
        return Free(used, tuple(max(amount, 0) for amount in left), frozenset(shared_claims))

    def ask_of(self, claims: DeviceClaims, reads: tuple[Property, ...] | None) -> Ask | str:
        """The claims in terms of this node's devices, or else what is wrong with a selector."""
        seen = self if reads is None else tuple([tuple(map(one.columns.get, reads)) for one in self._slices])
        key = claims, self.hardware, self._is_settled, seen, tuple(self.members)
        return self._classes.memos.get(key, partial(self._ask_of, claims))

    def _ask_of(self, claims: DeviceClaims) -> Ask | str:
        try:
            return tuple(part for claim in claims for part in self._parts_of(claim))
        except cel.SelectorError as error:
            return str(error)

    def _parts_of(self, claim: DeviceClaim) -> Iterator[Part]:
        """An extended resource that none of the node's devices backs is left to the node's allocatable."""
        numbers: dict[Hashable, int] = {}
        requests = tuple(
            tuple(self._option(claim, request, numbers) for request in alternatives)
            for alternatives in claim.requests
            if not (resource := alternatives[0].extended_resource) or resource in self.members
        )
        is_large = sum(max(option.number for option in options) for options in requests) > MOST_DEVICES
        if claim.constraints or claim.shared_as or is_large:
            distinct = frozenset(at for at, rule in enumerate(claim.constraints) if rule.is_distinct)
            yield part_of(requests, distinct, claim.shared_as)
        else:
            yield from (part_of((options,)) for options in requests)

    def _option(self, claim: DeviceClaim, request: Request, numbers: dict[Hashable, int]) -> Option:
        """`numbers` stand for the values of attributes, so that nodes with other values look alike."""
        if (meter := self.hardware.plugins.get(request.extended_resource)) is not None:
            return Option(1, (Candidate(0, 0, True, ((meter, request.number),)),))
        bits = self._matching(self._classes.selectors(request), sum(self.hardware.devices))
        rules = [(at, rule.attribute) for at, rule in enumerate(claim.constraints) if rule.covers(request)]
        selected, candidates, barred = 0, [], []
        for bit, device in self.hardware.devices.items():
            if not bit & bits or (draws := _draws_of(request, device)) is None:
                continue
            selected += 1
            columns = [
                self._slices[device.group].columns.get(property_of("attributes", name)) for _, name in rules
            ]
            values = [column[device.position] if column else None for column in columns]
            if None in values or untolerated(device.traits.taints, request.tolerations):
                if device.counters:
                    barred.append(
                        Candidate(bit, device.group, device.traits.is_shareable, draws, device.counters)
                    )
                continue
            seen = frozenset(
                (at, numbers.setdefault(value, len(numbers)))
                for (at, _), value in zip(rules, values, strict=True)
            )
            candidates.append(
                Candidate(0, device.group, True, values=seen)
                if request.is_admin
                else Candidate(bit, device.group, device.traits.is_shareable, draws, device.counters, seen)
            )
        number = request.number if request.number != ALL else selected * self._is_settled
        return Option(number, tuple(candidates), tuple(barred)) if 0 < number <= MOST_DEVICES else _NO_OPTION

    def _matching(self, selectors: Sequence[str], among: int) -> int:
        return sum(
            cel.matching(selectors, one, among >> first & (1 << len(one.names)) - 1) << first
            for one, first in zip(self._slices, self._firsts, strict=False)
        )


def _draws_of(request: Request, device: Device) -> Draws | None:
    """What the request takes of a shareable device. None if the device lacks a capacity that it names."""
    asked, capacities = dict(request.capacity), device.traits.capacities
    amounts = [capacity.consumed_by(asked.pop(capacity.name, None)) for capacity in capacities]
    fitting = [n for n, own in zip(amounts, capacities, strict=True) if n is not None and n <= own.value]
    return None if asked or len(fitting) < len(amounts) else tuple(zip(device.meters, fitting, strict=False))
