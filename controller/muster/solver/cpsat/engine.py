"""The one place where CP-SAT's native code runs. A driver can move that into another process."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from ortools.sat.python.cp_model_helper import CpModelProto, CpSolverStatus, SatParameters, SolveWrapper


@dataclass(frozen=True, slots=True)
class Limits:
    work: float
    """In CP-SAT's deterministic time."""
    seconds: float
    first_will_do: bool


@dataclass(frozen=True, slots=True)
class EngineResult:
    status: CpSolverStatus
    work: float
    values: list[int]
    """By the index of the variable."""


def solve_here(model: CpModelProto, limits: Limits) -> EngineResult:
    parameters = SatParameters()
    parameters.num_workers = 1
    parameters.linearization_level = 2
    parameters.cp_model_probing_level = 0
    parameters.max_presolve_iterations = 1
    parameters.presolve_inclusion_work_limit = 0  # in 9.15 it loses answers if amounts are near 1e11
    parameters.catch_sigint_signal = False  # or a solve takes away the process's own handler
    parameters.max_deterministic_time = limits.work
    parameters.max_time_in_seconds = limits.seconds
    parameters.stop_after_first_solution = limits.first_will_do
    solver = SolveWrapper()
    solver.set_parameters(parameters)
    response = solver.solve(model)  # type: ignore[no-untyped-call]
    return EngineResult(response.status, response.deterministic_time, list(response.solution))


ENGINE: ContextVar[Callable[[CpModelProto, Limits], EngineResult]] = ContextVar("engine", default=solve_here)
