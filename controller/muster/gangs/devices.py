"""Which device claims Muster can plan, and the topology that a ComputeDomain implies."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from muster.api import keys
from muster.cache.snapshot import Snapshot
from muster.model.cluster import Cluster, Mask
from muster.model.devices import CLIQUE
from muster.model.dra import cel
from muster.model.dra.claims import DeviceClaims, Request, requests_in
from muster.model.dra.inventory import Inventory
from muster.model.dra.shapes import missing_for
from muster.model.errors import InputError
from muster.model.frozen import Labels
from muster.model.gang import Gang, PodSet, TopologyRequest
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
    """The pods of each ComputeDomain in one NVLink clique, unless they have their own wish for that level.

    It is only preferred where no clique could hold them.
    """
    if not cluster.devices.layouts:
        return gang
    members = defaultdict(list)
    for pod_set in (pod_set for pod_set in gang.pod_sets if pod_set.shapes):
        for source, claim in zip(
            pod_set.shapes[0].claim_sources, pod_set.shapes[0].device_claims, strict=False
        ):
            if _is_for_a_channel((claim,), cluster.devices):
                members[source].append(pod_set)
    requests = []
    for pod_sets in (own for own in members.values() if not _names_cliques(gang, own)):
        cliques, empty = columns.label(cluster, CLIQUE).codes, cluster.emptied()
        rooms = np.array([_could_host(empty, pod_set.shapes[0]) for pod_set in pod_sets])
        rooms &= cliques != columns.MISSING
        held = np.array([np.bincount(cliques + 1, nodes) for nodes in (*rooms, rooms.any(axis=0))])
        pods = [len(pod_set.shapes) for pod_set in pod_sets]
        if rooms.any():
            fits = (np.array([*pods, sum(pods)]) <= held.T).all(axis=1).any()
            is_required = bool(fits) and not _keeps_pods_apart(cluster, pod_sets)
            names = tuple(pod_set.name for pod_set in pod_sets)
            requests.append(TopologyRequest(names, CLIQUE, is_required, is_implied=True))
    return replace(gang, topology_requests=(*gang.topology_requests, *requests))


def _names_cliques(gang: Gang, pod_sets: Sequence[PodSet]) -> bool:
    """To require one for some of the roles says nothing against one for all."""
    names, rules = (
        {pod_set.name for pod_set in pod_sets},
        (r for r in gang.topology_requests if r.level == CLIQUE),
    )
    own = [rule for rule in rules if not names.isdisjoint(rule.pod_sets)]
    is_sliced = any(layer.level == CLIQUE for pod_set in pod_sets for layer in pod_set.slices)
    covered = {name for rule in own for name in rule.pod_sets}
    return is_sliced or names <= covered or not all(rule.required for rule in own)


def _could_host(empty: Cluster, shape: PodShape) -> Mask:
    """A node that is down or cordoned counts, since it will be back."""
    is_away = ~columns.flags(empty, "usable", lambda node: node.usable)
    for rule in shape.own_rules:
        is_away = is_away & columns.matching_rule(empty, rule)
    found: Mask = is_away | (room(empty, replace(shape, obstacle=""), 1) > 0)
    return found


def _keeps_pods_apart(cluster: Cluster, pod_sets: Sequence[PodSet]) -> bool:
    """Whether their own rules send them to several domains that are wider than a node."""
    shapes = list(dict.fromkeys(shape for pod_set in pod_sets for shape in pod_set.shapes))
    rules = [(term.key, term.query) for shape in shapes for term in shape.anti_affinity]
    rules += [(rule.key, rule.query) for shape in shapes for rule in shape.spread if rule.hard]
    return any(
        key != keys.HOSTNAME and cluster.node_pods.selects(query, shape)
        for key, query in rules
        for shape in shapes
    )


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
