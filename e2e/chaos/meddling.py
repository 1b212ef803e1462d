"""The faults that strike objects. They run beside the outages, and wait for a target that will hurt."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from random import Random
from threading import Lock

from e2e.chaos import load
from e2e.chaos.records import Placement, Pod
from e2e.chaos.stage import Stage
from e2e.cluster.api import ApiError, manifest
from e2e.cluster.kwok import RUN_TIME
from e2e.cluster.objects import with_metadata
from e2e.cluster.world import WORLD_LABEL
from muster.api import keys
from tests import builders

FOREIGN, DELETED = "foreign pod added", "job deleted in mid-plan"
DRAINED, REMOVED = "node drained", "node removed"


class Meddler:
    def __init__(self, stage: Stage, nodes: int, *, hurried: bool, has_devices: bool) -> None:
        """If `hurried`, the pods of a removed node are never left to Kubernetes, which takes a minute."""
        self._stage, self._api, self._namespace = stage, stage.api, stage.world.namespace
        self._has_devices = has_devices
        self._positions = {f"n{i}": i for i in range(nodes)}
        self._hurried, self._serial, self._choosing = hurried, count(nodes), Lock()
        self.faults: dict[str, Callable[[Random], bool]] = {
            FOREIGN: self._intrude,
            DELETED: self._delete_job,
            DRAINED: partial(self._replace_node, drain=True),
            REMOVED: partial(self._replace_node, drain=False),
        }

    def strike(self, fault: str, random: Random) -> None:
        """Tries until it has struck, or there is nothing left to strike."""
        self._stage.over.wait(random.uniform(0, 3))
        while not self._stage.calm.is_set():
            if self.faults[fault](random):
                self._stage.faults.append(fault)
                return
            time.sleep(0.05)

    def _next_plan(self) -> Placement | None:
        changes = self._stage.recorder.changes
        seen = len(changes)
        old = {each.plan for each in self._stage.recorder.current(Placement)} | {""}
        while not self._stage.calm.wait(0.01):
            fresh = changes[seen:]
            seen += len(fresh)
            for record in (each.record for each in fresh if not each.gone):
                if isinstance(record, Placement) and record.plan not in old and "errand" not in record.name:
                    return record
        return None

    def _intrude(self, random: Random) -> bool:
        """It races the plan's own pods through kube-scheduler. If it loses, it takes the room after them."""
        plan = self._next_plan()
        if not (plan and (booked := [node for nodes in plan.nodes.values() for node in nodes if node])):
            return False
        node = random.choice(booked)
        time.sleep(random.choice([0, 0, random.random()]))
        pod = builders.template(
            gpus=random.choice([5, load.GPUS_A_NODE]),
            annotations={RUN_TIME: f"{random.choice([2, 5, 2 * load.REPAIR_SECONDS])}s"},
            nodeSelector={keys.HOSTNAME: node},
            restartPolicy="Never",
        )
        self._stage.create(builders.pod(f"foreign-{next(self._serial)}", pod), self._stage.outside)
        return True

    def _delete_job(self, random: Random) -> bool:
        """Between the storing of its plan and the binding of its last pod."""
        stage, plan = self._stage, self._next_plan()
        kind, _, rest = (plan.name if plan else "").partition("-")
        name, kinds = rest.rpartition("-")[0], {"job": "Job", "jobset": "JobSet"}
        time.sleep(random.choice([0, random.random() / 2]))
        pods = [pod for pod in stage.recorder.current(Pod) if plan and pod.plan == plan.plan]
        with self._choosing:
            if kind not in kinds or name not in stage.gangs or (pods and all(pod.node for pod in pods)):
                return False
            stage.gangs.remove(name)
        stage.insist(lambda: self._api.delete(kinds[kind], name, self._namespace))
        return True

    def _replace_node(self, random: Random, *, drain: bool) -> bool:
        stage, api = self._stage, self._api
        with self._choosing:
            busy = {pod.node for pod in stage.recorder.current(Pod) if pod.gang and pod.active}
            if not (candidates := sorted(busy & self._positions.keys())):
                return False
            position = self._positions.pop(name := random.choice(candidates))
        if drain:
            stage.insist(lambda: api.patch("Node", name, {"spec": {"unschedulable": True}}))
            while pods := self._pods_on(name):
                for namespace, pod in pods:
                    self._evict(namespace, pod)
                if stage.over.wait(1):
                    return False
        stage.insist(lambda: api.delete("Node", name))
        time.sleep(random.uniform(0, 3))
        if self._hurried or random.random() < 0.5:
            for namespace, pod in self._pods_on(name):
                stage.insist(partial(api.delete, "Pod", pod, namespace, now=True))
        new = f"n{next(self._serial)}"
        stage.create(with_metadata(load.node(position, new), "labels", {WORLD_LABEL: stage.world.name}), None)
        if self._has_devices:
            stage.create(load.nics_of(new), None)
        self._positions[new] = position
        # Muster deletes no bare pod that has never run. Its owner does, if it is tied to a lost node.
        for stranded in stage.recorder.current(Pod):
            if stranded.minimum and stranded.refused and stranded.pin == name:
                stage.insist(partial(api.delete, "Pod", stranded.name, self._namespace))
        return True

    def _pods_on(self, node: str) -> list[tuple[str, str]]:
        query = {"fieldSelector": f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"}
        listed = self._stage.insist(lambda: self._api.request("GET", self._api.path("Pod"), params=query))
        return [(pod["metadata"]["namespace"], pod["metadata"]["name"]) for pod in listed.json()["items"]]

    def _evict(self, namespace: str, pod: str) -> None:
        path, body = self._api.path("Pod", pod, namespace, "eviction"), manifest("policy/v1", "Eviction", pod)
        with suppress(ApiError):  # the drain goes on until the node is empty
            self._stage.insist(lambda: self._api.request("POST", path, json=body))
