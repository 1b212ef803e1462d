"""Decodes the numerous kinds without the fields that no plan depends on, which are most of their bulk."""

from collections.abc import Callable
from functools import lru_cache
from sys import intern
from typing import Any, TypedDict, cast

import msgspec

from muster.api import keys
from muster.kube.client import Object, decode_whole
from muster.model.frozen import FrozenMap
from muster.model.podrules import affinity_for


class _Metadata(TypedDict, total=False):
    name: str
    namespace: str
    uid: str
    resourceVersion: str
    generation: int
    creationTimestamp: str
    deletionTimestamp: str
    labels: dict[str, str]
    annotations: dict[str, str]
    ownerReferences: Any


class _Container(TypedDict, total=False):
    name: str
    resources: Any
    ports: Any
    restartPolicy: str


class _Volume(TypedDict, total=False):
    persistentVolumeClaim: Any


class _BoundSpec(TypedDict, total=False):
    """Tolerations and spread constraints are left out too: they matter only until a pod is bound."""

    nodeName: str
    containers: list[_Container]
    initContainers: list[_Container]
    overhead: Any
    resources: Any
    hostNetwork: bool
    volumes: list[_Volume]
    nodeSelector: dict[str, str]
    affinity: Any
    restartPolicy: str
    activeDeadlineSeconds: int
    priorityClassName: str


class _Condition(TypedDict, total=False):
    type: str
    status: str
    reason: str


class _ContainerStatus(TypedDict, total=False):
    name: str
    resources: Any
    allocatedResources: Any
    state: Any


class _PodStatus(TypedDict, total=False):
    phase: str
    resources: Any
    allocatedResources: Any
    conditions: list[_Condition]
    containerStatuses: list[_ContainerStatus]
    initContainerStatuses: list[_ContainerStatus]


class _BoundPod(TypedDict, total=False):
    apiVersion: str
    kind: str
    metadata: _Metadata
    spec: _BoundSpec
    status: _PodStatus


class _AnyObject(TypedDict, total=False):
    apiVersion: str
    kind: str
    metadata: _Metadata
    spec: Any
    status: Any


_BOUND_POD = msgspec.json.Decoder(_BoundPod)
_ANY_OBJECT = msgspec.json.Decoder(_AnyObject)
_CONTAINER_FIELDS = (*_Container.__annotations__, "image")
_UNUSED_POD_FIELDS = ("securityContext", "imagePullSecrets", "dnsConfig", "hostAliases")


def decode_pod(text: msgspec.Raw) -> Object:
    """A pod stays whole while Muster may patch or copy it, and if only its commands can tell its class."""
    pod = cast(Object, _BOUND_POD.decode(text))
    metadata, spec = pod["metadata"], pod.get("spec", {})
    is_settled = spec.get("nodeName") and metadata.get("ownerReferences")
    if not is_settled or metadata["namespace"] == keys.PLACEHOLDER_NAMESPACE:
        return decode_whole(text)
    # These name the pod's node, which says nothing more now, and would make each pod unlike all others.
    spec.get("nodeSelector", {}).pop(keys.HOSTNAME, None)
    if "affinity" in spec and spec["affinity"] == affinity_for(spec["nodeName"]):
        del spec["affinity"]
    elif metadata["ownerReferences"][0]["kind"] == "DaemonSet":
        spec.get("affinity", {}).pop("nodeAffinity", None)
    for holder, field in ((metadata, "labels"), (metadata, "annotations"), (spec, "nodeSelector")):
        if field in holder:
            holder[field] = _shared(tuple(holder[field].items()))
    metadata["namespace"], spec["nodeName"] = intern(metadata["namespace"]), intern(spec["nodeName"])
    return pod


def decode_workload(text: msgspec.Raw) -> Object:
    """Muster writes a Workload's status and owners only, so it never sends a template back."""
    workload = cast(Object, _ANY_OBJECT.decode(text))
    for pod_set in workload.get("spec", {}).get("podSets", ()):
        spec = pod_set.get("template", {}).get("spec", {})
        for field in spec.keys() & ("containers", "initContainers"):
            spec[field] = [
                {key: each[key] for key in _CONTAINER_FIELDS if key in each} for each in spec[field]
            ]
        if "volumes" in spec:
            spec["volumes"] = [v for v in spec["volumes"] if "persistentVolumeClaim" in v or "ephemeral" in v]
        for field in _UNUSED_POD_FIELDS:
            spec.pop(field, None)
    return workload


@lru_cache(maxsize=1024)
def _shared(items: tuple[tuple[str, str], ...]) -> FrozenMap[str]:
    """The pods of one owner have these in common, or else nearly all of their strings."""
    return FrozenMap({intern(key): intern(value) for key, value in items})


DECODERS: dict[str, Callable[[msgspec.Raw], Object]] = {"Pod": decode_pod, "Workload": decode_workload}
