"""Policies that list no shapes, and what Karpenter says of an order."""

import pytest

from muster.api import keys
from tests import builders
from tests.builders import GPU, node, taint, template
from tests.core.stage import Stage
from tests.core.supply import PODS, REQUEST, event, names, node_pool, ours, pool, shape

DAY = 86_400
CAPACITY, SIZE = "karpenter.sh/capacity-type", "karpenter.k8s.aws/instance-size"


def unlisted(method=PODS):
    return Stage(provisioning={"method": method, "timeoutSeconds": 300})


def of_pool(name, **fields):
    labels = {keys.NODE_POOL: "gpus", "karpenter.sh/initialized": "true", "team": "a"}
    return typed(name, labels=labels, **fields)


def typed(name, labels=None, gpus=8, **fields):
    return node(
        name, gpus=gpus, labels={keys.INSTANCE_TYPE: "p5", "by-a-daemon": "1"} | (labels or {}), **fields
    )


def come_and_go(stage, *nodes):
    stage.add_nodes(*nodes)
    stage.run(2)
    stage.step()
    for each in names(nodes):
        stage.delete("Node", each)
    stage.run(2)


def asked_for(stage, pods=4, gpus=4):
    """The specs of the placeholders for a gang."""
    stage.reserve("gang", template(gpus=gpus), pods)
    stage.run(20)
    return [pod["spec"] for pod in ours(stage, "Pod")]


def daemon(on, pod_template):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}
    return builders.pod(f"agent-{on}", pod_template, node=on, ownerReferences=[owner])


def requiring(key, operator, *values):
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def gpus_of(spec):
    return spec["containers"][0]["resources"]["requests"][GPU]


def test_a_node_pool_whose_nodes_are_unknown_is_asked_for_a_node_for_each_pod():
    stage = unlisted()
    stage.put(node_pool())
    specs = asked_for(stage)
    assert [gpus_of(spec) for spec in specs] == ["4"] * 4
    assert specs[0]["nodeSelector"] == {keys.NODE_POOL: "gpus", "team": "a"}


@pytest.mark.parametrize(("fields", "is_apart"), [({}, False), ({"ports": [80]}, True)])
def test_karpenter_may_put_small_pods_on_one_node_if_they_could_share_it(fields, is_apart):
    stage = unlisted()
    stage.put(node_pool())
    stage.reserve("gang", template(gpus=1, **fields), 8)
    stage.run(20)
    assert ["affinity" in pod["spec"] for pod in ours(stage, "Pod")] == [is_apart] * 8


def test_an_order_whose_pods_share_nodes_fills_the_old_ones_first_and_buys_nothing_twice():
    stage = unlisted()
    stage.put(node_pool())
    stage.add_nodes(node("old", gpus=3, labels={keys.NODE_POOL: "gpus", "team": "a"}))
    assert len(asked_for(stage, pods=19, gpus=1)) == 19
    pods = names(ours(stage, "Pod"))
    for name, own in (("old", pods[:3]), ("n1", pods[3:11]), ("n2", pods[11:])):
        assert names(ours(stage, "Pod")) == pods
        stage.add_nodes(*[of_pool(name)] * (name != "old"))
        for pod in own:
            stage.patch("Pod", pod, spec={"nodeName": name})
        stage.run(40)
    assert (stage.state("gang"), ours(stage, "Pod")) == ("Ready", [])


def test_seen_nodes_are_asked_for_also_after_a_restart_and_by_labels_that_karpenter_knows():
    stage = unlisted()
    stage.put(node_pool())
    come_and_go(stage, of_pool("n1"))
    stage.restart()
    specs = asked_for(stage)
    assert [gpus_of(spec) for spec in specs] == ["8"] * 2
    assert specs[0]["nodeSelector"] == {keys.NODE_POOL: "gpus", keys.INSTANCE_TYPE: "p5", "team": "a"}


def test_a_shape_has_what_daemons_leave_and_the_taints_that_all_its_nodes_keep():
    stage, own = unlisted(), taint("dedicated", "gpu")
    passing = taint("DeletionCandidateOfClusterAutoscaler", "1")
    stage.put(daemon("n1", template(2)))
    stage.put(builders.pod("dns", template(6), node="n2", namespace="kube-system"))
    come_and_go(
        stage, typed("n1", taints=[own, passing]), typed("n2", gpus=0, taints=[own, passing, taint("x")])
    )
    stage.reserve("gang", template(gpus=8, tolerations=[{"key": "dedicated", "operator": "Exists"}]))
    stage.run(20)
    (spec,) = (pod["spec"] for pod in ours(stage, "Pod"))
    assert (spec["containers"][0]["resources"]["requests"]["cpu"], gpus_of(spec)) == ("14", "8")
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["dedicated"]


