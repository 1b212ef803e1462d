"""A group's topology: what Kueue's topology-aware scheduling needs and gives, and where extras may go."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from muster.api import keys
from muster.cache.pins import node_with_hostname
from muster.cache.writes import Write
from muster.gangs import required
from muster.gangs.build import our_check
from muster.model.fields import Fields, Json
from muster.model.wishes import KUEUE_SPELLING, read_topology_requests
from muster.model.workload import Workload, WorkloadPodSet
from muster.podgroups.pods import GroupPod
from muster.workload.state import ClusterState

_MODES = (keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY, keys.UNCONSTRAINED_TOPOLOGY)
_SIGNS_OF_TAS = tuple(KUEUE_SPELLING[key] for key in (*_MODES, *required.SLICE_KEYS))


def request_of(pods: Sequence[GroupPod], count: int) -> Json:
    """The `topologyRequest` of a podSet of `count` such pods, from their annotations in Kueue's spelling.

    Muster's spelling stays out of it: with a request, Kueue considers only flavors that have a topology.
    """
    notes = pods[0].root["metadata"]["annotations"] if pods else Fields(None)
    request: dict[str, Any] = {}
    if level := notes.text(KUEUE_SPELLING[keys.REQUIRED_TOPOLOGY]):
        request["required"] = level
    elif level := notes.text(KUEUE_SPELLING[keys.PREFERRED_TOPOLOGY]):
        request["preferred"] = level
    elif notes.text(KUEUE_SPELLING[keys.UNCONSTRAINED_TOPOLOGY]) == "true":
        request["unconstrained"] = True
    level, size = notes.text(KUEUE_SPELLING[keys.SLICE_TOPOLOGY]), notes.text(KUEUE_SPELLING[keys.SLICE_SIZE])
    if level and size.isdecimal() and len(size) < 10 and 0 < int(size) <= count:
        request |= {"podSetSliceRequiredTopology": level, "podSetSliceSize": int(size)}
    return request


def free_ranks(pod_set: WorkloadPodSet, started: Sequence[Fields]) -> list[int]:
    """All ranks, and first those that no started pod has.

    Under a topology assignment a pod has a rank of its domain: Kueue may reorder them as it replaces a node.
    """
    domains = pod_set.assigned_domains()
    if not domains:
        taken = {pod_set.rank_of(pod.raw) for pod in started}
        return sorted(range(pod_set.count), key=taken.__contains__)
    selectors = (pod["spec"].labels("nodeSelector") for pod in started)
    pods = Counter(tuple(map(selector.get, domains[0])) for selector in selectors)
    free, full = list[int](), list[int]()
    for rank, domain in enumerate(domains):
        values = tuple(domain.values())
        (full if pods[values] > 0 else free).append(rank)
        pods[values] -= 1
    return free + full


def updates_for(pod: Fields, pod_set: WorkloadPodSet, rank: int) -> Iterator[Fields]:
    """What a pod gets as it starts, in the form of podSetUpdates: the domains that were chosen for it."""
    yield Fields({"nodeSelector": pod_set.template["spec"].labels("nodeSelector")})
    for domain in pod_set.assigned_domains()[rank : rank + 1]:
        yield Fields({"nodeSelector": domain})
        # Kueue counts a pod with none of these as a stranger's, on top of the assignment.
        if not any(key in pod["metadata"]["annotations"] for key in _SIGNS_OF_TAS):
            yield Fields({"annotations": {KUEUE_SPELLING[keys.UNCONSTRAINED_TOPOLOGY]: "true"}})


def within_minimum(extra: Write, pod: GroupPod, minimum: Workload, state: ClusterState) -> Write:
    """The write that creates an extra's Workload, with a nodeSelector for the domains that bind its pod."""
    body = deepcopy(extra.body)
    spec = body["spec"]["podSets"][0]["template"]["spec"]
    if selector := required_domains(pod, minimum, state):
        spec["nodeSelector"] = {**Fields(spec).labels("nodeSelector"), **selector}
    return replace(extra, body=body)


def required_domains(pod: GroupPod, minimum: Workload, state: ClusterState) -> dict[str, str]:
    wishes = {pod_set.name: required.annotations_of(pod_set) for pod_set in minimum.pod_sets}
    with_its_own = wishes | {pod.role: pod.root["metadata"]["annotations"]}
    rules = [rule for notes in (wishes, with_its_own) for rule in read_topology_requests(notes, lambda _: "")]
    selector: dict[str, str] = {}
    for rule in (rule for rule in rules if rule.required and pod.role in rule.pod_sets):
        # Extras of a role that the minimum lacks have no other domain to agree on than the minimum's.
        if node := _node_of(minimum, rule.pod_sets, state) or _node_of(minimum, tuple(wishes), state):
            levels = state.cache.levels(state.cache.policy_for(our_check(minimum, state.cache)))
            selector |= required.domain_of(state.cluster, node, levels, rule.level)
    return selector


def _node_of(minimum: Workload, pod_sets: tuple[str, ...], state: ClusterState) -> str:
    """A node that these podSets of the minimum run on, or were given. Empty if there is none."""
    cluster, key = state.cluster, (minimum.namespace, minimum.name)
    info, pods = state.workloads.get(key), cluster.node_pods.of_workload(*key)
    room = info and (info.assumed or info.hold)
    planned = room.plan.nodes if room else {}
    names = sorted(pod.node for pod in pods if pod.shape.labels.get(keys.KUEUE_PODSET) in pod_sets)
    for pod_set in minimum.pod_sets:
        if pod_set.name in pod_sets:
            hostnames = (domain.get(keys.HOSTNAME, "") for domain in pod_set.assigned_domains())
            names += [node_with_hostname(cluster, hostname) for hostname in hostnames]
            names += planned.get(pod_set.name, ())
    return next((name for name in names if cluster.node(name)), "")
