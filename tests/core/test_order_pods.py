"""The pending pods of orders, wherever kube-scheduler puts them."""

import random

import pytest

from muster.model.podrules import REQUIRED
from muster.workload.reports import LogRecord, Outcome
from tests.builders import node, template
from tests.core.supply import PODS, REFUSED, busy_pool, join, names, ours, pool, shape


def pending(stage):
    return names(each for each in ours(stage, "Pod") if not each["spec"].get("nodeName"))


def endings(stage):
    return [e.detail for e in stage.effects if isinstance(e, LogRecord) and e.outcome is Outcome.ORDER_ENDED]


def boot(stage, *new):
    stage.add_nodes(*(node(name, gpus=8, labels={"type": "gpu"}, ready=False) for name in new))


def wanting(**labels):
    return template(gpus=8, nodeSelector=labels)


def shapes_pending(stage):
    return sorted(stage.objects["Pod", name]["spec"]["nodeSelector"]["type"] for name in pending(stage))


def order_one_more(stage, name, *arguments):
    """Returns the pod of the order that is made for a further gang."""
    older = pending(stage)
    stage.reserve(name, *arguments)
    stage.run(20)
    (new,) = (each for each in pending(stage) if each not in older)
    return new


def deliver(stage, name, pod):
    join(stage, name)
    stage.patch("Pod", pod, spec={"nodeName": name})
    stage.run(1)


def make_way(stage, name):
    """Starts the gang on nodes that placeholders may have taken."""
    if stage.check(name)["state"] != "Ready":  # it awaits the next node for a while
        stage.run(10)
    stage.admit(name)
    pods = [f"{name}-{rank}" for rank in range(len(stage.nodes(name)))]
    for rank in range(len(pods)):
        stage.create_pod(name, rank)
    stage.run()
    for each in pods:
        stage.patch("Pod", each, status=REFUSED)
    stage.run(1)
    stage.bind(*pods)


def test_a_placeholder_makes_way_on_the_first_node_while_the_second_is_awaited():
    stage = pool(PODS)
    stage.reserve("a")
    stage.run(1)
    stage.reserve("b")
    stage.run(20)
    bound, other = pending(stage)
    deliver(stage, "n1", bound)
    make_way(stage, "a")
    assert names(ours(stage, "Pod")) == [other]
    stage.restart()
    stage.run(30)
    assert names(ours(stage, "Pod")) == [other]


@pytest.mark.parametrize("restart", ["never", "once it has gone", "at the end"])
@pytest.mark.parametrize("empty_nodes", [0, 1])
def test_a_pod_that_is_spent_on_another_orders_node_is_made_up_for(empty_nodes, restart):
    stage = pool(PODS)
    stage.reserve("a")
    stage.run(20)
    older = pending(stage)
    stage.reserve("b", size=2 + empty_nodes)
    if empty_nodes:
        stage.add_nodes(node("old", gpus=8, labels={"type": "gpu"}, cordoned=True))
    stage.run(20)
    spent, *others = (name for name in pending(stage) if name not in older)
    deliver(stage, "n1", spent)
    make_way(stage, "a")
    if empty_nodes:
        stage.patch("Node", "old", spec={"unschedulable": False})
        stage.patch("Pod", others.pop(), spec={"nodeName": "old"})
    if restart == "once it has gone":
        stage.restart()
    stage.run(30)
    if restart == "at the end":
        stage.restart()
        stage.run(30)

    assert stage.check("b")["message"].endswith("waiting for new nodes (2 x gpu)")
    assert (len(pending(stage)), spent in pending(stage), others[0] in pending(stage)) == (2, False, True)
    join(stage, "n2", "n3")
    stage.run(20)
    assert (stage.state("b"), ours(stage)) == ("Ready", [])


def test_the_pods_of_an_open_order_stand_in_for_one_that_is_spent_on_its_node():
    stage = pool(PODS)
    for name in "ab":
        stage.reserve(name)
        stage.run(1)
    stage.run(20)
    older = pending(stage)
    stage.reserve("c", size=2)
    stage.run(20)
    spent, other = (name for name in pending(stage) if name not in older)
    deliver(stage, "n1", spent)
    make_way(stage, "a")
    stage.run(30)
    assert names(ours(stage, "Pod")) == [*older, other]


