"""The flavor, the count and the victims that `muster plan` gives a job whose queue is in the files."""

import json

import pytest
import yaml

from muster.api import keys
from muster.model.parking import EQUAL_COMPLETIONS, MIN_PARALLELISM, SKIPPED
from tests.builders import (
    GPU,
    KUEUE,
    RACK,
    affinity,
    cluster_object,
    cluster_queue,
    deployment,
    expression,
    job,
    local_queue,
    namespace,
    namespaced_object,
    node,
    placement_policy,
    resource_flavor,
    taint,
    template,
    topology,
)
from tests.grouped import member
from tests.plan.harness import NO_FIT, busy, cases, muster, nodes_of, only, plan, run
from tests.plan.tenancy import (
    LOWER_PRIORITY,
    MOVABLE,
    configuration,
    flat,
    gpu_nodes,
    parked,
    pools,
    queue_with,
    running,
    victims_of,
    waiting,
)

IN_MAIN = {keys.KUEUE_QUEUE: "main"}
RECLAIM = {"reclaimWithinCohort": "Any"}
# The webhook parks a job at once where Kueue could preempt for it. Elsewhere Kueue has the first word.
either_way = pytest.mark.parametrize("preemption", [{}, {"withinClusterQueue": "LowerOrNewerEqualPriority"}])


def queued(name, pods, least=None, gpus=8, **metadata):
    notes = least and {MIN_PARALLELISM: str(least)}
    return job(name, template(gpus=gpus), pods, labels=IN_MAIN, annotations=notes, **metadata)


def given(answer):
    """Such as `b: b0 b1`, or the verdict."""
    if answer["verdict"] != "Placed":
        return answer["verdict"]
    (pod_set,) = answer["podSets"]
    assert pod_set["count"] == len(pod_set["nodes"])
    return f"{' '.join(pod_set['flavors'])}: {' '.join(sorted(pod_set['nodes']))}"


@either_way
@cases(
    "quota, others, want",
    {
        "the first": ({"a": 16, "b": 16}, [], "a: a0 a1"),
        "in the queue's order": ({"b": 16, "a": 16}, [], "b: b0 b1"),
        "the first has no room": ({"a": 16, "b": 16}, [busy("a0", gpus=1)], "b: b0 b1"),
        "the first has no quota": ({"a": 8, "b": 16}, [], "b: b0 b1"),
        "room on one, quota on the other": ({"a": 16, "b": 8}, [busy("a0", gpus=1)], NO_FIT),
        "no room on any": ({"a": 16, "b": 16}, [busy("a0", gpus=1), busy("b0", gpus=1)], NO_FIT),
    },
)
def test_every_flavor_is_tried_within_quota(preemption, quota, others, want):
    objects = flat(pools(a=2, b=2), queue_with(quota, preemption=preemption), others, queued("j", 2))
    assert given(only(*objects)) == want


def test_a_flavor_that_need_not_borrow_comes_first_if_the_queue_says_so():
    def flavor(**spec):
        own = queue_with({"a": 0, "b": 8}, cohortName="c", **spec)
        return given(
            only(*flat(pools(a=1, b=1), own, queue_with({"a": 8}, "lender", cohortName="c"), queued("j", 1)))
        )

    assert flavor() == "a: a0"
    assert flavor(flavorFungibility={"whenCanBorrow": "TryNextFlavor"}) == "b: b0"


@either_way
@cases(
    "quota, nodes, least, count",
    {
        "all fit": (32, 4, 2, 4),
        "room for three": (32, 3, 2, 3),
        "quota for three": (24, 4, 2, 3),
        "quota for three and room for two": (24, 2, 2, 2),
        "room for too few": (32, 1, 2, 0),
        "quota for too few": (8, 4, 2, 0),
        "it accepts no fewer": (32, 3, None, 0),
    },
)
def test_partial_admission_takes_the_largest_count(preemption, quota, nodes, least, count):
    got = only(*flat(pools(a=nodes), queue_with({"a": quota}, preemption=preemption), queued("j", 4, least)))
    (pod_set,) = got["podSets"]
    assert (len(pod_set["nodes"]), pod_set["count"], pod_set["fullCount"]) == (count, count or 4, 4)


