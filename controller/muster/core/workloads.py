"""Keeps what is known of each Workload, and carries out what is decided for it."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from muster.cache.checks import State
from muster.cache.writes import Key
from muster.capacity.bookings import Booking
from muster.core.backlog import Backlog
from muster.core.outbox import Outbox
from muster.core.queueing import QueueIndex
from muster.core.refusals import Refusals
from muster.core.runs import follow_run
from muster.core.statuses import Statuses
from muster.core.timers import Timers
from muster.core.timetable.index import WaitingIndex
from muster.scheduling.postfilter import MOVE_WINDOW_SECONDS
from muster.scheduling.repair import RepairTask
from muster.workload import lifecycle, placements
from muster.workload.decision import Decision
from muster.workload.info import Search, WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.refresh import bookings_of, refresh
from muster.workload.reports import LogRecord, Outcome, Report
from muster.workload.state import ClusterState

_VERDICT_PATIENCE_SECONDS = 5.0
"""How long a requeue waits for the Placement, in which what was learned about the pods is to outlive it."""


class Workloads:
    def __init__(
        self, state: ClusterState, outbox: Outbox, reports: list[Report], enqueue: Callable[[str, Key], None]
    ) -> None:
        """`enqueue` has a group or a pod looked at again."""
        self.backlog = Backlog(state)
        self.dirty: dict[Key, None] = {}
        self.timers: Timers[Key] = Timers()
        self.repairs: dict[Key, tuple[Search, RepairTask]] = {}
        self.wave_awaited_at = 0.0
        self._state, self._outbox, self._reports, self._enqueue = state, outbox, reports, enqueue
        self.queues = QueueIndex(state)
        self.waiting = WaitingIndex(state)
        self.refusals = Refusals(state, outbox)
        self.statuses = Statuses(state, outbox)
        self._arrivals = count()
        self._moves: list[float] = []

    @property
    def moves_made(self) -> int:
        """In the last hour, also of Workloads that have ended since."""
        return len(self._moves)

    @property
    def requeue_at(self) -> float | None:
        times = (self.timers.next, min(self._moves) + MOVE_WINDOW_SECONDS if self._moves else None)
        return min((when for when in times if when is not None), default=None)

    def forget_old_moves(self) -> None:
        """A gang that waits may then have jobs moved again."""
        recent = [at for at in self._moves if self._state.now < at + MOVE_WINDOW_SECONDS]
        self._state.changes += len(recent) < len(self._moves)
        self._moves = recent

    def refresh(self, key: Key) -> None:
        workload, known = self._state.cache.workloads.get(key), self._state.workloads.get(key)
        if known and not (workload and workload.uid == known.workload.uid):
            self.put(key, known := None)
        if workload:
            if known is None:
                self.put(key, known := WorkloadInfo(workload, arrival=next(self._arrivals)))
            with self.contained(key):
                self.apply(refresh(self._state, workload, known))
        for pod in self._state.cache.pods.of_workload(key):  # how long an orphan is booked depends on it
            if not (pod.node or pod.queued or self._state.owner_of(pod)):
                self._enqueue("Pod", pod.key)

    def decide(self, key: Key) -> None:
        self.statuses.dirty[key] = None
        if info := self._state.workloads.get(key):
            with self.contained(key):
                self._carry_out(lifecycle.decide(self._state, info))

    def apply(self, decision: Decision) -> None:
        """Take over what a decision has changed and reports. Its writes are for `decide` to find."""
        self.put(decision.info.key, decision.info)
        self._reports += decision.reports
        for refusal in decision.refusals:
            self.refusals.add(refusal)

    def put(self, key: Key, info: WorkloadInfo | None) -> None:
        state, old = self._state, self._state.workloads.get(key)
        if info:
            state.workloads[key] = info
        if (plan := _plan_id(info)) != (old_plan := _plan_id(old)):
            if state.plans.get((key[0], old_plan)) == key:
                del state.plans[key[0], old_plan]
            if plan:
                state.plans[key[0], plan] = key
            for pod in (*state.cache.pods.of_plan(key[0], old_plan), *state.cache.pods.of_plan(key[0], plan)):
                if not pod.node:
                    self._enqueue("Pod", pod.key)
        if (hold := info.hold if info else None) is not (old_hold := state.holds.get(key)):
            state.holds.pop(key, None)
            if hold:
                state.holds[key] = hold
            if old_hold and not old_hold.clears:
                state.changes += old_hold.may_keep_out_more(hold)
            if old_hold and (victims := old_hold.victims.keys()):
                sharing = (other for other, kept in state.holds.items() if victims & kept.victims.keys())
                self.dirty |= dict.fromkeys([*victims, *(other for other in sharing if other != key)])
        if info and old:
            self._moves += info.history.moved_at[len(old.history.moved_at) :]
            if info.repairs != old.repairs:
                self._enqueue("Workload", key)
        else:
            self.backlog.put(key, None)
            self.timers.set(key)
            self.repairs.pop(key, None)
        if info is None:
            del state.workloads[key]
        self.dirty |= dict.fromkeys(self.queues.put(key, old, info))
        self.waiting.put(key, old, info)
        follow_run(state, key, old, info)
        state.ledger.set(key, bookings_of(state, info) if info else ())

    def forget_observed_requests(self, key: Key) -> None:
        """Deleting the Placement of a Workload that has no plan is how a user asks for that."""
        if (info := self._state.workloads.get(key)) and info.history.observed and not info.assumed:
            self._state.workloads[key] = replace(info, history=replace(info.history, observed={}))
            self._state.cache.queues_version += 1  # the needs with which it is parked are too large
            self._state.changes += 1

    def rebuilt_bookings(self, but: Container[Key]) -> Iterator[Booking]:
        state = self._state
        for key, workload in state.cache.workloads.items():
            if key not in but:
                yield from bookings_of(state, refresh(state, workload, state.workloads.get(key)).info)

    @contextmanager
    def contained(self, key: Key) -> Iterator[None]:
        """One bad object must not stop the planning of all others. The failure is told on its Workload."""
        try:
            yield
        except Exception as error:
            self._reports.append(LogRecord(Outcome.FAILED, key, str(error), error))
            try:
                self._carry_out(lifecycle.decide_after_error(self._state, self._state.workloads[key], error))
            except Exception as again:
                self._reports.append(LogRecord(Outcome.FAILED, key, str(again), again))
                self.backlog.put(key, None)

    def _carry_out(self, decision: Decision) -> None:
        """The Placement goes first. Ready, pins and evictions follow once it has been seen."""
        state, outbox, info, now = self._state, self._outbox, decision.info, self._state.now
        write, is_behind = placements.write_for(state, info)
        first = write if is_behind else None
        if write:
            outbox.send([self.statuses.added_to(write, info)], now)
        if info.verdict and info.verdict.state is not State.READY and info.reservation:
            if (due := outbox.clear_at(first, now, _VERDICT_PATIENCE_SECONDS)) <= now:
                outbox.send(decision.verdict_write(info.verdict), now)
            else:
                decision.wake(due)
        outbox.send(decision.writes, now)
        if is_clear := outbox.clear_at(first, now) <= now:
            outbox.send(decision.after_placement, now)
        is_idle = info is decision.before and not (write or decision.writes or decision.after_placement)
        if not is_idle or info.verdict or decision.reports or decision.refusals:
            self.apply(decision)  # or else its refresh has done all
        for eviction in decision.evictions if is_clear else ():
            self.apply(eviction)
            self.decide(eviction.info.key)

        for key in self.queues.take_pending(info.queue) if decision.contests_quota else ():
            self.put(key, replace(state.workloads[key], is_among_parked=True))
            self.dirty[key] = None
        self.backlog.put(info.key, info, wants_plan=decision.wants_plan)
        lapses = (booking.lapses_at for booking in state.ledger.of(info.key))
        self.timers.set(info.key, min((decision.requeue_at, *lapses)))
        self.dirty |= dict.fromkeys(decision.enqueued)
        if info.phase is Phase.QUOTA_RESERVED and decision.before.assumed:
            self.dirty[info.key] = None
        if decision.wants_repair:
            self.repairs[info.key] = decision.wants_repair
        else:
            self.repairs.pop(info.key, None)
        if decision.awaits_wave:
            self.wave_awaited_at = now


def _plan_id(info: WorkloadInfo | None) -> str:
    return info.assumed.spec.plan if info and info.assumed else ""
