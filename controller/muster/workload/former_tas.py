"""Workloads from before their flavors lost their Topology, for which Kueue's TAS no longer does anything."""

from collections import Counter
from collections.abc import Iterable

from muster.api import keys
from muster.cache import checks
from muster.cache.cache import Cache
from muster.cache.pins import node_with_hostname
from muster.cache.topology_assignments import asks_for_tas, without_requests
from muster.model.workload import Workload
from muster.workload import stopping
from muster.workload.decision import Decision
from muster.workload.reports import Cause


def take_over_requests(decision: Decision) -> bool:
    """Kueue gives no quota to a Workload that asks for TAS in a queue without it. True while it asks."""
    cache, info, workload = decision.state.cache, decision.info, decision.info.workload
    if decision.state.shadow or not any(map(asks_for_tas, workload.pod_sets)):
        return False
    queue = cache.queues.queues.get(info.queue)
    if queue is None or keys.MULTIKUEUE_CONTROLLER in map(cache.controller_of, queue.checks):
        return False
    is_checked = all(any(map(cache.is_ours, queue.checks_on([name]))) for name in queue.flavors)
    if not (is_checked and _lack_topology(cache, queue.flavors)):
        return False
    decision.writes.append(without_requests(workload))
    return True


def has_lost_node(decision: Decision) -> bool:
    """If a running Workload has, it is requeued. Kueue would go on pinning a pod to that node."""
    state, info = decision.state, decision.info
    if not (checks.is_admitted(info.workload) and (node := _lost_node(state.cache, info.workload))):
        return False
    reason = f"its assigned node {node} is lost, and Kueue replaces none on a flavor without a Topology"
    if why := stopping.objection(state, info):
        decision.update(warned=frozenset())
        stopping.say_stuck(decision, why, reason)
    else:
        decision.requeue(reason, cause=Cause.BROKEN_PLAN)
    return True


def _lack_topology(cache: Cache, names: Iterable[str]) -> bool:
    """Not while one of the flavors is missing, since it may come with a Topology."""
    flavors = [cache.catalog.get("ResourceFlavor", name) for name in names]
    return bool(flavors) and all(flavor and "topologyName" not in flavor["spec"] for flavor in flavors)


def _lost_node(cache: Cache, workload: Workload) -> str:
    """An assigned node that is gone or not ready, while its podSet lacks a pod. Empty if there is none."""
    for pod_set in workload.pod_sets:
        if not (pod_set.is_placed_by_kueue and _lack_topology(cache, pod_set.flavors)):
            continue
        alive = Counter(
            pod.node
            for pod in cache.cluster.node_pods.of_workload(*workload.key)
            if not (pod.booked or pod.terminating) and pod.shape.labels.get(keys.KUEUE_PODSET) == pod_set.name
        )
        domains = pod_set.assigned_domains() if alive.total() < pod_set.remaining_count else []
        for hostname in dict.fromkeys(domain.get(keys.HOSTNAME, "") for domain in domains):
            name = node_with_hostname(cache.cluster, hostname)
            if name and not alive[name] and not ((node := cache.cluster.node(name)) and node.ready):
                return name
    return ""