def test_all_pods_on_a_later_flavor_come_before_fewer_on_the_first():
    got = only(*flat(pools(a=2, b=3), queue_with({"a": 24, "b": 24}), queued("j", 3, 1)))
    assert given(got) == "b: b0 b1 b2"


@pytest.mark.parametrize("least", ["0", "4", "two", "-1", "2.0"])
def test_a_least_count_that_kueue_refuses_is_bad_input(least):
    code, _, err = run(*flat(pools(a=1), queue_with({"a": 8}), queued("j", 4, least)))
    assert code == 2 and "Job default/j: metadata.annotations" in err and "below its 4 pods" in err


def test_the_table_has_flavors_and_counts_only_if_the_files_have_queues():
    def table(*objects):
        return [line.split()[4:] for line in run(*flat(*objects), output="table").out.splitlines()]

    assert table(pools(a=1), queue_with({"a": 16}), queued("j", 2, 1)) == [
        ["PODSET", "PODS", "FLAVORS", "NODES"],
        ["main", "1", "of", "2", "a", "a0"],
    ]
    assert table(pools(a=1), queued("j", 1)) == [["PODSET", "PODS", "NODES"], ["main", "1", "a0"]]


@either_way
def test_running_workloads_and_earlier_jobs_use_up_the_quota(preemption):
    objects = gpu_nodes(4), queue_with({"any": 24}, preemption=preemption), running("old", "n0", 8, 1)
    got = plan(*flat(objects, queued("x", 1), queued("y", 2), queued("z", 1)))
    assert [answer["verdict"] for answer in got.values()] == ["Placed", NO_FIT, "Placed"]
    assert got["y"]["reason"].startswith("No quota: ClusterQueue main is short of")


def test_a_workload_that_has_quota_keeps_it_from_a_later_job():
    got = plan(*flat(gpu_nodes(2), queue_with({"any": 8}), queued("new", 1), waiting("has", 1, 8)))
    assert (got["has"]["verdict"], got["new"]["reason"][:8]) == ("Placed", "No quota")


@either_way
def test_a_gang_without_room_leaves_its_quota_to_the_next(preemption):
    objects = flat(gpu_nodes(1), queue_with({"any": 16}, preemption=preemption))
    got = plan(*objects, queued("big", 2), queued("small", 1))
    assert (given(got["big"]), given(got["small"])) == (NO_FIT, "any: n0")


def test_quota_that_can_never_suffice_is_named():
    got = only(*flat(gpu_nodes(4), queue_with({"any": 8}), queued("j", 3)))
    short = f"ClusterQueue main is short of 16 {GPU} of flavor any"
    assert (got["verdict"], got["reason"]) == (NO_FIT, f"No quota: {short}, even if nothing else had quota")


def test_a_resource_that_the_queue_does_not_cover_has_no_quota_unless_kueue_ignores_such():
    objects = flat(gpu_nodes(1), queue_with({"any": 8}), job("j", template(1, "1Gi"), labels=IN_MAIN))
    assert only(*objects)["reason"] == "No quota: ClusterQueue main does not cover memory"
    assert (
        given(only(*objects, configuration(resources={"quotaCheckStrategy": "IgnoreUndeclared"})))
        == "any: n0"
    )


def test_a_job_that_no_flavor_suits_has_no_quota():
    tainted = resource_flavor("a", nodeTaints=[taint("team", "x")])
    got = only(*flat(pools(a=1), queue_with({"a": 8}), tainted, queued("j", 1)))
    assert (got["verdict"], "no flavor of ClusterQueue main suits" in got["reason"]) == (NO_FIT, True)


def test_kueues_topology_annotation_leads_to_the_flavor_with_a_topology():
    tas = resource_flavor("b", nodeLabels={"pool": "b"}, topologyName="racks"), topology("racks", RACK)
    objects = flat(pools(a=1, b=1, rack="r"), queue_with({"b": 8, "a": 8}), tas)
    asking = template(gpus=8, annotations={"kueue.x-k8s.io/podset-required-topology": RACK})
    assert given(only(*objects, queued("j", 1))) == "a: a0"
    assert given(only(*objects, job("j", asking, labels=IN_MAIN))) == "b: b0"


