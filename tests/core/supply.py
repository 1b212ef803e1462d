"""A stage whose policy orders nodes."""

from muster.api import keys
from tests import builders
from tests.builders import GPU, node
from tests.core.stage import Stage

REQUEST, PODS = "ProvisioningRequest", "PlaceholderPods"
REFUSED = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": "full"}]}


def shape(name="gpu", cost=1):
    allocatable = {"cpu": 16, GPU: 8}
    return {"name": name, "allocatable": allocatable, "labels": {"type": name}, "cost": cost, "maxNodes": 9}


def pool(method, *shapes, **policy):
    settings = {"method": method, "shapes": list(shapes) or [shape()], "timeoutSeconds": 300}
    return Stage(provisioning=settings, **policy)


def join(stage, *names):
    stage.add_nodes(*(node(name, gpus=8, labels={"type": "gpu"}) for name in names))


def ours(stage, *kinds):
    return [
        obj
        for (kind, _), obj in stage.objects.items()
        if obj["metadata"].get("namespace") == keys.PLACEHOLDER_NAMESPACE and kind in (kinds or [kind])
    ]


def names(objects):
    return [each["metadata"]["name"] for each in objects]


def busy_pool(method, *, cordoned):
    stage = pool(method)
    join(stage, "old")
    stage.start("running")
    stage.run_pods("running", 1)
    stage.patch("Node", "old", spec={"unschedulable": cordoned})
    return stage


def node_pool(name="gpus", labels=None, taints=(), **spec):
    inner = {"requirements": [{"key": "team", "operator": "In", "values": ["a"]}], "taints": list(taints)}
    body = {"spec": {"template": {"metadata": {"labels": labels or {}}, "spec": inner}} | spec}
    return builders.cluster_object("karpenter.sh/v1", "NodePool", name, body)


def event(pod, component):
    body = {"reason": "FailedScheduling", "message": "no offering", "source": {"component": component}}
    about = {"involvedObject": {"uid": pod["metadata"]["uid"]}}
    return builders.namespaced_object(
        "v1", "Event", component, body | about, namespace=keys.PLACEHOLDER_NAMESPACE
    )
