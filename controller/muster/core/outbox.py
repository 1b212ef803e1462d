"""Orders and retries writes.

                 send                 any other version is seen
    no write ------------> in flight ---------------------------> no write
                            ^     |  the answer                       ^
                 send again |     v                                   |
                           free <-- awaiting its echo, or backing off +

Only a free object takes a write. Others are dropped, since whoever wanted them decides again when the object
changes or comes free. So a write that is sent again has just been judged again. An optional write is
overtaken by any other, and forgotten: should it land first, the other meets a conflict and is sent again.
"""

import math
import random
from collections.abc import Iterable
from dataclasses import replace

from muster.cache.writes import PendingWrite, Target, Verb, Write
from muster.core.events import WriteResult
from muster.core.timers import Timers

_ECHO_SECONDS = 5.0
_FIRST_RETRY_SECONDS = 0.2
_LONGEST_RETRY_SECONDS = 10.0
_FORGET_SECONDS = 300.0  # far longer than the API server works on a request


class Outbox:
    def __init__(self, pending: dict[Target, PendingWrite]) -> None:
        self._pending = pending
        self._busy: dict[Target, Write] = {}
        self._failures: dict[Target, int] = {}
        self._timers: Timers[Target] = Timers()
        self._sent: list[Write] = []
        self._jitter = random.Random(0)

    @property
    def requeue_at(self) -> float | None:
        return self._timers.next

    def send(self, writes: Iterable[Write], now: float) -> None:
        for write in writes:
            target = write.target
            if not write.is_optional and target in self._pending and self._pending[target].is_optional:
                self._forget(target)
            if self.takes(write):
                pending = self._pending.get(target) or PendingWrite((), now)
                others = (sent for sent in pending.writes if sent != write and not sent.is_optional)
                self._pending[target] = replace(pending, writes=(*others, write), has_failed=False)
                self._busy[target] = write
                self._timers.set(target)
                self._sent.append(write)

    def takes(self, write: Write) -> bool:
        """Whether it would be sent, and not dropped."""
        busy = self._busy.get(write.target)
        return busy is None or (busy.is_optional and not write.is_optional)

    def is_free(self, target: Target) -> bool:
        return target not in self._busy

    def clear_at(self, first: Write | None, now: float, patience: float = math.inf) -> float:
        """When what must follow the `first` write may be sent: once that is seen, or is out of `patience`."""
        return (
            now if first is None else self._pending.get(first.target, PendingWrite((), now)).since + patience
        )

    def take(self) -> list[Write]:
        """What the driver is to send now."""
        sent, self._sent = self._sent, []
        return sent

    def answered(self, write: Write, result: WriteResult, now: float) -> None:
        if self._busy.get(target := write.target) is not write:
            return
        seconds = _ECHO_SECONDS
        if result is WriteResult.CONFLICT:
            self._pending[target] = replace(self._pending[target], is_overtaken=True)
        if result is WriteResult.ERROR:
            self._pending[target] = replace(self._pending[target], has_failed=True)
            failures = self._failures[target] = self._failures.get(target, 0) + 1
            seconds = min(_FIRST_RETRY_SECONDS * 2 ** min(failures - 1, 10), _LONGEST_RETRY_SECONDS)
            seconds *= self._jitter.uniform(1, 1.5)
        self._timers.set(target, now + seconds)

    def seen(self, target: Target, version: str) -> None:
        """A watch shows the object at this version, which is empty if it has gone."""
        if (pending := self._pending.get(target)) and pending.writes[0].version != version:
            self._forget(target)

    def free(self, now: float) -> list[Target]:
        """The objects that are due for another try."""
        due = self._timers.take_due(now)
        for target in due:
            if not self._busy.pop(target, None):
                self._forget(target)
            elif self._pending[target].writes[0].verb is Verb.CREATE:  # no change may ever settle it
                self._timers.set(target, now + _FORGET_SECONDS)
        return due

    def resume(self, now: float) -> None:
        """After an outage, which says nothing against any write."""
        for target in self._failures:
            if self._timers.has(target) and target in self._busy:
                self._timers.set(target, now)
        self._failures.clear()
        self._pending.update({target: replace(sent, since=now) for target, sent in self._pending.items()})

    def _forget(self, target: Target) -> None:
        for table in (self._pending, self._busy, self._failures):
            table.pop(target, None)
        self._timers.set(target)
