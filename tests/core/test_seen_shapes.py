"""Policies that list no shapes, and what Karpenter says of an order."""

from muster.api import keys
from tests import builders
from tests.builders import GPU, node, taint, template
from tests.core.stage import Stage
from tests.core.supply import PODS, REQUEST, event, names, node_pool, ours, pool, shape

DAY = 86_400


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


def gpus_of(spec):
    return spec["containers"][0]["resources"]["requests"][GPU]


def test_a_node_pool_whose_nodes_are_unknown_is_asked_for_a_node_for_each_pod():
    stage = unlisted()
    stage.put(node_pool())
    specs = asked_for(stage)
    assert [gpus_of(spec) for spec in specs] == ["4"] * 4
    assert specs[0]["nodeSelector"] == {keys.NODE_POOL: "gpus", "team": "a"}


def test_seen_nodes_are_asked_for_also_after_a_restart_and_by_labels_that_karpenter_knows():
    stage = unlisted()
    stage.put(node_pool())
    come_and_go(stage, of_pool("n1"))
    stage.restart()
    specs = asked_for(stage)
    assert [gpus_of(spec) for spec in specs] == ["8"] * 2
    assert specs[0]["nodeSelector"] == {keys.NODE_POOL: "gpus", keys.INSTANCE_TYPE: "p5", "team": "a"}


def test_a_shape_has_what_system_pods_leave_and_the_taints_that_all_its_nodes_keep():
    stage, own = unlisted(), taint("dedicated", "gpu")
    passing = taint("ToBeDeletedByClusterAutoscaler", "1")
    stage.put(builders.pod("agent", template(2), node="n1", namespace="kube-system"))
    come_and_go(
        stage, typed("n1", taints=[own, passing]), typed("n2", gpus=0, taints=[own, passing, taint("x")])
    )
    stage.reserve("gang", template(gpus=8, tolerations=[{"key": "dedicated", "operator": "Exists"}]))
    stage.run(20)
    (spec,) = (pod["spec"] for pod in ours(stage, "Pod"))
    assert (spec["containers"][0]["resources"]["requests"]["cpu"], gpus_of(spec)) == ("14", "8")
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["dedicated"]


def test_a_node_pools_limits_hold():
    for limit, pods in ((15, 0), (16, 4)):
        stage = unlisted()
        stage.put(node_pool(limits={GPU: limit}))
        assert len(asked_for(stage)) == pods


def test_a_shape_is_forgotten_with_its_node_pool_and_after_a_month():
    for change in (lambda stage: stage.delete("NodePool", "gpus"), lambda stage: stage.run(32 * DAY)):
        stage = unlisted()
        stage.put(node_pool())
        come_and_go(stage, of_pool("n1"))
        assert len(ours(stage, "PodTemplate")) == 1
        change(stage)
        stage.step()
        stage.run(2)
        assert ours(stage, "PodTemplate") == []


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
