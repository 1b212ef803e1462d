"""The model of Slurm's backfill, and Muster's forecasts beside what then happens."""

from random import Random

import pytest

from muster.sim.backfill import SLURM
from tests.sim.runs import TRACE, figures, racks

LIMITED = f"{TRACE},time_limit"


def longest_waits(jobs, nodes):
    got = figures("replay", racks(nodes), jobs, "--policy", SLURM)
    return {size["gpusUpTo"]: size["maxSeconds"] for size in got["waitsBySize"]}


def test_only_a_job_that_ends_before_the_reservation_goes_first():
    jobs = f"{LIMITED}\nold,0,900,8,1000\ngang,10,100,16,100\nlong,20,10,2,2000\nshort,30,10,1,100"
    assert longest_waits(jobs, 2) == {1: 0, 2: 980, 8: 0, 16: 890}


def test_the_second_in_the_queue_has_a_reservation_too():
    running = "a,0,100,16,100\nb,0,1000,8,1000"
    jobs = f"{LIMITED}\n{running}\nfirst,10,100,16,100\nsecond,20,100,32,100\nlate,30,5000,1,5000"
    assert longest_waits(jobs, 4)[1] == 1100 - 30


def test_a_reservation_takes_whole_nodes():
    jobs = f"{LIMITED}\nold,0,100,6,100\nnext,10,100,4,100\nlate,20,500,1,500"
    assert longest_waits(jobs, 1)[1] == 80


@pytest.mark.parametrize("seed", range(3))
def test_no_latest_start_is_missed(seed):
    rng = Random(seed)
    runs = ((i * 400, rng.randint(300, 9000), rng.choice((1, 2, 4, 8, 8, 16, 24))) for i in range(30))
    rows = (f"j{at},{at},{took},{gpus},{round(took * rng.uniform(1, 1 + seed))}" for at, took, gpus in runs)
    told = figures("replay", racks(2, 2), "\n".join([LIMITED, *rows]))["forecasts"]
    assert (told["latestStarts"] > 10, told["latestStartsMissed"]) == (True, 0)
    assert told["withinFactorOfTwo"] > 0.5
