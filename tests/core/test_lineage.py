"""A plan's slots are for the pods of its Workload's owner."""

import pytest

from muster.api import keys
from muster.cache.pods import read_managed_pod
from muster.model.workload import read_workload
from tests.builders import Role, pod, template, workload
from tests.classify.manifests import owned_by
from tests.core.stage import Stage

SPARK = "sparkoperator.k8s.io/app-name"
ANOTHERS = [owned_by("batch/v1", "Job")[0] | {"uid": "2"}]


def test_a_foreign_pod_does_not_take_a_jobs_slot():
    stage, owners = Stage("n1", "n2"), owned_by("batch/v1", "Job")
    stage.start("train", size=2)
    stage.patch("Workload", "train", metadata={"ownerReferences": owners})
    stage.create_pod("train", 0, "foreign")
    stage.run(1)
    stage.create_pod("train", 0, ownerReferences=owners)
    stage.run(1)
    assert (stage.pin_of("foreign"), stage.pin_of("train-0")) == (None, stage.nodes("train")[0])


@pytest.mark.parametrize(
    ("owner", "metadata", "plausible"),
    [
        (("batch/v1", "Job"), {"ownerReferences": ANOTHERS}, False),
        (("jobset.x-k8s.io/v1alpha2", "JobSet"), {"ownerReferences": ANOTHERS}, True),
        (("jobset.x-k8s.io/v1alpha2", "JobSet"), {"labels": {SPARK: "owner"}}, False),
        (("sparkoperator.k8s.io/v1beta2", "SparkApplication"), {"labels": {SPARK: "owner"}}, True),
        (("sparkoperator.k8s.io/v1beta2", "SparkApplication"), {"labels": {SPARK: "x"}}, False),
        (("v1", "Pod"), {"uid": "1"}, True),
        (("v1", "Pod"), {"labels": {keys.KUEUE_POD_GROUP: "w"}}, True),
        (("v1", "Pod"), {}, False),
        (("example.com/v1", "Run"), {}, True),
    ],
)
def test_descent_as_far_as_a_pod_tells(owner, metadata, plausible):
    member = read_managed_pod(
        pod("p", template(labels={keys.PLAN_LABEL: "1"}), **metadata), lambda _, name: name
    )
    owning = workload("w", Role("main", template()), ownerReferences=owned_by(*owner))
    assert member.may_be_of(read_workload(owning)) == plausible
