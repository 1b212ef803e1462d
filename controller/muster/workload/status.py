"""A Workload's row in `kubectl get placements`: why it waits, and until when.

The reason is read off the Workload, so it outlasts a restart, and `muster queue` finds the same.
"""

import math
import re
from enum import IntEnum

from muster.api.placement import HoldReason, PlacementState, PlacementStatus
from muster.cache import checks
from muster.cache.checks import seconds_of, timestamp
from muster.capacity.holds import Hold
from muster.model.fields import Fields
from muster.model.forecast import Forecast
from muster.model.workload import Workload
from muster.scheduling import wording
from muster.workload import messages
from muster.workload.info import WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.state import ClusterState

PASSED_SECONDS = 30.0
"""How long an expected start may lie in the past."""
_MOVED_SHARE, _MOVED_SECONDS = 0.2, 60.0
"""A time is rewritten once it has moved by this share of the wait that is left, and by this much."""
_NEWS_SHARE, _NEWS_SECONDS = 0.5, 600.0
"""The same for an event."""
_LATEST_STEP_SECONDS = 60
"""A latest start is rounded up to this, so that a few seconds more do not void it."""

_NEW_NODES = "waiting for new nodes"
_BY_HOLD = {
    HoldReason.PREEMPTING: PlacementState.PREEMPTING,
    HoldReason.DEFRAGMENTING: PlacementState.PREEMPTING,
    HoldReason.MOVING: PlacementState.MOVING,
}
_BY_CHECK = (
    ("Parked: (preempted|moved) ", PlacementState.PREEMPTED),
    ("No room: ", PlacementState.NO_ROOM),
    ("No quota: |Parked: .* comes first", PlacementState.NO_QUOTA),
    ("Undecided: ", PlacementState.UNDECIDED),
    ("Cannot plan: ", PlacementState.CANNOT_PLAN),
    ("Nominated: |Waiting for room |Parked: (its flavors|an earlier Workload)", PlacementState.QUEUED),
    ("Requeued for |Parked: it may be queued again", PlacementState.REQUEUED),
    ("Parked: (its queue|ClusterQueue|Kueue)|Waiting for AdmissionCheck ", PlacementState.BLOCKED),
    ("Parked: ", PlacementState.REQUEUED),
)
_BY_KUEUE = (
    (r"Pending the preemption", PlacementState.PREEMPTING, "Kueue is preempting others for its quota"),
    (
        r"unused quota for (\S+) in flavor ([^\s,]+)",
        PlacementState.NO_QUOTA,
        r"No quota: {queue} has too little \1 of flavor \2 free",
    ),
    (
        r"topology \S+ (doesn't allow|allows) to fit",
        PlacementState.NO_ROOM,
        "No room: Kueue finds no nodes for it in its flavor's topology",
    ),
    (
        r"insufficient quota for (\S+) in flavor ([^\s,]+)",
        PlacementState.NO_QUOTA,
        r"No quota: it asks for more \1 of flavor \2 than {queue} can ever have",
    ),
    (r"resource (\S+) unavailable", PlacementState.NO_QUOTA, r"No quota: {queue} does not cover \1"),
    (r"couldn't assign flavors", PlacementState.NO_QUOTA, "No quota: no flavor of {queue} suits it"),
    (r"\w+Queue \S+ (is inactive|is stopped|doesn't exist|not found)", PlacementState.BLOCKED, r"\g<0>"),
    (r"doesn't match ClusterQueue selector", PlacementState.BLOCKED, "{queue} does not select its namespace"),
    (r"LimitRange|resources? validation", PlacementState.BLOCKED, "Kueue refuses its requests"),
    (r"PodsReady condition", PlacementState.BLOCKED, "Kueue admits none until the last job's pods are ready"),
)
NOT_WAITING = frozenset(
    (
        *(PlacementState.PLACED, PlacementState.UNPINNED, PlacementState.STUCK),
        *(PlacementState.PAUSED, PlacementState.REJECTED, PlacementState.ENDED),
    )
)


class Change(IntEnum):
    """How a stored status differs from the wanted one. The least is the most pressing."""

    LATEST_START_VOID = 0
    STATE = 1
    TIMES = 2
    WORDS = 3


