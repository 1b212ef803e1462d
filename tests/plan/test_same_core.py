"""`plan`, `map` and `explain` on the objects of a running controller give that controller's answers."""

import json
from collections import Counter
from random import Random

import pytest

from muster.api import keys
from muster.capacity.bookings import Kind
from tests.builders import (
    GPU,
    KUEUE,
    cluster_object,
    cluster_queue,
    deployment,
    job,
    placement_policy,
    pod,
    template,
)
from tests.core.stage import Stage, merged
from tests.core.test_elastic import grow, preempting
from tests.plan.harness import NO_FIT, muster, nodes, nodes_of, only, plan, run
from tests.plan.tenancy import flat, gpu_nodes, queue, running, waiting
from tests.plan.test_provisioning import bought, policy, shape


def batch(gpus):
    return template(gpus=gpus, labels={keys.CLASS_LABEL: "batch"})


def objects_of(stage):
    return list(stage.objects.values())


@pytest.fixture
def answer_of(tmp_path):
    def answer_of(stage, *command):
        (file := tmp_path / "cluster.json").write_text(json.dumps(objects_of(stage)))
        done = muster(*command, "-f", str(file), "-o", "json")
        assert done.err == ""
        return json.loads(done.out)

    return answer_of


def gpus_on_map(found, use):
    return +Counter({node["name"]: node["gpus"][use] for node in found["nodes"]})


def pinned_pods_of_an_ended_plan(stage):
    stage.start("old", batch(8), size=2)
    for rank in range(2):
        stage.create_pod("old", rank)
    stage.run()
    stage.evict("old")
    stage.clear_quota("old")
    stage.patch("Workload", "old", spec={"active": False})


def pods_larger_than_their_template(stage):
    stage.start("old", batch(5), size=2)
    stage.create_pod("old", 0)
    containers = batch(8)["spec"]["containers"]
    stage.patch("Pod", "old-0", spec={"containers": containers})
    stage.run()
    stage.bind("old-0")


def a_plan_that_is_not_admitted_yet(stage):
    stage.reserve("old", batch(8), size=2)


def an_eviction_whose_quota_is_not_cleared(stage):
    stage.start("old", batch(8), size=2)
    stage.evict("old")


@pytest.mark.parametrize(
    "situation",
    [
        pinned_pods_of_an_ended_plan,
        pods_larger_than_their_template,
        a_plan_that_is_not_admitted_yet,
        an_eviction_whose_quota_is_not_cleared,
    ],
)
def test_room_that_the_controller_has_booked_is_not_given_away(situation, answer_of):
    stage = Stage("n1", "n2")
    situation(stage)
    stage.run()
    stage.reserve("next", batch(2), priority=1)
    stage.run()
    assert stage.state("next") in ("Pending", "Parked")

    assert plan(*objects_of(stage))["next"]["verdict"] == NO_FIT
    assert not gpus_on_map(answer_of(stage, "map"), "free")
    assert "it fits on" not in " ".join(answer_of(stage, "explain", "next")["workloads"][0]["why"])


def test_a_workload_that_has_its_plan_keeps_it(answer_of):
    stage = Stage("n1")
    stage.reserve("first", batch(4))
    stage.run()
    stage.add_nodes("n0")
    stage.put(pod("other", batch(4), node="n0"))  # a new plan would fill this node

    assert nodes_of(only(*objects_of(stage))) == ["n1"]
    assert answer_of(stage, "explain", "first")["workloads"][0]["podSets"] == [
        {"name": "main", "nodes": ["n1"]}
    ]


@pytest.mark.parametrize("has_room", [False, True])
def test_a_waiting_slice_is_planned_beside_the_pods_of_its_job(has_room):
    stage = preempting(2, a=2)
    grow(stage, 3)
    stage.add_nodes(*[stage.node("a3")] * has_room)
    answer = only(*objects_of(stage))
    if has_room:
        assert sorted(nodes_of(answer)) == ["a1", "a2", "a3"]
    else:
        assert answer["reason"].startswith("needs 1 whole node")


def test_a_plan_that_no_longer_holds_is_made_again():
    stage = Stage("n1")
    stage.reserve("first")
    stage.run()
    stage.add_nodes("n2")
    stage.delete("Node", "n1")
    assert nodes_of(only(*objects_of(stage))) == ["n2"]


def test_a_workload_with_two_checks_of_musters_is_placed():
    stage = Stage("n1")
    stage.put(merged(stage.objects["AdmissionCheck", "muster"], {"metadata": {"name": "another"}}))
    stage.reserve("first")
    both = [{"name": name, "state": "Pending"} for name in ("muster", "another")]
    stage.patch("Workload", "first", status={"admissionChecks": both})
    assert nodes_of(only(*objects_of(stage))) == ["n1"]


def test_a_trial_tells_of_the_nodes_that_would_be_ordered(answer_of):
    stage = Stage("n1")
    stage.put(pod("other", template(16), node="n1"))
    stage.put(policy(shape("small", 4)))
    stage.objects["Job", "j"] = job("j", template(3))
    assert "waiting for new nodes (1 x small)" in " ".join(
        answer_of(stage, "explain", "j")["workloads"][0]["why"]
    )


@pytest.mark.parametrize("version, victims", [({}, ["default/low"]), ({"resourceVersion": "1"}, [])])
def test_only_a_workload_written_by_hand_is_taken_to_have_musters_check(version, victims):
    low, *pods = running("low", "n0", 8, 1)
    low["metadata"] |= {"uid": "low", **version}
    assert only(*flat(gpu_nodes(1), queue(), low, pods, waiting("high", 1, 8, 9)))["victims"] == victims


