"""Groups, with the test in the part of Kueue and of the kubelet. The pods pass through the real webhook."""

import json

import pytest

from muster.api import keys
from muster.cache.checks import timestamp
from muster.workload.reports import Event
from tests import builders
from tests.classify.manifests import queue_policy, rule
from tests.core.stage import Stage, merged
from tests.grouped import driver, executor, member
from tests.webhooks.test_members import admit_member

APP = "group-spark-app"


class GroupStage(Stage):
    def __init__(self, *nodes, **policy):
        super().__init__(*nodes, **policy)
        self.add_queue("a")

    def create(self, *pods, queue="a"):
        for each in pods:
            made = admit_member(each, queue_policy(rule(queue)))
            self.put(merged(made, {"metadata": {"creationTimestamp": timestamp(self.now)}}))
        self.run()
        return self.objects["Pod", pods[0]["metadata"]["name"]]

    def grant(self, name):
        """Quota, admission, and kube-scheduler's part."""
        self.reserve_again(name)
        self.run()
        since = {"lastTransitionTime": timestamp(self.now)}
        conditions = [builders.condition(kind) | since for kind in ("QuotaReserved", "Admitted")]
        self.patch("Workload", name, status={"conditions": conditions})
        self.run()
        pending = [
            pod for pod in self.names("Pod") if self.objects["Pod", pod]["status"]["phase"] == "Pending"
        ]
        self.bind(*filter(self.pin_of, pending))
        self.run()

    def names(self, kind):
        return sorted(name for each, name in self.objects if each == kind)

    def started(self):
        notes = {name: self.objects["Pod", name]["metadata"]["annotations"] for name in self.names("Pod")}
        return {
            name: each[keys.KUEUE_WORKLOAD] for name, each in notes.items() if keys.KUEUE_WORKLOAD in each
        }

    def extra(self, pod):
        return next((name for name in self.names("Workload") if name.startswith(f"extra-{pod}-")), None)

    def roles(self, name):
        pod_sets = self.objects["Workload", name]["spec"]["podSets"]
        return [
            (each["count"], each["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"])
            for each in pod_sets
        ]

    def given_back(self, name):
        return sum(
            each["count"] for each in self.objects["Workload", name]["status"].get("reclaimablePods", ())
        )

    def told(self):
        return [(each.reason, each.message) for each in self.effects if isinstance(each, Event)]

    def add_pod_group(self, kind, **spec):
        self.put(builders.namespaced_object("v1", kind, "pg", {"spec": spec}))


@pytest.fixture
def stage():
    return GroupStage("n1", "n2", unusedSlotSeconds=100)


TASKS = [
    {"name": "spark-driver", "minMember": 1, "minResource": {"cpu": "1"}},
    {"name": "spark-executor", "minMember": 5, "minResource": {"cpu": "1500m"}},
]
IN_POD_GROUP = {"scheduling.k8s.io/group-name": "pg"}


@pytest.mark.parametrize(
    ("annotations", "pod_group", "executors"),
    [
        ({}, None, [(1, "1")]),
        ({keys.MIN_EXECUTORS: "0"}, None, []),
        ({keys.MIN_EXECUTORS: "3", keys.EXECUTOR_REQUESTS: "cpu=4, memory=2Gi"}, None, [(3, "4")]),
        ({"scheduling.volcano.sh/group-min-member": "5"}, None, [(4, "1")]),
        (IN_POD_GROUP, {"minMember": 3, "minResources": {"cpu": "7"}}, [(2, "3")]),
        (IN_POD_GROUP, {"minMember": 1, "minResources": {"cpu": "5", "memory": "9Gi"}}, [(4, "1")]),
        (IN_POD_GROUP | {keys.EXECUTOR_REQUESTS: "cpu=2"}, {"minResources": {"cpu": "7"}}, [(3, "2")]),
        (
            {
                "yunikorn.apache.org/task-groups": json.dumps(TASKS),
                "yunikorn.apache.org/task-group-name": "spark-driver",
            },
            None,
            [(5, "1500m")],
        ),
    ],
)
def test_a_driver_says_how_many_executors_of_what_size(stage, annotations, pod_group, executors):
    stage.create(driver("app", annotations=annotations))
    if pod_group:
        assert not stage.names("Workload")
        stage.add_pod_group("VolcanoPodGroup", **pod_group)
        stage.run()
    assert stage.roles(APP) == [(1, "1"), *executors]


