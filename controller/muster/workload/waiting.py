"""How long a gang without room keeps its quota, and how long it then stays out of the queue."""

import random
from dataclasses import dataclass

from muster.api.placement_policy import Waiting

MESSAGE_SECONDS = 5.0
"""The least time between two changes of the reason shown, each of which is a write and an event."""

_JITTER = 0.2


@dataclass(slots=True)
class Wait:
    """A reservation for which no plan has been found."""

    reason: str
    give_up_at: float
    epoch: int
    """The state of the cluster that was tried last. Trying again is of use only once it has changed."""
    tried_at: float = 0.0
    hopeless: bool = False
    """It would not fit the cluster's nodes even if they were empty."""
    is_fault: bool = False
    """No plan could even be sought."""
    shown: str = ""
    shown_at: float = float("-inf")

    def show(self, now: float) -> bool:
        """Brings `shown` up to date, unless it changed a moment ago. True if it did."""
        if self.shown == self.reason or now < self.shown_at + MESSAGE_SECONDS:
            return False
        self.shown, self.shown_at = self.reason, now
        return True


def requeue_delay(settings: Waiting, retries: int, seed: str) -> int:
    """Doubles with each retry. Jitter shortens it, so that gangs at the ceiling do not return together."""
    ceiling = min(settings.retry_base_seconds << min(retries, 32), settings.retry_max_seconds)
    return max(1, round(ceiling * random.Random(seed).uniform(1 - _JITTER, 1)))
