"""What a LocalQueue has consumed, by which admission fair sharing orders Workloads and victims."""

from muster.model.catalog import Catalog
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.workload import Workload
from muster.quota.queues import CONFIGURATION_NAME, ClusterQueue, weight_of


def past_usage(workload: Workload, queue: ClusterQueue | None, catalog: Catalog) -> float:
    """That of its LocalQueue, over that queue's weight. 0 unless the ClusterQueue orders by usage."""
    local = (
        queue
        and queue.orders_by_usage
        and catalog.get("LocalQueue", workload.local_queue, workload.namespace)
    )
    if not local:
        return 0.0
    consumed = local["status"]["fairSharing"]["admissionFairSharingStatus"]["consumedResources"]
    settings = catalog.get("Configuration", CONFIGURATION_NAME) or Fields(None)
    weights = settings["admissionFairSharing"]["resourceWeights"]
    try:
        total = sum(consumed.quantity(name) * float(weights.text(name, "1")) for name in consumed.raw)
        return total / max(weight_of(local["spec"]), 1e-9)
    except (InputError, ValueError):  # one unreadable queue must not keep all Workloads from being ordered
        return 0.0
