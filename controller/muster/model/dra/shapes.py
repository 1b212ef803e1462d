"""Gives a pod's shape its claims, and counts their devices among its requests."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from muster.api import keys
from muster.model.dra.claims import ClaimSource, DeviceClaim, Request, requests_in
from muster.model.dra.inventory import Inventory
from muster.model.frozen import FrozenMap
from muster.model.shape import PodShape


def missing_for(shape: PodShape, devices: Inventory) -> str:
    """The first object that its claims name and that Muster does not know. Empty if there is none."""
    for source in shape.claim_sources:
        if (claim := claim_from(source, shape.namespace, devices)) is None:
            return str(source)
        for request in requests_in((claim,)):
            if request.device_class not in devices.classes.by_name:
                return f"DeviceClass {request.device_class}"
    return ""


def claim_from(source: ClaimSource, namespace: str, devices: Inventory) -> DeviceClaim | None:
    if source.kind != "ResourceClaim":
        return devices.templates.get((namespace, source.name))
    claim = devices.claims.get((namespace, source.name))
    return claim.spec._replace(shared_as=f"{namespace}/{source.name}") if claim else None


def with_devices(shape: PodShape, devices: Inventory) -> PodShape:
    """The shape of a pod that is still to be bound, with the rules of its shared claims."""
    shape = with_claims(shape, devices)
    for source in shape.claim_sources if shape.device_claims else ():
        claim = devices.claims.get((shape.namespace, source.name)) if source.kind == "ResourceClaim" else None
        if claim is None:
            continue
        if claim.is_deleted:
            shape = replace(shape, obstacle=f"{source} is being deleted")
        if not claim.is_allocated:  # its first pod decides on which node its devices are
            shape = replace(shape, unbound_claims=(*shape.unbound_claims, (str(source), keys.HOSTNAME)))
            continue
        own = shape.device_claims
        if not any(pool.is_local for one in claim.devices if (pool := devices.pools.get(one.pool))):
            own = tuple(other for other in own if other.shared_as != f"{shape.namespace}/{source.name}")
        shape = replace(shape, volume_rules=shape.volume_rules + claim.nodes, device_claims=own)
    return shape


def with_claims(shape: PodShape, devices: Inventory, held: Mapping[str, int] | None = None) -> PodShape:
    """A bound pod counts the devices that it has `held`, where those are more than it asked for."""
    classes = devices.classes
    if not (classes.by_name or shape.counted_devices):
        return shape
    own = Counter(shape.requests)
    own.subtract(shape.counted_devices)
    sources = () if missing_for(shape, devices) else shape.claim_sources
    claims = [claim for source in sources if (claim := claim_from(source, shape.namespace, devices))]
    total = +own
    for name in [name for name in total if name in classes.by_resource]:
        if (
            classes.resources[device_class := classes.by_resource[name]] != name
        ):  # it is counted under another
            claims.append(DeviceClaim(((Request(name, device_class, total.pop(name)),),)))
    total = total + classes.count(tuple(claims)) if held is None else total | Counter(held)
    counted = total.copy()
    counted.subtract(own)
    counted_devices = FrozenMap({name: amount for name, amount in counted.items() if amount})
    if (tuple(claims), counted_devices) == (shape.device_claims, shape.counted_devices):
        return shape
    return replace(
        shape, requests=FrozenMap(total), device_claims=tuple(claims), counted_devices=counted_devices
    )
