"""A solve as the core asks for it, and the time limit that it runs under."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.snapshot import Snapshot
from muster.solver.settings import Settings

Clock = Callable[[], float]


class Lane(StrEnum):
    """Each has one solve under way at most, and none waits for another."""

    BATCH = "batch"
    """A first, short look at each gang of a batch."""
    SEARCH = "search"
    """Whatever may take a whole time limit."""
    BACKGROUND = "background"
    """Further searches for the gangs that are Undecided, some of them longer."""
    REPAIR = "repair"
    HOLDS = "holds"
    FORECAST = "forecast"


class SolveTask(Protocol):
    def solve(self, snapshot: Snapshot, clock: Clock) -> object:
        """It may change the snapshot, and touches nothing else."""


@dataclass(frozen=True, slots=True, eq=False)
class SolveRequest:
    lane: Lane
    task: SolveTask
    snapshot: Snapshot

    def run(self, clock: Clock) -> object:
        """The task's result, or the exception that it raised. Any thread may call it, once."""
        try:
            return self.task.solve(self.snapshot, clock)
        except MemoryError:
            raise
        except Exception as error:  # the core tells it on the Workloads concerned
            return error


def settings_for(snapshot: Snapshot, policy: PlacementPolicySpec, clock: Clock) -> Settings:
    """The policy's settings, with its time limit running from now."""
    limit = policy.time_limit_milliseconds / 1000
    deadline = clock() + limit
    return Settings(snapshot.levels(policy), policy.weights, limit, lambda: deadline - clock())
