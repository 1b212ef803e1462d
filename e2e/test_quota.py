"""Nothing runs outside quota in an opted-in namespace, whatever makes the pods and whatever is down."""

import time
from contextlib import ExitStack, suppress

import pytest

from e2e.cluster.api import ApiError, has_condition, manifest
from e2e.cluster.objects import is_running
from e2e.cluster.operators import KUBERAY, LEADER_WORKER_SET, TRAINER, running
from e2e.cluster.steps import WaitTimeout
from e2e.cluster.world import QUOTA
from e2e.kinds import leader_worker_set, ray, ray_cluster_spec, train_job
from e2e.placing import gpu_nodes, name_of, per_node
from e2e.submitting import await_rule, kubectl, labels
from e2e.test_kinds import kubeflow, owned_by
from muster.api import keys
from muster.cache.checks import timestamp
from muster.classify.kueue import INTEGRATIONS
from muster.classify.subject import short
from tests.builders import IMAGE, RACK, Role, deployment, job, jobset, local_queue, node, pod, template
from tests.classify.manifests import app_wrapper, custom, spark, stateful_set
from tests.grouped import driver, member

GPU_NAME = "nvidia.com/gpu"
GPU = template(gpus=1)
RAY = ray_cluster_spec(GPU, Role("worker", GPU, 1))
REPLICATED = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")
CLOSED = r"opted-in\.muster\.dev"


@pytest.fixture(scope="module")
def operators(all_kinds, cluster):
    with ExitStack() as stack:
        for operator in (LEADER_WORKER_SET, KUBERAY, TRAINER):
            stack.enter_context(running(cluster[0], operator))
        yield


def replicated(kind, name, replicas=1):
    made = deployment(name, GPU, replicas) | {"kind": kind}
    if kind == "ReplicationController":
        made |= {
            "apiVersion": "v1",
            "spec": made["spec"] | {"selector": made["spec"]["selector"]["matchLabels"]},
        }
    return made


def with_gpu(obj):
    obj["spec"]["containers"] = GPU["spec"]["containers"]
    return obj


