from tests.builders import template
from tests.core.stage import Stage

SMALL = template("100m")


def arrive(stage, *names, **options):
    for name in names:
        stage.reserve(name, SMALL, **options)


def test_the_window_runs_from_the_first_arrival_and_is_never_extended():
    stage = Stage("n1", batching={})
    arrive(stage, "a")
    stage.run(0.09)
    arrive(stage, "b")
    stage.run(0.005)
    assert stage.batches() == []
    stage.run(0.006)
    assert stage.batches() == [(2, 0)]


def test_five_go_at_once():
    stage = Stage("n1", batching={})
    arrive(stage, *"abcd")
    stage.run()
    assert stage.batches() == []
    arrive(stage, "e")
    stage.run()
    assert stage.batches() == [(5, 0)]


def test_a_batch_has_at_most_fifteen_and_the_rest_wait_no_further():
    stage = Stage("n1", batching={})
    arrive(stage, *(f"w{i}" for i in range(32)))
    stage.run()
    assert stage.batches() == [(15, 17), (15, 2), (2, 0)]


def test_a_window_of_zero_turns_the_wait_off():
    stage = Stage("n1", batching={"windowMilliseconds": 0})
    arrive(stage, "a")
    stage.run()
    assert stage.batches() == [(1, 0)]


def test_priority_and_then_age_decide_across_batches():
    stage = Stage("n1", "n2", batching={"maxSize": 1})
    for name, priority in [("old", 0), ("young", 0), ("urgent", 1)]:
        stage.reserve(name, priority=priority)
        stage.now += 1
    stage.run()
    assert [stage.state(name) for name in ("old", "young", "urgent")] == ["Ready", "Parked", "Ready"]


def test_a_workload_that_goes_before_its_batch_is_not_solved():
    stage = Stage("n1", batching={})
    arrive(stage, "a")
    stage.run()
    stage.delete("Workload", "a")
    stage.run(1)
    assert stage.batches() == []
