"""Who places a Workload: Muster, another placer, or nobody, in which case it must not require a topology."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from muster.api import keys
from muster.cache.snapshot import Snapshot
from muster.classify.foreign import left_to_scheduler
from muster.gangs import devices, elastic, required
from muster.model.cluster import Cluster
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.gang import Gang
from muster.model.levels import Levels
from muster.model.wishes import KUEUE_SPELLING, REQUIRING_KEYS
from muster.model.workload import Workload, WorkloadPodSet

KUEUES_SPELLING = (
    "on a flavor with a topologyName, ask with Kueue's own annotations, such as "
    f"{KUEUE_SPELLING[keys.REQUIRED_TOPOLOGY]}"
)
_UNGATED = (
    f"but were created without the gate {keys.GATE}; give the namespace the label {keys.ENABLED_LABEL}=true, "
    "and create them again"
)
_VARIANT_FLAVORS = "kueue.x-k8s.io/workload-allowed-resource-flavors"


class Unplannable(Exception):
    """Muster makes no plan for this Workload, and lets it pass through unpinned. The message says why."""

    def __init__(self, reason: str, warning: str = "") -> None:
        """`warning` is about a required topology that Muster cannot see to."""
        super().__init__(f"{reason}; {warning}" if warning else reason)
        self.warning = warning


class HeldBack(InputError):
    """A valid Workload waits, since it could not start as it asks. The message has the remedy."""


def leave_to_others(workload: Workload, snapshot: Snapshot) -> None:
    """Raises Unplannable where pods run whatever Muster answers, and a Retry would only stop them."""
    templates = [pod_set.template["metadata"]["annotations"] for pod_set in workload.pod_sets]
    if any(snapshot.controller_of(name) == keys.MULTIKUEUE_CONTROLLER for name in workload.checks):
        key = next((key for key in REQUIRING_KEYS for notes in templates if key in notes), "")
        warning = f"only a worker cluster with Muster's check keeps its {key}; Kueue's spelling needs none"
        raise Unplannable("MultiKueue runs its pods on another cluster", warning if key else "")
    if elastic.grows_running_job(workload) and not elastic.is_pinnable(workload):
        is_sliced = any(key in notes for key in required.SLICE_KEYS for notes in templates)
        warning = "its new pods stay gated, as no plan keeps their slices; create the job again at this size"
        raise Unplannable("it scales up an elastic job that runs unpinned", warning if is_sliced else "")


def has_kueue_topology(pod_set: WorkloadPodSet, snapshot: Snapshot) -> bool:
    """Whether Kueue chooses the domain of each of its pods. Before it has quota, its flavors tell."""
    if pod_set.assignment:
        return pod_set.is_placed_by_kueue
    flavors = (snapshot.catalog.get("ResourceFlavor", name) for name in pod_set.flavors)
    return any(flavor and "topologyName" in flavor["spec"] for flavor in flavors)


def is_placed_by_kueue(workload: Workload, snapshot: Snapshot) -> bool:
    placed = [
        has_kueue_topology(pod_set, snapshot) for pod_set in workload.pod_sets if pod_set.remaining_count
    ]
    return bool(placed) and all(placed)


def needs_muster(pod_set: WorkloadPodSet, annotations: Fields, snapshot: Snapshot) -> bool:
    """Whether the podSet requires a topology of which Kueue's topology-aware scheduling knows nothing."""
    wishes = required.in_musters_spelling(annotations)
    known = pod_set.requested_topology() if pod_set.is_placed_by_kueue else {}
    if not pod_set.assignment and has_kueue_topology(pod_set, snapshot):
        spellings = keys.FROM_KUEUE_TOPOLOGY.items()
        known = {ours: annotations.text(theirs) for theirs, ours in spellings if theirs in annotations}
    if keys.REQUIRED_TOPOLOGY in wishes and wishes.get(keys.PODSET_GROUP) != known.get(keys.PODSET_GROUP):
        return True
    if keys.SPREAD_REQUIRED_TOPOLOGY in wishes:
        return True
    if keys.SLICE_CONSTRAINTS in wishes and keys.SLICE_CONSTRAINTS not in known:
        return True
    return any(
        wishes[key] != known.get(key) for key in (*required.LEVEL_KEYS, keys.SLICE_TOPOLOGY) if key in wishes
    )


