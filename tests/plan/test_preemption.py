"""What `muster plan` evicts for a gang that has no room, and what it never does."""

from tests.builders import (
    HOSTNAME,
    RACK,
    affinity,
    affinity_term,
    cluster_object,
    job,
    node,
    placement_policy,
    template,
)
from tests.plan.harness import NO_FIT, busy, cases, nodes_of, only, plan
from tests.plan.tenancy import (
    ago,
    disruption_budget,
    flat,
    gpu_nodes,
    queue,
    queue_with,
    running,
    victims_of,
    waiting,
)

BIG = waiting("big", 1, 8, 100)
RECLAIM = {"reclaimWithinCohort": "Any"}


def test_n1_all_lower_jobs_go_together():
    jobs = [running(f"low{i}", f"n{i // 4}", 2, 50) for i in range(8)]
    got = only(*flat(gpu_nodes(2), queue(), jobs, waiting("gang", 8, 2, 100)))
    assert victims_of(got) == [f"low{i}" for i in range(8)]
    assert sorted(nodes_of(got)) == ["n0"] * 4 + ["n1"] * 4


def test_n2_nothing_is_evicted_in_vain_and_a_small_job_evicts_one():
    jobs = [running(f"j{n}-{i}", f"n{n}", 1, 100 if i < 6 else 10) for n in range(4) for i in range(8)]
    got = plan(
        *flat(gpu_nodes(4), queue(), jobs, waiting("big", 1, 8, 100, age=9), waiting("small", 1, 1, 100))
    )
    assert (got["big"]["verdict"], got["big"]["victims"]) == (NO_FIT, [])
    (victim,) = victims_of(got["small"])
    assert victim[-1] in "67"
    assert nodes_of(got["small"]) == [f"n{victim[1]}"]


def test_n3_batch_never_takes_a_service():
    got = only(*flat(gpu_nodes(1), queue(), running("web", "n0", 8, 50, kind="service"), BIG))
    assert (got["verdict"], got["victims"]) == (NO_FIT, [])


def test_n4_a_service_takes_the_cheapest_batch_gang():
    gangs = [running("wide", "n0 n1", 8, 10), running("narrow", "n2", 8, 10)]
    replicas = [waiting(f"web-{i}", 1, 2, 100, kind="service") for i in range(3)]
    for got in plan(*flat(gpu_nodes(3), queue(), gangs, replicas)).values():
        assert (victims_of(got), nodes_of(got)) == (["narrow"], ["n2"])


# Beside two nodes and BIG: the rest of the cluster, and the victims or None for no room.
CHOICES = {
    "lowest priority before least work": (
        [running("wide", "n0 elsewhere", 8, 10), running("small", "n1", 1, 20)],
        "wide",
    ),
    "fewest accelerators": ([running("a", "n0", 4, 10), running("b", "n1 n1 n1", 1, 10)], "b"),
    "then fewest pods": ([running("a", "n0 n0", 2, 10), running("b", "n1", 4, 10, ran=9999)], "b"),
    "then least run time": ([running("a", "n0", 4, 10, ran=900), running("b", "n1", 4, 10, ran=30)], "b"),
    "a gang counts whole": ([running("a", "n0 elsewhere elsewhere", 2, 10), running("b", "n1", 4, 10)], "b"),
    "equal priority": ([running("a", "n0 n1", 8, 100)], None),
    "higher priority": ([running("a", "n0 n1", 8, 101)], None),
    "a pod that no queue knows": ([busy("n0", gpus=8), busy("n1", gpus=8)], None),
    "do not evict": (
        [
            running("a", "n0", 1, 1, annotations={"muster.dev/do-not-evict": "true"}),
            running("b", "n1", 8, 50),
        ],
        "b",
    ),
    "a spent budget": (
        [running("a", "n0", 1, 1), running("b", "n1", 8, 50), disruption_budget({"app": "a"}, allowed=0)],
        "b",
    ),
    "a budget over several workloads": (
        [
            *(running(name, "n0", 1, 1, labels={"tier": "x"}) for name in "ab"),
            running("c", "n1", 8, 50),
            disruption_budget({"tier": "x"}, allowed=1),
        ],
        "c",
    ),
    "a budget that allows it": (
        [running("a", "n0 n0", 1, 1), running("b", "n1", 8, 50), disruption_budget({"app": "a"}, allowed=2)],
        "a",
    ),
    "a budget without a status": (
        [
            running("a", "n0 n0", 1, 1),
            running("b", "n1", 8, 50),
            disruption_budget({"app": "a"}, minAvailable="50%"),
        ],
        "b",
    ),
    "the queue's policy is Never": ([running("a", "n0 n1", 8, 1), queue(preemption={})], None),
    "preemption is off": (
        [running("a", "n0 n1", 8, 1), placement_policy(preemption={"enabled": False})],
        None,
    ),
}


def outcome(*objects):
    got = only(*flat(gpu_nodes(2), queue(), *objects))
    assert (got["verdict"] == NO_FIT) == (not got["victims"])
    return " ".join(victims_of(got)) or None


@cases("others, want", CHOICES)
def test_choice(others, want):
    assert outcome(others, BIG) == want


