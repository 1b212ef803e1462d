"""From a plan to podSetUpdates that Kueue can merge.

A key that the pods already have with another value would make Kueue finish the Workload for good.

What Muster chooses is a preference, so no pod keeps it if a pin can do instead. The webhook takes it off a
pod that is made from a template, and a pod that waits behind Muster's gate already is not given it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from muster.api import keys
from muster.api.placement import PlacementSpec, PodSetPlacement
from muster.cache import checks
from muster.cache.pins import hostname_of
from muster.cache.pods import ManagedPod
from muster.gangs import elastic, required
from muster.gangs.unpinned import is_left_unpinned
from muster.model.catalog import Catalog
from muster.model.cluster import Cluster
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.gang import Gang, PodSet
from muster.model.levels import Levels, domain_path
from muster.model.operators import MAKE_PODS_FIRST, MERGE_SELECTORS, RESTORE_SELECTORS
from muster.model.plan import Plan
from muster.model.workload import Workload, WorkloadPodSet


def _is_of(workload: Workload, kinds: Collection[str]) -> bool:
    return any(owner.kind in kinds for owner in workload.owners)


def pods_come_first(workload: Workload) -> bool:
    """Whether its pods are made before it is admitted. Its templates then lack their labels."""
    return _is_of(workload, MAKE_PODS_FIRST)


def lay_out(cluster: Cluster, gang: Gang, plan: Plan, levels: Levels) -> list[PodSetPlacement]:
    """For each podSet its slots, the domains that they share, and whether each pod needs a pin of its own."""
    in_waves = len({plan.wave(slot) for slot, _ in gang.open_slots()}) > 1

    def one(pod_set: PodSet) -> PodSetPlacement:
        nodes, waves = plan.nodes[pod_set.name], plan.waves.get(pod_set.name, ())
        selector = _shared_domains(cluster, pod_set, set(nodes) - {""}, levels)
        return PodSetPlacement(
            name=pod_set.name,
            nodes=list(nodes),
            waves=list(waves) if any(waves) else None,
            node_selector=selector,
            pinned=in_waves or keys.HOSTNAME not in selector,
        )

    return [one(pod_set) for pod_set in gang.pod_sets]


def pod_set_updates(
    spec: PlacementSpec,
    workload: Workload,
    ours: Sequence[str],
    pods: Sequence[ManagedPod],
    levels: Levels,
    catalog: Catalog,
) -> list[Json]:
    """`pods` are those that Kueue's gate holds. Raises InputError if Kueue could not merge the updates."""
    given = checks.updates_of(workload, ours[0]) if checks.is_admitted(workload) else []
    if given and Fields(given[0])["labels"].text(keys.PLAN_LABEL) == spec.plan:
        return given
    updates: list[Json] = []
    members = {
        pod_set.name: [pod for pod in pods if len(workload.pod_sets) == 1 or pod.pod_set == pod_set.name]
        for pod_set in workload.pod_sets
    }
    asked = {
        pod_set.name: required.annotations_of(pod_set, [Fields(pod.raw) for pod in members[pod_set.name]])
        for pod_set in workload.pod_sets
    }
    is_gang = sum(len(placed.nodes) for placed in spec.pod_sets) > 1
    for placed, pod_set in zip(spec.pod_sets, workload.pod_sets, strict=True):
        own = members[pod_set.name]
        theirs = list(_other_updates(workload, pod_set, ours))
        selector, unselect, is_gated = _delivery(
            workload, pod_set, placed, own or pods, theirs, _not_of_flavors(levels, pod_set, catalog)
        )
        sources = [pod_set.template["metadata"], *(Fields(pod.raw)["metadata"] for pod in own), *theirs]
        taken = [source.labels("labels") for source in sources]
        labels = {keys.PLAN_LABEL: spec.plan} | ({keys.PIN_LABEL: "true"} if is_gated else {})
        for key, value in labels.items():
            if _clashes(taken, key, value):
                raise InputError(
                    f"podSet {placed.name} sets the label {key}, which is Muster's to set; create the job "
                    "again without it"
                )
        labels_known = own or not pods_come_first(workload)
        if labels_known and not _clashes(taken, keys.CLASS_LABEL, spec.workload_class):
            labels[keys.CLASS_LABEL] = spec.workload_class.value
        notes = {} if unselect is None else {keys.UNSELECT: ",".join(unselect)}
        domain = required.domain_annotation(asked[pod_set.name], asked.values(), placed.node_selector, levels)
        is_free = not any(keys.REQUIRED_DOMAIN in source["annotations"] for source in sources)
        if domain and is_gang and is_gated and is_free:
            notes[keys.REQUIRED_DOMAIN] = domain
        update = {"name": placed.name, "labels": labels} | ({"annotations": notes} if notes else {})
        updates.append(_with_selector(update, selector))
    return updates


def kept_selectors(workload: Workload, check: str) -> dict[str, dict[str, str]]:
    """By podSet, the part of the check's nodeSelector that a new pod keeps."""
    kept = {}
    for update in workload.checks[check].each("podSetUpdates"):
        unselect = update["annotations"].text(keys.UNSELECT).split(",")
        selector = update.labels("nodeSelector")
        kept[update.text("name")] = {key: value for key, value in selector.items() if key not in unselect}
    return kept


