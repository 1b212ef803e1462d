"""What Muster cannot plan or pin keeps its required topology, or waits and says why."""

import json

import pytest

from muster.api import keys
from muster.gangs.required import needs_pin
from muster.workload.reports import Event
from tests.builders import (
    BLOCK,
    HOSTNAME,
    KUEUE,
    RACK,
    ZONE,
    Role,
    cluster_object,
    node,
    pod,
    resource_flavor,
    spread,
    taint,
    template,
    workload,
)
from tests.core.stage import Stage
from tests.core.test_groups import GroupStage
from tests.grouped import member

KUEUES_REQUIRED = "kueue.x-k8s.io/podset-required-topology"
CLAIMS = [{"name": "imex", "resourceClaimTemplateName": "imex"}]
IN_ONE_RACK = {keys.REQUIRED_TOPOLOGY: RACK}
SLICED = {keys.SLICE_TOPOLOGY: RACK, keys.SLICE_SIZE: "2"}
LAYERS = [{"topology": RACK, "size": 2}]
RACK_2 = {ZONE: "a", BLOCK: "b", RACK: "r2"}
ELASTIC = {"kueue.x-k8s.io/elastic-job": "true"}
LATER_SLICE = ELASTIC | {"kueue.x-k8s.io/workload-slice-replacement-for": "default/first"}


def racks(kind=Stage, **policy):
    """Rack r1 has the node n1, and r2 has n2 and n3."""
    nodes = {"n1": "r1", "n2": "r2", "n3": "r2"}
    return kind(*(node(name, gpus=8, zone="a", block="b", rack=r) for name, r in nodes.items()), **policy)


@pytest.fixture
def stage():
    return racks()


def edit(stage, *, request=None, nodes=None, name="gang"):
    """Give the first podSet a topologyRequest, and a topology assignment of one pod to each node."""
    found = stage.objects["Workload", name]
    found["spec"]["podSets"][0]["topologyRequest"] = request or {}
    if nodes:
        values = {"individual": {"prefix": "n", "roots": [each[1:] for each in nodes]}}
        part = {"domainCount": len(nodes), "valuesPerLevel": [values], "podCounts": {"universal": 1}}
        assignment = found["status"]["admission"]["podSetAssignments"][0]
        assignment["topologyAssignment"] = {"levels": [HOSTNAME], "slices": [part]}
    stage.put(found)


def said(stage):
    stage.run()
    return f"{stage.state('gang')}: {stage.check('gang')['message']}"


def update_of(stage):
    return stage.check("gang")["podSetUpdates"][0]


@pytest.mark.parametrize(
    ("annotations", "request_"),
    [
        (IN_ONE_RACK, None),
        ({KUEUES_REQUIRED: RACK}, None),
        ({keys.GANG_REQUIRED_TOPOLOGY: RACK}, None),
        (SLICED, None),
        ({keys.SLICE_CONSTRAINTS: json.dumps(LAYERS)}, None),
        (None, {"required": RACK}),
        (None, {"podsetSliceRequiredTopologyConstraints": LAYERS}),
    ],
)
def test_claims_with_a_required_topology_wait_and_give_their_quota_back(stage, annotations, request_):
    stage.reserve("gang", template(annotations=annotations, resourceClaims=CLAIMS), 2)
    edit(stage, request=request_)
    assert said(stage).startswith("Pending: Cannot plan: podSet main has DRA resource claims")
    assert f"required {RACK}; name one such domain" in said(stage)
    stage.run(6)
    assert stage.state("gang") == "Retry" and stage.warnings() == ["CannotPlan", "Requeued"]


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, 2),
        ({"annotations": {keys.PREFERRED_TOPOLOGY: "no.such/level"}}, 2),
        ({"annotations": IN_ONE_RACK}, 1),
        ({"annotations": IN_ONE_RACK, "nodeSelector": {RACK: "r2"}}, 2),
    ],
)
def test_claims_pass_through_where_no_required_topology_can_break(stage, options, size):
    stage.reserve("gang", template(resourceClaims=CLAIMS, **options), size)
    assert (
        said(stage) == "Ready: Passed through unpinned: podSet main has DRA resource claims, "
        "and Muster does not see its ResourceClaimTemplate imex"
    )


