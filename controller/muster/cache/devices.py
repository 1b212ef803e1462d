"""Takes in the objects of DRA, and keeps the counts of devices on nodes and bound pods in step with them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import TypeVar

from muster.api import keys
from muster.model.cluster import Cluster
from muster.model.devices import gpus_under_one_root
from muster.model.dra.claims import Key, PoolKey, ResourceClaim, read_device_claim, read_resource_claim
from muster.model.dra.classes import DeviceClasses
from muster.model.dra.layout import Layout
from muster.model.dra.pools import Pool
from muster.model.dra.shapes import missing_for, with_claims
from muster.model.dra.slices import ResourceSlice, TaintRule, read_device_class, read_slice, read_taint_rule
from muster.model.fields import Fields
from muster.model.frozen import FrozenMap
from muster.model.node import Node
from muster.model.node_pods import NodePod
from muster.model.tables import put_in

K = TypeVar("K")


class DeviceCache:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._devices = cluster, cluster.devices
        self._pool_of_slice: dict[str, PoolKey] = {}
        self._pools_on: dict[str, set[PoolKey]] = defaultdict(set)
        self._rules: dict[str, TaintRule] = {}
        self._counts: dict[str, dict[str, int]] = {}  # by node, what has been added to its allocatable
        self._unresolved: set[Hashable] = set()  # bound pods that name a template which is not known

    def put(self, kind: str, key: Key, obj: Fields | None) -> bool:
        """Take in an object, or with None forget it. False if that changes nothing."""
        match kind:
            case "ResourceSlice":
                return self._put_slice(key[1], read_slice(obj) if obj else None)
            case "ResourceClaim" if key[0] == keys.PLACEHOLDER_NAMESPACE:  # a booking stands for such a pod
                return False
            case "ResourceClaim":
                return self._put_claim(key, read_resource_claim(key, obj) if obj else None)
            case "ResourceClaimTemplate":
                template = read_device_claim(obj["spec"]["spec"]) if obj else None
                if has_changed := put_in(self._devices.templates, key, template):
                    self._recount(filter(None, map(self._cluster.node_pods.get, list(self._unresolved))))
                return has_changed
            case "DeviceClass":
                classes = dict(self._devices.classes.by_name)
                if has_changed := put_in(classes, key[1], read_device_class(obj) if obj else None):
                    self._devices.set_classes(DeviceClasses(classes))
            case _:
                has_changed = put_in(self._rules, key[1], read_taint_rule(obj) if obj else None)
        if has_changed:
            self._lay_out(list(self._pools_on))
        return has_changed

    def set_node(self, node: Node) -> None:
        """As the Node object has it."""
        if node.name not in self._pools_on:
            self._cluster.set_node(node)
            return
        known = self._cluster.node(node.name)
        if known and Counter(self._as_reported(known).allocatable) == Counter(node.allocatable):
            self._cluster.set_node(replace(node, allocatable=known.allocatable))
        else:
            self._lay_out_one(node.name, node)

    def counted(self, pod: NodePod) -> NodePod:
        """A bound or nominated pod, with its devices among its requests."""
        if not (pod.shape.claim_sources or pod.node in self._devices.layouts or pod.shape.counted_devices):
            return pod
        held, shape = self._devices.by_pod.get((pod.shape.namespace, pod.pod)), pod.shape
        self._unresolved.discard(pod.key)
        if not held and missing_for(shape, self._devices):
            self._unresolved.add(pod.key)
        shape = with_claims(shape, self._devices, self._held_by(pod, held) if held else None)
        return pod if shape is pod.shape else replace(pod, shape=shape)

    def release(self, key: Hashable, pod: Key) -> bool:
        """The pod has ended. False if it held no claim."""
        self._unresolved.discard(key)
        held = self._devices.by_pod.get(pod, ())
        for name in held:
            claim = self._devices.claims[name]
            departed = claim.departed | {uid for consumer, uid in claim.consumers if consumer == pod[1]}
            self._put_claim(name, replace(claim, departed=departed))
        return bool(held)

    def _put_slice(self, name: str, new: ResourceSlice | None) -> bool:
        pools, before = self._devices.pools, self._pool_of_slice.get(name)
        if (pools[before].slices[name] if before else None) == new:
            return False
        put_in(self._pool_of_slice, name, new.pool if new else None)
        nodes: set[str] = set()
        for key in {key for key in (before, new and new.pool) if key}:
            old = pools.get(key)
            slices = dict(old.slices) if old else {}
            put_in(slices, name, new if new and new.pool == key else None)
            put_in(pools, key, pool := Pool.of(slices) if slices else None)
            for node in old.nodes if old else ():
                self._pools_on[node].discard(key)
            for node in pool.nodes if pool else ():
                self._pools_on[node].add(key)
            nodes.update(*(one.nodes for one in (old, pool) if one))
        self._devices.forget_memos()
        self._lay_out(sorted(nodes))
        return True

    def _put_claim(self, key: Key, new: ResourceClaim | None) -> bool:
        devices, old = self._devices, self._devices.claims.get(key)
        if old and new and old.departed:
            new = replace(new, departed=(old.departed | new.departed) & {uid for _, uid in new.consumers})
        if not put_in(devices.claims, key, new):
            return False
        pools, pods, is_shared = set[PoolKey](), set[str](), False
        for claim, is_present in ((old, False), (new, True)):
            if claim and claim.holds_devices:
                for pool in {device.pool for device in claim.devices}:
                    _index(devices.by_pool, pool, key, is_present)
                    pools.add(pool)
                for pod in claim.pods:
                    _index(devices.by_pod, (key[0], pod), key, is_present)
                    pods.add(pod)
                for share in (device.share for device in claim.devices if device.share is not None):
                    put_in(devices.shares, share, devices.shares[share] + (1 if is_present else -1) or None)
                    is_shared = True
        for node in {node for pool in pools if pool in devices.pools for node in devices.pools[pool].nodes}:
            devices.nodes.pop(node, None)
            self._recount(pod for pod in self._cluster.node_pods.on(node) if is_shared or pod.pod in pods)
        return bool(pools or pods) or any(claim and claim.spec.shared_as for claim in (old, new))

    def _lay_out(self, names: Iterable[str]) -> None:
        for name in names:
            node = self._cluster.node(name)
            self._lay_out_one(name, self._as_reported(node) if node else None)

    def _lay_out_one(self, name: str, node: Node | None) -> None:
        devices, cluster = self._devices, self._cluster
        pools = [devices.pools[key] for key in sorted(self._pools_on[name])]
        if not pools:
            del self._pools_on[name]
        usable = [pool for pool in pools if pool.is_usable and pool.is_local]
        slices = [one for pool in usable for one in pool.slices_on(name, self._rules.values())]
        cluster.set_gpus_per_root(name, gpus_under_one_root(one.devices for one in slices))
        layout = None
        if node and slices and devices.classes.by_name:
            is_settled = all(pool.is_usable for pool in pools)
            layout = Layout(slices, devices.classes, node.allocatable, is_settled=is_settled)
        devices.set_layout(name, layout)
        put_in(self._counts, name, counts := layout.counts if layout else None)
        if node:
            more = {key: node.allocatable.get(key, 0) + count for key, count in (counts or {}).items()}
            cluster.set_node(replace(node, allocatable=FrozenMap(node.allocatable | more)) if more else node)
        self._recount(cluster.node_pods.on(name))

    def _as_reported(self, node: Node) -> Node:
        if not (counts := self._counts.get(node.name)):
            return node
        own = {key: amount - counts.get(key, 0) for key, amount in node.allocatable.items()}
        return replace(
            node, allocatable=FrozenMap({key: n for key, n in own.items() if n or key not in counts})
        )

    def _recount(self, pods: Iterable[NodePod]) -> None:
        for pod in [pod for pod in pods if pod.key == ("Pod", pod.shape.namespace, pod.pod)]:
            if (counted := self.counted(pod)) is not pod:
                self._cluster.add(counted)

    def _held_by(self, pod: NodePod, held: Iterable[Key]) -> Counter[str]:
        """By resource. A device that several pods have counts for the first of them."""
        claims, layout = self._devices.claims, self._devices.layouts.get(pod.node)
        if layout is None:
            return Counter()
        bits = 0
        for key in (key for key in held if claims[key].pods[0] == pod.pod):
            for device in claims[key].devices:
                rivals = (other for other in self._devices.by_pool[device.pool] if other < key)
                if device.share is None or not any(
                    one[:2] == device[:2] for other in rivals for one in claims[other].devices
                ):
                    bits |= layout.bit_of(device)
        whole = sum(
            bit for bit, device in layout.hardware.devices.items() if bit & bits and device.shares == 1
        )
        return Counter({name: (whole & members).bit_count() for name, members in layout.members.items()})


def _index(table: dict[K, tuple[Key, ...]], key: K, claim: Key, is_present: bool) -> None:
    others = tuple(other for other in table.get(key, ()) if other != claim)
    put_in(table, key, (*others, claim) if is_present else others or None)
