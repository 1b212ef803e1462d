"""What a ClusterQueue offers, and what a Workload asks of it."""

from collections import Counter
from typing import NamedTuple

from muster.model.fields import Fields, Json
from muster.model.frozen import Resources
from muster.model.podrules import REQUIRED
from muster.model.taints import read_taints, read_tolerations, untolerated
from muster.standins.apiserver import ApiServer
from muster.standins.objects import EMPTY, requests_of, status_of

FlavorResource = tuple[str, str]
Usage = Counter[FlavorResource]


class PodSetDemand(NamedTuple):
    name: str
    pods: int
    least: int
    """Its minCount, or 0."""
    requests: Resources
    flavors: frozenset[str]
    """Those that its nodeSelector, node affinity and tolerations allow."""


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
            pod_set.get("minCount", 0),
            requests_of(pod_set["template"]),
            frozenset(name for (_, name), flavor in flavors.items() if _suits(flavor, pod_set["template"])),
        )
        for pod_set in workload["spec"]["podSets"]
    )


def usage_of(admission: Json, demand: Demand) -> Usage:
    usage: Usage = Counter()
    for assignment, pod_set in zip(admission["podSetAssignments"], demand, strict=True):
        pods = min(assignment.get("count", pod_set.pods), pod_set.pods)
        for resource, flavor in assignment.get("flavors", EMPTY).items():
            usage[flavor, resource] += pod_set.requests.get(resource, 0) * pods
    return usage


def _suits(flavor: Json, template: Json) -> bool:
    """Of a pod's rules for nodes, only those on the flavor's own labels count."""
    offer, spec = Fields(flavor)["spec"], Fields(template)["spec"]
    labels, selector = offer.labels("nodeLabels"), spec.labels("nodeSelector")
    if any(selector.get(key, value) != value for key, value in labels.items()):
        return False
    terms = spec["affinity"]["nodeAffinity"][REQUIRED].each("nodeSelectorTerms")
    if terms and not any(
        all(
            _allows(rule, labels[key])
            for rule in term.each("matchExpressions")
            if (key := rule.text("key")) in labels
        )
        for term in terms
    ):
        return False
    return not untolerated(read_taints(offer, "nodeTaints"), read_tolerations(spec) + read_tolerations(offer))


def _allows(rule: Fields, value: str) -> bool:
    is_listed = value in rule.texts("values")
    return {"In": is_listed, "NotIn": not is_listed, "Exists": True, "DoesNotExist": False}[
        rule.text("operator")
    ]
