"""The cluster's storage objects: what a pod's claims stand for now, and what could serve them on a node.

The rules follow the source of kube-scheduler 1.36. These are not foreseen, and are left to repair:
VolumeAttachments that outlast their pods, in-tree disks without a claim, a driver that is slow to lower its
capacity, classes that share a pool, ephemeral volumes of an Immediate class, and claims that an operator has
yet to make.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple, TypeVar

from muster.api import keys
from muster.model.fields import Fields
from muster.model.frozen import FrozenMap
from muster.model.memos import Memos
from muster.model.node import Node
from muster.model.selectors import NodeTerm
from muster.model.shape import PodShape
from muster.model.storage_objects import (
    Capacity,
    Claim,
    ClaimKey,
    ClaimSpec,
    StorageClass,
    Volume,
    read_attach_limits,
    read_capacity,
    read_claim,
    read_storage_class,
    read_volume,
)
from muster.model.tables import copy_tables, put_in

T = TypeVar("T")
Source = Volume | Capacity
Terms = tuple[NodeTerm, ...]

KINDS = (
    "PersistentVolume",
    "PersistentVolumeClaim",
    "StorageClass",
    "CSIDriver",
    "CSINode",
    "CSIStorageCapacity",
)

_MOST_MEMOS = 64
_ANY_LABEL = "", ""
_WIDE = keys.ZONE, keys.REGION


class Mount(NamedTuple):
    """One of a pod's volumes."""

    volume: Hashable
    """What tells it from other volumes. None if each pod of the shape gets its own."""
    driver: str
    unbound: ClaimSpec | None = None
    """Its claim, if that has yet to get a volume from a class that can run out."""


class Choice(NamedTuple):
    """A way to serve a claim: one of some alike volumes, or a part of a CSIStorageCapacity."""

    source: str
    amount: int
    cost: int  # 0 if the source cannot run out
    volume_size: int | None = None  # None if the volume is yet to be made


Choices = tuple[Choice, ...]
"""In kube-scheduler's order: the smallest volume first, and provisioning last."""

_UNLIMITED = Choice("", 0, 0)


def attach_limit_of(driver: str) -> str:
    return f"the attach limit of {driver}"