def test_a_node_pools_limits_hold():
    for limits, pods in (({GPU: 15}, 0), ({GPU: 16}, 4), ({"nodes": 2}, 4)):
        stage = unlisted()
        stage.put(node_pool(limits=limits))
        assert len(asked_for(stage)) == pods


def test_a_shape_is_forgotten_after_a_month():
    stage = unlisted()
    come_and_go(stage, typed("n1"))
    assert len(ours(stage, "PodTemplate")) == 1
    stage.run(32 * DAY)
    stage.step()
    stage.run(2)
    assert ours(stage, "PodTemplate") == []


def switch(stage, **settings):
    stage.patch("PlacementPolicy", "default", spec={"provisioning": settings})
    stage.run(2)
    stage.restart()
    stage.run(2)


@pytest.mark.parametrize("pause", [{"method": "None"}, {"method": "AdmitUnpinned"}, {"shapes": [shape()]}])
def test_seen_shapes_outlast_a_time_in_which_no_policy_goes_by_them(pause):
    stage = unlisted()
    come_and_go(stage, typed("n1"))
    switch(stage, **pause)
    switch(stage, method=PODS, shapes=None)
    assert [gpus_of(spec) for spec in asked_for(stage)] == ["8"] * 2


def test_a_record_that_is_not_used_takes_in_no_nodes_and_goes_after_a_month():
    stage = unlisted()
    come_and_go(stage, typed("n1"))
    switch(stage, method="None")
    stage.add_nodes(typed("n2"))
    stage.run(32 * DAY)
    stage.step()
    stage.run(2)
    assert ours(stage) == []


def test_a_shape_is_not_asked_for_without_its_node_pool_but_is_remembered():
    stage = unlisted()
    stage.put(node_pool())
    come_and_go(stage, of_pool("n1"))
    stage.delete("NodePool", "gpus")
    stage.restart()
    assert asked_for(stage) == []
    assert "no NodePool and no node that has been seen would do" in stage.parkings("gang")[0]
    stage.put(node_pool())
    stage.reserve("next", template(gpus=4), 2)
    stage.run(20)
    assert {gpus_of(pod["spec"]) for pod in ours(stage, "Pod")} == {"8"}


def test_a_type_that_its_node_pool_now_excludes_is_not_asked_for():
    stage, narrowed = unlisted(), node_pool()
    stage.put(node_pool())
    come_and_go(stage, of_pool("n1"))
    rule = {"key": keys.INSTANCE_TYPE, "operator": "NotIn", "values": ["p5"]}
    narrowed["spec"]["template"]["spec"]["requirements"].append(rule)
    stage.put(narrowed)
    assert asked_for(stage)[0]["nodeSelector"] == {keys.NODE_POOL: "gpus", "team": "a"}