@either_way
@pytest.mark.parametrize("strategy, want", [("StrictFIFO", "Undecided"), ("BestEffortFIFO", "any: n0")])
def test_a_strict_queue_lets_nothing_pass_its_head(preemption, strategy, want):
    own = queue_with({"any": 99}, queueingStrategy=strategy, preemption=preemption)
    got = plan(*flat(gpu_nodes(1), own, queued("big", 2), queued("small", 1)))
    assert (given(got["big"]), given(got["small"])) == (NO_FIT, want)
    assert ("is StrictFIFO" in got["small"]["reason"]) == (strategy == "StrictFIFO")


@either_way
def test_a_strict_queue_goes_on_once_its_head_has_another_flavor(preemption):
    own = queue_with({"a": 99, "b": 99}, queueingStrategy="StrictFIFO", preemption=preemption)
    got = plan(*flat(pools(a=1, b=2), own, queued("big", 2), queued("small", 1)))
    assert (given(got["big"]), given(got["small"])) == ("b: b0 b1", "a: a0")


@cases(
    "spec, others, reason",
    {
        "stopped": ({"stopPolicy": "Hold"}, [], "it would wait: its queue is not active"),
        "another team's": (
            {"namespaceSelector": {"matchLabels": {"team": "x"}}},
            [namespace("default")],
            "it would wait: ClusterQueue main does not select its namespace",
        ),
        "namespaces unknown": ({"namespaceSelector": {"matchLabels": {"team": "x"}}}, [], ""),
    },
)
def test_a_queue_that_admits_nothing(spec, others, reason):
    assert (
        only(*flat(gpu_nodes(1), queue_with({"any": 8}, **spec), others, queued("j", 1)))["reason"] == reason
    )


def test_gangs_that_fit_only_together_are_still_arranged():
    sizes = [node("n0", gpus=4), node("n1", gpus=6)]
    got = plan(
        *flat(sizes, queue_with({"any": 10}), *(queued(f"j{i}", 1, gpus=g) for i, g in enumerate((3, 4, 3))))
    )
    assert [nodes_of(answer) for answer in got.values()] == [["n1"], ["n0"], ["n1"]]


def test_replicas_are_spread_over_flavors_and_stop_at_the_quota():
    def replicas(quota):
        return only(
            *flat(pools(a=2, b=2), queue_with(quota), deployment("d", template(gpus=8), 3, labels=IN_MAIN))
        )

    assert given(replicas({"a": 16, "b": 16})) in ("a b: a0 a1 b0", "a b: a0 a1 b1")
    assert "2 of the 3 would start" in replicas({"a": 8, "b": 8})["reason"]


def test_a_group_of_pods_gets_the_next_flavor():
    pods = [member(f"p{i}", minimum=2, cpu=40) for i in range(2)]
    for pod in pods:
        pod["metadata"]["labels"] |= IN_MAIN
    assert (
        given(
            only(*flat(pools(a=1, b=2), queue_with({"a": 0, "b": 0}), cluster_queue("main", "a", "b"), pods))
        )
        == "b: b0 b1"
    )


def test_victims_are_chosen_for_quota_where_nodes_are_free():
    jobs = running("low", "n0", 8, 1), running("lower", "n1", 8, 0)
    own = queue_with({"any": 16}, preemption=LOWER_PRIORITY)
    assert victims_of(only(*flat(gpu_nodes(3), own, jobs, parked("high", 1, 8, 5)))) == ["lower"]


def test_nothing_is_evicted_for_quota_if_the_gang_would_have_no_room():
    own, blocker = queue_with({"any": 16}, preemption=LOWER_PRIORITY), busy("n1", gpus=1)
    got = only(*flat(gpu_nodes(2), own, blocker, running("low", "n0", 8, 1), parked("high", 2, 8, 5)))
    assert (got["verdict"], got["victims"]) == (NO_FIT, [])


