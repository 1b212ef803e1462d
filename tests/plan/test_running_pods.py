"""The room that a running pod holds, whatever its fields say, and tolerations that compare numbers."""

import json

import pytest

from muster.cache.cache import Cache
from muster.kube.slim import decode_pod
from tests.builders import container, job, node, pod, taint, template
from tests.plan.harness import NO_FIT, outcome

OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "o", "uid": "o", "controller": True}


def compared(operator, value):
    return [{"key": "tier", "operator": operator, "value": value}]


@pytest.mark.parametrize(
    ("operator", "own", "taints", "tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "900", "900", False),
        ("Gt", "900", "1000", True),
        ("Gt", "-5", "0", True),
        ("Lt", "900", "95", True),
        ("Lt", "900", "900", False),
        ("Lt", "900", "950", False),
        ("Gt", "900", "0950", False),
        ("Gt", "+900", "950", False),
        ("Lt", "900", "gold", False),
        ("Lt", "900", "", False),
        ("Gt", "900", str(2**63 - 1), True),
        ("Gt", "900", str(2**63), False),
    ],
)
def test_a_toleration_compares_the_taints_number_with_its_own(operator, own, taints, tolerated):
    wanting = job("j", template(tolerations=compared(operator, own)))
    assert outcome(node("a", taints=[taint("tier", taints)]), wanting) == ("a" if tolerated else NO_FIT)


@pytest.mark.parametrize(
    "fields", [{"tolerations": compared("Gt", "1")}, {"memory": "1Gi", "limits": {"memory": "100E"}}]
)
def test_a_pod_with_a_rare_value_holds_its_room(fields):
    cluster = node("a", 4), pod("p", template(3, **fields), node="a")
    assert [outcome(*cluster, job("j", template(cpu))) for cpu in (1, 2)] == ["a", NO_FIT]


def has(running, allocated=None, **fields):
    return {
        "resources": {"requests": {"cpu": running}},
        "allocatedResources": {"cpu": allocated or running},
    } | fields


def pending(reason):
    return [{"type": "PodResizePending", "status": "True", "reason": reason}]


def whole_pod(cpu):
    return template() | {"spec": {"containers": [container()], "resources": {"requests": {"cpu": cpu}}}}


MAIN = {"name": "main"}
RESIZES = {
    "deferred": (
        template(100),
        {"containerStatuses": [has(2, **MAIN)], "conditions": pending("Deferred")},
        100,
    ),
    "infeasible": (
        template(100),
        {"containerStatuses": [has(2, **MAIN)], "conditions": pending("Infeasible")},
        2,
    ),
    "infeasible after one that was allocated": (
        template(100),
        {"containerStatuses": [has(2, 3, **MAIN)], "conditions": pending("Infeasible")},
        3,
    ),
    "infeasible before it has started": (
        template(100),
        {"containerStatuses": [MAIN], "conditions": pending("Infeasible")},
        100,
    ),
    "taken back after it was allocated": (template(2), {"containerStatuses": [has(2, 5, **MAIN)]}, 5),
    "a sidecar shrinks": (
        template(1, initContainers=[container(1, name="side", restartPolicy="Always")]),
        {"initContainerStatuses": [has(4, name="side")]},
        5,
    ),
    "the whole pod has its size": (whole_pod(2), has(2), 2),
    "the whole pod shrinks": (whole_pod(2), has(8, 2), 8),
    "the whole pod grows": (whole_pod(8), has(2), 8),
    "the whole pod cannot grow": (whole_pod(8), has(2, conditions=pending("Infeasible")), 2),
}


def test_a_resize_counts_as_it_does_for_kube_scheduler():
    cache = Cache()  # one for all, since it reads pods that seem alike only once
    for name, (spec, status, _) in RESIZES.items():
        resized = pod(name, spec, node=name, ownerReferences=[OWNER])
        resized["status"] |= status
        cache.apply(decode_pod(json.dumps(resized).encode()))

    counted = {each.node: each.shape.requests["cpu"] / 1000 for each in cache.cluster.node_pods.all()}

    assert counted == {name: cpu for name, (_, _, cpu) in RESIZES.items()}
