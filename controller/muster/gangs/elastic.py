"""Kueue's elastic jobs, which get a new Workload, called a slice, each time that they are scaled up."""

from muster.api import keys
from muster.cache import checks
from muster.model.fields import Fields
from muster.model.workload import Workload

_ELASTIC = "kueue.x-k8s.io/elastic-job"
_REPLACES = "kueue.x-k8s.io/workload-slice-replacement-for"


def is_elastic(workload: Workload) -> bool:
    return Fields(workload.raw)["metadata"]["annotations"].text(_ELASTIC) == "true"


def is_later_slice(workload: Workload) -> bool:
    """Whether it was made from a job that had started. Its templates then carry the first slice's plan."""
    is_stamped = any(
        keys.KUEUE_PODSET in pod_set.template["metadata"]["labels"] for pod_set in workload.pod_sets
    )
    return is_stamped and _REPLACES in Fields(workload.raw)["metadata"]["annotations"]


def grows_running_job(workload: Workload) -> bool:
    """Kueue has finished the slice before this one, so a Retry would stop the pods that run."""
    return is_later_slice(workload) and not checks.evictions(workload)
