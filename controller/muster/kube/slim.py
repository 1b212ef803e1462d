"""Decodes watched objects down to their declared fields, which leaves out most of their bulk."""

from functools import lru_cache, partial
from sys import intern
from typing import Any, TypedDict

import msgspec

from muster.api import keys
from muster.kube.client import Decoder, Object, decode_whole
from muster.model.declared import DECLARED, Field, Mark
from muster.model.frozen import FrozenMap
from muster.model.podrules import affinity_for


def _type_of(field: Field, without: Mark) -> Any:
    """The type as which msgspec skips the undeclared parts of a field, and those marked `without`."""
    if field.parts is None or Mark.WHOLE in field.marks:
        return Any
    parts = {name: _type_of(part, without) for name, part in field.parts.items() if not part.marks & without}
    mapping: Any = TypedDict("mapping", parts, total=False)  # type: ignore[misc]
    return mapping | list[mapping] | None


def _decoder(kind: str, without: Mark = Mark.NONE) -> Decoder:
    return partial(_decode, msgspec.json.Decoder(_type_of(DECLARED[kind], without)))


def _decode(decoder: msgspec.json.Decoder[Object], text: msgspec.Raw) -> Object:
    try:
        return decoder.decode(text)
    except msgspec.ValidationError:  # a CRD may leave parts unchecked; the model then says what is wrong
        return decode_whole(text)


_decode_bound_pod, _decode_workload = _decoder("Pod", Mark.UNTIL_BOUND), _decoder("Workload")
_decode_pod = _decoder("Pod")


def decode_pod(text: msgspec.Raw) -> Object:
    """A pod stays whole while Muster may patch or copy it, and if only its commands can tell its class."""
    pod = _decode_bound_pod(text)
    metadata, spec = pod["metadata"], pod.get("spec", {})
    is_settled = spec.get("nodeName") and metadata.get("ownerReferences")
    if not is_settled or metadata["namespace"] == keys.PLACEHOLDER_NAMESPACE:
        return decode_whole(text)
    for position, volume in enumerate(spec.get("volumes") or ()):
        if "ephemeral" in volume:
            volume["name"] = _decode_pod(text)["spec"]["volumes"][position]["name"]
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
    """Workloads whose pods are alike share one pod spec."""
    workload = _decode_workload(text)
    for pod_set in workload.get("spec", {}).get("podSets", ()):
        if spec := pod_set.get("template", {}).get("spec"):
            if "volumes" in spec:  # one of no declared source has only its name left, which may be random
                spec["volumes"] = [volume for volume in spec["volumes"] if volume.keys() - {"name"}]
            pod_set["template"]["spec"] = _shared_spec(msgspec.json.encode(spec))
    return workload


@lru_cache(maxsize=1024)
def _shared(items: tuple[tuple[str, str], ...]) -> FrozenMap[str]:
    """The pods of one owner have these in common, or else nearly all of their strings."""
    return FrozenMap({intern(key): intern(value) for key, value in items})


_shared_spec = lru_cache(maxsize=256)(msgspec.json.decode)

DECODERS = {kind: _decoder(kind) for kind in DECLARED} | {"Pod": decode_pod, "Workload": decode_workload}
