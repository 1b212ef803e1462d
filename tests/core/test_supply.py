"""The life of orders for nodes, and of placeholder pods."""

import pytest

from muster.model.podrules import REQUIRED
from muster.provisioning.choice import NodesTask
from muster.solver.problem.arrays import SearchResult
from tests.builders import GPU, condition, node, pod, template
from tests.core.stage import Stage
from tests.core.supply import PODS, REFUSED, REQUEST, busy_pool, join, names, ours, pool, shape

HALF_NODE = template(gpus=4)

both_methods = pytest.mark.parametrize("method", [REQUEST, PODS])


def report(stage, request, kind):
    stage.patch(REQUEST, request, status={"conditions": [condition(kind)]})


def shapes(stage):
    selectors = [each["template"]["spec"].get("nodeSelector") for each in ours(stage, "PodTemplate")]
    return [each["type"] for each in selectors if each]


def asked(stage):
    """How many node-sized pods the autoscaler is to find room for."""
    counts = [each["count"] for request in ours(stage, REQUEST) for each in request["spec"]["podSets"]]
    return sum(counts) + len(ours(stage, "Pod"))


@both_methods
def test_gathered_gangs_are_asked_for_once_and_keep_their_quota_across_a_restart(method):
    stage = pool(method)
    for name in "abc":
        stage.reserve(name, HALF_NODE)
        stage.run(3)
    assert ours(stage) == []
    stage.run(100)
    first = ours(stage)
    assert asked(stage) == 2

    stage.restart()
    stage.run(30)
    stage.reserve("fits-the-rest", HALF_NODE)
    stage.run(30)
    assert ours(stage) == first
    for name in ("a", "fits-the-rest"):
        assert stage.state(name) == "Pending"
        assert stage.check(name)["message"].endswith("waiting for new nodes (2 x gpu)")
        assert "were empty" not in stage.check(name)["message"]

    stage.reserve("one-more", HALF_NODE)
    stage.run(30)
    assert asked(stage) == 3
    join(stage, "n1", "n2", "n3")
    stage.run(30)
    assert {stage.state(name) for name in ("a", "b", "c", "fits-the-rest", "one-more")} == {"Ready"}
    assert ours(stage) == []


def test_n8_jobs_that_arrive_50_ms_apart_get_one_large_node_with_default_settings():
    sizes = [shape(f"c{cpu}", cpu) | {"allocatable": {"cpu": cpu}, "maxNodes": 50} for cpu in (4, 16, 64)]
    stage = Stage(provisioning={"method": REQUEST, "shapes": sizes}, batching={})
    jobs = [f"j{i}" for i in range(32)]
    for name in jobs:
        stage.reserve(name, template(2))
        stage.run(0.05)
    stage.run(20)
    assert (shapes(stage), asked(stage), len(stage.writes(REQUEST))) == (["c64"], 1, 1)
    stage.add_nodes(node("big", 64, labels={"type": "c64"}))
    stage.run(5)
    assert {(stage.state(name), *stage.nodes(name)) for name in jobs} == {("Ready", "big")}
    assert ours(stage) == []


@pytest.mark.parametrize("labels", [{"bad key!": "x"}, {"key": "x y"}])
def test_nothing_is_ordered_of_a_shape_with_an_invalid_label(labels):
    stage = pool(PODS, shape() | {"labels": labels})
    stage.tolerates_failures = True
    stage.reserve("gang")
    stage.run(20)
    assert ours(stage) == []
    assert "is not a valid" in stage.check("gang")["message"]


@both_methods
def test_empty_nodes_are_in_the_count_since_the_autoscaler_fills_them_first(method):
    stage = pool(method)
    join(stage, "n1")
    stage.reserve("gang", size=3)
    stage.run(20)
    assert asked(stage) == 3
    assert "(2 x gpu)" in stage.check("gang")["message"]


@both_methods
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("ending", ["timeout", "no gang", "turned off"])
def test_an_order_leaves_nothing_behind(method, ending, restarts):
    stage = pool(method)
    stage.reserve("gang")
    stage.run(20)
    assert asked(stage) == 1
    if ending == "timeout":
        stage.now += 300
    elif ending == "no gang":
        stage.delete("Workload", "gang")
    else:
        stage.patch("PlacementPolicy", "default", spec={"provisioning": None})
    if restarts:
        stage.restart()
    stage.run(20)
    assert ours(stage) == []
    if ending == "timeout":
        assert "did not join within 300s" in stage.parkings("gang")[0]


