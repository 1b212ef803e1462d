"""Seeded clusters and gangs for the solver's benchmark."""

from dataclasses import replace
from itertools import product
from random import Random

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.model.cluster import Cluster
from muster.model.frozen import FrozenMap
from muster.model.gang import Gang, PodSet
from muster.model.node import Node
from muster.model.node_pods import NodePod
from muster.model.shape import PodShape

GPU = "nvidia.com/gpu"
LEVELS = (keys.ZONE, "example.com/block", "example.com/rack")
FULLNESS = 0.7
_NODES_PER_RACK, _RACKS_PER_BLOCK, _ZONES = 16, 8, 4
_ALLOCATABLE = FrozenMap({"cpu": 128_000, "memory": 1024 << 30, GPU: 8, "pods": 110})


def shape(cpu: int, gibibytes: int, gpus: int = 0) -> PodShape:
    requests = {"cpu": cpu * 1000, "memory": gibibytes << 30, GPU: gpus, "pods": 1}
    return PodShape(requests=FrozenMap({name: amount for name, amount in requests.items() if amount}))


RUNNING_SHAPES = [
    *(
        shape(gpus * cpu, gpus * memory, gpus)
        for gpus in (1, 2, 4, 8)
        for cpu, memory in product((6, 10, 14), (48, 100))
    ),
    *(shape(cpu, memory) for cpu, memory in ((1, 2), (2, 8), (4, 32), (8, 16))),
]


def empty_cluster(nodes: int) -> Cluster:
    cluster = Cluster()
    for i in range(nodes):
        rack = i // _NODES_PER_RACK
        block = rack // _RACKS_PER_BLOCK
        path = (f"z{block % _ZONES}", f"b{block}", f"r{rack}")
        labels = {keys.HOSTNAME: f"n{i}", **dict(zip(LEVELS, path, strict=True))}
        cluster.set_node(Node(f"n{i}", FrozenMap(labels), _ALLOCATABLE))
    return cluster


def partly_full_cluster(nodes: int, seed: int) -> Cluster:
    """8-GPU nodes, with pods of 28 shapes dropped on them at random until 70% of the GPUs are taken."""
    rng, cluster = Random(seed), empty_cluster(nodes)
    # Racks differ in how busy they are, as they do once jobs have packed into them and left again.
    popularity = [rng.uniform(0.3, 1) for _ in range(nodes // _NODES_PER_RACK + 1)]
    taken = placed = 0
    while taken < FULLNESS * nodes * _ALLOCATABLE[GPU]:
        pod = rng.choice(RUNNING_SHAPES)
        for row in (rng.randrange(nodes) for _ in range(4)):
            fits = all(cluster.free(name)[row] >= amount for name, amount in pod.requests.items())
            if fits and rng.random() < popularity[row // _NODES_PER_RACK]:
                serves = not pod.accelerators and rng.random() < 0.3
                cluster.add(
                    NodePod(placed, f"n{row}", pod, WorkloadClass.SERVICE if serves else WorkloadClass.BATCH)
                )
                taken, placed = taken + pod.accelerators, placed + 1
                break
    return cluster


def small_gang(rng: Random) -> Gang:
    """Two to 65 pods: workers alone, with a leader, or with a leader and parameter servers."""
    roles, pods = rng.choice((1, 2, 3)), rng.randint(4, 65)
    servers = rng.randint(1, pods // 4) if roles == 3 else 0
    gpus = rng.choice((1, 2, 4, 8) if pods <= 16 else (1, 2, 4))
    worker = shape(gpus * rng.choice((4, 8, 12)), gpus * rng.choice((32, 64, 96)), gpus)
    leader = rng.choice((shape(2, 8), shape(16, 64), replace(worker)))
    server = rng.choice((shape(8, 64), shape(24, 128), shape(8, 32, 1)))
    return gang(
        ("worker", worker, pods - servers - (roles > 1)),
        ("leader", leader, roles > 1),
        ("server", server, servers),
    )


def mixed_gang(rng: Random) -> Gang:
    """Three roles of 1 to 21 pods, of any running shape up to 4 GPUs: the harder case for bin packing."""
    shapes = rng.sample([each for each in RUNNING_SHAPES if each.accelerators <= 4], 3)
    return gang(*((f"role-{i}", each, rng.randint(1, 21)) for i, each in enumerate(shapes)))


def single_pod(rng: Random) -> Gang:
    return gang(("main", rng.choice(RUNNING_SHAPES), 1))


def large_gang(rng: Random) -> Gang:
    """1,024 pods of one GPU each, one of them perhaps a leader."""
    leaders = rng.randint(0, 1)
    return gang(
        ("worker", shape(rng.choice((4, 8)), rng.choice((32, 64)), 1), 1024 - leaders),
        ("leader", shape(8, 32), leaders),
    )


def gang(*roles: tuple[str, PodShape, int]) -> Gang:
    return Gang("default", "gang", tuple(PodSet(name, (pod,) * count) for name, pod, count in roles if count))
