"""What `muster plan` prints: its JSON, its table, its reasons, its errors and its exit codes."""

import io
import json
import re
import sys
from functools import reduce
from operator import getitem

import yaml

from muster.api import keys
from tests.builders import (
    BLOCK,
    GPU,
    HOSTNAME,
    RACK,
    ZONE,
    Role,
    affinity,
    affinity_term,
    deployment,
    expression,
    job,
    jobset,
    node,
    placement_policy,
    pod,
    spread,
    taint,
    template,
    workload,
)
from tests.plan.harness import NO_FIT, busy, cases, muster, nodes, only, racked, run, zoned
from tests.plan.objects import bound_claim, mounting, numa_node

WEB = {"app": "web"}


def test_the_json_of_a_plan():
    code, out, err = run(node("a"), job("train", count=2, namespace="ml"), deployment("web"))
    answer = json.loads(out)
    by_name = {each["name"]: each for each in answer["workloads"]}
    want = {
        "namespace": "ml",
        "class": "batch",
        "verdict": "Placed",
        "optimal": True,
        "victims": [],
        "reason": "",
    }
    assert (code, err) == (0, "")
    assert answer["solveSeconds"] >= 0
    assert {field: by_name["train"][field] for field in want} == want
    assert [(s["name"], s["nodes"]) for s in by_name["train"]["podSets"]] == [("main", ["a", "a"])]
    assert (by_name["web"]["class"], by_name["web"]["podSets"][0]["name"]) == ("service", "main")


def test_the_table_and_the_exit_code_when_one_workload_does_not_fit():
    code, out, _ = run(node("node-a"), job("small"), job("huge", template(99)), output="table")
    assert code == 1
    assert re.search(r"small.*Placed.*node-a", out), out
    assert re.search(r"huge.*NoFit", out), out


def test_nothing_to_place_is_success():
    code, out, _ = run(node("a"))
    assert (code, json.loads(out)["workloads"]) == (0, [])


def test_a_cluster_dump_and_a_handwritten_job_on_stdin(tmp_path, monkeypatch):
    dump = tmp_path / "cluster.yaml"
    listed = {
        "kind": "List",
        "items": [node("a", labels={"cuda": "12.10"}), node("b", labels={"cuda": "12.1"})],
    }
    dump.write_text(yaml.safe_dump(listed), encoding="utf-16", newline="\r\n")
    by_hand = """
        apiVersion: batch/v1
        kind: Job
        metadata: {name: j, creationTimestamp: 2026-01-01T00:00:00Z}
        spec:
          template:
            spec:
              nodeSelector: {cuda: 12.10}
              containers: [{name: c, resources: {requests: {cpu: 0.5, memory: 1e9}}}]
    """
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(by_hand.encode())))
    code, out, err = muster("plan", "-f", str(dump), "-f", "-", "-o", "json")
    assert code == 0, err
    (placed,) = json.loads(out)["workloads"]
    assert (placed["namespace"], placed["podSets"][0]["nodes"]) == ("default", ["a"])


def wishing(wishes, count=1, cpu=1):
    return job("train", template(cpu, annotations=wishes), count, namespace="ml")


def rack(name, size):
    return [node(f"{name}-{i}", zone="z", block="b", rack=name) for i in range(size)]


