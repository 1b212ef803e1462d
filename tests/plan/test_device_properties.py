"""Seeded gangs with device claims, against an exhaustive search. MUSTER_DEVICE_SEEDS=2000 is the full run."""

import os
from collections import Counter, defaultdict
from functools import partial
from random import Random

from tests.plan import device_instances as instances
from tests.plan.harness import only

SEEDS = int(os.environ.get("MUSTER_DEVICE_SEEDS", "200"))


def is_safe(instance, name, claims):
    """In one wave, and with no partition that kube-scheduler could turn down and leak the counters of."""
    partitions = [one for one in instance.devices if one.node == name and one.slices]
    may_leak = any(one.is_tainted or claim.same_root for one in partitions for claim in claims)
    return not may_leak and instances.always_serves(instance, name, [claims])


def check(seed):
    """Gives the kind of answer."""
    rng = Random(f"devices {seed}")
    instance = instances.random_cluster(rng, rng.randint(2, 5))
    instance.roles = instances.random_roles(rng)
    objects = [*instances.classes(), *instances.cluster_objects(instance)]
    objects += instances.gang_objects("j", instance.roles)
    rng.shuffle(objects)

    answer = only(*objects)

    fewest = instances.fewest_nodes(instance, partial(instances.could_serve, instance))
    assert answer["verdict"] == ("Placed" if fewest else "NoFit"), (seed, answer)
    if not fewest:
        return "NoFit"
    arrivals = defaultdict(lambda: defaultdict(list))
    for pod_set in answer["podSets"]:
        for name, wave in zip(pod_set["nodes"], pod_set["waves"], strict=True):
            arrivals[name][wave].append(instance.roles[pod_set["name"]][0])
    assert not answer["optimal"] or len(arrivals) == fewest, (seed, answer)
    for name, by_wave in arrivals.items():
        waves = [by_wave[wave] for wave in sorted(by_wave)]
        assert instances.could_serve(instance, name, [claim for wave in waves for claim in wave]), (
            seed,
            answer,
        )
        assert not answer["pinned"] or instances.always_serves(instance, name, waves), (seed, answer)
    if not answer["pinned"]:
        safe = instances.fewest_nodes(instance, partial(is_safe, instance))
        assert safe is None, (seed, answer)
        return "unpinned"
    return "in waves" if any(len(by_wave) > 1 for by_wave in arrivals.values()) else "pinned"


def test_every_verdict_agrees_with_an_exhaustive_search():
    kinds = Counter(map(check, range(SEEDS)))
    print(dict(kinds))
    assert kinds.keys() >= {"NoFit", "pinned", "in waves"}, kinds
