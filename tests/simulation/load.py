"""The users: they submit gangs, start a group again that has lost a pod, and clear away what is done."""

import math
from functools import partial

from muster.api import keys
from muster.standins.clock import WorkQueue
from muster.standins.kubelet import RUN_SECONDS
from muster.standins.kueue.jobs import EQUAL_COMPLETIONS, MIN_PARALLELISM
from muster.standins.kueue.status import check_states
from muster.standins.objects import controlled_by, is_terminating, is_true, labels_of, merged, status_of
from muster_webhooks import members, pinning
from muster_webhooks.draft import Draft
from tests import builders
from tests.builders import RACK, Role
from tests.simulation import devices
from tests.simulation.checker import NICS_OF_A_SPEED
from tests.simulation.scenario import NODE_GPUS, NODE_NAME, PRIORITIES, QUEUES, RIVALS_QUEUE

GANG = "example.com/gang"
_SPARK_APPLICATION = "spark-app-selector"


def admit_pod(pod):
    """Passes a new pod through the webhook's own code."""
    metadata, spec = dict(pod["metadata"]), dict(pod["spec"])
    for holder, field in ((metadata, "labels"), (metadata, "annotations"), (spec, "nodeSelector")):
        if field in holder:
            holder[field] = dict(holder[field])
    draft, labels = Draft(pod | {"metadata": metadata, "spec": spec}), labels_of(pod)
    if group := labels.get(keys.GROUP_LABEL) or labels.get(_SPARK_APPLICATION):
        members.enrol(draft, group)
        members.settle(draft)
    pinning.pin(draft)
    return draft.obj


class Load:
    def __init__(self, api, rng, counts, gangs, seconds_apart, *, has_devices):
        self._has_devices = has_devices
        self._api, self._clock, self._rng, self._counts = api, api.clock, rng, counts
        self.unfinished = {}
        """By name, the Job, JobSet or Group of each gang that is to come or under way."""
        self.last_arrival = self._clock.now
        for number in range(gangs):
            self.last_arrival += 0 if rng.random() < 0.3 else rng.expovariate(1 / seconds_apart)
            self.unfinished[f"g{number}"] = None
            self._clock.at(self.last_arrival, partial(self._submit, f"g{number}"))
        self._groups = WorkQueue(self._clock, "user", self._tend_group)
        for kind in ("Job", "JobSet"):
            api.watch(kind, self._on_job)
        api.watch("Pod", self._on_pod)
        api.watch("Workload", self._on_workload)

    def _submit(self, name):
        rng = self._rng
        gpus, size = rng.choice(
            [(8, 1), (8, 2), (8, 2), (4, 1), (4, 2), (4, 3), (4, 4), (2, 1), (2, 3), (1, 2)]
        )
        seconds = rng.uniform(3, 40)
        labels = {GANG: name, keys.KUEUE_QUEUE: rng.choice(QUEUES)}
        labels[keys.KUEUE_PRIORITY_CLASS] = rng.choices(list(PRIORITIES), [5, 2, 2])[0]
        notes = {RUN_SECONDS: f"{seconds:.1f}"}
        if rng.random() < 0.3:
            notes[keys.REQUIRED_TOPOLOGY] = RACK
        kind = rng.choices(["Job", "JobSet", "group", "Spark"], [10, 4, 3, 1])[0]
        self._counts[f"gang: {kind}"] += 1
        pod_template = builders.template(gpus, gpus=gpus, annotations=notes)
        if self._has_devices and kind != "Spark" and rng.random() < 0.7:
            self._counts["gang with claims"] += 1
            pod_template["spec"]["resourceClaims"] = devices.claims_for(size + (kind == "group"), rng)
        if kind in ("group", "Spark"):
            group = (Group if kind == "group" else Spark)(self._api, name, labels, pod_template, size, rng)
            self.unfinished[name] = group
            group.start()
            return
        if rng.random() < 0.4:
            labels[keys.MOVABLE] = "true"
            pod_template["metadata"]["annotations"][keys.MOVABLE] = "true"
        if rng.random() < 0.2:  # for Muster's own expressions to go beside
            rule = {"key": NODE_NAME, "operator": "NotIn", "values": ["none"]}
            pod_template["spec"]["affinity"] = builders.affinity(nodes=[{"matchExpressions": [rule]}])
        if kind == "Job":
            completions = size + (rng.random() < 0.15)
            mode = rng.choice(["Indexed", "Indexed", "NonIndexed"])
            spec = {"suspend": True, "completions": completions, "completionMode": mode}
            notes = None
            if size > 1 and rng.random() < 0.5:
                self._counts["gang: partial Job"] += 1
                notes, spec["completions"] = {MIN_PARALLELISM: str(rng.randint(1, size - 1))}, size
                if mode == "Indexed" and rng.random() < 0.4:
                    notes[EQUAL_COMPLETIONS] = "true"
            job = builders.job(name, pod_template, size, spec=spec, labels=labels, annotations=notes)
        else:
            leader = builders.template(2, annotations={RUN_SECONDS: f"{seconds * rng.uniform(0.5, 1.1):.1f}"})
            workers = Role("worker", pod_template, *rng.choice([(size, 1), (1, size)]))
            job = builders.jobset(
                name, Role("leader", leader), workers, spec={"suspend": True}, labels=labels
            )
        self.unfinished[name] = self._api.create(job)

    def submit_rival(self, node, gpus, claim):
        """A short Job for one node. It is given up if it has to wait, and does not count as a gang."""
        name = f"rival{self._counts['rival job']}"
        pod_template = builders.template(
            gpus or 1, gpus=gpus, annotations={RUN_SECONDS: "2"}, nodeSelector={NODE_NAME: node}
        )
        if claim:
            pod_template["spec"]["resourceClaims"] = [{"name": "nic", "resourceClaimTemplateName": claim}]
        labels = {keys.KUEUE_QUEUE: RIVALS_QUEUE, keys.KUEUE_PRIORITY_CLASS: "high"}
        job = builders.job(name, pod_template, 1, spec={"suspend": True}, labels=labels)
        self.unfinished[name] = self._api.create(job)
        self._clock.after(8, partial(self.cancel, name))

    def cancel(self, name):
        """The user gives a Job or a JobSet up, unless it has finished."""
        if job := self.unfinished.pop(name, None):
            self._api.delete(job["kind"], ("default", name))

    def _on_job(self, change):
        job, name = change.new, change.key[1]
        if job and name in self.unfinished and (is_true(job, "Complete") or is_true(job, "Completed")):
            del self.unfinished[name]
            self._clock.after(self._rng.uniform(0, 20), partial(self._api.delete, change.kind, change.key))

    def _on_pod(self, change):
        name = labels_of(change.new or change.old).get(GANG)
        if isinstance(self.unfinished.get(name), Group):
            self._groups.add(name)

    def _tend_group(self, name):
        if group := self.unfinished.get(name):
            if group.is_done():
                del self.unfinished[name]
                self._clock.after(self._rng.uniform(0, 20), group.clear)
            elif group.is_broken():
                self._counts["group started again"] += 1
                group.clear()
                self._clock.after(self._rng.uniform(0, 10), group.start)
            else:
                group.go_on()

    def _on_workload(self, change):
        """A Workload that has broken its plan too often is rejected. The manual says to delete it."""
        old, new = change.old, change.new
        if old and new and _is_stopped(new) and not _is_stopped(old):
            self._counts["workload rejected"] += "Rejected" in check_states(new)
            self._clock.after(30, partial(self._delete_inactive, change.key))

    def _delete_inactive(self, key):
        if (workload := self._api.get("Workload", key)) and _is_stopped(workload):
            self._api.delete("Workload", key)


