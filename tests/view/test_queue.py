"""`muster queue` from files. e2e/test_waits.py has it on a cluster, and e2e/test_page.py its page."""

import json

import pytest

from muster.api import keys
from muster.cache.checks import seconds_of, timestamp
from muster.model.workload import read_workload
from muster.offline.snapshot import cut_down
from muster.view.text import duration
from tests.builders import Role, job, local_queue, template, workload
from tests.plan import tenancy
from tests.plan.harness import muster
from tests.view.scenery import queued, running

NOW = 1_700_000_000
NO_ROOM = "No room: needs 2 whole nodes, but none is free; holding 2 nodes"
OBJECTS = [
    *(local_queue("q", "gpus", namespace=name) for name in ("ml", "web")),
    *running("old", "ml", ["n1"]),
    *queued("gang", "ml", "Held", NO_ROOM, age=50, pods=2, held=["n1", "n2"], times=(60, 900, 120), now=NOW),
    *queued("urgent", "web", "NoQuota", "No quota: ClusterQueue gpus is short", priority=5, now=NOW),
    *queued("late", "ml", "NoRoom", "No room: x; room on 2 nodes is held for web/urgent", age=9, now=NOW),
    workload("alone", Role("main", template()), queue="other", namespace="ml"),
]


@pytest.fixture
def run(tmp_path):
    def run(command, objects, *arguments):
        (tmp_path / "input.json").write_text(json.dumps(objects))
        return muster(command, "-f", str(tmp_path / "input.json"), *arguments)

    return run


@pytest.mark.parametrize("kept", [dict, lambda obj: cut_down(obj, {"muster"})], ids=["whole", "a snapshot"])
def test_each_waiting_job_has_its_place_its_reason_and_its_times(run, kept):
    found = json.loads(run("queue", list(map(kept, OBJECTS)), "-o", "json").out)
    assert found["placeAmong"] == "files"
    assert [(one["job"], one["clusterQueue"], one["place"], one["state"]) for one in found["workloads"]] == [
        ("urgent", "gpus", 1, "NoQuota"),
        ("gang", "gpus", 2, "Held"),
        ("late", "gpus", 3, "NoRoom"),
        ("alone", None, 1, "Queued"),
    ]
    gang = found["workloads"][1]
    assert (gang["reason"], gang["heldNodes"], gang["pods"]) == (NO_ROOM, ["n1", "n2"], 2)
    assert (gang["expectedStart"], gang["latestStart"]) == (timestamp(NOW + 60), timestamp(NOW + 120))


def test_one_namespace_keeps_its_places_among_all(run):
    code, out, _ = run("queue", OBJECTS, "-n", "ml")
    header, first, *_ = (line.split() for line in out.splitlines())
    assert (code, header[:3]) == (0, ["JOB", "QUEUE", "PLACE"]) and "urgent" not in out
    assert first[:8] == ["gang", "gpus", "2", "2", "Held", timestamp(NOW + 60), timestamp(NOW + 120), "needs"]


def test_an_empty_queue_says_so(run, tmp_path):
    done = run("queue", OBJECTS, "-n", "none", f"--html={tmp_path / 'page.html'}")
    assert tuple(done) == (0, "", "No Workload waits in the namespace none.\n")
    assert "none waits" in (tmp_path / "page.html").read_text()


def test_a_status_that_has_been_garbled_is_left_out(run):
    waiting, stored = queued("job", "ml", "NoRoom", "No room: x", now=NOW)
    stored["status"]["expectedStart"] = "soon"
    (found,) = json.loads(run("queue", [waiting, stored], "-o", "json").out)["workloads"]
    assert (found["state"], found["expectedStart"]) == ("NoRoom", None)


def test_plan_and_explain_say_when_a_job_would_start(run):
    old, its_pod = tenancy.running("old", "a0", 8, flavor="a")
    old["spec"]["maximumExecutionTimeSeconds"] = 7200
    ends = read_workload(old).admitted_at + 7200
    new = job("j", template(gpus=8), labels={keys.KUEUE_QUEUE: "main"})
    objects = tenancy.flat(tenancy.pools(a=1), tenancy.queue_with({"a": 16}), old, its_pod, new)
    for command, *name in (["plan"], ["explain", "j"]):
        (found,) = json.loads(run(command, objects, *name, "-o", "json").out)["workloads"]
        assert seconds_of(found["expectedStart"]) <= seconds_of(found["latestStart"])
        assert ends <= seconds_of(found["latestStart"]) <= ends + 180
        assert found["latestStart"] in run(command, objects, *name).out


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.2, "1s"), (60, "1m"), (61, "2m"), (3600, "1h"), (12_001, "3h21m"), (90_001, "1d2h")],
)
def test_a_duration_is_never_too_short(seconds, text):
    assert duration(seconds) == text
