"""Pods that name a PodGroup of Kubernetes' own."""

import pytest

from muster.api import keys
from muster.classify.groups import KUBERNETES
from tests.builders import RACK, ZONE, condition, namespaced_object, node, spread, template
from tests.core.stage import Stage
from tests.core.test_groups import GroupStage
from tests.grouped import member

NAMED = {"schedulingGroup": {"podGroupName": "pg"}}
GANG = {"schedulingPolicy": {"gang": {"minCount": 2}}}
IN_A_RACK = {"schedulingConstraints": {"topology": [{"key": RACK}]}}
IN_WAVES = {
    "labels": {"app": "x"},
    "topologySpreadConstraints": [spread(ZONE, {"app": "x"}, nodeAffinityPolicy="Ignore")],
}


def bare(name, **notes):
    return member(name, annotations=notes, **NAMED)


def released(stage, pod_template, count):
    """The pins that a job's pods get while none is bound."""
    stage.start("gang", pod_template, count)
    for rank in range(count):
        stage.create_pod("gang", rank)
    stage.run()
    return [stage.pin_of(f"gang-{rank}") for rank in range(count)]


def test_bare_pods_wait_for_min_count_and_the_rest_are_extras():
    stage = GroupStage("n1", "n2")
    first = stage.create(bare("p0"))
    assert "schedulingGroup" not in first["spec"] and first["metadata"]["annotations"][keys.POD_GROUP] == "pg"
    stage.run(60)
    assert "scheduling.k8s.io/v1beta1 PodGroup pg does not exist" in dict(stage.told())["Incomplete"]
    stage.add_pod_group(KUBERNETES, **GANG)
    stage.run()
    assert not stage.names("Workload")
    stage.create(bare("p1"), bare("p2"))
    stage.grant("group-pg")
    assert stage.started() == {"p0": "group-pg", "p1": "group-pg"} and stage.extra("p2")


def test_a_basic_pod_group_needs_one_pod():
    stage = GroupStage("n1")
    stage.add_pod_group(KUBERNETES, schedulingPolicy={"basic": {}})
    stage.create(bare("p0"), bare("p1"))
    assert stage.roles("group-pg") == [(1, "1")]


@pytest.mark.parametrize(
    ("spec", "notes", "problem"),
    [
        (IN_A_RACK, {}, f"{keys.GANG_REQUIRED_TOPOLOGY}={RACK}"),
        (IN_A_RACK, {keys.GANG_REQUIRED_TOPOLOGY: ZONE}, f"{keys.GANG_REQUIRED_TOPOLOGY}={RACK}"),
        (IN_A_RACK, {keys.GANG_REQUIRED_TOPOLOGY: RACK}, ""),
        ({"resourceClaims": [{"name": "link", "resourceClaimTemplateName": "t"}]}, {}, "resourceClaims"),
        ({"parentCompositePodGroupName": "all"}, {}, "parentCompositePodGroupName"),
    ],
)
def test_what_only_kube_scheduler_would_have_kept_is_not_dropped(spec, notes, problem):
    stage = GroupStage("n1")
    stage.add_pod_group(KUBERNETES, **GANG, **spec)
    stage.create(bare("p0", **notes), bare("p1", **notes))
    assert bool(stage.names("Workload")) == (not problem)
    assert problem in dict(stage.told()).get("CannotPlan", "")


def test_a_jobs_pods_are_pinned_if_their_order_does_not_matter():
    stage = Stage("n1", "n2")
    assert sorted(released(stage, template(gpus=8, **NAMED), 2)) == ["n1", "n2"]


@pytest.mark.parametrize("field", [NAMED, {"workloadRef": {"name": "w", "podGroup": "pg"}}])
def test_a_jobs_pods_never_wait_for_a_wave(field):
    def zones():
        return Stage(node("n1", zone="a"), node("n2", zone="b"))

    assert None in released(zones(), template(**IN_WAVES), 4)
    assert released(zones(), template(**IN_WAVES, **field), 4) == [""] * 4


def test_pods_without_pins_keep_to_their_required_domain():
    stage = Stage(*(node(f"{z}{i}", zone=z, labels={"side": str(i)}) for z in "ab" for i in (1, 2)))
    rule = spread("side", {"app": "x"}, nodeAffinityPolicy="Ignore")
    notes = {keys.REQUIRED_TOPOLOGY: ZONE}
    ordered = template(labels={"app": "x"}, annotations=notes, topologySpreadConstraints=[rule], **NAMED)
    assert released(stage, ordered, 4) == [""] * 4
    assert {pod["spec"]["nodeSelector"][ZONE] for pod in stage.pods_of("gang")} == {stage.nodes("gang")[0][0]}


def test_no_pin_gets_in_the_way_of_the_pod_groups_own_topology():
    stage = Stage("n1", "n2")
    stage.put(namespaced_object("scheduling.k8s.io/v1beta1", KUBERNETES, "pg", {"spec": GANG | IN_A_RACK}))
    assert released(stage, template(gpus=8, **NAMED), 2) == ["", ""]


def test_a_pod_that_is_refused_for_want_of_the_others_does_not_hold_them_back():
    stage = Stage("n1", "n2")
    stage.start("gang", template(gpus=8, **NAMED), 2)
    stage.create_pod("gang", 0)
    stage.run()
    refused = condition("PodScheduled", "False") | {"reason": "Unschedulable", "message": "minCount"}
    stage.patch("Pod", "gang-0", status={"conditions": [refused]})
    stage.create_pod("gang", 1)
    stage.run()
    assert stage.pin_of("gang-1")


@pytest.mark.parametrize(("own", "avoided"), [(None, []), ("0/2 nodes are available: 1 said no", [1])])
def test_no_node_is_avoided_for_a_pod_that_was_refused_only_with_its_group(own, avoided):
    stage = Stage("n1", "n2")
    pins = released(stage, template(gpus=8, **NAMED), 2)
    with_the_rest = "pod group is unschedulable, minCount (3) cannot be satisfied: 1 scheduled, 1 remaining"
    for rank, message in enumerate((with_the_rest, own or with_the_rest)):
        refused = condition("PodScheduled", "False") | {"reason": "Unschedulable", "message": message}
        stage.patch("Pod", f"gang-{rank}", status={"conditions": [refused]})
    stage.run(60)
    assert stage.state("gang") != "Ready"
    nodes = {name for refusal in stage.core.state.cache.refusals.values() for name in refusal.until}
    assert nodes == {pins[rank] for rank in avoided}
