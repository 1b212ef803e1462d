"""What Kueue does about `spec.active`, and with the Workloads in its queues. Tests do the rest by hand."""

from muster.api import keys
from muster.cache import checks
from muster.cache.checks import timestamp
from muster.gangs.groups import group_named_by
from muster.model.catalog import Catalog
from muster.model.fields import Fields
from muster.model.workload import read_workload
from muster.quota.assignments import FlavorAssigner, reserved_assignment
from muster.quota.limits import broken_limits
from muster.quota.preemption import PreemptionRules, Reservation
from muster.quota.queues import QueueTree
from muster.quota.usage import Quota
from muster.standins.kueue import status
from muster.standins.objects import condition, conditions_with, is_terminating, is_true


class Kueue:
    def __init__(self, stage):
        self.is_stopped = False
        self.reserved = []
        self.evicted = []
        """The name of each admitted Workload that it has evicted, and the reason."""
        self.refused = set()
        """The Workloads that it passes over, for a cause that Muster cannot see."""
        self._stage, self._catalog = stage, Catalog()
        self._changed, self._stopping, self._queued = {}, {}, {}

    def enqueue(self, name):
        """From now on it gives the Workload quota, as it does to any that has been inactive."""
        self._queued[name] = None

    def notice(self, obj, new):
        kind, name = obj["kind"], obj["metadata"]["name"]
        if kind in ("Workload", "Job"):
            self._changed[name] = None
        elif kind in ("ClusterQueue", "Cohort", "ResourceFlavor", "Configuration", "LimitRange"):
            self._catalog.put(kind, name, obj["metadata"].get("namespace", ""), Fields(new) if new else None)
            self._changed[""] = None

    def step(self):
        if self.is_stopped:
            return
        changed, self._changed = self._changed, {}
        for name in {**changed, **self._stopping}:
            if workload := self._stage.objects.get(("Workload", name)):
                self._reconcile(name, workload)
        if self._changed:
            self._changed[""] = None
        elif changed and self._queued:
            self._schedule()

    def evict(self, name, reason, **more):
        workload = self._stage.objects["Workload", name]
        if is_true(workload, "Admitted"):
            self.evicted.append((name, reason))
        self._patch(name, status.evicted(workload, reason, self._stage.now) | more)
        self._stopping[name] = self._queued[name] = None

    def is_being_replaced(self, name):
        """An evicted slice whose successor waits is finished, and none of its pods is stopped."""
        return any(
            obj["metadata"].get("annotations", {}).get(keys.KUEUE_SLICE_REPLACES) == f"default/{name}"
            for (kind, _), obj in self._stage.objects.items()
            if kind == "Workload"
        )

    def _patch(self, name, fields):
        self._stage.patch("Workload", name, status=fields)

    def _reconcile(self, name, workload):
        job, has_quota = self._stage.objects.get(("Job", name)), is_true(workload, "QuotaReserved")
        if is_true(workload, "Finished"):
            return
        if not status.is_active(workload):
            self._stopping[name] = self._queued[name] = None
            if not is_true(workload, "Evicted"):
                self.evict(name, "Deactivated", requeueState=None)
                return
            if "requeueState" in workload["status"]:
                self._patch(name, {"requeueState": None})
        if not (has_quota and is_true(workload, "Evicted")):
            self._stopping.pop(name, None)
        elif self.is_being_replaced(name):
            self._stopping.pop(name, None)
            self._patch(name, {"conditions": conditions_with(workload, self._stage.now, Finished=(True, ""))})
        elif name in self._stopping and self._has_stopped(workload):
            self._patch(
                name, status.released(workload, condition(workload, "Evicted")["reason"], self._stage.now)
            )
        (first, *others) = workload["spec"]["podSets"]
        if job and not has_quota and first["count"] != (pods := job["spec"]["parallelism"]):
            self._stage.patch("Workload", name, spec={"podSets": [first | {"count": pods}, *others]})

    def _has_stopped(self, workload):
        """Muster itself takes back the quota of a group, which has no job."""
        pods = self._stage.pods_of(workload["metadata"]["name"])
        return not group_named_by(Fields(workload)) and all(map(is_terminating, pods))

    def _schedule(self):
        """One cycle, in which one Workload gets quota or preempts."""
        objects = self._stage.objects
        active = [
            read_workload(obj)
            for (kind, _), obj in objects.items()
            if kind == "Workload" and status.is_active(obj) and not is_true(obj, "Finished")
        ]
        pending = [
            workload
            for workload in active
            if workload.name in self._queued and "QuotaReserved" not in workload.conditions
            if status.requeue_at(workload.raw) <= self._stage.now
            if workload.conditions.get("Evicted", Fields(None)).text("reason") != "AdmissionCheck"
        ]
        tree, blocked = QueueTree(self._catalog), set()
        quota, reservations = Quota(tree, {}), []
        for workload in active if pending else ():
            if reserved := workload.conditions.get("QuotaReserved"):
                usage = reserved_assignment(workload, None, self._catalog).usage
                quota.add(workload.cluster_queue, usage)
                reservations.append(_reservation(workload, usage, reserved.timestamp("lastTransitionTime")))
        for workload in sorted(pending, key=lambda workload: (-workload.priority, workload.queued_at)):
            queue = tree.queues.get(workload.local_queue)
            if queue is None or queue.is_stopped or queue in blocked:
                continue
            if self._try(workload, queue, quota, reservations):
                return
            if queue.is_strict:
                blocked.add(queue)

    def _try(self, workload, queue, quota, reservations):
        if workload.name in self.refused or any(broken_limits(workload, self._catalog)):
            return False
        if FlavorAssigner(workload, queue, self._catalog).uncovered():
            return False
        first, *others = workload.pod_sets
        for count in range(first.wanted_count, (first.min_count or first.wanted_count) - 1, -1):
            choices = self._choices(workload, queue, [count, *(other.wanted_count for other in others)])
            fitting = [choice for choice in choices if quota.fits(queue.name, choice.usage)]
            if not queue.stops_at_borrowing:
                fitting.sort(key=lambda choice: quota.would_borrow(queue, choice.usage))
            if fitting:
                self._reserve(workload, queue, fitting[0])
                return True
            if any(
                self._preempt(_reservation(workload, choice.usage), quota, reservations) for choice in choices
            ):
                return True
        return False

    def _choices(self, workload, queue, counts):
        def labels(flavor):
            return self._catalog.get("ResourceFlavor", flavor)["spec"].labels("nodeLabels").items()

        return [
            choice
            for choice in FlavorAssigner(workload, queue, self._catalog).assignments(counts)
            if all(
                pod_set.skipped.isdisjoint(labels(flavor))
                for pod_set, flavors in zip(workload.pod_sets, choice.flavors, strict=True)
                for flavor in flavors.values()
            )
        ]

    def _reserve(self, workload, queue, choice):
        entries = [
            {"name": pod_set.name, "count": count, "flavors": dict(flavors)}
            for pod_set, count, flavors in zip(workload.pod_sets, choice.counts, choice.flavors, strict=True)
        ]
        now = self._stage.now
        pending = {"state": "Pending", "message": "", "lastTransitionTime": timestamp(now)}
        known = {check["name"]: check for check in status.checks_of(workload.raw)}
        self.reserved.append(workload.name)
        fields = {
            "admission": {"clusterQueue": queue.name, "podSetAssignments": entries},
            "conditions": conditions_with(workload.raw, now, QuotaReserved=(True, ""), Evicted=(False, "")),
            "admissionChecks": [known.get(name, {"name": name} | pending) for name in queue.checks],
        }
        self._patch(workload.name, fields)

    def _preempt(self, incoming, quota, reservations):
        rules = PreemptionRules(quota, incoming, quota.shortfall(incoming.queue, incoming.usage).keys())
        targets = rules.targets(rules.candidates(reservations)) or []
        for target in targets:
            if checks.reservation_of(read_workload(self._stage.objects["Workload", target.key[1]])):
                self.evict(target.key[1], "Preempted")
        return bool(targets)


def _reservation(workload, usage, since=0.0):
    queue = workload.cluster_queue or workload.local_queue
    return Reservation(workload.key, queue, usage, workload.priority, workload.queued_at, since, workload.uid)
