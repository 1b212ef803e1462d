"""The quota that Kueue charges for devices, by the `deviceClassMappings` of its Configuration."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from muster.model.dra import cel
from muster.model.dra.claims import Request, read_claim_sources, requests_in
from muster.model.dra.inventory import Inventory
from muster.model.dra.slices import Traits
from muster.model.fields import Fields
from muster.model.workload import Workload

_REFUSED = ("Inadmissible", "DRAResourcesUnresolved")  # the second from Kueue v0.20


def is_inadmissible(workload: Workload) -> bool:
    """Whether Kueue has refused its claims, as it does for a class that is not mapped."""
    conditions = Fields(workload.raw)["status"].each("conditions")
    reasons = {condition.text("type"): condition.text("reason") for condition in conditions}
    return reasons.get("Requeued") in _REFUSED and reasons.get("QuotaReserved") in (
        *_REFUSED,
        "Misconfigured",
    )


def with_device_quota(
    counted: dict[str, int],
    asked: Mapping[str, int],
    spec: Fields,
    namespace: str,
    settings: Fields,
    devices: Inventory,
) -> dict[str, int]:
    """What is `counted` for one pod, with its claims and its extended resources under their mapped names.

    `asked` are its requests before any is excluded or transformed.
    """
    entries = settings.each("deviceClassMappings")
    mappings = {name: mapping for mapping in entries for name in mapping.texts("deviceClassNames")}
    charges: Counter[str] = Counter()
    backed = [name for name in asked if name in devices.classes.by_resource]
    for name in backed:
        found = devices.classes.by_resource[name]
        is_mapped = found in mappings and devices.classes.by_name[found].extended_resource == name
        charges[mappings[found].text("name") if is_mapped else name] += asked[name]
    names = (source.name for source in read_claim_sources(spec) if source.kind == "ResourceClaimTemplate")
    for request in requests_in(
        tuple(filter(None, (devices.templates.get((namespace, name)) for name in names)))
    ):
        if not request.is_admin and (mapping := mappings.get(request.device_class)):
            charges[mapping.text("name")] += request.number * _charge_for_one(request, mapping, devices)
    charges.update({name: amount for name, amount in counted.items() if name not in backed})
    return dict(+charges)


def _charge_for_one(request: Request, mapping: Fields, devices: Inventory) -> int:
    """1 for a device, unless the mapping has `sources`."""
    charges = []
    for source in mapping.each("sources"):
        kind = "counter" if "counter" in source else "capacity"
        own = source[kind]["deviceSelector"]["cel"].text("expression")
        selectors = (*filter(None, [own]), *devices.classes.selectors(request))
        charges.append(
            _most(kind, source[kind].text("driver"), source[kind].text("name"), selectors, request, devices)
        )
    return sum(charges) if charges else 1


def _most(
    kind: str, driver: str, name: str, selectors: tuple[str, ...], request: Request, devices: Inventory
) -> int:
    """The most of a counter or a capacity that the request takes of any device which it selects."""

    def find() -> int:
        chosen = set[Traits]()
        pools = (pool for key, pool in devices.pools.items() if key[0] == driver and pool.is_usable)
        for one in (one for pool in pools for one in pool.current):
            with suppress(cel.SelectorError):
                bits = cel.matching(selectors, one, (1 << len(one.names)) - 1)
                chosen.update(traits for index, traits in enumerate(one.traits) if bits >> index & 1)
        if kind == "counter":
            amounts = [dict(own).get(name, 0) for traits in chosen for _, own in traits.counters]
        else:
            capacities = (one for traits in chosen for one in traits.capacities if one.name == name)
            amounts = [one.consumed_by(dict(request.capacity).get(name)) or 0 for one in capacities]
        return -(-max(amounts, default=0) // 1000)

    return devices.memos.get((kind, driver, name, selectors, request.capacity), find)
