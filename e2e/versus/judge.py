"""Compares what became of each job in a step under TAS and under Muster.

A loss is explained only if the start that TAS made was impossible under Muster at that moment, and would
have been possible but for the hold or the earlier choices that are named.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from e2e.versus.manifests import Manifests, catalog_of
from e2e.versus.records import Allocation, HeldRoom, SideHistory, State, StepHistory
from e2e.versus.scenarios import NODE_GPUS, Scenario
from muster.quota.queues import QueueTree
from muster.quota.usage import Quota
from tests.builders import GPU

LATE_SECONDS = 3.0


class Result(StrEnum):
    SAME = "Starts that are as good under both"
    WIN = "Wins for Muster"
    HOLD = "Losses that a hold explains"
    CHOICE = "Losses that an earlier different choice explains"
    LOSS = "Unexplained losses"
    VAIN_UNDER_TAS = "Evictions for a job that did not start, under TAS"
    VAIN_UNDER_MUSTER = "Evictions for a job that did not start, under Muster"
    UNSETTLED = "Steps in which Muster did not come to rest"


FAILURES = (Result.LOSS, Result.VAIN_UNDER_MUSTER, Result.UNSETTLED)


class Difference(StrEnum):
    NONE = ""
    START = "started"
    PODS = "pods"
    EVICTIONS = "evictions"
    TIME = "time"


@dataclass(frozen=True)
class Comparison:
    result: Result
    job: str = ""
    difference: Difference = Difference.NONE
    causes: tuple[str, ...] = ()
    """The jobs that explain a loss."""


def judge(scenario: Scenario, history: StepHistory) -> list[Comparison]:
    tas, muster = history.tas, history.muster
    found = [
        comparison
        for job in scenario.jobs
        if job in history.living and (comparison := _compare(scenario, history, job))
    ]
    found += [Comparison(Result.VAIN_UNDER_TAS, job) for job in _evicted_in_vain(tas)]
    found += [Comparison(Result.VAIN_UNDER_MUSTER, job) for job in _evicted_in_vain(muster)]
    return found if muster.has_settled else [*found, Comparison(Result.UNSETTLED)]


def _compare(scenario: Scenario, history: StepHistory, job: str) -> Comparison | None:
    tas, muster = history.tas, history.muster
    theirs, ours = tas.starts().get(job), muster.starts().get(job)
    if theirs is None:
        is_win = ours is not None and job not in tas.state()
        return Comparison(Result.WIN, job, Difference.START) if is_win else None
    if job not in muster.state():
        return _Loss(scenario, history, job, Difference.START, math.inf).explained()
    more_pods = len(muster.state()[job].nodes) - len(tas.state()[job].nodes)
    if ours is None:  # Muster never stopped it
        is_short = more_pods < 0 and not muster.state()[job].is_whole
        return _Loss(scenario, history, job, Difference.PODS, math.inf).explained() if is_short else None
    evictions = muster.evictions_for(job)
    decided_at = min([ours, *(eviction.at for eviction in evictions)])
    # What more pods cost cannot be compared with what fewer do.
    fewer_evictions = 0 if more_pods > 0 else len(tas.evictions_for(job)) - len(evictions)
    gains = [
        (Difference.PODS, more_pods, decided_at),
        (Difference.EVICTIONS, fewer_evictions, decided_at),
        (Difference.TIME, theirs - ours if abs(theirs - ours) > LATE_SECONDS else 0, ours - LATE_SECONDS),
    ]
    losses = [
        _Loss(scenario, history, job, difference, moment).explained()
        for difference, gain, moment in gains
        if gain < 0
    ]
    wins = [Comparison(Result.WIN, job, difference) for difference, gain, _ in gains if gain > 0]
    losses.sort(key=lambda loss: loss.result is not Result.LOSS)
    return next(iter(losses + wins), Comparison(Result.SAME, job))


def _evicted_in_vain(side: SideHistory) -> Iterator[str]:
    for eviction in side.evictions:
        starts = (change for change in side.transitions if change.allocation and change.at > eviction.at)
        if not any(start.job == eviction.preemptor for start in starts):
            yield eviction.job


class _Loss:
    """An excuse must hold at `moment`: as Muster decided, 3 s before a late start, or after the step."""

    def __init__(
        self, scenario: Scenario, history: StepHistory, job: str, difference: Difference, moment: float
    ) -> None:
        self._scenario, self._history, self._job = scenario, history, scenario.jobs[job]
        self._difference, self._moment = difference, moment
        self._tree = QueueTree(catalog_of(Manifests(scenario).queues()))
        self._wanted = history.tas.state()[job]
        victims = {eviction.job for eviction in history.tas.evictions_for(job)}
        self._theirs = self._others(history.tas.state(history.tas.starts()[job]), ())
        # A victim of TAS's that Muster has started anew elsewhere is one more choice that differs.
        restarted = {name for name, at in history.muster.starts().items() if at < moment}
        ours = history.muster.state(moment) | history.muster.starting(moment)
        self._ours = self._others(ours, victims - restarted)
        if difference is not Difference.START:  # its own victims were there when it was decided
            for eviction in history.muster.evictions_for(job):
                earlier = history.muster.state(eviction.at).get(eviction.job)
                if earlier and eviction.job not in victims and eviction.at < moment:
                    self._ours[eviction.job] = earlier

    def explained(self) -> Comparison:
        result, causes = Result.LOSS, self._heads() or self._choices()
        if causes:
            result = Result.CHOICE
        elif causes := self._holds():
            result = Result.HOLD
        return Comparison(result, self._job.name, self._difference, tuple(causes))

    def _others(self, state: State, gone: Iterable[str]) -> dict[str, Allocation]:
        names = self._history.living - {self._job.name, *gone}
        return {name: allocation for name, allocation in state.items() if name in names}

    def _heads(self) -> list[str]:
        """The jobs before it in a StrictFIFO queue that wait only under Muster."""
        is_waiting = self._difference in (Difference.START, Difference.TIME)
        if not (is_waiting and self._tree.queues[self._job.queue].is_strict):
            return []
        running = self._history.muster.state(self._moment)
        return [
            name
            for name in self._theirs
            if name not in running and self._scenario.jobs[name].queue == self._job.queue
            if self._scenario.rank(name) < self._scenario.rank(self._job.name)
        ]

    def _choices(self) -> list[str]:
        """The jobs that Muster has put in its way by right."""
        differing = [
            name
            for name, allocation in self._ours.items()
            if allocation != self._theirs.get(name) and self._came_first(name)
        ]
        undone = {name: allocation for name, allocation in self._ours.items() if name not in differing}
        undone |= {name: self._theirs[name] for name in differing if name in self._theirs}
        return differing if not self._could_start(self._ours) and self._could_start(undone) else []

    def _came_first(self, other: str) -> bool:
        """Not a job that has overtaken it, from the same state, where TAS kept their order."""
        history, scenario, job = self._history, self._scenario, self._job
        if history.tas.before != history.muster.before or other in self._theirs:
            return True
        if other not in history.muster.starts():  # TAS has evicted it for another job
            return any(eviction.job == other for eviction in history.tas.evictions)
        if scenario.jobs[other].queue == job.queue:
            return scenario.rank(other) < scenario.rank(job.name)
        # Kueue takes the head of each ClusterQueue in turn, and of those first one that need not borrow.
        return not self._borrows(other, self._ours[other]) or self._borrows(job.name, self._wanted)

    def _holds(self) -> list[str]:
        """The older or more urgent gangs whose held room it needed."""
        rank = self._scenario.rank
        holds = [
            hold
            for hold in self._history.muster.holds
            if hold.since < self._moment <= hold.until and rank(hold.gang) < rank(self._job.name)
        ]
        is_kept_out = self._could_start(self._ours) and not self._could_start(self._ours, holds)
        return [hold.gang for hold in holds] if is_kept_out else []

    def _could_start(self, others: State, holds: Iterable[HeldRoom] = ()) -> bool:
        """Whether it has quota and room beside these, with the flavor and the count that TAS gave it."""
        job, jobs, flavor = self._job, self._scenario.jobs, self._wanted.flavor
        taken = [(name, allocation.nodes) for name, allocation in others.items()]
        used: Counter[str] = Counter()
        for name, nodes in [*taken, *((hold.gang, hold.nodes) for hold in holds)]:
            for node_name in nodes:
                used[node_name] += jobs[name].gpus
        room: Counter[str] = Counter()
        for node in self._scenario.nodes:
            if node.flavor == flavor and node.name not in self._history.cordoned and job.node in (None, node):
                room[node.rack if job.in_one_rack else ""] += max(NODE_GPUS - used[node.name], 0) // job.gpus
        has_room = max(room.values(), default=0) >= len(self._wanted.nodes)
        return has_room and self._quota(others).fits(job.queue, self._usage(job.name, self._wanted))

    def _borrows(self, name: str, allocation: Allocation) -> bool:
        others = {other: theirs for other, theirs in self._ours.items() if other != name}
        queue = self._tree.queues[self._scenario.jobs[name].queue]
        return self._quota(others).would_borrow(queue, self._usage(name, allocation))

    def _quota(self, state: State) -> Quota:
        quota = Quota(self._tree, {})
        for name, allocation in state.items():
            quota.add(self._scenario.jobs[name].queue, self._usage(name, allocation))
        return quota

    def _usage(self, name: str, allocation: Allocation) -> dict[tuple[str, str], int]:
        return {(allocation.flavor, GPU): self._scenario.jobs[name].gpus * len(allocation.nodes)}
