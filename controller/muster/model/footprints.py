"""The shapes of pods that exist. Most are alike but for labels and node, so the rest is read once."""

import re
from dataclasses import replace

import msgspec

from muster.model.fields import Fields, Json
from muster.model.podrules import REQUIRED
from muster.model.shape import PodShape, ephemeral_claims, read_shape

_MOST_KEPT = 4096
_OWN_FIELDS = dict.fromkeys(("nodeName", "nodeSelector", "hostname"))
_HELD_FIELDS = ("resources", "allocatedResources", "containerStatuses", "initContainerStatuses", "conditions")
_NAME_TERMS = "matchFields"
_TOKEN_VOLUME = re.compile(rb"\xa4name\xb5kube-api-access-\w{5}")
"""As MessagePack has it. The API server gives each pod's service account token a random name."""


def own_shape(pod: Fields) -> PodShape:
    metadata = pod["metadata"]
    return read_shape(pod, metadata.text("namespace") or "default", metadata.labels("labels"))


class Footprints:
    def __init__(self) -> None:
        self._alike: dict[bytes, PodShape] = {}

    def shape_of(self, pod: Fields) -> PodShape:
        """Like `own_shape`, with the names of its ephemeral claims."""
        shape = self._unnamed(pod)
        if not shape.claim_templates:
            return shape
        specs = (spec for _, spec in shape.claim_templates)
        return replace(shape, claim_templates=tuple(zip(ephemeral_claims(pod), specs, strict=True)))

    def _unnamed(self, pod: Fields) -> PodShape:
        """The same as `own_shape`, less any node affinity by name, which says nothing once it is met."""
        metadata, spec, status = pod["metadata"], pod["spec"], pod["status"].raw
        if "affinity" in spec and _NAME_TERMS in repr(spec.raw["affinity"]):
            pod = Fields({**pod.raw, "spec": _unpinned(spec)}, pod.path)
            spec = pod["spec"]
        held = [status.get(field) for field in _HELD_FIELDS]
        try:
            key = msgspec.msgpack.encode((metadata.raw.get("namespace"), {**spec.raw, **_OWN_FIELDS}, held))
        except (TypeError, ValueError, OverflowError):  # a file can hold what no API server would
            return own_shape(pod)
        if b"LabelKeys" in key:  # matchLabelKeys and mismatchLabelKeys make its rules depend on its labels
            return own_shape(pod)
        if (alike := self._alike.get(key := _TOKEN_VOLUME.sub(b"", key))) is None:
            if len(self._alike) >= _MOST_KEPT:
                self._alike.clear()
            return self._alike.setdefault(key, own_shape(pod))
        labels, selector = metadata.labels("labels"), spec.labels("nodeSelector")
        if labels != alike.labels or selector != alike.node_selector:
            # The pods of one owner tend to come together, and can then share the whole shape.
            alike = self._alike[key] = replace(alike, labels=labels, node_selector=selector)
        return alike


def _unpinned(spec: Fields) -> Json:
    nodes = spec["affinity"]["nodeAffinity"]
    terms = [
        {key: value for key, value in term.raw.items() if key != _NAME_TERMS}
        for term in nodes[REQUIRED].each("nodeSelectorTerms")
    ]
    required = {"nodeSelectorTerms": terms} if terms and all(terms) else None
    return {
        **spec.raw,
        "affinity": {**spec["affinity"].raw, "nodeAffinity": {**nodes.raw, REQUIRED: required}},
    }
