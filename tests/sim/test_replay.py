"""`muster simulate replay`, on traces that are small enough to work out by hand."""

from random import Random

import pytest

from muster.sim.backfill import SLURM
from muster.sim.inputs import read_nodes, read_trace
from muster.sim.policies import MODELS, POLICIES
from muster.sim.replay import replay
from muster.sim.report import replay_tables
from muster.sim.site import Setup, Site
from tests.builders import cluster_object, node, placement_policy
from tests.sim.runs import TRACE, by_policy, figures, racks, simulate

# Two nodes that free up in turn, with a job always waiting for each, and a gang that needs both.
STREAM = [f"s{i},{max(i * 100 - 50, 0)},200,8" for i in range(10)]
STARVING = "\n".join([TRACE, "s,0,100,8", *STREAM, "gang,10,100,16"])


def policy(**spec):
    return [placement_policy(levels=["rack"], **spec)]


def holding(**settings):
    return policy(holds={"maxClusterShare": 1} | settings)


def test_the_figures_of_a_queue_on_one_node():
    for got in by_policy("replay", racks(1), f"{TRACE}\na,100,100,8\nb,110,50,4\nc,500,100,3").values():
        assert got["utilisation"] == (800 + 200) / (8 * 400)
        assert (got["makespanSeconds"], got["load"]) == (500, round(1300 / 3200, 4))
        assert [(size["gpusUpTo"], size["jobs"], size["p95Seconds"]) for size in got["waitsBySize"]] == [
            (4, 2, 90),
            (8, 1, 0),
        ]
        assert (got["gangWaits"]["p95Seconds"], got["racksPerGang"]) == (None, None)


def test_a_burst_is_judged_over_the_time_that_it_could_fill():
    got = figures("replay", racks(1), f"{TRACE}\na,0,400,6\nb,1,400,6")
    assert (got["utilisation"], got["makespanSeconds"]) == (0.75, 800)


def test_a_hold_ends_the_starving_of_a_gang():
    waits = {
        name: got["gangWaits"]["p95Seconds"]
        for name, got in by_policy("replay", racks(2), STARVING, objects=holding()).items()
    }
    assert waits == {"muster": 190, SLURM: 190, **dict.fromkeys(MODELS, 1090)}
    unheld = figures("replay", racks(2), STARVING, objects=holding(enabled=False))
    assert unheld["gangWaits"]["p95Seconds"] == 1090


def test_a_size_that_only_some_policies_start_has_its_row():
    whole = figures("replay", racks(2), f"{TRACE}\na,0,10,8\ngang,20,10,16", "--policy", "least-free")
    _, waits = replay_tables([whole | {"waitsBySize": whole["waitsBySize"][1:]}, whole])
    assert [row[1:] for row in waits.rows] == [[1, "- / -", "0 s / 0 s"], [1, "0 s / 0 s", "0 s / 0 s"]]


def test_an_expired_hold_lets_others_start_though_nothing_else_happens():
    jobs = f"{TRACE}\nlong,0,9000,8\ngang,10,100,16\nsmall,50,10,1"
    got = figures("replay", racks(2), jobs, objects=holding(expireSeconds=500))
    assert got["waitsBySize"][0]["maxSeconds"] == 10 + 30 + 500 - 50


def test_a_job_with_a_time_limit_backfills():
    jobs = f"{TRACE},time_limit\nlong,0,900,8,1000\ngang,10,100,16,\nopen,50,10,2,\nshort,60,10,1,100"
    got = figures("replay", racks(2), jobs, objects=holding())
    assert [size["maxSeconds"] for size in got["waitsBySize"][:2]] == [0, 950]


def test_an_evicted_job_loses_its_work_and_starts_again():
    jobs = f"{TRACE},priority\nlow,0,3600,8,0\nmiddle,0,9000,8,1\nhigh,1800,600,8,5"
    for got in by_policy("replay", racks(2), jobs).values():
        assert (got["evictions"], got["waits"]["maxSeconds"], got["destroyedGpuHours"]) == (1, 600, 4)
    for got in by_policy("replay", racks(2), jobs, objects=policy(preemption={"enabled": False})).values():
        assert (got["evictions"], got["waits"]["maxSeconds"]) == (0, 1800)


