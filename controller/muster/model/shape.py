"""Everything about a pod that decides where it may run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from muster.model.dra.claims import ClaimSource, DeviceClaims, read_claim_sources
from muster.model.features import needed_features
from muster.model.fields import Fields
from muster.model.frozen import FrozenMap, Labels, Resources
from muster.model.podrules import (
    PREFERRED,
    REQUIRED,
    HostPort,
    PodQuery,
    PodTerm,
    Spread,
    read_pod_term,
    read_ports,
    read_spread,
)
from muster.model.resources import Aligned, Defaults, accelerators_in, read_demand
from muster.model.selectors import NodeRule, NodeTerm, Selector, read_node_rule, read_node_term
from muster.model.storage_objects import ClaimSpec, read_claim_spec
from muster.model.taints import Toleration, read_tolerations

NO_DEFAULTS = Defaults()
_NO_DEVICES = Resources()


@dataclass(frozen=True, slots=True)
class PodShape:
    """Pods of equal shape can swap places."""

    namespace: str = "default"
    labels: Labels = field(default_factory=Labels)
    requests: Resources = field(default_factory=Resources)
    aligned: tuple[Aligned, ...] = ()
    node_selector: Labels = field(default_factory=Labels)
    node_affinity: tuple[NodeRule, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    features: tuple[str, ...] = ()  # those that its node must declare
    ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    node_preferences: tuple[tuple[int, NodeTerm], ...] = ()
    pod_preferences: tuple[tuple[int, PodTerm], ...] = ()  # a negative weight repels
    claims: tuple[str, ...] = ()
    claim_templates: tuple[tuple[str, ClaimSpec], ...] = ()
    """Claims that are made for each pod. One has a name only in the shape of a single pod."""
    later_claims: tuple[ClaimSpec, ...] = ()
    """Of a booking: those that need a volume, but are attached in place of an earlier step's."""
    volume_rules: tuple[NodeRule, ...] = ()  # also those of allocated ResourceClaims
    sole_claims: tuple[str, ...] = ()  # ReadWriteOncePod
    unbound_claims: tuple[tuple[str, str], ...] = ()  # (claim, node label): its first pod fixes that label
    claim_sources: tuple[ClaimSource, ...] = ()
    device_claims: DeviceClaims = ()  # what those stand for; empty if any is not known
    counted_devices: Resources = _NO_DEVICES
    """The part of `requests` that stands for claimed devices."""
    obstacle: str = ""  # why no node can take the pod, such as a claim that does not exist
    flavor_labels: Labels = field(default_factory=Labels, compare=False)  # Kueue's part of the nodeSelector

    @property
    def accelerators(self) -> int:
        return accelerators_in(self.requests)

    @property
    def has_claims(self) -> bool:
        return bool(self.claims or self.claim_templates or self.later_claims)

    @property
    def own_rules(self) -> tuple[NodeRule, ...]:
        """The nodeSelector, one rule a label, and the required node affinity."""
        return (
            *(
                NodeRule(f"nodeSelector {key}={value}", (NodeTerm(Selector.of({key: value})),))
                for key, value in self.node_selector.items()
            ),
            *self.node_affinity,
        )

    def queries(self) -> Iterator[PodQuery]:
        """Every selection of other pods that this pod's rules and preferences make."""
        yield from (term.query for term in self.affinity + self.anti_affinity)
        yield from (constraint.query for constraint in self.spread)
        yield from (term.query for _, term in self.pod_preferences)

    def narrowed(
        self, node_selector: Mapping[str, str], source: str, tolerations: tuple[Toleration, ...] = ()
    ) -> "PodShape":
        """This shape once `source` has merged a nodeSelector and tolerations into the pod."""
        obstacle = self.obstacle
        for key, value in node_selector.items():
            if self.node_selector.get(key, value) != value:
                obstacle = f"its nodeSelector has {key}={self.node_selector[key]}, but {source} sets {value}"
        return replace(
            self,
            node_selector=FrozenMap({**node_selector, **self.node_selector}),
            tolerations=tuple(dict.fromkeys(self.tolerations + tolerations)),
            obstacle=obstacle,
        )


def read_shape(
    pod: Fields,
    namespace: str,
    labels: Labels,
    defaults: Defaults = NO_DEFAULTS,
    overhead: Resources | None = None,
) -> PodShape:
    """The shape of a pod or pod template, as far as the pod itself tells."""
    spec = pod["spec"]
    requests, aligned = read_demand(pod, defaults, overhead or spec.resources("overhead"))
    nodes, near, apart = (spec["affinity"][key] for key in ("nodeAffinity", "podAffinity", "podAntiAffinity"))
    return PodShape(
        namespace=namespace,
        labels=labels,
        requests=requests,
        aligned=aligned,
        node_selector=spec.labels("nodeSelector"),
        node_affinity=read_node_rule(nodes, REQUIRED, "its required node affinity"),
        tolerations=read_tolerations(spec),
        features=needed_features(spec),
        ports=read_ports(spec),
        affinity=tuple(read_pod_term(term, namespace, labels) for term in near.each(REQUIRED)),
        anti_affinity=tuple(read_pod_term(term, namespace, labels) for term in apart.each(REQUIRED)),
        spread=tuple(
            read_spread(constraint, namespace, labels)
            for constraint in spec.each("topologySpreadConstraints")
        ),
        node_preferences=tuple(
            (term.integer("weight", 1, least=1), read_node_term(term["preference"]))
            for term in nodes.each(PREFERRED)
        ),
        pod_preferences=tuple(
            (
                sign * term.integer("weight", 1, least=1),
                read_pod_term(term["podAffinityTerm"], namespace, labels),
            )
            for sign, side in ((1, near), (-1, apart))
            for term in side.each(PREFERRED)
        ),
        claims=tuple(
            volume["persistentVolumeClaim"].required_text("claimName")
            for volume in spec.each("volumes")
            if "persistentVolumeClaim" in volume
        ),
        claim_templates=tuple(
            ("", read_claim_spec(volume["ephemeral"]["volumeClaimTemplate"]["spec"]))
            for volume in spec.each("volumes")
            if "ephemeral" in volume
        ),
        claim_sources=read_claim_sources(spec),
    )


def ephemeral_claims(pod: Fields) -> list[str]:
    """The names of the claims that are made from the pod's `claim_templates`."""
    name, volumes = pod["metadata"].text("name"), pod["spec"].each("volumes")
    return [f"{name}-{volume.text('name')}" for volume in volumes if "ephemeral" in volume]
