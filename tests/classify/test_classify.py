import copy
import random

import pytest

from muster.classify import class_of_pod, classify, is_workload
from muster.model.errors import InputError
from tests.builders import Role, container, deployment, job, jobset, node, pod, template, workload
from tests.classify.manifests import (
    app_wrapper,
    custom,
    kubeflow,
    leader_worker_set,
    owned_by,
    ray_cluster,
    ray_job,
    spark,
    train_job,
)

CLASS = "muster.dev/class"
ONCE = template(restartPolicy="Never")


def running(image="busybox", **fields):
    return template(containers=[container(image=image, **fields)])


PODS = {
    "bare": (pod("p"), "service"),
    "bare and finite": (pod("p", ONCE), "batch"),
    "a name decides nothing": (pod("spark-training-job"), "service"),
    "of a Job": (pod("p", ownerReferences=owned_by("batch/v1", "Job")), "batch"),
    "of a DaemonSet": (pod("p", ownerReferences=owned_by("apps/v1", "DaemonSet")), "system"),
    "mirror": (pod("p", annotations={"kubernetes.io/config.mirror": "x"}), "system"),
    "owner over labels": (
        pod("p", labels={"spark-role": "x"}, ownerReferences=owned_by("apps/v1", "ReplicaSet")),
        "service",
    ),
    "ray serving": (
        pod("p", labels={"ray.io/serve": "true"}, ownerReferences=owned_by("ray.io/v1", "RayCluster")),
        "service",
    ),
    "spark-submit": (pod("p", labels={"spark-role": "driver"}), "batch"),
    "kubeflow": (pod("p", labels={"training.kubeflow.org/job-name": "j"}), "batch"),
    "airflow": (pod("p", labels={"dag_id": "d"}), "batch"),
    "trino": (pod("p", labels={"app.kubernetes.io/name": "trino"}), "service"),
    "a client of trino": (pod("p", ONCE, labels={"app": "trino"}), "batch"),
    "for a batch scheduler": (pod("p", template(schedulerName="yunikorn")), "batch"),
    "in a batch queue": (pod("p", labels={"runai/queue": "q"}), "batch"),
    "serving from a batch queue": (pod("p", template(ports=[80]), labels={"runai/queue": "q"}), "service"),
    "a nap": (pod("p", running(command=["sleep", "30"])), "batch"),
    "an endless sleep": (pod("p", running(command=["sleep", "infinity"])), "service"),
    "add-on": (pod("p", template(priorityClassName="system-cluster-critical")), "system"),
    "labelled": (pod("p", ONCE, labels={CLASS: "service"}), "service"),
}


@pytest.mark.parametrize(("obj", "wanted"), PODS.values(), ids=PODS)
def test_class_of_a_pod(obj, wanted):
    assert class_of_pod(obj) == classify(obj).workload_class == wanted


RACK = {"kueue.x-k8s.io/podset-required-topology": "rack"}
STEP = {"templates": [{"container": container(gpus=1)}]}
PROXY, SERVER = container(name="proxy", image="nginx"), container(name="server", image="vllm/vllm-openai")
DEFAULT = {"kubectl.kubernetes.io/default-container": "server"}
ONE_GPU = {"limits": {"nvidia.com/gpu": 1}}


def patched(patch):
    return custom("argoproj.io/v1alpha1", "Workflow", {"podSpecPatch": patch})