def test_a_pending_pod_that_someone_deletes_is_made_up_for():
    stage = pool(PODS)
    stage.reserve("gang", size=2)
    stage.run(20)
    stage.delete("Pod", pending(stage)[0])
    stage.run(30)
    assert len(pending(stage)) == 2


def test_a_pod_that_takes_an_old_node_is_not_made_up_for_if_its_gang_starts_there():
    stage = busy_pool(PODS, cordoned=False)
    for name in "ab":
        stage.reserve(name)
        stage.run(1)
    stage.run(20)
    spent, other = pending(stage)
    stage.delete("Workload", "running")
    stage.delete("Pod", "running-0")
    stage.patch("Pod", spent, spec={"nodeName": "old"})
    stage.run(1)
    make_way(stage, "a")
    stage.run(30)
    assert pending(stage) == [other]
    assert stage.check("b")["message"].endswith("waiting for new nodes (1 x gpu)")


def test_an_order_whose_last_pod_takes_another_orders_node_is_not_made_again():
    stage = pool(PODS)
    stage.reserve("a", size=2)
    stage.run(20)
    older = pending(stage)
    spent = order_one_more(stage, "b")
    deliver(stage, "n1", spent)
    make_way(stage, "b")
    stage.run(30)
    assert names(ours(stage, "Pod")) == older
    assert stage.check("a")["message"].endswith("waiting for new nodes (2 x gpu)")


def test_a_restart_does_not_make_a_pod_again_that_made_way_on_an_old_node():
    stage = pool(PODS)
    join(stage, "old")
    stage.reserve("large", size=2)
    stage.run(20)
    spent, other = pending(stage)
    stage.patch("Pod", spent, spec={"nodeName": "old"})
    stage.reserve("small")
    stage.run(1)
    make_way(stage, "small")
    stage.restart()
    stage.run(30)
    assert (len(pending(stage)), spent in pending(stage), other in pending(stage)) == (2, False, True)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("size", [1, 2])
def test_a_node_that_boots_when_its_pod_is_lost_is_still_awaited_at_max_nodes(size, restart):
    stage = pool(PODS, shape() | {"maxNodes": size}, shape("dear", cost=5))
    stage.reserve("gang", size=size)
    stage.run(20)
    new = [f"n{i}" for i in range(size)]
    boot(stage, *new)
    stage.run(1)
    stage.delete("Pod", pending(stage)[0])
    if restart:
        stage.restart()
    stage.run(200)
    assert stage.check("gang")["message"].endswith(f"waiting for new nodes ({size} x gpu)")
    assert (len(pending(stage)), endings(stage)) == (size, [])
    join(stage, *new)
    stage.run(20)
    assert (stage.state("gang"), ours(stage)) == ("Ready", [])


def test_an_order_outlasts_its_last_pod_being_bound_while_a_lost_one_is_yet_to_be_replaced():
    stage = pool(PODS, shape() | {"maxNodes": 2})
    stage.reserve("gang", size=2)
    stage.run(20)
    lost, last = pending(stage)
    boot(stage, "n1", "n2")
    stage.delete("Pod", lost)
    stage.run(1)
    join(stage, "n1")
    stage.patch("Pod", last, spec={"nodeName": "n1"})
    stage.run(200)
    assert stage.check("gang")["message"].endswith("waiting for new nodes (1 x gpu)")
    assert len(pending(stage)) == 1


def test_a_node_that_is_taken_over_keeps_its_time_to_join():
    stage = pool(PODS)
    stage.reserve("a")
    stage.run(250)
    older = pending(stage)
    spent = order_one_more(stage, "b")
    deliver(stage, "n1", spent)
    make_way(stage, "a")
    stage.restart()
    stage.run(270)
    assert pending(stage) == older
    assert stage.check("b")["message"].endswith("waiting for new nodes (1 x gpu)")
    stage.run(20)
    assert endings(stage)[-1].endswith("did not join within 300s")


