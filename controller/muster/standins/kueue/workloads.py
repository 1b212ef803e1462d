"""Kueue's Workload controller: admission checks, admission, eviction and the return to the queue."""

from muster.model.fields import Json
from muster.standins.apiserver import ApiServer
from muster.standins.clock import WorkQueue
from muster.standins.kueue import status
from muster.standins.kueue.queues import checks_for, cluster_queue_of
from muster.standins.objects import Key, condition, conditions_with, is_true, seconds_of, timestamp


class WorkloadController:
    """Takes one step for each reconcile, in Kueue's own order, so Muster can see every state between."""

    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self._queue = WorkQueue(api.clock, "kueue", self._reconcile)
        api.watch("Workload", lambda change: self._queue.add(change.key))

    def _reconcile(self, key: Key) -> None:
        workload, now = self._api.get("Workload", key), self._api.clock.now
        if workload is None or is_true(workload, "Finished"):
            return
        retry_at, requeue_at = _retry_at(workload), status.requeue_at(workload)
        if retry_at > max(now, requeue_at):
            patch: Json | None = {"status": {"requeueState": {"requeueAt": timestamp(retry_at)}}}
        elif not status.is_active(workload):
            patch = _deactivate(workload, now) or self._sync_checks(workload)
        elif requeue_at > now:  # even the eviction waits, so the Workload keeps its quota
            self._queue.add_at(requeue_at, key)
            return
        else:
            patch = _requeue(workload, now) or self._sync_checks(workload) or self._advance(key, workload)
        if patch:
            self._api.patch("Workload", key, patch)

    def _sync_checks(self, workload: Json) -> Json | None:
        present = {check["name"]: check for check in status.checks_of(workload)}
        wanted = checks_for(cluster_queue_of(self._api, workload))
        if present.keys() == set(wanted):
            return None
        new = {"state": "Pending", "message": "", "lastTransitionTime": timestamp(self._api.clock.now)}
        return {"status": {"admissionChecks": [present.get(name, {"name": name, **new}) for name in wanted]}}

    def _advance(self, key: Key, workload: Json) -> Json | None:
        now, states = self._api.clock.now, status.check_states(workload)
        if not is_true(workload, "QuotaReserved"):
            return None
        if states <= {"Ready"} and not is_true(workload, "Admitted"):
            return {"status": {"conditions": conditions_with(workload, now, Admitted=(True, "Admitted"))}}
        if is_true(workload, "Evicted"):
            return None
        if "Rejected" in states:
            return {"spec": {"active": False}}
        if "Retry" in states:
            return {"status": status.evicted(workload, "AdmissionCheck", now)}
        limit = workload["spec"].get("maximumExecutionTimeSeconds")
        if limit and is_true(workload, "Admitted"):
            ends_at = seconds_of(condition(workload, "Admitted")["lastTransitionTime"]) + limit
            if ends_at <= now:
                return {"spec": {"active": False}}
            self._queue.add_at(ends_at, key)
        return None


def _retry_at(workload: Json) -> float:
    delayed = (
        seconds_of(check["lastTransitionTime"]) + check["requeueAfterSeconds"]
        for check in status.checks_of(workload)
        if check["state"] == "Retry" and "requeueAfterSeconds" in check
    )
    return float(max(delayed, default=0.0))


def _deactivate(workload: Json, now: float) -> Json | None:
    """An inactive Workload is evicted even if it has no quota, and loses its back-off."""
    if not is_true(workload, "Evicted"):
        return {"status": {**status.evicted(workload, "Deactivated", now), "requeueState": None}}
    return {"status": {"requeueState": None}} if status.requeue_at(workload) else None


def _requeue(workload: Json, now: float) -> Json | None:
    """For an active Workload whose back-off is over."""
    if status.requeue_at(workload) and not is_true(workload, "QuotaReserved"):
        return {"status": {"requeueState": None}}
    requeued = condition(workload, "Requeued")
    reasons = {"AdmissionCheck": "BackoffFinished", "Deactivated": "Reactivated"}
    if requeued.get("status") == "False" and (reason := reasons.get(requeued["reason"])):
        return {"status": {"conditions": conditions_with(workload, now, Requeued=(True, reason))}}
    return None
