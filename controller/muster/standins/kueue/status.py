"""The changes that Kueue makes to a Workload's status, each as a merge patch of it."""

from collections import Counter

from muster.model.fields import Json
from muster.standins.objects import EMPTY, conditions_with, is_true, seconds_of, status_of, timestamp


def checks_of(workload: Json) -> list[Json]:
    return status_of(workload).get("admissionChecks") or []


def check_states(workload: Json) -> set[str]:
    return {check["state"] for check in checks_of(workload)}


def is_active(workload: Json) -> bool:
    return workload["spec"].get("active") is not False


def requeue_at(workload: Json) -> float:
    """Until when it stays out of the queue; 0 if no time is set."""
    return seconds_of((status_of(workload).get("requeueState") or EMPTY).get("requeueAt"))


def reserved(workload: Json, admission: Json, now: float) -> Json:
    """Gives it quota. Checks that are still Ready from an earlier reservation admit it in the same write."""
    changes = {"QuotaReserved": (True, "QuotaReserved")}
    changes |= {
        kind: (False, "QuotaReserved") for kind in ("Evicted", "Preempted") if is_true(workload, kind)
    }
    if check_states(workload) <= {"Ready"}:
        changes["Admitted"] = (True, "Admitted")
    return {"admission": admission, "conditions": conditions_with(workload, now, **changes)}


def evicted(workload: Json, reason: str, now: float) -> Json:
    """Evicts it, which leaves its quota reserved until its job has stopped."""
    earlier = (status_of(workload).get("schedulingStats") or EMPTY).get("evictions") or ()
    counts = Counter({entry["reason"]: entry["count"] for entry in earlier}) + Counter([reason])
    evictions = [{"reason": why, "underlyingCause": "", "count": count} for why, count in counts.items()]
    return {
        "conditions": conditions_with(workload, now, Evicted=(True, reason)),
        "admissionChecks": [_reset(check, now) for check in checks_of(workload)],
        "schedulingStats": {"evictions": evictions},
    }


def preempted(workload: Json, preemptor: Json, now: float) -> Json:
    """The condition's message is the preemptor's uid."""
    eviction = evicted(workload, "Preempted", now)
    is_own = workload["spec"]["queueName"] == preemptor["spec"]["queueName"]
    reason = "InClusterQueue" if is_own else "InCohortReclamation"
    conditions = [
        {**entry, "message": preemptor["metadata"]["uid"]} if entry["type"] == "Preempted" else entry
        for entry in conditions_with({"status": eviction}, now, Preempted=(True, reason))
    ]
    return {**eviction, "conditions": conditions}


def released(workload: Json, reason: str, now: float) -> Json:
    """Takes back the quota of one that was evicted for `reason`. Only a preempted one is requeued at once."""
    changes = {"QuotaReserved": (False, "Pending"), "Requeued": (reason == "Preempted", reason)}
    if is_true(workload, "Admitted"):
        changes["Admitted"] = (False, "NoReservation")
    return {"admission": None, "conditions": conditions_with(workload, now, **changes)}


def _reset(check: Json, now: float) -> Json:
    """The podSetUpdates stay, since the check's controller owns that field."""
    if check["state"] == "Pending":
        return check
    message = f"Reset to Pending after eviction. Previously: {check['state']}"
    reset = {**check, "state": "Pending", "message": message, "lastTransitionTime": timestamp(now)}
    retries = reset.pop("retryCount", 0)
    return reset | {"retryCount": retries + 1} if check["state"] == "Retry" else reset