@pytest.mark.parametrize("key", ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"])
def test_a_node_that_is_being_drained_does_not_change_its_shape(key):
    stage = unlisted()
    stage.put(daemon("n1", template(2)))
    come_and_go(stage, typed("n1"))
    stage.delete("Pod", "agent-n1")
    come_and_go(stage, typed("n1", gpus=0, taints=[taint(key)]))
    spec = asked_for(stage)[0]
    assert (spec["containers"][0]["resources"]["requests"]["cpu"], gpus_of(spec)) == ("14", "8")


def test_many_shapes_without_gpus_do_not_crowd_out_one_that_has_them():
    stage = unlisted()
    others = (typed(f"c{n}", {keys.INSTANCE_TYPE: f"m{n}"}, gpus=0) for n in range(40))
    come_and_go(stage, *others, typed("g"))
    assert [gpus_of(spec) for spec in asked_for(stage)] == ["8"] * 2


@pytest.mark.parametrize("key", ["topology.kubernetes.io/region", SIZE])
@pytest.mark.parametrize(("is_seen", "pods"), [(True, 2), (False, 4)])
def test_a_flavor_may_select_a_label_that_the_node_pool_does_not_name(key, is_seen, pods):
    stage, seen = unlisted(), of_pool("n1")
    stage.put(node_pool())
    stage.put(builders.resource_flavor("flavor", nodeLabels={key: "x"}))
    seen["metadata"]["labels"][key] = "x"
    come_and_go(stage, *[seen] * is_seen)
    assert [spec["nodeSelector"][key] for spec in asked_for(stage)] == ["x"] * pods


@pytest.mark.parametrize(
    ("key", "operator", "value", "asked"),
    [(CAPACITY, "NotIn", "spot", "on-demand"), ("kubernetes.io/arch", "In", "arm64", "arm64")],
)
def test_a_node_for_one_pod_suits_its_node_affinity(key, operator, value, asked):
    stage = unlisted()
    stage.put(node_pool())
    stage.reserve("gang", template(gpus=8, affinity=requiring(key, operator, value)))
    stage.run(20)
    assert [pod["spec"]["nodeSelector"][key] for pod in ours(stage, "Pod")] == [asked]


MODEL = "cloud.google.com/gke-accelerator"


@pytest.mark.parametrize(
    "fields",
    [
        {"nodeSelector": {MODEL: "7"}},
        {"affinity": requiring(MODEL, "Gt", "5")},
        {"affinity": requiring(MODEL, "Exists")},
    ],
)
def test_a_pod_may_select_a_label_of_seen_nodes_that_no_flavor_does(fields):
    stage = unlisted()
    come_and_go(stage, typed("n1", {MODEL: "7"}))
    come_and_go(stage, typed("n2"))
    stage.restart()
    stage.reserve("gang", template(gpus=4, **fields), 4)
    stage.run(20)
    selectors = [pod["spec"]["nodeSelector"] for pod in ours(stage, "Pod")]
    assert selectors == [{keys.INSTANCE_TYPE: "p5", MODEL: "7"}] * 2


def test_the_record_stays_small_however_many_labels_the_nodes_have():
    stage, labels = unlisted(), {f"feature.example.com/{n:040}": "true" for n in range(300)} | {MODEL: "7"}
    come_and_go(stage, *(typed(f"n{n}", labels | {keys.INSTANCE_TYPE: f"m{n}"}) for n in range(40)))
    (record,) = (each["metadata"]["annotations"][keys.SHAPES] for each in ours(stage, "PodTemplate"))
    assert len(record) < 200_000 and record.count(MODEL) == 32


@pytest.mark.parametrize(
    "fields",
    [
        {"labels": {"app": "x"}, "topologySpreadConstraints": [builders.spread(keys.ZONE, {"app": "x"})]},
        {"annotations": {keys.REQUIRED_TOPOLOGY: keys.ZONE}},
    ],
)
@pytest.mark.parametrize("is_named", [False, True])
def test_a_node_for_one_pod_has_a_zone_if_the_pod_needs_one(fields, is_named):
    stage, zoned = unlisted(), node_pool()
    rule = {"key": keys.ZONE, "operator": "In", "values": ["a", "b"]}
    zoned["spec"]["template"]["spec"]["requirements"] += [rule] * is_named
    stage.put(zoned)
    stage.add_nodes(typed("system", gpus=0, zone="a"))
    stage.reserve("gang", template(gpus=8, **fields), 2)
    stage.run(20)
    zones = [pod["spec"]["nodeSelector"][keys.ZONE] for pod in ours(stage, "Pod")]
    assert len(zones) == 2 and set(zones) <= ({"a", "b"} if is_named else {"a"})


@pytest.mark.parametrize("needed", [{}, {"example.com/nic": 1}])
def test_no_resource_is_asked_for_that_no_gang_needs_and_the_autoscaler_may_not_know(needed):
    stage, seen, pods = unlisted(), typed("n1"), template(gpus=8)
    seen["status"]["allocatable"] |= {"example.com/nic": 4, "example.com/fuse": 20, "ephemeral-storage": "9G"}
    come_and_go(stage, seen)
    pods["spec"]["containers"][0]["resources"]["requests"] |= needed
    stage.reserve("gang", pods)
    stage.run(20)
    (pod,) = ours(stage, "Pod")
    assert pod["spec"]["containers"][0]["resources"]["requests"].keys() == {"cpu", "memory", GPU, *needed}


def test_an_order_goes_on_while_its_first_node_awaits_its_device_plugin():
    stage = unlisted(REQUEST)
    come_and_go(stage, typed("n1"))
    stage.reserve("gang", size=2)
    stage.run(20)
    stage.add_nodes(typed("n2", gpus=0))
    stage.run(120)
    assert len(stage.writes(REQUEST)) == 1 and "waiting for new nodes (2 x" in stage.check("gang")["message"]


def test_a_shape_loses_a_resource_that_its_nodes_have_lacked_for_an_hour():
    stage = unlisted()
    come_and_go(stage, typed("n1"))
    stage.add_nodes(typed("n2", gpus=0))
    stage.run(3700)
    assert asked_for(stage) == []


def test_after_a_restart_a_node_has_not_joined_until_it_has_the_resource_that_it_was_ordered_for():
    stage, nic = unlisted(REQUEST), {"example.com/nic": 1}
    come_and_go(stage, typed("n1", resources=nic))
    pods = template(gpus=8)
    pods["spec"]["containers"][0]["resources"]["requests"] |= nic
    stage.reserve("gang", pods)
    stage.run(20)
    stage.add_nodes(typed("n2"))
    stage.restart()
    stage.run(60)
    assert len(ours(stage, REQUEST)) == len(stage.writes(REQUEST)) == 1


def test_a_node_fills_an_order_although_it_is_also_of_a_shape_with_more_labels():
    stage = unlisted(REQUEST)
    come_and_go(stage, typed("n1", {MODEL: "7"}))
    for name, fields in (("easy", {}), ("picky", {"nodeSelector": {MODEL: "7"}})):
        stage.reserve(name, template(gpus=8, **fields))
        stage.run(20)
    first, _ = names(ours(stage, REQUEST))
    stage.put(builders.pod("intruder", template(gpus=8), node="n2"))
    stage.add_nodes(typed("n2", {MODEL: "7"}))
    stage.run(1)
    assert first not in names(ours(stage, REQUEST))


def test_no_node_is_ordered_into_a_rack_that_has_merely_been_seen():
    stage = unlisted()
    come_and_go(stage, typed("n1", rack="r1"))
    stage.reserve("gang", template(gpus=8, nodeSelector={builders.RACK: "r1"}))
    stage.run(20)
    assert ours(stage, "Pod") == []


@pytest.mark.parametrize("fields", [{"ports": [9100]}, {"affinity": requiring(SIZE, "NotIn", "small")}])
def test_nodes_that_turn_out_useless_are_bought_once_for_each_shape(fields):
    stage, bought = unlisted(), []
    stage.put(node_pool())
    stage.reserve("gang", template(gpus=8, **fields), 2)
    for _ in range(12):
        stage.run(15)
        for name in names(pod for pod in ours(stage, "Pod") if "nodeName" not in pod["spec"]):
            taken = {pod["spec"].get("nodeName") for pod in ours(stage, "Pod")}
            if taken >= set(bought):
                bought.append(f"n{len(bought)}")
                stage.add_nodes(of_pool(bought[-1]))
                stage.patch("Node", bought[-1], metadata={"labels": {SIZE: "small"}})
                stage.put(daemon(bought[-1], template("100m", ports=[9100])))
            stage.patch("Pod", name, spec={"nodeName": min(set(bought) - taken)})
    assert len(bought) == 4, "two for the NodePool's shape, and two for the one that was then seen"
    assert "the new nodes of shape" in stage.parkings("gang")[0]


def test_an_order_of_nodes_for_one_pod_outlasts_a_restart():
    stage = unlisted()
    stage.put(node_pool())
    asked_for(stage)
    before = names(ours(stage, "Pod"))
    stage.restart()
    stage.run(30)
    assert names(ours(stage, "Pod")) == before != []


def test_shapes_may_be_written_during_a_search():
    stage = unlisted()
    stage.put(node_pool())
    stage.reserve("gang")
    stage.run(5)
    stage.now += 6
    stage.step()
    assert stage.unsolved
    stage.patch("PlacementPolicy", "default", spec={"provisioning": {"shapes": [shape()]}})
    stage.run(20)
    assert [pod["spec"]["nodeSelector"] for pod in ours(stage, "Pod")] == [{"type": "gpu"}]


def test_shapes_that_are_written_win():
    stage = pool(REQUEST, shape("written"))
    come_and_go(stage, typed("n1"))
    stage.reserve("gang")
    stage.run(20)
    (only,) = ours(stage, "PodTemplate")
    assert only["template"]["spec"]["nodeSelector"] == {"type": "written"}


def test_the_next_shape_is_asked_for_once_karpenter_has_no_node_for_a_pod():
    stage = pool(PODS, shape("spot"), shape("dear", 3))
    stage.reserve("gang")
    stage.run(20)
    for component, kind in (("default-scheduler", "spot"), ("karpenter", "dear")):
        stage.put(event(ours(stage, "Pod")[0], component))
        stage.run(5)
        assert [pod["spec"]["nodeSelector"]["type"] for pod in ours(stage, "Pod")] == [kind]


def test_karpenters_refusal_of_one_shape_leaves_the_others_ordered():
    cpus = {"name": "cpu", "allocatable": {"cpu": 64}, "labels": {"type": "cpu"}, "maxNodes": 9}
    stage = pool(PODS, shape(), cpus)
    stage.reserve("gang")
    stage.reserve("cpus", template(60), 2)
    stage.run(20)
    *kept, refused = sorted(ours(stage, "Pod"), key=lambda pod: pod["spec"]["nodeSelector"]["type"])
    stage.put(event(refused, "karpenter"))
    stage.run(20)
    assert names(ours(stage, "Pod")) == names(kept) != []
    assert stage.check("cpus")["message"].endswith("waiting for new nodes (2 x cpu)")
