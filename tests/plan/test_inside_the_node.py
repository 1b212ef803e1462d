"""NUMA zones, as the kubelet's topology manager admits pods to them, and divided GPUs."""

from tests.builders import Role, container, job, jobset, node, template
from tests.plan.harness import NO_FIT, busy, cases, expect, nodes
from tests.plan.objects import numa_node

MIG_SMALL, MIG_LARGE, SHARED = "nvidia.com/mig-1g.10gb", "nvidia.com/mig-3g.40gb", "nvidia.com/gpu.shared"


def gpus(*amounts):
    """A gang with one pod for each amount."""
    return jobset("j", *(Role(f"r{i}", template(gpus=amount)) for i, amount in enumerate(amounts)))


def guaranteed(cpu, gpu_count=0):
    return job("j", template(cpu, "1Gi", gpu_count, limits={"cpu": cpu, "memory": "1Gi"}))


def with_deprecated_policy(name, *free):
    host, topology, *pods = numa_node(name, *free)
    del topology["attributes"]
    return [host, topology | {"topologyPolicies": ["SingleNUMANodeContainerLevel"]}, *pods]


def two_containers(first, second):
    return job("j", template(containers=[container(1, gpus=first), container(1, gpus=second, name="b")]))


def after_init(init, main, count=2):
    """Pods with an init container. Each is given as CPUs, which are then exclusive, and GPUs."""

    def sized(cpu, gpu_count, **fields):
        return container(cpu, "1Gi", gpu_count, limits={"cpu": cpu, "memory": "1Gi"}, **fields)

    return job("j", template(containers=[sized(*main)], initContainers=[sized(*init, name="init")]), count)


def slices(resource, amount, count):
    return job("j", template(resources={resource: amount}), count)


NUMA = {
    "single-numa-node refuses a split": ([*numa_node("a", 2, 2), gpus(4)], NO_FIT),
    "the second zone will do": ([*numa_node("a", 1, 4), gpus(4)], "a"),
    "a pod larger than a zone": ([*numa_node("a", 4, 4), gpus(6)], NO_FIT),
    "the deprecated list of policies": ([*with_deprecated_policy("a", 2, 2), gpus(4)], NO_FIT),
    "none allows a split": ([*numa_node("a", 2, 2, policy="none"), gpus(4)], "a"),
    "best-effort allows a split": ([*numa_node("a", 2, 2, policy="best-effort"), gpus(4)], "a"),
    "restricted refuses a needless split": ([*numa_node("a", 2, 2, policy="restricted"), gpus(4)], NO_FIT),
    "restricted allows a needed one": ([*numa_node("a", 4, 3, policy="restricted"), gpus(6)], "a"),
    "container scope aligns each container": ([*numa_node("a", 2, 2), two_containers(2, 2)], "a"),
    "containers use up their zone": ([*numa_node("a", 3, 1), two_containers(2, 2)], NO_FIT),
    "pod scope aligns them together": ([*numa_node("a", 2, 2, scope="pod"), two_containers(2, 2)], NO_FIT),
    "pod scope fits": ([*numa_node("a", 0, 4, scope="pod"), two_containers(2, 2)], "a"),
    "a Guaranteed pod's CPUs align": ([*numa_node("a", 4, 4), guaranteed(9)], NO_FIT),
    "a Guaranteed pod fits its zone": ([*numa_node("a", 4, 4), guaranteed(8, 4)], "a"),
    "a Burstable pod's CPUs do not": ([*numa_node("a", 4, 4), job("j", template(9, gpus=1))], "a"),
    "nor do fractions of CPUs": ([*numa_node("a", 4, 4), guaranteed("8500m")], "a"),
    "a pod for each zone": ([*numa_node("a", 3, 3), job("j", template(gpus=2), 2)], "a a"),
    "the zones' leftovers do not add up": ([*numa_node("a", 3, 3), job("j", template(gpus=2), 3)], NO_FIT),
    "the gang moves on to a second node": (
        [*numa_node("a", 3, 3), *numa_node("b", 2, 0), job("j", template(gpus=2), 3)],
        "a a b",
    ),
    # The kubelet takes the first zone with room. If the small pod comes first, it spoils the large zone.
    "one order of arrival fails": ([*numa_node("a", 3, 2), gpus(3, 2)], NO_FIT),
    "every order of arrival works": ([*numa_node("a", 2, 3), gpus(3, 2)], "a / a"),
    "an earlier gang's booking counts": (
        [*numa_node("a", 3, 3), job("j1", template(gpus=2), 2), job("j2", template(gpus=2))],
        "a a; NoFit",
    ),
    "bound pods that the object does not show yet": (
        [*numa_node("a", 4, 4), *(busy("a", gpus=3, name=n, phase="Pending") for n in "pq"), gpus(2)],
        NO_FIT,
    ),
    # The second pod's init container fits beside the first pod, and its main container must follow it.
    "an init container's CPU ties the pod to a zone": (
        [*numa_node("a", 4, 4), after_init((1, 0), (6, 0))],
        NO_FIT,
    ),
    "so does its GPU": ([*numa_node("a", 4, 4), after_init(("1m", 1), ("1m", 3))], NO_FIT),
    "not to a zone that is full": ([*numa_node("a", 4, 4), after_init((1, 0), (8, 0))], "a a"),
    "not by a fraction of a CPU": ([*numa_node("a", 4, 4), after_init(("500m", 0), (6, 0))], "a a"),
    "not a container without CPUs of its own": (
        [*numa_node("a", 1, 4), after_init((1, 0), ("1m", 3), 1)],
        "a",
    ),
    "not in pod scope": ([*numa_node("a", 4, 4, scope="pod"), after_init((1, 0), (6, 0))], "a a"),
    "an init container's spare CPUs stay taken": (
        [*numa_node("a", 4, 4), after_init((5, 0), (1, 0), 3)],
        NO_FIT,
    ),
    "a node without the object is not aligned": ([*numa_node("a", 2, 2), node("b", gpus=4), gpus(4)], "b"),
}
DIVIDED = {
    "MIG slices pack": ([*nodes("a b", resources={MIG_SMALL: 7}), slices(MIG_SMALL, 1, 7)], r"(.)( \1){6}"),
    "a MIG profile is not another": (
        [node("a", gpus=8, resources={MIG_SMALL: 7}), slices(MIG_LARGE, 1, 1)],
        NO_FIT,
    ),
    "a MIG slice is not a GPU": ([node("a", resources={MIG_LARGE: 2}), gpus(1)], NO_FIT),
    "time slices pack": ([*nodes("a b", resources={SHARED: 4}), slices(SHARED, 1, 4)], r"(.)( \1){3}"),
    "time slices under the GPU's own name": (
        [
            node(
                "a", gpus=4, labels={"nvidia.com/gpu.product": "Tesla-T4-SHARED", "nvidia.com/gpu.count": "1"}
            ),
            job("j", template(gpus=1), 4),
        ],
        "a a a a",
    ),
}


@cases("objects, want", NUMA | DIVIDED)
def test_inside_the_node(objects, want):
    expect(objects, want)
