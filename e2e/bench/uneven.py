"""Seeded clusters on which every node's free room differs, and gangs that only just fit them."""

from dataclasses import replace
from random import Random

import numpy as np

from e2e.bench import loads
from muster.model.cluster import Cluster, Ints
from muster.model.frozen import FrozenMap
from muster.model.gang import Gang, PodSet, PodSetSlice
from muster.model.node_pods import NodePod
from muster.model.shape import PodShape
from muster.model.victims import Victim

RESOURCES = ("cpu", "memory", loads.GPU)
RACK, RACK_SIZE = loads.LEVELS[-1], 16


def uneven_cluster(nodes: int, rng: Random, *, widest: int = 1) -> tuple[Cluster, list[Victim]]:
    """One to four pods take 50 to 95% of each node's CPU and memory. A Workload has up to `widest` pods."""
    cluster, pods = loads.empty_cluster(nodes), []
    for row in range(nodes):
        parts = [rng.uniform(0.2, 1) for _ in range(rng.randint(1, 4))]
        cpu, memory, gpus = rng.uniform(64_000, 122_000), rng.uniform(512, 973) * 2**30, rng.randint(0, 8)
        for number, part in enumerate(np.array(parts) / sum(parts)):
            requests = {"cpu": int(cpu * part), "memory": int(memory * part), loads.GPU: int(gpus * part)}
            shape = PodShape(requests=FrozenMap({name: n for name, n in requests.items() if n} | {"pods": 1}))
            pods.append((row + rng.uniform(0, 8), NodePod((row, number), f"n{row}", shape)))
            cluster.add(pods[-1][1])
    pods.sort(key=lambda pod: pod[0])
    victims: list[Victim] = []
    while pods:
        own = tuple(pods.pop()[1] for _ in range(min(rng.randint(1, widest), len(pods))))
        costs = sum(pod.shape.accelerators for pod in own), len(own), rng.randint(60, 86_400)
        victims.append(Victim(f"w{len(victims)}", own, costs=costs))
    return cluster, victims


def role_shapes(rng: Random, roles: int) -> list[PodShape]:
    return [
        loads.shape(rng.randint(4, 24), rng.randint(16, 192), rng.choice((0, 0, 1, 1, 2)))
        for _ in range(roles)
    ]


def planted_counts(cluster: Cluster, shapes: list[PodShape], sizes: list[int], rng: Random) -> list[int]:
    """Pods by role that are known to fit: each rack takes random slices until no further one has room."""
    need = np.array([[shape.requests.get(name, 0) for name in RESOURCES] for shape in shapes])
    free, counts = np.array([cluster.free(name) for name in RESOURCES]).T, [0] * len(shapes)
    for first in range(0, len(free), RACK_SIZE):
        rack, roles = free[first : first + RACK_SIZE].copy(), list(range(len(shapes)))
        while roles:
            if _take(trial := rack.copy(), need[role := rng.choice(roles)], sizes[role], rng):
                rack, counts[role] = trial, counts[role] + sizes[role]
            else:
                roles.remove(role)
    return counts


def gang_of(shapes: list[PodShape], sizes: list[int], counts: list[int], share: float = 1.0) -> Gang:
    """With this share of each count, in whole slices of these sizes."""
    pod_sets = [
        PodSet(f"role-{role}", (shape,) * (int(count * share) // size * size))
        for role, (shape, size, count) in enumerate(zip(shapes, sizes, counts, strict=True))
    ]
    sliced = (
        replace(pod_set, slices=(PodSetSlice(RACK, size),)) if size > 1 else pod_set
        for pod_set, size in zip(pod_sets, sizes, strict=True)
    )
    return Gang("default", "gang", tuple(pod_set for pod_set in sliced if pod_set.shapes))


def _take(rack: Ints, need: Ints, pods: int, rng: Random) -> bool:

    for _ in range(pods):
        if not len(fits := np.flatnonzero((rack >= need).all(axis=1))):
            return False
        rack[rng.choice(fits.tolist())] -= need
    return True


def exact_fit(nodes: int, shapes: list[PodShape], sizes: list[int], rng: Random) -> tuple[Cluster, list[int]]:
    """A cluster whose free room is that of a random packing and up to 3% more, and that packing's counts."""
    cluster, counts = loads.empty_cluster(nodes), [0] * len(shapes)
    need = np.array([[shape.requests.get(name, 0) for name in RESOURCES] for shape in shapes])
    whole = np.array([cluster.free(name) for name in RESOURCES]).T
    for first in range(0, nodes, RACK_SIZE):
        empty = whole[first : first + RACK_SIZE]
        rack = empty.copy()
        for role in rng.choices(range(len(shapes)), k=round(3 * len(rack) / np.mean(sizes))):
            if _take(trial := rack.copy(), need[role], sizes[role], rng):
                rack, counts[role] = trial, counts[role] + sizes[role]
        for row, (left, used) in enumerate(zip(rack, empty - rack, strict=True), first):
            taken = (left - (used * [rng.uniform(0, 0.03) for _ in used]).astype(int)).clip(min=0).tolist()
            requests = FrozenMap({name: n for name, n in zip(RESOURCES, taken, strict=True) if n})
            cluster.add(NodePod(row, f"n{row}", PodShape(requests=requests)))
    return cluster, counts
