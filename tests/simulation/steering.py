"""Judges what Muster changes on Workloads and Jobs, and what Kueue then does, with no code of the core."""

from muster.standins.kueue.status import check_states
from tests.simulation.checker import PARKED, Violation, is_active, is_parked, is_true

LOWERED, OWN_VALUE = "muster.dev/lowered-parallelism", "skipped-by-muster"
_EQUAL_COMPLETIONS = "kueue.x-k8s.io/job-completions-equal-parallelism"
_MARKS = (PARKED, "muster.dev/parking")
_REVIEWED, _LET_IN = "the webhook let it pass", "Muster let it in"


class SteeringChecker:
    def __init__(self, run):
        self._run, self._api, self._counts = run, run.api, run.counts
        self._sizes = {}
        """By Job, the parallelism that its user wants."""
        self._newly_lowered = set()
        """The Jobs that Muster has lowered since they last started."""
        self._entries = {}
        """By Workload's uid, how it last came into Kueue's queue."""
        self._seen = {}
        """By Workload and version, up to which version the process that wrote over it had seen them all."""
        self._let_in_seeing = {}
        self._quota_taken_at = 0
        self._api.watch("Workload", self._on_workload)
        self._api.watch("Job", self._on_job)

    def sent(self, write, seen):
        if write.kind == "Workload":
            self._seen.setdefault((write.key, write.version), seen)

    def _on_workload(self, change):
        old, new = change.old, change.new
        if not new:
            return
        if old and self._run.checker.is_muster_writing:
            self._judge_edit(change.key[1], old, new)
        if _takes_quota(new) and not (old and _takes_quota(old)):
            self._quota_taken_at = change.version
        if _is_queued(new) and not (old and _is_queued(old) and old["spec"] == new["spec"]):
            self._entries[new["metadata"]["uid"]] = self._way_in(change)
        if (preempted := is_true(new, "Preempted")) and not is_true(old, "Preempted"):
            self._judge_preemption(change.key[1], preempted["message"])

    def _judge_edit(self, name, old, new):
        if not (is_active(old) or is_parked(old)) and (is_active(new) or is_parked(new)):
            raise Violation("Pause undone", name)
        if is_active(old) and not (is_active(new) or is_parked(new)):
            raise Violation("Unmarked change", f"{name} is inactive without the label")
        if is_active(new) and PARKED in new["metadata"].get("labels", ()) and "Ready" in check_states(new):
            raise Violation("Label left on", f"{name} is to run, and a pause would count as parking")
        self._counts["workload parked"] += is_active(old) and is_parked(new)
        if old["spec"]["podSets"] != new["spec"]["podSets"]:
            self._counts["flavors skipped or allowed again"] += 1
            if is_true(old, "QuotaReserved"):
                raise Violation("Refused by Kueue", f"the podSets of {name} change while it has quota")
        if _users_metadata(old) != _users_metadata(new):
            raise Violation(
                "Edit undone", f"{name} had {_users_metadata(old)}, and has {_users_metadata(new)}"
            )
        if _users_spec(old) != _users_spec(new):
            raise Violation("Unmarked change", f"{name} had {_users_spec(old)}, and has {_users_spec(new)}")

    def _way_in(self, change):
        old, new = change.old, change.new
        if old and is_true(old, "QuotaReserved"):
            return "Kueue requeued it"
        if old and self._run.checker.is_muster_writing:
            seen = self._seen[change.key, old["metadata"]["resourceVersion"]]
            self._let_in_seeing[new["metadata"]["uid"]] = seen
            return _LET_IN
        if not self._run.webhooks.is_up:
            return "the webhook was down"
        if PARKED in new["metadata"].get("labels", ()):
            return "its user activated it"
        return _REVIEWED

    def _judge_preemption(self, victim, uid):
        """Kueue may preempt only for a Workload that Muster had no chance to stop, or has left to it."""
        why = self._entries[uid]
        key = next(key for key, obj in self._api.all("Workload").items() if obj["metadata"]["uid"] == uid)
        if why == _LET_IN:
            hold = (self._api.get("Placement", key) or {"spec": {}})["spec"].get("hold", {})
            if any(not eviction["reservation"] for eviction in hold.get("evictions", ())):
                why = "its hold leaves the victims to Kueue"
            elif self._quota_taken_at > self._let_in_seeing[uid]:
                why = "its quota was taken as it was let in"
            elif self._run.scenario.node_groups:
                why = "it is to get new nodes"
        if why in (_LET_IN, _REVIEWED):
            raise Violation("Preempted by Kueue", f"{victim} for {key[1]}: {why}")
        self._counts[f"preempted by Kueue: {why}"] += 1

    def _on_job(self, change):
        old, new, name = change.old, change.new, change.key[1]
        if not new:
            return
        pods = new["spec"]["parallelism"]
        if not old or (self._run.webhooks.is_person_writing and pods != old["spec"]["parallelism"]):
            self._sizes[name] = pods
        elif self._run.checker.is_muster_writing:
            self._judge_resize(name, old, new)
        elif old["spec"]["suspend"] and not new["spec"]["suspend"]:
            self._judge_start(name, old["spec"]["parallelism"])

    def _judge_resize(self, name, old, new):
        before, after, size = old["spec"]["parallelism"], new["spec"]["parallelism"], self._sizes[name]
        mark = new["metadata"].get("annotations", {}).get(LOWERED)
        if before != after and not old["spec"]["suspend"]:
            raise Violation("Refused by Kueue", f"the parallelism of {name} changes while it runs")
        if _EQUAL_COMPLETIONS in new["metadata"]["annotations"] and after != new["spec"]["completions"]:
            raise Violation("Refused by Kueue", f"the completions of {name} differ from its parallelism")
        if after < before and not mark:
            raise Violation("Unmarked change", f"{name} is lowered from {before} to {after}")
        if self._takes_over_eviction(name, old, new):
            self._counts["stalled job stopped"] += 1
            return
        if mark != (None if after == size else f"{size} to {after}"):
            raise Violation(
                "Edit undone", f"{name} is to have {size} pods, and has {after} and the mark {mark}"
            )
        self._counts["job lowered" if mark else "job restored"] += 1
        if mark:
            self._newly_lowered.add(name)

    def _takes_over_eviction(self, name, old, new):
        """Muster may suspend an evicted Job that Kueue has shrunk, and give it its Workload's count."""
        workload = self._api.get("Workload", (new["metadata"]["namespace"], f"job-{name}"))
        if old["spec"]["suspend"] != new["spec"]["suspend"]:
            if not (is_true(workload, "Evicted") and new["spec"] == old["spec"] | {"suspend": True}):
                raise Violation("Unmarked change", f"{name} is suspended or resumed without an eviction")
            return True
        return (
            is_true(workload, "Evicted")
            and is_true(workload, "QuotaReserved")
            and old["metadata"]["annotations"] == new["metadata"]["annotations"]
            and old["spec"]["parallelism"]
            < new["spec"]["parallelism"]
            == workload["spec"]["podSets"][0]["count"]
        )

    def _judge_start(self, name, pods):
        if pods < self._sizes[name] and name not in self._newly_lowered:
            raise Violation("Left lowered", f"{name} starts again with {pods} of {self._sizes[name]} pods")
        self._newly_lowered.discard(name)


def _is_queued(workload):
    return is_active(workload) and not (is_true(workload, "QuotaReserved") or is_true(workload, "Finished"))


def _takes_quota(workload):
    return is_active(workload) and is_true(workload, "QuotaReserved")


def _users_metadata(workload):
    entries = (workload["metadata"].get(part, {}).items() for part in ("labels", "annotations"))
    return [{key: value for key, value in part if key not in _MARKS} for part in entries]


def _users_spec(workload):
    return _without_marked({name: part for name, part in workload["spec"].items() if name != "active"})


def _without_marked(value):
    """Less the expressions that carry Muster's value, and whatever is empty without them."""
    if isinstance(value, dict):
        parts = () if OWN_VALUE in value.get("values", ()) else value.items()
        return {name: kept for name, part in parts if (kept := _without_marked(part)) not in ({}, [])}
    if isinstance(value, list):
        return [kept for part in value if (kept := _without_marked(part)) not in ({}, [])]
    return value
