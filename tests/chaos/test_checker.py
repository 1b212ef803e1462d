"""The chaos run's checker, on histories that are written out: each finding, and what must not be one."""

import subprocess
import sys
from dataclasses import replace

import pytest

from e2e.chaos import load
from e2e.chaos.checker import Terms, check
from e2e.chaos.clock import Down, Outage
from e2e.chaos.records import READERS, Change, Job, Node, Placement, Pod, Workload
from e2e.chaos.spells import Kind
from e2e.cluster.site import REPOSITORY
from muster.api import keys

WHOLE = {"gpu": 8000}
SETTLED = 1000


class Story:
    """A history of whole-node pods on n1 and n2, with a repair time of 10 s. A name is also a uid."""

    def __init__(self):
        self.changes, self.now, self.latest = [], 0, {}
        for name in ("n1", "n2"):
            self.put(Node(name, WHOLE))

    def put(self, record, gone=False):
        self.latest[type(record), record.name] = record
        self.changes.append(Change(len(self.changes) + 1, self.now, record.name, record, gone))

    def edit(self, kind, name, **fields):
        self.put(replace(self.latest[kind, name], **fields))

    def delete(self, kind, name):
        self.put(self.latest[kind, name], gone=True)

    def plan(self, gang, *nodes):
        self.put(Job(gang, gang))
        self.put(Workload(gang, "first", {"main": len(nodes)}, {"main": WHOLE}, admitted=True))
        self.put(Placement(gang, gang, "first", gang, {"main": nodes}))

    def evict(self, gang):
        self.edit(Workload, gang, reservation="", evicting=True)

    def clear_quota(self, gang):
        self.edit(Workload, gang, reservation="", evicting=False, admitted=False)

    def end_plan(self, gang):
        self.edit(Placement, gang, plan="", nodes={})

    def pod(self, gang, rank, size=2, **fields):
        name = f"{gang}-{rank}"
        self.put(Pod(name, WHOLE, gang, size, **{"member": name, "plan": gang, "pod_set": "main"} | fields))

    def verdict(self, *, cleared=True, **terms):
        if cleared:
            self.now = SETTLED + 1
            for kind, name in list(self.latest):
                if kind is Placement:
                    self.delete(kind, name)
        return check(self.changes, Terms(10, SETTLED, **terms))

    def findings(self, **options):
        return [each.kind for each in self.verdict(**options).findings]


@pytest.fixture
def story():
    return Story()


def test_two_plans_on_one_node_are_a_double_booking(story):
    story.plan("a", "n1")
    story.plan("b", "n1")
    (finding,) = story.verdict().findings
    assert finding.kind is Kind.DOUBLE_BOOKING
    assert finding.text == "n1 has 8 gpu and gives 8 to a slot of a, 8 to a slot of b"


@pytest.mark.parametrize(("nics", "is_given_twice"), [(1, False), (2, True)])
def test_a_device_that_a_pod_has_and_a_slot_is_promised_is_a_double_booking(story, nics, is_given_twice):
    def claiming(count):
        spec = {"containers": [], "resourceClaims": [{"resourceClaimTemplateName": f"nics-{count}"}]}
        return READERS["Pod"]("", {"metadata": {}, "spec": spec, "status": {"phase": "Running"}}).requests

    story.put(READERS["Node"]("n3", load.node(0, "n3") | {"spec": {}}))
    story.put(Pod("running", claiming(1), plan="earlier", node="n3"))
    story.put(Workload("a", "first", {"main": 1}, {"main": claiming(nics)}))
    story.put(Placement("a", "a", "first", "a", {"main": ("n3",)}))
    text = "n3 has 2 NICs and gives 1 to pod running, 2 to a slot of a"
    assert [finding.text for finding in story.verdict().findings] == [text] * is_given_twice


@pytest.mark.parametrize(
    ("fate", "expected"),
    [
        ({}, [Kind.DOUBLE_BOOKING]),
        ({"terminating": True}, [Kind.DOUBLE_BOOKING]),
        ({"phase": "Failed"}, [Kind.DOUBLE_BOOKING]),  # its slot is booked again
        ({"phase": "Succeeded"}, []),
    ],
)
def test_a_pod_counts_in_place_of_its_slot_until_it_has_succeeded(story, fate, expected):
    story.plan("a", "n1")
    story.pod("a", 0, 1, node="n1")
    story.edit(Pod, "a-0", **fate)
    story.plan("b", "n1")
    assert story.findings() == expected


