"""The other kinds that Kueue manages, with their real CRDs and Kueue's real Workloads.

No operator runs. The test creates the pods in its place, from the templates that Kueue has updated.
"""

from collections import Counter

import pytest

from e2e.kinds import assert_followed_plans, ray, ray_cluster_spec
from e2e.placing import gpu_nodes, name_of, node_of, per_node, planned
from e2e.submitting import labels
from muster.api import keys
from muster.model.kinds import templates_of
from tests.builders import IMAGE, Role, deployment, job, namespaced_object, pod, template

pytestmark = pytest.mark.usefixtures("all_kinds")

RANK = "training.kubeflow.org/replica-index"
WORKER = template(gpus=4)
WORKERS = 4
RAY = ray_cluster_spec(template(), Role("worker", WORKER, 2, replicas=2))


def kubeflow(kind, field, first, version="v1"):
    roles = {"Worker": {"replicas": WORKERS, "template": WORKER}}
    roles |= {first: {"replicas": 1, "template": template()}} if first else {}
    return namespaced_object(f"kubeflow.org/{version}", kind, "train", {"spec": {field: roles}})


def submit(world, obj):
    """Create an object that names no queue, and return it once Kueue has written the plan into it."""
    world.add_nodes(*gpu_nodes("n1", "n2", "n3"))
    made = world.create(obj)
    assert labels(made)[keys.KUEUE_QUEUE] == world.queue

    def updated():
        current = world.get(made["kind"], name_of(made))
        return current if keys.PLAN_LABEL in str(current["spec"]) else None

    updated = world.wait(updated, "Kueue to start it")
    (workload,) = world.list("Workload")
    roles = [(each.name, each.count) for each in templates_of(obj)]
    assert [(each["name"], each["count"]) for each in workload["spec"]["podSets"]] == roles
    return updated


def owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"name": name_of(owner)}
    return {"ownerReferences": [reference | {"uid": owner["metadata"]["uid"], "controller": True}]}


def create_pods(world, owner, role, pod_template, count):
    """Last rank first, so that a pod which merely took the next free slot would be on the wrong node."""
    pod_template = {"metadata": {}} | pod_template
    for rank in reversed(range(count)):
        world.create(pod(f"{role}-{rank}", pod_template, labels={RANK: str(rank)}, **owned_by(owner)))


def assert_runs_packed(world, count):
    pods = world.wait_running(None, count)
    assert_followed_plans(world, pods)
    assert len(per_node(pods)) == 2
    return pods


@pytest.mark.parametrize(
    "obj",
    [
        kubeflow("PyTorchJob", "pytorchReplicaSpecs", "Master"),
        kubeflow("TFJob", "tfReplicaSpecs", "PS"),
        kubeflow("XGBoostJob", "xgbReplicaSpecs", "Master"),
        kubeflow("PaddleJob", "paddleReplicaSpecs", "Master"),
        kubeflow("JAXJob", "jaxReplicaSpecs", None),
        kubeflow("MPIJob", "mpiReplicaSpecs", "Launcher", "v2beta1"),
    ],
    ids=lambda obj: obj["kind"],
)
def test_each_pod_of_a_kubeflow_job_takes_the_slot_of_its_rank(world, obj):
    started = submit(world, obj)
    (field,) = obj["spec"]
    roles = started["spec"][field]
    for role, spec in roles.items():
        create_pods(world, started, role.lower(), spec["template"], spec["replicas"])
    assert_runs_packed(world, sum(spec["replicas"] for spec in roles.values()))
    (placement,) = world.list("Placement")
    workers = [node_of(world.get("Pod", f"worker-{rank}")) for rank in range(WORKERS)]
    assert workers == placement["spec"]["podSets"][-1]["nodes"]


def create_ray_pods(world, owner, spec):
    create_pods(world, owner, "head", spec["headGroupSpec"]["template"], 1)
    create_pods(world, owner, "worker", spec["workerGroupSpecs"][0]["template"], WORKERS)


def test_a_ray_job_keeps_room_for_its_submitter(world):
    spec = {"entrypoint": "python train.py", "shutdownAfterJobFinishes": True, "rayClusterSpec": RAY}
    started = submit(world, ray("RayJob", "train", spec))
    create_ray_pods(world, started, started["spec"]["rayClusterSpec"])
    world.wait_running(None, WORKERS + 1)
    create_pods(world, started, "submitter", started["spec"]["submitterPodTemplate"], 1)
    assert_runs_packed(world, WORKERS + 2)


def test_a_ray_service(world):
    started = submit(world, ray("RayService", "serve", {"rayClusterConfig": RAY}))
    create_ray_pods(world, started, started["spec"]["rayClusterConfig"])
    pods = world.wait_running(None, WORKERS + 1)
    assert_followed_plans(world, pods)
    assert {labels(each)[keys.CLASS_LABEL] for each in pods} == {"service"}


def test_the_job_in_an_app_wrapper_follows_the_wrapper_s_plan(world):
    inner = job("inner", WORKER, WORKERS, namespace=world.namespace)
    body = {"spec": {"components": [{"template": inner}]}}
    started = submit(world, namespaced_object("workload.codeflare.dev/v1beta2", "AppWrapper", "wrap", body))
    (update,) = started["spec"]["components"][0]["podSetInfos"]
    inner["metadata"] |= owned_by(started)
    inner["spec"]["template"]["metadata"] = {key: update[key] for key in ("labels", "annotations")}
    inner["spec"]["template"]["spec"]["nodeSelector"] = update["nodeSelector"]
    world.create(inner)
    assert_runs_packed(world, WORKERS)
    assert len(world.list("Workload")) == 1


def test_a_spark_application_is_planned_with_its_memory_overhead(world):
    """A node has room for three heaps, which is all that Kueue counts, but for two executors."""
    spec = {"type": "Scala", "mode": "cluster", "sparkVersion": "4.0.0", "image": IMAGE}
    spec |= {"mainApplicationFile": "local:///app.jar", "driver": {"cores": 1, "memory": "1g"}}
    spec |= {"executor": {"instances": WORKERS, "cores": 1, "memory": "20g"}}
    application = namespaced_object("sparkoperator.k8s.io/v1beta2", "SparkApplication", "etl", {"spec": spec})
    started = submit(world, application)
    (placement,) = world.list("Placement")
    assert sorted(Counter(placement["spec"]["podSets"][1]["nodes"]).values()) == [2, 2]
    for role, memory, count, total in (("driver", "1408Mi", 1, 1), ("executor", "22Gi", WORKERS, 5)):
        fields = started["spec"][role]
        pod_template = template(1, memory, nodeSelector=fields["nodeSelector"])
        pod_template["metadata"] = {key: fields[key] for key in ("labels", "annotations")}
        create_pods(world, started, role, pod_template, count)
        world.wait_running(None, total)
    assert_runs_packed(world, WORKERS + 1)


def test_a_stateful_set_that_requires_a_topology_is_placed_whole(world):
    """Its controller is Kubernetes' own, so that one does run."""
    world.add_nodes(*gpu_nodes("n1", "n2", "n3", zone="z"))
    in_a_zone = template(gpus=4, annotations={keys.REQUIRED_TOPOLOGY: keys.ZONE})
    store = world.create(deployment("store", in_a_zone, WORKERS) | {"kind": "StatefulSet"})
    pods = world.wait_running(store, WORKERS)
    assert_followed_plans(world, pods)
    assert [node_of(each) for each in pods] == planned(world, store)