def test_after_a_failure_the_next_cheapest_shape_is_asked_for_and_later_the_first_again():
    stage = pool(REQUEST, shape("spot"), shape("dear", 3), waiting={"keepQuotaSeconds": 1000})
    stage.reserve("gang")

    def fail():
        failed = condition("Failed") | {"message": "out of stock"}
        stage.patch(REQUEST, *names(ours(stage, REQUEST)), status={"conditions": [failed]})

    stage.run(20)
    assert shapes(stage) == ["spot"]
    fail()
    stage.run(20)
    assert shapes(stage) == ["dear"]
    fail()
    stage.run(20)
    assert ours(stage) == []
    assert "the order for 1 x dear failed: out of stock" in stage.check("gang")["message"]
    stage.run(120)
    assert shapes(stage) == ["spot"]


def test_a_request_is_made_only_once_its_templates_exist():
    stage = pool(REQUEST)
    stage.withheld.add("PodTemplate")
    stage.reserve("gang")
    stage.run(20)
    assert stage.writes("PodTemplate")
    assert not stage.writes(REQUEST)


def test_no_shape_that_would_do_means_the_usual_wait():
    stage = pool(REQUEST)
    stage.reserve("gang", template(gpus=16))
    stage.run(70)
    assert (stage.state("gang"), ours(stage)) == ("Parked", [])
    assert "were empty; no nodes are asked for" in stage.check("gang")["message"]


def test_a_gang_for_which_no_nodes_can_be_had_asks_for_quota_ever_less_often():
    stage = pool(REQUEST)
    stage.reserve("gang", template(gpus=16))
    stage.run(1000)
    assert 4 <= len(stage.parkings("gang")) <= 9
    stage.add_nodes(node("large", gpus=16))
    stage.run(2)
    assert stage.state("gang") == "Ready"


def test_nodes_are_ordered_for_a_parked_gang_when_quota_alone_comes_free():
    stage = pool(REQUEST)
    stage.add_queue("default", {"flavor": 16})
    stage.reserve("gang", template(gpus=16))
    stage.run(15)
    stage.reserve("other", size=2)
    stage.run(100)
    assert stage.check("gang")["message"].startswith("No room") and len(stage.parkings("gang")) == 1
    stage.delete("Workload", "other")
    stage.run(1)
    assert stage.kueue.reserved == ["gang"]


def test_a_slot_is_defended_until_its_pod_is_nominated():
    stage = Stage("n1", "n2", placeholders={"defend": True})
    stage.start("gang", size=2)
    stage.run(1)
    assert ours(stage) == []
    stage.run_pods("gang", 1)
    (placeholder,) = ours(stage)
    later = stage.nodes("gang")[1]
    assert placeholder["status"]["nominatedNodeName"] == later
    assert stage.free(later) == 0  # the booking alone

    stage.create_pod("gang", 1)
    stage.run(1)
    assert (stage.pin_of("gang-1"), ours(stage)) == (later, [placeholder])
    stage.patch("Pod", "gang-1", status=REFUSED)
    stage.run(1)
    assert (stage.objects["Pod", "gang-1"]["status"]["nominatedNodeName"], ours(stage)) == (later, [])


@pytest.mark.parametrize("ending", ["expiry", "no gang", "turned off"])
def test_a_holds_placeholders_go_with_it(ending):
    stage = Stage("n1", placeholders={"defend": True}, holds={"afterSeconds": 0, "expireSeconds": 30})
    stage.start("old", HALF_NODE)
    stage.run_pods("old", 1)
    stage.reserve("gang")
    stage.run(1)
    before = ours(stage)
    stage.restart()
    stage.run(1)
    assert ours(stage) == before != []
    if ending == "expiry":
        stage.now += 30
    elif ending == "no gang":
        stage.delete("Workload", "gang")
    else:
        stage.patch("PlacementPolicy", "default", spec={"placeholders": None})
    stage.restart()
    stage.run(3)
    assert ours(stage) == []