@pytest.mark.parametrize("others_quota, victims", [(16, []), (8, ["b"])])
def test_a_queue_with_no_status_borrows_what_its_workloads_add_up_to(others_quota, victims):
    own = queue_with({"any": 16}, cohortName="c", preemption=RECLAIM)
    jobs = running("a", "n0", 8, ran=99, queue="other"), running("b", "n1", 8, ran=9, queue="other")
    other = queue_with({"any": others_quota}, "other", cohortName="c")
    assert victims_of(only(*flat(gpu_nodes(2), own, other, jobs, queued("j", 1)))) == victims


def cohort(name, gpus=0, **spec):
    groups = queue_with({"any": gpus})[1]["spec"]["resourceGroups"]
    return cluster_object(KUEUE, "Cohort", name, {"spec": {"resourceGroups": groups, **spec}})


def test_a_cohorts_own_quota_and_its_parents_are_lent():
    objects = flat(gpu_nodes(2), queue_with({"any": 0}, cohortName="team"), queued("j", 2))
    assert given(only(*objects, cohort("team", 8), cohort("all", 8))) == NO_FIT
    assert given(only(*objects, cohort("team", 8, parentName="all"), cohort("all", 8))) == "any: n0 n1"


def in_config_map(settings):
    data = {
        "controller_manager_config.yaml": settings if isinstance(settings, str) else yaml.safe_dump(settings)
    }
    return namespaced_object("v1", "ConfigMap", "kueue-manager-config", {"data": data}, "kueue-system")


OLD = {"apiVersion": "config.kueue.x-k8s.io/v1beta1"}
FAIR = {"preemptionStrategies": ["LessThanOrEqualToFinalShare"]}


@cases(
    "settings, victims",
    {
        "none": ([], 0),
        "an object": ([configuration(fairSharing=FAIR)], 1),
        "a ConfigMap": ([in_config_map(configuration(fairSharing=FAIR))], 1),
        "v1beta1, on": ([configuration(fairSharing={"enable": True}) | OLD], 1),
        "v1beta1, off": ([configuration(fairSharing={"enable": False}) | OLD], 0),
        "the last counts": ([configuration(fairSharing=FAIR), in_config_map(configuration())], 0),
        "another project's": (
            [
                in_config_map(
                    configuration(fairSharing=FAIR) | {"apiVersion": "config.jobset.x-k8s.io/v1alpha1"}
                )
            ],
            0,
        ),
    },
)
def test_fair_sharing_is_read_from_kueues_configuration(settings, victims):
    queues = [queue_with({"any": 0}, name, cohortName="c", preemption=RECLAIM) for name in ("main", "other")]
    jobs = [running(f"j{i}", f"n{i}", 8, queue="other") for i in range(2)]
    got = only(*flat(gpu_nodes(2), queues, cohort("c", 16), jobs, settings, queued("j", 1)))
    assert len(got["victims"]) == victims


def test_a_resource_that_kueue_is_set_to_ignore_needs_no_quota():
    objects = flat(gpu_nodes(1), queue_with({"any": 0}), queued("j", 1))
    ignoring = configuration(resources={"excludeResourcePrefixes": ["nvidia.com/"]})
    assert (given(only(*objects)), given(only(*objects, ignoring))) == (NO_FIT, "any: n0")


@cases(
    "obj, problem",
    {
        "a Cohort's field": (
            cohort("c", parentname="all"),
            "Cohort c: spec.parentname: unknown field; did you mean parentName?",
        ),
        "a Cohort's quota": (cohort("c", "lots"), "Cohort c: spec.resourceGroups[0]"),
        "a Cohort's kind": (cohort("c") | {"kind": "Cohorts"}, "did you mean Cohort of"),
        "a queue's field": (queue_with({}, flavourFungibility={})[0], "did you mean flavorFungibility?"),
        "a setting": (configuration(fairsharing={}), "fairsharing: unknown field; did you mean fairSharing?"),
        "a setting in a ConfigMap": (
            in_config_map(configuration(resources={"excludeResourcePrefix": []})),
            "ConfigMap kueue-system/kueue-manager-config: controller_manager_config.yaml: resources.",
        ),
        "a strategy": (
            configuration(fairSharing={"preemptionStrategies": ["Fairest"]}),
            "fairSharing.preemptionStrategies: expected",
        ),
        "a type": (
            configuration(resources={"transformations": 3}),
            "resources.transformations: expected a list",
        ),
        "a ConfigMap's kind": (in_config_map(configuration()) | {"kind": "Configmap"}, "expected ConfigMap"),
        "no YAML": (
            in_config_map("apiVersion: config.kueue.x-k8s.io/v1beta2\nx: ["),
            "controller_manager_config.yaml: line",
        ),
    },
)
def test_a_mistake_in_a_cohort_or_the_configuration_is_named(obj, problem):
    code, _, err = run(node("n"), obj, job("j"))
    assert code == 2 and problem in err, err


