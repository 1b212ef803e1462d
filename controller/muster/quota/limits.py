"""The requests that Kueue's scheduler refuses before it looks at quota."""

from collections.abc import Collection, Iterator, Mapping

from muster.model.catalog import Catalog
from muster.model.fields import Fields
from muster.model.quantity import format_amount
from muster.model.resources import read_limit_ranges
from muster.model.workload import Workload
from muster.quota.assignments import pod_requests

_Amounts = Mapping[str, int]


def broken_limits(workload: Workload, catalog: Catalog) -> Iterator[str]:
    """Requests above their limits, and amounts outside a LimitRange. Kueue does not check its ratios."""
    ranges = catalog.all("LimitRange", workload.namespace)
    defaults = read_limit_ranges(ranges)
    for pod_set in workload.pod_sets:
        spec, pod = pod_set.template["spec"], f"a pod of {pod_set.name}"
        for container in (*spec.each("initContainers"), *spec.each("containers")):
            who = f"container {container.text('name')}"
            limits = defaults.limits | container["resources"].resources("limits")
            requests = limits | defaults.requests | container["resources"].resources("requests")
            yield from _above_limits(who, requests, limits)
            yield from _outside(ranges, "Container", who, requests, requests | limits)
        yield from _above_limits(pod, *map(spec["resources"].resources, ("requests", "limits")))
        if ranges:
            total = pod_requests(pod_set, workload.namespace, catalog)
            yield from _outside(ranges, "Pod", pod, total, total)


def _above_limits(who: str, requests: _Amounts, limits: _Amounts) -> Iterator[str]:
    for name, amount in requests.items():
        if amount > limits.get(name, amount):
            asked, limit = format_amount(name, amount), format_amount(name, limits[name])
            yield f"{who} requests {asked} {name}, above its limit of {limit}"


def _outside(
    ranges: Collection[Fields], kind: str, who: str, least: _Amounts, most: _Amounts
) -> Iterator[str]:
    items = ((found, item) for found in ranges for item in found["spec"].each("limits"))
    for found, item in items:
        for key, amounts, sign in (("max", most, 1), ("min", least, -1)) if item.text("type") == kind else ():
            for name, bound in item.resources(key).items():
                if sign * (amounts.get(name, bound) - bound) > 0:
                    rule = f"LimitRange {found['metadata'].text('name')} has a {key} of"
                    asked, limit = format_amount(name, amounts[name]), format_amount(name, bound)
                    yield f"{who} has {asked} {name}, and {rule} {limit}"
