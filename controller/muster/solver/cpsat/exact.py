"""Runs CP-SAT within a budget, and turns down answers that kube-scheduler or a kubelet would."""

import math
from dataclasses import dataclass

import numpy as np
from ortools.sat.python import cp_model

from muster.model.cluster import Ints
from muster.solver.cpsat.engine import ENGINE, Limits
from muster.solver.cpsat.model import Model
from muster.solver.heuristics.order import binding_order, ordered_roles
from muster.solver.problem import filters
from muster.solver.problem.arrays import Problem, SearchResult

_WORK_PER_CELL = 2e-5
_WORK_PER_RUN = 5e-4
_SECONDS_PER_CELL = 4e-5


@dataclass(slots=True)
class Effort:
    """An allowance of CP-SAT's deterministic time, one unit of which takes a few seconds."""

    left: float = math.inf

    def model_of(self, problem: Problem) -> Model | None:
        """The problem's model, or None if there is not even time to build it."""
        cells = int(np.count_nonzero(problem.caps)) + len(problem)
        if (
            cells * _WORK_PER_CELL > self.left
            or cells * _SECONDS_PER_CELL > problem.task.settings.seconds_left()
        ):
            return None
        self.left -= cells * _WORK_PER_CELL
        return Model(problem)


def run(model: Model, effort: Effort, *, first_will_do: bool = False) -> SearchResult:
    """The best answer that the effort and the time allow. What is proved holds for the model's nodes only."""
    problem, sound = model.problem, True
    while effort.left > 0 and (seconds := problem.task.settings.seconds_left()) > 0:
        answer = ENGINE.get()(model.cp.proto, Limits(effort.left, seconds, first_will_do))
        status = answer.status
        effort.left -= answer.work + _WORK_PER_RUN
        if status == cp_model.MODEL_INVALID:
            raise RuntimeError(f"invalid CP-SAT model: {model.cp.validate()}")
        if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            return SearchResult(None, proved=sound and status == cp_model.INFEASIBLE)
        counts = model.read(answer.values)
        if _forbid_mixes(model, counts):
            continue
        order = binding_order(problem.task, problem.assignment(counts))
        if order.steps is not None:
            return SearchResult(problem.assignment(counts), proved=sound and status == cp_model.OPTIMAL)
        sound &= order.exhaustive
        roles = ordered_roles(problem.task)
        model.forbid(((r, n), int(counts[r, n])) for r in roles for n in np.flatnonzero(counts[r]).tolist())
    return SearchResult(None)


def _forbid_mixes(model: Model, counts: Ints) -> bool:
    """Rule out each mix that a node refuses, on every node that would. True if there was one."""
    problem, task = model.problem, model.problem.task
    if not task.refuses_mixes:
        return False

    def refused(node: int, mix: Ints) -> bool:
        return not filters.node_admits(task, int(problem.rows[node]), mix)

    mixes = set[tuple[int, ...]]()
    for node in np.flatnonzero(counts.any(axis=0)).tolist():
        if mixes and task.devices and task.settings.seconds_left() <= 0:
            return True
        if refused(node, mix := counts[:, node].copy()):
            for step in np.eye(len(mix), dtype=np.int64):  # the smaller the mix, the more it rules out
                while (mix >= step).all() and refused(node, mix - step):
                    mix -= step
            mixes.add(tuple(mix.tolist()))
    for mix in map(np.array, sorted(mixes)):
        for node in np.flatnonzero((problem.caps >= mix[:, None]).all(axis=0)).tolist():
            if refused(node, mix):
                model.forbid(((r, node), int(mix[r])) for r in np.flatnonzero(mix).tolist())
    return bool(mixes)
