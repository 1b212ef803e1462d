"""A whole cluster but for Muster."""

from collections.abc import Sequence

from muster.standins.apiserver import ApiServer
from muster.standins.autoscaler import Autoscaler, NodeGroup
from muster.standins.collector import GarbageCollector
from muster.standins.jobs import JobController
from muster.standins.jobsets import JobSetController
from muster.standins.kubelet import Kubelet
from muster.standins.kueue.jobs import JobReconciler
from muster.standins.kueue.scheduler import QuotaScheduler
from muster.standins.kueue.workloads import WorkloadController
from muster.standins.scheduler import Scheduler


def start_kueue(api: ApiServer) -> None:
    """Create queues and flavors after this, and before the Workloads that use them."""
    WorkloadController(api)
    QuotaScheduler(api)
    JobReconciler(api)


def start_cluster(
    api: ApiServer, node_groups: Sequence[NodeGroup] = (), scheduler_type: type[Scheduler] = Scheduler
) -> None:
    """Start every model on an API server that is still empty. They act as its clock runs."""
    start_kueue(api)
    GarbageCollector(api)
    JobController(api)
    JobSetController(api)
    Kubelet(api)
    scheduler = scheduler_type(api)
    if node_groups:
        Autoscaler(api, scheduler, node_groups)