OBJECTS = {
    "the gpu container": (
        deployment("d", template(containers=[PROXY, SERVER | {"resources": ONE_GPU}])),
        "service vllm gpu",
    ),
    "the default container": (
        deployment("d", template(containers=[PROXY, SERVER], annotations=DEFAULT)),
        "service vllm",
    ),
    "a first word": (job("j", running("acme/mxnet-train-mnist:cpu")), "batch mxnet"),
    "a client": (job("j", running("acme/rabbitmq-client")), "batch none"),
    "a role": (deployment("d", running("acme/trino-coordinator")), "service trino"),
    "a path": (job("j", running(command=["rm", "-rf", "/cache/deepspeed"])), "batch none"),
    "a message": (job("j", running(command=["git", "commit", "-m", "spark"])), "batch none"),
    "several nodes": (job("j", running(command=["torchrun", "--nnodes=2"]), 2), "batch pytorch gang"),
    "one node each": (job("j", running(command=["torchrun", "--nnodes=1"]), 2), "batch pytorch"),
    "0.0 gpus": (job("j", template(resources={"nvidia.com/gpu": 0.0})), "batch none"),
    "tekton": (
        custom("tekton.dev/v1", "Task", {"steps": [{"computeResources": ONE_GPU}]}),
        "batch tekton gpu",
    ),
    "a patch": (patched('{"resources":{"limits":{"nvidia.com/gpu":"{{inputs.n}}"}}}'), "batch argo gpu"),
    "a patch for none": (patched("limits:\n  nvidia.com/gpu: 0"), "batch argo"),
    "spark's settings": (spark(sparkConf={"spark.executor.resource.gpu.amount": "1"}), "batch spark gpu"),
    "scheduled": (custom("ray.io/v1", "RayCronJob", {"jobTemplate": ray_job()["spec"]}), "batch ray gang"),
    "a probe makes no service": (job("j", running(readinessProbe={"tcpSocket": {"port": 1}})), "batch none"),
    "independent pods": (job("j", count=4), "batch none"),
    "pods that meet": (job("j", running(env=[{"name": "MASTER_ADDR"}]), 2), "batch none gang"),
    "a gang policy": (
        job("j", count=2, spec={"scheduling": {"schedulingPolicy": {"gang": {}}}}),
        "batch none gang",
    ),
    "topology": (job("j", template(annotations=RACK), 2), "batch none gang"),
    "replicas are no gang": (deployment("d", template(annotations=RACK), 2), "service none"),
    "a script": (job("j", running(command=["sh", "-c", "cd x\ntorchrun a.py"])), "batch pytorch"),
    "an image": (deployment("d", running("docker.io/vllm/vllm-openai:v1")), "service vllm"),
    "an app label": (deployment("kafka", running("acme/broker")), "service kafka"),
    "part of a name": (deployment("spark-ui", running("acme/spark-dashboard")), "service none"),
    "a tool beside it": (deployment("d", running("nginx/nginx-prometheus-exporter")), "service none"),
    "mig": (job("j", template(resources={"nvidia.com/mig-1g.5gb": 1})), "batch none gpu"),
    "no gpus": (job("j", template(resources={"nvidia.com/gpu": 0})), "batch none"),
    "jobset": (jobset("s", Role("a", template(gpus=1), 2)), "batch none gpu gang"),
    "lws": (leader_worker_set(), "service none gang"),
    "tf": (kubeflow("TFJob", "tfReplicaSpecs", "PS"), "batch tensorflow gang"),
    "elastic": (
        kubeflow("PyTorchJob", "pytorchReplicaSpecs", "Master", elasticPolicy={"minReplicas": 1}),
        "batch pytorch",
    ),
    "trainer": (train_job(), "batch pytorch gang"),
    "ray job": (ray_job(), "batch ray gang"),
    "ray service": (custom("ray.io/v1", "RayService", {"rayClusterConfig": ray_cluster()}), "service ray"),
    "spark": (spark(), "batch spark"),
    "spark as a gang": (spark(batchScheduler="volcano"), "batch spark gang"),
    "wrapped service": (app_wrapper(deployment("d", running("nginx"))), "service nginx"),
    "argo": (custom("argoproj.io/v1alpha1", "Workflow", STEP), "batch argo gpu"),
    "flink": (custom("flink.apache.org/v1beta1", "FlinkDeployment", {}), "service flink"),
    "dask": (custom("kubernetes.dask.org/v1", "DaskJob", {}), "batch dask"),
    "an unknown kind": (custom("example.com/v1", "Run", {"pod": ONCE}), "batch none"),
    "a Job's Workload": (
        workload("w", Role("main", template(), 2), ownerReferences=owned_by("batch/v1", "Job")),
        "batch none gang",
    ),
    "a replica's Workload": (
        workload("w", Role("main", template(restartPolicy="Always")), ownerReferences=owned_by("v1", "Pod")),
        "service none",
    ),
    "a labelled Workload": (workload("w", Role("main", template(labels={CLASS: "batch"}))), "batch none"),
}


@pytest.mark.parametrize(("obj", "wanted"), OBJECTS.values(), ids=OBJECTS)
def test_classification(obj, wanted):
    found = classify(obj)
    assert [
        found.workload_class,
        found.framework,
        *["gpu"] * found.gpu,
        *["gang"] * found.gang,
    ] == wanted.split()
    assert is_workload(obj)


def test_each_answer_has_its_reason():
    assert classify(ray_job(template(gpus=2))).reason.split("; ") == [
        "batch: kind RayJob runs to completion",
        "ray: it is of kind RayJob",
        "GPU: it requests nvidia.com/gpu",
        "gang: the 3 pods of this RayJob work together",
    ]


def test_other_objects_are_not_workloads():
    assert not is_workload(node("n"))
    assert not is_workload(custom("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", {"pod": ONCE}))
    assert not is_workload(custom("v1", "Service", {"ports": [{"port": 80}]}))


def test_a_misspelt_class_is_an_error_only_where_someone_can_fix_it():
    with pytest.raises(InputError, match="expected one of service, batch, system, found 'bach'"):
        classify(job("j", labels={CLASS: "bach"}))
    assert class_of_pod(pod("p", ONCE, labels={CLASS: "bach"})) == "batch"


def slots(value):
    for key in (
        list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from slots(value[key])


def test_a_damaged_object_gives_an_answer_or_an_input_error():
    rng, refused = random.Random(1), 0
    for obj, _ in [*OBJECTS.values(), *PODS.values()] * 25:
        obj = copy.deepcopy(obj)
        parent, key = rng.choice(list(slots(obj)))
        parent[key] = rng.choice([None, 7, -1, True, "x", [], [None], [[1]], {}, {1: {}}])
        try:
            assert classify(obj).reason
        except InputError:
            refused += 1
    assert refused > 100
