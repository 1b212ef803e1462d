"""A short `make chaos`, and proof that its checker can fail. They have a cluster of their own to break."""

import os
import sys
import time

import pytest

from e2e.chaos import load
from e2e.chaos.checker import Terms, check
from e2e.chaos.cluster import chaos_cluster
from e2e.chaos.report import report
from e2e.chaos.run import FEWEST_GANGS, Run
from e2e.chaos.spells import Kind
from e2e.chaos.stage import Stage
from e2e.cluster.local import run_folder, start_muster
from e2e.cluster.muster import account_kubeconfig
from e2e.cluster.processes import LOOPBACK
from e2e.cluster.site import REPOSITORY

pytestmark = pytest.mark.skipif(bool(os.environ.get("MUSTER_E2E_KIND")), reason="it kills local processes")


@pytest.fixture(scope="module")
def own_cluster():
    with run_folder() as folder, chaos_cluster(folder) as site:
        yield site, start_muster(site)


@pytest.fixture
def cluster(own_cluster):
    return own_cluster


def test_the_checker_catches_a_broken_ledger(world):
    site, stage = world.site, Stage(world)
    site.processes.stop(world.muster.process("controller"))
    command = [sys.executable, "-m", "e2e.chaos.broken_ledger", "controller"]
    command += ["--listen", f"{LOOPBACK}:{site.processes.free_port()}"]
    command += ["--kubeconfig", account_kubeconfig(site, "muster-controller")]
    load.furnish(world, nodes=8, batch_size=1)  # within a batch, the solver itself keeps gangs apart

    def double_bookings():
        verdict = check(list(stage.recorder.changes), Terms(load.REPAIR_SECONDS, time.monotonic()))
        return [each.text for each in verdict.findings if each.kind is Kind.DOUBLE_BOOKING]

    with stage.running():
        for gang in load.gangs(seed=1, count=10, queues=[world.queue]):
            stage.submit(gang)
        site.processes.start("broken-ledger", command, cwd=REPOSITORY)
        try:
            found = world.wait(double_bookings, "the checker to find a double booking", timeout=120)
        finally:
            site.processes.stop("broken-ledger")

    assert "a slot of" in found[0]


@pytest.mark.timeout(1200)
def test_a_short_run_with_every_fault_passes(world):
    result = Run(world, world.muster, seed=1, gangs=FEWEST_GANGS).play()

    print(report(result))
    assert result.problems() == []
    assert result.expired_watches and result.events["NoRoom"]
    assert result.verdict.steering.parked and len(result.verdict.steering.flavors) == 2
