"""A job's pods that name a PodGroup of Kubernetes' own, which kube-scheduler takes as one.

It binds none of them while too few can be bound, from 1.37 none while any has a gate, and it tries them
once each, in an order of its own. So they are released together, and without pins that it might refuse.
"""

from collections.abc import Iterable

from muster.cache.cache import Cache
from muster.cache.pods import ManagedPod
from muster.cache.writes import Write
from muster.capacity.assumed import AssumedPlacement
from muster.classify.groups import KUBERNETES, scheduling_group_of
from muster.gangs import required
from muster.model.fields import Fields

_UNPLANNED = ("schedulingConstraints", "resourceClaims", "parentCompositePodGroupName")


def are_scheduled_as_one(pods: Iterable[ManagedPod]) -> bool:
    """Of pods that are not bound. Kubernetes 1.35 calls the field `workloadRef`."""
    specs = (Fields(pod.raw)["spec"] for pod in pods)
    return any("schedulingGroup" in spec or "workloadRef" in spec for spec in specs)


def is_refused_with_the_rest(pod: ManagedPod) -> bool:
    """kube-scheduler then had a node for it, or has not looked for one."""
    return "pod group is unschedulable" in pod.refusal


def could_refuse_pins(cache: Cache, assumed: AssumedPlacement, pods: Iterable[ManagedPod]) -> bool:
    """Whether the plan holds only in an order, or their PodGroup has rules that the plan knows nothing of."""
    if not are_scheduled_as_one(pods := list(pods)):
        return False
    names = {(scheduling_group_of(Fields(pod.raw)), pod.key[0]) for pod in pods}
    groups = filter(None, (cache.catalog.get(KUBERNETES, *name) for name in names))
    has_rules = any(group["spec"].raw.get(field) for group in groups for field in _UNPLANNED)
    return has_rules or len(set(map(assumed.plan.wave, assumed.slots.unbound()))) > 1


def release_unpinned(cache: Cache, pod: ManagedPod, planned: str) -> Write:
    """Into the required domains of its planned node, or to that node if no nodeSelector can say as much."""
    node = cache.cluster.node(planned)
    within = required.selector_for_unpinned(pod.raw, node.labels if node else None)
    return cache.pods.release(pod, planned if within is None else "", within=within)
