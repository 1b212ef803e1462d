"""Which device claims Muster can plan, and the topology that a ComputeDomain implies."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from muster.cache.snapshot import Snapshot
from muster.model.cluster import Cluster
from muster.model.devices import CLIQUE
from muster.model.dra import cel
from muster.model.dra.claims import DeviceClaims, Request, requests_in
from muster.model.dra.inventory import Inventory
from muster.model.dra.shapes import missing_for
from muster.model.errors import InputError
from muster.model.frozen import Labels
from muster.model.gang import Gang, TopologyRequest
from muster.model.shape import PodShape
from muster.model.workload import Workload, WorkloadPodSet
from muster.solver.problem import columns
from muster.solver.problem.filters import room

_COMPUTE_DOMAIN_DRIVER = "compute-domain.nvidia.com"
_MOST_CONSUMERS = 256  # of one ResourceClaim


def why_unmodelled(workload: Workload, snapshot: Snapshot) -> str:
    """What keeps Muster from planning its devices. Empty if nothing. A syntax error is an InputError."""
    devices = snapshot.cluster.devices
    for pod_set in workload.pod_sets:
        if devices.classes.by_name or pod_set.template["spec"].each("resourceClaims"):
            shape = snapshot.shape_to_be(pod_set.template, workload.namespace, Labels(), claims_exist=False)
            if reason := next(_obstacles(pod_set, shape, devices), ""):
                return f"podSet {pod_set.name} has DRA resource claims, and {reason}"
    return ""


def within_cliques(gang: Gang, cluster: Cluster) -> Gang:
    """The pods of each ComputeDomain in one NVLink clique, unless the gang has its own wish for that level.

    It is only preferred where no clique could hold them.
    """
    levels = [rule.level for rule in gang.topology_requests]
    levels += [layer.level for pod_set in gang.pod_sets for layer in pod_set.slices]
    if CLIQUE in levels or not cluster.devices.layouts:
        return gang
    members = defaultdict(list)
    for pod_set in (pod_set for pod_set in gang.pod_sets if pod_set.shapes):
        for source, claim in zip(
            pod_set.shapes[0].claim_sources, pod_set.shapes[0].device_claims, strict=False
        ):
            if _is_for_a_channel((claim,), cluster.devices):
                members[source].append(pod_set)
    requests = []
    for pod_sets in members.values():
        cliques, empty = columns.label(cluster, CLIQUE).codes, cluster.emptied()
        shapes = [replace(pod_set.shapes[0], obstacle="") for pod_set in pod_sets]
        rooms = np.array([room(empty, shape, 1) for shape in shapes]) * (cliques != columns.MISSING)
        held = np.array([np.bincount(cliques + 1, nodes) for nodes in (*rooms, rooms.any(axis=0))])
        pods = [len(pod_set.shapes) for pod_set in pod_sets]
        wanted = np.array([*pods, sum(pods)])
        if rooms.any():
            fits = (wanted <= held.T).all(axis=1).any()
            requests.append(TopologyRequest(tuple(pod_set.name for pod_set in pod_sets), CLIQUE, bool(fits)))
    return replace(gang, topology_requests=(*gang.topology_requests, *requests))


def _obstacles(pod_set: WorkloadPodSet, shape: PodShape, devices: Inventory) -> Iterator[str]:
    if missing := missing_for(shape, devices):
        yield f"Muster does not see its {missing}"
    claims = devices.claims_of(shape)
    if pod_set.count > _MOST_CONSUMERS and any(claim.shared_as for claim in claims):
        yield f"more than {_MOST_CONSUMERS} pods share one"
    for request in requests_in(claims):
        for selector in map(cel.selector_of, devices.classes.selectors(request)):
            if selector.fault:
                raise InputError(f"podSet {pod_set.name}, device request {request.name}: {selector.fault}")
            if problem := selector.unsupported or selector.exhausted:
                yield f"in Muster {problem}"
        if pool := _pool_beyond_one_node(request, devices):
            yield f"it could get a device of pool {pool}, which nodes share or which has list attributes"


def _pool_beyond_one_node(request: Request, devices: Inventory) -> str:
    selectors = devices.classes.selectors(request)

    def find() -> str:
        for key, pool in devices.pools.items():
            for one in () if pool.is_local else pool.current:
                with suppress(cel.SelectorError):
                    if not cel.matching(selectors, one, (1 << len(one.names)) - 1):
                        continue
                return "/".join(key)
        return ""

    return devices.memos.get(selectors, find)


def _is_for_a_channel(claims: DeviceClaims, devices: Inventory) -> bool:
    def channel_classes() -> frozenset[str]:
        """The counted resources whose devices are all of that driver."""
        drivers = defaultdict(set)
        for layout in devices.layouts.values():
            channels = layout.of_driver(_COMPUTE_DOMAIN_DRIVER)
            for name, bits in layout.members.items():
                drivers[name].add(not bits & ~channels)
        return frozenset(name for name, found in drivers.items() if all(found))

    names = devices.memos.get(_COMPUTE_DOMAIN_DRIVER, channel_classes)
    return any(devices.classes.resources[request.device_class] in names for request in requests_in(claims))
