"""A node, as far as placement cares."""

from dataclasses import dataclass, field

from muster.model.features import declared_features
from muster.model.fields import Fields
from muster.model.frozen import FrozenMap, Labels, Resources
from muster.model.resources import PODS
from muster.model.taints import Taint, read_taints

_KUBELET_MAX_PODS = 110


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Labels = field(default_factory=Labels)
    allocatable: Resources = field(default_factory=Resources)
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    cordoned: bool = False
    features: tuple[str, ...] = ()

    @property
    def usable(self) -> bool:
        """Muster sends no pod to a cordoned or unready node, even a pod that tolerates every taint."""
        return self.ready and not self.cordoned


def read_node(node: Fields) -> Node:
    """A Node object. What a hand-written one leaves out is filled in as a healthy kubelet would report it."""
    metadata, spec, status = node["metadata"], node["spec"], node["status"]
    allocatable = status.resources("allocatable") or status.resources("capacity")
    ready = [
        condition.text("status")
        for condition in status.each("conditions")
        if condition.text("type") == "Ready"
    ]
    return Node(
        name=metadata.required_text("name"),
        labels=metadata.labels("labels"),
        allocatable=FrozenMap({PODS: _KUBELET_MAX_PODS} | allocatable if allocatable else {}),
        taints=read_taints(spec, "taints"),
        ready=all(value.lower() == "true" for value in ready),
        cordoned=spec.flag("unschedulable") or "deletionTimestamp" in metadata,
        features=declared_features(status),
    )
