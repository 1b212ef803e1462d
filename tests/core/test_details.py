"""A Workload is planned with the object that says more of its pods."""

import pytest

from muster.api import keys
from tests import builders
from tests.builders import HOSTNAME, ZONE, Role, affinity, affinity_term, jobset, node, template, workload
from tests.core.stage import Stage


def test_a_train_job_waits_for_its_jobset():
    stage = Stage("n1")
    stage.reserve("train", owner="TrainJob")
    stage.run(1)
    assert stage.state("train") == "Pending"
    stage.put(jobset("train"))
    stage.run(1)
    assert stage.state("train") == "Ready"


def test_it_does_not_wait_for_ever():
    stage = Stage("n1")
    stage.reserve("train", owner="TrainJob")
    stage.run(6)
    assert stage.state("train") == "Ready"


def plan_application(stage, spec, *roles):
    """`roles` are those of Kueue's Workload."""
    api = "sparkoperator.k8s.io/v1beta2"
    owner = {"apiVersion": api, "kind": "SparkApplication", "name": "app", "uid": "app"}
    stage.put(builders.namespaced_object(api, "SparkApplication", "app", {"spec": spec}))
    stage.put(workload("app", *roles, flavor="flavor", ownerReferences=[owner]))
    stage.reserve_again("app")
    stage.run()
    assert stage.state("app") == "Ready"


@pytest.mark.parametrize(
    "spec",
    [
        {"nodeSelector": {HOSTNAME: "n2"}},
        {"sparkConf": {f"spark.kubernetes.node.selector.{HOSTNAME}": "n2"}},
        {"sparkConf": {f"spark.kubernetes.driver.node.selector.{HOSTNAME}": "n2"}},
    ],
)
def test_a_spark_applications_own_node_selector_binds_its_plan(spec):
    stage = Stage("n1", "n2")
    plan_application(stage, spec, Role("driver", template()))
    assert stage.nodes("app") == ["n2"]


def test_a_spark_application_gets_no_node_selector_that_its_operator_would_put_back():
    stage, roles = Stage("n1", "n2"), (Role("driver", template()), Role("executor", template(), 2))
    plan_application(stage, {"executor": {"instances": 2}}, *roles)
    updates = stage.check("app")["podSetUpdates"]
    assert [("nodeSelector" in each, each["labels"][keys.PIN_LABEL]) for each in updates] == [
        (False, "true")
    ] * 2


@pytest.mark.parametrize("labels", [{"spark-role": "executor"}, {"sparkoperator.k8s.io/app-name": "app"}])
def test_executors_may_keep_together_by_a_label_that_kueues_template_lacks(labels):
    stage = Stage(*(node(name, gpus=8, zone=name[0]) for name in ("a1", "b1", "b2")))
    together = {"affinity": affinity(near=[affinity_term(ZONE, labels)])}
    plan_application(stage, {"executor": together}, Role("executor", template(gpus=8, **together), 2))
    assert sorted(stage.nodes("app")) == ["b1", "b2"]


@pytest.mark.parametrize(
    "rules",
    [
        {"affinity": affinity(apart=[affinity_term(HOSTNAME, {"spark-role": "executor"})])},
        {"topologySpreadConstraints": [builders.spread(HOSTNAME, {"spark-role": "executor"})]},
    ],
)
def test_the_rules_in_a_roles_template_bind_its_plan(rules):
    stage = Stage("n1", "n2")
    plan_application(stage, {"executor": {"template": {"spec": rules}}}, Role("executor", template(), 2))
    assert sorted(stage.nodes("app")) == ["n1", "n2"]
