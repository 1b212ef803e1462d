"""The objects that Muster keeps in its placeholder namespace, and the writes that bring them into line."""

import hashlib
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from muster.api import keys
from muster.cache.writes import Key, Verb, Write
from muster.model.fields import Fields, Json
from muster.model.quantity import format_amount
from muster.model.resources import PODS
from muster.model.tables import put_in
from muster.model.taints import Toleration

POD, TEMPLATE, REQUEST, _EVENT = "Pod", "PodTemplate", "ProvisioningRequest", "Event"
KINDS = {TEMPLATE: False, REQUEST: True, _EVENT: True}
"""The kinds to watch besides pods, and for each whether a cluster may lack it."""

Name = tuple[str, str]
"""A kind and a name."""

_ACCOUNT = _PRIORITY_CLASS = "muster-placeholder"
_LONGEST_MESSAGE = 200


def is_ours(obj: Fields) -> bool:
    """The label alone proves nothing, since anyone can copy it. Tenants cannot write to the namespace."""
    metadata = obj["metadata"]
    return metadata.text("namespace") == keys.PLACEHOLDER_NAMESPACE and keys.PLACEHOLDER in metadata["labels"]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class PlaceholderCache:
    """What the API server has. Whatever of it nothing wants is deleted, so nothing can be left behind."""

    def __init__(self) -> None:
        self.objects: dict[Name, Fields] = {}
        self._refusals: dict[str, tuple[str, str]] = {}  # by event, the uid of its pod and its message

    def put(self, kind: str, key: Key, obj: Json | None) -> bool:
        """True if the object is one of these."""
        if key[0] != keys.PLACEHOLDER_NAMESPACE or kind not in (POD, *KINDS):
            return False
        if kind == _EVENT:
            put_in(self._refusals, key[1], _refusal_in(Fields(obj)))
            return False
        self.objects.pop((kind, key[1]), None)
        if obj is not None and is_ours(Fields(obj)):
            self.objects[kind, key[1]] = Fields(obj)
        return (kind, key[1]) in self.objects

    def refusals(self, pods: Iterable[str]) -> dict[str, str]:
        """Those of these pods that are still pending and for which Karpenter has no node, with its reason."""
        found = ((name, self.objects.get((POD, name))) for name in pods if self._refusals)
        pending = {pod["metadata"].text("uid"): name for name, pod in found if pod and not node_of(pod)}
        return {pending[uid]: message for uid, message in self._refusals.values() if uid in pending}

    def nodes(self) -> set[str]:
        """The nodes on which placeholders take room."""
        return {node_of(obj) for (kind, _), obj in self.objects.items() if kind == POD} - {""}

    def writes(self, wanted: Mapping[Name, Json]) -> Iterator[Write]:
        for (kind, name), body in wanted.items():
            if (kind, name) not in self.objects:
                yield Write(Verb.CREATE, kind, (keys.PLACEHOLDER_NAMESPACE, name), "", body)
        for (kind, name), obj in self.objects.items():
            has_ended = obj["status"].text("phase") in ("Succeeded", "Failed")
            if (has_ended or (kind, name) not in wanted) and "deletionTimestamp" not in obj["metadata"]:
                version = obj["metadata"].text("resourceVersion")
                yield Write(Verb.DELETE, kind, (keys.PLACEHOLDER_NAMESPACE, name), version)


def _refusal_in(event: Fields) -> tuple[str, str] | None:
    if (event["source"].text("component"), event.text("reason")) != ("karpenter", "FailedScheduling"):
        return None
    return event["involvedObject"].text("uid"), textwrap.shorten(event.text("message"), _LONGEST_MESSAGE)


def node_of(pod: Fields) -> str:
    return pod["spec"].text("nodeName") or pod["status"].text("nominatedNodeName")


def manifest(kind: str, name: str, purpose: str, notes: Mapping[str, str], body: Json) -> Json:
    metadata = {
        "namespace": keys.PLACEHOLDER_NAMESPACE,
        "name": name,
        "labels": {keys.PLACEHOLDER: purpose},
        "annotations": dict(notes),
    }
    version = keys.AUTOSCALING_API_VERSION if kind == REQUEST else "v1"
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def pod_spec(requests: Mapping[str, int], tolerations: Iterable[Toleration], image: str) -> Json:
    """A pod that takes this room, goes at once when deleted, and meets the restricted security standard."""
    amounts = {name: format_amount(name, amount) for name, amount in requests.items() if name != PODS}
    limits = {
        name: amount for name, amount in amounts.items() if "/" in name or name.startswith("hugepages-")
    }
    container = {
        "name": "placeholder",
        "image": image,
        "resources": {"requests": amounts, "limits": limits},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "containers": [container],
        "tolerations": [
            {
                "key": toleration.key,
                "operator": toleration.operator,
                "value": toleration.value,
                "effect": toleration.effect,
            }
            for toleration in tolerations
        ],
        "priorityClassName": _PRIORITY_CLASS,
        "serviceAccountName": _ACCOUNT,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
        # No runAsUser: OpenShift refuses any but the one that it assigns.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
