"""Victims and moves against exhaustive search, on seeded random instances."""

import os
from collections import Counter
from itertools import combinations, combinations_with_replacement
from random import Random
from typing import NamedTuple

import pytest

from tests.builders import RACK, node, placement_policy
from tests.plan.harness import NO_FIT, nodes_of, only
from tests.plan.tenancy import MOVABLE, disruption_budget, flat, queue, running, victims_of, waiting

SEEDS = int(os.environ.get("MUSTER_TEST_SEEDS", "240")) // 2
RACKS = {"n0": "r", "n1": "r", "n2": "s", "n3": "s"}
GPUS, PRIORITY = 8, 3


class Job(NamedTuple):
    name: str
    nodes: tuple
    gpus: int
    priority: int = PRIORITY
    ran: int = 0
    in_one_rack: bool = False


def instance(seed, fullness):
    rng, free, jobs = Random(seed), dict.fromkeys(RACKS, GPUS), []
    while sum(free.values()) > (1 - fullness) * GPUS * len(RACKS) and len(jobs) < 9:
        gpus, nodes = rng.choice([1, 2, 3, 4, 5]), tuple(rng.sample(sorted(RACKS), rng.choice([1, 1, 2])))
        if all(free[each] >= gpus for each in nodes):
            free.update({each: free[each] - gpus for each in nodes})
            # Run times are powers of two, so that no two sets of victims tie.
            jobs.append(Job(f"j{len(jobs)}", nodes, gpus, rng.randint(1, PRIORITY), 1000 << len(jobs)))
    gang = Job("gang", ("",) * rng.randint(1, 2), rng.choice([4, 6, 8]), in_one_rack=rng.random() < 0.4)
    return rng, jobs, gang


def objects(jobs, gang, **marks):
    wish = {"muster.dev/required-topology": RACK} if gang.in_one_rack else None
    return flat(
        [node(name, cpu=64, gpus=GPUS, zone="z", block="b", rack=rack) for name, rack in RACKS.items()],
        [running(j.name, " ".join(j.nodes), j.gpus, j.priority, ran=j.ran, **marks) for j in jobs],
        waiting(gang.name, len(gang.nodes), gang.gpus, PRIORITY, annotations=wish),
    )


def load(jobs):
    return sum(
        (Counter({each: job.gpus * job.nodes.count(each) for each in job.nodes}) for job in jobs), Counter()
    )


def is_sound(jobs):
    in_racks = all(len({RACKS[each] for each in job.nodes}) == 1 for job in jobs if job.in_one_rack)
    return in_racks and max(load(jobs).values(), default=0) <= GPUS


def fit(staying, arriving):
    if not arriving:
        return True
    options = (
        arriving[0]._replace(nodes=at) for at in combinations_with_replacement(RACKS, len(arriving[0].nodes))
    )
    return any(is_sound([*staying, each]) and fit([*staying, each], arriving[1:]) for each in options)


def subsets(jobs, most):
    return (chosen for size in range(most + 1) for chosen in combinations(jobs, size))


def harm(jobs):
    accelerators, pods = sum(j.gpus * len(j.nodes) for j in jobs), sum(len(j.nodes) for j in jobs)
    return max((j.priority for j in jobs), default=0), accelerators, pods, sum(j.ran for j in jobs)


def kueues_victims(jobs, candidates, gang):
    """It takes the lowest priority and then the youngest until the gang fits, and spares from the back."""
    taken = []
    for job in sorted(candidates, key=lambda job: (job.priority, job.ran)):
        if not fit(set(jobs) - set(taken), [gang]):
            taken.append(job)
    for job in reversed(taken[:]):
        if fit(set(jobs) - set(taken) | {job}, [gang]):
            taken.remove(job)
    return taken


def best_victims(seed, *, bounded=True):
    """The least harm, in no more jobs than Kueue would take if the budget allows its choice."""
    rng, jobs, gang = instance(seed, 0.85)
    allowed = rng.choice([2, 3, 99, 99])
    lower = [job for job in jobs if job.priority < PRIORITY and len(job.nodes) <= allowed]
    kueues = kueues_victims(jobs, lower, gang)
    most = len(kueues) if bounded and harm(kueues)[2] <= allowed else len(lower)
    within_budget = (each for each in subsets(lower, most) if harm(each)[2] <= allowed)
    best = next((e for e in sorted(within_budget, key=harm) if fit(set(jobs) - set(e), [gang])), None)
    return jobs, gang, allowed, best


def fewest_moves(seed):
    _, jobs, gang = instance(seed, 0.6)
    return jobs, gang, next((len(e) for e in subsets(jobs, 3) if fit(set(jobs) - set(e), [gang, *e])), None)


def test_the_instances_have_every_kind_of_answer():
    victims = Counter(
        None if best is None else min(len(best), 2) for *_, best in map(best_victims, range(60))
    )
    moves = Counter(None if best is None else min(best, 2) for *_, best in map(fewest_moves, range(60)))
    assert min(found[kind] for found in (victims, moves) for kind in (None, 1, 2)) >= 4, (victims, moves)
    assert sum(best_victims(seed) != best_victims(seed, bounded=False) for seed in range(60)) >= 2


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_victims_are_the_cheapest_and_the_gang_then_fits(seed):
    jobs, gang, allowed, best = best_victims(seed)
    got = only(*objects(jobs, gang, labels={"x": "y"}), *queue(), disruption_budget({"x": "y"}, allowed))
    assert victims_of(got) == sorted(job.name for job in best or ())
    assert (got["verdict"] == NO_FIT) == (best is None)
    if best is not None:
        assert is_sound([*set(jobs) - set(best), gang._replace(nodes=tuple(nodes_of(got)))])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_moves_are_the_fewest_and_everything_then_fits(seed):
    jobs, gang, best = fewest_moves(seed)
    policy = placement_policy(
        defragmentation={"enabled": True, "maxMovesPerHour": 3}, timeLimitMilliseconds=60_000
    )
    got = only(*objects(jobs, gang, annotations=MOVABLE), *queue(preemption={}), policy)
    assert (got["verdict"] == NO_FIT, len(got["moves"])) == (best is None, best or 0)
    if best is not None:
        targets = {move["workload"].removeprefix("default/"): move["to"] for move in got["moves"]}
        moved = [
            job._replace(nodes=tuple(targets.get(job.name, job.nodes) * 2)[: len(job.nodes)]) for job in jobs
        ]
        assert is_sound([*moved, gang._replace(nodes=tuple(nodes_of(got)))])
