"""What a ClusterQueue offers, and what a Workload asks of it."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from muster.model.fields import Fields, Json
from muster.model.frozen import Resources
from muster.model.quantity import parse_amount
from muster.model.taints import read_taints, read_tolerations, untolerated
from muster.standins.apiserver import ApiServer
from muster.standins.objects import EMPTY, requests_of, status_of

Usage = Counter[tuple[str, str]]
"""Amounts by flavor and resource."""


class PodSetDemand(NamedTuple):
    name: str
    pods: int
    requests: Resources
    flavors: frozenset[str]
    """Those that its nodeSelector and tolerations allow."""


Demand = tuple[PodSetDemand, ...]


def cluster_queue_of(api: ApiServer, workload: Json) -> Json:
    """Empty if the Workload's LocalQueue or its ClusterQueue does not exist."""
    local = api.get("LocalQueue", (workload["metadata"]["namespace"], workload["spec"].get("queueName", "")))
    return (local and api.get("ClusterQueue", ("", local["spec"]["clusterQueue"]))) or EMPTY


def checks_for(queue: Json) -> list[str]:
    """Each counts for every flavor."""
    strategy = queue.get("spec", EMPTY).get("admissionChecksStrategy", EMPTY)
    return sorted(check["name"] for check in strategy.get("admissionChecks", ()))


def demand_of(api: ApiServer, workload: Json) -> Demand:
    """The pods that still need quota: reclaimable ones do not."""
    reclaimable = {
        entry["name"]: entry["count"] for entry in status_of(workload).get("reclaimablePods") or ()
    }
    flavors = api.all("ResourceFlavor")
    return tuple(
        PodSetDemand(
            pod_set["name"],
            pod_set["count"] - reclaimable.get(pod_set["name"], 0),
            requests_of(pod_set["template"]),
            frozenset(name for (_, name), flavor in flavors.items() if _suits(flavor, pod_set["template"])),
        )
        for pod_set in workload["spec"]["podSets"]
    )


def assign(queue: Json, demand: Demand, used: Usage) -> list[Json] | None:
    """The podSetAssignments: in each resource group, the first flavor with quota. None if one has none."""
    used, assignments = used.copy(), []
    for pod_set in demand:
        chosen: dict[str, str] = {}
        for group in queue["spec"].get("resourceGroups", ()):
            covered = (name for name in group["coveredResources"] if name in pod_set.requests)
            if needs := {name: pod_set.requests[name] * pod_set.pods for name in covered}:
                suitable = (flavor for flavor in group["flavors"] if flavor["name"] in pod_set.flavors)
                name = next((flavor["name"] for flavor in suitable if _has_quota(flavor, needs, used)), None)
                if name is None:
                    return None
                chosen |= dict.fromkeys(needs, name)
                used.update({(name, resource): amount for resource, amount in needs.items()})
        if pod_set.requests.keys() - chosen.keys() - {"pods"}:
            return None
        assignments.append({"name": pod_set.name, "count": pod_set.pods, "flavors": chosen})
    return list(assignments)


def usage_of(admission: Json, demand: Demand) -> Usage:
    usage: Usage = Counter()
    for assignment, pod_set in zip(admission["podSetAssignments"], demand, strict=True):
        pods = min(assignment.get("count", pod_set.pods), pod_set.pods)
        for resource, flavor in assignment.get("flavors", EMPTY).items():
            usage[flavor, resource] += pod_set.requests.get(resource, 0) * pods
    return usage


def _has_quota(flavor: Json, needs: Mapping[str, int], used: Usage) -> bool:
    quotas = {entry["name"]: str(entry["nominalQuota"]) for entry in flavor["resources"]}
    return all(
        used[flavor["name"], resource] + amount <= parse_amount(resource, quotas[resource])
        for resource, amount in needs.items()
    )


def _suits(flavor: Json, template: Json) -> bool:
    offer, spec = Fields(flavor)["spec"], Fields(template)["spec"]
    selector = spec.labels("nodeSelector")
    if any(selector.get(key, value) != value for key, value in offer.labels("nodeLabels").items()):
        return False
    return not untolerated(read_taints(offer, "nodeTaints"), read_tolerations(spec) + read_tolerations(offer))