class Storage:
    """A value in one of its tables is never changed, so that copies can share it."""

    def __init__(self) -> None:
        self.claims: dict[ClaimKey, Claim] = {}
        self.unbound: dict[ClaimKey, Claim] = {}
        """Those of `claims` that name no volume."""
        self.volumes: dict[str, Volume] = {}
        self._classes: dict[str, StorageClass] = {}
        self._capacities: dict[ClaimKey, Capacity] = {}
        self._reports_capacity: dict[str, bool] = {}  # by driver
        self._attach_limits: dict[str, FrozenMap[int]] = {}  # by node
        self._by_claim_ref: dict[tuple[str, str, str], Volume] = {}
        self._available: Counter[str] = Counter()  # volumes by class
        self._sources: dict[tuple[str, str, str], dict[Terms, tuple[Source, ...]]] = {}
        """By class and a label that their nodes must have."""
        self._label_keys: frozenset[str] = frozenset()
        self._waived: Collection[str] = ()
        self._new_nodes: Collection[str] = ()
        self._memos = Memos(_MOST_MEMOS)

    def put(self, kind: str, key: tuple[str, str], obj: Fields | None) -> bool:
        """Take in an object of one of `KINDS`, or with None forget it. False if that changes nothing."""
        name = key[1]
        match kind:
            case "PersistentVolume":
                has_changed = self._put_volume(name, read_volume(obj) if obj else None)
            case "PersistentVolumeClaim":
                claim = read_claim(obj) if obj else None
                put_in(self.unbound, key, claim if claim and not claim.volume_name else None)
                has_changed = put_in(self.claims, key, claim)
            case "StorageClass":
                has_changed = put_in(self._classes, name, read_storage_class(obj) if obj else None)
            case "CSIDriver":
                reports = obj is not None and obj["spec"].flag("storageCapacity")
                has_changed = put_in(self._reports_capacity, name, reports or None)
            case "CSINode":
                has_changed = put_in(
                    self._attach_limits, name, (read_attach_limits(obj) or None) if obj else None
                )
            case _:
                has_changed = self._put_capacity(key, read_capacity(obj) if obj else None)
        if has_changed:
            self._memos = Memos(_MOST_MEMOS)
        return has_changed

    def snapshot(self) -> "Storage":
        """A copy that changes apart from this one."""
        return copy_tables(self)

    def emptied(self) -> "Storage":
        """At best, once no pod is left: the volumes and the capacity of ephemeral claims are back."""
        return self.memo("emptied", self._without_ephemeral_claims) if self.claims else self

    def waiving(self, limits: Collection[str]) -> "Storage":
        """A view without the limits of these names."""
        view = copy(self)
        view._waived, view._memos = limits, Memos(_MOST_MEMOS)
        return view

    def expecting(self, nodes: Collection[str]) -> "Storage":
        """A view in which these nodes, which are yet to come, have any capacity unless one is reported."""
        view = copy(self)
        view._new_nodes, view._memos = nodes, Memos(_MOST_MEMOS)
        return view

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """A value that is kept until an object changes."""
        return self._memos.get(key, compute)

    def class_of(self, spec: ClaimSpec) -> StorageClass | None:
        """Of several default classes the newest counts, as for the API server."""
        if spec.storage_class is not None:
            return self._classes.get(spec.storage_class)
        defaults = (found for found in self._classes.values() if found.default_since is not None)
        return min(defaults, key=lambda found: (-(found.default_since or 0), found.name), default=None)

    def lacks_class(self, name: str) -> bool:
        """Volumes can have a class that is no object. Files that show no class at all say nothing of any."""
        return bool(self._classes) and name not in self._classes and not self.has_volumes(name)

    def volume_of(self, key: ClaimKey, claim: Claim) -> Volume | None:
        """The one that the claim names, or else one whose claimRef names the claim."""
        if claim.volume_name:
            return self.volumes.get(claim.volume_name)
        volume = self._by_claim_ref.get((*key, claim.uid)) or self._by_claim_ref.get((*key, ""))
        return volume if volume and volume.holds(claim.spec) else None

    def mounts(self, shape: PodShape) -> list[Mount]:
        """The pod's volumes, each once. A claim of which nothing is known is left out."""
        found: dict[Hashable, Mount] = {}
        named = ((name, None) for name in shape.claims)
        for position, (name, template) in enumerate((*named, *shape.claim_templates)):
            key = shape.namespace, name
            if claim := self.claims.get(key) or (Claim(template) if template else None):
                mount = self.mount(key, claim)
                found[mount.volume or position] = mount
        later = (self.mount(("", ""), Claim(spec))._replace(driver="") for spec in shape.later_claims)
        return [*found.values(), *later]

    def mount(self, key: ClaimKey, claim: Claim) -> Mount:
        if volume := self.volume_of(key, claim):
            return Mount((volume.driver, "", volume.handle), volume.driver)
        identity = key if key[1] else None
        if (found := self.class_of(claim.spec)) is None:
            return Mount(identity, "")
        if claim.volume_name or claim.selected_node or not self.can_run_out(found):
            return Mount(identity, found.driver)
        return Mount(identity, found.driver, replace(claim.spec, storage_class=found.name))

    def attach_limit(self, node: str, driver: str) -> int | None:
        limit = self._attach_limits[node].get(driver) if node in self._attach_limits else None
        return None if self._waived and attach_limit_of(driver) in self._waived else limit

    def may_count_twice(self) -> bool:
        """Whether a volume is being made, which a CSIStorageCapacity can show before the volume is seen."""
        classes = (self.class_of(claim.spec) for claim in self.unbound.values() if claim.selected_node)
        return any(found and self._tracks_capacity(found) for found in classes)

    def has_volumes(self, storage_class: str) -> bool:
        """Whether any of its volumes is available."""
        return self._available[storage_class] > 0

    def can_run_out(self, found: StorageClass) -> bool:
        is_limited = not found.driver or self.has_volumes(found.name) or self._tracks_capacity(found)
        return is_limited and not (self._waived and self.supply_of(found.name) in self._waived)

    def supply_of(self, storage_class: str | None) -> str:
        """The name of what limits the new claims of a class."""
        found = self._classes[storage_class or ""]
        limits = {
            "available volumes": not found.driver or self.has_volumes(found.name),
            "storage capacity": self._tracks_capacity(found),
            "allowedTopologies": bool(found.driver and found.allowed_topologies)
            and self.has_volumes(found.name),
        }
        return f"the {' and '.join(filter(limits.get, limits))} of StorageClass {found.name}"

    def topology_keys(self, spec: ClaimSpec, found: StorageClass) -> set[str]:
        """The node labels that decide from where the claim's volume will be reachable."""
        terms = [term for rule in found.allowed_topologies for term in rule.terms if found.driver]
        for (name, *_), sites in self._sources.items():
            for own, sources in sites.items() if name == found.name else ():
                if any(self._may_serve(source, spec, found) for source in sources):
                    terms += own
        by_name = {keys.HOSTNAME for term in terms if term.name.requirements}
        return by_name | {rule.key for term in terms for rule in term.labels.requirements if rule.key}

    def chooser(self, spec: ClaimSpec) -> Callable[[Node], Choices]:
        """Gives the claim's choices on a node. Equal choices are one object."""
        found = self._classes[spec.storage_class or ""]
        known: dict[Hashable, Choices] = self.memo(spec, dict)

        def choices_on(node: Node) -> Choices:
            near = list(self._reached(found.name, node))
            provisions = all(rule.matches(node.name, node.labels) for rule in found.allowed_topologies)
            key = provisions, node.name in self._new_nodes, *map(id, near)
            if key not in known:
                sources = {source.name: source for site in near for source in site}
                ordered = [sources[name] for name in sorted(sources)]
                choices = _existing(spec, ordered)
                if found.driver and provisions:
                    choices += self._provisioned(spec, found, ordered, node)
                known[key] = known.setdefault(choices, choices)
            return known[key]

        return choices_on

    def _provisioned(
        self, spec: ClaimSpec, found: StorageClass, sources: list[Source], node: Node
    ) -> Choices:
        reports = [source for source in sources if isinstance(source, Capacity)]
        if not (spec.size and self._tracks_capacity(found)) or (not reports and node.name in self._new_nodes):
            return (_UNLIMITED,)
        return tuple(
            _UNLIMITED if report.size is None else Choice(report.name, report.size, spec.size)
            for report in reports
            if report.largest >= spec.size
        )

    def _may_serve(self, source: Source, spec: ClaimSpec, found: StorageClass) -> bool:
        return source.suits(spec) if isinstance(source, Volume) else self._tracks_capacity(found)

    def _tracks_capacity(self, found: StorageClass) -> bool:
        return found.waits_for_consumer and found.driver in self._reports_capacity

    def _reached(self, storage_class: str, node: Node) -> Iterator[tuple[Source, ...]]:
        for key in self._label_keys:
            for terms, sources in self._sources.get(
                (storage_class, key, node.labels.get(key, "")), {}
            ).items():
                if any(term.matches(node.name, node.labels) for term in terms):
                    yield sources

    def _put_volume(self, name: str, new: Volume | None) -> bool:
        old = self.volumes.get(name)
        if not put_in(self.volumes, name, new):
            return False
        for volume, is_present in ((old, False), (new, True)):
            if volume and volume.claim_ref:
                put_in(self._by_claim_ref, volume.claim_ref, volume if is_present else None)
            if volume and volume.is_available:
                self._available[volume.storage_class] += 1 if is_present else -1
                self._index(volume, is_present)
        return True

    def _put_capacity(self, key: tuple[str, str], new: Capacity | None) -> bool:
        old = self._capacities.get(key)
        if not put_in(self._capacities, key, new):
            return False
        for capacity, is_present in ((old, False), (new, True)):
            if capacity:
                self._index(capacity, is_present)
        return True

    def _index(self, source: Source, is_present: bool) -> None:
        for key, value in {label for term in source.terms for label in _labels_for(term)}:
            sites = dict(self._sources.get((source.storage_class, key, value), {}))
            alike = sites.get(source.terms, ())
            alike = (*alike, source) if is_present else tuple(s for s in alike if s.name != source.name)
            put_in(sites, source.terms, alike or None)
            put_in(self._sources, (source.storage_class, key, value), sites or None)
            self._label_keys |= {key}

    def _without_ephemeral_claims(self) -> "Storage":
        ephemeral = [(key, claim) for key, claim in self.claims.items() if claim.pod is not None]
        other, freed = self.snapshot(), Counter[str]()
        other._memos = Memos(_MOST_MEMOS)
        for key, claim in ephemeral:
            other.unbound.pop(key, None)
            if volume := self.volume_of(key, claim):
                freed[volume.storage_class] += volume.size
                found = self._classes.get(volume.storage_class)
                if found and not found.driver:
                    other._put_volume(volume.name, replace(volume, claim_ref=None, is_available=True))
        for key, report in self._capacities.items():
            if more := freed[report.storage_class]:
                size = None if report.size is None else report.size + more
                other._put_capacity(key, replace(report, size=size, largest=report.largest + more))
        return other


def _labels_for(term: NodeTerm) -> list[tuple[str, str]]:
    """Labels of which a node must have one to match the term."""
    named = (rule for rule in term.labels.requirements if rule.operator == "In")
    rule = max(named, key=lambda rule: (rule.key == keys.HOSTNAME, rule.key not in _WIDE), default=None)
    return [(rule.key, value) for value in rule.values] if rule else [_ANY_LABEL]


def _existing(spec: ClaimSpec, sources: list[Source]) -> Choices:
    alike: dict[Hashable, list[Volume]] = defaultdict(list)
    for source in sources:
        if isinstance(source, Volume) and source.suits(spec):
            alike[source.traits].append(source)
    groups = sorted(alike.values(), key=lambda volumes: volumes[0].size)
    return tuple(Choice(volumes[0].name, len(volumes), 1, volumes[0].size) for volumes in groups)