@pytest.mark.parametrize("boots_before_the_order", [False, True])
def test_a_binding_that_is_seen_before_its_node_is_ready_adds_no_pod(boots_before_the_order):
    stage = pool(PODS)
    stage.reserve("a")
    stage.run(20)
    older = pending(stage)
    if boots_before_the_order:
        boot(stage, "n1")
    spent = order_one_more(stage, "b")
    boot(stage, "n1")
    stage.patch("Pod", spent, spec={"nodeName": "n1"})
    stage.run(1)
    join(stage, "n1")
    stage.run(1)
    make_way(stage, "a")
    stage.run(30)
    assert pending(stage) == older
    assert stage.check("b")["message"].endswith("waiting for new nodes (1 x gpu)")


def test_a_lost_pod_is_replaced_while_its_shape_rests():
    stage = pool(PODS)
    stage.reserve("a")
    stage.run(200)
    stage.reserve("b", size=2, priority=10)
    stage.run(115)
    assert endings(stage)[-1].endswith("did not join within 300s")
    lost, kept = pending(stage)
    stage.delete("Pod", lost)
    stage.run(30)
    assert (len(pending(stage)), kept in pending(stage)) == (2, True)
    assert stage.check("b")["message"].endswith("waiting for new nodes (2 x gpu)")


def test_an_order_whose_pods_are_deleted_again_and_again_times_out_and_the_quota_goes_back():
    stage = pool(PODS)
    stage.reserve("gang")
    for _ in range(12):
        stage.run(30)
        for name in pending(stage):
            stage.delete("Pod", name)
    assert endings(stage) == ["the order for 1 x gpu failed: the nodes did not join within 300s"]
    assert stage.state("gang") == "Parked"


def test_a_pod_that_a_finalizer_keeps_is_replaced():
    stage = pool(PODS)
    stage.reserve("gang")
    stage.run(20)
    (ending,) = pending(stage)
    stage.patch("Pod", ending, metadata={"deletionTimestamp": "2027-01-15T08:00:00Z"})
    stage.run(100)
    assert len(set(pending(stage)) - {ending}) == 1


def test_a_lost_pod_is_replaced_in_its_own_shape():
    stage = pool(PODS, shape() | {"maxNodes": 1}, shape("dear", cost=5))
    stage.reserve("gang", size=2)
    stage.run(20)
    for lost in pending(stage):
        stage.delete("Pod", lost)
        stage.run(30)
        assert shapes_pending(stage) == ["dear", "gpu"]
    assert endings(stage) == []


def outlast_an_older_shape():
    stage = pool(PODS, shape(), shape("rare"))
    stage.reserve("stuck", wanting(type="rare"))
    stage.reserve("a", wanting(type="gpu"))
    stage.run(200)
    deliver(stage, "n1", order_one_more(stage, "b", wanting(type="gpu")))
    make_way(stage, "a")
    stage.run(100)
    return stage


def test_a_shape_that_has_timed_out_is_logged_and_keeps_its_order_open_no_longer():
    stage = outlast_an_older_shape()
    (note,) = (e for e in stage.effects if isinstance(e, LogRecord) and e.outcome is Outcome.ORDER_REDUCED)
    assert note.detail.startswith("the order for 1 x rare failed")
    stage.delete("Workload", "stuck")
    stage.restart()  # which forgets that the shape rests
    stage.reserve("again", wanting(type="rare"))
    stage.run(30)
    assert shapes_pending(stage) == ["gpu", "rare"]
    stage.delete("Workload", "b")
    stage.run(30)
    assert shapes_pending(stage) == ["rare"]


@pytest.mark.parametrize("restarts", [False, True])
def test_each_shape_of_an_order_that_took_a_node_over_fails_in_its_own_time(restarts):
    stage = outlast_an_older_shape()
    late = "failed: the nodes did not join within 300s"
    assert f"the order for 1 x rare {late}" in stage.check("stuck")["message"]
    if restarts:
        stage.delete("Workload", "stuck")
        stage.restart()
        stage.run()
    assert shapes_pending(stage) == ["gpu"] and stage.state("b") == "Pending"
    stage.run(150)
    assert "gpu" in shapes_pending(stage) and stage.state("b") == "Pending"
    stage.run(70)
    assert f"the order for 1 x gpu {late}" in endings(stage)


