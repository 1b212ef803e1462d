"""Describes a role that has too little room even by itself: which nodes are ruled out, and by what."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice

import numpy as np

from muster.model.cluster import Cluster, Floats, Ints, Mask
from muster.model.gang import MOST_PODS, Gang
from muster.model.quantity import format_amount
from muster.model.resources import PODS
from muster.model.selectors import NodeTerm, Selector
from muster.model.shape import PodShape
from muster.model.taints import untolerated
from muster.solver.problem import columns, filters
from muster.solver.problem.device_rules import device_faults, device_room
from muster.solver.problem.volume_room import VolumeRoom

DEVICES = "the free devices that suit its claims"
_MOST_FAULTS = 3


@dataclass(frozen=True, slots=True)
class Need:
    """The pods of one podSet that share a shape."""

    name: str
    shape: PodShape
    pods: int
    room: Ints  # by row
    suitable: Mask  # the nodes that would take such a pod if they were empty
    whole_nodes: str  # the resource of which one pod takes all that any suitable node has, or ""
    limits: dict[str, Ints]  # of volumes and devices, by name: the pods that each allows by row
    shared_limits: list[tuple[str, Ints, Ints]]  # those that nodes share: each row's pool, and pods by pool

    @property
    def total(self) -> int:
        return int(self.held(np.zeros_like(self.room)).sum())

    def held(self, domains: Ints) -> Floats:
        """The pods that each domain has room for."""
        within = (self.within(domains, pools, most) for _, pools, most in self.shared_limits)
        return np.min([np.bincount(domains, self.room), *within], axis=0)

    def within(self, domains: Ints, pools: Ints, most: Ints) -> Floats:
        """The same under one shared limit."""
        cells, inverse = np.unique(domains * len(most) + pools, return_inverse=True)
        pods = np.minimum(np.bincount(inverse, self.room), most[cells % len(most)])
        return np.bincount(cells // len(most), pods).astype(float)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def needs_of(cluster: Cluster, gang: Gang) -> list[Need]:
    shapes = {id(shape): shape for _, shape in gang.open_slots()}
    needs, volumes = [], VolumeRoom(cluster, [gang.key])
    for (name, key), pods in Counter((slot[0], id(shape)) for slot, shape in gang.open_slots()).items():
        shape = shapes[key]
        suitable = np.logical_and.reduce([passing for _, passing in filters.node_filters(cluster, shape)])
        largest = {
            resource: int(cluster.allocatable(resource)[suitable].max(initial=0))
            for resource in shape.requests
        }
        whole = [resource for resource, amount in shape.requests.items() if amount == largest[resource]]
        room, limits = filters.room(cluster, shape, pods, volumes), volumes.limits(shape)
        shared = list(volumes.shared_limits(shape))
        if demand := cluster.devices.demand_of(shape):
            among = suitable & np.all(
                [filters.resource_room(cluster, *asked) > 0 for asked in shape.requests.items()], axis=0
            )
            limits[DEVICES] = np.where(among, device_room(cluster, demand, among, certain=False), MOST_PODS)
        if shared or any((allowed[suitable] == 0).any() for allowed in limits.values()):
            whole = []  # a node can be free and yet have no room
        needs.append(Need(name, shape, pods, room, suitable, max(whole, key=len, default=""), limits, shared))
    return needs


def describe(cluster: Cluster, need: Need) -> str:
    if obstacle := filters.obstacle(cluster, need.shape):
        return f"cannot start: {obstacle}"
    room, requests = need.total, need.shape.requests
    if need.whole_nodes:
        free = (
            f"only {counted(room, 'whole node')} {'is' if room == 1 else 'are'} free"
            if room
            else "none is free"
        )
        each = _amount(need.whole_nodes, requests[need.whole_nodes])
        headline = f"needs {counted(need.pods, 'whole node')} ({each} a pod), but {free}"
    else:
        each = (
            ", ".join(_amount(name, amount) for name, amount in requests.items() if name != PODS)
            or "no requests"
        )
        headline = f"needs {counted(need.pods, 'pod')} ({each} a pod), but there is room for {room}"
    return "; ".join([headline, *_ruled_out(cluster, need)])


def _amount(resource: str, amount: int) -> str:
    return f"{format_amount(resource, amount)} {resource}"


def _ruled_out(cluster: Cluster, need: Need) -> list[str]:
    """Each node of its flavor that takes no pod, counted under the first rule that it fails."""
    labels = need.shape.flavor_labels
    own = columns.flags(cluster, "exists", lambda _: True)
    if labels and not (own := own & columns.matching_term(cluster, NodeTerm(Selector.of(labels)))).any():
        return [f"no node has its flavor's labels ({', '.join(map('='.join, labels.items()))})"]
    left, found = own & (need.room == 0), []

    def blame(failing: Mask, text: str) -> None:
        found.append(f"{np.count_nonzero(failing)} of {counted(int(own.sum()), 'node')} {text}")
        left[failing] = False

    for text, passing in filters.node_filters(cluster, need.shape):
        if (failing := left & ~passing).any():
            if text == filters.TAINTED:
                taint = untolerated(cluster.at(int(np.argmax(failing))).taints, need.shape.tolerations)[0]
                text += f" ({taint})"
            blame(failing, text)
    if demand := cluster.devices.demand_of(need.shape):
        for fault, failing in islice(device_faults(cluster, demand, left).items(), _MOST_FAULTS):
            blame(failing, fault)
    shorts = {
        name: filters.resource_room(cluster, name, amount) == 0
        for name, amount in need.shape.requests.items()
    }
    for resource in sorted(shorts, key=lambda name: -np.count_nonzero(shorts[name] & left)):
        if (failing := left & shorts[resource]).any():
            blame(failing, _lack(cluster, need, resource, failing))
    for limit, allowed in need.limits.items():
        if (failing := left & (allowed == 0)).any():
            blame(failing, f"have no room for it within {limit}")
    if left.any():
        blame(left.copy(), "cannot align it to their NUMA zones")
    if need.total < need.room.sum():
        anywhere = np.zeros_like(need.room)
        limit = min(need.shared_limits, key=lambda shared: need.within(anywhere, *shared[1:]).sum())[0]
        found.append(f"the nodes with room share {limit}")
    elif need.room.any() and not need.whole_nodes:
        limit = _binding_resource(cluster, need)
        found.append(
            f"the scarcest resource on the nodes with room is {'pod slots' if limit == PODS else limit}"
        )
    return found


def _binding_resource(cluster: Cluster, need: Need) -> str:
    """The one that is used up on the most of the nodes that have room."""
    used = need.room > 0
    fits = {name: filters.resource_room(cluster, name, n)[used] for name, n in need.shape.requests.items()}
    fits |= {name: allowed[used].clip(max=MOST_PODS) for name, allowed in need.limits.items()}
    if cluster.numa and fits:
        is_lower = need.room[used] < np.min(list(fits.values()), axis=0)
        fits["room in one NUMA zone"] = np.where(is_lower, need.room[used], MOST_PODS)
    least = np.min(list(fits.values()), axis=0) if fits else 0
    return max(
        fits, key=lambda name: (np.count_nonzero(fits[name] == least), -fits[name].sum()), default=PODS
    )


def _lack(cluster: Cluster, need: Need, resource: str, failing: Mask) -> str:
    if resource == PODS:
        return "have no pod slot left"
    largest = int(cluster.allocatable(resource)[failing].max())
    if largest < need.shape.requests[resource]:
        return (
            f"are too small (the largest has {_amount(resource, largest)})"
            if largest
            else f"have no {resource}"
        )
    row = int(np.flatnonzero(failing)[np.argmax(cluster.free(resource)[failing])])
    most = format_amount(resource, max(int(cluster.free(resource)[row]), 0))
    return f"have too little {resource} free (the most is {most}, on {cluster.at(row).name})"
