"""Rules among the pods of a gang, and the order in which kube-scheduler can bind them."""

from collections import Counter

import pytest

from tests.builders import (
    HOSTNAME,
    RACK,
    ZONE,
    Role,
    affinity,
    job,
    jobset,
    namespaced_object,
    node,
    pod,
    spread,
    template,
)
from tests.builders import affinity_term as term
from tests.plan.exhaustive import Judge, roles_of
from tests.plan.harness import NO_FIT, busy, cases, expect, nodes, nodes_of, on, only, racked, zoned

A, B, ALL = {"role": "a"}, {"role": "b"}, {"gang": "j"}


def role(name, count=1, cpu=1, *, near=(), apart=(), even=(), **spec):
    rules = {"affinity": affinity(near=near, apart=apart), "topologySpreadConstraints": list(even)}
    return Role(name, template(cpu, labels=ALL | {"role": name}, **rules, **spec), count)


def running(node_name, labels, name="p"):
    return pod(f"{name}-{node_name}", template(0), node=node_name, labels=labels)


GANGS = {
    "affinity to itself": (zoned("a1 b1 b2"), [role("a", 2, 16, near=[term(ZONE, A)])], "b1 b2"),
    "only one pod is the first": (zoned("a1 b1"), [role("a", 2, 16, near=[term(ZONE, A)])], NO_FIT),
    "two running peers open two zones": (
        [*zoned("a1 b1 c1 c2"), running("a1", A), running("b1", A)],
        [role("a", 2, 16, near=[term(ZONE, A)])],
        "a1 b1",
    ),
    "a role follows a later one": (
        nodes("m n"),
        [role("a", 2, near=[term(HOSTNAME, B)]), role("b", **on("n"))],
        "n n / n",
    ),
    "a follower on each leader's node": (
        nodes("m n", 4),
        [role("a", 2, 3, near=[term(HOSTNAME, B)]), role("b", 2)],
        "m n / m n",
    ),
    "two roles that wait for each other": (
        nodes("m"),
        [role("a", near=[term(HOSTNAME, B)]), role("b", near=[term(HOSTNAME, A)])],
        NO_FIT,
    ),
    "a running pod ends the wait": (
        [*nodes("m n"), running("n", B)],
        [role("a", near=[term(HOSTNAME, B)]), role("b", near=[term(HOSTNAME, A)])],
        "n / n",
    ),
    "the first pod must go before its peers": (
        nodes("m n"),
        [role("a", **on("m")), role("b", near=[term(HOSTNAME, ALL)], **on("n"))],
        "m / n",
    ),
    "anti-affinity between roles": (
        nodes("m n"),
        [role("a", 2), role("b", 2, apart=[term(HOSTNAME, A)])],
        "m m / n n|n n / m m",
    ),
    "anti-affinity holds in either order": (
        nodes("m"),
        [role("a", apart=[term(HOSTNAME, B)]), role("b")],
        NO_FIT,
    ),
    "anti-affinity over zones": (zoned("a1 a2 b1"), [role("a", 3, apart=[term(ZONE, A)])], NO_FIT),
    "an unlabelled node takes them all": (nodes("m"), [role("a", 3, apart=[term(ZONE, A)])], "m m m"),
    "same zone, different nodes": (
        zoned("a1 b1 b2"),
        [role("a", 2, near=[term(ZONE, A)], apart=[term(HOSTNAME, A)])],
        "b1 b2",
    ),
    "roles share a port": (nodes("m"), [role("a", ports=[80]), role("b", ports=[80])], NO_FIT),
    "roles have their own ports": (nodes("m n"), [role("a", ports=[80]), role("b", ports=[81])], r"(.) / \1"),
    "spread beats packing": (zoned("a1 b1 c1"), [role("a", 6, even=[spread(ZONE, A)])], "a1 a1 b1 b1 c1 c1"),
    "as tight as the skew allows": (
        zoned("a1 b1 c1"),
        [role("a", 4, even=[spread(ZONE, A, 2)])],
        r"(..) \1 (..) \2",
    ),
    "a full zone holds the others back": (
        [*zoned("a1 b1"), busy("b1", 15)],
        [role("a", 4, even=[spread(ZONE, A)])],
        NO_FIT,
    ),
    "minDomains caps each zone": (
        zoned("a1 b1"),
        [role("a", 3, even=[spread(ZONE, A, minDomains=3)])],
        NO_FIT,
    ),
    "an old skew need not be mended": (
        [*zoned("a1 b1"), *(running("a1", A, f"p{i}") for i in range(5))],
        [role("a", 2, even=[spread(ZONE, A)])],
        "b1 b1",
    ),
    "a role without the constraint binds last": (
        zoned("a1 b1"),
        [role("a", 3, **on("a1")), role("b", even=[spread(ZONE, ALL)])],
        "a1 a1 a1 / a1",
    ),
    "or first, to make room": (
        [*zoned("a1 b1"), busy("b1", 14)],
        [role("a", 3, 4, even=[spread(ZONE, ALL)]), role("b", 2)],
        "a1 a1 a1 / b1 b1",
    ),
    "zones and nodes at once": (
        zoned("a1 a2 b1 b2"),
        [role("a", 4, even=[spread(ZONE, A), spread(HOSTNAME, A)])],
        "a1 a2 b1 b2",
    ),
}


@cases("cluster, roles, want", GANGS)
def test_the_plan_is_right_and_can_be_bound_wave_by_wave(cluster, roles, want):
    gang, judge = jobset("j", *roles), Judge(cluster)
    assert judge.fit_together([roles_of(gang)]) == (want != NO_FIT)
    expect([*cluster, gang], want)
    if want != NO_FIT:
        assert judge.objection(roles_of(gang), only(*cluster, gang)) is None


