"""What a gang requires of the topology, and the nodeSelectors that keep pods to it without a pin."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from muster.api import keys
from muster.cache.pins import hostname_of
from muster.model.cluster import Cluster
from muster.model.fields import Fields, Json
from muster.model.gang import Gang, PodSet, TopologyRequest
from muster.model.levels import Levels, domain_labels, domain_path, level_path
from muster.model.plan import Plan
from muster.model.wishes import REQUIRING_KEYS, required_topology
from muster.model.workload import WorkloadPodSet

LEVEL_KEYS = (keys.REQUIRED_TOPOLOGY, keys.GANG_REQUIRED_TOPOLOGY)
SLICE_KEYS = (keys.SLICE_TOPOLOGY, keys.SLICE_CONSTRAINTS)


def in_musters_spelling(annotations: Fields) -> dict[str, str]:
    return {keys.FROM_KUEUE_TOPOLOGY.get(key, key): annotations.text(key) for key in annotations.raw}


def annotations_of(pod_set: WorkloadPodSet, pods: Sequence[Fields] = ()) -> Fields:
    """What a podSet asks for: on any of its `pods`, else on its template, or in its `topologyRequest`."""
    first, *others = [pod["metadata"]["annotations"] for pod in pods or [pod_set.template]]
    found, spelled = dict(first.raw), in_musters_spelling(first)
    for annotations in others:
        for key, value in in_musters_spelling(annotations).items():
            if key in REQUIRING_KEYS and key not in spelled:
                found[key] = spelled[key] = value
            elif key in REQUIRING_KEYS and spelled[key] != value:
                problem = f"is {value!r} on one pod of podSet {pod_set.name} and {spelled[key]!r} on another"
                raise annotations.error(key, problem)
    requested = {key: value for key, value in pod_set.requested_topology().items() if key not in spelled}
    return Fields(requested | found, first.path)


def topology_requests(gang: Gang) -> list[TopologyRequest]:
    """The required ones that a placement can break. One pod is always in one domain."""
    sizes = {pod_set.name: len(pod_set.shapes) for pod_set in gang.pod_sets}
    return [
        rule
        for rule in gang.topology_requests
        if rule.required and sum(sizes[name] for name in rule.pod_sets) > 1
    ]


def has_slices(pod_set: PodSet) -> bool:
    """Whether it requires slices that a placement can break."""
    return len(pod_set.shapes) > 1 and any(layer.size > 1 for layer in pod_set.slices)


def levels_of(gang: Gang) -> list[str]:
    """The levels that the gang requires and that a placement can break."""
    sliced = [layer.level for pod_set in gang.pod_sets if has_slices(pod_set) for layer in pod_set.slices]
    spread = [rule.level for rule in gang.gang_spreads if rule.required]
    return list(dict.fromkeys([*(rule.level for rule in topology_requests(gang)), *sliced, *spread]))


def is_selected(rule: TopologyRequest, gang: Gang, cluster: Cluster, levels: Levels) -> bool:
    """Whether the pods' own nodeSelectors, with their flavors', name one domain of the rule's level."""
    shapes = {shape for pod_set in gang.pod_sets if pod_set.name in rule.pod_sets for shape in pod_set.shapes}
    for key in (keys.HOSTNAME, rule.level):
        values = {shape.node_selector.get(key) for shape in shapes}
        if len(values) == 1 and (value := values.pop()):
            nodes = (node for node in cluster.nodes if node and node.labels.get(key) == value)
            return len({domain_path(node, levels, rule.level) or node.name for node in nodes}) <= 1
    return False


def domain_of(cluster: Cluster, node_name: str, levels: Levels, key: str) -> dict[str, str]:
    """The nodeSelector for the domain that holds this node. Empty if labels cannot name it."""
    node, hostname = cluster.node(node_name), hostname_of(cluster, node_name)
    labels = domain_labels(node, levels, key) if node else {}
    return labels or ({keys.HOSTNAME: hostname} if hostname else {})


def selectors(cluster: Cluster, gang: Gang, plan: Plan, levels: Levels) -> Mapping[str, dict[str, str]]:
    """By podSet, the nodeSelector for the plan's domains at the levels that the podSet requires."""
    found: dict[str, dict[str, str]] = {pod_set.name: {} for pod_set in gang.pod_sets}
    for rule in gang.topology_requests:
        nodes = (node for name in rule.pod_sets for node in plan.nodes[name] if node)
        if rule.required and (node := next(nodes, "")):
            for name in rule.pod_sets:
                found[name] |= domain_of(cluster, node, levels, rule.level)
    return found


def domain_annotation(
    own: Fields, others: Iterable[Fields], shared: Mapping[str, str], levels: Levels
) -> str:
    """What tells a podSet's pods of their required domain, as `zone=a,rack=b`. Empty if they have none.

    `own` and `others` are the annotations of the podSets, and `shared` is this one's planned domain.
    """
    asked = [required_topology(own).get(key) for key in LEVEL_KEYS]
    asked += [required_topology(notes).get(keys.GANG_REQUIRED_TOPOLOGY) for notes in others]
    paths = (level_path(levels, level) for level in asked if level)
    return ",".join(f"{key}={shared.get(key, '')}" for key in dict.fromkeys(chain(*paths)))


def needs_pin(pod: Json) -> bool:
    """Whether a pod of a plan requires a topology that its own nodeSelector would not keep it to."""
    root = Fields(pod)
    return _only_pin_will_do(root) or bool(_unselected(root))


def selector_for_unpinned(pod: Json, neighbour: Mapping[str, str] | None) -> dict[str, str] | None:
    """What keeps a pod in its required domain when nobody will pin it. None if no nodeSelector can.

    `neighbour` has the labels of a node that runs another pod of its podSet, since the gang may have moved.
    """
    root = Fields(pod)
    selector = {key: (neighbour or {}).get(key) or value for key, value in _unselected(root).items()}
    return None if _only_pin_will_do(root) or not all(selector.values()) else selector


def _is_free_to_go(pod: Fields) -> bool:
    return keys.PLAN_LABEL not in pod["metadata"]["labels"] or keys.HOSTNAME in pod["spec"]["nodeSelector"]


def _only_pin_will_do(pod: Fields) -> bool:
    wishes = required_topology(pod["metadata"]["annotations"])
    return not _is_free_to_go(pod) and any(
        key in wishes for key in (*SLICE_KEYS, keys.SPREAD_REQUIRED_TOPOLOGY)
    )


def _unselected(pod: Fields) -> dict[str, str]:
    """The labels of its required domain that it does not select, with their planned values where known."""
    if _is_free_to_go(pod):
        return {}
    notes = pod["metadata"]["annotations"]
    wishes = required_topology(notes)
    domain = {wishes[key]: "" for key in LEVEL_KEYS if key in wishes}
    pairs = (pair.partition("=") for pair in notes.text(keys.REQUIRED_DOMAIN).split(",") if pair)
    domain |= {key: value for key, _, value in pairs}
    return {key: value for key, value in domain.items() if key not in pod["spec"]["nodeSelector"]}