def narrowed_to(updates: Sequence[Json], wanted: Mapping[str, Collection[str]]) -> list[Json]:
    """The updates with only these nodeSelector keys for each podSet."""

    def narrowed(update: Json) -> Json:
        selector, names = update.get("nodeSelector", {}), wanted.get(update["name"], ())
        return _with_selector(update, {key: value for key, value in selector.items() if key in names})

    return [narrowed(update) for update in updates]


def still_shared(cluster: Cluster, spec: PlacementSpec, kept: Mapping[str, Collection[str]]) -> PlacementSpec:
    """The plan without the domains that some slot has left, unless its pods have `kept` them."""

    def trimmed(placed: PodSetPlacement) -> PodSetPlacement:
        nodes = [node for name in set(placed.nodes) if (node := cluster.node(name))]
        selector = {
            key: value
            for key, value in placed.node_selector.items()
            if key in kept.get(placed.name, ()) or all(node.labels.get(key) == value for node in nodes)
        }
        pinned = placed.pinned or keys.HOSTNAME in placed.node_selector.keys() - selector.keys()
        return placed.model_copy(update={"node_selector": selector, "pinned": pinned})

    return spec.model_copy(update={"pod_sets": [trimmed(placed) for placed in spec.pod_sets]})


def _delivery(
    workload: Workload,
    pod_set: WorkloadPodSet,
    placed: PodSetPlacement,
    pods: Sequence[ManagedPod],
    theirs: Sequence[Fields],
    choices: Levels,
) -> tuple[dict[str, str], list[str] | None, bool]:
    """The nodeSelector to give, the keys that the webhook takes off, and whether the pods get the gate.

    `choices` are the keys by which a plan can narrow this podSet.
    """
    template = pod_set.template
    taken = {key for source in (template["spec"], *theirs) for key in source.labels("nodeSelector")}
    selector = {key: value for key, value in placed.node_selector.items() if key not in taken}
    # Pods that get no pin, as those of an elastic job's later slices, have only the selector to go by.
    stays = is_left_unpinned(placed) or pod_set.is_placed_by_kueue or elastic.is_elastic(workload)
    if pods_come_first(workload):
        is_gated = all(pod.gated for pod in pods) if pods else placed.pinned
        return ({}, None, True) if is_gated and not stays else (selector, None, placed.pinned)
    # No key can be taken off these. In the second, another value of the annotation would clash.
    if _is_of(workload, RESTORE_SELECTORS) or keys.UNSELECT in template["metadata"]["annotations"]:
        return (selector, None, placed.pinned) if stays else ({}, None, True)
    keeps_keys = _is_of(workload, MERGE_SELECTORS)
    had_none = pod_set.is_placed_by_kueue and not placed.node_selector
    earlier = choices if keeps_keys and checks.evictions(workload) and not had_none else ()
    wanted = taken | selector.keys() if stays else taken
    unselect = [key for key in dict.fromkeys((*selector, *earlier)) if key not in wanted and key in choices]
    return selector, unselect if unselect or earlier else None, placed.pinned or bool(unselect) or not stays


def _not_of_flavors(levels: Levels, pod_set: WorkloadPodSet, catalog: Catalog) -> Levels:
    """Kueue keeps the pods on their flavor's nodes by its labels, so the webhook must take none off."""
    flavors = (catalog.get("ResourceFlavor", name) for name in pod_set.flavors)
    theirs = {key for flavor in flavors if flavor for key in flavor["spec"].labels("nodeLabels")}
    if theirs.intersection(pod_set.template["metadata"]["annotations"].text(keys.UNSELECT).split(",")):
        raise InputError(f"podSet {pod_set.name} sets {keys.UNSELECT}, which is Muster's to set; remove it")
    return tuple(key for key in (*levels, keys.HOSTNAME) if key not in theirs)


def _with_selector(update: Json, selector: Mapping[str, str]) -> Json:
    rest = {key: value for key, value in update.items() if key != "nodeSelector"}
    return rest | {"nodeSelector": selector} if selector else rest


def _shared_domains(cluster: Cluster, pod_set: PodSet, names: set[str], levels: Levels) -> dict[str, str]:
    """These are labels of nodes that the verifier has matched against every other nodeSelector that the
    pods get, so no key can have another value there. A level that the pods select already is not Muster's.
    """
    nodes = [node for name in names if (node := cluster.node(name))]
    selector = {}
    # A selector hides the other domains from a spread constraint that counts them.
    if not any(rule.hard and rule.caps_pinned_pods for shape in pod_set.shapes for rule in shape.spread):
        for key in levels:
            paths = {domain_path(node, levels, key) for node in nodes}
            if len(paths) == 1 and None not in paths and key not in pod_set.shapes[0].node_selector:
                selector[key] = nodes[0].labels[key]
    if len(nodes) == 1 and (hostname := hostname_of(cluster, nodes[0].name)):
        selector[keys.HOSTNAME] = hostname
    return selector


def _other_updates(workload: Workload, pod_set: WorkloadPodSet, ours: Sequence[str]) -> Iterator[Fields]:
    for name, check in workload.checks.items():
        if name not in ours:
            yield from (
                update for update in check.each("podSetUpdates") if update.text("name") == pod_set.name
            )


def _clashes(taken: Sequence[Mapping[str, str]], key: str, value: str) -> bool:
    return any(labels.get(key, value) != value for labels in taken)
