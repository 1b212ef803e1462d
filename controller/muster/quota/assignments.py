"""The flavors that Kueue could give a Workload, and the quota that it would then use."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import islice, product

from muster.model.catalog import Catalog
from muster.model.fields import Fields
from muster.model.frozen import FrozenMap, Labels, Resources
from muster.model.podrules import REQUIRED
from muster.model.resources import read_demand, read_limit_ranges
from muster.model.selectors import read_node_rule
from muster.model.taints import read_taints, read_tolerations, untolerated
from muster.model.workload import Workload, WorkloadPodSet
from muster.quota.devices import with_device_quota
from muster.quota.queues import CONFIGURATION_NAME, ClusterQueue, FlavorResource, Usage

MOST_ASSIGNMENTS = 64

_ASKS_FOR_TOPOLOGY = (
    "required",
    "preferred",
    "unconstrained",
    "podSetSliceRequiredTopology",
    "podSetSliceSize",
    "podsetSliceRequiredTopologyConstraints",
)


@dataclass(frozen=True)
class FlavorAssignment:
    """By podSet, in the Workload's order, the flavor of each resource and the number of pods."""

    flavors: tuple[Labels, ...]
    counts: tuple[int, ...]
    amounts: tuple[tuple[FlavorResource, int], ...]

    @cached_property
    def usage(self) -> Usage:
        return dict(self.amounts)

    @property
    def flavor_names(self) -> list[str]:
        return list(dict.fromkeys(name for flavors in self.flavors for name in flavors.values()))

    def is_like(self, other: "FlavorAssignment") -> bool:
        """Whether its pods would be the same. Kueue even names a flavor for a request of 0."""
        names = ([set(flavors.values()) for flavors in one.flavors] for one in (self, other))
        return self.counts == other.counts and next(names) == next(names)

    def given_to(self, workload: Workload) -> Workload:
        """The Workload as its pods would be, before any topology is assigned."""

        def given(pod_set: WorkloadPodSet, flavors: Labels, count: int) -> WorkloadPodSet:
            size = count if count < pod_set.wanted_count else pod_set.spec_count
            names = tuple(dict.fromkeys(flavors.values()))
            return replace(pod_set, flavors=names, count=size, remaining_count=count, assignment=None)

        return replace(workload, pod_sets=tuple(map(given, workload.pod_sets, self.flavors, self.counts)))


