"""One controller process: the real core, behind watches that lag and a network that loses things."""

import math
from collections import defaultdict, deque
from functools import partial
from itertools import count

from muster.cache.writes import Write
from muster.core.cycle import KINDS, Core
from muster.core.events import Changed, Leading, Solved, Watching, WriteResult, Written
from muster.scheduling.requests import SolveRequest
from muster.workload.reports import LogRecord
from tests.simulation.checker import Decision, Violation
from tests.simulation.rebuild import Rebuild, amounts_of

LANDING_SECONDS = 3.0
"""What the Lease leaves, after its holder may write no more, for the last writes to land."""


class Watch:
    """Delivers one kind's changes in order, and late."""

    def __init__(self, process, kind):
        self._process, self._kind, self._clock = process, kind, process.run.clock
        self.version = 0
        """All changes up to this one have been delivered."""
        self.is_broken = False
        self._known, self._backlog, self._stalled_until, self._is_due = {}, deque(), 0.0, False

    def put(self, version, event):
        self._backlog.append((version, event))
        if not self._is_due:
            self._is_due = True
            self._clock.after(self._process.run.rng.uniform(0, 0.03), self._deliver)

    def stall(self, seconds):
        self._stalled_until = max(self._stalled_until, self._clock.now + seconds)

    def disconnect(self, seconds):
        """The process is told, and later lists again, so it misses the versions between."""
        if not self.is_broken:
            self.is_broken = True
            self._process.receive(Watching(self._kind, False))
            self._clock.after(seconds, self._reconnect)

    def list(self):
        run = self._process.run
        listed = run.api.all(self._kind)
        self._backlog.clear()
        for key in [*(key for key in self._known if key not in listed), *listed]:
            obj = listed.get(key)
            if self._known.get(key) != (obj and obj["metadata"]["resourceVersion"]):
                self._hand_over(Changed(self._kind, key, run.as_watched(self._kind, obj)))
        self.version = run.api.version

    def _reconnect(self):
        self.is_broken = False
        self.list()
        self._process.receive(Watching(self._kind, True))

    def _deliver(self):
        if self._clock.now < self._stalled_until:
            self._clock.at(self._stalled_until, self._deliver)
            return
        self._is_due = False
        while self._backlog and not self.is_broken:
            self.version, event = self._backlog.popleft()
            self._hand_over(event)

    def _hand_over(self, event):
        key, obj = event.key, event.obj
        self._known.pop(key, None)
        if obj:
            self._known[key] = obj["metadata"]["resourceVersion"]
        self._process.receive(event)


