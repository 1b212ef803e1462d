"""What stands for a pod or a node that cannot be read, as when a newer Kubernetes has given it a new value.

Leaving such a pod out would free its room, and keeping a node's last version would hide a cordon or a taint.
"""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

from muster.api import keys
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.footprints import own_shape
from muster.model.frozen import FrozenMap, Labels
from muster.model.node import Node
from muster.model.node_pods import NodePod
from muster.model.podrules import REQUIRED
from muster.model.resources import PODS
from muster.model.shape import PodShape

_ROOM_FIELDS = ("containers", "initContainers", "overhead", "resources", "hostNetwork", "volumes")
_EVERY_POD_SLOT = FrozenMap({PODS: 2**31})


def unreadable_pod(key: Hashable, node: str, pod: Fields) -> NodePod:
    """It takes its own room if that can be read, and otherwise its whole node. It is never a victim."""
    metadata = pod["metadata"]
    shape = PodShape(metadata.text("namespace") or "default", metadata.labels("labels"), _EVERY_POD_SLOT)
    with suppress(InputError):
        shape = own_shape(_what_keeps_others_out(pod))
    return NodePod(
        key,
        node,
        shape,
        booked=not pod["spec"].text("nodeName"),
        workload=metadata["annotations"].text(keys.KUEUE_WORKLOAD),
        protected=True,
        pod=metadata.text("name"),
    )


def unreadable_node(name: str, labels: Labels, last: Node | None) -> Node:
    """It keeps its pods and its place in the topology, and takes no more."""
    return replace(last or Node(name), labels=labels, cordoned=True)


def _what_keeps_others_out(pod: Fields) -> Fields:
    """The pod without the rules that only say where it may go itself."""
    spec = pod["spec"]
    kept = {field: spec.raw.get(field) for field in _ROOM_FIELDS}
    kept["affinity"] = {"podAntiAffinity": {REQUIRED: spec["affinity"]["podAntiAffinity"].raw.get(REQUIRED)}}
    return Fields({**pod.raw, "spec": kept})
