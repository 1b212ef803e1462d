"""Plans the holds of the gangs that are blocked, in Kueue's order.

Each is planned in the cluster and the quota as they will be, with the earlier holds counted as work that
starts now and ends when their gangs will. Room that comes free sooner than expected goes to the foremost hold
that gains by it.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from muster.api.keys import WorkloadClass
from muster.api.placement import HoldReason
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.held_quota import HeldQuota
from muster.capacity.holds import Hold, QueuePosition
from muster.model.cluster import Ints
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.quota.usage import Quota
from muster.scheduling.needs import Need
from muster.scheduling.requests import Clock, settings_for
from muster.timetable.departures import Departures
from muster.timetable.entries import Entry, Way, ways_of
from muster.timetable.openings import Opening, OpeningSearch
from muster.timetable.outlook import KnownWays, Outlook
from muster.timetable.vacancies import Vacancies
from muster.timetable.work import End, by_owner, owner_of

REPLAN_SECONDS = 1800.0
"""Estimates change with time alone, so after this long a hold is planned again."""
_MOST_HOLDS = 256
_HORIZON_SECONDS, _HORIZON_SHARE = 86_400.0, 0.5
"""Nothing is held for a start that is neither sure, nor expected within this, or this share of the wait so
far. So a job that never ends keeps no nodes idle for good."""
_UNUSED_SECONDS = 60.0
"""How long a hold outlasts all that it has waited for."""


@dataclass(frozen=True, slots=True, eq=False)
class Search:
    """The last search for a gang's opening, with what would make another worthwhile."""

    at: float
    ways: Sequence[Way]
    opening: Opening | None
    """None if it would not fit even with all batch work gone."""
    in_the_way: frozenset[Key | None]
    room: Sequence[Ints]
    """Arrays by row, of which any growth may bring it an earlier opening."""


@dataclass(frozen=True, slots=True)
class HoldsResult:
    holds: Mapping[Key, Hold]
    """All that are to be in force for waiting gangs."""
    searches: Mapping[Key, Search]
    ways: KnownWays
    seconds: float


@dataclass(frozen=True, slots=True, eq=False)
class HoldsTask:
    outlook: Outlook
    searches: Mapping[Key, Search]

    def solve(self, snapshot: Snapshot, clock: Clock) -> HoldsResult:
        started = clock()
        planner = _Planner(snapshot, self.outlook, self.searches, clock)
        planner.plan()
        return HoldsResult(planner.holds, planner.searches, planner.ways, clock() - started)


