"""All that is known of the cluster's devices and claims. `cache.devices` keeps it up to date."""

from collections import Counter
from collections.abc import Collection, Container, Hashable
from copy import copy

from muster.model.dra.claims import (
    Amounts,
    DeviceClaim,
    DeviceClaims,
    Key,
    PoolKey,
    ResourceClaim,
    requests_in,
)
from muster.model.dra.classes import DeviceClasses
from muster.model.dra.layout import Layout
from muster.model.dra.node_devices import Demand, NodeDevices, demand_for
from muster.model.dra.pools import Pool
from muster.model.memos import Memos
from muster.model.node_pods import NodePod, NodePods
from muster.model.shape import PodShape
from muster.model.tables import copy_tables, put_in

KINDS = ("ResourceSlice", "DeviceClass", "DeviceTaintRule", "ResourceClaim", "ResourceClaimTemplate")

_MOST_MEMOS = 256


class Inventory:
    """A value in one of its tables is never changed, so that copies can share it."""

    def __init__(self) -> None:
        self.pools: dict[PoolKey, Pool] = {}
        self.templates: dict[Key, DeviceClaim] = {}
        self.claims: dict[Key, ResourceClaim] = {}
        self.by_pool: dict[PoolKey, tuple[Key, ...]] = {}
        """The claims that hold devices of each pool."""
        self.by_pod: dict[Key, tuple[Key, ...]] = {}
        """The allocated claims that are reserved for each pod."""
        self.shares: Counter[Amounts] = Counter()
        """How many of each size the claims hold."""
        self.layouts: dict[str, Layout] = {}
        """By node. It is empty while there is no class."""
        self._empty: dict[str, NodeDevices] = {}  # the same nodes without any claim or pod
        self.nodes: dict[str, NodeDevices] = {}
        """What `on` has found. A change takes its node out."""
        self._gone: frozenset[Key] | None = frozenset()  # the pods that count as ended; None for all
        self.set_classes(DeviceClasses({}))

    def set_classes(self, classes: DeviceClasses) -> None:
        self.classes, bare = classes, Layout((), classes, {})
        self._nothing = NodeDevices(bare, bare.left_by(()))
        self.forget_memos()

    def set_layout(self, node: str, layout: Layout | None) -> None:
        put_in(self.layouts, node, layout)
        put_in(self._empty, node, NodeDevices(layout, layout.left_by(())) if layout else None)
        self.nodes.pop(node, None)
        self.forget_memos()

    def forget_memos(self) -> None:
        self.memos = Memos(_MOST_MEMOS)
        """For values that depend on slices and classes alone."""

    def snapshot(self, node_pods: NodePods) -> "Inventory":
        """A copy that changes apart from this one. What both will need of each node is found first."""
        for name in self.layouts.keys() - self.nodes.keys():
            self.on(name, node_pods)
        return copy_tables(self)

    def without(self, gone: Collection[NodePod] | None, *, only: str = "") -> "Inventory":
        """A view in which these pods have ended, or with None every pod. It may be for `only` one node."""
        if not self.layouts:
            return self
        view = copy(self)
        if gone is None or self._gone is None:
            view._gone, view.nodes = None, self._empty.copy()
        else:
            view._gone = self._gone | {(pod.shape.namespace, pod.pod) for pod in gone if pod.pod}
            view.nodes = {} if only else self.nodes.copy()
            for pod in gone:
                view.nodes.pop(pod.node, None)
        return view

    @property
    def has_fractions(self) -> bool:
        """Whether any device can be taken in part."""
        return self.memos.get("fractions", lambda: any(one.hardware.wholes for one in self.layouts.values()))

    @property
    def nodes_with_unusable_pools(self) -> set[str]:
        """Such a pool lacks a slice or is invalid."""
        nodes = (node for pool in self.pools.values() if not pool.is_usable for node in pool.nodes)
        return self.memos.get("unusable", lambda: set(nodes))

    def demand_of(self, shape: PodShape) -> Demand | None:
        """None if the pod takes no device through DRA."""
        claims = self.claims_of(shape) if self.classes.by_name else ()
        return demand_for(claims, self.classes) if claims else None

    def claims_of(self, shape: PodShape) -> DeviceClaims:
        """With the one for its extended resources: what it requests beyond the count of its claims."""
        extended = {
            name: shape.requests[name] - shape.counted_devices.get(name, 0)
            for name in shape.requests
            if name in self.classes.by_resource
        }
        return shape.device_claims + self.classes.claim_for(extended) if extended else shape.device_claims

    def on(self, name: str, node_pods: NodePods, but: Container[Hashable] = ()) -> NodeDevices:
        if (layout := self.layouts.get(name)) is None:
            return self._nothing
        if (found := self.nodes.get(name)) is None:
            claims = [self.claims[key] for key in self.claims_on(layout)]
            devices = [device for claim in claims for device in claim.devices]
            free = layout.left_by(devices, filter(None, (claim.spec.shared_as for claim in claims)))
            coming = (
                (demand_for(own, self.classes), (pod.shape.namespace, pod.workload) if pod.pod else None)
                for pod in node_pods.on(name)
                if pod.key not in but and (own := self._unallocated(pod, layout))
            )
            found = self.nodes[name] = NodeDevices(layout, free, coming)
        return found

    def claims_on(self, layout: Layout) -> list[Key]:
        """Those that hold devices in the node's pools."""
        if self._gone is None:
            return []
        keys = dict.fromkeys(key for pool in layout.pools for key in self.by_pool.get(pool, ()))
        return [key for key in keys if not (self._gone and self._is_given_up(key, self._gone))]

    def _is_given_up(self, key: Key, gone: frozenset[Key]) -> bool:
        pods = self.claims[key].pods
        return bool(pods) and all((key[0], name) in gone for name in pods)

    def _unallocated(self, pod: NodePod, layout: Layout) -> DeviceClaims:
        """The pod's claims that show no devices yet. The watches of pods and claims are not in step."""
        shape = pod.shape
        claims, held = self.claims_of(shape), self.by_pod.get((shape.namespace, pod.pod), ())
        if not (claims and held) or self._gone is None:
            return claims
        extended = requests_in(claims[len(shape.device_claims) :])
        amounts = {request.extended_resource: request.number for request in extended}
        is_backed = any(name in layout.members and name not in layout.hardware.plugins for name in amounts)
        if len(held) < len(shape.claim_sources) + is_backed:
            return tuple((Counter(claims) - Counter(self.claims[key].spec for key in held)).elements())
        return self.classes.claim_for({name: amounts.get(name, 0) for name in layout.hardware.plugins})
