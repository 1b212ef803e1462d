"""A Workload is planned with the object that says more of its pods."""

from muster.api import keys
from tests.builders import HOSTNAME, Role, jobset, namespaced_object, template, workload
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


def test_a_spark_applications_own_node_selector_binds_its_plan():
    stage, api = Stage("n1", "n2"), "sparkoperator.k8s.io/v1beta2"
    owner = {"apiVersion": api, "kind": "SparkApplication", "name": "app", "uid": "app"}
    spec = {"nodeSelector": {HOSTNAME: "n2"}, "driver": {"cores": 1}, "executor": {"instances": 1}}
    stage.put(namespaced_object(api, "SparkApplication", "app", {"spec": spec}))
    stage.put(workload("app", Role("driver", template()), flavor="flavor", ownerReferences=[owner]))
    stage.reserve_again("app")
    stage.run()
    assert stage.nodes("app") == ["n2"]


def test_a_spark_application_gets_no_node_selector_that_its_operator_would_put_back():
    stage, api = Stage("n1", "n2"), "sparkoperator.k8s.io/v1beta2"
    owner = {"apiVersion": api, "kind": "SparkApplication", "name": "app", "uid": "app"}
    stage.put(namespaced_object(api, "SparkApplication", "app", {"spec": {"executor": {"instances": 2}}}))
    roles = Role("driver", template()), Role("executor", template(), 2)
    stage.put(workload("app", *roles, flavor="flavor", ownerReferences=[owner]))
    stage.reserve_again("app")
    stage.run()
    updates = stage.check("app")["podSetUpdates"]
    assert [("nodeSelector" in each, each["labels"][keys.PIN_LABEL]) for each in updates] == [
        (False, "true")
    ] * 2
