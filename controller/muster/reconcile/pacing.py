"""How long changes gather before the core's next step."""

_COST_FACTOR = 10
_ALLOWANCE_SECONDS = 1.5
LONGEST_PAUSE_SECONDS = 0.25


class Pacer:
    """A step costs much the same for one pod of a gang as for all of them, so a busy leader takes fewer.

    Steps with pods run up a debt of ten times their length, which time pays off. A lone small gang stays
    within the allowance, and so never waits.
    """

    def __init__(self) -> None:
        self._paid_at = 0.0

    def pause_after(self, began: float, ended: float) -> float:
        paid_at = max(self._paid_at, began) + _COST_FACTOR * (ended - began)
        pause = min(max(paid_at - ended - _ALLOWANCE_SECONDS, 0.0), LONGEST_PAUSE_SECONDS)
        self._paid_at = min(paid_at, ended + _ALLOWANCE_SECONDS + pause)
        return pause
