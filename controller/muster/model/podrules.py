"""Rules between pods: affinity, anti-affinity, topology spread and host ports."""

from collections.abc import Mapping
from dataclasses import dataclass

from muster.model.fields import Fields, Json
from muster.model.selectors import NODE_NAME, NOTHING, Requirement, Selector, read_selector

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_ANY_ADDRESS = "0.0.0.0"
_INCLUSION_POLICIES = ("Honor", "Ignore")


@dataclass(frozen=True, slots=True)
class PodQuery:
    """Selects pods by label, in the listed namespaces and in those that the namespace selector picks."""

    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector = NOTHING


@dataclass(frozen=True, slots=True)
class PodTerm:
    """An affinity or anti-affinity term: which pods, and the node label that says what is near them."""

    query: PodQuery
    key: str


@dataclass(frozen=True, slots=True)
class Spread:
    """A topology spread constraint."""

    query: PodQuery
    key: str
    max_skew: int
    min_domains: int = 1
    hard: bool = True
    honor_affinity: bool = True
    honor_taints: bool = False

    @property
    def caps_pinned_pods(self) -> bool:
        """Whether pinning turns this into a limit of `max_skew` pods a node.

        kube-scheduler counts only the nodes that a pod's selectors allow, so a pinned pod sees one domain.
        That is fewer than `min_domains`, and the skew is then measured from zero.
        """
        return self.hard and self.honor_affinity and self.min_domains > 1


@dataclass(frozen=True, slots=True)
class HostPort:
    port: int
    protocol: str = "TCP"
    address: str = _ANY_ADDRESS

    def clashes(self, other: "HostPort") -> bool:
        return (self.port, self.protocol) == (other.port, other.protocol) and (
            self.address == other.address or _ANY_ADDRESS in (self.address, other.address)
        )


def read_pod_term(term: Fields, namespace: str, labels: Mapping[str, str]) -> PodTerm:
    namespaces = term.texts("namespaces")
    if not namespaces and "namespaceSelector" not in term:
        namespaces = (namespace,)
    query = PodQuery(_read_pod_selector(term, labels), namespaces, read_selector(term, "namespaceSelector"))
    return PodTerm(query, term.required_text("topologyKey"))


def read_spread(constraint: Fields, namespace: str, labels: Mapping[str, str]) -> Spread:
    when = constraint.choice("whenUnsatisfiable", ("DoNotSchedule", "ScheduleAnyway"), "DoNotSchedule")
    return Spread(
        PodQuery(_read_pod_selector(constraint, labels), (namespace,)),
        key=constraint.required_text("topologyKey"),
        max_skew=min(constraint.integer("maxSkew", 1, least=1), 2**31),
        min_domains=constraint.integer("minDomains", 1, least=1),
        hard=when == "DoNotSchedule",
        honor_affinity=constraint.choice("nodeAffinityPolicy", _INCLUSION_POLICIES, "Honor") == "Honor",
        honor_taints=constraint.choice("nodeTaintsPolicy", _INCLUSION_POLICIES, "Ignore") == "Honor",
    )


def read_ports(spec: Fields) -> tuple[HostPort, ...]:
    """The node's ports that a running pod holds. On the host's network, that is every container port."""
    sidecars = [
        container for container in spec.each("initContainers") if container.text("restartPolicy") == "Always"
    ]
    found = []
    for container in sidecars + spec.each("containers"):
        for port in container.each("ports"):
            number = port.integer("hostPort") or (spec.flag("hostNetwork") and port.integer("containerPort"))
            if number:
                found.append(
                    HostPort(number, port.text("protocol") or "TCP", port.text("hostIP") or _ANY_ADDRESS)
                )
    return tuple(found)


def _read_pod_selector(rule: Fields, labels: Mapping[str, str]) -> Selector:
    selector = read_selector(rule, "labelSelector")
    own = (
        Requirement(key, operator, (labels[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in rule.texts(field)
        if key in labels
    )
    # The API server has already merged these into the selector of a pod that exists.
    return Selector(tuple(dict.fromkeys((*selector.requirements, *own))))


def name_requirement(node: str) -> Json:
    """An entry of a node selector term's `matchFields`."""
    return {"key": NODE_NAME, "operator": "In", "values": [node]}


def affinity_for(node: str) -> Json:
    """A pod's `affinity` that asks for this node and nothing else."""
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [name_requirement(node)]}]}}}
