"""SparkApplications under the real Spark operator. Its spark-submit makes the driver pod.

That pod is KWOK's, so the test runs its program here. Spark's own code then makes the executor pods.
"""

from contextlib import contextmanager
from itertools import count
from signal import SIGKILL, SIGTERM

import pytest

from e2e.cluster.kubeflow import spark_chart, spark_operator
from e2e.cluster.processes import Processes
from e2e.cluster.spark import SPARK_VERSION
from e2e.kinds import assert_followed_plans, assert_in_their_slots
from e2e.operating import (
    PATIENCE,
    add_rack,
    assert_doctor_checks,
    lose,
    submit_urgent,
    uids,
    wait_preempted,
    wait_running_without,
)
from e2e.placing import evictions, node_of, per_node, wait_metric, wait_warning, wait_workload
from e2e.spark_submit import Application
from e2e.submitting import labels
from muster.api import keys
from muster.model.quantity import parse_quantity
from tests.builders import GPU, IMAGE, RACK, namespaced_object

pytestmark = pytest.mark.compat

IDLE = """
import signal, pyspark
context = pyspark.SparkContext()
print("context is up", flush=True)
signal.pause()
"""


@pytest.fixture(scope="module", autouse=True)
def operator(all_kinds, cluster):
    with spark_operator(cluster[0]):
        yield


@pytest.fixture
def submit(world, tmp_path):
    """Creates a PySpark application that names no queue. Each of its two executors takes a node's GPUs."""

    def create(annotations=None, **spec):
        program = tmp_path / "idle.py"
        program.write_text(IDLE)
        notes = {"annotations": annotations} if annotations else {}
        spec |= {"type": "Python", "mode": "cluster", "sparkVersion": SPARK_VERSION, "image": IMAGE}
        spec |= {
            "mainApplicationFile": f"local://{program}",
            "driver": {"cores": 1, "memory": "512m"} | notes,
        }
        gpus = {"name": GPU, "quantity": 8}
        spec |= {"executor": {"instances": 2, "cores": 2, "memory": "4g", "gpu": gpus} | notes}
        # No executor's program runs, so none registers.
        body = {"spec": spec | {"sparkConf": {"spark.scheduler.minRegisteredResourcesRatio": "0"}}}
        made = world.create(
            namespaced_object("sparkoperator.k8s.io/v1beta2", "SparkApplication", "etl", body)
        )
        assert labels(made)[keys.KUEUE_QUEUE] == world.queue
        return made

    return create


@pytest.fixture
def driving(world, tmp_path):
    """Runs the program of the driver pod, and gives all pods once they run.

    With `until`, the test has that pod deleted. Its executors outlive it, as the application owns them too.
    After SIGTERM the driver deletes them. After SIGKILL they fail, as they do without a driver, and stay.
    """
    numbers = count()

    @contextmanager
    def run(owner, until=None):
        with Processes(tmp_path / f"run-{next(numbers)}") as processes:
            application = Application(world, processes, "etl", {})
            application.wait_running("driver", 1)
            # spark-submit makes the pod's ConfigMaps after the pod.
            world.wait(lambda: state(world) == "RUNNING", "spark-submit to end", PATIENCE)
            application.run_driver()
            pods = world.wait_running(owner, 3, PATIENCE)
            world.wait(lambda: "context is up" in application.output(), "the program to start", PATIENCE)
            yield pods
            if until:
                driver = uids([driver_of(pods)])
                world.wait(lambda: not driver & uids(world.pods(owner)), "the driver pod to go", PATIENCE)
                processes.signal("etl-driver", until)
                if until == SIGKILL:
                    world.finish(*application.pods("executor"), exit_code=1)
                world.wait(lambda: all(map(has_failed, application.pods("executor"))), "executors to end")

    return run


def state(world):
    return world.get("SparkApplication", "etl")["status"]["applicationState"]["state"]


def has_failed(pod):
    return pod["status"]["phase"] == "Failed"


def driver_of(pods):
    return next(pod for pod in pods if labels(pod)["spark-role"] == "driver")


def test_an_application_runs_as_planned_on_the_quota_that_it_asks_for_and_finishes(world, submit, driving):
    add_rack(world, "a", 3)
    owner = submit()
    with driving(owner) as pods:
        assert_followed_plans(world, pods)
        wait_metric(world, "muster_booked_slots", 0)
        [workload] = world.list("Workload")
        for assigned in workload["status"]["admission"]["podSetAssignments"]:
            own = [pod for pod in pods if labels(pod)["spark-role"] == assigned["name"]]
            requests = own[0]["spec"]["containers"][0]["resources"]["requests"]
            assert {name: parse_quantity(amount) for name, amount in assigned["resourceUsage"].items()} == {
                name: len(own) * parse_quantity(amount) for name, amount in requests.items()
            }
    world.finish(*pods)
    wait_workload(world, owner, "Finished")
    assert state(world) == "COMPLETED"


def test_a_preempted_application_stops_whole_and_returns_with_a_new_plan(world, submit, driving):
    add_rack(world, "a", 2)
    owner = submit()
    with driving(owner, until=SIGTERM) as before:
        urgent = submit_urgent(world)
    world.finish(*wait_preempted(world, owner, urgent))
    with driving(owner) as after:
        assert_in_their_slots(world, after)
        assert labels(after[0])[keys.PLAN_LABEL] != labels(before[0])[keys.PLAN_LABEL]
        wait_metric(world, "muster_booked_slots", 0)


def test_a_lost_executor_is_replaced_in_its_rack_and_a_lost_driver_starts_again(world, submit, driving):
    add_rack(world, "a", 4)
    owner = submit(restartPolicy={"type": "OnFailure", "onFailureRetries": 1, "onFailureRetryInterval": 1})
    with driving(owner, until=SIGKILL) as before:
        add_rack(world, "b", 1)
        lost = min(per_node(before).keys() - {node_of(driver_of(before))})
        lose(world, lost, "drained")
        after = wait_running_without(world, owner, 3, lost)
        assert_followed_plans(world, after)
        assert len(uids(before) & uids(after)) == 2 and "b0" not in per_node(after)
        lose(world, node_of(driver_of(after)), "drained")
    with driving(owner) as again:
        assert_followed_plans(world, again)
        assert set(per_node(again)) == {"a0", "a1", "a2", "a3"} - {lost, node_of(driver_of(after))}


def test_without_room_in_its_required_rack_it_is_requeued_whole_into_another(world, submit, driving):
    world.set_policy(repairTimeoutSeconds=2, waiting={"retryBaseSeconds": 1})
    add_rack(world, "a", 2)
    owner = submit({keys.GANG_REQUIRED_TOPOLOGY: RACK})
    with driving(owner, until=SIGTERM) as before:
        add_rack(world, "b", 2)
        lose(world, min(per_node(before).keys() - {node_of(driver_of(before))}), "drained")
        wait_warning(world, owner, "Requeued")
    with driving(owner) as after:
        assert_in_their_slots(world, after)
        assert set(per_node(after)) == {"b0", "b1"} and evictions(world, owner) == 1


def test_the_doctor_accepts_the_released_deployment_and_no_older_image(world):
    assert_doctor_checks(world, spark_chart())