_PATIENCE_SECONDS = {Change.LATEST_START_VOID: 0.0, Change.STATE: 5.0, Change.TIMES: 5.0, Change.WORDS: 60.0}
_PATIENCE_SHARE = 0.01
"""A start that is far off must stay moved for this share of the wait, since the next forecast may undo it."""


def job_of(workload: Workload) -> str:
    """The name that a person gave, where that is known, and not the one that Kueue made of it."""
    owners = workload.owners
    is_whole = len(owners) == 1 and owners[0].kind not in ("LeaderWorkerSet", "Workload")
    return owners[0].name if is_whole else workload.name


def why(
    workload: Workload, phase: Phase, said: str, hold: HoldReason | None, queue: str, now: float
) -> tuple[PlacementState, str]:
    """`said` is the message of Muster's check, and `queue` its ClusterQueue if that is known."""
    if said.startswith("Rejected: ") and (checks.is_paused(workload) or phase is Phase.EVICTING):
        return PlacementState.REJECTED, said
    if checks.is_paused(workload):
        return PlacementState.PAUSED, "Its Workload is not active"
    if phase in (Phase.PLANNED, Phase.READY, Phase.ADMITTED):
        return (PlacementState.STUCK, said) if said.startswith("Stuck: ") else (PlacementState.PLACED, "")
    if phase is Phase.PASS_THROUGH:
        return PlacementState.UNPINNED, said
    if _NEW_NODES in said and phase is Phase.QUOTA_RESERVED:
        return PlacementState.AWAITING_NODES, said
    if hold is HoldReason.NOMINATED:  # its check is not rewritten for that moment
        return PlacementState.QUEUED, "Nominated: it has room, and is about to start"
    if hold in _BY_HOLD:
        return _BY_HOLD[hold], said
    if phase is Phase.PENDING:
        return _in_kueues_queue(workload, said, f"ClusterQueue {queue}" if queue else "its queue", now)
    for lead, state in _BY_CHECK:
        if re.match(lead, said):
            lacks_room = state in (PlacementState.NO_ROOM, PlacementState.UNDECIDED)
            is_held = hold and lacks_room and "holding quota" not in said
            return PlacementState.HELD if is_held else state, said if hold else messages.without_hold(said)
    if phase is Phase.EVICTING:
        return PlacementState.REQUEUED, "It is giving its quota back"
    return PlacementState.QUEUED, "Waiting for a plan"


def status_of(state: ClusterState, info: WorkloadInfo, stored: PlacementStatus | None) -> PlacementStatus:
    workload, namespace = info.workload, info.key[0]
    said = workload.checks.get(info.checks[0], Fields(None)).text("message") if info.checks else ""
    hold = info.hold.reason if info.hold else None
    reason = messages.without_hold(info.wait.reason) if info.wait else ""
    if reason and info.hold and hold is HoldReason.WAITING:
        reason += f"; {wording.remedy(info.hold)}"
    if hold and reason and _NEW_NODES not in said:  # the hold is stored before the check says so
        said = messages.brief(reason, namespace)
    elif info.phase is Phase.PARKED and not info.checks:
        said = "Parked: its queue does not exist"
    found, message = why(workload, info.phase, said, hold, info.queue, state.now)
    if found in NOT_WAITING:
        return PlacementStatus(job=job_of(workload), state=found, message=message or None)
    detail = messages.private(reason, namespace)
    if not reason and stored and stored.message == message:  # a new leader has yet to solve it
        detail = stored.detail or ""
    is_hopeless = info.wait and (info.wait.is_fault or info.wait.attempt.plan.unresolvable)
    adds_to_it = detail != message and detail.partition(":")[0] == message.partition(":")[0]
    return PlacementStatus(
        job=job_of(workload),
        state=found,
        message=message or None,
        detail=detail if adds_to_it and detail else None,
        **_times(None if is_hopeless else state.forecasts.get(info.key), info.hold, state.now),
    )


