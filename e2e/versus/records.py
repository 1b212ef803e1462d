"""What happened in one step of a scenario. Times are seconds since the step began."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from e2e.versus.scenarios import Step


@dataclass(frozen=True)
class Allocation:
    """What a job has while all its pods run."""

    flavor: str
    nodes: tuple[str, ...]
    """One for each pod, sorted."""


State = Mapping[str, Allocation]
"""The jobs that run."""


@dataclass(frozen=True)
class Transition:
    """A job has started or, without an allocation, has stopped or lost a pod."""

    at: float
    job: str
    allocation: Allocation | None = None


@dataclass(frozen=True)
class EvictedJob:
    at: float
    job: str
    preemptor: str
    """Empty if it was for no job."""


@dataclass(frozen=True)
class HeldRoom:
    gang: str
    nodes: tuple[str, ...]
    since: float = -math.inf
    until: float = math.inf


@dataclass(frozen=True)
class SideHistory:
    """Under TAS, or under Muster."""

    before: State
    transitions: tuple[Transition, ...] = ()
    evictions: tuple[EvictedJob, ...] = ()
    holds: tuple[HeldRoom, ...] = ()
    has_settled: bool = True
    """False if it was still busy when the step's time was up."""

    def state(self, until: float = math.inf) -> dict[str, Allocation]:
        """Just before that time."""
        latest = {change.job: change.allocation for change in self.transitions if change.at < until}
        return {job: allocation for job, allocation in {**self.before, **latest}.items() if allocation}

    def starts(self) -> dict[str, float]:
        """When those started that started in this step, and still run at its end."""
        running = self.state()
        return {change.job: change.at for change in self.transitions if change.job in running}

    def evictions_for(self, job: str) -> list[EvictedJob]:
        return [eviction for eviction in self.evictions if eviction.preemptor == job]


@dataclass(frozen=True)
class StepHistory:
    step: Step
    tas: SideHistory
    muster: SideHistory
    living: frozenset[str]
    """The jobs that have been submitted and not ended, by this step or an earlier one."""
    cordoned: frozenset[str] = frozenset()
