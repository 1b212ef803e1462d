"""Turns the watched objects of one side of a scenario into its history."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from threading import Condition

from e2e.cluster.api import Json, has_condition
from e2e.cluster.objects import is_running
from e2e.versus.records import Allocation, EvictedJob, HeldRoom, SideHistory, Transition
from muster.api import keys
from tests.builders import GPU


class Observer:
    """Read it only while holding `changed`."""

    def __init__(self, prefix: str, changed: Condition) -> None:
        self._prefix, self._changed = prefix, changed
        self.objects: dict[str, dict[str, Json]] = defaultdict(dict)
        """By kind and name."""
        self.running: dict[str, Allocation] = {}
        self.changed_at = 0.0
        """When a job last got or lost quota, or a pod changed."""
        self.reserved_at = 0.0
        """When a job last got quota."""
        self._owners: dict[str, str] = {}
        """The job of each Workload's uid."""
        self._admitted: set[str] = set()
        self._holds: dict[str, HeldRoom] = {}
        self.begin_step(0.0)

    def begin_step(self, now: float) -> None:
        self._began, self._before = now, dict(self.running)
        self._transitions: list[Transition] = []
        self._evictions: list[EvictedJob] = []
        self._claims: list[EvictedJob] = []
        """The victims that Muster's Placements have named."""
        self._past_holds: list[HeldRoom] = []
        self._let_in: dict[str, float] = {}
        self._holds = {gang: replace(hold, since=-math.inf) for gang, hold in self._holds.items()}

    def history(self, living: set[str], drained: set[str], *, has_settled: bool) -> SideHistory:
        """Of this step. Jobs that have ended, and `drained` ones that are requeued, were not evicted."""
        evictions = (self._attributed(eviction) for eviction in self._evictions if eviction.job in living)
        return SideHistory(
            self._before,
            tuple(self._transitions),
            tuple(eviction for eviction in evictions if eviction.preemptor or eviction.job not in drained),
            (*self._past_holds, *self._holds.values()),
            has_settled,
            dict(self._let_in),
        )

    def see(self, obj: Json, is_gone: bool, now: float) -> None:
        kind, name = obj["kind"], obj["metadata"]["name"]
        with self._changed:
            old = self.objects[kind].pop(name, None)
            if not is_gone:
                self.objects[kind][name] = obj
            job, at = self._short(name), now - self._began
            if kind == "Placement":
                self._see_hold(job, None if is_gone else obj["spec"].get("hold"), at)
            elif kind == "Workload":
                self._see_workload(job, obj, is_gone, at)
                if has_condition(obj, "QuotaReserved") and not has_condition(old, "QuotaReserved"):
                    self.reserved_at = now
                if old and _is_parked(old) and not _is_parked(obj):
                    self._let_in[job] = at
            if kind == "Pod" or (
                kind == "Workload" and _progress(old) != _progress(None if is_gone else obj)
            ):
                self.changed_at = now
            if kind in ("Pod", "Workload") and (allocation := self._allocation(job)) != self.running.get(job):
                self._transitions.append(Transition(at, job, allocation))
                self.running.pop(job, None)
                self.running |= {job: allocation} if allocation else {}
            self._changed.notify_all()

    def pods(self, job: str) -> list[Json]:
        """Those that have not ended."""
        return [pod for pod in self._of("Pod", job) if pod["status"]["phase"] not in ("Succeeded", "Failed")]

    def is_at_rest(self, job: str) -> bool:
        """Whether it runs, or waits with neither quota nor pods."""
        workload = self._workload(job)
        if job in self.running or workload is None:
            return job in self.running
        return not has_condition(workload, "QuotaReserved") and not self.pods(job)

    def is_answered(self, job: str) -> bool:
        """Whether it runs or has been told why it waits, and this step has evicted nothing."""
        return (job in self.running or bool(self.reason(job))) and not self._evictions

    def is_over(self, job: str) -> bool:
        return self._workload(job) is None and not self.pods(job)

    def reason(self, job: str) -> str:
        """Why it waits, in Muster's words if it is parked. Kueue says nothing behind a StrictFIFO head."""
        workload = self._workload(job) or {"metadata": {}}
        status = workload.get("status", {})
        entries = [entry for entry in status.get("conditions", []) if entry["type"] == "QuotaReserved"]
        if _is_parked(workload):
            entries = status.get("admissionChecks", [])
        return "; ".join(entry.get("message", "") for entry in entries).replace(self._prefix, "")

    def _see_workload(self, job: str, workload: Json, is_gone: bool, at: float) -> None:
        uid = workload["metadata"]["uid"]
        self._owners[uid] = job
        if _is_admitted(workload) and not is_gone:
            self._admitted.add(uid)
        elif uid in self._admitted:
            self._admitted.remove(uid)
            conditions = workload["status"]["conditions"]
            why = "".join(entry["message"] for entry in conditions if entry["type"] == "Evicted")
            preemptor = re.search(r"\(UID: ([\w-]+)", why)
            self._evictions.append(EvictedJob(at, job, preemptor.group(1) if preemptor else ""))

    def _see_hold(self, gang: str, hold: Json | None, at: float) -> None:
        if ended := self._holds.pop(gang, None):
            self._past_holds.append(replace(ended, until=at))
        if hold:
            nodes = tuple(self._short(node) for pod_set in hold["podSets"] for node in pod_set["nodes"])
            self._holds[gang] = HeldRoom(gang, nodes, at)
            victims = (victim["name"] for victim in hold.get("evictions", []) if victim["reservation"])
            self._claims += [EvictedJob(at, self._short(victim), gang) for victim in victims]

    def _attributed(self, eviction: EvictedJob) -> EvictedJob:
        """Kueue names the preemptor by its uid. Muster's is the one whose Placement names the victim."""
        if eviction.preemptor:
            return replace(eviction, preemptor=self._owners.get(eviction.preemptor, ""))
        claims = [claim for claim in self._claims if claim.job == eviction.job]
        nearest = min(claims, key=lambda claim: abs(claim.at - eviction.at), default=eviction)
        return replace(eviction, preemptor=nearest.preemptor)

    def _allocation(self, job: str) -> Allocation | None:
        workload = self._workload(job)
        if workload is None or not _is_admitted(workload):
            return None
        [assigned] = workload["status"]["admission"]["podSetAssignments"]
        nodes = sorted(self._short(pod["spec"]["nodeName"]) for pod in self.pods(job) if is_running(pod))
        is_whole = len(nodes) == assigned["count"]
        checks = workload["status"].get("admissionChecks", [])
        runs_on = nodes and any(check["message"].startswith("Stuck") for check in checks)
        flavor = self._short(assigned["flavors"][GPU])
        return Allocation(flavor, tuple(nodes), is_whole) if is_whole or runs_on else None

    def _workload(self, job: str) -> Json | None:
        return next(
            (found for found in self._of("Workload", job) if not has_condition(found, "Finished")), None
        )

    def _of(self, kind: str, job: str) -> list[Json]:
        return [obj for name, obj in self.objects[kind].items() if self._short(name) == job]

    def _short(self, name: str) -> str:
        """The scenario's name for a node or a flavor, or for the job of a pod, Workload or Placement."""
        return name.partition(self._prefix)[2].partition("-")[0]


def _is_admitted(workload: Json) -> bool:
    return has_condition(workload, "Admitted") and not has_condition(workload, "Evicted")


def _is_parked(workload: Json) -> bool:
    return keys.PARKED in workload["metadata"].get("labels", {})


def _progress(workload: Json | None) -> tuple[object, ...]:
    conditions = ("QuotaReserved", "Admitted", "Evicted", "Finished")
    is_active = workload and workload["spec"].get("active")
    return is_active, *(has_condition(workload, condition) for condition in conditions)