REASONS = {
    "the best rack and the level that fits": (
        [*rack("r1", 3), *rack("r2", 4), *rack("r3", 6), wishing({keys.REQUIRED_TOPOLOGY: RACK}, 8, 16)],
        [r"\b8\b", "rack", r"\br3\b", r"\b6\b", "block"],
    ),
    "a pod larger than any node": ([*nodes("a b", 24), job("j", template(37))], ["(?i)cpu", "37", "24"]),
    "memory and not CPU": ([node("a"), job("j", template(1, "100Gi"))], ["memory", "100Gi", "64Gi"]),
    "a resource that no node has": ([node("a"), job("j", template(gpus=1))], [GPU]),
    "pod slots": ([node("a", pods=3), job("j", template("1m"), 5)], [r"\b5\b", r"\b3\b", "pod"]),
    "a taint": ([node("a", taints=[taint("dedicated")]), job("j")], ["taint", "dedicated"]),
    "a selector": ([node("a"), job("j", template(nodeSelector={"disk": "ssd"}))], ["(?i)selector", "disk"]),
    "a cordon": ([node("a", cordoned=True), job("j")], ["cordon|unschedulable"]),
    "a host port": ([*nodes("a b"), job("j", template(ports=[8080]), 3)], ["(?i)port", "8080"]),
    "anti-affinity": (
        [
            *nodes("a b"),
            job("j", template(labels=WEB, affinity=affinity(apart=[affinity_term(HOSTNAME, WEB)])), 3),
        ],
        ["(?i)anti-?affinity", r"\b3\b", r"\b2\b"],
    ),
    "topology spread": (
        [
            *zoned("a1 b1"),
            busy("b1", 16),
            job("j", template(labels=WEB, topologySpreadConstraints=[spread(ZONE, WEB)]), 2),
        ],
        ["(?i)spread|skew"],
    ),
    "a volume": ([*zoned("a1"), *bound_claim("data", "b"), job("j", mounting("data"))], ["data"]),
    "NUMA": ([*numa_node("a", 2, 2), job("j", template(gpus=4))], ["NUMA"]),
    "the role that does not fit": (
        [node("a"), jobset("j", Role("leader", template()), Role("workers", template(20)))],
        ["workers"],
    ),
    "no nodes": ([job("j")], ["no node"]),
}


@cases("objects, patterns", REASONS)
def test_a_no_fit_names_its_cause(objects, patterns):
    got = only(*objects)
    assert got["verdict"] == NO_FIT
    assert [pattern for pattern in patterns if not re.search(pattern, got["reason"])] == [], got["reason"]


def spoiled(obj, path, value):
    *parents, last = (int(part) if part.isdigit() else part for part in path.split("/"))
    reduce(getitem, parents, obj)[last] = value
    return obj


def train(pod_template=None, count=1):
    return job("train", pod_template, count, namespace="ml")


TRAIN, POD_SPEC = "Job ml/train", "spec.template.spec"
BAD_INPUT = {
    "a quantity": (train(template("lots")), TRAIN, f"{POD_SPEC}.containers[0].resources.requests.cpu"),
    "a unit": (train(template(1, "4GB")), TRAIN, "resources.requests.memory"),
    "a negative request": (train(template(-1)), TRAIN, "resources.requests.cpu"),
    "a negative count": (spoiled(train(), "spec/parallelism", -1), TRAIN, "spec.parallelism"),
    "a word for a count": (spoiled(train(), "spec/parallelism", "two"), TRAIN, "spec.parallelism"),
    "too many pods": (train(count=20_001), TRAIN, "20"),
    "far too many pods": (jobset("j", Role("a", template(), 10**9, 10**9)), "JobSet default/j", "20"),
    "no template": (spoiled(train(), "spec/template", None), TRAIN, "spec.template"),
    "containers as a mapping": (train(template(containers={"name": "c"})), TRAIN, f"{POD_SPEC}.containers"),
    "a selector as a list": (train(template(nodeSelector=["a"])), TRAIN, f"{POD_SPEC}.nodeSelector"),
    "an operator": (
        train(template(affinity=affinity(nodes=[{"matchExpressions": [expression("a", "Is", "b")]}]))),
        TRAIN,
        "matchExpressions[0].operator",
    ),
    "no topologyKey": (
        train(template(affinity=affinity(apart=[{"labelSelector": {}}]))),
        TRAIN,
        "topologyKey",
    ),
    "a skew of zero": (train(template(topologySpreadConstraints=[spread(ZONE, WEB, 0)])), TRAIN, "maxSkew"),
    "a level that is none": (wishing({keys.REQUIRED_TOPOLOGY: "example.com/row"}), TRAIN, "example.com/row"),
    "a preferred level that is none": (
        wishing({keys.GANG_PREFERRED_TOPOLOGY: "row"}),
        TRAIN,
        keys.GANG_PREFERRED_TOPOLOGY,
    ),
    "a slice size in words": (
        wishing({keys.SLICE_TOPOLOGY: RACK, keys.SLICE_SIZE: "two"}),
        TRAIN,
        "slice-size",
    ),
    "a slice size of zero": (wishing({keys.SLICE_TOPOLOGY: RACK, keys.SLICE_SIZE: "0"}), TRAIN, "slice-size"),
    "slices without a size": (wishing({keys.SLICE_TOPOLOGY: RACK}), TRAIN, "slice-size"),
    "layers that are not JSON": (wishing({keys.SLICE_CONSTRAINTS: "[{"}), TRAIN, keys.SLICE_CONSTRAINTS),
    "a class": (job("train", namespace="ml", labels={keys.CLASS_LABEL: "bulk"}), TRAIN, keys.CLASS_LABEL),
    "a time": (job("train", namespace="ml", creationTimestamp="noon"), TRAIN, "metadata.creationTimestamp"),
    "a node's quantity": (node("n", "many"), "Node n", "status.allocatable.cpu"),
    "a taint's effect": (node("n", taints=[taint("k", effect="Never")]), "Node n", "spec.taints[0].effect"),
    "a node without a name": (spoiled(node("n"), "metadata/name", None), "Node", "metadata.name"),
    "a running pod": (pod("p", template("x"), node="abr1"), "Pod default/p", "spec.containers[0].resources"),
    "a JobSet's role": (jobset("j", Role("a", template("x"))), "JobSet default/j", "spec.replicatedJobs[0]"),
    "a Workload's podSet": (workload("w", Role("a", template("x"))), "Workload default/w", "spec.podSets[0]"),
    "a Deployment's replicas": (deployment("d", replicas=1.5), "Deployment default/d", "spec.replicas"),
    "a weight": (
        placement_policy(weights={"topology": -1}),
        "PlacementPolicy default",
        "spec.weights.topology",
    ),
    "a policy's typo": (placement_policy(topologyLevel=[]), "PlacementPolicy default", "spec.topologyLevel"),
    "a level twice": (
        placement_policy(levels=[RACK, RACK]),
        "PlacementPolicy default",
        "spec.topologyLevels",
    ),
}


