"""When a waiting Workload will start."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Forecast:
    expected_start: float
    """By the time limits and the estimated ends of what runs, and of what comes before it."""
    expected_end: float
    latest_start: float | None = None
    """Set where time limits make it sure, unless more urgent work comes or nodes are lost."""
