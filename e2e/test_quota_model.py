"""`muster.quota` against plain Kueue: for each new Workload, the same flavor, or the same victims.

The Workloads have no jobs and the queues no check, so Kueue alone decides, and by quota alone.
"""

from collections import Counter
from dataclasses import replace
from random import Random

from e2e.cluster.api import has_condition
from e2e.versus.manifests import Manifests, catalog_of
from e2e.versus.scenarios import PRIORITIES, NodeSpec, Scenario, draw_queues
from muster.model.workload import read_workload
from muster.quota.assignments import FlavorAssigner, reserved_assignment
from muster.quota.flavors import QuotaMode, flavor_rank, quota_fit
from muster.quota.preemption import PreemptionRules, Reservation
from muster.quota.queues import QueueTree
from muster.quota.usage import Quota
from tests import builders
from tests.builders import GPU, Role, template

WORKLOADS = 16


def test_the_model_chooses_the_flavor_and_the_victims_that_kueue_does(world, pytestconfig):
    outcomes = Counter()
    for seed in pytestconfig.getoption("--quota-seeds"):
        for name, expected, found in play(world, seed):
            assert found == expected, f"seed {seed}, Workload {name}"
            outcomes[found[0]] += 1
    print(dict(outcomes))
    assert outcomes["flavor"]
    assert outcomes["victims"], "nothing was preempted; try more seeds"


def play(world, seed):
    """Yields each Workload's name, the model's answer and Kueue's. Only those that have quota stay."""
    draw, prefix = Random(seed), f"{world.name}-{seed}-"
    flavors = "abc"[: draw.choice([1, 1, 2, 2, 3])]
    cohorts, queues = draw_queues(draw, dict.fromkeys(flavors, 24 // len(flavors)))
    scenario = Scenario(seed, tuple(NodeSpec("", flavor, "") for flavor in flavors), cohorts, queues, {})
    objects = Manifests(scenario, prefix).queues()
    # With several flavors and resources, Kueue may answer once for each flavor.
    has_cpus = len(flavors) == 1
    stored = [world.create(with_cpus(obj) if has_cpus else obj) for obj in objects]
    for queue in queues:
        world.wait_condition("LocalQueue", prefix + queue.name, "Active")
    catalog = catalog_of([world.get(obj["kind"], obj["metadata"]["name"]) for obj in stored])
    tree, reservations, labels = QueueTree(catalog), {}, {"seed": str(seed)}

    for number in range(WORKLOADS):
        # The last queue borrows first.
        name, queue = f"{prefix}{number}", prefix + (queues[-1] if number < 6 else draw.choice(queues)).name
        pod = template(draw.choice([1, 2, 6]) if has_cpus else None, gpus=draw.choice([1, 2, 2, 4]))
        role, priority = Role("main", pod, draw.choice([1, 1, 2])), draw.choice(PRIORITIES[: 2 + number // 6])
        created = world.create(builders.workload(name, role, queue=queue, priority=priority, labels=labels))
        expected = predicted(read_workload(created), catalog, tree, list(reservations.values()))
        decided = decision(world, name)
        if has_condition(decided, "QuotaReserved"):
            workload = read_workload(decided)
            assignment = reserved_assignment(workload, tree.queues[queue], catalog)
            since = workload.conditions["QuotaReserved"].timestamp("lastTransitionTime")
            reservations[name] = replace(reservation(workload, assignment), reserved_at=since)
            yield name, expected, ("flavor", assignment.flavor_names)
            continue
        world.delete("Workload", name)
        others = world.list("Workload", f"seed={seed}")
        victims = sorted(other["metadata"]["name"] for other in others if has_condition(other, "Evicted"))
        for victim in victims:
            world.delete("Workload", victim)
            del reservations[victim]
        yield name, expected, ("victims", victims) if victims else ("waits",)


def with_cpus(obj):
    """Gives a ClusterQueue or a Cohort as many CPUs as GPUs."""
    for group in obj["spec"].get("resourceGroups", []):
        group["coveredResources"] = [GPU, "cpu"]
        for flavor in group["flavors"]:
            flavor["resources"].append(flavor["resources"][0] | {"name": "cpu"})
    return obj


def decision(world, name):
    def decided():
        workload = world.get("Workload", name)
        return (
            workload
            if any(has_condition(workload, "QuotaReserved", status) for status in ("True", "False"))
            else None
        )

    return world.wait(decided, f"Kueue to decide on {name}")


def reservation(workload, assignment):
    queue, usage = workload.local_queue, assignment.usage
    return Reservation(workload.key, queue, usage, workload.priority, workload.queued_at, uid=workload.uid)


def predicted(workload, catalog, tree, reservations):
    quota, queue = Quota(tree, {}), tree.queues[workload.local_queue]
    for other in reservations:
        quota.add(other.queue, other.usage)
    fits = {
        assignment: quota_fit(quota, reservation(workload, assignment), lambda: reservations)
        for assignment in FlavorAssigner(workload, queue, catalog).assignments([workload.pod_sets[0].count])
    }
    chosen = min(fits, key=lambda assignment: flavor_rank(queue, fits[assignment]))
    if fits[chosen].mode is QuotaMode.FIT:
        return "flavor", chosen.flavor_names
    rules = PreemptionRules(quota, reservation(workload, chosen), quota.shortfall(queue.name, chosen.usage))
    targets = rules.targets(rules.candidates(reservations))
    return ("victims", sorted(target.key[1] for target in targets)) if targets else ("waits",)