class FlavorAssigner:
    """Resources that the queue does not cover are left out, since Kueue can be set to ignore them."""

    def __init__(self, workload: Workload, queue: ClusterQueue, catalog: Catalog) -> None:
        self._workload, self._queue, self._catalog = workload, queue, catalog
        self._requests = [_requests(pod_set, workload.namespace, catalog) for pod_set in workload.pod_sets]

    def assignments(self, counts: Sequence[int]) -> list[FlavorAssignment]:
        """In the order of the queue's flavors. Those with one flavor for all podSets are never cut off."""
        choices = dict(self._choices())
        groups = sorted({group for _, group in choices})
        uniform = [
            tuple(dict(zip(groups, names, strict=True))[group] for _, group in choices)
            for names in islice(
                product(*(self._queue.groups[group].flavors for group in groups)), MOST_ASSIGNMENTS
            )
        ]
        picks = dict.fromkeys([*islice(product(*choices.values()), MOST_ASSIGNMENTS), *uniform])
        return [
            self.assignment(self._by_pod_set(dict(zip(choices, pick, strict=True))), counts)
            for pick in picks
            if all(name in suitable for name, suitable in zip(pick, choices.values(), strict=True))
        ]

    def uncovered(self) -> list[str]:
        """The resources for which the queue has no quota at all, unless Kueue is set to ignore such."""
        settings = (self._catalog.get("Configuration", CONFIGURATION_NAME) or Fields(None))["resources"]
        if settings.text("quotaCheckStrategy") == "IgnoreUndeclared":
            return []
        covered = {name for group in self._queue.groups for name in group.resources}
        return sorted({name for requests in self._requests for name in requests} - covered - {"pods"})

    def why_none(self) -> str:
        """Why no amount of quota in the queue's flavors would do. Empty if some would."""
        queue = f"ClusterQueue {self._queue.name}"
        if uncovered := self.uncovered():
            return f"{queue} does not cover {', '.join(uncovered)}"
        if self.assignments([pod_set.count for pod_set in self._workload.pod_sets]):
            return ""
        return f"no flavor of {queue} suits its selectors, tolerations and topology request"

    def assignment(self, flavors: Sequence[Labels], counts: Sequence[int]) -> FlavorAssignment:
        usage: Counter[FlavorResource] = Counter()
        for requests, chosen, count in zip(self._requests, flavors, counts, strict=True):
            usage.update(
                {(name, resource): requests.get(resource, 0) * count for resource, name in chosen.items()}
            )
        return FlavorAssignment(tuple(flavors), tuple(counts), tuple((+usage).items()))

    def _choices(self) -> Iterator[tuple[tuple[tuple[int, ...], int], list[str]]]:
        """The podSets that must agree on a flavor of a resource group, each with those that suit them."""
        together: dict[object, list[int]] = {}
        for index, pod_set in enumerate(self._workload.pod_sets):
            together.setdefault(
                (pod_set.request or Fields(None)).text("podSetGroupName") or index, []
            ).append(index)
        for members in together.values():
            for number, group in enumerate(self._queue.groups):
                if any(name in self._requests[index] for index in members for name in group.resources):
                    pod_sets = [self._workload.pod_sets[index] for index in members]
                    suitable = (
                        name for name in group.flavors if all(self._suits(name, one) for one in pod_sets)
                    )
                    yield (tuple(members), number), list(suitable)

    def _by_pod_set(self, picked: Mapping[tuple[tuple[int, ...], int], str]) -> list[Labels]:
        return [
            FrozenMap(
                {
                    resource: name
                    for (members, group), name in picked.items()
                    for resource in self._queue.groups[group].resources
                    if index in members and resource in requests
                }
            )
            for index, requests in enumerate(self._requests)
        ]

    def _suits(self, name: str, pod_set: WorkloadPodSet) -> bool:
        """Only what the pod says of the flavor's own labels counts."""
        flavor, spec = (
            (self._catalog.get("ResourceFlavor", name) or Fields(None))["spec"],
            pod_set.template["spec"],
        )
        request = pod_set.request or Fields(None)
        if pod_set.only_flavors and name not in pod_set.only_flavors:
            return False
        if not _has_levels(self._catalog.get("Topology", flavor.text("topologyName")), request):
            return False
        asks_for_topology = any(key in request for key in _ASKS_FOR_TOPOLOGY)
        if asks_for_topology != ("topologyName" in flavor) and not has_only_topologies(
            self._queue, self._catalog
        ):
            return False
        labels = flavor.labels("nodeLabels")
        is_selected = all(
            labels.get(key, value) == value for key, value in spec.labels("nodeSelector").items()
        )
        is_allowed = all(
            any(
                all(need.accepts(labels[need.key]) for need in term.labels.requirements if need.key in labels)
                for term in rule.terms
            )
            for rule in read_node_rule(spec["affinity"]["nodeAffinity"], REQUIRED, "")
        )
        tolerations = read_tolerations(spec) + read_tolerations(flavor)
        return is_selected and is_allowed and not untolerated(read_taints(flavor, "nodeTaints"), tolerations)


def has_topology(flavor: str, catalog: Catalog) -> bool:
    return "topologyName" in (catalog.get("ResourceFlavor", flavor) or Fields(None))["spec"]


def has_only_topologies(queue: ClusterQueue, catalog: Catalog) -> bool:
    """Whether Kueue's topology-aware scheduling places all that the queue admits."""
    return bool(queue.flavors) and all(has_topology(flavor, catalog) for flavor in queue.flavors)


