"""Claims, volumes, classes and the reports of CSI drivers, as far as placement cares."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from muster.api import keys
from muster.model.fields import Fields
from muster.model.frozen import FrozenMap, Labels
from muster.model.selectors import NodeRule, NodeTerm, Requirement, Selector, read_node_rule, read_selector

ClaimKey = tuple[str, str]
"""A claim's namespace and name."""

IN_TREE = {
    "awsElasticBlockStore": ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    "azureDisk": ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    "cinder": ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    "gcePersistentDisk": ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    "portworxVolume": ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
}
"""By volume source, its provisioner and the CSI driver against whose limit kube-scheduler counts it."""

_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"  # it overrides storageClassName
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_VOLUME_MODES = ("Filesystem", "Block")
_ZONE_LABELS = {
    keys.ZONE: keys.ZONE,
    keys.REGION: keys.REGION,
    "failure-domain.beta.kubernetes.io/zone": keys.ZONE,
    "failure-domain.beta.kubernetes.io/region": keys.REGION,
}


@dataclass(frozen=True, slots=True)
class ClaimSpec:
    storage_class: str | None  # None is the default class
    size: int
    access_modes: tuple[str, ...]
    mode: tuple[str, str]  # volumeMode and volumeAttributesClassName, which a volume must have too
    selector: Selector

    def covers(self, other: "ClaimSpec") -> bool:
        """Whether whatever serves this claim would serve the other too."""
        return (
            (self.storage_class, self.mode) == (other.storage_class, other.mode)
            and self.size >= other.size
            and set(self.access_modes) >= set(other.access_modes)
            and set(self.selector.requirements) >= set(other.selector.requirements)
        )


@dataclass(frozen=True, slots=True)
class Claim:
    spec: ClaimSpec
    uid: str = ""
    volume_name: str = ""
    selected_node: str = ""  # where its volume is being made
    is_deleted: bool = False
    pod: str | None = None  # the uid of the pod that it goes with, if it is ephemeral


@dataclass(frozen=True, slots=True)
class Volume:
    name: str
    storage_class: str
    size: int
    access_modes: tuple[str, ...]
    mode: tuple[str, str]
    labels: Labels
    terms: tuple[NodeTerm, ...]  # its node affinity
    claim_ref: tuple[str, str, str] | None  # namespace, name, and uid if it has one
    is_available: bool  # to any claim
    driver: str
    handle: str

    @property
    def traits(self) -> Hashable:
        """Equal for volumes that serve the same claims on the same nodes."""
        return self.size, self.access_modes, self.mode, self.labels, self.terms

    def holds(self, spec: ClaimSpec) -> bool:
        """All that a claim asks of a volume whose claimRef names it."""
        return self.size >= spec.size and self.mode == spec.mode

    def suits(self, spec: ClaimSpec) -> bool:
        has_modes = all(mode in self.access_modes for mode in spec.access_modes)
        return self.holds(spec) and has_modes and spec.selector.matches(self.labels)

    def rules(self) -> tuple[NodeRule, ...]:
        """The nodes that can reach it once it is bound, by its node affinity and its zone labels."""
        source, rules = f"volume {self.name}", []
        if self.terms != _EVERYWHERE:
            rules.append(NodeRule(f"the node affinity of {source}", self.terms))
        for key, value in self.labels.items():
            if key in _ZONE_LABELS:
                zoned = (
                    NodeTerm(Selector((Requirement(label, "In", tuple(value.split("__"))),)))
                    for label in dict.fromkeys((key, _ZONE_LABELS[key]))
                )
                rules.append(NodeRule(f"{key}={value} of {source}", (*zoned, _UNZONED)))
        return tuple(rules)


@dataclass(frozen=True, slots=True)
class StorageClass:
    name: str
    driver: str  # empty if it provisions nothing
    waits_for_consumer: bool
    allowed_topologies: tuple[NodeRule, ...]
    default_since: float | None


@dataclass(frozen=True, slots=True)
class Capacity:
    """A CSIStorageCapacity."""

    name: str
    storage_class: str
    terms: tuple[NodeTerm, ...]
    size: int | None  # for all new volumes together, if the driver tells
    largest: int  # for one


_EVERYWHERE = (NodeTerm(),)
_UNZONED = NodeTerm(Selector(tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)))