class Process:
    def __init__(self, run, name):
        self.run, self.name, self.core = run, name, Core(shadow=False)
        self.is_alive, self.is_leading = True, False
        self.watches = {kind: Watch(self, kind) for kind in KINDS}
        self._clock, self._rng, self._counts = run.clock, run.rng, run.counts
        self._inbox, self._step_at, self._in_flight, self._booked = [], math.inf, {}, {}
        self._rebuild = Rebuild(self.core, is_full=run.full_rebuild)
        for watch in self.watches.values():
            watch.list()

    def lead(self):
        for kind in ("Workload", "Placement"):
            self.watches[kind].list()
        self.is_leading = True
        self.receive(Leading(True))

    def stop_leading(self):
        """Its writes that are under way land within the rest of the Lease, or never."""
        self.is_leading = False
        self.receive(Leading(False))
        for number in list(self._in_flight):
            seconds = self._rng.uniform(0, 2 * LANDING_SECONDS)
            if seconds < LANDING_SECONDS:
                self._counts["write landed after its sender stopped"] += 1
                self._clock.after(seconds, self._in_flight[number][0])
            else:
                self._in_flight.pop(number)[1](WriteResult.ERROR)

    def receive(self, event):
        self._inbox.append(event)
        if len(self._inbox) == 1:
            self._step_by(self._clock.now + self._gathering())
        elif isinstance(event, Leading):
            self._step_by(self._clock.now)

    def _gathering(self):
        return self._rng.uniform(0.001, self.run.scenario.gathering_seconds if self.is_leading else 10.0)

    def _step_by(self, when):
        if when < self._step_at:
            self._step_at = when
            self._clock.at(when, partial(self._step, when))

    def _step(self, when):
        if not self.is_alive or when != self._step_at:
            return
        events, self._inbox, self._step_at = self._inbox, [], math.inf
        self.run.history.received(self, events)
        actions = self.core.step(events, self._clock.now)
        self._counts["steps"] += 1
        if self.core.wake_at is not None:
            self._step_by(max(self.core.wake_at, self._clock.now) + self._gathering())
        self._rebuild.notice(events)
        if self.is_leading:
            self._rebuild.check()
            self._note_bookings()
            self.run.races.stepped(self)
        for action in actions:
            self.run.history.acted(self, action)
            if isinstance(action, Write):
                self._send(action)
            elif isinstance(action, SolveRequest):
                self._solve(action)
            elif isinstance(action, LogRecord):
                if action.error:
                    raise Violation("Internal error", f"{action.key[1]}: {action.error!r}") from action.error
                self._counts[f"muster: {action.outcome}"] += 1

    def _note_bookings(self):
        """The checker learns from the ledger only when each slot was booked."""
        now, bookings = self._decision(), self.core.state.ledger.all()
        slots = [(b.owner, b.node, amounts_of(b)) for b in bookings if b.kind != "Held"]
        self._booked = {slot: self._booked.get(slot, now) for slot in slots}

    def _decision(self):
        return Decision(self._clock.now, self.name, self.watches["Pod"].version)

    def _send(self, write):
        if not self.is_leading:
            raise Violation(
                "Write without the Lease", f"{self.name}: {write.verb} {write.kind} {write.key[1]}"
            )
        self.run.checker.sent(write, self.watches["Placement"].version)
        self.run.steering.sent(write, self.watches["Workload"].version)
        self._counts["writes"] += 1
        now, decisions = self._decision(), None
        if write.kind == "Placement":
            own = {slot[1:]: since for slot, since in self._booked.items() if slot[0] == write.key}
            decisions = defaultdict(lambda: now, own)
        lands_after, fails_after = self._fate(write)
        self.run.races.sent(
            write, is_in_doubt=lands_after < math.inf and (lands_after > 1 or fails_after < math.inf)
        )
        number, is_answered = self._counts["writes"], False

        def answer(result):
            nonlocal is_answered
            if not is_answered:
                is_answered = True
                self.receive(Written(write, result))

        def land():
            if self._in_flight.pop(number, None):
                self.run.history.landing(self, write)
                is_applied = self.run.checker.land(write, self.name, decisions)
                if fails_after == math.inf:
                    result = WriteResult.OK if is_applied else WriteResult.CONFLICT
                    self._clock.after(self._rng.uniform(0, 0.02), partial(answer, result))

        if lands_after < math.inf:
            self._in_flight[number] = land, answer
        self._clock.after(lands_after, land)
        self._clock.after(fails_after, partial(answer, WriteResult.ERROR))

    def _fate(self, write):
        """After how long a write lands, and after how long its sender gets an error."""
        rng, soon = self._rng, self._rng.uniform(0.002, 0.02)
        if self.run.faults.refuses(write):
            return math.inf, soon
        if not self.run.faults.happens(0.12 if write.kind == "Placement" else 0.05, f"{write.kind} write"):
            return soon, math.inf
        late = rng.choice([1, 5, 20]) * rng.random()
        fate, times = rng.choice(
            [
                ("failed", (math.inf, soon)),
                ("slow", (late, math.inf)),
                ("lost its answer", (soon, soon + late)),
                ("landed after an error", (soon + late, soon)),
            ]
        )
        self._counts[f"write {fate}"] += 1
        return times

    def _solve(self, request):
        """The solver's clock stands still, or else runs so fast that the search is cut short."""
        tick = self._rng.choice([0.05, 1.0]) if self.run.faults.happens(0.04) else 0.0
        self._counts.update({"solves": 1, "solve short of time": tick > 0})
        result = request.run(partial(next, count(self._clock.now, tick)))
        seconds = self._rng.uniform(0.002, 0.05)
        if self.run.faults.happens(0.1, "late solve"):
            self._counts["solve late"] += 1
            self.run.races.solved_late(result)
            seconds = self._rng.uniform(0, 8)
        self._clock.after(seconds, partial(self.receive, Solved(request, result)))
