"""CP-SAT in a child process: the same answers, and a crash or a hang costs one gang one try."""

import signal
from contextvars import copy_context
from dataclasses import replace
from threading import Timer

import pytest
from ortools.sat.python.cp_model_helper import CpModelProto

from muster.reconcile.sandbox import Sandbox, SolverLost
from muster.solver.cpsat.engine import ENGINE, Limits, solve_here
from tests.builders import Role, node, template, workload
from tests.core.stage import Stage


def tight(stage, name):
    """Only CP-SAT finds that 3+3+4 and 3+3+4 fill two nodes of 10, and 5+5 the third."""
    roles = [Role(f"r{cpu}", template(cpu), count) for cpu, count in ((3, 4), (4, 2), (5, 2))]
    stage.reserve(name)
    fresh = workload(name, *roles, flavor="flavor")
    admission = fresh["status"]["admission"]
    stage.patch("Workload", name, spec=fresh["spec"], status={"admission": admission})


def run_with(engine, stage):
    def run():
        ENGINE.set(engine)
        stage.run()

    copy_context().run(run)


@pytest.fixture
def stage():
    return Stage(*(node(f"n{i}", cpu=10) for i in range(3)), timeLimitMilliseconds=60_000)


def test_the_child_gives_the_answers_of_this_process(stage):
    compared = []
    with Sandbox() as sandbox:

        def both(model, limits):
            here, there = solve_here(model, limits), sandbox.solve(model, limits)
            compared.append(here == there)
            return there

        tight(stage, "gang")
        run_with(both, stage)

    assert compared and all(compared)
    assert stage.state("gang") == "Ready"


@pytest.mark.parametrize(
    ("blow", "told"), [(signal.SIGSEGV, "ended with status -11"), (signal.SIGSTOP, "did not answer")]
)
def test_a_lost_child_costs_one_gang_one_try(stage, blow, told):
    with Sandbox(grace_seconds=0.2) as sandbox:

        def failing(model, limits):
            sandbox.solve(model, limits)
            sandbox.children[0].process.send_signal(
                signal.SIGSTOP
            )  # so that it is alive when the next solve begins
            sandbox.children[0].process.send_signal(blow)
            if blow != signal.SIGSTOP:
                Timer(0.05, sandbox.children[0].process.send_signal, [signal.SIGCONT]).start()
                return sandbox.solve(model, limits)
            return sandbox.solve(model, replace(limits, seconds=0))

        tight(stage, "gang")
        stage.reserve("other", template(0))
        run_with(failing, stage)
        assert stage.state("other") == "Ready"
        assert stage.state("gang") == "Parked" and told in stage.check("gang")["message"]

        stage.add_nodes(node("small", cpu=1))
        stage.now += 1
        run_with(sandbox.solve, stage)
        assert stage.state("gang") == "Ready"


@pytest.mark.timeout(90)
def test_a_child_that_takes_in_nothing_counts_as_hung():
    model = CpModelProto()
    with Sandbox(grace_seconds=0.2) as sandbox:
        sandbox.solve(model, Limits(1, 60, True))
        sandbox.children[0].process.send_signal(signal.SIGSTOP)
        model.name = "larger than a socket's buffer" * 100_000

        with pytest.raises(SolverLost, match="did not answer"):
            sandbox.solve(model, Limits(1, 0, True))
