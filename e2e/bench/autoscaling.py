"""Time to start and node-hours under Karpenter, beside plain Kueue: `python -m e2e.bench.autoscaling`."""

import argparse
import time
from collections import defaultdict
from statistics import median

from e2e.cluster import kwok
from e2e.cluster.api import Json
from e2e.cluster.karpenter import NODE_CLASS, InstanceType, node_pool, running_karpenter
from e2e.cluster.local import local_cluster, run_folder, start_muster
from e2e.cluster.objects import with_metadata
from e2e.cluster.world import QUOTA, WORLD_LABEL, World
from muster.api import keys
from muster.cli.table import render
from muster.model.fields import Fields
from tests.builders import GPU, job, template

TYPES = (
    InstanceType("cpu-8", 0.4, {"cpu": "8", "memory": "32Gi"}),
    InstanceType("cpu-64", 3.0, {"cpu": "64", "memory": "256Gi"}),
    InstanceType("gpu-8", 30.0, {"cpu": "32", "memory": "256Gi", GPU: "8"}),
)
_BOOT_SECONDS, _RUN_SECONDS = 15, 30
_PATIENCE_SECONDS = 600


def backlog() -> list[Json]:
    """Four gangs of GPU pods, and twelve jobs without."""
    runs = {kwok.RUN_TIME: f"{_RUN_SECONDS}s"}
    sizes = ((8, 4), (4, 4), (4, 2), (2, 4))
    gangs = [
        job(f"gang-{i}", template(2, gpus=gpus, annotations=runs), pods)
        for i, (gpus, pods) in enumerate(sizes)
    ]
    return gangs + [job(f"cpu-{i}", template(6, annotations=runs), 4) for i in range(12)]


def _shapes(world: World) -> list[Json]:
    return [
        {
            "name": kind.name,
            "allocatable": {**kind.resources, "cpu": int(kind.resources["cpu"]) - 1, "memory": "30Gi"},
            "labels": {keys.INSTANCE_TYPE: kind.name, WORLD_LABEL: world.name},
            "cost": kind.price,
            "maxNodes": 50,
        }
        for kind in TYPES
    ]


def _play(world: World, has_check: bool) -> list[object]:
    """A node is paid for from the creation of its NodeClaim to the end of that."""
    if has_check:
        world.set_policy(provisioning={"method": "PlaceholderPods", "shapes": _shapes(world)})
    else:
        world.set_quota(QUOTA, admissionChecksStrategy={"admissionChecks": []})
    world.apply(node_pool(world.name, {WORLD_LABEL: world.name}, consolidate_after="10s"))
    began, queued = time.time(), {keys.KUEUE_QUEUE: world.queue}
    jobs = [world.create(with_metadata(each, "labels", queued)) for each in backlog()]
    claims: dict[str, tuple[str, float, float]] = {}

    def is_over() -> bool:
        present = world.api.list("NodeClaim")
        for claim in (Fields(claim)["metadata"] for claim in present):
            kind, since = claim["labels"].text(keys.INSTANCE_TYPE), claim.timestamp("creationTimestamp")
            claims[claim.text("name")] = kind, since or began, time.time()
        time.sleep(0.5)
        return not present and all(each.get("status", {}).get("completionTime") for each in world.list("Job"))

    world.wait(is_over, "the jobs to end and the nodes to go", _PATIENCE_SECONDS)
    starts = defaultdict(list)
    for pod in map(Fields, world.pods()):
        starts[pod["metadata"]["labels"].text("job-name")].append(pod["status"].timestamp("startTime") or 0.0)
    assert len(starts) == len(jobs)
    whole, prices = [max(own) - began for own in starts.values()], {kind.name: kind.price for kind in TYPES}
    hours = [(prices.get(kind, 0), (end - since) / 3600) for kind, since, end in claims.values()]
    return [
        "Muster" if has_check else "plain Kueue",
        f"{median(whole):.0f}",
        f"{max(whole):.0f}",
        f"{max(max(own) - min(own) for own in starts.values()):.0f}",
        len(claims),
        f"{sum(own for _, own in hours):.3f}",
        f"{sum(price * own for price, own in hours):.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    args, rows = parser.parse_args(), []
    with run_folder() as folder, local_cluster(folder) as site, running_karpenter(site, *TYPES):
        site.api.apply(NODE_CLASS | {"spec": {"nodeRegistrationDelay": f"{_BOOT_SECONDS}s"}})
        muster = start_muster(site)
        for has_check in (False, True) * args.rounds:
            (world := World(site, muster)).open()
            rows.append(_play(world, has_check))
            world.close()
    starts = "WHOLE AFTER, P50 S", "MAX S", "IN PART FOR, MAX S"
    print(render(("WITH", *starts, "NODES", "NODE-HOURS", "COST"), rows))


if __name__ == "__main__":
    main()
