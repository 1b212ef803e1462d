"""The cluster at one moment of a history."""

from collections import defaultdict
from dataclasses import replace
from typing import TypeVar

from e2e.chaos.records import Change, Job, Node, Placement, Pod, Workload

T = TypeVar("T")


class State:
    """Objects are by uid unless it says otherwise."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        """By name."""
        self.jobs: dict[str, Job] = {}
        """By name."""
        self.pods: dict[str, Pod] = {}
        self.workloads: dict[str, Workload] = {}
        self.placements: dict[str, Placement] = {}
        """By their Workload's uid."""
        self.live: dict[str, Placement] = {}
        """By plan, those whose Workload still holds the reservation that they were made for."""
        self.booked: dict[str, Placement] = {}
        """By their Workload's uid: the live ones, and those of an evicted Workload that still has quota."""
        self.owner_of: dict[str, str] = {}
        """By plan, its Workload's uid."""
        self._owners: dict[str, str] = {}
        """By a Placement's own uid, its Workload's."""
        self.of_plan: dict[str, dict[str, Pod]] = defaultdict(dict)
        self.of_gang: dict[str, dict[str, Pod]] = defaultdict(dict)
        """These two keep the last state of a deleted pod, as terminating."""

    def apply(self, change: Change) -> None:
        match record := change.record:
            case Node():
                _put(self.nodes, record.name, record, change.gone)
            case Job():
                _put(self.jobs, record.name, record, change.gone)
            case Pod():
                _put(self.pods, change.uid, record, change.gone)
                last = replace(record, terminating=True) if change.gone else record
                self.of_plan[record.plan][change.uid] = self.of_gang[record.gang][change.uid] = last
            case Workload():
                _put(self.workloads, change.uid, record, change.gone)
                self._review(change.uid)
            case Placement():
                # A Workload takes over the Placement that an earlier one of its name has left.
                if (earlier := self._owners.get(change.uid, record.owner)) != record.owner:
                    self.live.pop(self.placements.pop(earlier).plan, None)
                    self._review(earlier)
                _put(self._owners, change.uid, record.owner, change.gone)
                if old := self.placements.get(record.owner):
                    self.live.pop(old.plan, None)
                _put(self.placements, record.owner, record, change.gone)
                self.owner_of[record.plan] = record.owner
                self._review(record.owner)

    def live_plan(self, owner: str) -> str:
        placement = self.placements.get(owner)
        return placement.plan if placement and placement.plan in self.live else ""

    def _review(self, owner: str) -> None:
        placement, workload = self.placements.get(owner), self.workloads.get(owner)
        if placement:
            holds = workload and placement.plan and workload.reservation == placement.reservation
            _put(self.live, placement.plan, placement, not holds)
        if plan := self.live_plan(owner):
            self.booked[owner] = self.live[plan]
        # A job that was admitted may make pods until its quota is cleared, whatever its Placement says now.
        elif not (workload and workload.evicting and (workload.admitted or (placement and placement.plan))):
            self.booked.pop(owner, None)


def _put(objects: dict[str, T], key: str, value: T, gone: bool) -> None:
    if gone:
        objects.pop(key, None)
    else:
        objects[key] = value
