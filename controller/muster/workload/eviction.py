"""Completes an eviction that Kueue has put off.

A Retry with `requeueAfterSeconds` is meant to evict at once and requeue after the delay. Kueue v0.17.8 saves
the time in `status.requeueState` and then does nothing until it has come: the Workload keeps its quota and
its pods throughout, and is then requeued ahead of those that waited for that quota. A Retry with no delay is
no way round, because the quota is reserved again within milliseconds.

So Muster makes the write that Kueue would have made. Kueue does the rest as after any eviction by a check.
"""

from muster.cache.checks import EVICTED_BY_CHECK, State, state_of, status_write, timestamp
from muster.cache.writes import Write
from muster.model.fields import Fields, Json
from muster.model.workload import Workload
from muster.workload.decision import Decision

_PATIENCE_SECONDS = 1.0
"""How long Kueue has to do it itself, from a time that is cut to whole seconds."""


def complete(decision: Decision) -> None:
    """For a Workload that holds its reservation."""
    workload, check, now = decision.info.workload, decision.info.checks[0], decision.state.now
    requeue_at = Fields(workload.raw)["status"]["requeueState"].timestamp("requeueAt") or 0.0
    states = {state_of(workload, name) for name in workload.checks}
    if state_of(workload, check) == State.RETRY and State.REJECTED not in states and requeue_at > now:
        due = min(workload.checks[check].timestamp("lastTransitionTime") or 0.0, now) + _PATIENCE_SECONDS
        if now < due:
            decision.wake(due)
        else:
            decision.writes.append(_eviction_write(workload, check, now))


def _eviction_write(workload: Workload, check: str, now: float) -> Write:
    root = Fields(workload.raw)
    evicted = {
        "type": "Evicted",
        "status": "True",
        "reason": EVICTED_BY_CHECK,
        "message": workload.checks[check].text("message"),
        "observedGeneration": root["metadata"].integer("generation"),
        "lastTransitionTime": timestamp(now),
    }
    others = [
        condition.raw
        for condition in root["status"].each("conditions")
        if condition.text("type") != "Evicted"
    ]
    status = {
        "conditions": [*others, evicted],
        "admissionChecks": [_reset(check, now) for check in workload.checks.values()],
        "schedulingStats": {"evictions": _counted(root["status"]["schedulingStats"].each("evictions"))},
    }
    return status_write(workload, status)


def _reset(check: Fields, now: float) -> Json:
    state = check.text("state")
    if state == State.PENDING:
        return check.raw
    entry = {key: value for key, value in check.raw.items() if key not in ("podSetUpdates", "retryCount")}
    entry |= {"state": State.PENDING.value, "lastTransitionTime": timestamp(now)}
    if state == State.RETRY:
        return entry | {"retryCount": check.integer("retryCount") + 1}
    return entry | {"message": f"Reset to Pending after eviction. Previously: {state}"}


def _counted(evictions: list[Fields]) -> list[Json]:
    counts = {
        (entry.text("reason"), entry.text("underlyingCause")): entry.integer("count") for entry in evictions
    }
    counts[EVICTED_BY_CHECK, ""] = counts.get((EVICTED_BY_CHECK, ""), 0) + 1
    return [{"reason": why, "underlyingCause": cause, "count": n} for (why, cause), n in counts.items()]
