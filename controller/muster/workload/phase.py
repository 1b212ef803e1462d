"""A Workload's phase. It is read off the objects, so it costs no write and outlasts any restart.

    Pending ---> QuotaReserved <---> Planned <---> Ready ---> Admitted ---> Finished
     ^  ^             |                 |            |           |        (from any phase)
     |  v             v                 |            |           |
     | Parked    PassThrough            |            |           |
     |  ^             v                 v            v           v
     +--+------- Evicting <-------------+------------+-----------+

Kueue moves it out of Pending and Evicting, and from Ready on. Muster takes it back from Ready or Planned if
the plan stops holding before Kueue has admitted it. QuotaReserved leads to Evicting too, if it gets no plan.
Only Muster moves it between Pending and Parked, and its webhook may have it begin there.
"""

from collections.abc import Sequence
from enum import StrEnum

from muster.api.placement import PlacementSpec
from muster.cache import checks
from muster.cache.checks import CheckState, State
from muster.model.parking import is_parked
from muster.model.workload import Workload


class Phase(StrEnum):
    PENDING = "Pending"
    """It has no quota."""
    PARKED = "Parked"
    """It has no quota, and Muster keeps it out of Kueue's queue until it could start."""
    QUOTA_RESERVED = "QuotaReserved"
    """It has quota and no plan."""
    PLANNED = "Planned"
    """Its room is booked, and its check is not Ready."""
    READY = "Ready"
    """Kueue may admit it at any moment."""
    ADMITTED = "Admitted"
    """Its pods are pinned as they come, and its plan is repaired if it breaks."""
    PASS_THROUGH = "PassThrough"
    """It starts, or runs, without a plan."""
    EVICTING = "Evicting"
    """Kueue is to take its quota back, and has yet to."""
    FINISHED = "Finished"


def phase(
    workload: Workload,
    placement: PlacementSpec | None,
    ours: Sequence[str],
    verdict: CheckState | None = None,
) -> Phase:
    """`ours` are Muster's checks on it. `verdict` is an answer of theirs that it may not show yet."""
    if checks.is_over(workload):
        return Phase.FINISHED
    if "QuotaReserved" not in workload.conditions:
        return Phase.PARKED if is_parked(workload.raw) else Phase.PENDING
    if checks.is_leaving(workload) or (verdict and verdict.state is not State.READY):
        return Phase.EVICTING
    is_admitted = "Admitted" in workload.conditions
    if not (ours and placement and placement.reservation == checks.reservation_of(workload)):
        return Phase.PASS_THROUGH if is_admitted or verdict else Phase.QUOTA_RESERVED
    if is_admitted:
        return Phase.ADMITTED
    return Phase.READY if checks.state_of(workload, ours[0]) == State.READY else Phase.PLANNED
