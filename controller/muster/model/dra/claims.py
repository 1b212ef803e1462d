"""ResourceClaims: what they ask for, and what they have been given."""

import math
from dataclasses import dataclass
from sys import intern
from typing import NamedTuple

from muster.model.fields import Fields
from muster.model.memos import shared
from muster.model.selectors import NodeRule, read_node_rule
from muster.model.taints import Toleration, read_tolerations

ALL = 0
"""The count of a request with `allocationMode: All`."""

Key = tuple[str, str]
"""A namespace and a name."""
PoolKey = tuple[str, str]
"""A driver and the name of its pool."""
Amounts = tuple[tuple[str, int], ...]
"""Capacities or counters by name, in thousandths."""


class ClaimSource(NamedTuple):
    """An entry of a pod's `resourceClaims`."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Request(NamedTuple):
    """An `exactly`, or one alternative of a `firstAvailable`, which is named `request/alternative`."""

    name: str
    device_class: str
    number: int = 1
    selectors: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    capacity: Amounts = ()
    is_admin: bool = False
    extended_resource: str = ""  # what it stands for, if kube-scheduler makes the claim


class Constraint(NamedTuple):
    attribute: str
    is_distinct: bool
    requests: tuple[str, ...]

    def covers(self, request: Request) -> bool:
        return not self.requests or not {request.name, request.name.partition("/")[0]}.isdisjoint(
            self.requests
        )


class DeviceClaim(NamedTuple):
    requests: tuple[tuple[Request, ...], ...]  # each with its alternatives in order
    constraints: tuple[Constraint, ...] = ()
    shared_as: str = ""  # its namespace and name, unless each pod gets its own


DeviceClaims = tuple[DeviceClaim, ...]


class AllocatedDevice(NamedTuple):
    pool: PoolKey
    name: str
    share: Amounts | None  # None if the claim has the whole device


@dataclass(frozen=True, slots=True)
class ResourceClaim:
    spec: DeviceClaim
    is_allocated: bool
    devices: tuple[AllocatedDevice, ...]  # without those under adminAccess, which stay free
    nodes: tuple[NodeRule, ...]  # where a shared claim's devices can be reached
    consumers: tuple[tuple[str, str], ...]  # the name and uid of each pod that it is reserved for
    is_deleted: bool
    departed: frozenset[str] = frozenset()
    """The uids of consumers that have ended, which Kubernetes has yet to strike out."""

    @property
    def pods(self) -> list[str]:
        return [name for name, uid in self.consumers if uid not in self.departed]

    @property
    def holds_devices(self) -> bool:
        """Not once its last pod has ended, since it is then deallocated within moments."""
        return self.is_allocated and not (self.departed and not self.pods)


def requests_in(claims: DeviceClaims) -> list[Request]:
    return [request for claim in claims for alternatives in claim.requests for request in alternatives]


def thousandths(parent: Fields, key: str) -> int:
    return math.ceil(parent.quantity(key) * 1000)


def read_claim_sources(spec: Fields) -> tuple[ClaimSource, ...]:
    return tuple(
        ClaimSource("ResourceClaim", entry.text("resourceClaimName"))
        if "resourceClaimName" in entry
        else ClaimSource("ResourceClaimTemplate", entry.required_text("resourceClaimTemplateName"))
        for entry in spec.each("resourceClaims")
    )


def read_selectors(parent: Fields) -> tuple[str, ...]:
    return tuple(selector["cel"].required_text("expression") for selector in parent.each("selectors"))


def read_device_claim(spec: Fields) -> DeviceClaim:
    devices = spec["devices"]
    requests = tuple(map(_read_alternatives, devices.each("requests")))
    return shared(DeviceClaim(requests, tuple(map(_read_constraint, devices.each("constraints")))))


def read_resource_claim(key: Key, claim: Fields) -> ResourceClaim:
    metadata, status = claim["metadata"], claim["status"]
    spec, nodes = read_device_claim(claim["spec"]), tuple[NodeRule, ...]()
    if not any(owner.text("kind") == "Pod" for owner in metadata.each("ownerReferences")):
        spec = spec._replace(shared_as="/".join(key))
        source = f"the allocation of ResourceClaim {key[1]}"
        nodes = read_node_rule(status["allocation"], "nodeSelector", source)
    results = status["allocation"]["devices"].each("results")
    return ResourceClaim(
        spec=spec,
        is_allocated="allocation" in status,
        devices=tuple(_read_result(result) for result in results if not result.flag("adminAccess")),
        nodes=nodes,
        consumers=tuple(
            (consumer.text("name"), consumer.text("uid") or consumer.text("name"))
            for consumer in status.each("reservedFor")
            if consumer.text("resource") == "pods"
        ),
        is_deleted="deletionTimestamp" in metadata,
    )


def _read_alternatives(request: Fields) -> tuple[Request, ...]:
    name, alternatives = request.required_text("name"), request.each("firstAvailable")
    if bool(alternatives) == ("exactly" in request):
        raise request.error("", "needs either exactly or firstAvailable")
    if alternatives:
        return tuple(_read_request(f"{name}/{one.required_text('name')}", one) for one in alternatives)
    exactly = request["exactly"]
    return (_read_request(name, exactly)._replace(is_admin=exactly.flag("adminAccess")),)


def _read_request(name: str, request: Fields) -> Request:
    mode = request.choice("allocationMode", ("ExactCount", "All"), "ExactCount")
    return Request(
        name=name,
        device_class=request.required_text("deviceClassName"),
        number=ALL if mode == "All" else request.integer("count") or 1,
        selectors=read_selectors(request),
        tolerations=read_tolerations(request),
        capacity=_read_amounts(request["capacity"]["requests"]),
    )


def _read_constraint(constraint: Fields) -> Constraint:
    is_distinct = "distinctAttribute" in constraint
    attribute = constraint.required_text("distinctAttribute" if is_distinct else "matchAttribute")
    return Constraint(attribute, is_distinct, constraint.texts("requests"))


def _read_result(result: Fields) -> AllocatedDevice:
    driver, pool, name = (intern(result.required_text(key)) for key in ("driver", "pool", "device"))
    is_share = "shareID" in result or "consumedCapacity" in result
    return AllocatedDevice(
        (driver, pool), name, _read_amounts(result["consumedCapacity"]) if is_share else None
    )


def _read_amounts(quantities: Fields) -> Amounts:
    return shared(tuple(sorted((str(name), thousandths(quantities, name)) for name in quantities.raw)))
