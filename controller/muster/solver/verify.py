"""Checks a plan pod by pod, as kube-scheduler and the kubelet will.

It shares no code with the search: it works on names and objects where the search works on arrays, so that
one fault cannot both make a bad plan and pass it. Both do ask `model` what a kubelet would admit, and which
volumes and devices kube-scheduler would choose.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, combinations, islice

from muster.model.binding import Arrival, Binder
from muster.model.cluster import Cluster
from muster.model.dra.node_devices import Demand
from muster.model.gang import Gang, GangSpread, Slot
from muster.model.levels import Levels, domain_path
from muster.model.node import Node
from muster.model.plan import Plan
from muster.model.podrules import PodTerm, Spread
from muster.model.quantity import format_amount
from muster.model.shape import PodShape
from muster.model.taints import untolerated

_MOST_REPORTED = 5


@dataclass(slots=True, eq=False)
class _Kind:
    """The planned pods of one shape."""

    name: str
    shape: PodShape
    nodes: Counter[str] = field(default_factory=Counter)
    waves: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


def violations(cluster: Cluster, gang: Gang, plan: Plan, levels: Levels) -> list[str]:
    """The first few things wrong with putting the gang's open slots where the plan says.

    The open slots must not be booked in `cluster`.
    """
    for pod_set in gang.pod_sets:
        if len(plan.nodes.get(pod_set.name, ())) != len(pod_set.shapes):
            return [f"the plan does not have one node for each pod of {pod_set.name}"]
    kinds: dict[tuple[str, int], _Kind] = {}
    for slot, shape in gang.open_slots():
        node = plan.node(slot)
        if cluster.node(node) is None:
            return [f"node {node} does not exist"]
        key = slot[0], id(shape)
        kind = kinds.get(key) or kinds.setdefault(key, _Kind(slot[0], shape))
        kind.nodes[node] += 1
        kind.waves[plan.wave(slot)][node] += 1
    stages = ([kind for kind in kinds.values() if kind.name in stage] for stage in gang.every_stage)
    faults = chain(
        *(_Verifier(cluster, at_once).check_stage(plan, gang.key) for at_once in stages),
        _Verifier(cluster, list(kinds.values())).check_whole(gang, plan, levels),
    )
    return list(islice(faults, _MOST_REPORTED))


class _Verifier:
    def __init__(self, cluster: Cluster, kinds: list[_Kind]) -> None:
        self._cluster, self._node_pods, self._kinds = cluster, cluster.node_pods, kinds
        self._domains: dict[str, dict[str | None, Counter[_Kind]]] = {}

    def check_whole(self, gang: Gang, plan: Plan, levels: Levels) -> Iterator[str]:
        """The rules that also tie pods which run in turn."""
        yield from self._unbound_claims()
        yield from self._volume_binding(gang)
        yield from self._topology(gang, plan, levels)
        for spread in gang.gang_spreads:
            if spread.required:
                yield from self._siblings(gang, spread, levels)

    def check_stage(self, plan: Plan, workload: tuple[str, str]) -> Iterator[str]:
        """The rules for pods that run at once."""
        arrivals: dict[str, list[tuple[PodShape, int]]] = defaultdict(list)
        for kind in self._kinds:
            for name, count in kind.nodes.items():
                arrivals[name].append((kind.shape, count))
                yield from self._suitability(kind, self._node(name))
        for name, pods in arrivals.items():
            yield from self._room(self._node(name), pods)
            yield from self._attach_limits(name, pods)
        yield from self._devices(plan, workload)
        yield from self._sole_claims()
        for kind in self._kinds:
            yield from self._anti_affinity(kind)
            if kind.shape.affinity:
                yield from self._affinity(kind)
            for constraint in kind.shape.spread:
                if constraint.hard:
                    yield from self._spread(kind, constraint, pinned=plan.pinnable)

    def _node(self, name: str) -> Node:
        return self._cluster.node(name) or Node(name)

    def _value(self, name: str, key: str) -> str | None:
        return self._node(name).labels.get(key)

    def _suitability(self, kind: _Kind, node: Node) -> Iterator[str]:
        shape = kind.shape
        if shape.obstacle:
            yield shape.obstacle
        if not node.usable:
            yield f"node {node.name} is cordoned or not ready"
        for rule in shape.own_rules + shape.volume_rules:
            if not rule.matches(node.name, node.labels):
                yield f"node {node.name} does not match {rule.source}"
        for taint in untolerated(node.taints, shape.tolerations):
            yield f"{kind.name} does not tolerate {taint} on node {node.name}"
        for feature in shape.features:
            if feature not in node.features:
                yield f"node {node.name} does not declare the feature {feature}"

    def _room(self, node: Node, pods: list[tuple[PodShape, int]]) -> Iterator[str]:
        present = [pod.shape for pod in self._node_pods.on(node.name)]
        for resource in {name for shape, _ in pods for name in shape.requests}:
            wanted = sum(shape.requests.get(resource, 0) * count for shape, count in pods)
            free = node.allocatable.get(resource, 0) - sum(
                shape.requests.get(resource, 0) for shape in present
            )
            if wanted > free:
                amounts = format_amount(resource, max(free, 0)), format_amount(resource, wanted)
                yield f"node {node.name} has {amounts[0]} {resource} free, not {amounts[1]}"
        ports = [shape.ports for shape, count in pods if shape.ports for _ in range(min(count, 2))]
        held = [shape.ports for shape in present if shape.ports] if ports else []
        for ours, theirs in [*combinations(ports, 2), *((a, b) for a in ports for b in held)]:
            yield from (
                f"host port {a.port} is taken on {node.name}" for a in ours for b in theirs if a.clashes(b)
            )
        if numa := self._cluster.numa.get(node.name):
            aligned = [
                shape.aligned for shape, count in pods if numa.tracked(shape.aligned) for _ in range(count)
            ]
            if aligned and not numa.admits(aligned + self._cluster.awaited_by_kubelet(node.name)):
                yield f"the kubelet of {node.name} could not align the pods to its NUMA zones"

    def _attach_limits(self, name: str, pods: list[tuple[PodShape, int]]) -> Iterator[str]:
        storage = self._cluster.storage

        def volumes(pods: list[tuple[PodShape, int]], side: str) -> set[tuple[str, Hashable]]:
            shapes = (shape for shape, count in pods if shape.has_claims for _ in range(count))
            mounts = enumerate(mount for shape in shapes for mount in storage.mounts(shape))
            return {(mount.driver, mount.volume or (side, number)) for number, mount in mounts}

        wanted = volumes(pods, "planned")
        if all(storage.attach_limit(name, driver) is None for driver, _ in wanted):
            return
        present = volumes([(pod.shape, 1) for pod in self._node_pods.on(name)], "present")
        counts = Counter(driver for driver, _ in wanted | present)
        for driver in sorted({driver for driver, _ in wanted - present}):
            if (limit := storage.attach_limit(name, driver)) is not None and counts[driver] > limit:
                yield f"node {name} would have {counts[driver]} volumes of {driver}, and attaches {limit}"

    def _devices(self, plan: Plan, workload: tuple[str, str]) -> Iterator[str]:
        arrivals: dict[str, dict[int, Counter[Demand]]] = defaultdict(lambda: defaultdict(Counter))
        for kind in self._kinds:
            if demand := self._cluster.devices.demand_of(kind.shape):
                for wave, nodes in kind.waves.items():
                    for name, count in nodes.items():
                        arrivals[name][wave][demand] += count
        for name, by_wave in arrivals.items():
            devices, waves = self._cluster.devices_on(name), [by_wave[wave] for wave in sorted(by_wave)]
            if not (
                devices.serves(waves, workload)
                if plan.pinnable
                else devices.could_serve(sum(waves, Counter()))
            ):
                yield f"a pod could be left without its devices on node {name}"

    def _volume_binding(self, gang: Gang) -> Iterator[str]:
        storage = self._cluster.storage
        kinds = [kind for kind in self._kinds if kind.shape.has_claims]
        specs = [mount.unbound for kind in kinds for mount in storage.mounts(kind.shape) if mount.unbound]
        if not specs:
            return
        binder = Binder(self._cluster, [gang.key])
        arrivals = [
            Arrival(binder.claims_on(mounts, self._node(name)), count, wave)
            for kind in kinds
            if (mounts := binder.unbound(kind.shape))
            for wave, nodes in kind.waves.items()
            for name, count in nodes.items()
        ]
        if not binder.serves(arrivals):
            limits = dict.fromkeys(storage.supply_of(spec.storage_class) for spec in specs)
            yield f"a claim could be left without a volume, within {' and '.join(limits)}"

    def _sole_claims(self) -> Iterator[str]:
        users: Counter[tuple[str, str]] = Counter()
        for kind in self._kinds:
            users.update(
                {(kind.shape.namespace, claim): kind.nodes.total() for claim in kind.shape.sole_claims}
            )
        for (namespace, claim), count in users.items():
            if count + len(self._node_pods.using_claim(namespace, claim)) > 1:
                yield f"claim {claim} is ReadWriteOncePod and has more than one user"

    def _unbound_claims(self) -> Iterator[str]:
        reach: dict[tuple[str, str], set[str | None]] = defaultdict(set)
        for kind in self._kinds:
            for claim, key in kind.shape.unbound_claims:
                users = self._node_pods.using_claim(kind.shape.namespace, claim)
                names = (*kind.nodes, *(pod.node for pod in users if self._cluster.node(pod.node)))
                reach[claim, key].update(self._value(name, key) or name for name in names)
        yield from (
            f"the users of claim {claim} differ in {key}" for (claim, key), v in reach.items() if len(v) > 1
        )

    def _topology(self, gang: Gang, plan: Plan, levels: Levels) -> Iterator[str]:
        def scattered(slots: list[Slot], key: str) -> bool:
            if all(slot in gang.fixed_slots for slot in slots):
                return False
            names = {
                gang.fixed_slots[slot] if slot in gang.fixed_slots else plan.node(slot) for slot in slots
            }
            nodes = [node for name in names if name and (node := self._cluster.node(name))]
            return len({domain_path(node, levels, key) or node.name for node in nodes}) > 1

        slots = {
            pod_set.name: [(pod_set.name, rank) for rank in range(len(pod_set.shapes))]
            for pod_set in gang.pod_sets
        }
        for rule in gang.topology_requests:
            if rule.required and scattered(
                [slot for name in rule.pod_sets for slot in slots[name]], rule.level
            ):
                yield f"{', '.join(rule.pod_sets)} would span more than one {rule.level}"
        for pod_set in gang.pod_sets:
            for layer in pod_set.slices:
                for first in range(0, len(pod_set.shapes), layer.size):
                    if scattered(slots[pod_set.name][first : first + layer.size], layer.level):
                        yield f"the slice of {pod_set.name} at rank {first} is not in one {layer.level}"

    def _siblings(self, gang: Gang, spread: GangSpread, levels: Levels) -> Iterator[str]:
        def domain(name: str) -> object:
            return domain_path(self._node(name), levels, spread.level) or name

        present: dict[object, set[object]] = defaultdict(set)
        for other, name in self._node_pods.other_gangs(spread.siblings, gang.name):
            present[domain(name)].add(other)
        own = {domain(name) for name in gang.fixed_slots.values() if name}
        for name in dict.fromkeys(name for kind in self._kinds for name in kind.nodes):
            if domain(name) not in own and len(present[domain(name)]) > spread.most:
                yield f"node {name} is in the {spread.level} of a gang that it is to be spread away from"

    def _anti_affinity(self, kind: _Kind) -> Iterator[str]:
        for term, owners in self._node_pods.repelling(kind.shape):
            taken = {self._value(owner.node, term.key) for owner in owners} - {None}
            for name in (name for name in kind.nodes if self._value(name, term.key) in taken):
                yield f"a running pod's anti-affinity on {term.key} keeps {kind.name} off node {name}"
        for term in kind.shape.anti_affinity:
            near = Counter(self._value(pod.node, term.key) for pod in self._node_pods.matching(term.query))
            itself = self._node_pods.selects(term.query, kind.shape)
            for value in {self._value(name, term.key) for name in kind.nodes} - {None}:
                beside = self._planned_by_domain(term.key)[value].items()
                near[value] += sum(
                    pods for other, pods in beside if self._node_pods.selects(term.query, other.shape)
                )
                if near[value] > itself:
                    yield f"the anti-affinity of {kind.name} is broken in {term.key}={value}"

    def _planned_by_domain(self, key: str) -> dict[str | None, Counter[_Kind]]:
        if key not in self._domains:
            self._domains[key] = defaultdict(Counter)
            for kind in self._kinds:
                for name, count in kind.nodes.items():
                    self._domains[key][self._value(name, key)][kind] += count
        return self._domains[key]

    def _selected(self, terms: list[PodTerm]) -> list[_Kind]:
        named = [
            requirement
            for requirement in terms[0].query.selector.requirements
            if requirement.operator == "In"
        ][:1]
        likely = [k for k in self._kinds if not named or k.shape.labels.get(named[0].key) in named[0].values]
        return [
            other for other in likely if all(self._node_pods.selects(t.query, other.shape) for t in terms)
        ]

    def _affinity(self, kind: _Kind) -> Iterator[str]:
        terms = list(kind.shape.affinity)

        def places(name: str) -> set[tuple[str, str | None]]:
            return {(term.key, self._value(name, term.key)) for term in terms}

        # A pod counts only if it matches every term.
        running = self._node_pods.matching(terms[0].query)
        bound = {
            pod.node for pod in running if all(self._node_pods.selects(t.query, pod.shape) for t in terms)
        }
        near = {place for name in bound for place in places(name) if place[1] is not None}
        selected = self._selected(terms)
        for wave in sorted({wave for member in (kind, *selected) for wave in member.waves}):
            arriving = [places(name) for other in selected for name in other.waves.get(wave, ())]
            for name in kind.waves.get(wave, ()):
                needed = places(name)
                labelled = all(value is not None for _, value in needed)
                # The first of a series may go anywhere, if whichever is first lands where the rest need it.
                first = (
                    not near
                    and kind in selected
                    and all(places_of_wave == needed for places_of_wave in arriving)
                )
                if not labelled or not (needed <= near or first):
                    yield f"the affinity of {kind.name} is not met on node {name}"
            near.update(place for wave_places in arriving for place in wave_places if place[1] is not None)

    def _spread(self, kind: _Kind, constraint: Spread, *, pinned: bool) -> Iterator[str]:
        domain_of = self._spread_domains(kind.shape, constraint)
        counts = bool(constraint.query.selector.requirements)  # an empty selector counts no pods
        on_node = self._node_pods.running_per_node(constraint.query) if counts else Counter[str]()
        in_domain = dict.fromkeys(domain_of.values(), 0)
        for name in on_node.keys() & domain_of.keys():
            in_domain[domain_of[name]] += on_node[name]
        selected = self._selected([PodTerm(constraint.query, constraint.key)]) if counts else []
        uneven = f"the spread of {kind.name} over {constraint.key} is broken on node"
        if constraint.honor_affinity:
            yield from (
                f"{uneven} {name}" for name in _above_skew(kind, constraint, selected, domain_of, in_domain)
            )
        for wave in sorted({wave for member in (kind, *selected) for wave in member.waves}):
            # At worst a pod comes last in its own domain, and before its wave has reached any other.
            fewest = _fewest(constraint, in_domain)
            for other in selected:
                for name, count in other.waves.get(wave, Counter()).items():
                    on_node[name] += count
                    if name in domain_of:
                        in_domain[domain_of[name]] += count
            for name in kind.waves.get(wave, ()):
                if constraint.honor_affinity:
                    if pinned and constraint.caps_pinned_pods and on_node[name] > constraint.max_skew:
                        yield f"the minDomains of {kind.name} would refuse a pod pinned to node {name}"
                elif name not in domain_of or in_domain[domain_of[name]] - fewest > constraint.max_skew:
                    yield f"{uneven} {name}"

    def _spread_domains(self, shape: PodShape, constraint: Spread) -> dict[str, str]:
        """The nodes that the constraint counts, each with its domain."""
        keys = tuple(spread.key for spread in shape.spread if spread.hard)
        rules = shape.own_rules if constraint.honor_affinity else ()
        tolerations = shape.tolerations if constraint.honor_taints else None
        return self._cluster.memo(
            (_Verifier, constraint.key, keys, rules, tolerations),
            lambda: {
                node.name: node.labels[constraint.key]
                for node in self._cluster.nodes
                if node is not None
                and all(key in node.labels for key in keys)
                and all(rule.matches(node.name, node.labels) for rule in rules)
                and not (tolerations is not None and untolerated(node.taints, tolerations))
            },
        )


def _fewest(constraint: Spread, in_domain: Mapping[str, int]) -> int:
    return min(in_domain.values()) if len(in_domain) >= constraint.min_domains else 0


def _above_skew(
    kind: _Kind,
    constraint: Spread,
    selected: list[_Kind],
    domain_of: Mapping[str, str],
    running: Mapping[str, int],
) -> Iterator[str]:
    """The nodes on which no order of binding would keep to the constraint, were the pods not pinned.

    Pods that it only counts can come before the kind's elsewhere, and after them in their domain.
    """
    everyone, bound_by_it = dict(running), dict(running)
    for other in selected:
        for name in other.nodes.keys() & domain_of.keys():
            everyone[domain_of[name]] += other.nodes[name]
            if other is kind or (kind in selected and constraint in other.shape.spread):
                bound_by_it[domain_of[name]] += other.nodes[name]
    most = _fewest(constraint, everyone) + constraint.max_skew
    return (name for name in kind.nodes if name not in domain_of or bound_by_it[domain_of[name]] > most)
