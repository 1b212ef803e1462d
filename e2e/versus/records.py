"""What happened in one step of a scenario. Times are seconds since the step began."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from e2e.versus.scenarios import Step


@dataclass(frozen=True)
class Allocation:
    """What a job has while all its pods run, or once Muster has said that it runs on without some."""

    flavor: str
    nodes: tuple[str, ...]
    """One for each pod, sorted."""
    is_whole: bool = True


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
    let_in: Mapping[str, float] = field(default_factory=dict)
    """When Muster last made each parked job active."""

    def state(self, until: float = math.inf) -> dict[str, Allocation]:
        """Just before that time."""
        latest = {change.job: change.allocation for change in self.transitions if change.at < until}
        return {job: allocation for job, allocation in {**self.before, **latest}.items() if allocation}

    def starts(self) -> dict[str, float]:
        """When those started that started in this step, and still run at its end."""
        running = {job for job, allocation in self.state().items() if allocation.is_whole}
        return {change.job: change.at for change in self.transitions if change.job in running}

    def starting(self, moment: float) -> dict[str, Allocation]:
        """Those that had been let in by then and did not run yet, with what they went on to get."""
        starts, state = self.starts(), self.state()
        return {
            job: state[job] for job, at in self.let_in.items() if at < moment <= starts.get(job, -math.inf)
        }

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
