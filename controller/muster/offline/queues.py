"""The queue and the priority that Kueue would find for a job."""

from muster.api import keys
from muster.model.fields import Fields
from muster.offline.manifests import Manifests
from muster.quota.queues import ClusterQueue

DEFAULT_QUEUE = "default"


def cluster_queue(manifests: Manifests, namespace: str, queue: str) -> ClusterQueue | None:
    """The ClusterQueue behind a LocalQueue, if the files have both."""
    local = manifests.get("LocalQueue", queue or DEFAULT_QUEUE, namespace)
    return manifests.cache.queues.queues.get(local["spec"].text("clusterQueue"))


def priority_of(manifests: Manifests, labels: Fields, pod_specs: list[Fields]) -> int:
    """The WorkloadPriorityClass, or else the priority of the first pod that names one."""
    if named := manifests.get("WorkloadPriorityClass", labels.text(keys.KUEUE_PRIORITY_CLASS)):
        return named.integer("value", least=-(2**31))
    stating = (spec for spec in pod_specs if "priority" in spec or "priorityClassName" in spec)
    return manifests.cache.pod_priority(next(stating, Fields(None)))
