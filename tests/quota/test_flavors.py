"""Which flavors suit a Workload, what it uses of them, and which Kueue prefers."""

import pytest

from e2e.versus.manifests import catalog_of
from muster.model.workload import read_workload
from muster.quota.assignments import FlavorAssigner
from muster.quota.flavors import flavor_rank, quota_fit
from muster.quota.queues import QueueTree
from tests import builders
from tests.builders import GPU, HOSTNAME, RACK, Role, affinity, expression, resource_flavor, taint, template
from tests.quota.trees import A, B, configuration, queue, quota_of, uses

POOLS = [resource_flavor("a", nodeLabels={"pool": "a"}), resource_flavor("b", nodeLabels={"pool": "b"})]
TOPOLOGIES = [builders.topology("hosts", HOSTNAME), builders.topology("racks", RACK, HOSTNAME)]
NOT_A = {"matchExpressions": [expression("pool", "NotIn", "a")]}


def assignments(objects, pod, request=None, covers=(GPU,)):
    catalog = catalog_of([builders.cluster_queue("x", "a", "b", covers=covers), *objects])
    workload = builders.workload("job", Role("main", pod, 2))
    workload["spec"]["podSets"][0]["topologyRequest"] = request
    return FlavorAssigner(read_workload(workload), QueueTree(catalog).queues["x"], catalog).assignments([2])


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({}, "ab"),
        ({"nodeSelector": {"pool": "b", "other": "x"}}, "b"),
        ({"affinity": affinity(nodes=[NOT_A])}, "b"),
        ({"affinity": affinity(nodes=[NOT_A, {"matchExpressions": [expression("other", "Exists")]}])}, "ab"),
    ],
)
def test_only_the_flavors_own_labels_count(pod, expected):
    assert [found.flavor_names[0] for found in assignments(POOLS, template(gpus=1, **pod))] == list(expected)


@pytest.mark.parametrize(
    ("first", "second", "topology_request", "expected"),
    [
        (
            {"nodeTaints": [taint("spot")]},
            {"nodeTaints": [taint("spot", effect="PreferNoSchedule")]},
            None,
            "b",
        ),
        (
            {"nodeTaints": [taint("spot")], "tolerations": [{"key": "spot", "operator": "Exists"}]},
            {},
            None,
            "ab",
        ),
        ({"topologyName": "racks"}, {}, None, "b"),
        ({"topologyName": "racks"}, {}, {"required": RACK}, "a"),
        ({"topologyName": "hosts"}, {"topologyName": "racks"}, None, "ab"),
        ({"topologyName": "hosts"}, {"topologyName": "racks"}, {"preferred": RACK}, "b"),
        ({"topologyName": "hosts"}, {"topologyName": "racks"}, {"podSetSliceRequiredTopology": RACK}, "b"),
    ],
)
def test_taints_and_topologies_rule_flavors_out(first, second, topology_request, expected):
    objects = [resource_flavor("a", **first), resource_flavor("b", **second), *TOPOLOGIES]
    found = assignments(objects, template(gpus=1), topology_request)
    assert [assignment.flavor_names[0] for assignment in found] == list(expected)


def rule(name, strategy="Retain", multiplier=None, **outputs):
    return {"input": name, "strategy": strategy, "multiplyBy": multiplier, "outputs": outputs}


@pytest.mark.parametrize(
    ("resources", "changes"),
    [
        ({}, {}),
        ({"excludeResourcePrefixes": ["nvidia.com/"]}, {GPU: 0}),
        (
            {"transformations": [rule(GPU, "Replace", credits=10), rule("cpu", credits=2)]},
            {GPU: 0, "credits": 41},
        ),
        ({"transformations": [rule("cpu", multiplier=GPU, credits=3)]}, {"credits": 6}),
        ({"transformations": [rule("memory", credits="1n")]}, {"credits": 8}),
        ({"transformations": [rule("cpu", credits=20), rule(GPU, credits=-1, cpu=-1)]}, {"credits": 6}),
    ],
)
def test_usage_follows_kueues_configuration(resources, changes):
    covers, pod = ("cpu", "pods", "credits", GPU), template("500m", "8G", 4)
    [found, _] = assignments([*POOLS, configuration(resources=resources)], pod, covers=covers)
    per_pod = {"cpu": 500, "pods": 1, GPU: 4} | changes
    assert found.usage == {("a", name): 2 * amount for name, amount in per_pod.items() if amount}


OWN_IN_A = [uses("x1", 4), uses("y1", 4)]
BORROWS_A = [uses("x1", 4, 9)]
FULL_A = [uses("x1", 4, 9), uses("y1", 4)]
BORROWS_B = [uses("x2", 4, 9, flavor=B)]
NEXT_IF_BORROWING = {"whenCanBorrow": "TryNextFlavor"}
RATHER_PREEMPTS = NEXT_IF_BORROWING | {"preference": "PreemptionOverBorrowing"}


@pytest.mark.parametrize(
    ("fungibility", "running", "expected"),
    [
        pytest.param({}, BORROWS_A, A, id="stops at borrowing"),
        pytest.param(NEXT_IF_BORROWING, BORROWS_A, B, id="goes on from borrowing"),
        pytest.param(NEXT_IF_BORROWING, BORROWS_A + BORROWS_B, A, id="the first of equals"),
        pytest.param({}, OWN_IN_A, B, id="goes on from preemption"),
        pytest.param({"whenCanPreempt": "MayStopSearch"}, OWN_IN_A, A, id="stops at preemption"),
        pytest.param({"whenCanPreempt": "MayStopSearch"}, FULL_A, B, id="unless it has no victims"),
        pytest.param({}, [*OWN_IN_A, uses("y2", 8, flavor=B)], B, id="reclaims before it preempts its own"),
        pytest.param(NEXT_IF_BORROWING, OWN_IN_A + BORROWS_B, B, id="borrows before it preempts"),
        pytest.param(RATHER_PREEMPTS, OWN_IN_A + BORROWS_B, A, id="what it borrows after preemption counts"),
    ],
)
def test_kueues_preference(fungibility, running, expected):
    preemption = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    own = queue("x", 4, 4, preemption=preemption, flavorFungibility=fungibility)
    quota = quota_of([own, queue("y", 4, 4)], running)

    def rank(flavor):
        return flavor_rank(
            quota.tree.queues["x"], quota_fit(quota, uses("x", 4, 5, flavor=flavor), lambda: running)
        )

    assert min(A, B, key=rank) == expected