def test_a_cluster_queue_that_the_files_lack_is_told():
    objects = flat(gpu_nodes(1), queue_with({"any": 0}), local_queue("main", "mian"), queued("j", 1))
    code, _, err = run(*objects)
    assert code == 0 and "ClusterQueue mian is not in the files, so no quota" in err


def test_a_parked_workload_waits_and_a_paused_one_does_not():
    paused = parked("paused", 1, 8)
    del paused["metadata"]["labels"][keys.PARKED]
    for queues in (queue_with({"any": 16}), []):
        assert list(plan(*flat(gpu_nodes(2), queues, paused, parked("parked", 1, 8)))) == ["parked"]
        assert nodes_of(only(*flat(gpu_nodes(1), queues, paused, parked("parked", 1, 8)))) == ["n0"]


def test_a_flavor_that_muster_has_ruled_out_is_tried_again():
    skipping = affinity(nodes=[{"matchExpressions": [expression("pool", "NotIn", "a", SKIPPED)]}])
    got = only(*flat(pools(a=1, b=1), queue_with({"a": 8, "b": 8}), parked("w", 1, 8, affinity=skipping)))
    assert given(got) == "a: a0"


@cases(
    "parallelism, completions, notes, full",
    {
        "lowered": (2, 9, {keys.LOWERED: "4 to 2"}, 4),
        "few completions": (2, 3, {keys.LOWERED: "4 to 2"}, 3),
        "completions follow": (2, 2, {keys.LOWERED: "4 to 2", EQUAL_COMPLETIONS: "true"}, 4),
        "its user has set another size": (2, 9, {keys.LOWERED: "4 to 3"}, 2),
    },
)
def test_a_lowered_job_has_its_full_size(parallelism, completions, notes, full):
    spec = {"completions": completions, "suspend": True}
    owner = job("j", template(gpus=8), parallelism, spec=spec, annotations=notes, uid="u")
    made = parked("w", parallelism, 8, least=1, job="j")
    for nodes in (4, 1):
        (pod_set,) = only(*flat(gpu_nodes(nodes), queue_with({"any": 99}), owner, made))["podSets"]
        assert (pod_set["count"], pod_set["fullCount"]) == (min(nodes, full), full)


def test_a_parked_workload_that_has_waited_has_nodes_held():
    got = only(
        *flat(gpu_nodes(1), queue_with({"any": 16}), running("old", "n0", 8), parked("w", 1, 8, age=999))
    )
    assert (got["verdict"], got["hold"]["nodes"], got["podSets"][0]["flavors"]) == (NO_FIT, ["n0"], ["any"])


def test_defrag_moves_nothing_for_a_job_that_fits_another_flavor_or_has_no_quota(tmp_path):
    def moves(quota):
        jobs = [running(f"j{i}", f"a{i}", 1, flavor="a", annotations=MOVABLE) for i in range(2)]
        objects = flat(pools(a=2, b=1), queue_with(quota), jobs, queued("j", 1), placement_policy())
        (file := tmp_path / "in.json").write_text(json.dumps(objects))
        (got,) = json.loads(muster("defrag", "-f", str(file), "-o", "json").out)["workloads"]
        return got["podSets"][0]["flavors"], len(got["moves"])

    assert moves({"a": 16, "b": 8}) == (["b"], 0)
    assert moves({"a": 16, "b": 0}) == (["a"], 1)
    assert moves({"a": 8, "b": 0}) == ([], 0)