def test_the_default_priority_class_of_a_dump_does_not_stop_evictions():
    body = {"value": 0, "globalDefault": True, "preemptionPolicy": "Never"}
    default = cluster_object("scheduling.k8s.io/v1", "PriorityClass", "default", body)
    jobs = f"{TRACE},priority\nlow,0,3600,8,0\nhigh,1800,600,8,5"
    assert {got["evictions"] for got in by_policy("replay", racks(1), jobs, objects=[default]).values()} == {
        1
    }


def test_a_required_rack_is_waited_for_except_by_the_scheduler():
    jobs = f"{TRACE},required_topology\na,0,100,24,rack\nb,0,100,16,rack"
    found = by_policy("replay", racks(4, 1), jobs)
    waits = {name: got["gangWaits"]["maxSeconds"] for name, got in found.items()}
    assert waits == {"muster": 100, "least-free": 100, "least-allocated": 0, "most-allocated": 0, SLURM: 0}
    assert (found["muster"]["racksPerGang"], found["most-allocated"]["racksPerGang"]) == (1, 1.5)


def test_a_job_that_can_never_fit_is_named_and_blocks_nobody():
    jobs = f"{TRACE}\na,0,10,1\na,0,10,64\na,5,0,1"
    dump = [node("n", gpus=8)]
    got = figures("replay", None, jobs, objects=dump)
    assert (got["neverStarted"], got["waits"]["jobs"], got["waits"]["maxSeconds"]) == (1, 2, 0)
    assert "jobs.csv: row 3" in simulate("replay", None, jobs, objects=dump).err


@pytest.mark.parametrize(
    ("row", "told"),
    [("b,0,1,1,-3000000000", "row 3, column priority"), ("b,300000000000,1,1,0", "must be in seconds")],
)
def test_what_no_kubernetes_object_could_hold_is_refused(row, told):
    code, _, err = simulate("replay", racks(1), f"{TRACE},priority\na,0,1,1,0\n{row}")
    assert code == 2
    assert told in err


def test_load_picks_enough_nodes():
    jobs = f"{TRACE}\na,0,900,16\nb,1000,900,16"
    got = figures("replay", racks(3, 3, 3), jobs, "--load", "90%")
    assert (got["nodes"], got["load"]) == (4, 0.9)
    assert "already loads the whole cluster to 3.6" in simulate("replay", racks(1), jobs, "--load", ".9").err


def random_run(name):
    rng = Random(1)
    rows = (
        f"j{i},{i * 40},{rng.randint(50, 900)},{rng.choice((1, 1, 4, 8, 16))},{rng.choice((0, 0, 0, 1))}"
        for i in range(50)
    )
    jobs = read_trace("t", "\n".join([f"{TRACE},priority", *rows]).encode(), 8)
    return replay(
        Site(Setup(*read_nodes("n", racks(3, 3).encode()))), jobs, name, 1, lambda done, total: None
    )


def test_every_job_runs_once_to_its_end_and_no_node_is_ever_overfull():
    for name in (*POLICIES, SLURM):
        run = random_run(name)
        finished = [stint for stint in run.stints if not stint.evicted]
        assert sorted(stint.job.name for stint in finished) == sorted(job.name for job in run.jobs)
        assert all(stint.end - stint.start == stint.job.duration for stint in finished)
        assert len(finished) < len(run.stints)
        for new in run.stints:
            beside = [stint for stint in run.stints if stint.start <= new.start < stint.end]
            assert all(sum(s.job.ask.gpus * s.nodes.count(at) for s in beside) <= 8 for at in new.nodes)


def course():
    return [(stint.job.name, stint.start, stint.nodes) for stint in random_run("muster").stints]


def test_a_run_repeats_exactly():
    assert course() == course()


def test_a_failure_of_the_core_does_not_pass_for_a_wait(monkeypatch):
    monkeypatch.setattr("muster.scheduling.batch.solve", lambda *arguments, **options: 1 / 0)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        random_run("muster")