def members_of(workload: Workload, pod_set: WorkloadPodSet, pods: Sequence[Json]) -> list[Fields]:
    """Those of the Workload's pods that belong to the podSet, by name."""

    def belongs(pod: Fields) -> bool:
        metadata = pod["metadata"]
        named = (
            metadata["labels"].text(keys.KUEUE_PODSET),
            metadata["annotations"].text(keys.KUEUE_ROLE_HASH),
        )
        return len(workload.pod_sets) == 1 or pod_set.name in named

    return sorted(filter(belongs, map(Fields, pods)), key=lambda pod: pod["metadata"].text("name"))


def kueue_suffices(workload: Workload, snapshot: Snapshot, pods: Sequence[Json]) -> bool:
    """Whether Kueue places all of its pods, and knows of all that they require."""
    return is_placed_by_kueue(workload, snapshot) and not any(
        needs_muster(pod_set, source["metadata"]["annotations"], snapshot)
        for pod_set in workload.pod_sets
        for source in members_of(workload, pod_set, pods) or [pod_set.template]
    )


def stands(reason: str) -> str:
    """The words for a Workload that Muster leaves to Kueue's topology-aware scheduling."""
    return f"Kueue's topology assignment stands: {reason}"


def why_unmodelled(workload: Workload, snapshot: Snapshot) -> str:
    """What the Workload has that the solver cannot take into account. Empty if nothing."""
    specs = {pod_set.name: pod_set.template["spec"] for pod_set in workload.pod_sets}
    if reason := devices.why_unmodelled(workload, snapshot):
        return reason
    if reason := next(
        filter(None, (left_to_scheduler(pod_set.template) for pod_set in workload.pod_sets)), ""
    ):
        return reason
    nodes = [snapshot.cluster.node(spec.text("nodeName")) for spec in specs.values()]
    if all(node and node.ready and not node.usable for node in nodes):
        return "its pods name their own node, which is cordoned"
    return ""


def without_plan(reason: str, gang: Gang, cluster: Cluster, levels: Levels) -> Exception:
    """What becomes of a gang that nobody places, for this reason."""
    rules = [rule for rule in gang.topology_requests if not required.is_selected(rule, gang, cluster, levels)]
    if unkept := required.levels_of(replace(gang, topology_requests=tuple(rules))):
        return HeldBack(
            f"{reason}, so Muster makes no plan, and nothing would keep its pods to the required "
            f"{unkept[0]}; name one such domain in its nodeSelector, only prefer that level, or use "
            "Kueue's annotation on a flavor with a topologyName"
        )
    return Unplannable(reason)


def lacks_gate(pod: Fields) -> bool:
    """Whether a pod waits for Kueue, and will go to kube-scheduler without waiting for Muster."""
    gates = {gate.text("name") for gate in pod["spec"].each("schedulingGates")}
    return keys.KUEUE_GATE in gates and keys.GATE not in gates


def check_reachable(
    workload: Workload, gang: Gang, members: Mapping[str, Sequence[Fields]], snapshot: Snapshot
) -> None:
    """Raises HeldBack if no plan could be passed on to the pods. Nothing is then evicted or held for it."""
    has_parent = any(owner.kind == "Workload" for owner in workload.owners)
    if has_parent and _VARIANT_FLAVORS in Fields(workload.raw)["metadata"]["annotations"]:
        raise HeldBack(
            "Kueue's concurrent admission would drop its plan; use a ClusterQueue without that policy"
        )
    for pod_set, wanted in zip(workload.pod_sets, gang.pod_sets, strict=True):
        name, pods = pod_set.name, members[pod_set.name]
        is_labelled = any(keys.PLAN_LABEL in pod["metadata"]["labels"] for pod in (pod_set.template, *pods))
        if is_labelled and not elastic.is_later_slice(workload):
            raise HeldBack(
                f"podSet {name} sets the label {keys.PLAN_LABEL}, which is Muster's to set; create the job "
                "again without it"
            )
        if any(spread.required for spread in gang.gang_spreads) and any(map(lacks_gate, pods)):
            raise HeldBack(f"the pods of podSet {name} require a spread, {_UNGATED}")
        if not required.has_slices(wanted):
            continue
        if pod_set.is_placed_by_kueue:
            is_by_node = any(keys.HOSTNAME in domain for domain in pod_set.assigned_domains())
            if not is_by_node and needs_muster(pod_set, required.annotations_of(pod_set, pods), snapshot):
                raise HeldBack(f"Kueue places podSet {name} without knowing of its slices; {KUEUES_SPELLING}")
        elif any(map(lacks_gate, pods)):
            raise HeldBack(f"the pods of podSet {name} require slices, {_UNGATED}")