def reserved_assignment(workload: Workload, queue: ClusterQueue | None, catalog: Catalog) -> FlavorAssignment:
    """What its admission says. What one that was written by hand leaves out is as Kueue would have it."""
    entries = [pod_set.assignment or Fields(None) for pod_set in workload.pod_sets]
    flavors = tuple(entry.labels("flavors") for entry in entries)
    counts = tuple(pod_set.remaining_count for pod_set in workload.pod_sets)
    if not any("resourceUsage" in entry for entry in entries):
        assigner = FlavorAssigner(workload, queue or ClusterQueue(""), catalog)
        first = [] if any(flavors) else assigner.assignments(counts)[:1]
        return first[0] if first else assigner.assignment(flavors, counts)
    usage: Counter[FlavorResource] = Counter()
    for pod_set, entry, chosen in zip(workload.pod_sets, entries, flavors, strict=True):
        for resource, amount in entry.resources("resourceUsage").items():
            usage[chosen.get(resource, ""), resource] += (
                amount // max(pod_set.count, 1) * pod_set.remaining_count
            )
    return _shared(FlavorAssignment(flavors, counts, tuple((+usage).items())))


@lru_cache(maxsize=1024)
def _shared(assignment: FlavorAssignment) -> FlavorAssignment:
    return assignment


def pod_requests(pod_set: WorkloadPodSet, namespace: str, catalog: Catalog) -> Resources:
    """As Kueue reads them: it puts a LimitRange's default request before a limit."""
    template, spec = pod_set.template, pod_set.template["spec"]
    defaults = replace(read_limit_ranges(catalog.all("LimitRange", namespace)), before_limits=True)
    runtime = catalog.get("RuntimeClass", spec.text("runtimeClassName")) or Fields(None)
    requests, _ = read_demand(
        template, defaults, spec.resources("overhead") or runtime["overhead"].resources("podFixed")
    )
    return requests


def _requests(pod_set: WorkloadPodSet, namespace: str, catalog: Catalog) -> dict[str, int]:
    """One pod's, as Kueue counts them against quota."""
    requests, spec = pod_requests(pod_set, namespace, catalog), pod_set.template["spec"]
    settings = (catalog.get("Configuration", CONFIGURATION_NAME) or Fields(None))["resources"]
    excluded = settings.texts("excludeResourcePrefixes")
    counted = _transformed(
        {name: amount for name, amount in requests.items() if not name.startswith(excluded)}, settings
    )
    if not catalog.devices.classes.by_name:
        return counted
    return with_device_quota(counted, requests, spec, namespace, settings, catalog.devices)


def _transformed(requests: Mapping[str, int], settings: Fields) -> dict[str, int]:
    """Negative outputs cancel other outputs, and never what the pod itself requests."""

    def scale(name: str) -> int:
        return 1000 if name == "cpu" else 1

    kept, generated = Counter(requests), dict[str, Fraction]()
    for rule in settings.each("transformations"):
        if (name := rule.text("input")) in requests:
            units = Fraction(requests[name], scale(name))
            if (other := rule.text("multiplyBy")) in requests:
                units *= Fraction(requests[other], scale(other))
            if rule.text("strategy") == "Replace":
                del kept[name]
            for output in rule["outputs"].raw:
                generated[output] = generated.get(output, 0) + rule["outputs"].quantity(output) * units
    kept.update({name: math.ceil(units * scale(name)) for name, units in generated.items() if units > 0})
    return dict(+kept)


def _has_levels(topology: Fields | None, request: Fields) -> bool:
    """Whether the Topology has every level that the request names. One that is not known may."""
    named = {request.text(key) for key in ("required", "preferred", "podSetSliceRequiredTopology")}
    named |= {layer.text("topology") for layer in request.each("podsetSliceRequiredTopologyConstraints")}
    levels = topology["spec"].each("levels") if topology else ()
    return not levels or named <= {"", *(level.text("nodeLabel") for level in levels)}
