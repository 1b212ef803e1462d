"""The quota as it will be once the gangs that have holds have started."""

from collections.abc import Mapping

from muster.cache.writes import Key
from muster.quota.preemption import Reservation
from muster.quota.queues import Usage
from muster.quota.usage import Quota, plus


class HeldQuota:
    """A gang takes over the quota of the jobs that it waits for. The rest is kept of what is free now."""

    def __init__(self, quota: Quota, reservations: Mapping[Key, Reservation]) -> None:
        self.quota, self._reservations = quota.copy(), reservations
        self._changed: dict[Key, tuple[str, Usage]] = {}

    def freed_by(self, key: Key) -> tuple[str, Usage]:
        """The queue and the quota that the job's end gives back, beyond what earlier gangs take over."""
        if key in self._changed:
            return self._changed[key]
        reservation = self._reservations.get(key)
        return (reservation.queue, reservation.usage) if reservation else ("", {})

    def release(self, key: Key) -> None:
        """For a victim, or a gang that keeps its quota while it waits."""
        self.quota.add(*self.freed_by(key), -1)
        self._changed[key] = "", {}

    def hold(self, key: Key, queue: str, usage: Usage, awaited: tuple[Key, ...]) -> None:
        self.release(key)
        self.quota.add(queue, usage)
        self._changed[key], needed = (queue, usage), usage
        # Only the quota of its own queue is sure to be within its borrowing limit.
        for other in sorted(awaited, key=lambda other: self.freed_by(other)[0] != queue):
            owner, freed = self.freed_by(other)
            taken = {name: min(amount, freed[name]) for name, amount in needed.items() if name in freed}
            if taken and self.quota.tree.share_quota(owner, queue):
                self.quota.add(owner, taken, -1)
                self._changed[other], needed = (owner, plus(freed, taken, -1)), plus(needed, taken, -1)
