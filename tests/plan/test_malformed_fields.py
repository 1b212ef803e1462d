"""Whatever a field holds, `muster plan` answers or names the file; it never crashes.

Each field of a sample of every kind gets one wrong value. MUSTER_TEST_SEEDS gives it all of them.
"""

import os
from copy import deepcopy
from functools import reduce
from operator import getitem
from random import Random

import pytest

from tests import builders as make
from tests.plan import objects, storage, tenancy
from tests.plan.harness import run

WRONG = [None, "", "word", -1, 1.5, 10**30, True, [], [None], ["word"], {}, {"key": ["word"]}]
WEB = {"app": "web"}
RULED = make.template(
    ports=[80],
    labels=WEB,
    annotations={"muster.dev/required-topology": make.ZONE},
    runtimeClassName="box",
    tolerations=[{"key": "k", "operator": "Exists"}],
    volumes=storage.using("data", "new", storage.claim_spec("fast", labels=WEB))["spec"]["volumes"],
    topologySpreadConstraints=[make.spread(make.ZONE, WEB, minDomains=1)],
    affinity=make.affinity(
        apart=[make.affinity_term(make.HOSTNAME, WEB, namespaces=["default"], matchLabelKeys=["v"])],
        nodes=[{"matchExpressions": [make.expression("gen", "Gt", "1")]}],
    ),
)
TRANSFORMATION = {"input": "cpu", "strategy": "Replace", "outputs": {"cpu": "2"}}
SAMPLE = [
    make.node("b", zone="a", labels={"gen": "2"}, taints=[make.taint("k")]),
    *objects.numa_node("a", 3),
    objects.resource_slice("a", 1),
    *objects.bound_claim("data", "a"),
    objects.claim("new", storageClassName="fast"),
    objects.storage_class("fast", "a"),
    storage.REPORTING,
    storage.csi_node("b", 9),
    storage.capacity("b", 99, class_name="fast", maximumVolumeSize="50Gi"),
    storage.volume("spare", "b", storageClassName="fast", csi={"driver": "d", "volumeHandle": "h"}),
    objects.runtime_class(
        "box", overhead={"podFixed": {"cpu": "1"}}, scheduling={"nodeSelector": {"gen": "2"}}
    ),
    objects.limit_range(default={"memory": "1Gi"}),
    make.namespace("default", labels={"team": "red"}),
    make.resource_flavor("any", nodeLabels={"gen": "2"}, tolerations=[{"key": "k"}]),
    make.cluster_queue("shared", "any", covers=["cpu"], cohortName="all"),
    make.cluster_object(
        make.KUEUE, "Cohort", "all", {"spec": {"parentName": "top", "fairSharing": {"weight": 2}}}
    ),
    tenancy.configuration(
        metadata={"name": "kueue"},
        fairSharing={"preemptionStrategies": ["LessThanInitialShare"]},
        resources={"excludeResourcePrefixes": ["memory"], "transformations": [TRANSFORMATION]},
    ),
    make.local_queue("team", "shared"),
    make.placement_policy(levels=[make.ZONE]),
    make.job("j", RULED, labels={"kueue.x-k8s.io/queue-name": "team"}),
    make.jobset("s", make.Role("main", make.template())),
    make.deployment("d"),
    make.workload("w", make.Role("main", make.template()), queue="team", flavor="any", priority=1),
    tenancy.parked("p", 2, 0, queue="team", least=1, job="j"),
]
TO_PLACE = ("Job", "JobSet", "Deployment", "Workload")


def paths(value):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        yield (key,)
        yield from ((key, *rest) for rest in paths(member))


@pytest.mark.parametrize("good", SAMPLE, ids=lambda obj: f"{obj['kind']} {obj['metadata']['name']}")
def test_no_value_of_any_field_crashes(good):
    wanted = good["kind"] if good["kind"] in TO_PLACE else "Job"
    others = [obj for obj in SAMPLE if obj is not good and obj["kind"] not in set(TO_PLACE) - {wanted}]
    assert run(good, *others).code == 0
    rng, faults = Random(0), []
    for *parents, last in paths(good):
        for wrong in WRONG if "MUSTER_TEST_SEEDS" in os.environ else [rng.choice(WRONG)]:
            bad = deepcopy(good)
            reduce(getitem, parents, bad)[last] = wrong
            try:
                code, _, err = run(bad, *others)
            except Exception as crash:
                code, err = None, repr(crash)
            if code not in (0, 1) and not (code == 2 and "input.json: " in err):
                faults.append(f"{[*parents, last]} = {wrong!r}: {err}")
    assert not faults, "\n".join(faults)