def test_a_racks_name_alone_is_not_one_domain_if_two_blocks_have_it(stage):
    stage.add_nodes(node("n4", zone="a", block="other", rack="r2"))
    stage.reserve(
        "gang", template(annotations=IN_ONE_RACK, nodeSelector={RACK: "r2"}, resourceClaims=CLAIMS), 2
    )
    assert said(stage).startswith("Pending: Cannot plan")


def test_a_gang_that_names_its_node_is_checked_against_it_whatever_its_noschedule_taints():
    stage = Stage("n1", node("n2", gpus=8, taints=[taint("reserved")]))
    stage.reserve("gang", template(gpus=4, nodeName="n2"), 2)
    stage.reserve("late", template(gpus=4, nodeName="n2"), 1)
    assert said(stage) == "Ready: Placed 2 pods on node n2"
    assert stage.check("late")["message"].startswith("No room")


def test_a_gang_that_names_a_cordoned_node_still_runs_there():
    stage = Stage(node("n1", cordoned=True))
    stage.reserve("gang", template(nodeName="n1"))
    assert said(stage) == "Ready: Passed through unpinned: its pods name their own node, which is cordoned"


def test_a_copy_of_a_running_job_waits(stage):
    stage.reserve("gang", template(labels={keys.PLAN_LABEL: "another"}))
    assert said(stage).startswith(f"Pending: Cannot plan: podSet main sets the label {keys.PLAN_LABEL}")
    assert stage.batches() == []


def test_a_gang_that_cannot_be_pinned_waits_if_it_requires_a_topology():
    stage = Stage(*(node(name, zone="a", block="b", rack="r") for name in ("n1", "n2")))
    rule = spread(HOSTNAME, {"app": "x"}, minDomains=2)
    pods = template(labels={"app": "x"}, annotations=IN_ONE_RACK, topologySpreadConstraints=[rule])
    stage.reserve("gang", pods, 4)
    assert said(stage).startswith("Parked: No room") and "nodeAffinityPolicy: Ignore" in said(stage)


def ungated_group(stage, *annotations):
    stage.reserve("gang", template(gpus=8), len(annotations), owner="Pod")
    for rank, own in enumerate(annotations):
        held = template(gpus=8, schedulingGates=[{"name": keys.KUEUE_GATE}])
        stage.put(pod(f"p{rank}", held, labels={keys.KUEUE_POD_GROUP: "gang"}, annotations=own))


def test_pods_without_the_gate_are_booked_and_kept_to_a_level_that_any_of_them_requires(stage):
    ungated_group(stage, None, {KUEUES_REQUIRED: RACK})
    assert said(stage).endswith("the room is booked, but Muster does not pin the pods of main")
    assert update_of(stage)["nodeSelector"] == RACK_2 and keys.PIN_LABEL not in update_of(stage)["labels"]
    assert [stage.free(name) for name in ("n1", "n2", "n3")] == [8, 0, 0]


@pytest.mark.parametrize(
    ("annotations", "saying"),
    [
        ([SLICED, SLICED], "were created without the gate"),
        ([None] * 4, "No room"),
        ([None, IN_ONE_RACK, None], "No room"),
        ([IN_ONE_RACK, {keys.REQUIRED_TOPOLOGY: BLOCK}], "on one pod of podSet main"),
    ],
)
def test_pods_without_the_gate_wait_if_they_cannot_have_what_they_ask(stage, annotations, saying):
    ungated_group(stage, *annotations)
    assert said(stage).startswith("Parked" if saying == "No room" else "Pending") and saying in said(stage)


def test_kueue_places_a_gang_whose_requirements_it_knows(stage):
    stage.reserve("gang", template(annotations={KUEUES_REQUIRED: RACK}, resourceClaims=CLAIMS), 2)
    edit(stage, request={"required": RACK}, nodes=["n2", "n3"])
    assert said(stage).startswith("Ready: Passed through unpinned: Kueue's topology assignment stands")


