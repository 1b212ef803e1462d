"""An autoscaler: it adds nodes for ProvisioningRequests and unschedulable pods, and removes idle ones.

Requests are answered as by Cluster Autoscaler's class best-effort-atomic-scale-up.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from muster.api import keys
from muster.model.fields import Json
from muster.standins.apiserver import ApiServer, Change
from muster.standins.clock import WorkQueue
from muster.standins.objects import Key, conditions_with, is_true, merged, status_of
from muster.standins.scheduler import NodeInfo, PodInfo, Scheduler, is_unschedulable

_REQUEST = "ProvisioningRequest"
_RETRY_SECONDS, _BOOKED_SECONDS = 60.0, 600.0

_Room = list[tuple[NodeInfo, Counter[str]]]
"""Nodes, and what is used of each."""


@dataclass(frozen=True, slots=True)
class NodeGroup:
    template: Json
    """A Node. Those made from it get its name and a number."""
    max_nodes: int
    idle_seconds: float = math.inf
    """A node is removed once it has had no pod for this long."""


class Autoscaler:
    def __init__(self, api: ApiServer, scheduler: Scheduler, groups: Sequence[NodeGroup]) -> None:
        self._api, self._scheduler, self._groups = api, scheduler, groups
        self._group_of: dict[str, NodeGroup] = {}
        """The nodes that it has added, or is adding."""
        self._coming: dict[str, Json] = {}
        self._used_at: dict[str, float] = {}
        self._pending: dict[Key, Json] = {}
        self._booked: dict[Key, tuple[float, list[PodInfo]]] = {}
        """For each request that is provisioned, until when room is kept for which pods."""
        self._numbers = count(1)
        self._scans: WorkQueue[None] = WorkQueue(api.clock, "autoscaler", self._scan)
        self._requests = WorkQueue(api.clock, "autoscaler", self._provision)
        self._idle = WorkQueue(api.clock, "autoscaler", self._scale_down)
        api.watch("Pod", self._on_pod)
        api.watch("Node", self._on_node)
        api.watch(_REQUEST, lambda change: self._requests.add(change.key))

    def _on_pod(self, change: Change) -> None:
        pod = change.new
        self._pending.pop(change.key, None)
        if pod and is_unschedulable(pod) and "nominatedNodeName" not in status_of(pod):
            self._pending[change.key] = pod
            self._scans.add(None)
        if change.old and (node := change.old["spec"].get("nodeName")) in self._group_of:
            self._note_use(node)

    def _on_node(self, change: Change) -> None:
        if change.new is None and change.key[1] in self._group_of:
            del self._group_of[change.key[1]]
            self._scans.add(None)

    def _scan(self, _: None) -> None:
        room = [(NodeInfo.of(node), Counter[str]()) for node in self._coming.values()]
        for pod in self._pending.values():
            if new := self._nodes_for([PodInfo(pod)], room, self._groups):
                self._add(new)

    def _provision(self, key: Key) -> None:
        """Answers a request: with one group's nodes for all of its pods that have no room, or with none."""
        request, now = self._api.get(_REQUEST, key), self._api.clock.now
        if request is None:
            self._booked.pop(key, None)
        elif key in self._booked and now >= self._booked[key][0]:
            del self._booked[key]
            self._answer(key, request, BookingExpired=(True, "CapacityReservationTimeExpired"))
        elif not is_true(request, "Provisioned"):
            pods = self._pods_of(request)
            choices = (self._nodes_for(pods, self._unbooked(), [group]) for group in self._groups if pods)
            if (new := next((nodes for nodes in choices if nodes is not None), None)) is not None:
                self._add(new)
                self._booked[key] = now + _BOOKED_SECONDS, pods
                self._answer(key, request, Provisioned=(True, "CapacityIsProvisioned"))
            elif pods:
                self._answer(key, request, Provisioned=(False, "CapacityIsNotFound"))
            self._requests.add_at(now + (_RETRY_SECONDS if new is None else _BOOKED_SECONDS), key)

    def _answer(self, key: Key, request: Json, **conditions: tuple[bool, str]) -> None:
        status = {"conditions": conditions_with(request, self._api.clock.now, **conditions)}
        self._api.patch(_REQUEST, key, {"status": status})

    def _pods_of(self, request: Json) -> list[PodInfo]:
        """Empty while a template is missing."""
        pods, namespace = [], request["metadata"]["namespace"]
        for pod_set in request["spec"]["podSets"]:
            template = self._api.get("PodTemplate", (namespace, pod_set["podTemplateRef"]["name"]))
            if template is None:
                return []
            pods += [PodInfo(template["template"])] * pod_set["count"]
        return pods

    def _unbooked(self) -> _Room:
        """The nodes that are there or on their way, with the pods of provisioned requests on them."""
        room = [(node, self._scheduler.used[name].copy()) for name, node in self._scheduler.nodes.items()]
        room += [(NodeInfo.of(node), Counter[str]()) for node in self._coming.values()]
        for _, pods in self._booked.values():
            for pod in pods:
                self._nodes_for([pod], room, ())
        return room

    def _nodes_for(
        self, pods: Sequence[PodInfo], room: _Room, groups: Sequence[NodeGroup]
    ) -> dict[str, NodeGroup] | None:
        """Packs the pods into `room` and new nodes, and gives the new ones. None if some pod is left."""
        new: dict[str, NodeGroup] = {}
        for pod in pods:
            used = next((used for node, used in room if pod.fits(node, used)), None)
            if used is None:
                if (group := _group_for(pod, groups, [*self._group_of.values(), *new.values()])) is None:
                    return None
                name = f"{group.template['metadata']['name']}-{next(self._numbers)}"
                new[name], used = group, Counter()
                room.append((NodeInfo.of(_node_of(group, name)), used))
            used.update(pod.requests)
        return new

    def _add(self, new: dict[str, NodeGroup]) -> None:
        for name, group in new.items():
            self._group_of[name], self._coming[name] = group, _node_of(group, name)
            self._api.clock.after(self._api.clock.delays("new node"), partial(self._join, name))

    def _join(self, name: str) -> None:
        self._api.create(self._coming.pop(name))
        self._note_use(name)

    def _note_use(self, name: str) -> None:
        self._used_at[name] = self._api.clock.now
        self._idle.add_at(self._used_at[name] + self._group_of[name].idle_seconds, name)

    def _scale_down(self, name: str) -> None:
        group = self._group_of.get(name)
        is_empty = not self._scheduler.used[name]["pods"]
        if group and is_empty and self._api.clock.now >= self._used_at[name] + group.idle_seconds:
            if any(node.name == name and used["pods"] for node, used in self._unbooked()):
                self._idle.add_at(self._api.clock.now + _RETRY_SECONDS, name)
            else:
                self._api.delete("Node", ("", name))


def _group_for(pod: PodInfo, groups: Sequence[NodeGroup], members: list[NodeGroup]) -> NodeGroup | None:
    growing = (group for group in groups if members.count(group) < group.max_nodes)
    return next((group for group in growing if pod.fits(NodeInfo.of(group.template), {})), None)


def _node_of(group: NodeGroup, name: str) -> Json:
    node: Json = merged(group.template, {"metadata": {"name": name, "labels": {keys.HOSTNAME: name}}})
    return node
