"""A cluster's queues, as routing sees them."""

from muster.classify.directory import WAITING_POD, Directory
from muster.classify.kueue import KueueScope
from muster.classify.rules import Policy
from tests.builders import KUEUE, cluster_object, cluster_queue, local_queue, namespace, resource_flavor

CHECKED = {"admissionChecksStrategy": {"admissionChecks": [{"name": "muster"}]}}
OBJECTS = [
    namespace("default", labels={"muster.dev/enabled": "true", "team": "ml"}),
    cluster_object(KUEUE, "AdmissionCheck", "muster", {"spec": {"controllerName": "muster.dev/placement"}}),
    resource_flavor("plain"),
    resource_flavor("tas", topologyName="racks"),
    cluster_queue("checked", "plain", **CHECKED),
    cluster_queue("unchecked", "plain"),
    cluster_queue("tas", "plain", "tas", **CHECKED),
    *(local_queue(name, "checked") for name in ("a", "b")),
    *(local_queue(name, name) for name in ("unchecked", "tas")),
    cluster_object(KUEUE, "WorkloadPriorityClass", "high", {"value": 10}),
    cluster_object("scheduling.k8s.io/v1", "PriorityClass", "high", {"value": 10}),
]


def _keys_of(obj):
    space, name = obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
    yield obj["kind"], space, name
    if obj["kind"] == "Pod":
        yield from ((WAITING_POD, space, f"{k}={v}") for k, v in obj["metadata"].get("labels", {}).items())
    for asked in (name, f"{name}/{obj['metadata'].get('uid')}"):  # as a pod's owner
        yield f"{obj.get('apiVersion')}/{obj['kind']}", space, asked


def directory(*objects, kueue=None):
    """OBJECTS and these, policies among them."""
    keyed = {key: obj for obj in (*OBJECTS, *objects) for key in _keys_of(obj)}
    policies = [Policy.read(obj) for key, obj in sorted(keyed.items()) if key[0] == "QueuePolicy"]
    return Directory(keyed, policies, kueue or KueueScope())