@cases(
    "preemption, cohort, others_quota, want",
    {
        "all allow it": (RECLAIM, "shared", 8, "a"),
        "not the queue": ({"withinClusterQueue": "LowerPriority"}, "shared", 8, None),
        "another cohort": (RECLAIM, "another", 8, None),
        "it borrows nothing": (RECLAIM, "shared", 16, None),
    },
)
def test_another_queue(preemption, cohort, others_quota, want):
    other = queue_with({"any": others_quota}, "other", cohortName=cohort)
    own = queue(preemption=preemption, cohortName="shared")
    assert outcome(own, other, running("a", "n0 n1", 8, 1, queue="other"), BIG) == want


def test_a_gang_that_never_preempts():
    low = running("a", "n0 n1", 8, 1)
    patient = cluster_object(
        "scheduling.k8s.io/v1", "PriorityClass", "p", {"value": 9, "preemptionPolicy": "Never"}
    )
    assert outcome(low, waiting("big", 1, 8, 100, preemptionPolicy="Never")) is None
    assert outcome(low, patient, waiting("big", 1, 8, 100, priorityClassName="p")) is None


def test_a_victim_may_be_in_the_way_by_a_port_or_by_anti_affinity():
    cluster = [running("a", "n0", 1, 1, ports=[80]), busy("n1", gpus=8)]
    assert outcome(cluster, waiting("w", 1, 1, 100, ports=[80])) == "a"
    shy = affinity(apart=[affinity_term(HOSTNAME, {"app": "a"})])
    assert outcome(cluster, waiting("w", 1, 1, 100, affinity=shy)) == "a"


def test_a_pod_that_the_gang_must_be_near_is_not_evicted():
    near = affinity(near=[affinity_term(HOSTNAME, {"app": "a"})])
    cluster = [running("a", "n0", 1, 1), running("b", "n0", 7, 9), busy("n1", gpus=8)]
    assert outcome(cluster, waiting("w", 1, 1, 100, affinity=near)) == "b"


def test_victims_are_chosen_in_the_shape_that_the_gang_needs():
    nodes = [gpu_nodes(2, zone="z", block="b", rack=rack) for rack in "rs"]
    sizes = {"r0": 1, "r1": 8, "s0": 2, "s1": 3}
    jobs = [running(f"on-{name}", name, gpus, 1) for name, gpus in sizes.items()]
    gang = waiting("gang", 2, 8, 100, annotations={"muster.dev/required-topology": RACK})
    assert victims_of(only(*flat(nodes, queue(), jobs, gang))) == ["on-s0", "on-s1"]


def test_nothing_is_evicted_if_pods_that_are_leaving_will_make_the_room():
    leaving = busy("n0", gpus=8, deletionTimestamp=ago(-30))
    got = only(*flat(gpu_nodes(2), queue(), leaving, running("a", "n1", 1, 1), BIG))
    assert (got["verdict"], got["victims"], got["hold"]["nodes"]) == (NO_FIT, [], ["n0"])


def test_the_room_that_is_freed_for_one_gang_is_not_given_to_the_next():
    got = plan(*flat(gpu_nodes(1), queue(), running("a", "n0", 4, 1), BIG, waiting("next", 1, 4, 50)))
    assert victims_of(got["big"]) == ["a"]
    assert got["next"]["verdict"] == NO_FIT
    assert "held for default/big" in got["next"]["reason"]


def test_the_extra_pods_of_a_group_go_alone_or_with_their_minimum():
    def group(minimum, extra):
        follower = running("extra", extra, 4, 1)
        follower[0]["metadata"]["ownerReferences"] = [{"kind": "Workload", "name": "minimum"}]
        return [running("minimum", minimum, 4, 1), follower]

    assert outcome(group("n0 n0", "n1"), BIG) == "extra"
    assert outcome(group("n0", "n1"), busy("n1", gpus=4), BIG) == "extra minimum"


def test_reclaiming_stops_once_the_other_queue_is_within_its_quota():
    def taken(others_quota, own_quota=8, **preemption):
        other = queue_with({"any": others_quota}, "other", cohortName="c")
        own = queue_with({"any": own_quota}, preemption=RECLAIM | preemption, cohortName="c")
        lender = queue_with({"any": 8}, "lender", cohortName="c")
        jobs = [running(name, "n0", 4, 1, queue="other") for name in "ab"]
        return outcome(own, other, lender, jobs, busy("n1", gpus=8), BIG)

    assert (taken(0), taken(7)) == ("a b", None)
    assert taken(0, own_quota=0) is None
    assert taken(0, own_quota=0, borrowWithinCohort={"policy": "LowerPriority"}) == "a b"
    limited = {"policy": "LowerPriority", "maxPriorityThreshold": 0}
    assert taken(0, own_quota=0, borrowWithinCohort=limited) is None


def test_among_equal_victims_the_gang_gets_its_preferred_topology():
    nodes = [node(f"n{i}", gpus=8, zone="z", block="b", rack=rack) for i, rack in enumerate("rsst")]
    jobs = [running(f"j{i}", f"n{i}", 8, 1, ran=0) for i in range(4)]
    for made, *_ in jobs:
        made["status"]["conditions"] = jobs[0][0]["status"]["conditions"]
    gang = waiting("gang", 2, 8, 100, annotations={"muster.dev/preferred-topology": RACK})
    assert victims_of(only(*flat(nodes, queue(), jobs, gang))) == ["j1", "j2"]


def test_do_not_evict_on_the_job_itself():
    victim = running("a", "n0 n1", 8, 1)
    victim[0]["metadata"]["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": "Job", "name": "a"}]
    assert outcome(victim, job("a", template()), BIG) == "a"
    assert outcome(victim, job("a", template(), annotations={"muster.dev/do-not-evict": "true"}), BIG) is None
