"""Drives the core by hand: the test sets the time and changes the objects, and sees each write."""

from collections import Counter
from copy import deepcopy
from itertools import count

from muster.api import keys
from muster.cache.checks import timestamp
from muster.cache.writes import Verb, Write
from muster.core.cycle import Core
from muster.core.events import Changed, Leading, Solved, WriteResult, Written
from muster.model.parking import is_parked
from muster.scheduling.requests import SolveRequest
from muster.standins.objects import with_fields
from muster.workload.reports import BatchReport, Event, LogRecord, Outcome
from muster_webhooks import pinning
from muster_webhooks.draft import Draft
from tests import builders
from tests.core.kueue import Kueue

START = 1_800_000_000.0
INDEX = "batch.kubernetes.io/job-completion-index"
WHOLE_NODE = builders.template(gpus=8)


def merged(old, patch):
    if not isinstance(patch, dict):
        return deepcopy(patch)
    result = dict(old or {})
    for key, value in patch.items():
        result[key] = merged(result.get(key), value)
    return {key: value for key, value in result.items() if value is not None}


def _is_unchanged(old, new):
    """The API server gives an object no new version for such a write."""
    return merged(old, {"metadata": {"uid": None, "resourceVersion": None}}) == merged(None, new)


def _room(booking):
    return booking.owner, booking.kind, booking.node, booking.shape.requests


