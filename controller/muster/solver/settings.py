"""What the solver is told besides the cluster and the gang."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from muster.api.placement_policy import Weights
from muster.model.cluster import Floats
from muster.model.levels import Levels


@dataclass(frozen=True, slots=True)
class Settings:
    levels: Levels = ()
    weights: Weights = field(default_factory=Weights.model_construct)
    time_limit: float = 2.0
    """Seconds. Improving on a placement gets a share of it, counted in work done so that answers repeat."""
    seconds_left: Callable[[], float] = lambda: math.inf
    """The solver's only view of a clock."""
    busy_for: Floats | None = field(default=None, compare=False)
    """By row, how long its batch jobs are expected to last, in multiples of the gang's own run time."""

    def with_share(self, share: float) -> "Settings":
        """With this much of the time that is left, so that something else can be tried afterwards."""
        kept = (1 - share) * max(self.seconds_left(), 0) if math.isfinite(self.seconds_left()) else 0.0
        return replace(self, seconds_left=lambda: self.seconds_left() - kept)

    def with_limit(self, seconds: float) -> "Settings":
        """With a lower time limit, which counts from now."""
        kept = max(self.seconds_left() - seconds, 0) if math.isfinite(self.seconds_left()) else 0.0
        return replace(self, time_limit=seconds, seconds_left=lambda: self.seconds_left() - kept)