def test_a_group_that_never_completes_holds_nothing_and_is_told_once(stage):
    stage.create(member("p0", minimum=3), member("p1", minimum=3))
    stage.run(3600)
    assert stage.names("Pod") == ["p0", "p1"] and not stage.names("Workload")
    assert stage.told() == [
        ("Incomplete", "Group g cannot start yet: 2 of the 3 pods that it needs are waiting")
    ]


def test_a_workload_that_is_refused_is_reported(stage):
    stage.withheld = {"Workload"}
    stage.create(member("p0", minimum=1))
    stage.run(60)
    assert stage.warnings() == ["CannotPlan"]


def test_pods_of_different_shapes_are_different_roles(stage):
    stage.create(*(member(f"p{i}", minimum=3, cpu=cpu) for i, cpu in enumerate((1, 12, 12))))
    assert stage.roles("group-g") == [(1, "1"), (2, "12")]
    stage.grant("group-g")
    assert {stage.pin_of("p1"), stage.pin_of("p2")} == {"n1", "n2"}


def test_no_pod_gains_a_priority_a_queue_or_a_slot_by_joining(stage):
    def ranked(name, priority):
        return member(name, priority=priority)

    stage.create(ranked("p0", 100), ranked("p1", 50))
    stage.grant("group-g")
    stage.create(ranked("low", 1), ranked("high", 900))
    priorities = [stage.objects["Workload", name]["spec"]["priority"] for name in stage.names("Workload")]
    assert priorities == [50, 1, 50]  # high, low and the minimum

    for name in ("low", "high", "p1"):
        stage.delete("Pod", name)
    stage.create(member("outsider"), queue="b")
    assert stage.objects["Workload", stage.extra("outsider")]["spec"]["queueName"] == "b"
    assert stage.started() == {"p0": "group-g"}


def test_slots_are_never_shared_while_writes_are_lost(stage):
    app = stage.create(driver("app", 2))
    stage.grant(APP)
    stage.withheld = {"Pod"}
    stage.create(*(executor(app, number) for number in (3, 4)))
    stage.restart()
    stage.create(*(executor(app, number) for number in (1, 2)))
    stage.withheld = set()
    stage.restart()
    stage.run()
    assert stage.started() == dict.fromkeys(["app-driver", "app-exec-3", "app-exec-4"], APP)
    assert stage.extra("app-exec-1") and stage.extra("app-exec-2")


def test_unused_slots_expire_on_time_through_a_restart(stage):
    app = stage.create(driver("app", 3))
    stage.grant(APP)
    stage.create(executor(app, 1))
    stage.run(60)
    stage.restart()
    stage.run(39)
    assert stage.given_back(APP) == 0
    stage.run(1)
    assert stage.given_back(APP) == 2


def test_a_vacated_slot_waits_for_a_replacement_and_then_expires(stage):
    app = stage.create(driver("app", 1))
    stage.grant(APP)
    stage.create(executor(app, 1))
    stage.run(500)
    stage.delete("Pod", "app-exec-1")
    stage.run(99)
    stage.create(executor(app, 2))
    assert stage.started()["app-exec-2"] == APP
    stage.delete("Pod", "app-exec-2")
    stage.run(100)
    assert stage.given_back(APP) == 1


@pytest.mark.parametrize("misfit", [{"cpu": 2}, {"nodeSelector": {"pool": "spot"}}])
def test_an_executor_that_does_not_fit_frees_the_slots_and_is_queued_by_itself(stage, misfit):
    app = stage.create(driver("app", 2))
    stage.grant(APP)
    stage.create(executor(app, 1, **misfit))
    assert (stage.given_back(APP), stage.warnings()) == (2, ["DoesNotFit"])
    assert stage.extra("app-exec-1")


def test_losing_an_executors_node_does_not_stop_the_application():
    stage = GroupStage(builders.node("small", 1), builders.node("large", 16))
    app = stage.create(driver("app", 1, 16))
    stage.grant(APP)
    stage.create(executor(app, 1, 16))
    stage.delete("Node", "large")
    stage.delete("Pod", "app-exec-1")
    stage.create(executor(app, 2, 16))
    stage.run(600)
    assert stage.state(APP) == "Ready" and stage.extra("app-exec-2")


def test_an_executor_whose_driver_is_not_in_a_group_is_queued_alone_or_let_go(stage):
    outside = merged(driver("app"), {"metadata": {"uid": "elsewhere"}})
    stage.create(executor(outside, 1))
    stage.create(executor(outside, 2), queue=None)
    assert stage.names("Workload") == [stage.extra("app-exec-1")]
    assert (stage.pin_of("app-exec-1"), stage.pin_of("app-exec-2")) == (None, "")