class Stage:
    def __init__(self, *nodes, **policy):
        self.now, self.objects, self.effects = START, {}, []
        self.withheld = set()
        """Kinds whose writes are sent but do not land."""
        self.stalled = {}
        """By kind, the changes that its watch keeps back."""
        self.tolerates_failures = False
        self.checks_ledger = True
        self.kueue = Kueue(self)
        self._versions, self._changes = count(1), []
        self.core, self.unsolved, self._events = Core(), [], []
        self.core.step([Leading(True)], self.now - 60)
        check = {"spec": {"controllerName": keys.CONTROLLER_NAME}}
        self.put(builders.cluster_object(builders.KUEUE, "AdmissionCheck", "muster", check))
        self.put(builders.resource_flavor("flavor"))
        self.add_queue("default")
        self.put(builders.placement_policy(**{"batching": {"windowMilliseconds": 0}} | policy))
        self.add_nodes(*nodes)

    # Objects

    def put(self, obj):
        metadata, version = obj["metadata"], str(next(self._versions))
        obj = obj | {"metadata": {"uid": f"uid-{version}"} | metadata | {"resourceVersion": version}}
        self.objects[obj["kind"], metadata["name"]] = obj
        self.kueue.notice(obj, obj)
        self._report(obj, obj)

    def patch(self, kind, name, **patch):
        self.put(merged(self.objects[kind, name], patch))

    def delete(self, kind, name):
        self.kueue.notice(self.objects[kind, name], None)
        self._report(self.objects.pop((kind, name)), None)

    def add_nodes(self, *nodes):
        for each in nodes:
            self.put(builders.node(each, gpus=8) if isinstance(each, str) else each)

    def add_queue(self, name, gpus=None, **spec):
        """A ClusterQueue with the check, and a LocalQueue. `gpus` gives a quota, or its fields, by flavor."""
        spec = {"admissionChecksStrategy": {"admissionChecks": [{"name": "muster"}]}} | spec
        queue = builders.cluster_queue(name, *(gpus or ["flavor"]), **spec)
        for flavor in queue["spec"]["resourceGroups"][0]["flavors"] if gpus else ():
            quota = gpus[flavor["name"]]
            fields = quota if isinstance(quota, dict) else {"nominalQuota": quota}
            flavor["resources"] = [*flavor["resources"][:-1], {"name": builders.GPU} | fields]
        self.put(queue)
        self.put(builders.local_queue(name, name))

    def _report(self, obj, new):
        key = obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
        self.stalled.get(obj["kind"], self._changes).append(Changed(obj["kind"], key, new))

    # Kueue, the Job controller and kube-scheduler

    def reserve(self, name, pod_template=WHOLE_NODE, size=1, owner="Job", **options):
        self.put(self.workload(name, pod_template, size, owner, flavor="flavor", **options))
        self.reserve_again(name)

    def workload(self, name, pod_template, size, owner="Job", queue="default", **options):
        workload = builders.workload(name, builders.Role("main", pod_template, size), queue=queue, **options)
        workload["metadata"]["creationTimestamp"] = timestamp(self.now)
        workload["metadata"]["ownerReferences"] = [
            {"apiVersion": "v1", "kind": owner, "name": name, "uid": name}
        ]
        workload["spec"]["podSets"][0]["topologyRequest"] = {"podIndexLabel": INDEX}
        return workload

    def reserve_again(self, name):
        assert not is_parked(self.objects["Workload", name])
        reserved = builders.condition("QuotaReserved") | {"lastTransitionTime": timestamp(self.now)}
        pending = {"name": "muster", "state": "Pending", "message": ""}
        self.patch("Workload", name, status={"conditions": [reserved], "admissionChecks": [pending]})

    def admit(self, name):
        assert self.check(name)["state"] == "Ready"
        self._add_condition(name, "Admitted")

    def start(self, name, *arguments, **options):
        self.reserve(name, *arguments, **options)
        self.run()
        self.admit(name)

    def evict(self, name, times=1):
        self._add_condition(name, "Evicted")
        stats = {"evictions": [{"reason": "AdmissionCheck", "count": times}]}
        checks = [self.check(name) | {"state": "Pending"}]
        self.patch("Workload", name, status={"schedulingStats": stats, "admissionChecks": checks})

    def clear_quota(self, name):
        """As Kueue does once an evicted job has stopped."""
        conditions = self.objects["Workload", name]["status"]["conditions"]
        self.patch("Workload", name, status={"conditions": [c for c in conditions if c["type"] == "Evicted"]})

    def _add_condition(self, name, kind):
        conditions = self.objects["Workload", name]["status"]["conditions"]
        new = builders.condition(kind) | {"lastTransitionTime": timestamp(self.now)}
        self.patch("Workload", name, status={"conditions": [*conditions, new]})

    def create_pod(self, name, rank, pod_name=None, gated=True, **metadata):
        """Without `gated`, it does not pass through the webhook."""
        (update,) = self.check(name)["podSetUpdates"]
        pod_template = self.objects["Workload", name]["spec"]["podSets"][0]["template"]
        labels = update["labels"] | {keys.KUEUE_PODSET: "main", INDEX: str(rank)}
        pod = builders.pod(pod_name or f"{name}-{rank}", pod_template, labels=labels, **metadata)
        pod["metadata"].setdefault("creationTimestamp", timestamp(self.now))
        notes = {keys.KUEUE_WORKLOAD: name} | update.get("annotations", {})
        pod["metadata"]["annotations"] = notes | pod["metadata"].get("annotations", {})
        draft = Draft(merged(pod, {"spec": {"nodeSelector": update.get("nodeSelector", {})}}))
        if gated:
            pinning.pin(draft)
        self.put(draft.obj)

    def bind(self, *names):
        for name in names:
            self.patch("Pod", name, spec={"nodeName": self.pin_of(name)}, status={"phase": "Running"})

    def run_pods(self, name, size):
        for rank in range(size):
            self.create_pod(name, rank)
        self.run()
        self.bind(*(f"{name}-{rank}" for rank in range(size)))
        self.run()

    # The driver

    def step(self, *events):
        """One step, whose writes land unless they are withheld. Its solves are left for `solve`."""
        events, self._changes, self._events = [*self._changes, *self._events, *events], [], []
        actions = self.core.step(events, self.now)
        if self.core.state.current_since is not None and self.checks_ledger and not self.tolerates_failures:
            assert Counter(map(_room, self.core.state.ledger.all())) == Counter(
                map(_room, self.core.rebuilt_bookings())
            )
        self._take(actions)
        return actions

    def hold_back(self, kind, name):
        """Gives the object's changes that the core has yet to see, for a later `step`."""
        unseen = [change for change in self._changes if (change.kind, change.key[1]) == (kind, name)]
        self._changes = [change for change in self._changes if change not in unseen]
        return unseen

    def solve(self):
        requests, self.unsolved = self.unsolved, []
        self._events += [Solved(request, request.run(lambda: self.now)) for request in requests]

    def react(self):
        self.kueue.step()

    def run(self, seconds=0.0):
        """Let time pass, waking the core only when something has changed or it has asked for it."""
        end = self.now + seconds
        for _ in range(4000):
            if not self.advance(end):
                self.now = end
                return
        raise AssertionError("the core does not come to rest")

    def advance(self, end):
        """Take the next step. False if none is due by `end`."""
        self.solve()
        for _ in range(3):  # Kueue may need a few turns before it writes
            if not self._changes:  # so that the core sees each state that Kueue passes through
                self.react()
        if not (self._changes or self._events):
            if (requeue_at := self.core.wake_at) is None or requeue_at > end:
                return False
            self.now = max(self.now, requeue_at)
        self.step()
        return True

    def restart(self, leads=True, **options):
        self.core, self._changes, self.unsolved = Core(**options), [], []
        self._events = [Leading(True)] if leads else []
        for obj in self.objects.values():
            self._report(obj, obj)

    def lead(self):
        """As after a time without the Lease."""
        self._events += [Leading(False), Leading(True)]

    def _take(self, actions):
        for action in actions:
            if isinstance(action, SolveRequest):
                self.unsolved.append(action)
                continue
            self.effects.append(action)
            if isinstance(action, LogRecord) and action.error and not self.tolerates_failures:
                raise action.error
            if isinstance(action, Write):
                count = len(self._changes)
                if action.kind not in self.withheld:
                    self.land(action)
                result = WriteResult.OK if len(self._changes) > count else WriteResult.ERROR
                result = WriteResult.CONFLICT if action.kind in self.stalled else result
                self._events.append(Written(action, result))

    def land(self, write):
        name = write.key[1]
        current = self.objects.get((write.kind, name))
        if write.version != (current["metadata"]["resourceVersion"] if current else ""):
            return
        if write.verb is Verb.DELETE:
            self.delete(write.kind, name)
        elif write.verb is Verb.SET_FIELDS:
            self.put(with_fields(current, write.body))
        elif not (write.verb is Verb.REPLACE and _is_unchanged(current, write.body)):
            self.put(merged(current if write.verb in (Verb.PATCH, Verb.PATCH_STATUS) else None, write.body))

    # Looking

    def check(self, name):
        return self.objects["Workload", name]["status"]["admissionChecks"][0]

    def state(self, name):
        """That of its check, unless it is inactive."""
        workload = self.objects["Workload", name]
        if workload["spec"].get("active") is False:
            return "Parked" if is_parked(workload) else "Paused"
        return self.check(name)["state"]

    def nodes(self, name):
        return self.objects["Placement", name]["spec"]["podSets"][0]["nodes"]

    def pods_of(self, name):
        pods = (obj for (kind, _), obj in self.objects.items() if kind == "Pod")
        return [
            pod for pod in pods if pod["metadata"].get("annotations", {}).get(keys.KUEUE_WORKLOAD) == name
        ]

    def pin_of(self, name):
        """None while the pod is gated, and "" if it was released unpinned."""
        spec = self.objects["Pod", name]["spec"]
        return None if spec.get("schedulingGates") else spec.get("nodeSelector", {}).get(keys.HOSTNAME, "")

    def free(self, name):
        cluster = self.core.state.cluster
        return cluster.free(builders.GPU)[cluster.rows[name]]

    def booked(self, name):
        return sorted(booking.kind for booking in self.core.state.ledger.all() if booking.node == name)

    def writes(self, kind):
        return [each for each in self.effects if isinstance(each, Write) and each.kind == kind]

    def plans(self, name):
        """The Placements that have been sent for it, other than for their status alone."""
        return [each for each in self.writes("Placement") if each.key[1] == name and not each.is_optional]

    def status(self, name):
        return self.objects.get(("Placement", name), {}).get("status", {})

    def parkings(self, name):
        """The reason for each time that it has given its quota back for want of room."""
        records = (effect for effect in self.effects if isinstance(effect, LogRecord))
        return [one.detail for one in records if (one.outcome, one.key[1]) == (Outcome.PARKED, name)]

    def warnings(self):
        return [each.reason for each in self.effects if isinstance(each, Event) and each.is_warning]

    def batches(self):
        return [(each.size, each.backlog) for each in self.effects if isinstance(each, BatchReport)]