@pytest.mark.parametrize("annotations", [IN_ONE_RACK, {keys.GANG_REQUIRED_TOPOLOGY: RACK}, SLICED])
def test_kueues_assignment_is_held_to_what_only_muster_knows(stage, annotations):
    stage.reserve("gang", template(gpus=8, annotations=annotations), 2)
    edit(stage, nodes=["n1", "n2"])
    assert said(stage).startswith("Ready: Placed") and sorted(stage.nodes("gang")) == ["n2", "n3"]
    assert keys.PIN_LABEL not in update_of(stage)["labels"]
    assert update_of(stage).get("nodeSelector") == (None if annotations is SLICED else RACK_2)


def test_a_pod_set_that_kueue_does_not_place_is_planned_beside_those_that_it_does(stage):
    stage.put(resource_flavor("flavor"))
    roles = Role("workers", template(gpus=8), 1), Role("others", template(gpus=8), 2)
    stage.put(workload("gang", *roles, flavor="flavor"))
    stage.reserve_again("gang")
    edit(stage, nodes=["n2"])
    assert said(stage).endswith("does not pin the pods of workers")
    workers, others = stage.objects["Placement", "gang"]["spec"]["podSets"]
    assert (workers["nodes"], sorted(others["nodes"]), others["pinned"]) == (["n2"], ["n1", "n3"], True)


@pytest.mark.parametrize(("annotations", "warnings"), [(IN_ONE_RACK, ["TopologyNotPlanned"]), (None, [])])
def test_multikueue_is_never_held_up_and_musters_spelling_is_reported(stage, annotations, warnings):
    spec = {"controllerName": "kueue.x-k8s.io/multikueue"}
    stage.put(cluster_object(KUEUE, "AdmissionCheck", "multi", {"spec": spec}))
    stage.reserve("gang", template(annotations=annotations), 2)
    checks = [stage.check("gang"), {"name": "multi", "state": "Pending"}]
    stage.patch("Workload", "gang", status={"admissionChecks": checks})
    assert said(stage).startswith("Ready: Passed through unpinned: MultiKueue")
    assert stage.warnings() == warnings


@pytest.mark.parametrize(("annotations", "selector"), [(None, None), (IN_ONE_RACK, RACK_2)])
def test_a_first_slice_is_planned_and_leaves_later_ones_only_what_is_required(stage, annotations, selector):
    size = 2 if annotations else 1
    stage.reserve("gang", template(gpus=8, annotations=annotations), size, annotations=ELASTIC)
    assert said(stage).startswith("Ready: Placed")
    assert update_of(stage).get("nodeSelector") == selector and keys.PIN_LABEL in update_of(stage)["labels"]


def test_a_later_slice_of_a_job_that_started_unpinned_passes_through(stage):
    stage.reserve("gang", template(gpus=8, labels={keys.KUEUE_PODSET: "main"}), 4, annotations=LATER_SLICE)
    stage.run(600)
    assert said(stage) == "Ready: Passed through unpinned: it scales up an elastic job that runs unpinned"


@pytest.mark.parametrize(
    ("annotations", "selector", "planned", "needed"),
    [
        (None, {}, True, False),
        (IN_ONE_RACK, {}, True, True),
        ({KUEUES_REQUIRED: RACK}, {ZONE: "a"}, True, True),
        (IN_ONE_RACK, RACK_2, True, False),
        (IN_ONE_RACK, {}, False, False),
        (SLICED, RACK_2, True, True),
        (SLICED, {HOSTNAME: "n1"}, True, False),
    ],
)
def test_which_pods_may_not_be_released_unpinned(annotations, selector, planned, needed):
    labels = {keys.PLAN_LABEL: "plan"} if planned else None
    assert (
        needs_pin(pod("p", template(nodeSelector=selector), labels=labels, annotations=annotations)) is needed
    )


def test_a_listed_level_that_no_node_has_is_reported_whether_or_not_the_gang_fits():
    stage = racks(levels=["example.com/rakc"])
    asks = {keys.REQUIRED_TOPOLOGY: "example.com/rakc"}
    stage.reserve("gang", template(gpus=8, annotations=asks), 2)
    stage.reserve("small", template(gpus=1, annotations=asks), 2)
    assert said(stage).startswith("Parked: No room") and "no node has the label example.com/rakc" in said(
        stage
    )
    assert stage.state("small") == "Ready"
    told = [e.about.name for e in stage.effects if isinstance(e, Event) and e.reason == "UnknownLevel"]
    assert told == ["small"]


