"""The controller's decisions: changes to objects go in, writes come out.

A driver calls `advance` whenever something has changed or `alarm` has come, and `solve` after it. It makes
one call at a time. Every decision is made from the state as it is, never from how it got there.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from muster.api import keys
from muster.cache import checks
from muster.cache.cache import Cache
from muster.cache.checks import CheckState, State
from muster.cache.pods import ManagedPod, read_managed_pod
from muster.cache.writes import BatchReport, Cause, Effect, Key, LogRecord, Outcome
from muster.core.backlog import Backlog
from muster.core.shadow import Shadow
from muster.core.stats import Surveyor
from muster.model.fields import Json
from muster.model.plan import Plan
from muster.model.workload import read_workload
from muster.podgroups.registry import Groups
from muster.provisioning import objects
from muster.provisioning.reconciler import Provisioning
from muster.scheduling.batch import Clock, batch_order, plan_batch
from muster.workload import admission, eviction, holding
from muster.workload.books import Books
from muster.workload.info import Turn, WorkloadInfo
from muster.workload.recovery import recover
from muster.workload.running import Run, abandon_pins
from muster.workload.stopping import is_stuck_no_more
from muster.workload.strays import Strays

KINDS = Cache.KINDS | objects.KINDS | Groups.KINDS | {"Workload": False, "Placement": False}
"""The kinds to watch, and for each whether a cluster may lack it."""

Change = tuple[str, Key, Json | None]
"""A kind, a key, and the object or None if it is gone."""

_CRASH_PAUSE_SECONDS = 5.0
_SUPPLY = (keys.PLACEHOLDER_NAMESPACE, "")
_STORE_SECONDS = 5.0
_WAVE_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class _Solved:
    record: WorkloadInfo
    turn: Turn
    plan: Plan
    epoch: int
    at: float


class Planner:
    def __init__(self, clock: Clock, *, shadow: bool = False) -> None:
        """`clock` gives seconds since the epoch: it is compared with times that Kueue has written."""
        self.books = Books(shadow=shadow)
        self.backlog = Backlog(self.books)
        self._clock = clock
        self._strays = Strays(self.books)
        self._groups = Groups(self.books)
        self._supplier = Provisioning(self.books, clock)
        self._gauge = Surveyor(self.books, self._groups)
        self._shadow = Shadow(self.books, clock)
        self._changed_kinds: set[str] = set()
        self._dirty: dict[Key, None] = {}
        self._solved: list[_Solved] = []

    def alarm(self) -> float | None:
        """When there is work to do although nothing has changed."""
        if self._solved or self._dirty or self.books.loose_pods:
            return self.books.now
        parts = [each.alarm for each in (self._strays, self._groups, self._gauge, self._shadow)]
        times = (*self.books.alarms.values(), self.backlog.due_at(), self._supplier.alarm(), *parts)
        return min((each for each in times if each is not None), default=None)

    @property
    def is_releasing_waves(self) -> bool:
        """Each wave then waits for a step, so the driver should lose no time."""
        return self.books.now < self.books.wave_awaited_at + _WAVE_SECONDS

    def observe(self, changes: Sequence[Change]) -> list[Effect]:
        """Take in changes and decide nothing, as a standby does. The next `advance` makes up for it."""
        books = self.books
        books.now = self._clock()
        self._take_in(changes)
        for kind, key, _ in changes:  # what has gone must not pile up
            if kind == "Pod" and not books.members.get(key):
                self._strays.account(key)
                books.loose_pods.discard(key)
            elif kind in ("Workload", "Placement") and key not in books.records:
                self._dirty.pop(key, None)
        self._groups.forget_empty()
        return self._flush()

    def resume(self) -> None:
        """After a time in which nothing could be written. That time counts against no gang."""
        self.restart_time_limits()
        self._dirty |= dict.fromkeys(self.books.records)
        self._shadow.resume()

    def restart_time_limits(self) -> None:
        for record in self.books.records.values():
            record.turn.since.clear()
        self._strays.restart_time_limits(self._clock())

    def advance(self, changes: Iterable[Change], revisit: Iterable[tuple[str, Key]] = ()) -> list[Effect]:
        """Every object must be known by the first call. `revisit` names those whose write may be lost."""
        books = self.books
        books.now = self._clock()
        # 1. Take in the changes.
        self._take_in(changes)
        self._follow_up()
        for kind, key in revisit:
            self._touch(kind, key)
        self._dirty |= {key: None for key, when in books.alarms.items() if when <= books.now}
        solved, self._solved = self._solved, []
        self._dirty |= {each.record.key: None for each in solved}
        records = [books.records[key] for key in self._dirty if key in books.records]
        self._dirty = {}
        # 2. Bring all bookings up to date, before anything is decided on the strength of free room.
        for record in records:
            books.alarms.pop(record.key, None)
            with self._contained(record):
                self._account(record)
        while books.loose_pods:
            with self._logged(key := books.loose_pods.pop()):
                self._strays.account(key)
        # 3. Book the last batch's plans, if they still hold.
        for each in solved:
            if each.record.turn is each.turn and _awaits_plan(each.record):
                with self._contained(each.record):
                    admission.accept(books, each.record, each.plan, each.epoch, each.at)
                if each.turn.awaited:
                    self.backlog.pause(books.now)
            if each.plan.placed and not each.turn.commitment:
                books.changes += 1  # the rest of the batch was solved around room that is free after all
        # 4. See to nodes for the gangs that found no room.
        with self._logged(_SUPPLY):
            self._supplier.clear_the_way(self._dirty.setdefault)
            self._supplier.buy(_awaits_plan, self._dirty.setdefault)
        # 5. Decide.
        for record in records:
            with self._contained(record):
                self._decide(record)
                if books.shadow:
                    self._shadow.notice(record)
        self._strays.step()
        with self._logged(_SUPPLY):
            self._supplier.write()
        self._groups.step(self._logged)
        with self._logged(("", keys.DEFAULT_POLICY)):
            self._gauge.step()
            self._shadow.step()
        return self._flush()

    def solve(self) -> list[Effect]:
        """Solve a batch, if one is due. The next `advance` checks it against what has changed since."""
        books = self.books
        started = books.now = self._clock()
        records, requests = [], []
        for record in self.backlog.take(started):
            self._dirty[record.key] = None
            with self._contained(record):
                if gang := admission.prepare(books, record):
                    requests.append(holding.request_for(books, record, gang))
                    records.append(record)
        if requests:
            post_filter = holding.post_filter(books)
            plans = plan_batch(books.cache, requests, self._clock, post_filter)
            epoch = books.epoch
            placed = {record.key for record, plan in zip(records, plans, strict=True) if plan.placed}
            self._dirty |= dict.fromkeys(holding.adopt(books, post_filter.holds, placed))
            order = batch_order(requests)
            self._solved = [_Solved(records[i], records[i].turn, plans[i], epoch, started) for i in order]
            ended = self._clock()
            self.backlog.rest(ended, sum(plan.seconds for plan in plans if not plan.placed))
            books.effects.append(BatchReport(len(plans), self.backlog.queued, ended - started, tuple(plans)))
        return self._flush()

    def _take_in(self, changes: Iterable[Change]) -> None:
        books = self.books
        for kind, key, obj in changes:
            version = books.cluster.version
            before = books.members.get(key) if kind == "Pod" else None
            self._groups.touch(kind, key)
            with self._logged(key):
                self._apply(kind, key, obj)
            if before and (after := books.members.get(key)) and before.stands_like(after):
                self._groups.touch(kind, key)
            else:
                self._touch_pod(before)
                self._touch(kind, key)
            if kind in Cache.KINDS and books.cluster.version != version:
                books.changes += 1
                self._changed_kinds.add(kind)
            self._gauge.outdate()

    def _follow_up(self) -> None:
        books, kinds, self._changed_kinds = self.books, self._changed_kinds, set()
        if kinds & {"AdmissionCheck", "PlacementPolicy"}:
            self._dirty |= dict.fromkeys(books.records)
            self._supplier.read_policies()
        elif "Node" in kinds:
            self._dirty |= {key: None for key, record in books.records.items() if _depends_on_nodes(record)}

    def _apply(self, kind: str, key: Key, obj: Json | None) -> None:
        books = self.books
        with self._logged(key):  # a pod that its group cannot read still takes room
            self._groups.put(kind, key, obj)
        if kind in Groups.KINDS:
            return
        if self._supplier.stock.put(kind, key, obj) or kind in objects.KINDS:
            return
        if kind == "Workload":
            self._put_workload(key, obj)
        elif kind == "Placement":
            books.placements.put(key, obj)
            if obj is None and (record := books.records.get(key)) and not record.turn.commitment:
                books.changes += bool(record.observed)
                record.observed = {}
        else:
            if kind == "Pod":
                books.members.put(key, read_managed_pod(obj) if obj else None)
            if obj is None:
                books.cache.remove(kind, key)
            else:
                books.cache.apply(obj)

    def _put_workload(self, key: Key, obj: Json | None) -> None:
        books, workload = self.books, read_workload(obj) if obj else None
        if workload and checks.is_over(workload):
            workload = None
        record = books.records.get(key)
        if record and workload and workload.uid == record.workload.uid:
            record.workload = workload
            return
        if record:
            self._begin_turn(record, "")
            books.set_hold(record, None)
            books.alarms.pop(key, None)
            del books.records[key]
        if workload:
            books.records[key] = WorkloadInfo(key, workload)

    def _touch(self, kind: str, key: Key) -> None:
        """Mark whatever depends on this object."""
        self._groups.touch(kind, key)
        if kind in ("Workload", "Placement"):
            self._dirty[key] = None
        elif kind == "Pod":
            self._touch_pod(self.books.members.get(key))

    def _touch_pod(self, pod: ManagedPod | None) -> None:
        if pod:
            self.books.loose_pods.add(pod.key)
            if owner := self.books.owner_of(pod):
                self._dirty[owner] = None

    def _account(self, record: WorkloadInfo) -> None:
        books = self.books
        books.refresh_checks(record)
        record.observed = record.observed or books.placements.observed_of(record)
        holding.recover(books, record)
        if books.shadow:
            books.set_hold(record, None)
        reservation = checks.reservation_of(record.workload) if record.checks else ""
        if reservation != record.turn.reservation:
            if record.turn.ran and not record.turn.requeue and record.checks:
                books.count_eviction(record, Cause.KUEUE)
            self._begin_turn(record, reservation)
        if not reservation:
            return
        record.turn.ran |= checks.is_admitted(record.workload)
        if not recover(books, record) and record.turn.commitment:
            books.book(record, record.turn.commitment)

    def _begin_turn(self, record: WorkloadInfo, reservation: str) -> None:
        if record.turn.commitment and record.turn.commitment.seating.holders:
            record.claim.stopped_at = self.books.now
        self.books.commit(record, None)
        self.backlog.discard(record.key)
        record.turn = Turn(reservation)
        if reservation:
            record.farewell = ""

    def _decide(self, record: WorkloadInfo) -> None:
        books, turn = self.books, record.turn
        turn.ongoing = set()
        self._dirty |= dict.fromkeys(holding.step(books, record))
        solvable = bool(record.checks) and self._answer(record)
        if solvable:
            self.backlog.enqueue(record)
        elif turn.wait and _awaits_plan(record):
            self.backlog.keep_waiting(record)
        else:
            self.backlog.discard(record.key)
        # The Placement goes first, so that what was learned about the pods outlives the requeue.
        if write := books.placements.write_for(record):
            books.effects.append(write)
        else:
            self._dirty |= dict.fromkeys(holding.evict_victims(books, record))
        if turn.requeue and (write is None or books.outlasts(record, "store", _STORE_SECONDS)):
            books.answer(record, turn.requeue)
        turn.since = {key: since for key, since in turn.since.items() if key in turn.ongoing}

    def _answer(self, record: WorkloadInfo) -> bool:
        """True if the Workload is ready to be solved."""
        books, turn, workload = self.books, record.turn, record.workload
        states = {checks.state_of(workload, name) for name in record.checks}
        if State.REJECTED in states:
            return False
        if not turn.reservation:
            # Kueue would admit on a stale Ready, and never reserve again while a Retry stands.
            kept = workload.checks[record.checks[0]].text("message") if states == {State.PENDING} else ""
            if record.farewell or states != {State.PENDING} or checks.updates_of(workload, record.checks[0]):
                books.answer(
                    record, CheckState(State.PENDING, record.farewell or kept or "Waiting for quota")
                )
        elif eviction.is_put_off(workload, record.checks[0], books.now):
            if books.outlasts(record, "eviction", eviction.PATIENCE_SECONDS):
                books.effects.append(eviction.eviction_write(workload, record.checks[0], books.now))
        elif turn.requeue or checks.is_leaving(record.workload):
            pass
        elif not checks.is_admitted(workload):
            return admission.step(books, record)
        elif turn.commitment:
            Run(books, record, turn.commitment, self._clock).step()
            if (states != {State.READY} or is_stuck_no_more(record)) and not turn.requeue:
                books.answer(record, admission.ready_again(books, record, turn.commitment.spec))
        elif states != {State.READY}:
            books.answer(record, CheckState(State.READY, "Passed through unpinned: it was already admitted"))
        return False

    @contextmanager
    def _logged(self, key: Key) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # one bad object must not stop the planning of all others
            self.books.effects.append(LogRecord(Outcome.FAILED, key, str(error), error))

    @contextmanager
    def _contained(self, record: WorkloadInfo) -> Iterator[None]:
        """A failure is told on that Workload, which keeps any room that it has and is tried again later."""
        with self._logged(record.key):
            try:
                yield
            except Exception as error:
                self.books.wake(record, self.books.now + _CRASH_PAUSE_SECONDS)
                if _awaits_plan(record):
                    admission.fault(self.books, record, f"internal error: {error!r}")
                elif record.turn.commitment:
                    abandon_pins(self.books, record, record.turn.commitment)
                raise

    def _flush(self) -> list[Effect]:
        effects, self.books.effects = self.books.effects, []
        return effects


def _awaits_plan(record: WorkloadInfo) -> bool:
    turn = record.turn
    fixed_slots = turn.commitment or turn.passing or turn.requeue or checks.is_admitted(record.workload)
    return bool(turn.reservation) and not fixed_slots and not checks.is_leaving(record.workload)


def _depends_on_nodes(record: WorkloadInfo) -> bool:
    commitment = record.turn.commitment
    if commitment is None:
        return False
    seating = commitment.seating
    return bool(seating.expected) or any(not pod.node or pod.terminating for pod in seating.holders.values())
