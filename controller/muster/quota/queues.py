"""ClusterQueues and Cohorts, and the settings of Kueue's that bear on them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from muster.model.catalog import Catalog
from muster.model.fields import Fields
from muster.model.selectors import Selector, read_selector

FlavorResource = tuple[str, str]
Usage = Mapping[FlavorResource, int]

TREE_KINDS = ("ClusterQueue", "Cohort", "Configuration", "PriorityClass", "WorkloadPriorityClass")
CONFIGURATION_NAME = "kueue"
FINAL_SHARE, INITIAL_SHARE = "LessThanOrEqualToFinalShare", "LessThanInitialShare"

_LOWEST = -(2**31)
_TRY_NEXT = "TryNextFlavor"


class PreemptionPolicy(StrEnum):
    NEVER = "Never"
    LOWER_PRIORITY = "LowerPriority"
    LOWER_OR_NEWER = "LowerOrNewerEqualPriority"
    ANY = "Any"


@dataclass(frozen=True, slots=True)
class ResourceQuota:
    nominal: int = 0
    borrowing_limit: int | None = None
    lending_limit: int | None = None


@dataclass(frozen=True, slots=True)
class ResourceGroup:
    resources: tuple[str, ...]
    flavors: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Cohort:
    """A node of the quota tree."""

    name: str
    parent: str = ""
    quotas: Mapping[FlavorResource, ResourceQuota] = field(default_factory=dict)
    weight: float = 1.0


@dataclass(frozen=True, eq=False)
class ClusterQueue(Cohort):
    """A leaf of the quota tree."""

    groups: tuple[ResourceGroup, ...] = ()
    within: PreemptionPolicy = PreemptionPolicy.NEVER
    reclaim: PreemptionPolicy = PreemptionPolicy.NEVER
    borrow_threshold: float | None = None
    """The highest priority that it may evict from other queues while it borrows. None if it may not."""
    is_strict: bool = False
    orders_by_usage: bool = False
    """Admission fair sharing: the LocalQueue that has used least goes first."""
    stops_at_borrowing: bool = True
    stops_at_preemption: bool = False
    prefers_preemption: bool = False
    checks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each with the flavors to which it is limited, if it is."""
    namespaces: Selector = field(default_factory=Selector)
    is_stopped: bool = False
    shares_fairly: bool = False
    """Whether its status shows that Kueue has fair sharing turned on."""

    @property
    def preempts(self) -> bool:
        reclaims = bool(self.parent) and self.reclaim is not PreemptionPolicy.NEVER
        return reclaims or self.within is not PreemptionPolicy.NEVER

    @property
    def flavors(self) -> list[str]:
        return [flavor for group in self.groups for flavor in group.flavors]

    def preempts_at(self, priority: int, lowest: int) -> bool:
        """Whether a Workload of this priority could ever evict one, if none has less than the `lowest`."""
        takes_any = bool(self.parent) and self.reclaim is PreemptionPolicy.ANY
        return (
            takes_any
            or self.within is PreemptionPolicy.LOWER_OR_NEWER
            or (self.preempts and priority > lowest)
        )

    def checks_on(self, flavors: Iterable[str]) -> list[str]:
        given = set(flavors)
        return [name for name, only in self.checks.items() if not only or not given.isdisjoint(only)]


class QueueTree:
    """Cohorts that form a cycle are cut off from their parents, and Kueue stops the queues in them."""

    def __init__(self, catalog: Catalog) -> None:
        self.queues = {queue.name: queue for queue in map(read_cluster_queue, catalog.all("ClusterQueue"))}
        cohorts = {cohort.name: cohort for cohort in map(read_cohort, catalog.all("Cohort"))}
        for node in (*self.queues.values(), *cohorts.values()):
            if node.parent:
                cohorts.setdefault(node.parent, Cohort(node.parent))
        self._parents = {
            node: cohorts[node.parent] for node in (*self.queues.values(), *cohorts.values()) if node.parent
        }
        for node in [node for node in cohorts.values() if self._is_in_cycle(node)]:
            del self._parents[node]
        self.children: dict[Cohort, list[Cohort]] = defaultdict(list)
        for node, parent in self._parents.items():
            self.children[parent].append(node)
        self._subtree_quotas: dict[Cohort, Usage] = {}
        self._heights: dict[Cohort, int] = {}

        classes = (*catalog.all("PriorityClass"), *catalog.all("WorkloadPriorityClass"))
        self.lowest_priority = lowest_priority(classes)
        settings = catalog.get("Configuration", CONFIGURATION_NAME)
        self.has_unknown_rules = bool(settings and settings.flag("unread"))
        """Without Kueue's settings, neither what a Workload counts for nor whom it may evict is certain."""
        self.requeues_by_creation = requeues_by_creation(settings or Fields(None))
        self.strategies: tuple[str, ...] = ()
        """Those of fair sharing. There are none if it is off."""
        if any(queue.shares_fairly for queue in self.queues.values()) or (
            settings and "fairSharing" in settings
        ):
            named = settings["fairSharing"].texts("preemptionStrategies") if settings else ()
            self.strategies = named or (FINAL_SHARE, INITIAL_SHARE)

    def parent(self, node: Cohort) -> Cohort | None:
        return self._parents.get(node)

    def path(self, node: Cohort) -> list[Cohort]:
        """From the node itself up to its root."""
        path = [node]
        while parent := self._parents.get(path[-1]):
            path.append(parent)
        return path

    def root(self, node: Cohort) -> Cohort:
        return self.path(node)[-1]

    def height(self, node: Cohort) -> int:
        """How far below it its deepest queue is."""
        if node not in self._heights:
            self._heights[node] = max(
                (self.height(child) + 1 for child in self.children.get(node, ())), default=0
            )
        return self._heights[node]

    def queues_under(self, node: Cohort) -> Iterator[ClusterQueue]:
        if isinstance(node, ClusterQueue):
            yield node
        for child in self.children.get(node, ()):
            yield from self.queues_under(child)

    def share_quota(self, one: str, other: str) -> bool:
        """Whether the two ClusterQueues are the same, or in one tree."""
        if one not in self.queues or other not in self.queues:
            return one == other
        return self.root(self.queues[one]) is self.root(self.queues[other])

    def subtree_quota(self, node: Cohort) -> Usage:
        """Its own quota, and what its children lend."""
        if node not in self._subtree_quotas:
            total = {key: quota.nominal for key, quota in node.quotas.items()}
            for child in self.children.get(node, ()):
                for key, amount in self.subtree_quota(child).items():
                    total[key] = total.get(key, 0) + amount - self.guaranteed(child, key)
            self._subtree_quotas[node] = total
        return self._subtree_quotas[node]

    def guaranteed(self, node: Cohort, key: FlavorResource) -> int:
        """What it does not lend."""
        limit = node.quotas[key].lending_limit if key in node.quotas else None
        return 0 if limit is None else max(self.subtree_quota(node)[key] - limit, 0)

    def _is_in_cycle(self, start: Cohort) -> bool:
        node, seen = self._parents.get(start), set()
        while node and node is not start and node not in seen:
            seen.add(node)
            node = self._parents.get(node)
        return node is start