class Group:
    """Bare pods that declare a group, at times with one beyond its minimum."""

    def __init__(self, api, name, labels, pod_template, size, rng):
        self._api, self._name, self._labels, self._template, self._size = (
            api,
            name,
            labels,
            pod_template,
            size,
        )
        gpus = int(pod_template["spec"]["containers"][0]["resources"]["requests"][builders.GPU])
        by_nics = NICS_OF_A_SPEED if "resourceClaims" in pod_template["spec"] else math.inf
        most = 2 * min(by_nics, NODE_GPUS // gpus)
        self._extras = int(rng.random() < 0.4 and size < most)
        self._attempt, self._keys = 0, []

    def start(self):
        self._attempt += 1
        declared = {keys.GROUP_LABEL: self._name, keys.MIN_AVAILABLE: str(self._size)}
        for _ in range(self._size + self._extras):
            self._create(declared)

    def go_on(self):
        pass

    def is_done(self):
        return bool(self._keys) and all(_phase(pod) == "Succeeded" for pod in self._pods())

    def is_broken(self):
        """Nothing brings a bare pod back."""
        return any(not pod or is_terminating(pod) or _phase(pod) == "Failed" for pod in self._pods())

    def clear(self):
        for key in self._keys:
            if self._api.get("Pod", key):
                self._api.delete("Pod", key)
        self._keys = []

    def _pods(self):
        return [self._api.get("Pod", key) for key in self._keys]

    def _create(self, labels, **metadata):
        name = f"{self._name}-{self._attempt}-{len(self._keys)}"
        pod_template = merged(self._template, {"spec": {"restartPolicy": "Never"}})
        self._api.create(builders.pod(name, pod_template, labels=self._labels | labels, **metadata))
        self._keys.append(("default", name))


class Spark(Group):
    """A driver that makes its executors once it runs, so their slots stand open meanwhile."""

    def start(self):
        self._attempt += 1
        gpus = self._template["spec"]["containers"][0]["resources"]["requests"][builders.GPU]
        notes = {
            keys.MIN_EXECUTORS: str(self._size - 1),
            keys.EXECUTOR_REQUESTS: f"cpu={gpus},{builders.GPU}={gpus}",
        }
        self._template["metadata"]["annotations"].pop(keys.REQUIRED_TOPOLOGY, None)
        self._create(self._role("driver"), annotations=notes)

    def go_on(self):
        if len(self._keys) == 1 and _phase(driver := self._pods()[0]) == "Running":
            for _ in range(self._size - 1 + self._extras):
                self._create(self._role("executor"), ownerReferences=controlled_by(driver))

    def is_done(self):
        return any(_phase(driver) == "Succeeded" for driver in self._pods()[:1])

    def is_broken(self):
        return any(not driver or is_terminating(driver) for driver in self._pods()[:1])

    def _role(self, role):
        return {"spark-role": role, _SPARK_APPLICATION: f"spark-{self._name}-{self._attempt}"}


def _is_stopped(workload):
    return workload["spec"].get("active") is False and keys.PARKED not in labels_of(workload)


def _phase(pod):
    return status_of(pod).get("phase") if pod else None
