"""The doctor's check of operators' versions. e2e/test_kubeflow.py has it read their own manifests."""

import pytest
import yaml

from muster.admin.decisions.findings import Evidence, Probe, Status
from muster.admin.decisions.operators import TRAINING_API_VERSION, runs_an_operator, versions
from muster.admin.decisions.snapshot import ClusterObjects, Unknown
from muster.classify.kueue import INTEGRATIONS
from muster.model.fields import Fields
from muster.quota.configuration import FILE_NAME
from tests.builders import deployment

ALL = tuple(INTEGRATIONS.values())
DIGEST = "@sha256:" + "0" * 64


def running(image):
    made = deployment("operator")
    made["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return Fields(made)


def findings(*images, frameworks=ALL, served=("pytorchjobs",)):
    config = {"data": {FILE_NAME: yaml.safe_dump({"integrations": {"frameworks": list(frameworks or ())}})}}
    seen = {
        "OperatorDeployment": list(filter(runs_an_operator, map(running, images))),
        "ConfigMap": [] if frameworks is None else [Fields(config)],
        TRAINING_API_VERSION: [Fields({"resources": [{"name": name} for name in served]})],
    }
    return list(versions(Evidence(ClusterObjects(seen), 0, "muster-system", Probe())))


@pytest.mark.parametrize(
    ("image", "status", "words"),
    [
        ("mpioperator/mpi-operator:0.7.0", Status.ERROR, "MPI Operator v0.7.0 is too old"),
        ("mpioperator/mpi-operator:0.8.0", Status.OK, "v0.8.0"),
        (f"mirror.example:5000/mpi-operator:v0.10.1{DIGEST}", Status.OK, "v0.10.1"),
        ("mpioperator/mpi-operator:master", Status.WARNING, "tells no version"),
        (f"mirror.example:5000/mpi-operator{DIGEST}", Status.WARNING, "tells no version"),
        ("kubeflow/training-operator:v1.8.0", Status.ERROR, "v1.8.0 is too old"),
        ("kubeflow/training-operator:v1.8.1", Status.OK, "v1.8.1"),
        ("kubeflow/training-operator:v1-04f9f13", Status.WARNING, "before v1.8.1"),
        ("ghcr.io/kubeflow/spark-operator/controller:2.3.0", Status.ERROR, "v2.3.0 is too old"),
        ("ghcr.io/kubeflow/spark-operator/controller:2.4.0", Status.OK, "v2.4.0"),
        ("kubeflow/spark-operator:v1beta2-1.6.1-3.5.0", Status.ERROR, "v1.6.1 is too old"),
        ("example.com/my-mpi-operator:0.1.0", Status.OK, "No Deployment"),
        ("example.com/controller:0.1.0", Status.OK, "No Deployment"),
    ],
)
def test_the_version_is_read_from_the_image(image, status, words):
    [finding] = findings(image, image)
    assert finding.status is status and words in finding.message
    assert bool(finding.fix) == (status is not Status.OK)


def test_the_training_operators_crds_tell_what_its_tag_does_not():
    [finding] = findings("kubeflow/training-operator:v1-d6eb98e", served=("pytorchjobs", "jaxjobs"))
    assert finding.status is Status.OK and "v1.9 or newer" in finding.message


def test_an_old_operator_matters_only_if_kueue_queues_its_kind():
    old = "mpioperator/mpi-operator:0.7.0", "kubeflow/spark-operator:2.0.2"
    mpi, spark = findings(*old, frameworks=["pod", "kubeflow.org/mpijob"])
    assert (mpi.status, spark.status) == (Status.ERROR, Status.OK)
    with pytest.raises(Unknown):
        findings(*old, frameworks=None)