@cases("bad, title, field", BAD_INPUT)
def test_bad_input_names_the_file_the_object_and_the_field(bad, title, field):
    code, out, err = run(*racked("abr1"), job("fine"), bad)
    assert (code, out) == (2, "")
    assert re.search(f"input.json: .*{re.escape(title)}: .*{re.escape(field)}", err), err


def test_with_detected_levels_a_key_must_be_on_some_node():
    code, _, err = run(placement_policy(levels=None), *zoned("a1"), wishing({keys.REQUIRED_TOPOLOGY: BLOCK}))
    assert code == 2
    assert TRAIN in err and BLOCK in err


def test_the_largest_workload_is_accepted():
    got = only(*nodes("a b", pods=10_000), train(template("1m"), 20_000))
    assert len(got["podSets"][0]["nodes"]) == 20_000


def test_unreadable_files_exit_with_2(tmp_path):
    (tmp_path / "bad.yaml").write_text("kind: Job\nspec: [")
    for name in ("bad.yaml", "missing.yaml"):
        code, out, err = muster("plan", "-f", str(tmp_path / name))
        assert (code, out) == (2, "")
        assert name in err


def test_a_misspelt_wish_or_kind_is_an_error_and_a_missing_priority_class_a_warning():
    typo = run(node("a"), job("j", template(annotations={"muster.dev/require-topology": RACK})))
    assert (typo.code, "muster.dev/required-topology" in typo.err) == (2, True)
    assert "did you mean Node" in run(node("a") | {"kind": "NODE"}, job("j", template())).err
    urgent = job("j", template(), labels={"kueue.x-k8s.io/priority-class": "urgent"})
    assert "WorkloadPriorityClass urgent is not in the files" in run(node("a"), urgent).err


def test_a_gang_wish_on_the_job_itself_counts():
    nodes = [node(zone, cpu=1, zone=zone) for zone in "ab"]
    assert run(*nodes, job("j", template(), 2)).code == 0
    assert (
        run(*nodes, job("j", template(), 2, annotations={"muster.dev/gang-required-topology": ZONE})).code
        == 1
    )