@pytest.mark.parametrize("end", [{"reservation": ""}, {"reservation": "second"}, {"due": {"main": 0}}])
def test_a_plan_books_nothing_once_its_reservation_is_over_or_no_pod_is_due(story, end):
    story.plan("a", "n1")
    story.edit(Workload, "a", **end)
    story.plan("b", "n1")
    story.delete(Placement, "a")
    assert story.findings() == []


def test_a_foreign_pod_that_takes_booked_room_is_only_counted(story):
    story.plan("a", "n1")
    story.now = 60
    story.put(Pod("foreign", WHOLE, node="n1"))
    verdict = story.verdict()
    assert (verdict.findings, verdict.intrusions) == ([], 1)


@pytest.mark.parametrize(("later", "expected"), [(1, []), (6, [Kind.DOUBLE_BOOKING])])
def test_a_plan_must_allow_for_a_foreign_pod_that_was_there(story, later, expected):
    story.put(Pod("foreign", WHOLE, node="n1"))
    story.now = later
    story.plan("a", "n1")
    assert story.findings() == expected


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([Story.evict], [Kind.DOUBLE_BOOKING]),
        ([Story.evict, Story.end_plan], [Kind.DOUBLE_BOOKING]),
        ([Story.evict, Story.clear_quota], []),
        ([Story.end_plan, Story.evict], []),  # Muster withdrew the plan itself
    ],
)
def test_an_evicted_workload_keeps_its_room_until_its_quota_is_cleared(story, steps, expected):
    story.plan("a", "n1")
    for step in steps:
        step(story, "a")
    story.plan("b", "n1")
    story.clear_quota("a")
    story.end_plan("a")
    assert story.findings() == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, [Kind.DOUBLE_BOOKING]), ({"terminating": True}, []), ({"pin": "n2"}, [])],
)
def test_a_pinned_pod_keeps_its_room_after_its_plan_has_ended(story, fields, expected):
    story.plan("a", "n1")
    story.pod("a", 0, 1, pin="n1")
    story.clear_quota("a")
    story.end_plan("a")
    story.edit(Pod, "a-0", **fields)
    story.plan("b", "n1")
    assert story.findings() == expected


@pytest.mark.parametrize("gates", [(), (keys.GATE,)])
def test_a_pod_made_after_its_plan_has_ended_must_not_take_booked_room(story, gates):
    story.plan("b", "n1")
    story.pod("a", 0, 1, gates=gates)
    story.edit(Pod, "a-0", gates=(), node="n1")
    assert story.findings() == [Kind.DOUBLE_BOOKING]


@pytest.mark.parametrize(("what", "expected"), [(Down.ETCD, []), (Down.KUEUE, [Kind.DOUBLE_BOOKING])])
def test_only_an_outage_of_the_watches_gives_more_time_to_notice_a_foreign_pod(story, what, expected):
    story.put(Pod("foreign", WHOLE, node="n1"))
    story.now = 6
    story.plan("a", "n1")
    assert story.findings(outages=[Outage(what, 0, 4)]) == expected


def half_bound(story, seconds, *, exists=True, **first):
    story.plan("a", "n1", "n2")
    story.pod("a", 0, node="n1", **first)
    if exists:
        story.pod("a", 1, **first | {"phase": "Pending"})
    story.now += seconds
    story.pod("a", 1, node="n2", **first)


@pytest.mark.parametrize("first", [{}, {"phase": "Succeeded"}, {"minimum": 2}])
@pytest.mark.parametrize(("seconds", "expected"), [(14, []), (16, [Kind.HALF_BOUND])])
def test_a_gang_may_be_half_bound_only_so_long(story, first, seconds, expected):
    half_bound(story, seconds, **first)
    assert story.findings() == expected