def every_kind(world):
    """One object of each, with the number of Workloads that it comes to have."""
    pods = {"template": {"spec": {"containers": [{"name": "node", "image": IMAGE}]}}}
    step = {"metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}, "spec": pods}
    runtime = {
        "mlPolicy": {"numNodes": 1},
        "template": {"spec": {"replicatedJobs": [{"name": "node", "template": step}]}},
    }
    world.apply(custom("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", runtime, "runtime"))
    unknown = world.apply(manifest("v1", "ConfigMap", "a-controller-that-nobody-knows"))
    application = {"type": "Scala", "sparkVersion": "4.0.0", "mainApplicationFile": "local:///app.jar"}
    cron = {
        "schedule": "* * * * *",
        "concurrencyPolicy": "Forbid",
        "jobTemplate": {"spec": job("j", GPU)["spec"]},
    }
    return [
        (pod("bare", GPU), 1),
        (pod("unknown", GPU, labels={keys.KUEUE_PODSET: "main"}, **owned_by(unknown)), 1),
        (with_gpu(member("grouped", minimum=1)), 1),
        (with_gpu(driver("app", annotations={keys.EXECUTOR_REQUESTS: "memory=4g"})), 1),
        *((replicated(kind, kind.lower()), 1) for kind in REPLICATED),
        (job("job", GPU), 1),
        (custom("batch/v1", "CronJob", cron, "cron"), 1),
        (jobset("set", Role("a", GPU)), 1),
        (leader_worker_set("lws", GPU, 2, replicas=2), 2),
        (train_job("train", {"name": "runtime", "kind": "TrainingRuntime"}, 1, 1), 1),
        (ray("RayCluster", "cluster", RAY), 1),
        (ray("RayService", "serve", {"rayClusterConfig": RAY}), 1),
        (
            ray(
                "RayJob",
                "ends",
                {"entrypoint": "run", "shutdownAfterJobFinishes": True, "rayClusterSpec": RAY},
            ),
            1,
        ),
        (ray("RayJob", "stays", {"entrypoint": "run", "rayClusterSpec": RAY}), 2),
        (ray("RayCluster", "grows", RAY | {"enableInTreeAutoscaling": True}), 2),
        (kubeflow("PyTorchJob", "pytorchReplicaSpecs", "Master"), 1),
        (kubeflow("TFJob", "tfReplicaSpecs", "PS"), 1),
        (kubeflow("XGBoostJob", "xgbReplicaSpecs", "Master"), 1),
        (kubeflow("PaddleJob", "paddleReplicaSpecs", "Master"), 1),
        (kubeflow("JAXJob", "jaxReplicaSpecs", None), 1),
        (kubeflow("MPIJob", "mpiReplicaSpecs", "Launcher", "v2beta1"), 1),
        (spark({"gpu": {"name": GPU_NAME, "quantity": 1}}, image=IMAGE, **application), 1),
        (app_wrapper(job("inner", GPU, namespace=world.namespace)), 1),
    ]


def bound(world):
    return sorted(name_of(each) for each in world.pods() if each["spec"].get("nodeName"))


def wait_for_quota(world, count):
    def refused():
        """Kueue tries only one of several Workloads that are alike."""
        waiting = [each for each in world.list("Workload") if not has_condition(each, "QuotaReserved")]
        status = world.get("ClusterQueue", world.name)["status"]
        has_tried = any(has_condition(each, "QuotaReserved", "False") for each in waiting)
        return has_tried and len(waiting) == status["pendingWorkloads"] == count

    world.wait(refused, f"{count} Workloads to wait for quota", 120)


def test_no_kind_gets_a_gpu_under_a_quota_of_0_with_the_webhook_up_or_down(operators, world):
    world.set_quota(QUOTA | {GPU_NAME: 0})
    world.add_nodes(node("n1", cpu=256, gpus=256))
    kinds = every_kind(world)
    assert {obj["kind"] for obj, _ in kinds} >= set(map(short, INTEGRATIONS))
    idle = [world.create(replicated(kind, f"idle-{kind.lower()}", 0)) for kind in REPLICATED]
    world.create(job("paused", GPU, spec={"suspend": True}))

    world.kill("webhooks")
    for obj, _ in kinds:
        if obj["kind"] not in ("ReplicaSet", "ReplicationController"):  # these are judged by their pods
            with pytest.raises(ApiError, match=CLOSED):
                world.create(obj)
    with pytest.raises(ApiError, match=CLOSED):
        world.patch("Job", "paused", {"spec": {"suspend": False}})
    for obj in idle:
        world.patch(obj["kind"], name_of(obj), {"spec": {"replicas": 1}})

    def refused_kinds():
        return {
            e["involvedObject"]["name"][:15] for e in world.list("Event") if "opted-in.muster" in e["message"]
        }

    world.wait(lambda: len(refused_kinds()) == len(idle), "each controller's pod to be refused")
    assert not world.pods()

    world.start("webhooks")
    for obj, _ in kinds:
        world.create(obj)
    world.patch("CronJob", "cron", {"status": {"lastScheduleTime": timestamp(time.time() - 120)}}, "status")
    assert keys.KUEUE_QUEUE not in labels(world.get("Job", "paused"))
    assert world.patch("Job", "paused", {"spec": {"suspend": False}})["spec"]["suspend"]
    assert world.patch("Job", "job", {"spec": {"suspend": False}})["spec"]["suspend"]
    for obj in idle:  # or its controller would wait out its back-off
        world.patch(obj["kind"], name_of(obj), {"metadata": {"annotations": {"again": "now"}}})
    wait_for_quota(world, sum(count for _, count in kinds) + len(idle) + 1)
    agent = replicated("DaemonSet", "agent")
    del agent["spec"]["replicas"]
    # In a rollout, Kueue by itself would let the old pods go.
    changed = {"workerTemplate": {"metadata": {"labels": {"version": "2"}}}}
    world.patch("LeaderWorkerSet", "lws", {"spec": {"leaderWorkerTemplate": changed}})

    def is_rolling():
        status = world.get("StatefulSet", "lws")["status"]
        return status["updateRevision"] != status["currentRevision"] and status.get("updatedReplicas")

    world.wait(is_rolling, "the rollout to replace a pod")
    (exempt,) = world.wait_running(world.create(agent), 1)
    assert bound(world) == [name_of(exempt)]

    # The quota was all that held them.
    world.set_quota(QUOTA)

    def left_waiting():
        pods = [each for each in world.pods() if not each["spec"].get("nodeName")]
        return sorted(
            map(name_of, pods + [w for w in world.list("Workload") if not has_condition(w, "Admitted")])
        )

    with suppress(WaitTimeout):
        world.wait(lambda: not left_waiting(), "all that waited to start")
    assert not left_waiting()
    world.wait_running(world.get("Job", "paused"), 1)


def test_running_work_is_scaled_down_and_deleted_while_the_webhook_is_down(world):
    world.add_nodes(node("n1"))
    web, store = world.create(deployment("web", replicas=2)), world.create(stateful_set("store"))
    others = [world.create(obj) for obj in (job("job"), pod("bare"), member("grouped", minimum=1))]
    world.wait_running(None, 7)
    outside = f"{world.name}-out"
    world.add_namespace(outside, enabled=False)
    world.kill("webhooks")

    kubectl(world, "scale", "statefulset/store", "--replicas=1", f"--namespace={world.namespace}")
    world.patch("Deployment", "web", {"spec": {"replicas": 1}})
    with pytest.raises(ApiError, match=CLOSED):  # its new pods would be refused
        world.patch("StatefulSet", "store", {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})
    for obj in others:
        world.delete(obj["kind"], name_of(obj))
    world.wait(
        lambda: len(world.pods()) == len(world.list("Workload")) == 2, "one replica of each to be left"
    )
    assert all(is_running(each) for owner in (web, store) for each in world.pods(owner))
    world.wait_running(world.create(deployment("elsewhere", namespace=outside)), 1)


def test_a_stateful_set_is_counted_and_scales_in_every_way(world):
    world.set_quota(QUOTA | {GPU_NAME: 4})
    world.add_nodes(*gpu_nodes("n1", "n2"))
    world.apply(local_queue("default", world.name))  # so that Kueue would take it whole
    world.wait_condition("LocalQueue", "default", "Active")
    store = stateful_set("store", GPU)
    kubectl(world, "apply", manifest=store)
    stored = world.get("StatefulSet", "store")
    first = {each["metadata"]["uid"] for each in world.wait_running(stored, 2)}
    assert len(per_node(world.pods())) == 2

    def assert_counted(count):
        assert first <= {each["metadata"]["uid"] for each in world.wait_running(stored, count)}
        world.wait(lambda: sum(has_condition(w, "Admitted") for w in world.list("Workload")) == count)

    kubectl(world, "scale", "statefulset/store", "--replicas=3", f"--namespace={world.namespace}")
    assert_counted(3)
    world.patch("StatefulSet", "store", {"spec": {"replicas": 5}})
    wait_for_quota(world, 1)
    assert_counted(4)
    kubectl(world, "replace", manifest=store)
    assert_counted(2)
    target = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "store"}
    limits = {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 3}
    world.create(custom("autoscaling/v2", "HorizontalPodAutoscaler", limits))
    assert_counted(3)
    assert {each["spec"]["queueName"] for each in world.list("Workload")} == {world.queue}


