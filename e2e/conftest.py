"""Fixtures of the end-to-end tests: one real cluster a session, and a `world` in it for each test.

MUSTER_E2E_CLUSTER=NAME joins a cluster that `make up BARE=1 CLUSTER=NAME` left running.
MUSTER_E2E_KIND=1 makes the cluster with kind.
"""

import os
from contextlib import ExitStack

import pytest

from e2e.cluster.kind import kind_cluster, start_pod_muster
from e2e.cluster.local import joined_cluster, local_cluster, run_folder, start_muster
from e2e.cluster.muster import PARTS
from e2e.cluster.steps import SetupError, seed_range, tail
from e2e.cluster.world import World


def pytest_addoption(parser):
    explanation = "the seeds on which the model of Kueue's quota rules is compared with Kueue"
    parser.addoption("--quota-seeds", type=seed_range, default="1:7", metavar="A:B", help=explanation)


def start_cluster(stack, all_kinds):
    if os.environ.get("MUSTER_E2E_KIND"):
        site = stack.enter_context(kind_cluster(stack.enter_context(run_folder())))
        return site, start_pod_muster(site)
    if name := os.environ.get("MUSTER_E2E_CLUSTER"):
        site = stack.enter_context(joined_cluster(name))
    else:
        site = stack.enter_context(local_cluster(stack.enter_context(run_folder()), all_kinds=all_kinds))
    return site, start_muster(site)


@pytest.fixture(scope="session")
def cluster(request, pytestconfig):
    """The Site, and the Muster that runs in it. If they cannot be had, every test that needs them fails."""
    all_kinds = any("all_kinds" in test.fixturenames for test in request.session.items)
    with ExitStack() as stack:
        try:
            with pytestconfig.pluginmanager.get_plugin("capturemanager").global_and_fixture_disabled():
                print()
                started = start_cluster(stack, all_kinds)
        except SetupError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        yield started


@pytest.fixture(scope="session")
def all_kinds():
    """Asks for a cluster with the CRDs of all the kinds that Kueue manages."""
    if os.environ.get("MUSTER_E2E_KIND"):
        pytest.skip("only the local cluster has these kinds")


@pytest.fixture
def world(cluster):
    site, muster = cluster
    world = World(site, muster)
    with ExitStack() as stack:
        stack.callback(world.close)
        stack.callback(revive, muster)
        world.open()
        yield world


def revive(muster):
    """Start what the test killed. A crash fails this test, and the next ones get a new process."""
    try:
        muster.check()
    except SetupError:
        for part in PARTS:
            muster.kill(part)
        raise
    finally:
        for part in PARTS:
            muster.start(part)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (cluster := item.funcargs.get("cluster")):
        site, muster = cluster
        if call.when == "call" and (world := item.funcargs.get("world")):
            report.sections.append(("objects", describe(world)))
        report.sections += [(f"Muster's {part}", tail(muster.log(part), 30)) for part in PARTS]
        report.sections.append(("logs", f"All logs are in {site.processes.logs}"))
    return report


def describe(world):
    try:
        return world.site.kubectl("get", "kwl,pods,events", "-o=wide", f"--namespace={world.namespace}")
    except SetupError as error:
        return str(error)