def test_the_judge_objects_to_a_wave_that_only_works_in_one_order():
    roles = roles_of(jobset("j", role("a", 3, even=[spread(ZONE, A, nodeAffinityPolicy="Ignore")])))

    def objection(*waves):
        pod_set = {"name": "a", "nodes": ["a1", "a1", "b1"], "waves": waves}
        return Judge(zoned("a1 b1")).objection(roles, {"podSets": [pod_set]})

    assert objection(0, 1, 0) is None
    assert "refused on a1" in objection(0, 0, 0)


def test_the_judge_objects_to_a_skew_that_only_pins_would_get_past_kube_scheduler():
    roles = roles_of(jobset("j", role("a", 2, even=[spread(ZONE, A)])))
    pod_set = {"name": "a", "nodes": ["a1", "a1"], "waves": [0, 0]}
    assert "no order" in Judge(zoned("a1 b1")).objection(roles, {"podSets": [pod_set]})


@pytest.mark.parametrize(("policy", "waves"), [("Honor", 1), ("Ignore", 6)])
def test_a_spread_makes_waves_only_if_it_counts_other_nodes_for_a_pinned_pod(policy, waves):
    gang = jobset("j", role("a", 12, even=[spread(ZONE, A, nodeAffinityPolicy=policy)]))
    (pod_set,) = only(*zoned("a1 a2 a3 b1 b2 b3"), gang)["podSets"]
    assert sorted(name[0] for name in pod_set["nodes"]) == ["a"] * 6 + ["b"] * 6
    assert len(set(pod_set["waves"])) == waves


def test_pods_that_a_spread_counts_and_does_not_bind_come_in_a_later_wave():
    counted = role("a", 2, even=[spread(ZONE, ALL)]), role("b", 3)
    got = only(*zoned("a1 b1"), jobset("j", *counted))
    crowded = Counter(nodes_of(got)).most_common(1)[0][0]
    bound, others = (
        [w for w, name in zip(s["waves"], s["nodes"], strict=True) if name == crowded] for s in got["podSets"]
    )
    assert max(bound) < max(others)


def test_loaders_beside_trainers_need_two_waves():
    beside = affinity(near=[term(HOSTNAME, {"app": "trainer"})])
    loaders = Role("loaders", template(cpu=4, affinity=beside), 20)
    trainers = Role("trainers", template(cpu=4, gpus=8, labels={"app": "trainer"}), 20)
    got = only(*(node(f"n{i}", cpu=8, gpus=8) for i in range(20)), jobset("j", loaders, trainers))
    assert [set(pod_set["waves"]) for pod_set in got["podSets"]] == [{1}, {0}]


def test_min_domains_would_refuse_a_second_pod_that_is_pinned_to_the_same_node():
    gang = jobset("j", role("a", 4, even=[spread(ZONE, A, minDomains=2)]))
    roomy, tight = only(*zoned("a1 a2 b1 b2"), gang), only(*zoned("a1 b1"), gang)
    assert (sorted(nodes_of(roomy)), roomy["pinned"]) == (["a1", "a2", "b1", "b2"], True)
    assert (sorted(nodes_of(tight)), tight["pinned"]) == (["a1", "a1", "b1", "b1"], False)


def test_pods_without_such_rules_need_one_wave():
    got = only(*nodes("m n"), jobset("j", role("a", 2, 10), role("b", 2, apart=[term(HOSTNAME, B)])))
    assert len({wave for pod_set in got["podSets"] for wave in pod_set["waves"]}) == 1


def test_rules_see_the_labels_that_the_job_controller_adds():
    apart = affinity(apart=[term(HOSTNAME, {"batch.kubernetes.io/job-name": "j"})])
    expect([*nodes("m n"), job("j", template(affinity=apart), 2)], "m n")


def test_rules_see_the_labels_that_the_jobset_controller_adds():
    apart = affinity(apart=[term(HOSTNAME, {"jobset.sigs.k8s.io/replicatedjob-name": "a"})])
    expect([*nodes("m n"), jobset("j", Role("a", template(affinity=apart), 2))], "m n")


def exclusive_jobs(replicas):
    annotations = {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}
    return jobset("j", Role("a", template(), 2, replicas), annotations=annotations)


def test_exclusive_placement_gives_each_job_of_a_jobset_its_own_rack():
    cluster = racked("abr1 abr2 abs1 abt1")
    racks = [name[2] for name in nodes_of(only(*cluster, exclusive_jobs(3)))]
    assert racks[::2] == racks[1::2]
    assert sorted(racks[::2]) == ["r", "s", "t"]
    expect([*cluster, exclusive_jobs(4)], NO_FIT)


def test_exclusive_placement_avoids_the_rack_of_another_jobset():
    other = running("abr1", {"jobset.sigs.k8s.io/job-key": "0123abcd", "jobset.sigs.k8s.io/priority": "0"})
    expect([*racked("abr1 abr2"), other, exclusive_jobs(1)], NO_FIT)
    expect([*racked("abr1 abr2 abs1"), other, exclusive_jobs(1)], "abs1 abs1")


def test_exclusive_placement_of_a_leader_worker_set():
    spec = {"replicas": 1, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template(16)}}
    annotations = {"leaderworkerset.sigs.k8s.io/exclusive-topology": RACK}
    group = namespaced_object(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "g", {"spec": spec}, annotations=annotations
    )
    other = running("abr1", {"leaderworkerset.sigs.k8s.io/group-key": "0123abcd"})
    expect([*racked("abr1 abr2 abr3 abs1 abt1"), other, group], NO_FIT)
    assert sorted(nodes_of(only(*racked("abr1 abr2 abs1 abs2 bbt1"), other, group))) == ["abs1", "abs2"]