class _Planner:
    def __init__(
        self, snapshot: Snapshot, outlook: Outlook, searches: Mapping[Key, Search], clock: Clock
    ) -> None:
        self.holds: dict[Key, Hold] = {}
        self.searches: dict[Key, Search] = {}
        self.ways = outlook.ways(snapshot)
        self._snapshot, self._cluster, self._outlook = snapshot, snapshot.cluster, outlook
        self._earlier_searches, self._clock, self._now = searches, clock, outlook.ends.now
        self._quota = HeldQuota(Quota(snapshot.queues, outlook.usage), outlook.reservations)
        self._vacancies = Vacancies(
            self._cluster, (way.need for _, ways in self.ways.values() for way in ways)
        )
        self._ahead: dict[Key, tuple[list[NodePod], End]] = {}
        """The gangs that have been given their room so far."""
        self._pools: dict[Hashable, bytes] = {}

    def plan(self) -> None:
        for key, hold in self._outlook.holds.items():
            if hold.clears and hold.reason is not HoldReason.REPAIRING:
                self._count(hold, self._outlook.ends.of(key, None))
        depth, queues = Counter[Hashable](), set[str]()
        for entry, position in self._outlook.entries:
            queue = self._snapshot.queues.queues.get(entry.queue)
            is_behind_head = queue is not None and queue.is_strict and entry.queue in queues
            queues.add(entry.queue)
            if self._now < entry.may_hold_at or is_behind_head or depth.total() >= _MOST_HOLDS:
                continue
            ways = _with_holds(self.ways[entry.key][1])
            if ways and depth[line := (entry.queue, self._pool(ways))] < entry.policy.holds.depth:
                depth[line] += self._plan(entry, position, ways)

    def _plan(self, entry: Entry, position: QueuePosition, ways: Sequence[Way]) -> bool:
        """False if it has no opening at all."""
        own = self._outlook.holds.get(entry.key)
        self._quota.release(entry.key)
        search = self.searches[entry.key] = self._search(entry, ways, own)
        if (opening := search.opening) is None:
            return False
        ends = {owner: end for owner in opening.awaited if (end := self._end_of(owner))}
        start = End(
            max((end.sure for end in ends.values()), default=self._now),
            max((end.expected for end in ends.values()), default=self._now),
        )
        hold = self._hold(entry, position, opening, own, tuple(ends), start)
        most = math.ceil(entry.policy.holds.max_cluster_share * len(self._cluster.rows))
        waited = self._now - entry.queueing.workload.created
        is_in_sight = start.expected <= self._now + max(_HORIZON_SECONDS, _HORIZON_SHARE * waited)
        if len(hold.nodes) <= most and (is_in_sight or math.isfinite(start.sure)):
            lasts = self._outlook.ends.run_times.remaining(entry.run, self._now)
            self._count(hold, End(start.sure + entry.run.longest, start.expected + lasts))
            if ends or own:  # any other is about to start
                self.holds[entry.key] = hold
        return True

    def _search(self, entry: Entry, ways: Sequence[Way], own: Hold | None) -> Search:
        last, free = self._earlier_searches.get(entry.key), self._vacancies.free()
        last = last if last and last.ways == ways else None
        room = [-self._cluster.population(WorkloadClass.SERVICE)] + [
            self._vacancies.room(shape, free).clip(max=count)
            for way in ways
            for shape, _, count in way.need.pods
        ]
        if last and self._still_holds(entry, last, room):
            return replace(last, room=room)
        self._departures.extend(self._ahead)
        held = own.plan if own and own.nodes else None
        awaited = {owner for owner in self._on(held) if owner} | set(own.awaited or () if own else ())
        settings = settings_for(self._snapshot, entry.policy, self._clock)
        fresh: dict[Need, Way] = {}
        if last and self._now >= last.at + REPLAN_SECONDS:  # what its pods refer to may have changed
            fresh = {way.need: way for way in _with_holds(ways_of(self._snapshot, entry))}
        search = OpeningSearch(self._cluster, self._departures, self._quota, entry.queue, settings)
        opening = search.first(
            [replace(fresh.get(way.need, way), need=way.need) for way in ways], awaited, held
        )
        if opening is None and last and settings.seconds_left() <= 0:
            opening = last.opening
        return Search(self._now, ways, opening, self._in_the_way(opening), room)

    def _still_holds(self, entry: Entry, last: Search, room: Sequence[Ints]) -> bool:
        is_recent = self._now < last.at + REPLAN_SECONDS
        if not is_recent or [len(pods) for pods in room] != [len(pods) for pods in last.room]:
            return False
        if any((pods > before).any() for pods, before in zip(room, last.room, strict=True)):
            return False
        if (opening := last.opening) is None:
            return last.in_the_way <= self._in_the_way(None)
        pool, rows = self._vacancies.pool(opening.way.need), self._cluster.rows
        if opening.plan and not all(node in rows and pool[rows[node]] for node in opening.plan.node_names):
            return False
        quota = self._quota.quota.copy()
        for owner in opening.awaited:
            quota.add(*self._quota.freed_by(owner), -1)
        has_quota = quota.fits(entry.queue, opening.way.assignment.usage)
        return has_quota and last.in_the_way == self._in_the_way(opening)

    def _in_the_way(self, opening: Opening | None) -> frozenset[Key | None]:
        """All that is on its nodes, and what it still waits for. Without any, all that keeps its quota."""
        if opening is None:
            return frozenset(self._outlook.reservations.keys() - self._running.keys())
        return frozenset([*self._on(opening.plan), *filter(self._end_of, opening.awaited)])

    def _on(self, plan: Plan | None) -> set[Key | None]:
        pods = (pod for node in (plan.node_names if plan else ()) for pod in self._cluster.node_pods.on(node))
        return {owner_of(pod) or (pod.shape.namespace, str(pod.key)) for pod in pods}

    def _end_of(self, owner: Key) -> End | None:
        """None if it has ended."""
        if owner in self._ahead:
            return self._ahead[owner][1]
        node_pods = self._cluster.node_pods
        pods = [alone] if (alone := node_pods.get(owner)) else node_pods.of_workload(*owner[:2])
        pod = next((pod for pod in pods if owner_of(pod) == owner), None)
        return self._outlook.ends.of(owner, pod) if pod or owner in self._running else None

    @cached_property
    def _running(self) -> dict[Key, None]:
        """The batch Workloads that have quota, whether or not they have pods."""
        return {key: None for key in self._outlook.ends.runs if key in self._outlook.reservations}

    @cached_property
    def _departures(self) -> Departures:
        work = {key: list[NodePod]() for key in self._running} | by_owner(
            self._cluster.node_pods.all(), self._now
        )
        found, ends = Departures(self._cluster, self._vacancies, self._now), self._outlook.ends
        found.extend(
            {
                owner: (pods, ends.of(owner, pods[0] if pods else None))
                for owner, pods in work.items()
                if owner not in self._ahead
            }
        )
        return found

    def _count(self, hold: Hold, end: End) -> None:
        """From here on its gang counts as running."""
        key, gang = hold.gang.key, hold.gang
        bookings = list(hold.plan.bookings(gang, (Hold, key), gang.name))
        for booking in bookings:
            self._cluster.add(booking)
        if hold.assignment:
            awaited = tuple(hold.victims) if hold.clears else hold.awaited or ()
            self._quota.hold(key, hold.queue, hold.assignment.usage, awaited)
        if all(map(owner_of, bookings)):
            self._ahead[key] = bookings, end

    def _pool(self, ways: Sequence[Way]) -> bytes:
        shapes = tuple(id(shape) for way in ways for shape, _, _ in way.need.pods)
        if shapes not in self._pools:
            self._pools[shapes] = self._vacancies.pool(*(way.need for way in ways)).tobytes()
        return self._pools[shapes]

    def _hold(
        self,
        entry: Entry,
        position: QueuePosition,
        opening: Opening,
        own: Hold | None,
        awaited: tuple[Key, ...],
        start: End,
    ) -> Hold:
        """The one that it has, if that says the same."""
        gang, plan, policy = opening.way.gang, opening.plan, entry.policy.holds
        assert gang is not None
        if plan is None:
            gang = replace(
                gang, fixed_slots={slot: None for slot, _ in gang.open_slots()} | {**gang.fixed_slots}
            )
            plan = Plan(Verdict.PLACED, nodes={one.name: ("",) * len(one.shapes) for one in gang.pod_sets})
        since = own.since if own else self._now
        expires = since + (policy.expire_seconds or math.inf)
        if not awaited:
            expires = own.expires if own and own.awaited == () else min(expires, self._now + _UNUSED_SECONDS)
        is_sure = bool(awaited) and math.isfinite(start.sure)
        hold = Hold(
            HoldReason.WAITING,
            gang,
            plan,
            since,
            expires,
            position,
            starts_by=start.sure if is_sure else None,
            is_backfilled=policy.backfill,
            assignment=opening.way.assignment,
            awaited=awaited,
        )
        return own if own and own.is_like(hold) else hold


def _with_holds(ways: Sequence[Way]) -> list[Way]:
    """Nothing is held for the growth of a job that runs."""
    return [way for way in ways if way.gang and not way.gang.grows]
