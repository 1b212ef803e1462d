import pytest

from muster.api.placement_policy import Waiting
from muster.cache.checks import timestamp
from muster.workload.decision import requeue_delay
from tests.builders import pod, template
from tests.core.stage import Stage


def unable_to_park():
    """Without its LocalQueue, Muster could not tell when to let a Workload in again."""
    stage = Stage("n1")
    stage.delete("LocalQueue", "default")
    return stage


def test_a_gang_keeps_its_quota_for_the_set_time_which_no_restart_resets():
    stage = Stage("n1", waiting={"keepQuotaSeconds": 60})
    stage.reserve("gang", size=2)
    stage.run(40)
    stage.restart()
    stage.run(19)
    assert stage.state("gang") == "Pending"
    stage.run(1)
    assert stage.state("gang") == "Parked"


def test_the_reason_is_put_back_after_kueue_resets_the_check():
    stage = unable_to_park()
    stage.reserve("gang", size=2)
    stage.run()
    stage.evict("gang")
    stage.patch("Workload", "gang", status={"admissionChecks": [stage.check("gang") | {"message": "Reset"}]})
    stage.run()
    assert stage.state("gang") == "Pending" and "No room" in stage.check("gang")["message"]


@pytest.mark.parametrize(("retries", "ceiling"), [(0, 10), (1, 20), (4, 160), (5, 300), (10**6, 300)])
def test_delays_double_up_to_the_limit_and_are_jittered(retries, ceiling):
    delays = {requeue_delay(Waiting(), retries, str(seed)) for seed in range(50)}
    assert len(delays) > 1 and ceiling * 0.8 <= min(delays) and max(delays) <= ceiling


def test_the_delay_grows_with_the_evictions_that_kueue_has_counted():
    stage = unable_to_park()
    stage.reserve("gang", size=2)
    stage.evict("gang", times=2)
    stage.reserve_again("gang")
    stage.run()
    assert 32 <= stage.check("gang")["requeueAfterSeconds"] <= 40


def test_nothing_is_solved_or_written_again_while_nothing_changes():
    stage = Stage("n1", waiting={"keepQuotaSeconds": 60})
    stage.reserve("gang", size=2)
    stage.run(59)
    assert (len(stage.batches()), len(stage.writes("Workload")), stage.warnings()) == (1, 1, ["NoRoom"])


def test_a_changed_reason_is_written_but_not_too_often():
    stage = Stage("n1", waiting={"keepQuotaSeconds": 60})
    stage.reserve("gang", size=4)
    stage.run()
    first = stage.check("gang")["message"]
    for name in ("n2", "n3"):
        stage.add_nodes(name)
        stage.run(1)
    assert stage.check("gang")["message"] == first
    stage.run(5)
    assert stage.check("gang")["message"] != first and len(stage.writes("Workload")) == 2


def test_freed_room_goes_to_the_foremost_of_those_that_wait():
    stage = Stage("n1")
    stage.put(pod("foreign", template(gpus=1), node="n1"))
    for name, priority in [("low", 0), ("high", 5)]:
        stage.reserve(name, priority=priority)
        stage.run(1)
    stage.delete("Pod", "foreign")
    stage.reserve("newcomer")
    stage.run(1)
    assert [stage.state(name) for name in ("low", "high", "newcomer")] == ["Parked", "Ready", "Parked"]


def test_room_that_a_booking_gives_up_is_offered_too():
    stage = Stage("n1")
    stage.start("first")
    stage.reserve("second")
    stage.run(1)
    stage.delete("Workload", "first")
    stage.run(1)
    assert stage.state("second") == "Ready"


def test_gangs_that_keep_failing_do_not_starve_a_new_one():
    stage = Stage("n1", batching={"maxSize": 2})
    for i in range(6):
        stage.reserve(f"large-{i}", size=2, priority=9)
    stage.run(1)
    stage.reserve("small", template())
    for i in range(8):
        stage.put(pod(f"churn-{i}", template("1m"), node="n1"))
        stage.now += 0.2
        stage.step()
        stage.solve()
    assert stage.state("small") == "Ready"


def test_an_eviction_that_kueue_puts_off_is_completed():
    stage = unable_to_park()
    stage.reserve("gang", size=2)
    stage.run()
    other = {"name": "other", "state": "Ready", "message": "", "podSetUpdates": [{"name": "main"}]}
    delay = {"requeueAt": timestamp(stage.now + 10)}
    stage.patch(
        "Workload", "gang", status={"requeueState": delay, "admissionChecks": [stage.check("gang"), other]}
    )
    stage.run(0.4)
    assert stage.state("gang") == "Retry"
    stage.run(1)
    status = stage.objects["Workload", "gang"]["status"]
    assert [each["state"] for each in status["admissionChecks"]] == ["Pending", "Pending"]
    assert (status["conditions"][-1]["type"], status["conditions"][-1]["reason"]) == (
        "Evicted",
        "AdmissionCheck",
    )
    assert [each["count"] for each in status["schedulingStats"]["evictions"]] == [1]
    assert status["requeueState"] == delay
