"""Settles whether a gang fits that needs nearly all the room there is."""

from collections.abc import Callable, Sequence

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.solver.patterns import rounding
from muster.solver.patterns.mixes import Mixes, Rooms, can_be_listed
from muster.solver.patterns.prices import TOLERANCE, Relaxation, Response, relax
from muster.solver.patterns.rounding import Candidates
from muster.solver.patterns.slices import Slices
from muster.solver.problem.arrays import Problem, SearchResult, Task

TINY = 8
"""CP-SAT settles this many nodes sooner than prices are found for them."""

_SPARE_SHARE = 0.03
"""With this much more room than the gang needs, better prices are not worth finding."""
_VARIATIONS = 16
_MOST_CANDIDATES = 8000
_FEW_MIXES = 200
_SECONDS_PER_ROLE = 0.02
_STEPS = 600  # for each second of the time limit


def find(problem: Problem, steps: int | None = None) -> SearchResult:
    """A proof holds under any rules. A placement is sought only if no rule but slices ties nodes together."""
    task, slices = problem.task, Slices(problem)
    if not (has_time_for_prices(task) and can_be_listed(rooms := slices.rooms())):
        return SearchResult(None)
    search = _TightFit(problem, slices, rooms, steps or int(_STEPS * min(task.settings.time_limit, 60)))
    attempts = [search.by_nodes, search.by_domains] if slices.moduli else [search.by_nodes]
    is_exact = slices.moduli == slices.sizes.tolist() and len(search.mixes.pods) <= _FEW_MIXES
    for attempt in attempts[::-1] if is_exact else attempts:
        if (outcome := attempt()).best or outcome.proved or task.settings.seconds_left() <= 0:
            break
    return outcome


def has_time_for_prices(task: Task) -> bool:
    """Listing the mixes cannot be cut short, and with many roles would outlast a first look."""
    return task.has_few_roles and task.settings.seconds_left() > _SECONDS_PER_ROLE * len(task.roles)


class _TightFit:
    def __init__(self, problem: Problem, slices: Slices, rooms: Rooms, steps: int) -> None:
        self._problem, self._task, self._slices, self._rooms = problem, problem.task, slices, rooms
        self._steps, self.mixes = steps, Mixes(rooms)

    def by_nodes(self) -> SearchResult:
        """The relaxation knows nothing of slices."""
        mixes, slices, demand = self.mixes, self._slices, self._task.counts.copy()

        def response_at(prices: Floats) -> Response:
            best = mixes.best(prices)
            pods = mixes.pods[best.mixes[0]]
            return Response(pods.astype(float), np.zeros(len(pods)), float(best.ceilings.sum()), pods.T)

        found = self._relax(response_at, _SPARE_SHARE * (10 if slices else 1))
        if found.bound > TOLERANCE or self._task.ties_nodes or not self._has_time():
            return SearchResult(None, proved=found.bound > TOLERANCE and mixes.is_complete)
        if not slices:
            few = _candidates(found, found.responses)
            if (met := rounding.meet(few, demand, self._steps // 8, self._has_time)) is not None:
                return self._result(few.supply[met].T)
        # No placement uses a mix that falls short of its node's best by more than the room to spare.
        best = mixes.best(found.prices).ceilings[0]
        spare = max(best.sum() - found.prices @ demand, 0)
        nodes, near, _ = mixes.worth_between(found.prices, np.arange(len(best)), best - spare, best)
        many = _candidates(found, _varied(found, response_at), (nodes, mixes.pods[near]))
        if not slices:
            met = rounding.meet(many, demand, self._steps, self._has_time)
            return SearchResult(None) if met is None else self._result(many.supply[met].T)
        for met in rounding.in_slices(
            many, slices.domains, slices.sizes, demand, self._steps, self._has_time
        ):
            counts = slices.whole(many.supply[met].T)
            if not (short := np.maximum(self._task.counts - counts.sum(axis=1), 0)).any():
                return self._result(counts)
            demand += short
        return SearchResult(None)

    def by_domains(self) -> SearchResult:
        """Each domain offers whole slices, which gives a tighter bound."""
        slices, units = self._slices, self._slices.units
        mixes = Mixes(self._rooms, slices.moduli)

        def response_at(prices: Floats) -> Response:
            chosen, ceiling = slices.choose(mixes.best(prices))
            counts = slices.whole(mixes.pods[chosen].T)
            supply = np.stack([np.bincount(units, pods) for pods in counts], axis=1, dtype=float)
            return Response(supply, np.zeros(len(supply)), ceiling, counts)

        found = self._relax(response_at, _SPARE_SHARE)
        if found.value > TOLERANCE or self._task.ties_nodes:
            return SearchResult(None, proved=found.bound > TOLERANCE and mixes.is_complete)
        responses = _varied(found, response_at)
        candidates = _candidates(found, responses)
        if (met := rounding.meet(candidates, self._task.counts, self._steps, self._has_time)) is None:
            return SearchResult(None)
        is_chosen = np.array(
            [(response.supply == candidates.supply[met]).all(axis=1) for response in responses]
        )
        counts = np.stack([response.choices for response in responses])
        return self._result(counts[is_chosen.argmax(axis=0)[units], :, np.arange(len(units))].T)

    def _relax(self, response_at: Callable[[Floats], Response], spare: float) -> Relaxation:
        return relax(
            response_at, self._task.counts.astype(float), self._task.settings.seconds_left, enough=-spare
        )

    def _result(self, counts: Ints) -> SearchResult:
        return SearchResult(self._problem.assignment(self._slices.only_needed(counts)))

    def _has_time(self) -> bool:
        return self._task.settings.seconds_left() > 0


def _sizes(found: Relaxation) -> Floats:
    """A role that has room to spare has no price, and would be given up for nothing."""
    return found.prices + 0.15 * found.prices.max()


def _varied(found: Relaxation, response_at: Callable[[Floats], Response]) -> list[Response]:
    """With the responses at prices that are more and more off."""
    random, sizes = np.random.default_rng(0), _sizes(found)
    noise = (random.lognormal(0, 0.025 * (number + 1), len(sizes)) for number in range(_VARIATIONS))
    return [*found.responses, *(response_at(sizes * factors) for factors in noise)]


def _candidates(found: Relaxation, responses: Sequence[Response], *more: tuple[Ints, Ints]) -> Candidates:
    """Of what the units have chosen, and any `more`, those that fall least short of their unit's best."""
    count, sizes, random = found.weights.shape[1], _sizes(found), np.random.default_rng(0)
    parts = [*((np.arange(count), response.supply.astype(np.int64)) for response in responses), *more]
    units, supply = (np.concatenate(column) for column in zip(*parts, strict=True))
    hashes = np.column_stack([units, supply]) @ random.integers(1, 2**62, len(sizes) + 1)
    _, distinct, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    first = inverse[rounding.drawn(found.weights) * count + np.arange(count)]
    units, supply, best = units[distinct], supply[distinct], np.zeros(count)
    np.maximum.at(best, units, worth := supply @ sizes)
    regrets = best[units] - worth + 1e-3 * sizes.min() * random.random(len(units))
    regrets[first] = -1
    kept = np.sort(np.argsort(regrets)[: count + _MOST_CANDIDATES])
    return Candidates(units[kept], supply[kept], np.searchsorted(kept, first), sizes)
