"""What the soft score learns from the pods that run. Each case goes the other way without them."""

from muster.model.cluster import Cluster
from muster.model.frozen import FrozenMap
from muster.model.node_pods import NodePod
from muster.model.shape import PodShape
from tests.builders import GPU, HOSTNAME, job, node, placement_policy, pod, template
from tests.plan.harness import busy, cases, outcome
from tests.plan.test_preferences import PRODUCT, assert_prefers, batch, host

BATCH = {"muster.dev/class": "batch"}


def history(pods=6, **each):
    """Pods on a node that has no room left."""
    full = node("full", 1000, gpus=pods * each["gpus"], labels={PRODUCT: "T4"})
    return [full, *(pod(f"old{i}", template(**each), node="full", labels=BATCH) for i in range(pods))]


LESSONS = {
    "keep four GPUs together": (
        "topology",
        history(gpus=4),
        host(*[batch(2, 1)] * 3, gpus=8),
        host(batch(1, 1), batch(2, 3), gpus=8),
        job("j", template(4, gpus=1)),
    ),
    "keep the CPU that a GPU pod usually needs": (
        "resourceBalance",
        history(gpus=1, cpu=30),
        host(batch(10, 7), cpu=64, gpus=8),
        host(batch(30, 7), cpu=64, gpus=8),
        job("j", template(8)),
    ),
    "leave the GPU model that others insist on": (
        "workloadFit",
        history(gpus=1, nodeSelector={PRODUCT: "T4"}),
        host(gpus=8, labels={PRODUCT: "A10"}),
        host(gpus=4, labels={PRODUCT: "T4"}),
        job("j", template(gpus=1)),
    ),
}


@cases("weight, seen, taught, untaught, wanted", LESSONS)
def test_running_pods_teach_under_one_weight(weight, seen, taught, untaught, wanted):
    assert_prefers(untaught, taught, wanted)
    assert_prefers(taught, untaught, wanted, *seen)
    assert_prefers(untaught, taught, wanted, *seen, placement_policy(weights={weight: 0}))


def test_the_only_node_for_a_usual_pod_is_kept_though_it_is_the_smallest():
    nodes = [node("roomy", 16, "512Gi", gpus=8), node("plain", 32, "64Gi", gpus=8)]
    wanted = job("j", template(gpus=8))
    assert outcome(*nodes, wanted) == "roomy"
    assert outcome(*nodes, *history(gpus=8, memory="400Gi"), wanted) == "plain"


def test_what_is_learned_never_outweighs_staying_off_a_service():
    _, seen, taught, untaught, wanted = LESSONS["keep four GPUs together"]
    assert outcome(*taught("a"), *untaught("b"), *seen, busy("a", workload_class="service"), wanted) == "b"


def test_the_histograms_ignore_pins_and_forget_pods_that_have_gone():
    cluster = Cluster()
    demand = cluster.node_pods.demand
    for name in "ab":
        shape = PodShape(requests=FrozenMap({GPU: 2}), node_selector=FrozenMap({HOSTNAME: name}))
        cluster.add(NodePod(name, name, shape))
    assert ([*demand.sizes[GPU].values()], [*demand.pools[GPU].values()]) == ([2], [4])
    cluster.remove("a")
    cluster.remove("b")
    assert not demand.sizes and not demand.pools