def test_an_evicted_gang_is_half_bound_until_its_pods_are_stopped(story):
    story.plan("a", "n1", "n2")
    story.pod("a", 0, node="n1")
    story.now = 10
    story.edit(Workload, "a", reservation="")
    story.delete(Placement, "a")
    story.now = 30
    story.edit(Pod, "a-0", terminating=True)
    assert [each.net for each in story.verdict().spells if each.kind is Kind.HALF_BOUND] == [30]


def test_outages_are_taken_off_once_and_only_where_they_overlap(story):
    half_bound(story, 40)
    outages = [Outage(Down.LEADER, 30, 35), Outage(Down.KUEUE, 32, 90)]
    assert [each.net for each in story.verdict(outages=outages).spells] == [30]


@pytest.mark.parametrize(("exists", "counted"), [(False, 10), (True, 30)])
def test_the_job_controllers_back_off_excuses_only_pods_that_it_has_not_made(story, exists, counted):
    story.put(Job("a-workers-0", "a", failures=2))
    half_bound(story, 30, exists=exists)
    assert [each.net for each in story.verdict().spells] == [counted]


@pytest.mark.parametrize(
    ("what", "exists", "counted"),
    [(Down.KUEUE, False, 14), (Down.LEADER, False, 22), (Down.WEBHOOK, False, 14), (Down.WEBHOOK, True, 30)],
)
def test_it_also_backs_off_after_pods_were_refused(story, what, exists, counted):
    half_bound(story, 30, exists=exists)
    verdict = story.verdict(outages=[Outage(what, 0, 8)])
    assert [each.net for each in verdict.spells] == [counted]


@pytest.mark.parametrize(("seconds", "expected"), [(14, []), (16, [Kind.GATED])])
def test_a_gated_pod_may_outlast_its_plan_only_so_long(story, seconds, expected):
    story.plan("a", "n1", "n2")
    story.pod("a", 0, gates=(keys.GATE,))
    story.now = 10
    story.clear_quota("a")
    story.end_plan("a")
    story.now += seconds
    story.delete(Pod, "a-0")
    assert story.findings() == expected


@pytest.mark.parametrize(("seconds", "expected"), [(14, []), (16, [Kind.GATED])])
def test_an_admitted_pod_may_be_gated_only_so_long(story, seconds, expected):
    story.plan("a", "n1", "n2")
    story.pod("a", 0, gates=(keys.GATE,))
    story.now = seconds
    story.edit(Pod, "a-0", gates=())
    assert story.findings() == expected


@pytest.mark.parametrize(("size", "expected"), [(1, [Kind.UNFINISHED, Kind.GATED]), (3, [])])
def test_a_group_may_wait_in_the_end_only_if_it_has_lost_its_minimum(story, size, expected):
    story.pod("a", 0, size, minimum=2, plan="", gates=(keys.GROUP_GATE, keys.GATE))
    assert story.findings(gangs=["a"]) == expected


def test_a_placement_that_outlasts_the_jobs_is_leaked(story):
    story.plan("a", "n1")
    story.delete(Workload, "a")
    assert story.findings(cleared=False) == [Kind.LEAK]


@pytest.mark.parametrize(("cleared", "expected"), [(True, []), (False, [Kind.LEAK])])
def test_a_placement_that_passes_to_another_workload_is_still_one_object(story, cleared, expected):
    story.plan("a", "n1")
    story.delete(Workload, "a")
    story.edit(Placement, "a", owner="successor", reservation="", plan="", nodes={})
    assert story.findings(cleared=cleared) == expected


@pytest.mark.parametrize(("finished", "expected"), [(True, []), (False, [Kind.LEAK])])
def test_only_a_finished_workload_keeps_a_plan_that_has_ended(story, finished, expected):
    story.plan("a", "n1")
    story.edit(Workload, "a", reservation="", finished=finished)
    assert story.findings() == expected


def test_a_placement_without_a_plan_may_last_as_long_as_its_workload(story):
    story.plan("a", "n1")
    story.clear_quota("a")
    story.end_plan("a")
    assert story.findings() == []


