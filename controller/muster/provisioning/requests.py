"""An order for nodes, and the objects that put it to an autoscaler. They also carry it over a restart."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from pydantic import ValidationError

from muster.api import keys
from muster.api.base import ApiModel
from muster.api.placement_policy import PlacementPolicySpec
from muster.api.provisioning import Method
from muster.model.fields import Fields, Json
from muster.model.node import Node
from muster.model.podrules import REQUIRED
from muster.provisioning.nodes import NodesByShape, OfferedShape, is_shared, tolerations_for
from muster.provisioning.objects import POD, REQUEST, TEMPLATE, Name, manifest, pod_spec

_PURPOSE = "node"
_ENDINGS = ("Failed", "CapacityRevoked")


class NodeRequestItem(ApiModel):
    shape: str
    nodes: int
    pods: int
    """One for each new node, for each node that is there and would take it first, and for each pod lost."""
    joined: tuple[str, ...] = ()
    """The hashes of the nodes that have come for it. They stay counted, whatever becomes of them."""
    expires: float | None = None
    """Replaces the order's, once the line has taken over a node that was ordered later."""

    @property
    def missing(self) -> int:
        return self.nodes - len(self.joined)


class NodeRequest(ApiModel):
    name: str
    policy: str
    method: Method
    expires: float
    lines: list[NodeRequestItem]
    seen: frozenset[str] = frozenset()
    """The hashes of the nodes that cannot count any more: they are older, or have counted for some order."""
    revision: int = 0
    shapes: list[OfferedShape] | None = None
    """Those of its lines, if the policy does not list them."""

    @property
    def progress(self) -> Name | None:
        """The PodTemplate that records this revision. Muster may create such objects, but not change them."""
        return (TEMPLATE, f"{self.name}-progress-{self.revision}") if self.revision else None

    @property
    def deadline(self) -> float:
        """When the first node that it lacks is overdue."""
        return min((self.expiry_of(line) for line in self.lines if line.missing), default=self.expires)

    def expiry_of(self, line: NodeRequestItem) -> float:
        return line.expires or self.expires

    def overdue(self, now: float) -> set[str]:
        """The shapes of the lines whose time is up."""
        return {n.shape for n in self.lines if n.missing and now >= self.expiry_of(n)}

    def without(self, shapes: Collection[str]) -> "NodeRequest":
        """Without the pods and the missing nodes of these shapes."""
        lines = [
            n.model_copy(update={"nodes": len(n.joined), "pods": 0}) if n.shape in shapes else n
            for n in self.lines
        ]
        return self.revised(lines=lines)

    def revised(self, **changes: object) -> "NodeRequest":
        """Its next revision, or itself if nothing changes."""
        if all(getattr(self, name) == value for name, value in changes.items()):
            return self
        return self.model_copy(update=changes | {"revision": self.revision + 1})

    def pod_names(self) -> dict[str, NodeRequestItem]:
        lines = enumerate(self.lines) if self.method is Method.PLACEHOLDER_PODS else ()
        return {f"{self.name}-{i}-{n}": line for i, line in lines for n in range(line.pods)}


def read_orders(objects: Iterable[Fields]) -> list[NodeRequest]:
    """The last revision of each, oldest order first."""
    found = []
    for obj in objects:
        with suppress(ValidationError):
            if text := obj["metadata"]["annotations"].text(keys.ORDER):
                found.append(NodeRequest.model_validate_json(text))
    latest = {order.name: order for order in sorted(found, key=lambda order: order.revision)}
    return sorted(latest.values(), key=lambda order: (order.expires, order.name))


def credited(orders: Sequence[NodeRequest], nodes: NodesByShape) -> list[NodeRequest]:
    """The orders with each node that has newly joined counted for the first that can use it."""
    taken: set[str] = set()
    lines = []
    for order in orders:
        lines.append([_credit(line, order.seen, nodes, taken) for line in order.lines])
    revised = []
    for order, own in zip(orders, lines, strict=True):
        # A node that has gone is forgotten, since a new one may get its name.
        seen = order.seen.intersection(nodes.names) | taken
        revised.append(order.revised(lines=own, seen=seen))
    return revised