def read_claim_spec(spec: Fields) -> ClaimSpec:
    return ClaimSpec(
        storage_class=spec.text("storageClassName") if "storageClassName" in spec else None,
        size=spec["resources"]["requests"].amount("storage", "storage"),
        access_modes=spec.texts("accessModes"),
        mode=_read_mode(spec),
        selector=read_selector(spec, "selector") if "selector" in spec else Selector(),
    )


def read_claim(claim: Fields) -> Claim:
    metadata = claim["metadata"]
    pods = (owner.text("uid") for owner in metadata.each("ownerReferences") if owner.text("kind") == "Pod")
    spec, notes = read_claim_spec(claim["spec"]), metadata["annotations"]
    return Claim(
        spec=replace(spec, storage_class=notes.text(_BETA_CLASS)) if _BETA_CLASS in notes else spec,
        uid=metadata.text("uid"),
        volume_name=claim["spec"].text("volumeName"),
        selected_node=notes.text(_SELECTED_NODE),
        is_deleted="deletionTimestamp" in metadata,
        pod=next(pods, None),
    )


def read_volume(volume: Fields) -> Volume:
    """One that is written by hand, without a phase, is taken to be Available."""
    metadata, spec = volume["metadata"], volume["spec"]
    name, reference = metadata.text("name"), spec["claimRef"]
    claim_ref = reference.text("namespace") or "default", reference.text("name"), reference.text("uid")
    affinity = read_node_rule(spec["nodeAffinity"], "required", "")
    migrated = (driver for source, (_, driver) in IN_TREE.items() if source in spec)
    is_idle = volume["status"].text("phase", "Available") == "Available"
    return Volume(
        name=name,
        storage_class=metadata["annotations"].text(_BETA_CLASS, spec.text("storageClassName")),
        size=spec["capacity"].amount("storage", "storage"),
        access_modes=spec.texts("accessModes"),
        mode=_read_mode(spec),
        labels=metadata.labels("labels"),
        terms=affinity[0].terms if affinity else _EVERYWHERE,
        claim_ref=claim_ref if reference else None,
        is_available=is_idle and not reference and "deletionTimestamp" not in metadata,
        driver=spec["csi"].text("driver") or next(migrated, ""),
        handle=spec["csi"].text("volumeHandle") or name,
    )


def read_storage_class(storage_class: Fields) -> StorageClass:
    metadata, provisioner = storage_class["metadata"], storage_class.text("provisioner")
    terms = tuple(
        NodeTerm(
            Selector(
                tuple(
                    Requirement(expression.required_text("key"), "In", expression.texts("values"))
                    for expression in term.each("matchLabelExpressions")
                )
            )
        )
        for term in storage_class.each("allowedTopologies")
    )
    name, is_default = metadata.text("name"), metadata["annotations"].text(_DEFAULT_CLASS) == "true"
    source = f"the allowedTopologies of StorageClass {name}"
    return StorageClass(
        name=name,
        driver="" if provisioner == _NO_PROVISIONER else dict(IN_TREE.values()).get(provisioner, provisioner),
        waits_for_consumer=storage_class.text("volumeBindingMode") == "WaitForFirstConsumer",
        allowed_topologies=(NodeRule(source, terms),) if terms else (),
        default_since=(metadata.timestamp("creationTimestamp") or 0.0) if is_default else None,
    )


def read_capacity(capacity: Fields) -> Capacity:
    """A `maximumVolumeSize` above the `capacity` shows that the driver overcommits, so only that counts."""
    metadata = capacity["metadata"]
    size, largest = (
        capacity.amount(field, "storage") if field in capacity else None
        for field in ("capacity", "maximumVolumeSize")
    )
    if size is not None and largest is not None and largest > size:
        size = None
    return Capacity(
        name=f"{metadata.text('namespace')}/{metadata.text('name')}",
        storage_class=capacity.text("storageClassName"),
        terms=(NodeTerm(read_selector(capacity, "nodeTopology")),),
        size=size,
        largest=min((limit for limit in (size, largest) if limit is not None), default=0),
    )


def read_attach_limits(csi_node: Fields) -> FrozenMap[int]:
    """By driver. One without a count has no limit."""
    return FrozenMap(
        {
            driver.text("name"): driver["allocatable"].integer("count")
            for driver in csi_node["spec"].each("drivers")
            if "count" in driver["allocatable"]
        }
    )


def _read_mode(spec: Fields) -> tuple[str, str]:
    return spec.choice("volumeMode", _VOLUME_MODES, "Filesystem"), spec.text("volumeAttributesClassName")
