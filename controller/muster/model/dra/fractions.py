"""What the rests of partly used devices are worth, if the pods to come are like those that run."""

from collections.abc import Mapping
from functools import lru_cache
from heapq import nlargest
from typing import NamedTuple

from muster.model.dra.allocator import Free
from muster.model.dra.claims import Amounts
from muster.model.dra.layout import Hardware
from muster.model.dra.slices import Capacity

Usual = tuple[tuple[Amounts, int], ...]
"""The commonest shares that claims hold, each with a coarse weight, so that it seldom changes."""

_MOST_SHARES, _WEIGHTS, _STEPS = 12, 25, 100


class Rests(NamedTuple):
    """Of one node, in devices."""

    broken: int  # those that are no longer whole
    usable: float  # what further shares are expected to take of them
    lost: float  # and to leave
    tightness: float  # grows as their rests gather on fewer


def usual_shares(held: Mapping[Amounts, int]) -> Usual:
    total = sum(held.values())
    weights = ((round(_WEIGHTS * count / total), share) for share, count in held.items())
    return tuple((share, weight) for weight, share in nlargest(_MOST_SHARES, weights) if weight)


@lru_cache(maxsize=16384)
def rests_of(hardware: Hardware, free: Free, usual: Usual) -> Rests:
    capacities = {device.meters: device.traits.capacities for device in hardware.devices.values()}
    broken, usable, lost, tightness = 0, 0.0, 0.0, 0.0
    for meters in hardware.wholes:
        parts = [free.left[meter] / hardware.totals[meter] for meter in meters if hardware.totals[meter]]
        if min(parts, default=1) < 1:
            rest = min(parts) if meters in capacities else sum(parts) / len(parts)
            expected = _expected_rests(capacities.get(meters, ()), usual)
            unused = min(expected[round(rest * _STEPS)], rest) if expected else 0.0
            broken, usable, lost, tightness = (
                broken + 1,
                usable + rest - unused,
                lost + unused,
                tightness + rest**2,
            )
    return Rests(broken, usable, lost, tightness)


@lru_cache(maxsize=256)
def _expected_rests(capacities: tuple[Capacity, ...], usual: Usual) -> list[float]:
    """By the hundredths of a device that are free: the part that stays so, once shares come that fit."""
    totals = {capacity.name: capacity.value for capacity in capacities if capacity.value}
    sizes = [
        (max(round(_STEPS * max(amount / totals[name] for name, amount in share)), 1), weight)
        for share, weight in usual
        if share and all(name in totals for name, _ in share)
    ]
    sizes = [(size, weight) for size, weight in sizes if size < _STEPS]
    rests: list[float] = []
    for free in range(_STEPS + 1) if sizes else ():
        fitting = [(rests[free - size], weight) for size, weight in sizes if size <= free]
        weights = sum(weight for _, weight in fitting)
        rests.append(sum(rest * weight for rest, weight in fitting) / weights if fitting else free / _STEPS)
    return rests
