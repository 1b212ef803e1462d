"""Joins Muster's core to the models, with no lag and no fault."""

import math
from collections.abc import Callable
from functools import partial

from muster.cache.writes import Write
from muster.core.cycle import KINDS, Action, Core
from muster.core.events import Changed, CoreEvent, Leading, Solved, WriteResult, Written
from muster.scheduling.requests import SolveRequest
from muster.standins.apiserver import ApiServer, Change


class Driver:
    """Leads from the start. Writes land and solves end at the moment at which the core asks for them."""

    def __init__(
        self,
        api: ApiServer,
        core: Core,
        solver_clock: Callable[[], float],
        on_action: Callable[[Action], None] = lambda action: None,
        on_event: Callable[[CoreEvent], None] = lambda event: None,
    ) -> None:
        """`solver_clock` measures a solve's time limit. The callbacks see what the core gives and gets."""
        self._api, self._core, self._solver_clock, self._on_action = api, core, solver_clock, on_action
        self._on_event = on_event
        self._events: list[CoreEvent] = []
        self._step_at, self._turn = math.inf, 0
        for kind in KINDS:
            self._events += [Changed(kind, key, obj) for key, obj in api.all(kind).items()]
            api.watch(kind, self._on_change)
        self._receive(Leading(True))

    def _on_change(self, change: Change) -> None:
        self._receive(Changed(change.kind, change.key, change.new))

    def _receive(self, event: CoreEvent) -> None:
        self._on_event(event)
        self._events.append(event)
        self._step_by(self._api.clock.now)

    def _step_by(self, when: float) -> None:
        if when < self._step_at:
            self._step_at = when
            self._turn += 1
            self._api.clock.at(when, partial(self._step, self._turn))

    def _step(self, turn: int) -> None:
        if turn != self._turn:
            return
        if self._api.clock.next_at <= self._api.clock.now:  # the models finish first, which saves steps
            self._api.clock.after(0, partial(self._step, turn))
            return
        events, self._events, self._step_at = self._events, [], math.inf
        for action in self._core.step(events, self._api.clock.now):
            self._on_action(action)
            if isinstance(action, Write):
                self._receive(
                    Written(action, WriteResult.OK if self._api.apply(action) else WriteResult.CONFLICT)
                )
            elif isinstance(action, SolveRequest):
                self._receive(Solved(action, action.run(self._solver_clock)))
        if self._core.wake_at is not None:
            self._step_by(self._core.wake_at)
