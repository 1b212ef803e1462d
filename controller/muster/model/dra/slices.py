"""ResourceSlices, DeviceClasses and DeviceTaintRules, as far as placement cares."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from muster.model.dra.claims import Amounts, PoolKey, read_selectors, thousandths
from muster.model.dra.values import FALSE, TRUE, Value, quantity, semver
from muster.model.fields import Fields
from muster.model.memos import shared
from muster.model.taints import Taint

Property = tuple[str, str, str]
"""`attributes` or `capacity`, a domain and a name."""

_BARRING = ("NoSchedule", "NoExecute")


class Capacity(NamedTuple):
    """One that several claims can draw on, with its `requestPolicy`."""

    name: str
    value: int
    default: int
    valid_values: tuple[int, ...] = ()
    valid_range: tuple[int, int, int] | None = None  # min, max and step

    def consumed_by(self, asked: int | None) -> int | None:
        """What a request takes once it is rounded up. None if the policy refuses it."""
        if asked is None:
            return self.default
        if self.valid_range:
            least, most, step = self.valid_range
            rounded = max(asked + (least - asked) % step, least)
            return rounded if rounded <= most else None
        return min((value for value in self.valid_values or (asked,) if value >= asked), default=None)


class Traits(NamedTuple):
    """What a device has besides its name and what selectors see. Most devices have the same."""

    taints: tuple[Taint, ...]
    is_shareable: bool
    capacities: tuple[Capacity, ...]
    counters: tuple[tuple[str, Amounts], ...]  # what it consumes, by counter set


@dataclass(frozen=True, slots=True)
class ResourceSlice:
    """It is kept by column, since nodes have most columns in common."""

    pool: PoolKey
    generation: int
    slices_in_pool: int
    names: tuple[str, ...]
    nodes: tuple[str, ...]  # empty for a device that is not tied to one node, or that Muster cannot read
    traits: tuple[Traits, ...]
    columns: Mapping[Property, tuple[Value | None, ...]]
    counter_sets: tuple[tuple[str, Amounts], ...]


class DeviceClass(NamedTuple):
    selectors: tuple[str, ...]
    extended_resource: str
    created: float


class TaintRule(NamedTuple):
    device: tuple[str, ...]  # driver, pool and name; an empty one matches any
    taint: Taint

    def selects(self, *device: str) -> bool:
        return all(wanted in ("", own) for wanted, own in zip(self.device, device, strict=True))


def read_slice(resource_slice: Fields) -> ResourceSlice:
    """One that is written by hand without a pool is a pool by itself."""
    spec = resource_slice["spec"]
    driver, pool, node = intern(spec.required_text("driver")), spec["pool"], spec.text("nodeName")
    listed = spec.each("devices")
    devices = [device["basic"] or device for device in listed]
    rows = [dict(_read_properties(device, driver)) for device in devices]
    columns = {
        key: shared(tuple(row.get(key) for row in rows)) for key in {key for row in rows for key in row}
    }
    nodes = (
        "" if None in row.values() else intern(node or device.text("nodeName"))
        for device, row in zip(devices, rows, strict=True)
    )
    return ResourceSlice(
        pool=(driver, intern(pool.text("name") or resource_slice["metadata"].text("name"))),
        generation=pool.integer("generation"),
        slices_in_pool=pool.integer("resourceSliceCount", 1),
        names=shared(tuple(device.required_text("name") for device in listed)),
        nodes=tuple(nodes),
        traits=shared(tuple(shared(_read_traits(device)) for device in devices)),
        columns=columns,
        counter_sets=shared(_read_counters(spec, "sharedCounters", "name")),
    )


def read_device_class(device_class: Fields) -> DeviceClass:
    spec, created = device_class["spec"], device_class["metadata"].timestamp("creationTimestamp")
    return DeviceClass(read_selectors(spec), spec.text("extendedResourceName"), created or 0.0)


def read_taint_rule(rule: Fields) -> TaintRule | None:
    """None if it keeps no claim from any device."""
    spec = rule["spec"]
    selector, taints = spec["deviceSelector"], _barring([spec["taint"]])
    if "deviceSelector" not in spec or not taints:
        return None
    return TaintRule(tuple(selector.text(key) for key in ("driver", "pool", "device")), taints[0])


def _read_properties(device: Fields, driver: str) -> Iterator[tuple[Property, Value | None]]:
    attributes, capacities = device["attributes"], device["capacity"]
    for name in attributes.raw:
        yield property_of("attributes", str(name), driver), _read_attribute(attributes[name])
    for name in capacities.raw:
        try:
            yield property_of("capacity", str(name), driver), quantity(capacities[name].text("value", "0"))
        except ValueError as problem:
            raise capacities[name].error("value", str(problem)) from None


def _read_attribute(attribute: Fields) -> Value | None:
    """None for a type that Muster does not know, such as a list."""
    if "string" in attribute:
        return attribute.text("string")
    if "int" in attribute:
        return attribute.integer("int", least=-(2**63))
    if "bool" in attribute:
        return TRUE if attribute.flag("bool") else FALSE
    try:
        return semver(attribute.text("version")) if "version" in attribute else None
    except ValueError as problem:
        raise attribute.error("version", str(problem)) from None


def _read_traits(device: Fields) -> Traits:
    is_shareable, capacities = device.flag("allowMultipleAllocations"), device["capacity"]
    return Traits(
        taints=_barring(device.each("taints")),
        is_shareable=is_shareable,
        capacities=tuple(_read_capacity(str(name), capacities[name]) for name in capacities.raw),
        counters=_read_counters(device, "consumesCounters", "counterSet"),
    )


def _read_capacity(name: str, capacity: Fields) -> Capacity:
    value = thousandths(capacity, "value")
    if "requestPolicy" not in capacity:
        return Capacity(name, value, value)
    policy = capacity["requestPolicy"]
    values, limits = enumerate(policy.texts("validValues")), policy["validRange"]
    listed = Fields({f"validValues[{position}]": text for position, text in values}, policy.path)
    least, most, step = (thousandths(limits, key) for key in ("min", "max", "step"))
    return Capacity(
        name,
        value,
        default=thousandths(policy, "default") if "default" in policy else value,
        valid_values=tuple(thousandths(listed, key) for key in listed.raw),
        valid_range=(least, most or value, max(step, 1)) if limits else None,
    )


def _read_counters(parent: Fields, key: str, name_key: str) -> tuple[tuple[str, Amounts], ...]:
    def amounts(counters: Fields) -> Amounts:
        return tuple((str(name), thousandths(counters[name], "value")) for name in counters.raw)

    return tuple((entry.required_text(name_key), amounts(entry["counters"])) for entry in parent.each(key))


def _barring(taints: list[Fields]) -> tuple[Taint, ...]:
    """Any other effect, known or not, only informs."""
    found = (Taint(taint.text("key"), taint.text("value"), taint.text("effect")) for taint in taints)
    return tuple(taint for taint in found if taint.effect in _BARRING)


@lru_cache(maxsize=1024, typed=True)
def property_of(section: str, name: str, driver: str = "") -> Property:
    """A name without a domain has the driver's."""
    domain, _, own = name.rpartition("/")
    return section, domain or driver, own