@pytest.mark.parametrize("size", [1, 2], ids=["ungated", "gated"])
def test_a_pod_that_could_preempt_is_held_back_until_the_placeholder_has_gone(size):
    stage = Stage("n1", "n2", placeholders={"defend": True}, holds={"afterSeconds": 0, "maxClusterShare": 1})
    stage.start("old", size=2)
    stage.run_pods("old", 2)
    stage.reserve("gang", template(gpus=8, priority=5), size)
    stage.run(1)
    assert len(ours(stage)) == size
    stage.withheld.add("Pod")
    for kind, name in ("Workload", "old"), ("Pod", "old-0"), ("Pod", "old-1"):
        stage.delete(kind, name)
    stage.run(1)
    if size == 1:
        assert stage.state("gang") == "Pending"
    else:
        stage.admit("gang")
        stage.create_pod("gang", 0)
        stage.run(1)
        assert "gang-0" not in [each.key[1] for each in stage.writes("Pod")]

    stage.withheld.clear()
    stage.step()
    stage.run(1)
    assert (stage.state("gang"), len(ours(stage))) == ("Ready", size - 1)
    assert size == 1 or stage.pin_of("gang-0")


def test_the_deadline_holds_while_nodes_are_awaited():
    stage = pool(REQUEST, waiting={"deadlineSeconds": 100})
    stage.reserve("gang")
    stage.run(99)
    assert (stage.state("gang"), asked(stage)) == ("Pending", 1)
    stage.run(20)
    assert (stage.state("gang"), ours(stage)) == ("Rejected", [])


def test_nodes_on_their_way_are_used_first_even_without_the_exact_search(monkeypatch):
    monkeypatch.setattr("muster.solver.purchase._Market._search", lambda *_: SearchResult(None))
    large = shape("large", 5) | {"allocatable": {"cpu": 64, GPU: 32}}
    stage = pool(REQUEST, shape(), large)
    stage.reserve("first", size=7)
    stage.run(30)
    stage.reserve("second")
    stage.run(30)
    assert asked(stage) == 8
    assert "(8 x gpu)" in stage.check("first")["message"]


# Which nodes count for an order


def two_orders():
    stage = pool(REQUEST)
    for name in "ab":
        stage.reserve(name)
        stage.run(20)
    return stage, *names(ours(stage, REQUEST))


@both_methods
@pytest.mark.parametrize("restarts", [False, True])
def test_an_old_node_that_is_uncordoned_ends_no_order(method, restarts):
    stage = busy_pool(method, cordoned=True)
    stage.reserve("gang")
    stage.run(20)
    before = ours(stage)
    stage.patch("Node", "old", spec={"unschedulable": False})
    if restarts:
        stage.restart()
    stage.run(30)
    assert ours(stage) == before != []


@both_methods
@pytest.mark.parametrize("loss", ["cordoned", "deleted", "replaced under its name"])
def test_an_order_ends_with_its_own_nodes_although_an_old_one_is_lost(method, loss):
    stage = busy_pool(method, cordoned=False)
    stage.reserve("gang", size=2)
    stage.run(20)
    if loss == "cordoned":
        stage.patch("Node", "old", spec={"unschedulable": True})
    else:
        stage.delete("Workload", "running")
        stage.delete("Pod", "running-0")
        stage.delete("Node", "old")
    stage.run(1)
    join(stage, "n1", "old" if loss == "replaced under its name" else "n2")
    stage.run(1)
    assert (stage.state("gang"), ours(stage)) == ("Ready", [])


def test_an_order_ends_with_its_node_although_an_earlier_one_failed():
    stage, first, _ = two_orders()
    report(stage, first, "Failed")
    stage.run(5)
    join(stage, "n1")
    stage.run(20)
    assert (stage.state("a"), ours(stage)) == ("Ready", [])
    assert "waiting for new nodes" not in stage.check("b")["message"]


@pytest.mark.parametrize("restart", ["never", "before it is stored", "afterwards"])
def test_a_node_counts_for_one_order_only(restart):
    stage, _, second = two_orders()
    join(stage, "n1")
    if restart == "before it is stored":
        stage.withheld.add("PodTemplate")
        stage.step()
        assert asked(stage) == 2
        stage.withheld.clear()
        stage.restart()
    stage.run(1)
    if restart == "afterwards":
        stage.restart()
    stage.run(30)
    assert names(ours(stage, REQUEST)) == [second]
    join(stage, "n2")
    stage.run(1)
    assert (stage.state("b"), ours(stage)) == ("Ready", [])


def test_a_node_counts_for_the_request_that_is_provisioned():
    stage, first, second = two_orders()
    report(stage, second, "Provisioned")
    join(stage, "n1")
    stage.run(30)
    assert names(ours(stage, REQUEST)) == [first]