def test_a_change_that_kueue_would_not_follow_is_refused_or_undone(world):
    world.add_nodes(node("n1", zone="z", block="b", rack="r"))
    gang = world.create(stateful_set("gang", template(annotations={keys.REQUIRED_TOPOLOGY: RACK})))
    world.wait_running(gang, 2)
    world.wait_running(world.create(pod("bare", template(cpu=1))), 1)

    def scale(replicas):
        return kubectl(
            world, "scale", "sts/gang", f"--replicas={replicas}", f"-n={world.namespace}", check=False
        )

    assert "2 replicas or none" in scale(3).stderr
    larger = '{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"2"}}}]}}'
    resize = ("patch", "pod/bare", "--subresource=resize", f"--patch={larger}", f"-n={world.namespace}")
    assert "its quota does not cover more cpu" in kubectl(world, *resize, check=False).stderr
    for waiting in (pod("large", template(cpu="2P")), member("lonely")):
        gates = world.create(waiting)["spec"]["schedulingGates"]
        ungated = world.patch("Pod", name_of(waiting), {"spec": {"schedulingGates": None}})
        assert ungated["spec"]["schedulingGates"] == gates
    world.wait_running(None, 3)
    assert scale(0).returncode == 0
    world.wait_running(None, 1)
    assert "2 replicas or none" in scale(3).stderr


def test_what_a_running_job_launches_is_counted_too(world):
    world.set_quota(QUOTA | {GPU_NAME: 0})
    world.add_nodes(*gpu_nodes("n1"))
    launcher = world.create(job("launcher"))
    (parent,) = world.wait_running(launcher, 1)

    for obj in (job("job", GPU, **owned_by(launcher)), deployment("web", GPU, **owned_by(launcher))):
        world.create(obj)
    world.create(pod("worker", GPU, **owned_by(parent)))

    wait_for_quota(world, 3)
    assert bound(world) == [name_of(parent)]


def test_what_cannot_be_counted_is_refused_unless_a_rule_exempts_it(world):
    most = world.api.get("CustomResourceDefinition", "workloads.kueue.x-k8s.io")["spec"]["versions"][0]
    most = most["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["podSets"]["maxItems"]
    many = jobset("many", *(Role(f"r{i}", template()) for i in range(most + 1)))
    cases = [
        (many, f"and this Kueue takes {most}"),
        (pod("bound", node="n1"), "use a nodeSelector"),
        (member("volcano", schedulerName="volcano"), "redirectSchedulers"),
        (pod("kai", annotations={"pod-group-name": "g"}), "declare the group with muster.dev/group"),
    ]
    for obj, remedy in cases:
        with pytest.raises(ApiError, match=f"Muster: it cannot be queued: .*{remedy}"):
            world.create(obj, dry_run=True)

    by_size = {"name": "gpus", "match": {"gpu": True}, "set": {"localQueue": world.queue}}
    world.set_rules(by_size, {"name": "exempt"})
    await_rule(world, "exempt")
    for obj, _ in cases:
        assert keys.KUEUE_QUEUE not in labels(world.create(obj, dry_run=True))
    world.create(with_gpu(member("first")))
    with pytest.raises(ApiError, match="pod first of its group is in the queue"):
        world.create(member("second"))
