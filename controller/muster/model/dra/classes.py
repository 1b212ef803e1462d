"""The cluster's DeviceClasses, each of which Muster also counts as a resource of the nodes.

The count is a bound that every allocation keeps to. With it, all that weighs room works for devices too.
"""

from collections import Counter
from collections.abc import Mapping

from muster.model.dra.cel import selector_of
from muster.model.dra.claims import DeviceClaim, DeviceClaims, Request, requests_in
from muster.model.dra.slices import DeviceClass, Property, property_of
from muster.model.memos import Memos
from muster.model.resources import DEVICE_CLASS

_MOST_MEMOS = 16384


class DeviceClasses:
    """It never changes."""

    def __init__(self, by_name: Mapping[str, DeviceClass]) -> None:
        self.by_name = by_name
        self.by_resource = {DEVICE_CLASS + name: name for name in by_name}
        """By each name under which a container can ask for it. Of two classes with one, the newer counts."""
        self.resources = {name: DEVICE_CLASS + name for name in by_name}
        """The name under which each is counted."""
        for name in sorted(by_name, key=lambda name: (-by_name[name].created, name)):
            if (resource := by_name[name].extended_resource) and resource not in self.by_resource:
                self.by_resource[resource], self.resources[name] = name, resource
        self.memos = Memos(_MOST_MEMOS)

    def selectors(self, request: Request) -> tuple[str, ...]:
        """All that a device must pass, its class's first."""
        found = self.by_name.get(request.device_class)
        return found.selectors + request.selectors if found else ("false",)

    def reads(self, claims: DeviceClaims) -> tuple[Property, ...] | None:
        """The properties of devices that bear on these claims. None if any may."""
        found = [property_of("attributes", rule.attribute) for claim in claims for rule in claim.constraints]
        for expression in (text for request in requests_in(claims) for text in self.selectors(request)):
            if (own := selector_of(expression).reads) is None:
                return None
            found += own
        return tuple(dict.fromkeys(found))

    def count(self, claims: DeviceClaims) -> Counter[str]:
        """By resource, the whole devices that each pod with these claims is sure to take."""
        total: Counter[str] = Counter()
        for alternatives in (
            options for claim in claims if not claim.shared_as for options in claim.requests
        ):
            first, *others = alternatives
            is_whole = not any(request.capacity or request.is_admin for request in alternatives)
            if is_whole and all(request.device_class == first.device_class for request in others):
                total[self.resources[first.device_class]] += min(
                    request.number or 1 for request in alternatives
                )
        return total

    def claim_for(self, amounts: Mapping[str, int]) -> DeviceClaims:
        """The one that kube-scheduler makes for a pod that requests these extended resources, if any."""
        requests = tuple(
            (Request(name, self.by_resource[name], amount, extended_resource=name),)
            for name, amount in sorted(amounts.items())
            if amount > 0 and name in self.by_resource
        )
        return (DeviceClaim(requests),) if requests else ()
