"""Follows the parking of Workloads and the lowering of Jobs."""

from collections import Counter

from e2e.chaos.records import Change, Job, Workload
from e2e.chaos.state import State


class Steering:
    def __init__(self) -> None:
        self.parked = self.lowered = 0
        self.flavors = Counter[str]()
        """How many admissions had each."""
        self._has_run_lowered: set[str] = set()
        """The Jobs that have started with fewer pods, and not had their full size since."""

    def follow(self, state: State, change: Change) -> list[str]:
        """Count the change, and say if it starts a Job that was left lowered. `state` is from before it."""
        record = change.record
        if isinstance(record, Workload):
            old = state.workloads.get(change.uid)
            self.parked += record.parked and not (old and old.parked)
            if record.admitted and not (old and old.admitted):
                self.flavors.update(record.flavors)
        elif isinstance(record, Job) and (before := state.jobs.get(record.name)):
            self.lowered += record.suspended and record.parallelism < before.parallelism
            if record.parallelism >= record.size:
                self._has_run_lowered.discard(change.uid)
            elif before.suspended and not record.suspended:
                if change.uid in self._has_run_lowered:
                    return [f"{record.name} starts again with {record.parallelism} of {record.size} pods"]
                self._has_run_lowered.add(change.uid)
        return []