def change_between(stored: PlacementStatus | None, wanted: PlacementStatus, now: float) -> Change | None:
    """None if what is stored will do."""
    if stored is None:
        return Change.STATE
    if stored.latest_start and not (wanted.latest_start and wanted.latest_start <= stored.latest_start):
        return Change.LATEST_START_VOID
    if stored.latest_start and seconds_of(stored.latest_start) <= now:
        return Change.LATEST_START_VOID
    if stored.state is not wanted.state or messages.gist(stored.message or "") != messages.gist(
        wanted.message or ""
    ):
        return Change.STATE
    times = (stored.expected_start, wanted.expected_start), (stored.latest_start, wanted.latest_start)
    for old, new in times:
        if old != new and (not (old and new) or _has_moved(old, new, now, _MOVED_SHARE, _MOVED_SECONDS)):
            return Change.TIMES
    if stored.expected_start and seconds_of(stored.expected_start) + PASSED_SECONDS <= now:
        return Change.TIMES
    is_alike = (stored.job, stored.message, stored.detail) == (wanted.job, wanted.message, wanted.detail)
    return None if is_alike else Change.WORDS


def patience_for(
    change: Change, stored: PlacementStatus | None, wanted: PlacementStatus, now: float
) -> float:
    """How long a status may be off. Most jobs start sooner, and then cost no write."""
    if change is Change.TIMES and stored and bool(stored.latest_start) == bool(wanted.latest_start):
        left = min(seconds_of(stored.expected_start), seconds_of(wanted.expected_start)) - now
        return max(_PATIENCE_SECONDS[change], _PATIENCE_SHARE * left)
    return _PATIENCE_SECONDS[change]


def outdated_at(stored: PlacementStatus | None) -> float:
    """When time alone makes it wrong."""
    if stored is None:
        return math.inf
    expected = seconds_of(stored.expected_start) or math.inf
    return min(expected + PASSED_SECONDS, seconds_of(stored.latest_start) or math.inf)


def news(old: PlacementStatus | None, new: PlacementStatus, now: float) -> tuple[str, str] | None:
    """The reason and the message of the event that a change of the stored status is worth."""
    before, after = old.expected_start if old else None, new.expected_start
    if old is None or old.state is not new.state:
        has_own_event = new.state in NOT_WAITING or new.state in (
            *(PlacementState.CANNOT_PLAN, PlacementState.PREEMPTED),
            *(PlacementState.REQUEUED, PlacementState.MOVING),
        )
        if has_own_event or new.state is PlacementState.QUEUED or not new.message:
            return None
        return new.state.value, new.message + (f"; expected to start at {after}" if after else "")
    if before and after and _has_moved(before, after, now, _NEWS_SHARE, _NEWS_SECONDS):
        return "StartMoved", f"It is now expected to start at {after}, and not at {before}"
    return None


def _in_kueues_queue(workload: Workload, said: str, queue: str, now: float) -> tuple[PlacementState, str]:
    """Kueue's own words count nodes and amounts as they were at its last try, so only their sense is kept."""
    status = Fields(workload.raw)["status"]
    if (due := status["requeueState"].timestamp("requeueAt") or 0.0) > now:
        own = said.startswith("Requeued for ")
        return PlacementState.REQUEUED, said if own else f"It returns to the queue at {timestamp(due)}"
    verdicts = (
        one.text("message") for one in status.each("conditions") if one.text("type") == "QuotaReserved"
    )
    verdict = next(verdicts, "")
    for pattern, state, message in _BY_KUEUE if verdict else ():
        if match := re.search(pattern, verdict):
            return state, match.expand(message).replace("{queue}", queue)
    return PlacementState.QUEUED, f"Waiting for its turn in {queue}"


def _times(forecast: Forecast | None, hold: Hold | None, now: float) -> dict[str, str]:
    if forecast is None:
        return {}
    times = {}
    if now < forecast.expected_start + PASSED_SECONDS - 1:  # a timestamp is cut to whole seconds
        times = {"expected_start": forecast.expected_start, "expected_end": forecast.expected_end}
    if forecast.latest_start is not None and math.isfinite(forecast.latest_start):
        latest = math.ceil(forecast.latest_start / _LATEST_STEP_SECONDS) * _LATEST_STEP_SECONDS
        # A hold can be planned anew before the next forecast is made.
        free_at = (hold.starts_by or math.inf) if hold and not hold.clears else now
        times |= {"latest_start": latest} if latest > now and latest >= free_at else {}
    return {name: text for name, when in times.items() if (text := checks.timestamp_or_none(when))}


def _has_moved(old: str, new: str, now: float, share: float, seconds: float) -> bool:
    before, after = seconds_of(old), seconds_of(new)
    return abs(after - before) >= max(seconds, share * (min(before, after) - now))
