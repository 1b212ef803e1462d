"""`muster plan` for a backlog of mixed jobs on a crowded cluster: `python -m e2e.bench.crowded`."""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from random import Random

from e2e.bench import loads
from e2e.cluster.api import Json
from muster.api import keys
from muster.cli.table import render
from muster.model.gang import Gang
from muster.model.shape import PodShape
from tests import builders
from tests.plan import harness


def _template(shape: PodShape, notes: Json | None = None) -> Json:
    cpu, memory = f"{shape.requests['cpu']}m", str(shape.requests["memory"])
    made: Json = builders.template(cpu, memory, shape.accelerators, annotations=notes)
    return made


def _cluster(nodes: int, seed: int) -> Iterator[Json]:
    cluster = loads.partly_full_cluster(nodes, seed)
    for node in filter(None, cluster.nodes):
        yield builders.node(node.name, 128, "1024Gi", 8, labels=dict(node.labels))
        for pod in cluster.node_pods.on(node.name):
            labels = {keys.CLASS_LABEL: pod.workload_class.value}
            yield builders.pod(f"running-{pod.key}", _template(pod.shape), node=node.name, labels=labels)


def _job(name: str, rng: Random) -> Json:
    """Half are single pods. A third of the others require a rack or a block."""
    gang: Gang = rng.choices([loads.single_pod, loads.small_gang, loads.mixed_gang], [2, 1, 1])[0](rng)
    is_confined = len(list(gang.open_slots())) > 1 and rng.random() < 1 / 3
    notes = {keys.GANG_REQUIRED_TOPOLOGY: rng.choice(loads.LEVELS[1:])} if is_confined else None
    roles = (
        builders.Role(one.name, _template(one.shapes[0], notes), len(one.shapes)) for one in gang.pod_sets
    )
    made: Json = builders.jobset(name, *roles)
    return made


def _row(nodes: int, jobs: int, seed: int) -> list[object]:
    rng = Random(seed)
    backlog = [_job(f"job-{number}", rng) for number in range(jobs)]
    objects = [builders.placement_policy(), *_cluster(nodes, seed), *backlog]
    started = time.process_time()
    answers = harness.plan(*objects).values()
    seconds = time.process_time() - started
    verdicts, pods = (
        Counter(one["verdict"] for one in answers),
        sum(len(harness.nodes_of(one)) for one in answers),
    )
    return [seed, *(verdicts[name] for name in ("Placed", "NoFit", "Undecided")), pods, f"{seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    started = time.process_time()
    _row(1, 1, 0)
    print(f"Loading the libraries: {time.process_time() - started:.1f} CPU s")
    rows = [_row(args.nodes, args.jobs, seed) for seed in range(args.seeds)]
    print(render(("SEED", "PLACED", "NOFIT", "UNDECIDED", "PODS PLACED", "CPU S"), rows))


if __name__ == "__main__":
    main()