def read_cohort(cohort: Fields) -> Cohort:
    spec = cohort["spec"]
    return Cohort(cohort["metadata"].text("name"), spec.text("parentName"), _quotas(spec), weight_of(spec))


def read_cluster_queue(queue: Fields) -> ClusterQueue:
    """It also takes the spellings of v1beta1."""
    spec, status = queue["spec"], queue["status"]
    preemption, fungibility = spec["preemption"], spec["flavorFungibility"]
    never, lower, newer, everyone = PreemptionPolicy
    borrowing, threshold = preemption["borrowWithinCohort"], None
    if borrowing.choice("policy", (never, lower), never) != never:
        threshold = borrowing.integer("maxPriorityThreshold", 2**31, least=_LOWEST)
    states = {condition.text("type"): condition.text("status") for condition in status.each("conditions")}
    return ClusterQueue(
        name=queue["metadata"].text("name"),
        parent=spec.text("cohortName") or spec.text("cohort"),
        quotas=_quotas(spec),
        weight=weight_of(spec),
        groups=tuple(
            ResourceGroup(
                group.texts("coveredResources"),
                tuple(flavor.required_text("name") for flavor in group.each("flavors")),
            )
            for group in spec.each("resourceGroups")
        ),
        within=PreemptionPolicy(preemption.choice("withinClusterQueue", (never, lower, newer), never)),
        reclaim=PreemptionPolicy(preemption.choice("reclaimWithinCohort", (never, lower, everyone), never)),
        borrow_threshold=threshold,
        is_strict=spec.text("queueingStrategy") == "StrictFIFO",
        orders_by_usage=spec["admissionScope"].text("admissionMode") == "UsageBasedAdmissionFairSharing",
        stops_at_borrowing=fungibility.text("whenCanBorrow") != _TRY_NEXT,
        stops_at_preemption=fungibility.text("whenCanPreempt", _TRY_NEXT) != _TRY_NEXT,
        prefers_preemption=fungibility.text("preference") == "PreemptionOverBorrowing",
        checks={
            check.text("name"): check.texts("onFlavors")
            for check in spec["admissionChecksStrategy"].each("admissionChecks")
        },
        namespaces=read_selector(spec, "namespaceSelector"),
        is_stopped=is_stopped(spec) or states.get("Active", "").lower() == "false",
        shares_fairly="fairSharing" in status,
    )


def lowest_priority(classes: Iterable[Fields]) -> int:
    """Of all that a job can have, given these PriorityClasses and WorkloadPriorityClasses."""
    return min([0, *(found.integer("value", least=_LOWEST) for found in classes)])


def requeues_by_creation(settings: Fields) -> bool:
    return settings["waitForPodsReady"]["requeuingStrategy"].text("timestamp") == "Creation"


def is_stopped(spec: Fields) -> bool:
    return spec.text("stopPolicy", "None") != "None"


def weight_of(spec: Fields) -> float:
    sharing = spec["fairSharing"]
    return max(float(sharing.quantity("weight")), 0.0) if "weight" in sharing else 1.0


def _quotas(spec: Fields) -> dict[FlavorResource, ResourceQuota]:
    def quota(entry: Fields, name: str) -> ResourceQuota:
        limits = (
            entry.amount(key, name) if key in entry else None for key in ("borrowingLimit", "lendingLimit")
        )
        return ResourceQuota(entry.amount("nominalQuota", name), *limits)

    return {
        (flavor.text("name"), entry.text("name")): quota(entry, entry.text("name"))
        for group in spec.each("resourceGroups")
        for flavor in group.each("flavors")
        for entry in flavor.each("resources")
    }
