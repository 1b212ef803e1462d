"""Placeholder pods on held and booked room, and how any placeholder makes way.

Room passes from a placeholder to a pod without ever being free: the pod is pinned, kube-scheduler refuses it,
Muster nominates it to its node, and only then is the placeholder deleted. kube-scheduler keeps room for a
nominated pod against all of no higher priority. A placeholder that does not fit yet is nominated too, and
so collects the room that frees up bit by bit.

A pod of a higher priority than placeholders must never be refused because of one, since kube-scheduler might
then preempt some other pod for it. So there the placeholder goes first, and the pod waits for that. So does
a replica without a pin, whose nomination would not outlast a refusal.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from muster.api import keys
from muster.cache.pods import ManagedPod, nominate
from muster.cache.writes import Key, Write
from muster.capacity.assumed import AssumedPlacement
from muster.capacity.bookings import Kind
from muster.gangs.fitting import grown
from muster.model.fields import Json
from muster.model.podrules import affinity_for
from muster.model.shape import PodShape
from muster.provisioning.objects import POD, Name, PlaceholderCache, digest, manifest, node_of, pod_spec
from muster.workload import replicas
from muster.workload.info import WorkloadInfo
from muster.workload.recovery import planned_gang
from muster.workload.state import ClusterState


class WantedPlaceholders:
    """One step's view of the placeholders that are to exist."""

    def __init__(self, state: ClusterState, cache: PlaceholderCache) -> None:
        self._state, self._cache = state, cache
        self.wanted: dict[Name, Json] = {}
        self._nodes: dict[Name, str] = {}
        self._counts: Counter[str] = Counter()
        self._arriving: dict[str, list[ManagedPod]] = defaultdict(list)
        """By node, the pods of plans that are pinned and not yet bound."""
        self._cleared: dict[str, set[Key]] = defaultdict(set)
        """By node, the Workloads for whose pods placeholders go first."""
        for info in state.workloads.values():
            if info.assumed and info.reservation:
                self._take_plan(info, info.assumed)
        self.pressed = {node for node, pods in self._arriving.items() if any(pod.nominated for pod in pods)}
        """The nodes on which placeholders have to make way now."""
        self.pressed |= self._cleared.keys()
        for info in (state.workloads[key] for key in state.holds):
            if info.policy.placeholders.defend:
                for held in (booking for booking in state.ledger.of(info.key) if booking.kind is Kind.HELD):
                    # Whoever has a plan on a held node was allowed there: it backfills, or outranks the hold.
                    if held.node not in self.pressed:
                        self._want(info, held.node, held.shape, create=held.node not in self._arriving)

    def obstructed(self) -> set[Key]:
        leaving = (obj for name, obj in self._cache.objects.items() if name not in self.wanted)
        return {key for obj in leaving for key in self._cleared.get(node_of(obj), ())}

    def nominations(self) -> Iterator[Write]:
        taken = self._cache.nodes()
        for node in sorted(taken & self._arriving.keys()):
            for pod in self._arriving[node]:
                if pod.refusal and not pod.nominated:
                    yield nominate(pod.key, pod.version, node)
        for name, node in self._nodes.items():
            if (placeholder := self._cache.objects.get(name)) and not node_of(placeholder):
                version = placeholder["metadata"].text("resourceVersion")
                yield nominate((keys.PLACEHOLDER_NAMESPACE, name[1]), version, node)

    def _take_plan(self, info: WorkloadInfo, assumed: AssumedPlacement) -> None:
        """A hold's placeholders stay until its pods come. New ones are only for a gang that has started."""
        slots = assumed.slots
        if not (unbound := slots.unbound()):
            return
        gang = grown(planned_gang(self._state.cache, info), info.history.observed)
        plan, shapes = assumed.plan, {pod_set.name: pod_set.shapes for pod_set in gang.pod_sets}
        has_started = any(pod.node for pod in slots.pods_by_slot.values())
        priority_of = self._state.cache.pod_priority
        is_unpinned = replicas.is_unpinned(assumed.spec)
        needs_free_room = {
            pod_set.name
            for pod_set in info.workload.pod_sets
            if is_unpinned or priority_of(pod_set.template["spec"]) > 0
        }
        ungated = {pod_set.name for pod_set in assumed.spec.pod_sets if not pod_set.pinned}
        later = slots.later_steps(gang)  # their placeholders would take the room of the steps before them
        for slot in unbound:
            pod, node = slots.pods_by_slot.get(slot), plan.node(slot)
            if pod and not pod.gated and slot in slots.located:
                self._arriving[slots.located[slot]].append(pod)
            is_let_go = pod and not pod.gated and (pod.nominated or slot not in slots.located)
            # Without a gate, the check's being Ready is the last moment at which a pod can be held back.
            if node and slot[0] in needs_free_room and (pod or slot[0] in ungated):
                self._cleared[node].add(info.key)
            elif node and info.policy.placeholders.defend and not is_let_go and slot[0] not in later:
                self._want(info, node, shapes[slot[0]][slot[1]], create=has_started and pod is None)

    def _want(self, info: WorkloadInfo, node: str, shape: PodShape, *, create: bool) -> None:
        """Placeholders of one size on one node are alike, so a hold's serve the plan that follows it."""
        kind = digest(info.workload.uid, node, sorted(shape.requests.items()))
        name = (POD, f"slot-{kind}-{self._counts[kind]}")
        if self._state.cluster.node(node) is None or not (create or name in self._cache.objects):
            return
        self._counts[kind] += 1
        requests = +Counter({key: n - shape.counted_devices.get(key, 0) for key, n in shape.requests.items()})
        spec = {
            **pod_spec(requests, shape.tolerations, info.policy.placeholders.image),
            "affinity": affinity_for(node),
        }
        notes = {keys.PLACEHOLDER_FOR: "/".join(info.key)}
        self.wanted[name], self._nodes[name] = manifest(*name, "slot", notes, {"spec": spec}), node
