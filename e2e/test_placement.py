"""Each kind of job is placed whole, and kube-scheduler binds it where the plan says."""

from e2e.cluster.api import manifest
from e2e.cluster.objects import await_labelling
from e2e.placing import (
    INDEX,
    WHOLE_NODE,
    by_rank,
    evictions,
    gpu_nodes,
    metric,
    name_of,
    node_of,
    occupy,
    per_node,
    placement,
    planned,
    pod_group,
    stops,
    submit,
    wait_check,
    wait_metric,
    wait_warning,
)
from muster.api import keys
from tests.builders import (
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
    pod,
    template,
)


def test_a_job_with_no_queue_is_classified_placed_and_bound_rank_by_rank(world):
    world.add_nodes(
        *gpu_nodes("a1", "a2", zone="z", block="b", rack="a"),
        *gpu_nodes("b1", "b2", "b3", zone="z", block="b", rack="b"),
    )
    rule = {"name": "batch", "match": {"namespaces": [world.namespace]}, "set": {"localQueue": world.queue}}
    world.apply(manifest(keys.API_VERSION, "QueuePolicy", world.name, spec={"rules": [rule]}))
    await_labelling(world.api, world.namespace)
    batches = metric(world, "muster_batch_size_count")

    train = world.create(job("train", template(gpus=4), 6))

    pods = world.wait_running(train, 6)
    assert train["metadata"]["labels"][keys.CLASS_LABEL] == "batch"
    assert per_node(pods) == {"b1": 2, "b2": 2, "b3": 2}
    assert by_rank(pods) == planned(world, train)
    started = world.get("Job", "train")["spec"]["template"]
    assert started["spec"]["nodeSelector"][RACK] == "b"
    assert started["metadata"]["labels"][keys.PLAN_LABEL] == placement(world, train)["plan"]
    assert world.check(train)["message"] == "Placed 6 pods on 3 nodes"
    assert metric(world, "muster_batch_size_count") == batches + 1
    wait_metric(world, "muster_booked_slots", 0)

    world.delete("Job", "train")
    world.wait(lambda: not world.list("Placement"), "the Placement to go with its Workload")


def test_p1_half_a_gang_never_starts_and_the_whole_does_once_there_is_room(world):
    world.add_nodes(*gpu_nodes("n1", "n2", "n3"))
    occupy(world, "n1", "on-n1", gpus=1)
    blocker = occupy(world, "n2", "on-n2", gpus=1)

    gang = submit(world, job("gang", WHOLE_NODE, 2))

    reason = wait_check(world, gang, "Pending", "No room")["message"]
    assert "needs 2 whole nodes" in reason and "only 1 whole node is free" in reason
    assert wait_warning(world, gang, "NoRoom")["message"].startswith(reason)
    assert world.get("Job", "gang")["spec"]["suspend"] and not world.pods(gang)

    world.finish(blocker)
    assert per_node(world.wait_running(gang, 2)) == {"n2": 1, "n3": 1}
    assert (evictions(world, gang), stops(world, gang)) == (1, 0)  # it was parked


def test_p2_a_jobset_fits_only_if_its_roles_are_placed_together(world):
    world.add_nodes(node("seven", cpu=7), node("six", cpu=6))
    roles = [Role("small", template(2), 2), Role("five", template(5)), Role("four", template(4))]

    gang = submit(world, jobset("gang", *roles))

    pods = world.wait_running(gang, 4)
    found = sorted((node_of(each), each["metadata"]["labels"][keys.KUEUE_PODSET]) for each in pods)
    assert found == [("seven", "five"), ("seven", "small"), ("six", "four"), ("six", "small")]


def test_p5_small_pods_share_one_node(world):
    world.add_nodes(*gpu_nodes(*(f"n{i}" for i in range(8))))

    gang = submit(world, job("gang", template(gpus=1), 8))

    pods = world.wait_running(gang, 8)
    assert per_node(pods) == {planned(world, gang)[0]: 8}
    selector = world.get("Job", "gang")["spec"]["template"]["spec"]["nodeSelector"]
    assert selector[keys.HOSTNAME] == node_of(pods[0])


def test_p6_a_deployment_spreads_over_zones(world):
    world.add_nodes(*(node(f"{zone}{i}", zone=zone) for zone in "abc" for i in (1, 2)))

    web = submit(world, deployment("web", replicas=3))

    pods = world.wait_running(web, 3)
    assert sorted(each["spec"]["nodeSelector"][ZONE] for each in pods) == ["a", "b", "c"]
    assert sorted(node_of(each)[0] for each in pods) == ["a", "b", "c"]


