"""Jobs under the real MPI operator and training operator: started, preempted, repaired and requeued."""

import pytest

from e2e.cluster.api import read_yaml
from e2e.cluster.kubeflow import mpi_operator, training_operator
from e2e.cluster.operators import MPI_KINDS, TRAINING_KINDS
from e2e.cluster.programs import module_folder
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
from e2e.placing import (
    evictions,
    name_of,
    node_of,
    per_node,
    planned,
    wait_metric,
    wait_warning,
    wait_workload,
)
from e2e.submitting import labels
from muster.api import keys
from muster.model.operators import Position, operator_labels
from muster.model.workload import Owner, read_workload
from tests.builders import RACK, namespaced_object, template

pytestmark = pytest.mark.compat

KUBEFLOW = "training.kubeflow.org/"
# The field of its roles, the name that their container must have, and its role of one pod.
KINDS = {
    "MPIJob": ("mpiReplicaSpecs", "main", "Launcher"),
    "PyTorchJob": ("pytorchReplicaSpecs", "pytorch", "Master"),
    "TFJob": ("tfReplicaSpecs", "tensorflow", "Chief"),
    "XGBoostJob": ("xgbReplicaSpecs", "xgboost", "Master"),
    "PaddleJob": ("paddleReplicaSpecs", "paddle", "Master"),
    "JAXJob": ("jaxReplicaSpecs", "jax", None),
}
each_operator = pytest.mark.parametrize("kind", ["MPIJob", "PyTorchJob"])


@pytest.fixture(scope="module", autouse=True)
def operators(all_kinds, cluster):
    with mpi_operator(cluster[0]), training_operator(cluster[0]):
        yield


def training(kind, workers, gpus=8, *, has_leader=True, annotations=None, **spec):
    field, container, leader = KINDS[kind]

    def role(replicas, gpus):
        pod = template(gpus=gpus, annotations=annotations)
        pod["spec"]["containers"][0]["name"] = container
        return {"replicas": replicas, "restartPolicy": "OnFailure", "template": pod}

    roles = {"Worker": role(workers, gpus)} | ({leader: role(1, 0)} if leader and has_leader else {})
    version = "v2beta1" if kind == "MPIJob" else "v1"
    return namespaced_object(f"kubeflow.org/{version}", kind, "train", {"spec": {field: roles} | spec})


def start(world, obj):
    """Submit a job that names no queue, and return it with its pods once they run as planned."""
    made = world.create(obj)
    assert labels(made)[keys.KUEUE_QUEUE] == world.queue
    count = sum(role["replicas"] for role in obj["spec"][KINDS[obj["kind"]][0]].values())
    pods = world.wait_running(made, count, PATIENCE)
    assert_followed_plans(world, pods)
    return made, pods


def workers_by_rank(pods):
    workers = [pod for pod in pods if labels(pod)[keys.KUEUE_PODSET] == "worker"]
    return sorted(workers, key=lambda pod: int(labels(pod)[KUBEFLOW + "replica-index"]))


def assert_labels_were_foreseen(world, owner, pods):
    """Affinity rules are planned with the labels that Muster expects the operator to add."""
    whose = Owner(owner["apiVersion"], owner["kind"], name_of(owner), owner["metadata"]["uid"])
    firsts = {each.name: each.first_index for each in read_workload(world.workload(owner)).pod_sets}
    ranks = {name_of(pod): rank for rank, pod in enumerate(workers_by_rank(pods))}
    for pod in pods:
        role, rank = labels(pod)[keys.KUEUE_PODSET], ranks.get(name_of(pod), 0)
        foreseen = operator_labels(Position(world.namespace, whose, role, 0, rank, 0, firsts))
        assert telling(foreseen) == telling(labels(pod))


def telling(labels):
    names = ("job-name", "job-role", "replica-type", "replica-index")
    return {key: value for key, value in labels.items() if key.rpartition("/")[2] in names}


