"""Tying a gated pod to one node, and reading back which node a pod is tied to."""

from collections import defaultdict
from typing import Any

from muster.api import keys
from muster.model.cluster import Cluster
from muster.model.fields import Fields, Json
from muster.model.podrules import REQUIRED, affinity_for, name_requirement


def hostname_of(cluster: Cluster, name: str) -> str:
    """The node's hostname label; empty unless it has one that no other node has."""
    node = cluster.node(name)
    hostname = node.labels.get(keys.HOSTNAME, "") if node else ""
    return hostname if hostname and _by_hostname(cluster)[hostname] == [name] else ""


def release_patch(cluster: Cluster, pod: Json, node: str) -> Json:
    """The merge patch that lifts Muster's gate and, unless `node` is empty, pins the pod there."""
    root = Fields(pod)
    spec = root["spec"]
    gates = [gate.raw for gate in spec.each("schedulingGates") if gate.text("name") != keys.GATE]
    patch: dict[str, Any] = {"schedulingGates": gates or None}
    if hostname := hostname_of(cluster, node):
        patch["nodeSelector"] = {keys.HOSTNAME: hostname}
    # Given the name, kube-scheduler looks at that node alone, and not at every node's labels. A pod that a
    # person applies goes without, since the same manifest could then not be applied again.
    is_controlled = any(owner.flag("controller") for owner in root["metadata"].each("ownerReferences"))
    if node and (is_controlled or not hostname):
        # Terms are alternatives, so each needs the name. A gated pod's terms may be narrowed, not replaced.
        terms = [_narrowed(term, node) for term in _terms(spec)]
        narrowed = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
        patch["affinity"] = narrowed if terms else affinity_for(node)
    return {"spec": patch}


def pinned_node(cluster: Cluster, pod: Json) -> str:
    """The one node that the pod's spec allows, or empty."""
    spec = Fields(pod)["spec"]
    named = {_named_in(term) for term in _terms(spec) if term}
    if len(named) == 1 and (name := named.pop()):
        return name
    return node_with_hostname(cluster, spec["nodeSelector"].text(keys.HOSTNAME))


def node_with_hostname(cluster: Cluster, hostname: str) -> str:
    """Empty if several nodes have the hostname. One that no node has stands for itself."""
    nodes = _by_hostname(cluster).get(hostname, [hostname])
    return nodes[0] if len(nodes) == 1 else ""


def _terms(spec: Fields) -> list[Fields]:
    return spec["affinity"]["nodeAffinity"][REQUIRED].each("nodeSelectorTerms")


def _narrowed(term: Fields, node: str) -> Json:
    """An empty term matches no node, so the API server lets nothing be added to it."""
    fields = [*(field.raw for field in term.each("matchFields")), name_requirement(node)]
    return {**term.raw, "matchFields": fields} if term else {}


def _named_in(term: Fields) -> str:
    wanted = (field.texts("values") for field in term.each("matchFields") if field.text("operator") == "In")
    return next((names[0] for names in wanted if len(names) == 1), "")


def _by_hostname(cluster: Cluster) -> dict[str, list[str]]:
    def index() -> dict[str, list[str]]:
        names = defaultdict(list)
        for node in cluster.nodes:
            if node and node.labels.get(keys.HOSTNAME):
                names[node.labels[keys.HOSTNAME]].append(node.name)
        return dict(names)

    return cluster.memo("nodes by hostname", index)
