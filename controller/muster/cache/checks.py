"""Kueue's admission check contract: where a Workload stands, and how Muster answers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from muster.cache.writes import Verb, Write
from muster.model.fields import Fields, Json
from muster.model.parking import is_parked
from muster.model.workload import Workload

EVICTED_BY_CHECK = "AdmissionCheck"

_LONGEST_MESSAGE = 4096
_YEAR_10000 = 253_402_300_800


class State(StrEnum):
    PENDING = "Pending"
    READY = "Ready"
    RETRY = "Retry"
    REJECTED = "Rejected"


@dataclass(frozen=True, slots=True)
class CheckState:
    state: State
    message: str
    updates: Sequence[Json] = ()
    requeue_after: int | None = None


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def timestamp_or_none(seconds: float | None) -> str | None:
    """None also for a time that never comes, or is too far off to be written."""
    return timestamp(seconds) if seconds is not None and 0 <= seconds < _YEAR_10000 else None


def seconds_of(text: str | None) -> float:
    """The time that a timestamp gives, or 0."""
    return Fields({"time": text}).timestamp("time") or 0.0


def version_of(workload: Workload) -> str:
    return Fields(workload.raw)["metadata"].text("resourceVersion")


def is_over(workload: Workload) -> bool:
    return "Finished" in workload.conditions or "deletionTimestamp" in Fields(workload.raw)["metadata"]


def is_admitted(workload: Workload) -> bool:
    return "Admitted" in workload.conditions and "Evicted" not in workload.conditions


def is_deactivated(workload: Workload) -> bool:
    return Fields(workload.raw)["spec"].raw.get("active") is False


def is_paused(workload: Workload) -> bool:
    """Whether somebody other than Muster has made it inactive."""
    return is_deactivated(workload) and not is_parked(workload.raw)


def is_leaving(workload: Workload) -> bool:
    """Kueue has evicted it, or is about to."""
    states = {state_of(workload, name) for name in workload.checks}
    stopped = is_deactivated(workload) or "Evicted" in workload.conditions
    return stopped or not states.isdisjoint((State.RETRY, State.REJECTED))


def evictions(workload: Workload, reason: str | None = None) -> int:
    """Unlike a check's retryCount, this outlasts a per-flavor check's removal from the status."""
    counts = Fields(workload.raw)["status"]["schedulingStats"].each("evictions")
    return sum(entry.integer("count") for entry in counts if reason in (None, entry.text("reason")))


def reservation_of(workload: Workload) -> str:
    """A name for the quota reservation that the Workload holds; empty if it has none or is losing it.

    The time alone would not do: two reservations can fall into one second.
    """
    reserved = workload.conditions.get("QuotaReserved")
    if reserved is None or "Evicted" in workload.conditions:
        return ""
    return f"{workload.uid}/{evictions(workload)}/{_since(reserved)}"


def is_being_lost(workload: Workload, reservation: str) -> bool:
    """Whether Kueue has evicted the Workload from this reservation, and has yet to clear its quota."""
    reserved = workload.conditions.get("QuotaReserved")
    if reserved is None or "Evicted" not in workload.conditions:
        return False
    return reservation.startswith(workload.uid) and reservation.endswith(_since(reserved))


def changed_at(workload: Workload) -> float:
    """When Kueue last reserved, admitted, evicted or requeued it."""
    conditions = Fields(workload.raw)["status"].each("conditions")
    return max((condition.timestamp("lastTransitionTime") or 0.0 for condition in conditions), default=0.0)


def plan_id(reservation: str) -> str:
    """A reservation has one plan id, so podSetUpdates left from an earlier one give themselves away."""
    return hashlib.sha256(reservation.encode()).hexdigest()[:16]


def state_of(workload: Workload, check: str) -> str:
    """Without quota, Kueue does not list a check that is limited to some flavors."""
    return workload.checks[check].text("state") if check in workload.checks else State.PENDING


def updates_of(workload: Workload, check: str) -> list[Json]:
    return [update.raw for update in workload.checks.get(check, Fields(None)).each("podSetUpdates")]


def answer_write(workload: Workload, checks: Sequence[str], answer: CheckState, now: float) -> Write | None:
    """Gives all of Muster's `checks` the answer, and the first its updates. None if they have it already.

    The patch replaces the whole list, so it also removes podSetUpdates that an eviction left behind.
    """
    entries = [
        _answered(entry, answer, name == checks[0], now) if name in checks else entry.raw
        for name, entry in workload.checks.items()
    ]
    if entries == [entry.raw for entry in workload.checks.values()]:
        return None
    return status_write(workload, {"admissionChecks": entries})


def sets_ready(write: Write, check: str) -> bool:
    entries = Fields(write.body)["status"].each("admissionChecks")
    return any((entry.text("name"), entry.text("state")) == (check, State.READY) for entry in entries)


def status_write(workload: Workload, status: Json) -> Write:
    key = (workload.namespace, workload.name)
    return Write(Verb.PATCH_STATUS, "Workload", key, version_of(workload), {"status": status})


def _since(condition: Fields) -> str:
    """As the API server spells it, which a file that a YAML tool has saved may not."""
    text = condition.text("lastTransitionTime")
    return text if text[10::9] in ("TZ", "") else timestamp(seconds_of(text))


def _answered(old: Fields, answer: CheckState, leads: bool, now: float) -> dict[str, Any]:
    entry = {key: value for key, value in old.raw.items() if key != "podSetUpdates"}
    entry |= {"state": answer.state.value, "message": answer.message[:_LONGEST_MESSAGE]}
    if old.text("state") != answer.state:
        entry["lastTransitionTime"] = timestamp(now)
        entry.pop("requeueAfterSeconds", None)
    if leads and answer.updates:
        entry["podSetUpdates"] = list(answer.updates)
    if answer.requeue_after is not None:
        entry["requeueAfterSeconds"] = answer.requeue_after
    return entry
