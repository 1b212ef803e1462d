"""A Workload that waits, as the timetable sees it."""

from contextlib import suppress
from dataclasses import dataclass

from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.runs import Run
from muster.gangs.build import Unplannable
from muster.model.errors import InputError
from muster.model.gang import Gang
from muster.quota.assignments import FlavorAssignment
from muster.quota.usage import Quota
from muster.scheduling.needs import Need, need_of
from muster.scheduling.options import Option, Options, Queueing

_MOST_WAYS = 8


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    key: Key
    queue: str
    queueing: Queueing
    policy: PlacementPolicySpec
    run: Run
    may_hold_at: float
    is_blocked: bool
    """Its last solve found no way to start."""
    asks: object
    """Its ways stay the same while this does."""


@dataclass(frozen=True, slots=True, eq=False)
class Way:
    """Flavors on which it could start, with the fewest pods that it accepts."""

    assignment: FlavorAssignment
    gang: Gang | None
    """None if Muster does not see to its room."""
    need: Need


def ways_of(snapshot: Snapshot, entry: Entry) -> tuple[Way, ...]:
    """In the order of the queue's flavors. It has none if its quota can never suffice."""
    queueing, found = entry.queueing, list[Option]()
    with suppress(InputError, Unplannable):  # its own solve says so
        if queueing.reserved:
            found = [Option(queueing.reserved, queueing.gang_of(snapshot, queueing.workload))]
        else:
            options = Options(snapshot, snapshot.queues.queues.get(entry.queue), queueing)
            empty = Quota(snapshot.queues, {})
            found = [option for option in options.at(options.least) if options.has_quota(option, empty)]
    return tuple(Way(option.assignment, option.gang, need_of(option)) for option in found[:_MOST_WAYS])
