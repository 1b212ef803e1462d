"""All that the timetable is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.holds import Hold, QueuePosition
from muster.quota.preemption import Reservation
from muster.quota.queues import Usage
from muster.timetable.entries import Entry, Way, ways_of
from muster.timetable.work import Ends

KnownWays = Mapping[Key, tuple[object, tuple[Way, ...]]]
"""With the `asks` of the entry for which they were found."""


@dataclass(frozen=True, slots=True, eq=False)
class Outlook:
    entries: Sequence[tuple[Entry, QueuePosition]]
    """In Kueue's order."""
    holds: Mapping[Key, Hold]
    ends: Ends
    reservations: Mapping[Key, Reservation]
    usage: Mapping[str, Usage]
    """Of those reservations, by queue."""
    known_ways: KnownWays

    def ways(self, snapshot: Snapshot) -> KnownWays:
        """Of every entry."""
        return {
            entry.key: known
            if (known := self.known_ways.get(entry.key)) and known[0] == entry.asks
            else (entry.asks, ways_of(snapshot, entry))
            for entry, _ in self.entries
        }