def test_a_lost_pod_does_not_turn_the_choice_back_to_a_shape_that_has_failed():
    stage = pool(PODS, shape(), shape("dear", cost=5))
    stage.reserve("gang")
    stage.run(450)
    stage.delete("Pod", *pending(stage))
    stage.run(30)
    assert shapes_pending(stage) == ["dear"]
    stage.run(150)
    assert stage.state("gang") == "Parked"


@pytest.mark.parametrize("most", [1, 2])
def test_lost_pods_are_replaced_only_within_a_lowered_max_nodes(most):
    stage = pool(PODS)
    for name in "abc":
        stage.reserve(name)
    stage.run(20)
    stage.patch(
        "PlacementPolicy", "default", spec={"provisioning": {"shapes": [shape() | {"maxNodes": most}]}}
    )
    for name in pending(stage):
        stage.delete("Pod", name)
    stage.run(30)
    assert len(pending(stage)) == most


def test_a_lost_pod_is_not_replaced_in_a_shape_whose_nodes_are_of_no_use():
    stage = pool(PODS, shape(), shape("dear", cost=5))
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "spot", "operator": "DoesNotExist"}]}]}
    affinity = {"nodeAffinity": {REQUIRED: terms}}
    stage.reserve("gang", template(gpus=8, affinity=affinity), size=2)
    stage.run(20)
    bound, lost = pending(stage)
    stage.add_nodes(node("n1", gpus=8, labels={"type": "gpu", "spot": "yes"}))
    stage.patch("Pod", bound, spec={"nodeName": "n1"})
    stage.run(30)
    stage.delete("Pod", lost)
    stage.run(30)
    assert shapes_pending(stage) == ["dear", "dear"]


def test_the_pods_for_empty_nodes_are_replaced_at_once():
    stage = pool(PODS)
    join(stage, "o1", "o2", "o3")
    stage.reserve("gang", size=4)
    stage.run(20)
    for name in pending(stage):
        stage.delete("Pod", name)
    stage.run(12)
    assert len(pending(stage)) == 4


@pytest.mark.parametrize("more", [0, 2])
def test_a_pod_on_a_new_node_of_another_shape_asks_for_no_node(more):
    larger = {"type": "gpu", "size": "large"}
    stage = pool(PODS, shape(), shape("large", cost=9) | {"labels": larger})
    stage.reserve("a", size=2)
    stage.run(20)
    stage.add_nodes(node("n1", gpus=8, labels=larger))
    stage.patch("Pod", pending(stage)[0], spec={"nodeName": "n1"})
    stage.run(20)
    if more:
        stage.reserve("b", size=more)
    stage.run(30)
    assert len(pending(stage)) == 1 + more


@pytest.mark.parametrize("seed", range(12))
def test_a_pod_is_pending_for_each_node_that_gangs_lack(seed):
    rng, stage = random.Random(seed), pool(PODS, shape() | {"maxNodes": 99})
    stage.patch("PlacementPolicy", "default", spec={"provisioning": {"timeoutSeconds": 9000}})
    waiting, unused = {}, set()

    def is_busy():
        before = ours(stage)
        for free in sorted(unused - {each["spec"].get("nodeName") for each in ours(stage, "Pod")}):
            if pending(stage):
                stage.patch("Pod", rng.choice(pending(stage)), spec={"nodeName": free})
        if rng.random() < 0.1:
            stage.restart()
        stage.run(2)
        for name in [name for name in waiting if stage.state(name) == "Ready"]:
            make_way(stage, name)
            unused.difference_update(stage.nodes(name))
            del waiting[name]
        stage.run(15)
        return ours(stage) != before

    for turn in range(12):
        if not pending(stage) or rng.random() < 0.4:
            waiting[f"g{turn}"] = rng.randint(1, 3)
            stage.reserve(f"g{turn}", size=waiting[f"g{turn}"])
        elif rng.random() < 0.2:
            stage.delete("Pod", rng.choice(pending(stage)))
        else:
            join(stage, f"n{turn}")
            unused.add(f"n{turn}")
        assert not all(is_busy() for _ in range(20))
        assert len(pending(stage)) == sum(waiting.values()) - len(unused)
