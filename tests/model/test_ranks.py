"""A pod's rank within its podSet, where its operator counts a leader first."""

import pytest

from muster.model.fields import Fields
from muster.model.workload import WorkloadPodSet

KUBEFLOW_INDEX = "training.kubeflow.org/replica-index"
LWS_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
MPI = {"training.kubeflow.org/operator-name": "mpi-operator"}
OFFSET = {"kueue.x-k8s.io/pod-index-offset": "1"}


@pytest.mark.parametrize(
    ("pod_set", "index_label", "first", "name", "labels", "annotations"),
    [
        pytest.param("worker", KUBEFLOW_INDEX, 0, "j-worker-{}", MPI, {}, id="MPI"),
        pytest.param("worker", KUBEFLOW_INDEX, 1, "j-worker-{}", MPI, OFFSET, id="launcher as worker"),
        pytest.param("worker", KUBEFLOW_INDEX, 1, "j-worker-{}", MPI, {}, id="and in a podSet group"),
        pytest.param("worker", KUBEFLOW_INDEX, 0, "j-worker-{}", {}, {}, id="PyTorch"),
        pytest.param("main", LWS_INDEX, 0, "j-0-{}", {}, {}, id="one template"),
        pytest.param("worker", LWS_INDEX, 1, "j-0-{}", {}, OFFSET, id="two templates"),
        pytest.param("worker", LWS_INDEX, 1, "j-0-{}", {}, {}, id="two in a podSet group"),
    ],
)
def test_ranks_start_at_zero(pod_set, index_label, first, name, labels, annotations):
    def pod(rank):
        own = labels | {index_label: str(first + rank)}
        return {"metadata": {"name": name.format(rank), "labels": own, "annotations": annotations}}

    workers = WorkloadPodSet(pod_set, Fields(None), 12, 12, index_label=index_label)
    assert [workers.rank_of(pod(rank)) for rank in range(13)] == [*range(12), None]
