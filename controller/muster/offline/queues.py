"""What Kueue would decide for a job from its queue, quota aside: flavors, checks and priority."""

from muster.api import keys
from muster.model.fields import Fields
from muster.model.selectors import NodeRule
from muster.model.shape import PodShape
from muster.model.taints import read_taints, read_tolerations, untolerated
from muster.offline.manifests import Manifests


def cluster_queue(dump: Manifests, namespace: str, queue: str) -> Fields:
    """The ClusterQueue behind a LocalQueue; empty if the dump lacks either."""
    local = dump.get("LocalQueue", queue or "default", namespace)
    return dump.get("ClusterQueue", local["spec"].text("clusterQueue"))


def check_of(dump: Manifests, queue: Fields) -> str:
    """Muster's AdmissionCheck on a ClusterQueue, or ""."""
    names = (each.text("name") for each in queue["spec"]["admissionChecksStrategy"].each("admissionChecks"))
    return next(filter(dump.cache.is_ours, names), "")


def priority_of(dump: Manifests, labels: Fields, pod_specs: list[Fields]) -> int:
    """The WorkloadPriorityClass, or else the priority of the first pod that names one."""
    if named := dump.get("WorkloadPriorityClass", labels.text(keys.KUEUE_PRIORITY_CLASS)):
        return named.integer("value", least=-(2**31))
    stating = (spec for spec in pod_specs if "priority" in spec or "priorityClassName" in spec)
    return dump.cache.pod_priority(next(stating, Fields(None)))


def flavors_for(dump: Manifests, queue: Fields, shape: PodShape) -> tuple[str, ...]:
    """For each resource group that the pod draws on, the first flavor that suits it, else the first."""
    chosen = []
    for group in queue["spec"].each("resourceGroups"):
        names = [flavor.required_text("name") for flavor in group.each("flavors")]
        if names and shape.requests.keys() & group.texts("coveredResources"):
            suitable = (name for name in names if _suits(dump.get("ResourceFlavor", name)["spec"], shape))
            chosen.append(next(suitable, names[0]))
    return tuple(dict.fromkeys(chosen))


def _suits(flavor: Fields, shape: PodShape) -> bool:
    labels = flavor.labels("nodeLabels")

    def allows(rule: NodeRule) -> bool:
        """Only what a rule says of the flavor's own labels counts."""
        return any(
            all(each.accepts(labels[each.key]) for each in term.labels.requirements if each.key in labels)
            for term in rule.terms
        )

    tolerations = shape.tolerations + read_tolerations(flavor)
    return all(map(allows, shape.own_rules)) and not untolerated(
        read_taints(flavor, "nodeTaints"), tolerations
    )