@pytest.mark.parametrize("first_runs", [False, True])
def test_pods_that_are_replaced_in_quick_succession_form_a_new_minimum(stage, first_runs):
    stage.create(member("old-0"), member("old-1"))
    stage.grant("group-g")
    leaving = {"deletionTimestamp": timestamp(stage.now)}
    stage.patch("Pod", "old-0", metadata=leaving)
    stage.create(member("new-0"))
    if first_runs:
        stage.grant(stage.extra("new-0"))
    stage.patch("Pod", "old-1", metadata=leaving)
    stage.create(member("new-1"))
    assert stage.roles("group-g") == [(2 - first_runs, "1")]
    assert bool(stage.extra("new-0")) == first_runs


def test_an_evicted_extra_goes_alone_and_an_evicted_minimum_takes_the_extras(stage):
    stage.create(*(member(f"p{i}") for i in range(4)))
    stage.grant("group-g")
    for name in ("p2", "p3"):
        stage.grant(stage.extra(name))
    stage.evict(stage.extra("p3"))
    stage.run()
    assert stage.names("Pod") == ["p0", "p1", "p2"]
    stage.evict("group-g")
    stage.restart()
    stage.run()
    assert not stage.names("Pod") and not stage.names("Workload")


def test_an_extra_that_changes_just_as_it_is_deleted_does_not_outlast_its_evicted_minimum():
    stage = GroupStage("n1")
    stage.create(*(member(f"p{i}") for i in range(3)))
    stage.grant("group-g")
    extra, land = stage.extra("p2"), stage.land

    def land_after_a_change(write):
        if write.key[1] == extra:
            stage.land = land
            stage.patch("Workload", extra, metadata={"annotations": {"changed": "meanwhile"}})
        return land(write)

    stage.land = land_after_a_change
    stage.evict("group-g")
    stage.run(60)
    assert stage.land == land
    assert stage.names("Pod") == ["p2"] and not stage.names("Workload")


@pytest.mark.parametrize("is_extra", [False, True])
def test_a_pod_whose_start_is_seen_only_after_the_next_admission_is_stopped(stage, is_extra):
    stage.create(*(member(f"p{i}") for i in range(3)))
    if is_extra:
        stage.grant("group-g")
    name, late = (stage.extra("p2"), "p2") if is_extra else ("group-g", "p0")
    stage.withheld = {"Pod"}
    stage.grant(name)
    start = next(write for write in stage.writes("Pod") if write.key[1] == late)
    stage.evict(name)
    stage.run(2)
    stage.grant(name)
    stage.land(start)
    stage.run(20)
    assert stage.pin_of(late) is None
    assert stage.writes("Pod")[-1].verb == "delete"
    stage.withheld = set()
    stage.run(15)
    assert ("Pod", late) not in stage.objects


def test_extras_outlast_a_minimum_that_is_evicted_just_as_it_ends(stage):
    stage.create(*(member(f"p{i}") for i in range(3)))
    stage.grant("group-g")
    stage.evict("group-g")
    for name in ("p0", "p1"):
        stage.patch("Pod", name, status={"phase": "Succeeded"})
    stage.run()
    assert stage.objects["Workload", "group-g"]["status"]["conditions"][-1]["reason"] == "Succeeded"
    stage.grant(stage.extra("p2"))
    assert stage.pin_of("p2")


def test_extras_outlast_a_minimum_that_has_finished(stage):
    stage.create(*(member(f"p{i}", cpu=cpu) for i, cpu in enumerate((1, 1, 2))))
    stage.grant("group-g")
    stage.patch("Pod", "p0", status={"phase": "Succeeded"})
    stage.run()
    assert stage.given_back("group-g") == 1
    stage.patch("Pod", "p1", status={"phase": "Succeeded"})
    stage.run()
    assert stage.objects["Workload", "group-g"]["status"]["conditions"][-1]["reason"] == "Succeeded"
    stage.grant(stage.extra("p2"))
    assert stage.pin_of("p2")


def test_an_extra_whose_workload_is_refused_until_the_minimum_has_finished_still_starts(stage):
    stage.create(*(member(f"p{i}") for i in range(3)))
    land = stage.land
    stage.land = lambda write: write.key[1].startswith("extra-") or land(write)
    stage.grant("group-g")
    for name in ("p0", "p1"):
        stage.patch("Pod", name, status={"phase": "Succeeded"})
    stage.run(60)
    assert stage.objects["Workload", "group-g"]["status"]["conditions"][-1]["type"] == "Finished"
    stage.land = land
    stage.run(20)
    stage.grant(stage.extra("p2"))
    assert stage.pin_of("p2")
