"""The choice of new nodes, as `muster plan` reports it."""

import json
import os
from functools import cache
from itertools import product
from random import Random
from typing import NamedTuple

import pytest

from muster.api import keys
from tests.builders import (
    GPU,
    HOSTNAME,
    KUEUE,
    RACK,
    affinity,
    affinity_term,
    cluster_object,
    job,
    node,
    placement_policy,
    pod,
    taint,
    template,
)
from tests.plan.harness import NO_FIT, busy, cases, only, run
from tests.plan.tenancy import flat, gpu_nodes, queue, running, victims_of, waiting

SEEDS = int(os.environ.get("MUSTER_TEST_SEEDS", "240")) // 3
TYPE = "node.kubernetes.io/instance-type"


def shape(name, cpu, cost=1, most=100, *, resources=None, labels=None, **fields):
    allocatable, labels = {"cpu": cpu} | (resources or {}), {TYPE: name} | (labels or {})
    return {
        "name": name,
        "allocatable": allocatable,
        "labels": labels,
        "cost": cost,
        "maxNodes": most,
    } | fields


def policy(*shapes, method="ProvisioningRequest"):
    settings = {"method": method, "shapes": list(shapes)}
    return placement_policy(provisioning=settings, timeLimitMilliseconds=60_000)


def report(*objects):
    result = run(*flat(*objects))
    assert result.code in (0, 1), result.err
    return json.loads(result.out)


def bought(*objects):
    return {n["shape"]: n["count"] for each in report(*objects)["provisioning"] for n in each["nodes"]}


N8 = [
    policy(shape("small", 4, 0.17), shape("medium", 16, 0.68), shape("large", 64, 2.72)),
    *(job(f"j{i}", template(2)) for i in range(32)),
]


def test_n8_one_large_node_is_asked_for_and_all_jobs_fit_on_it():
    found = report(N8)
    (wanted,) = found["provisioning"]
    assert wanted["nodes"] == [{"shape": "large", "count": 1, "onTheirWay": 0, "cost": 2.72}]
    assert (wanted["policy"], wanted["optimal"], len(wanted["workloads"])) == ("default", True, 32)
    for each in found["workloads"]:
        assert each["verdict"] == NO_FIT
        assert "waiting for new nodes (1 x large)" in each["reason"]
        assert "even if the cluster were empty" not in each["reason"]
    row = run(*N8, output="table").out.splitlines()[-1]
    assert row.split() == ["large", "1", "0", "2.72", "default", "ProvisioningRequest"]

    joined = run(*N8, node("n", 64, labels={TYPE: "large"}))
    assert (joined.code, json.loads(joined.out)["provisioning"]) == (0, [])


SIZES = policy(shape("small", 4, 4), shape("large", 16, 12))
TAINTED = policy(shape("spot", 4, 1, taints=[taint("spot")]), shape("usual", 4, 3))
APART = affinity(apart=[affinity_term(HOSTNAME, {"app": "a"})])
IN_ONE_RACK = template(4, annotations={keys.REQUIRED_TOPOLOGY: RACK})
GPUS = policy(shape("gpu", 64, resources={GPU: 8}))
KUEUES_CHECK = cluster_object(
    KUEUE, "AdmissionCheck", "theirs", {"spec": {"controllerName": "kueue.x-k8s.io/provisioning-request"}}
)