@pytest.mark.parametrize("levels", [None, [RACK]])
def test_a_level_that_new_nodes_will_have_is_no_fault(levels):
    shape = {
        "name": "gpu",
        "allocatable": {"cpu": 16, "nvidia.com/gpu": 8},
        "labels": {RACK: "r"},
        "maxNodes": 2,
    }
    stage = Stage(
        node("system"), levels=levels, provisioning={"method": "PlaceholderPods", "shapes": [shape]}
    )
    stage.reserve("gang", template(gpus=8, annotations=IN_ONE_RACK), 2)
    stage.run(20)
    assert "waiting for new nodes (2 x gpu)" in said(stage) and "no node has the label" not in said(stage)


def test_a_pod_whose_plan_has_ended_keeps_its_gate_if_only_a_pin_would_keep_its_topology(stage):
    for name, annotations in {"free": None, "sliced": SLICED}.items():
        gated = template(schedulingGates=[{"name": keys.GATE}])
        stage.put(pod(name, gated, labels={keys.PLAN_LABEL: "ended"}, annotations=annotations))
    stage.run(60)
    assert (stage.pin_of("free"), stage.pin_of("sliced")) == ("", None)


@pytest.mark.parametrize(
    ("key", "cpu", "selector"),
    [
        (keys.REQUIRED_TOPOLOGY, 9, RACK_2),
        (keys.REQUIRED_TOPOLOGY, 1, None),
        (keys.GANG_REQUIRED_TOPOLOGY, 1, RACK_2),
        (keys.GANG_PREFERRED_TOPOLOGY, 9, None),
    ],
)
def test_an_extra_is_bound_by_what_the_gang_or_its_own_role_requires(key, cpu, selector):
    stage, group = racks(GroupStage), {keys.GROUP_LABEL: "g", keys.MIN_AVAILABLE: "2"}
    stage.create(*(member(f"p{i}", cpu=9, labels=group, annotations={key: RACK}) for i in range(2)))
    stage.grant("group-g")
    stage.create(member("late", cpu=cpu, labels=group, annotations={key: RACK} if cpu == 9 else None))
    extra = stage.objects["Workload", stage.extra("late")]
    assert extra["spec"]["podSets"][0]["template"]["spec"].get("nodeSelector") == selector


def test_a_groups_pods_get_kueues_domains_and_a_replacement_the_one_that_is_empty():
    stage, group = racks(GroupStage), {keys.GROUP_LABEL: "g", keys.MIN_AVAILABLE: "2"}
    stage.create(*(member(f"p{i}", cpu=9, labels=group) for i in range(2)))
    (pod_set,) = stage.objects["Workload", "group-g"]["spec"]["podSets"]
    admission = {"clusterQueue": "a", "podSetAssignments": [{"name": pod_set["name"]}]}
    stage.patch("Workload", "group-g", status={"admission": admission})
    edit(stage, request=pod_set["topologyRequest"], nodes=["n3", "n2"], name="group-g")
    stage.grant("group-g")
    assert [stage.pin_of(name) for name in ("p0", "p1")] == ["n3", "n2"]
    assert (
        "kueue.x-k8s.io/podset-unconstrained-topology"
        in stage.objects["Pod", "p0"]["metadata"]["annotations"]
    )

    stage.delete("Pod", "p0")
    edit(stage, request=pod_set["topologyRequest"], nodes=["n2", "n1"], name="group-g")
    stage.create(member("p2", cpu=9, labels=group))
    assert stage.pin_of("p2") == "n1"


def test_extras_that_alone_require_a_level_share_the_minimums_domain():
    stage, group = racks(GroupStage), {keys.GROUP_LABEL: "g", keys.MIN_AVAILABLE: "1"}
    stage.create(member("first", labels=group, nodeSelector={HOSTNAME: "n3"}))
    stage.grant("group-g")
    stage.create(member("late", cpu=2, labels=group, annotations=IN_ONE_RACK))
    extra = stage.objects["Workload", stage.extra("late")]
    assert extra["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"] == RACK_2