def test_a_cordoned_node_and_one_on_its_way_both_count_towards_max_nodes():
    stage = pool(REQUEST, shape() | {"maxNodes": 2})
    stage.add_nodes(node("old", gpus=8, labels={"type": "gpu"}, cordoned=True))
    for name in "ab":
        stage.reserve(name)
        stage.run(20)
    assert asked(stage) == 1


# Shapes that let a gang down


@both_methods
def test_every_shape_gets_its_turn_and_then_the_quota_goes_back(method):
    stage = Stage(provisioning={"method": method, "shapes": [shape("a", 1), shape("b", 2), shape("c", 3)]})
    stage.reserve("gang")
    for _ in range(2):
        for name in "abc":
            stage.run(450)
            assert (shapes(stage), stage.state("gang")) == ([name], "Pending")
            stage.run(450)
        stage.kueue.is_stopped = True
        stage.run(15)
        assert (ours(stage), stage.state("gang")) == ([], "Parked")
        assert "the order for 1 x c failed" in stage.parkings("gang")[-1]
        stage.run(125)
        stage.kueue.is_stopped = False


def test_the_orders_for_later_gangs_do_not_let_the_first_keep_its_quota():
    stage = pool(REQUEST)
    stage.kueue.is_stopped = True
    for name in "ab":
        stage.reserve(name)
        stage.run(160)
    # The second order was open when the first failed, so it is waited for.
    assert (stage.state("a"), stage.state("b"), asked(stage)) == ("Pending", "Parked", 1)
    stage.run(115)
    stage.kueue.is_stopped = False
    stage.run(40)
    assert "the order for 1 x gpu failed" in stage.parkings("a")[0] and asked(stage) == 1


def test_a_failure_costs_a_gang_of_another_shape_nothing():
    stage = pool(REQUEST, shape("a"), shape("b"))
    for name in "ab":
        stage.reserve(name, template(gpus=8, nodeSelector={"type": name}))
        stage.run(160)
    assert (stage.state("a"), stage.state("b"), shapes(stage)) == ("Parked", "Pending", ["b"])


# Orders that are no longer wanted


@both_methods
@pytest.mark.parametrize("waiter", ["another gang", "the same gang"])
def test_a_workload_that_waits_for_another_check_keeps_no_order_alive(method, waiter):
    stage = pool(method)
    stage.reserve("gang")
    stage.run(20)
    name = "gang"
    if waiter == "another gang":
        stage.delete("Workload", "gang")
        stage.reserve(name := "other")

    def budget(state):
        checks = [stage.check(name), {"name": "budget", "state": state, "message": ""}]
        stage.patch("Workload", name, status={"admissionChecks": checks})
        stage.run(20)

    budget("Pending")
    assert (ours(stage), stage.check(name)["message"]) == ([], "Waiting for AdmissionCheck budget")
    budget("Ready")
    assert asked(stage) == 1


@both_methods
def test_an_unwanted_order_is_withdrawn_even_as_another_is_made(method):
    stage = pool(method, shape("a"), shape("b"))
    stage.reserve("a", template(gpus=8, nodeSelector={"type": "a"}))
    stage.run(20)
    stage.delete("Workload", "a")
    stage.reserve("b", template(gpus=8, nodeSelector={"type": "b"}))
    stage.run(30)
    assert shapes(stage) == ["b"]
    assert stage.check("b")["message"].endswith("waiting for new nodes (1 x b)")


# Nodes that are unlike their shape

NO_SPOT = {"matchExpressions": [{"key": "capacity", "operator": "NotIn", "values": ["spot"]}]}
PICKY = template(gpus=8, affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [NO_SPOT]}}})


def given_a_spot_node(method, *offered):
    stage = pool(method, *offered, waiting={"keepQuotaSeconds": 10_000})
    stage.reserve("gang", PICKY)
    stage.run(20)
    stage.add_nodes(node("n1", gpus=8, labels={"type": "gpu", "capacity": "spot"}))
    stage.run(20)
    return stage


@both_methods
@pytest.mark.parametrize("remedy", ["the node goes", "the shape is edited"])
def test_no_more_is_ordered_of_nodes_whose_labels_rule_the_gang_out(method, remedy):
    stage = given_a_spot_node(method)
    for _ in range(10):
        assert ours(stage) == []
        assert "the new nodes of shape gpu, such as n1, do not match" in stage.check("gang")["message"]
        stage.run(100)
    if remedy == "the node goes":
        stage.delete("Node", "n1")
    else:
        edited = shape() | {"labels": {"type": "gpu", "capacity": "on-demand"}}
        stage.patch("PlacementPolicy", "default", spec={"provisioning": {"shapes": [edited]}})
    stage.run(20)
    assert asked(stage) == 1