@cases(
    ("objects", "want"),
    {
        "off by default": ([job("j")], {}),
        "cheapest before fewest": ([SIZES, job("j", template(4), 2)], {"small": 2}),
        "a mix": ([SIZES, job("j", template(4), 5)], {"small": 1, "large": 1}),
        "free room is used": ([SIZES, node("n", 12), job("j", template(4), 4)], {"small": 1}),
        "but not that of a placed job": (
            [SIZES, node("n", 4), job("a", template(4)), job("b", template(4))],
            {"small": 1},
        ),
        "a taint": ([TAINTED, job("j")], {"usual": 1}),
        "a toleration": (
            [TAINTED, job("j", template(tolerations=[{"key": "spot", "operator": "Exists"}]))],
            {"spot": 1},
        ),
        "a nodeSelector": ([SIZES, job("j", template(nodeSelector={TYPE: "large"}))], {"large": 1}),
        "a host port": ([SIZES, *(job(name, template(ports=[80])) for name in "ab")], {"small": 2}),
        "another gang's anti-affinity": (
            [SIZES, job("a", template(labels={"app": "a"})), job("b", template(affinity=APART))],
            {"small": 2},
        ),
        "a rack that no shape promises means one node": ([SIZES, job("j", IN_ONE_RACK, 2)], {"large": 1}),
        "nodes that exist count against the maximum": (
            [
                policy(shape("small", 4, 1, most=2), shape("dear", 4, 9)),
                node("n", 4, labels={TYPE: "small"}),
                busy("n", 4),
                job("j", template(4), 2),
            ],
            {"small": 1, "dear": 1},
        ),
        "no part of a gang": ([policy(shape("small", 4, most=1)), job("j", template(4), 2)], {}),
        "a gang that preempts": (
            [GPUS, queue(), node("n", 64, gpus=8), running("low", "n", 8), waiting("high", 1, 8, 9)],
            {},
        ),
        "a gang that cannot": (
            [GPUS, queue(), node("n", 64, gpus=8), running("low", "n", 8), waiting("equal", 1, 8)],
            {"gpu": 1},
        ),
        "Kueue's own check": (
            [
                GPUS,
                KUEUES_CHECK,
                queue(admissionChecksStrategy={"admissionChecks": [{"name": "theirs"}]}),
                waiting("gang", 1, 8),
            ],
            {},
        ),
    },
)
def test_what_is_bought(objects, want):
    assert bought(objects) == want


def test_under_a_maximum_the_higher_priority_is_served_and_the_rest_are_told():
    limited = policy(shape("gpu", 64, most=3, resources={GPU: 8}))
    gangs = [waiting("low", 1, 8, 1), waiting("middle", 2, 8, 2), waiting("high", 2, 8, 3)]
    found = report(limited, queue(), gangs)
    assert found["provisioning"][0]["workloads"] == ["default/high", "default/low"]
    assert "maxNodes" in next(each["reason"] for each in found["workloads"] if each["name"] == "middle")


def test_an_order_in_the_files_counts_as_on_its_way():
    line = {"shape": "small", "nodes": 2, "pods": 2}
    order = {
        "name": "o",
        "policy": "default",
        "method": "ProvisioningRequest",
        "expires": 1e12,
        "lines": [line],
    }
    marks = {"labels": {keys.PLACEHOLDER: "node"}, "annotations": {keys.ORDER: json.dumps(order)}}
    stored = cluster_object("v1", "PodTemplate", "o-0", {}, namespace=keys.PLACEHOLDER_NAMESPACE, **marks)
    (wanted,) = report(SIZES, stored, job("j", template(4), 3))["provisioning"]
    assert wanted["nodes"] == [{"shape": "small", "count": 1, "onTheirWay": 2, "cost": 4}]


def test_admit_unpinned_is_shown_except_for_a_required_topology():
    unpinned = policy(method="AdmitUnpinned")
    assert "would pass through unpinned" in only(unpinned, job("j"))["reason"]
    assert "unpinned" not in only(unpinned, job("j", IN_ONE_RACK, 2))["reason"]


@pytest.mark.parametrize(("namespace", "verdict"), [(keys.PLACEHOLDER_NAMESPACE, "Placed"), ("ml", NO_FIT)])
def test_only_a_placeholder_in_musters_namespace_takes_no_room(namespace, verdict):
    lookalike = pod("p", template(4), node="n", labels={keys.PLACEHOLDER: "slot"}, namespace=namespace)
    assert only(node("n", 4), lookalike, job("j"))["verdict"] == verdict


@cases(
    ("bad", "message"),
    {
        "a name twice": (policy(shape("a", 1), shape("a", 2)), "two shapes are called a"),
        "a label key": (
            policy(shape("a", 1, labels={"a key!": "x"})),
            "shapes[0].labels: 'a key!' is not a valid label key",
        ),
        "a long prefix": (policy(shape("a", 1, labels={"p" * 254 + "/k": "x"})), "is not a valid label key"),
        "a label value": (
            policy(shape("a", 1, labels={"k": "x y"})),
            "'x y' is not a valid value for the label k",
        ),
        "a taint": (
            policy(shape("a", 1, taints=[{"key": "a b", "effect": "NoSchedule"}])),
            "shapes[0].taints[0].key",
        ),
        "a quantity": (policy(shape("a", "lots")), "spec.provisioning.shapes[0].allocatable.cpu: 'lots'"),
    },
)
def test_a_bad_policy_is_named(bad, message):
    result = run(bad, job("j"))
    assert result.code == 2
    assert message in result.err