@pytest.mark.parametrize(
    "obj",
    [
        *(pytest.param(training(kind, 4, 4), id=kind) for kind in KINDS),
        *(
            pytest.param(training(kind, 4, 4, has_leader=False), id=f"{kind} of workers")
            for kind in ("PyTorchJob", "TFJob", "PaddleJob")
        ),
        pytest.param(training("MPIJob", 4, 4, runLauncherAsWorker=True), id="launcher as worker"),
        pytest.param(
            training("MPIJob", 4, 4, launcherCreationPolicy="WaitForWorkersReady"), id="launcher last"
        ),
    ],
)
def test_each_rank_runs_in_its_slot_and_the_job_finishes(world, obj):
    add_rack(world, "a", 3)
    owner, pods = start(world, obj)
    assert len(per_node(pods)) == 2
    assert list(map(node_of, workers_by_rank(pods))) == planned(world, owner, "worker")
    wait_metric(world, "muster_booked_slots", 0)
    assert_labels_were_foreseen(world, owner, pods)

    world.finish(*pods)
    wait_workload(world, owner, "Finished")


def test_workers_behind_a_launcher_keep_their_ranks_in_a_pod_set_group(world):
    """There Kueue does not say that their indexes start at 1."""
    add_rack(world, "a", 3)
    group = {"kueue.x-k8s.io/podset-group-name": "all", "kueue.x-k8s.io/podset-required-topology": RACK}
    owner, pods = start(world, training("MPIJob", 4, 4, annotations=group, runLauncherAsWorker=True))
    assert list(map(node_of, workers_by_rank(pods))) == planned(world, owner, "worker")


@each_operator
def test_a_preempted_job_stops_whole_and_returns_with_a_new_plan(world, kind):
    add_rack(world, "a", 2)
    owner, before = start(world, training(kind, 2))

    world.finish(*wait_preempted(world, owner, submit_urgent(world)))

    after = world.wait_running(owner, 3, PATIENCE)
    assert_in_their_slots(world, after)
    assert labels(after[0])[keys.PLAN_LABEL] != labels(before[0])[keys.PLAN_LABEL]
    wait_metric(world, "muster_booked_slots", 0)


@each_operator
@pytest.mark.parametrize("how", ["drained", "deleted"])
def test_the_pods_of_a_lost_node_move_within_their_rack_and_the_others_run_on(world, kind, how):
    add_rack(world, "a", 3)
    owner, before = start(world, training(kind, 2))
    add_rack(world, "b", 1)
    [(lost, _)] = per_node(before).most_common(1)  # it has a worker, and the launcher or master

    lose(world, lost, how)

    after = wait_running_without(world, owner, 3, lost)
    assert_followed_plans(world, after)
    assert set(per_node(after)) == {"a0", "a1", "a2"} - {lost}
    assert uids(after) & uids(before) == uids(pod for pod in before if node_of(pod) != lost)


@each_operator
def test_a_job_without_room_in_its_required_rack_is_requeued_whole_into_another(world, kind):
    world.set_policy(repairTimeoutSeconds=2, waiting={"retryBaseSeconds": 1})
    add_rack(world, "a", 2)
    owner, _ = start(world, training(kind, 2, annotations={keys.GANG_REQUIRED_TOPOLOGY: RACK}))
    add_rack(world, "b", 2)

    lose(world, "a0", "drained")

    wait_warning(world, owner, "Requeued")
    after = wait_running_without(world, owner, 3, "a0", "a1")
    assert_in_their_slots(world, after)
    assert evictions(world, owner) == 1
    wait_metric(world, "muster_booked_slots", 0)


@pytest.mark.parametrize(
    ("kinds", "file"),
    [(MPI_KINDS, "deploy/v2beta1/mpi-operator.yaml"), (TRAINING_KINDS, "manifests/base/deployment.yaml")],
    ids=["MPI", "training"],
)
def test_the_doctor_accepts_the_released_deployment_and_no_older_image(world, kinds, file):
    folder, _, name = file.rpartition("/")
    assert_doctor_checks(world, read_yaml(module_folder(kinds.module, kinds.version, folder) / name))
