"""The Kubernetes objects of a simulated cluster: its nodes, its one queue, and the jobs."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from muster.api import keys
from muster.api.placement_policy import Batching
from muster.model.fields import Json
from muster.model.frozen import Resources
from muster.model.node import Node
from muster.model.quantity import format_amount
from muster.sim import shares
from muster.sim.inputs import Job
from muster.sim.site import NAMESPACE, Site
from muster.standins.objects import labels_of, merged

_QUEUE = "simulated"
_UNLIMITED = 2**62
_LONGEST_TIME_LIMIT = 10**10


def node_object(node: Node) -> Json:
    taints = [{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in node.taints]
    allocatable = {name: format_amount(name, amount) for name, amount in node.allocatable.items()}
    return {
        "kind": "Node",
        "metadata": {"name": node.name, "labels": dict(node.labels)},
        "spec": {"taints": taints, "unschedulable": node.cordoned},
        "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": str(node.ready)}]},
    }


def with_shared_gpus(site: Site) -> Iterator[Json]:
    """The nodes, with their open GPUs in ResourceSlices."""
    yield shares.device_class()
    for node, gpus in zip(site.cluster.nodes, site.open_gpus.tolist(), strict=True):
        if node:
            others = +Counter({**node.allocatable, site.gpu: node.allocatable.get(site.gpu, 0) - gpus})
            yield node_object(replace(node, allocatable=Resources(others)))
            yield shares.resource_slice(node.name, gpus)


def queue_objects(site: Site, overrides: Json) -> list[Json]:
    """A queue whose quota is the GPUs that are open to the jobs, with Muster's check and its policy."""
    resources = ["cpu", "memory", site.gpu]
    amounts = dict.fromkeys(resources, _UNLIMITED) | ({} if site.shared else {site.gpu: site.gpus})
    quotas = [{"name": name, "nominalQuota": format_amount(name, amounts[name])} for name in resources]
    specs: dict[str, Json] = {
        "ResourceFlavor": {},
        "AdmissionCheck": {"controllerName": keys.CONTROLLER_NAME, "parameters": {"name": _QUEUE}},
        "PlacementPolicy": merged(_policy_spec(site), overrides),
        "ClusterQueue": {
            "namespaceSelector": {},
            "resourceGroups": [
                {"coveredResources": resources, "flavors": [{"name": _QUEUE, "resources": quotas}]}
            ],
            "admissionChecksStrategy": {"admissionChecks": [{"name": _QUEUE}]},
            "preemption": {
                "withinClusterQueue": "LowerPriority" if site.policy.preemption.enabled else "Never"
            },
        },
    }
    local = {"metadata": {"namespace": NAMESPACE, "name": _QUEUE}, "spec": {"clusterQueue": _QUEUE}}
    return [
        *({"kind": kind, "metadata": {"name": _QUEUE}, "spec": spec} for kind, spec in specs.items()),
        {"kind": "LocalQueue", **local},
    ]


def job_object(site: Site, job: Job, name: str, claim_template: str = "") -> Json:
    """A Job whose pods run until it is deleted, and then stop at once."""
    ask, labels, annotations = job.ask, {keys.KUEUE_QUEUE: _QUEUE}, {}
    if job.time_limit < _LONGEST_TIME_LIMIT:
        # Kueue counts from the whole second before the start, and would stop a job that needs all its time.
        labels[keys.KUEUE_MAX_EXECUTION] = str(math.ceil(job.time_limit) + 1)
    if ask.level:
        annotations[keys.REQUIRED_TOPOLOGY] = (*site.levels, keys.HOSTNAME)[site.tier_of(ask.level)]
    spec = {
        **site.pod_spec(ask, claim_template),
        "priority": job.priority,
        "terminationGracePeriodSeconds": 0,
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"namespace": NAMESPACE, "name": name, "labels": labels},
        "spec": {
            "suspend": True,
            "parallelism": ask.pods,
            "completionMode": "Indexed",
            "template": {"metadata": {"annotations": annotations}, "spec": spec},
        },
    }


def admit_pod(pod: Json) -> Json:
    """Gates a pod that is to be pinned, as the webhook does."""
    gate = {"spec": {"schedulingGates": [{"name": keys.GATE}]}}
    return merged(pod, gate) if keys.PIN_LABEL in labels_of(pod) else pod


def _policy_spec(site: Site) -> Json:
    """The site's policy, less what is not simulated: deadlines, quota to keep, batches, new nodes."""
    changes = {
        "waiting": {"keepQuotaSeconds": 0, "deadlineSeconds": None},
        "batching": Batching(window_milliseconds=0, trigger_size=1, max_size=1).to_json(),
        "provisioning": None,
        "placeholders": None,
    }
    spec: Json = merged(site.policy.to_json(), changes)
    return spec
