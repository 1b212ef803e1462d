"""What keeps a Workload from quota, however much is free. Nothing is evicted for it in that time."""

from contextlib import suppress

from muster.api import keys
from muster.cache import checks
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.parking import is_parked, read_parking
from muster.quota.limits import broken_limits
from muster.quota.queues import is_stopped
from muster.workload.decision import Decision


def why_kueue_waits(decision: Decision) -> str:
    """Empty if Kueue's scheduler would consider the Workload, were it active."""
    cache, info = decision.state.cache, decision.info
    workload, namespace = info.workload, info.key[0]
    root, queue = Fields(workload.raw), cache.queues.queues[info.queue]
    local = cache.catalog.get("LocalQueue", workload.local_queue, namespace) or Fields(None)
    if queue.is_stopped or is_stopped(local["spec"]):
        return "its queue is not active"
    labels = cache.cluster.node_pods.namespace_labels.get(namespace, {})
    if not queue.namespaces.matches({**labels, "kubernetes.io/metadata.name": namespace}):
        return f"ClusterQueue {queue.name} does not select its namespace"
    is_on_hold = any(
        (condition.text("type"), condition.text("reason")) == ("QuotaReserved", "OnHold")
        for condition in root["status"].each("conditions")
    )
    is_gated = root["metadata"]["annotations"].text(keys.KUEUE_ADMISSION_GATE) not in ("", keys.SLICE_GATE)
    if is_on_hold or is_gated or "WaitingForReplacementPods" in workload.conditions:
        return "Kueue is told not to admit it yet"
    remembered = read_parking(workload.raw).requeue_at if is_parked(workload.raw) else 0
    due = remembered or root["status"]["requeueState"].timestamp("requeueAt") or 0
    if decision.state.now < due:
        decision.wake(due)
        return f"it may be queued again at {checks.timestamp(due)}"
    return ""


def why_kueue_refuses(decision: Decision) -> str:
    """Empty unless its requests are invalid. Unlike one for which Kueue waits, it blocks a strict queue."""
    with suppress(InputError):  # its solve says so
        for problem in broken_limits(decision.info.workload, decision.state.cache.catalog):
            return f"Kueue would refuse it: {problem}"
    return ""