# Against exhaustive search


class Kind(NamedTuple):
    name: str
    cpu: int
    memory: int
    cost: int
    most: int
    tainted: bool


class Pod(NamedTuple):
    job: str
    cpu: int
    memory: int
    tolerates: bool
    only_on: str
    port: bool
    solitary: bool


def instance(seed):
    rng = Random(seed)
    kinds = [
        Kind(
            name, *rng.choices([4, 6, 8, 12], k=2), rng.randint(1, 4), rng.randint(1, 3), rng.random() < 0.25
        )
        for name in "abc"
    ]
    jobs = []
    for i in range(rng.randint(1, 3)):
        tolerates, selects, port, solitary = (rng.random() < odds for odds in (0.6, 0.15, 0.2, 0.2))
        sizes = rng.randint(1, 6), rng.randint(1, 6)
        jobs.append(
            (Pod(f"j{i}", *sizes, tolerates, rng.choice("abc") * selects, port, solitary), rng.randint(1, 3))
        )
    return kinds, jobs


def holds(kind, pods):
    return (
        sum(each.cpu for each in pods) <= kind.cpu
        and sum(each.memory for each in pods) <= kind.memory
        and sum(each.port for each in pods) <= 1
        and all(p.only_on in ("", kind.name) and (p.tolerates or not kind.tainted) for p in pods)
        and all(pods.count(each) == 1 for each in pods if each.solitary)
    )


@cache
def packs(nodes, pods):
    """`nodes` are pairs of a kind and the pods on it."""
    return not pods or any(
        packs(tuple(sorted((*nodes[:i], (kind, (*load, pods[0])), *nodes[i + 1 :]))), pods[1:])
        for i, (kind, load) in enumerate(nodes)
        if holds(kind, (*load, pods[0]))
    )


def empty_nodes(kinds, counts):
    return tuple((kind, ()) for kind, count in zip(kinds, counts, strict=True) for _ in range(count))


def price(nodes):
    return sum(kind.cost for kind, _ in nodes), len(nodes)


def manifest_of(each, count, age):
    fields = {"tolerations": [{"key": "t", "operator": "Exists"}]} if each.tolerates else {}
    fields |= {"nodeSelector": {TYPE: each.only_on}} if each.only_on else {}
    fields |= (
        {"affinity": affinity(apart=[affinity_term(HOSTNAME, {"app": each.job})])} if each.solitary else {}
    )
    pod_template = template(each.cpu, each.memory, ports=[80] * each.port, labels={"app": each.job}, **fields)
    return job(each.job, pod_template, count, creationTimestamp=f"2026-01-01T00:00:0{age}Z")


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_gangs_served_and_the_price_equal_exhaustive_search(seed):
    kinds, jobs = instance(seed)
    choices = sorted((empty_nodes(kinds, n) for n in product(*(range(k.most + 1) for k in kinds))), key=price)
    pods = ()
    for each, count in jobs:  # oldest first
        pods += (each,) * count * packs(choices[-1], pods + (each,) * count)
    shapes = [
        shape(k.name, k.cpu, k.cost, k.most, resources={"memory": k.memory}, taints=[taint("t")] * k.tainted)
        for k in kinds
    ]

    found = report(policy(*shapes), [manifest_of(*each, age) for age, each in enumerate(jobs)])[
        "provisioning"
    ]

    assert {name for each in found for name in each["workloads"]} == {f"default/{p.job}" for p in pods}
    counts = {n["shape"]: n["count"] for each in found for n in each["nodes"]}
    nodes = empty_nodes(kinds, [counts.get(k.name, 0) for k in kinds])
    assert nodes in choices
    assert packs(nodes, pods)
    assert price(nodes) == price(next(each for each in choices if packs(each, pods)))
    assert all(each["optimal"] for each in found)


def test_a_preemption_outlasts_the_time_in_which_nodes_are_chosen():
    hasty = policy(shape("small", 4, 4))
    hasty["spec"]["preemption"] = {"timeoutSeconds": 1}
    jobs = [running("low", "n0", 8, 1), waiting("high", 1, 8, 9), waiting("blocked", 1, 8, 0)]
    found = {entry["name"]: entry for entry in report(hasty, gpu_nodes(1), queue(), *jobs)["workloads"]}
    assert (found["high"]["verdict"], victims_of(found["high"])) == ("Placed", ["low"])