@both_methods
def test_useless_nodes_that_the_autoscaler_takes_back_are_bought_ever_less_often(method):
    stage, bought_at = pool(method), []
    stage.reserve("gang", PICKY)
    for minute in range(4 * 60):
        stage.run(60)
        if ("Node", "spot") in stage.objects:
            stage.delete("Node", "spot")
        elif ours(stage):
            stage.add_nodes(node("spot", gpus=8, labels={"type": "gpu", "capacity": "spot"}))
            bought_at.append(minute)
    assert [minute // 60 for minute in bought_at] == [0, 0, 1, 3]
    assert "the new nodes of shape gpu, such as spot, do not match" in stage.check("gang")["message"]


def test_another_shape_is_tried_after_a_useless_node_and_the_first_is_not_again():
    stage = given_a_spot_node(REQUEST, shape(), shape("dear", 3))
    assert shapes(stage) == ["dear"]
    stage.run(450)
    assert shapes(stage) == ["dear"]


def test_a_shape_that_is_useless_to_one_gang_is_ordered_for_others_after_its_rest():
    stage = given_a_spot_node(REQUEST)
    stage.reserve("easy", size=2)
    stage.run(150)
    assert stage.check("easy")["message"].endswith("waiting for new nodes (1 x gpu)")
    assert "such as n1" in stage.check("gang")["message"]


def test_a_gang_gives_its_quota_back_if_daemons_leave_the_new_node_too_small():
    stage = pool(REQUEST)
    stage.reserve("gang", template(16))
    stage.run(20)
    join(stage, "n1")
    owner = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "name": "agent",
        "uid": "agent",
        "controller": True,
    }
    stage.put(pod("agent", template("100m"), node="n1"))
    stage.patch("Pod", "agent", metadata={"ownerReferences": [owner]})
    stage.run(60)
    assert (stage.state("gang"), ours(stage)) == ("Parked", [])
    assert "such as n1, have too little room" in stage.check("gang")["message"]
    stage.run(230)
    assert len(stage.parkings("gang")) > 1 and len(stage.writes(REQUEST)) == 2  # it was made, and deleted


def test_a_gang_whose_new_node_was_taken_is_ordered_for_again():
    stage = pool(REQUEST)
    stage.reserve("gang")
    stage.run(20)
    join(stage, "n1")
    stage.put(pod("bypasser", HALF_NODE, node="n1"))
    stage.run(20)
    assert stage.check("gang")["message"].endswith("waiting for new nodes (1 x gpu)")


@both_methods
def test_a_gang_keeps_its_quota_if_its_nodes_are_seen_to_suffice_before_it_is_solved_again(method):
    stage = pool(method)
    stage.reserve("gang", size=2)
    stage.run(100)
    solve, held = stage.solve, []

    def solve_only_for_nodes():
        held.extend(request for request in stage.unsolved if not isinstance(request.task, NodesTask))
        stage.unsolved = [request for request in stage.unsolved if request not in held]
        solve()

    stage.solve = solve_only_for_nodes
    join(stage, "n1", "n2")
    stage.run(30)
    assert held and stage.state("gang") == "Pending"
    stage.solve, stage.unsolved = solve, held
    stage.run()
    assert stage.state("gang") == "Ready"


@pytest.mark.parametrize(("pause", "waits"), [(5, True), (15, False)])
def test_the_first_node_of_an_order_is_not_taken_while_the_next_is_about_to_join(pause, waits):
    stage = pool(REQUEST)
    stage.reserve("a")
    stage.reserve("b")
    stage.run(20)
    join(stage, "n1")
    stage.run(pause)
    assert (stage.check("a")["state"] == "Pending") == waits
    join(stage, "n2")
    stage.run(1)
    assert [stage.check(name)["state"] for name in "ab"] == ["Ready"] * 2


def test_a_newcomer_does_not_take_the_first_node_of_an_order_from_a_gang_that_awaits_the_next():
    stage = pool(REQUEST)
    stage.reserve("large", size=4, priority=100)
    stage.reserve("small", priority=100)
    stage.run(20)
    join(stage, "n1")
    stage.run(1)
    stage.reserve("newcomer")
    stage.run(1)
    assert (stage.state("small"), stage.state("newcomer")) == ("Ready", "Pending")
