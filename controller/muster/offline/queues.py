"""What Kueue would decide for a job from its queue, quota aside: flavors, checks and priority."""

from muster.api import keys
from muster.model.fields import Fields
from muster.model.selectors import NodeRule
from muster.model.shape import PodShape
from muster.model.taints import read_taints, read_tolerations, untolerated
from muster.offline.manifests import Manifests


def cluster_queue(manifests: Manifests, namespace: str, queue: str) -> Fields:
    """The ClusterQueue behind a LocalQueue; empty if the files lack either."""
    local = manifests.get("LocalQueue", queue or "default", namespace)
    return manifests.get("ClusterQueue", local["spec"].text("clusterQueue"))


def checks_of(queue: Fields) -> list[str]:
    return [check.text("name") for check in queue["spec"]["admissionChecksStrategy"].each("admissionChecks")]


def priority_of(manifests: Manifests, labels: Fields, pod_specs: list[Fields]) -> int:
    """The WorkloadPriorityClass, or else the priority of the first pod that names one."""
    if named := manifests.get("WorkloadPriorityClass", labels.text(keys.KUEUE_PRIORITY_CLASS)):
        return named.integer("value", least=-(2**31))
    stating = (spec for spec in pod_specs if "priority" in spec or "priorityClassName" in spec)
    return manifests.cache.pod_priority(next(stating, Fields(None)))


def flavors_for(manifests: Manifests, queue: Fields, shape: PodShape) -> tuple[str, ...]:
    """For each resource group that the pod draws on, the first flavor that suits it, else the first."""
    chosen = []
    for group in queue["spec"].each("resourceGroups"):
        names = [flavor.required_text("name") for flavor in group.each("flavors")]
        if names and shape.requests.keys() & group.texts("coveredResources"):
            suitable = (
                name for name in names if _suits(manifests.get("ResourceFlavor", name)["spec"], shape)
            )
            chosen.append(next(suitable, names[0]))
    return tuple(dict.fromkeys(chosen))


def _suits(flavor: Fields, shape: PodShape) -> bool:
    labels = flavor.labels("nodeLabels")

    def allows(rule: NodeRule) -> bool:
        """Only what a rule says of the flavor's own labels counts."""
        return any(
            all(need.accepts(labels[need.key]) for need in term.labels.requirements if need.key in labels)
            for term in rule.terms
        )

    tolerations = shape.tolerations + read_tolerations(flavor)
    return all(map(allows, shape.own_rules)) and not untolerated(
        read_taints(flavor, "nodeTaints"), tolerations
    )