def test_every_gang_must_have_finished_before_the_jobs_are_deleted(story):
    for name in ("done", "late", "vanished"):
        story.put(Job(name, name, done=name == "done"))
    story.delete(Job, "vanished")
    story.now = SETTLED + 1
    story.edit(Job, "late", done=True)
    findings = story.verdict(gangs=["done", "late", "vanished", "unseen"]).findings
    assert [each.text for each in findings if each.kind is Kind.UNFINISHED] == ["late", "vanished", "unseen"]


def test_the_checker_takes_only_names_from_muster():
    code = "import sys, e2e.chaos.checker, e2e.chaos.recorder; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY, text=True).split()
    assert {name for name in loaded if name.startswith("muster.")} == {"muster.api", "muster.api.keys"}


@pytest.mark.parametrize("eviction", [{"check": "Retry: Requeued for 1s"}, {"parked": True}])
@pytest.mark.parametrize(("phase", "expected"), [("Pending", [Kind.LOST]), ("Running", [])])
def test_an_eviction_must_not_cost_a_bare_pod_that_has_never_run(story, eviction, phase, expected):
    story.plan("a", "n1")
    story.pod("a", 0, 1, minimum=1, node="n1", phase=phase)
    story.edit(Workload, "a", **eviction)
    story.edit(Workload, "a", parked=False)
    assert story.findings() == expected


@pytest.mark.parametrize(
    ("later", "expected"), [({}, [Kind.PARKED]), ({"parked": False}, []), ({"finished": True}, [])]
)
def test_no_workload_may_be_parked_in_the_end(story, later, expected):
    story.put(Workload("a", "", {"main": 1}, {"main": WHOLE}, parked=True))
    story.edit(Workload, "a", **later)
    verdict = story.verdict()
    assert ([finding.kind for finding in verdict.findings], verdict.steering.parked) == (expected, 1)


def test_a_parked_victim_keeps_its_room_until_its_quota_is_cleared(story):
    story.plan("a", "n1")
    story.edit(Workload, "a", parked=True)
    story.plan("b", "n1")
    story.delete(Workload, "a")
    assert story.findings() == [Kind.DOUBLE_BOOKING]


LOWER, RESTORE, START, STOP = (
    {"parallelism": 2},
    {"parallelism": 4},
    {"suspended": False},
    {"suspended": True},
)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([LOWER, START], []),
        ([LOWER, START, STOP, RESTORE, LOWER, START], []),
        ([LOWER | START, STOP, RESTORE, LOWER | START], []),  # Kueue's own partial admission
        ([LOWER, START, STOP, START], [Kind.LOWERED]),
        ([LOWER, START, STOP], [Kind.LOWERED]),
        ([LOWER, START, STOP, {"done": True}], []),
    ],
)
def test_a_lowered_job_has_its_full_size_before_it_starts_again(story, steps, expected):
    story.put(Job("a", "a", size=4, parallelism=4, suspended=True))
    for step in steps:
        story.edit(Job, "a", **step)
    assert story.findings() == expected


@pytest.mark.parametrize(("parallelism", "expected"), [(2, []), (3, [Kind.HALF_BOUND])])
def test_a_partial_job_is_whole_with_the_pods_that_it_was_admitted_with(story, parallelism, expected):
    story.put(Job("a", "a", size=4, parallelism=parallelism))
    story.pod("a", 0, 4, node="n1")
    story.pod("a", 1, 4, node="n2")
    assert story.findings() == expected


@pytest.mark.parametrize(
    ("cause", "refused", "expected"),
    [
        (Pod("foreign", WHOLE, node="n2"), True, []),
        (Node("n2", WHOLE, cordoned=True), True, []),
        (Pod("foreign", WHOLE, node="n2"), False, [Kind.HALF_BOUND]),
        (Pod("foreign", WHOLE, node="n2", phase="Succeeded"), True, [Kind.HALF_BOUND]),
    ],
)
def test_a_bare_pod_may_wait_only_for_a_node_that_others_have_taken(story, cause, refused, expected):
    story.plan("a", "n1", "n2")
    story.pod("a", 0, minimum=2, node="n1")
    story.pod("a", 1, minimum=2, pin="n2", refused=refused)
    story.put(cause)
    assert story.findings() == expected