def _credit(
    line: NodeRequestItem, seen: frozenset[str], nodes: NodesByShape, taken: set[str]
) -> NodeRequestItem:
    """Adds the nodes that it counts to `taken`."""
    new = sorted(nodes.present.get(line.shape, set()) - seen - taken)[: line.missing]
    taken.update(new)
    return line.model_copy(update={"joined": (*line.joined, *new)})


def on_their_way(orders: Iterable[NodeRequest]) -> Counter[str]:
    coming: Counter[str] = Counter()
    for line in (line for order in orders for line in order.lines):
        coming[line.shape] += line.missing
    return +coming


def is_true(request: Fields, kind: str) -> bool:
    conditions = request["status"].each("conditions")
    return any((entry.text("type"), entry.text("status")) == (kind, "True") for entry in conditions)


def refusal(request: Fields) -> str:
    """Why no nodes are coming for a ProvisioningRequest, if the autoscaler has said so.

    Cluster Autoscaler tries for a week before it says Failed. A class that queues gives other reasons.
    """
    for condition in request["status"].each("conditions"):
        kind, status, reason = map(condition.text, ("type", "status", "reason"))
        if kind in _ENDINGS and status == "True":
            return condition.text("message") or reason or kind
        if (kind, status, reason) == ("Provisioned", "False", "CapacityIsNotFound"):
            return "the autoscaler has found no node group that can add them all"
    return ""


def objects_of(
    order: NodeRequest, shapes: Mapping[str, Node], policy: PlacementPolicySpec
) -> dict[Name, Json]:
    """A PodTemplate for each shape, and the pods made from them or the request that refers to them."""
    notes = {keys.ORDER: order.model_dump_json(by_alias=True, exclude_none=True)}
    specs = {line.shape: _taking(shapes[line.shape], policy) for line in order.lines}
    made, pod_sets = {}, []
    for i, line in enumerate(order.lines):
        name = f"{order.name}-{i}"
        template = {"metadata": {"labels": {keys.PLACEHOLDER: _PURPOSE}}, "spec": specs[line.shape]}
        made[TEMPLATE, name] = manifest(TEMPLATE, name, _PURPOSE, notes, {"template": template})
        pod_sets.append({"podTemplateRef": {"name": name}, "count": line.pods})
    if progress := order.progress:
        blank = {"template": {"spec": pod_spec({}, (), policy.placeholders.image)}}
        made[progress] = manifest(*progress, _PURPOSE, notes, blank)
    for name, line in order.pod_names().items():
        # Or Karpenter could take back the first nodes while a gang waits for the last.
        stay = {"karpenter.sh/do-not-disrupt": "true"}
        made[POD, name] = manifest(POD, name, _PURPOSE, stay, {"spec": specs[line.shape]})
    if order.method is Method.PROVISIONING_REQUEST:
        settings = policy.provisioning
        spec = {"provisioningClassName": settings.class_name, "parameters": settings.parameters}
        body = {"spec": spec | {"podSets": pod_sets}}
        made[REQUEST, order.name] = manifest(REQUEST, order.name, _PURPOSE, notes, body)
    return made


def _taking(shape: Node, policy: PlacementPolicySpec) -> Json:
    """A pod that fills one node of the shape. Unless that is shared, no larger node takes two of them."""
    apart = {"topologyKey": keys.HOSTNAME, "labelSelector": {"matchLabels": {keys.PLACEHOLDER: _PURPOSE}}}
    rules = {"affinity": {"podAntiAffinity": {REQUIRED: [apart]}}}
    return {
        **pod_spec(shape.allocatable, tolerations_for(shape), policy.placeholders.image),
        "nodeSelector": dict(shape.labels),
        **({} if is_shared(policy.provisioning.shapes, shape.name) else rules),
    }