@pytest.mark.parametrize("spelled", ["2027-01-15 08:00:00Z", "2027-01-15T09:00:00+01:00"])
def test_a_plan_is_known_however_the_time_of_its_reservation_is_spelled(spelled):
    stage = Stage("n1", "n2")
    pods_larger_than_their_template(stage)
    stage.run()
    stage.objects["Workload", "old"]["status"]["conditions"][0]["lastTransitionTime"] = spelled
    assert only(*objects_of(stage), job("next", batch(2)))["verdict"] == NO_FIT


def test_a_map_shows_a_plan_as_booked_without_all_that_it_was_made_from(answer_of):
    stage = Stage("n1", "n2", "n3")
    a_plan_that_is_not_admitted_yet(stage)
    stage.run()
    del stage.objects["ResourceFlavor", "flavor"]  # as on a cluster, where `map` does not read it
    assert gpus_on_map(answer_of(stage, "map"), "booked") == dict.fromkeys(stage.nodes("old"), 8)


def test_a_wait_for_room_that_is_being_given_up_is_not_blamed_on_the_controller(answer_of):
    stage = Stage("n1", "n2")
    an_eviction_whose_quota_is_not_cleared(stage)
    stage.reserve("next")
    stage.run()
    (told,) = answer_of(stage, "explain", "next")["workloads"]
    assert told["state"] == "WaitingForRoom"
    assert told["unblock"][-1] == "Nothing is needed: it is planned once that room has been given up."


def test_a_ready_workload_is_told_to_wait_for_kueue(answer_of):
    stage = Stage("n1", "n2")
    a_plan_that_is_not_admitted_yet(stage)
    stage.run()
    assert "Kueue is to admit it next" in " ".join(answer_of(stage, "explain", "old")["workloads"][0]["why"])


def test_a_deadline_does_not_change_the_answer():
    objects = flat(gpu_nodes(1), queue(), running("low", "n0", 8), waiting("late", 1, 8, age=1000))
    found = only(*objects, placement_policy(waiting={"deadlineSeconds": 10}))
    assert found["hold"] == {"nodes": ["n0"], "startsBy": None}


def test_a_job_for_a_multikueue_queue_passes_through():
    check = cluster_object(
        KUEUE, "AdmissionCheck", "far", {"spec": {"controllerName": keys.MULTIKUEUE_CONTROLLER}}
    )
    queues = queue(admissionChecksStrategy={"admissionChecks": [{"name": "far"}]})
    found = only(*gpu_nodes(1), check, *queues, job("j", labels={keys.KUEUE_QUEUE: "main"}))
    assert (found["verdict"], "MultiKueue runs its pods" in found["reason"]) == ("Undecided", True)


def test_a_kind_in_wide_letters_is_refused():
    code, _, err = run(nodes("a")[0] | {"kind": "\uff2eode"}, job("j"))
    assert (code, "Node" in err) == (2, True)


def test_a_nominated_pod_has_its_room_once():
    nominated = pod("p", template(3), uid="p", resourceVersion="1")
    nominated["status"] = {"nominatedNodeName": "a"}
    assert nodes_of(only(*nodes("a b", 4), nominated, job("j", template(3)))) == ["b"]


def test_jobs_of_one_name_are_placed_apart():
    found = json.loads(run(*nodes("a b", 4), job("x", template(3)), deployment("x", template(3), 1)).out)
    assert sorted(node for workload in found["workloads"] for node in nodes_of(workload)) == ["a", "b"]


def test_nodes_are_ordered_only_for_the_replicas_that_do_not_start():
    replicas = deployment("d", template(3), 5)
    assert bought(nodes("a b c", 4), policy(shape("small", 4)), replicas) == {"small": 2}


def busy_stage(rng):
    """Jobs that have come to any point of their lives."""
    stage = Stage(*(f"n{number}" for number in range(rng.randint(3, 5))), holds={"maxClusterShare": 1})
    stage.put(cluster_queue("default", "flavor", preemption={"withinClusterQueue": "LowerPriority"}))
    for name in "abcdef":
        size = rng.randint(1, 3)
        stage.reserve(name, batch(rng.choice((2, 4, 5, 8))), size)
        stage.run()
        if stage.state(name) != "Ready":
            stage.delete("Workload", name)
        elif rng.random() < 0.85:
            stage.admit(name)
            pods = [f"{name}-{rank}" for rank in range(rng.choice((size, size, rng.randint(0, size))))]
            for rank in range(len(pods)):
                stage.create_pod(name, rank)
            stage.run()
            stage.bind(*(name for name in pods if rng.random() < 0.8))
            if rng.random() < 0.2:
                stage.evict(name)
                if rng.random() < 0.5:
                    stage.clear_quota(name)
                    stage.patch("Workload", name, spec={"active": False})
        stage.run()
    return stage


@pytest.mark.parametrize("seed", range(25))
def test_plan_and_map_agree_with_the_controller(seed, answer_of):
    rng = Random(seed)
    stage = busy_stage(rng)
    booked = Counter()
    for booking in stage.core.state.ledger.all():
        booked[booking.node] += booking.shape.requests[GPU] * (booking.kind is not Kind.HELD)
    assert gpus_on_map(answer_of(stage, "map"), "booked") == +booked

    for name in "xyz":
        stage.reserve(name, batch(rng.choice((1, 2, 4, 8))), rng.randint(1, 2), priority=rng.randint(0, 2))
    planned = plan(*objects_of(stage))
    stage.run()

    for name in "xyz":
        info = stage.core.state.workloads["default", name]
        victims = sorted("/".join(key) for key in info.hold.victims) if info.hold else []
        room = info.assumed or (info.hold if victims else None)
        expected = list(room.plan.nodes["main"]) if room else []
        assert (nodes_of(planned[name]), planned[name]["victims"]) == (expected, victims), name
