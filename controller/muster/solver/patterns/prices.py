"""Finds the prices at which nodes, each choosing for itself, together meet a demand.

This is the linear relaxation of the choice of one mix for each node, solved by column generation. The demand
has few rows, so all but a few nodes come out whole, and the bound is seldom off by more than one node.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from ortools.linear_solver import pywraplp

from muster.model.cluster import Floats, Ints

TOLERANCE = 1e-7

_GROUPS = 12
"""Each has columns of its own, which saves most of the rounds."""
_MOST_ROUNDS = 80
_SHORTFALL_COST = 100.0  # for each unit of demand, where the dearest choice costs 1


@dataclass(frozen=True, slots=True)
class Response:
    """What each unit, such as a node or a rack, chooses at some prices."""

    supply: Floats  # by unit and row
    costs: Floats  # by unit
    ceiling: float
    """No choices have a higher sum of worth less cost."""
    choices: Ints
    """For the caller to tell them by."""


@dataclass(frozen=True, slots=True)
class Relaxation:
    bound: float
    """On the cost. Without costs it is on the share of the demand that stays unmet, which can be negative."""
    value: float
    """What the weighted responses come to."""
    prices: Floats
    bound_at_prices: float
    """What these prices alone prove. It is below `bound` if other prices had a closer ceiling."""
    responses: list[Response]
    weights: Floats  # by response and unit


def relax(
    response_at: Callable[[Floats], Response],
    demand: Floats,
    seconds_left: Callable[[], float],
    *,
    dearest: float = 0.0,
    enough: float = -math.inf,
    start: Floats | None = None,
    gap: float = 0.0,
) -> Relaxation:
    """`dearest` is the highest cost of a choice.

    It stops early at a value of `enough`, or within the share `gap` of the best.
    """
    scale = np.maximum(np.abs(demand), 1)
    prices = best_prices = 1 / scale / len(demand) if start is None else start
    master = _Master(demand / scale, _SHORTFALL_COST * scale.sum() if dearest else None)
    responses, bound, reached, value, unit = list[Response](), -math.inf, -math.inf, math.inf, dearest or 1.0
    at_best = -math.inf
    while len(responses) < _MOST_ROUNDS:
        responses.append(response := response_at(prices))
        due = float(prices @ demand)
        if (actual := due - float((response.supply @ prices - response.costs).sum())) > reached:
            reached, best_prices, at_best = actual, prices, due - response.ceiling
        bound = max(bound, due - response.ceiling)
        master.add(response.supply / scale, response.costs / unit)
        if (solved := master.solve()) is None:
            break
        value, prices = solved[0] * unit, solved[1] / scale * unit
        is_refuted = not dearest and bound > TOLERANCE
        if is_refuted or value <= max(enough, reached * (1 + gap) + TOLERANCE * unit) or seconds_left() <= 0:
            break
    return Relaxation(bound, value, best_prices, at_best, responses, master.weights(len(responses)))


class _Master:
    def __init__(self, demand: Floats, shortfall_cost: float | None) -> None:
        solver = self._solver = pywraplp.Solver.CreateSolver("GLOP")
        solver.SetSolverSpecificParametersAsString("use_preprocessing: false")
        shortfall = solver.NumVar(-solver.infinity() if shortfall_cost is None else 0, solver.infinity(), "")
        solver.Objective().SetCoefficient(shortfall, shortfall_cost or 1)
        self._rows = [solver.Constraint(amount, solver.infinity()) for amount in demand.tolist()]
        for row in self._rows:
            row.SetCoefficient(shortfall, 1)
        self._groups: list[pywraplp.Constraint] = []
        self._columns: dict[tuple[int, bytes], tuple[int, pywraplp.Variable]] = {}
        self._solution: list[tuple[int, int, float]] = []
        self._units = self._responses = 0

    def add(self, supply: Floats, costs: Floats) -> None:
        self._units, count = len(costs), min(_GROUPS, len(costs))
        self._groups = self._groups or [self._solver.Constraint(1, 1) for _ in range(count)]
        table = np.column_stack([supply, costs])
        for group in range(count):
            column = table[group::count].sum(axis=0)
            if (key := (group, column.tobytes())) not in self._columns:
                variable = self._solver.NumVar(0, self._solver.infinity(), "")
                self._columns[key] = self._responses, variable
                self._groups[group].SetCoefficient(variable, 1)
                for row, amount in zip((*self._rows, self._solver.Objective()), column.tolist(), strict=True):
                    row.SetCoefficient(variable, amount)
        self._responses += 1

    def solve(self) -> tuple[float, Floats] | None:
        if self._solver.Solve() != pywraplp.Solver.OPTIMAL:
            return None
        self._solution = [
            (response, group, variable.solution_value())
            for (group, _), (response, variable) in self._columns.items()
        ]
        return self._solver.Objective().Value(), np.array([max(row.dual_value(), 0) for row in self._rows])

    def weights(self, responses: int) -> Floats:
        weights = np.zeros((responses, len(self._groups)))
        for response, group, weight in self._solution:
            weights[response, group] = weight if weight > TOLERANCE else 0
        weights[0] += ~weights.any(axis=0)
        return weights[:, np.arange(self._units) % len(self._groups)]
