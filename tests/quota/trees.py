"""Quota trees and reservations in few words. Amounts are GPUs, of flavor `a` unless another is named."""

from e2e.versus.manifests import catalog_of
from muster.quota.preemption import Reservation
from muster.quota.queues import QueueTree
from muster.quota.usage import Quota
from tests.builders import GPU, KUEUE, cluster_object

A, B = ("a", GPU), ("b", GPU)


def _groups(quotas):
    """A quota is a nominal one, or the fields of one."""
    flavors = [
        {
            "name": name,
            "resources": [{"name": GPU} | (gpus if isinstance(gpus, dict) else {"nominalQuota": gpus})],
        }
        for name, gpus in zip("ab", quotas, strict=False)
    ]
    return [{"coveredResources": [GPU], "flavors": flavors}]


def queue(name, *quotas, parent="all", weight=1, **spec):
    spec |= {"cohortName": parent, "resourceGroups": _groups(quotas), "fairSharing": {"weight": weight}}
    return cluster_object(KUEUE, "ClusterQueue", name, {"spec": spec})


def cohort(name, *quotas, parent="all"):
    return cluster_object(
        KUEUE, "Cohort", name, {"spec": {"parentName": parent, "resourceGroups": _groups(quotas)}}
    )


def configuration(**settings):
    return cluster_object("config.kueue.x-k8s.io/v1beta2", "Configuration", "kueue", settings)


def uses(name, gpus, priority=0, *, at=0, flavor=A):
    """The name starts with the letter of its queue. `at` is when it was queued and got its quota."""
    return Reservation(("", name), name[0], {flavor: gpus}, priority, at, at, name)


def quota_of(objects, reservations=()):
    quota = Quota(QueueTree(catalog_of(objects)), {})
    for reservation in reservations:
        quota.add(reservation.queue, reservation.usage)
    return quota