def test_the_child_jobs_of_a_jobset_get_their_slots_by_rank(world):
    world.add_nodes(*gpu_nodes("n1", "n2", "n3", "n4"))

    gang = submit(world, jobset("gang", Role("workers", WHOLE_NODE, 2, replicas=2)))

    def rank(each):
        return each["metadata"]["labels"]["jobset.sigs.k8s.io/job-index"], each["metadata"]["labels"][INDEX]

    pods = sorted(world.wait_running(gang, 4), key=rank)
    assert list(map(node_of, pods)) == planned(world, gang, "workers")


def test_later_completions_reuse_the_slots_and_the_last_ones_free_them(world):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    gang = submit(world, job("gang", WHOLE_NODE, 2, spec={"completions": 4}))
    first = world.wait_running(gang, 2)
    rival = submit(world, job("rival", WHOLE_NODE))
    wait_check(world, rival, "Pending", "No room")

    world.finish(*first)
    world.wait(lambda: len(world.pods(gang)) == 4, "the next two pods")
    second = world.wait_running(gang, 2)
    assert per_node(second) == {"n1": 1, "n2": 1}
    assert not world.pods(rival)

    world.finish(second[0])
    assert node_of(world.wait_running(rival, 1)[0]) == node_of(second[0])


def test_a_replacement_pod_gets_the_slot_of_the_one_that_failed(world):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    gang = submit(world, job("gang", WHOLE_NODE, 2))
    before = world.wait_running(gang, 2)
    rival = submit(world, job("rival", WHOLE_NODE))
    wait_check(world, rival, "Pending", "No room")

    world.finish(before[1], exit_code=1)

    world.wait(lambda: len(world.pods(gang)) == 3, "the replacement")
    assert by_rank(world.wait_running(gang, 2)) == by_rank(before)
    assert not world.pods(rival)


def test_a_plain_pod_fills_a_used_node(world):
    world.add_nodes(*gpu_nodes("empty", "used"))
    occupy(world, "used", gpus=6, labels={keys.CLASS_LABEL: "batch"})

    single = submit(world, pod("single", template(gpus=2, restartPolicy="Never")))

    (running,) = world.wait_running(single, 1)
    assert node_of(running) == running["spec"]["nodeSelector"][HOSTNAME] == "used"


def test_a_pod_group_is_pinned_by_the_rules_of_its_real_pods(world):
    world.add_nodes(*gpu_nodes("n1", "n2", "n3"))
    apart = affinity(apart=[affinity_term(HOSTNAME, {"app": "ring"})])

    members = pod_group(world, "ring", template(labels={"app": "ring"}, affinity=apart), 3)

    pods = world.wait_running(None, 3)
    (pod_set,) = placement(world, members[0])["podSets"]
    assert sorted(each["spec"]["nodeSelector"][HOSTNAME] for each in pods) == ["n1", "n2", "n3"]
    assert sorted(pod_set["nodes"]) == ["n1", "n2", "n3"]


def test_a_statefulsets_pods_take_their_slots_one_after_another_and_again(world):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    one_gang = template(gpus=8, labels={keys.GROUP_LABEL: "db"})
    database = submit(world, deployment("db", one_gang, 2) | {"kind": "StatefulSet"})
    before = world.wait_running(database, 2)
    assert list(map(node_of, before)) == planned(world, database)

    world.delete("Pod", "db-1")

    world.wait(lambda: before[1]["metadata"]["uid"] not in str(world.pods(database)), "the pod to go")
    after = world.wait_running(database, 2)
    assert [each["spec"]["nodeSelector"][HOSTNAME] for each in after] == planned(world, database)


def test_a_jobs_pods_are_pinned_by_hostname_and_by_name(world):
    world.add_nodes(*gpu_nodes("a", "b"))

    for each in world.wait_running(submit(world, job("both", WHOLE_NODE, 2)), 2):
        assert each["spec"]["nodeSelector"][HOSTNAME] == node_of(each)
        assert each["spec"]["affinity"] == affinity(
            nodes=[{"matchFields": [expression("metadata.name", "In", node_of(each))]}]
        )


def test_a_node_without_a_hostname_of_its_own_is_pinned_by_name(world):
    nameless, *twins = gpu_nodes("nameless") + gpu_nodes("twin1", "twin2", labels={HOSTNAME: "twin"})
    del nameless["metadata"]["labels"][HOSTNAME]
    world.add_nodes(nameless, *twins)
    anywhere = affinity(nodes=[{"matchExpressions": [expression("absent", "DoesNotExist")]}, {}])

    gangs = [
        submit(world, job("free", WHOLE_NODE)),
        submit(world, job("picky", template(gpus=8, affinity=anywhere), 2)),
    ]

    for gang in gangs:
        pods = world.wait_running(gang, gang["spec"]["parallelism"])
        assert by_rank(pods) == planned(world, gang)
        assert all("metadata.name" in str(each["spec"]["affinity"]) for each in pods), name_of(gang)
