"""A made-up cluster of any size, with gangs, services, a hold and stranded GPUs."""

import random
from itertools import count, islice

from muster.cache.checks import timestamp
from tests.builders import Role, local_queue, node, placement_policy, pod, template, workload

_JOBS = ("pretrain", "finetune", "distil", "reward", "sweep", "evaluate", "embed", "align")
_TEAMS = ("language", "vision", "speech", "robotics")
_WHOLE = {"cpu": 90, "memory": "700Gi", "gpus": 8}


def running(name, namespace, nodes, workload_class="batch", **requests):
    """An admitted Workload, and a pod on each of the nodes."""
    shape = template(**requests, labels={"muster.dev/class": workload_class})
    marks = {"namespace": namespace, "annotations": {"kueue.x-k8s.io/workload": name}}
    role = Role("main", shape, len(nodes))
    pods = [pod(f"{name}-{i}", shape, node=each, **marks) for i, each in enumerate(nodes)]
    return [workload(name, role, flavor="any", admitted=True, namespace=namespace), *pods]


def placement(name, namespace, nodes=(), **spec):
    pod_sets = [{"name": "main", "nodes": list(nodes)}] if nodes else []
    spec = {"plan": "p", "reservation": "r", "check": "muster", "class": "batch", "podSets": pod_sets, **spec}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "muster.dev/v1alpha1", "kind": "Placement", "metadata": metadata, "spec": spec}


def holding(name, namespace, nodes):
    """A Workload that waits for these whole nodes, which are held for it."""
    role = Role("main", template(**_WHOLE), len(nodes))
    hold = {
        "reason": "Waiting",
        "podSets": [{"name": "main", "nodes": list(nodes)}],
        "priority": 0,
        "since": "2026-01-01T00:00:00Z",
        "expires": "2999-01-01T00:00:00Z",
    }
    return [workload(name, role, flavor="any", namespace=namespace), placement(name, namespace, hold=hold)]


def busy_cluster(size, rack_size=16, racks_a_block=16, blocks_a_zone=5, seed=4):
    rng, numbers = random.Random(seed), count(1)
    objects = [placement_policy()]

    def run(nodes, workload_class="batch", **requests):
        name = f"{'serve' if workload_class == 'service' else rng.choice(_JOBS)}-{next(numbers)}"
        objects.extend(running(name, rng.choice(_TEAMS), nodes, workload_class, **requests))

    for rack, first in enumerate(range(0, size, rack_size)):
        block = rack // racks_a_block
        where = {
            "zone": f"zone-{block // blocks_a_zone + 1}",
            "block": f"b{block + 1}",
            "rack": f"r{rack + 1}",
        }
        names = [f"gpu-{i + 1}" for i in range(first, min(first + rack_size, size))]
        cordoned = {name for name in names if rng.random() < 0.02}
        objects += [node(name, 96, "768Gi", 8, cordoned=name in cordoned, **where) for name in names]
        left = iter([name for name in names if name not in cordoned])
        if rack == 2:
            objects += holding("pretrain-large", "language", [name for name in names if name not in cordoned])
            run(list(islice(left, rack_size // 2)), **_WHOLE)
            continue
        if whole := list(islice(left, rng.choice((0, 1, 2, 3, 3, 4)) * rack_size // 4)):
            run(whole, **_WHOLE)
        for name in left:
            luck, gpus = rng.random(), rng.randint(1, 6)
            if luck < 0.1:
                run([name], cpu=95, memory="256Gi", gpus=gpus)
            elif luck < 0.7:
                run([name], "service" if luck < 0.35 else "batch", cpu=10 * gpus, memory="96Gi", gpus=gpus)
    return objects


def queued(name, namespace, state, said, *, age=0, pods=1, priority=0, held=(), times=(), now=0):
    """A parked Workload and its Placement. `times` are its expected start and end and its latest start."""
    made = workload(
        name, Role("main", template(gpus=8), pods), queue="q", priority=priority, namespace=namespace
    )
    made["metadata"] |= {"labels": {"muster.dev/parked": "true"}, "creationTimestamp": timestamp(now - age)}
    made["spec"]["active"] = False
    made["status"] = {"admissionChecks": [{"name": "muster", "state": "Pending", "message": said}]}
    stored = holding(name, namespace, held)[1] if held else placement(name, namespace)
    names = "expectedStart", "expectedEnd", "latestStart"
    when = {key: timestamp(now + time) for key, time in zip(names, times, strict=False)}
    return [made, stored | {"status": {"job": name, "state": state, "message": said, **when}}]


def backlog(size, now, seed=1):
    """Waiting jobs of four teams in one ClusterQueue, some with holds, and a fifth as many admitted."""
    rng, start = random.Random(seed), 1200
    objects = [local_queue("q", "gpus", namespace=team) for team in _TEAMS]
    for number in range(max(size // 5, 2)):
        name, team = f"{rng.choice(_JOBS)}-r{number}", rng.choice(_TEAMS)
        nodes = [f"gpu-{number * 4 + rank}" for rank in range(rng.choice([1, 2, 4]))]
        made = running(name, team, nodes)[0]
        made["status"]["conditions"][-1]["lastTransitionTime"] = timestamp(now - rng.randrange(60, 3000))
        made["spec"] |= {"maximumExecutionTimeSeconds": rng.randrange(3600, 9000)} if number % 3 != 1 else {}
        objects += [made, placement(name, team, nodes)]
    for number in range(size):
        name, team = f"{rng.choice(_JOBS)}-{number}", rng.choice(_TEAMS)
        start += rng.randrange(1500 if size < 50 else 200)
        times, facts = (start, start + rng.randrange(1200, 7200)), {"age": size - number, "now": now}
        if number in (0, 7, 12):
            nodes = [f"gpu-{rank}" for rank in range(number * 4, number * 6 + 4)]
            said = f"No room: needs {len(nodes)} whole nodes, but none is free; holding {len(nodes)} nodes"
            objects += queued(name, team, "Held", said, held=nodes, times=(*times, start + 2400), **facts)
        elif number % 9 == 4:
            said = "No room: needs 900 whole nodes; it would not fit even if the cluster were empty"
            objects += queued(name, team, "NoRoom", said, **facts)
        else:
            said = "No quota: ClusterQueue gpus is short of 8 nvidia.com/gpu of flavor a"
            objects += queued(name, team, "NoQuota", said, times=times, **facts)
    return objects
