"""One policy's orders: gather its blocked gangs, ask for their nodes once, and end each order."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from muster.api.placement_policy import PlacementPolicySpec
from muster.api.provisioning import Method, NodeShape
from muster.cache.writes import Key
from muster.gangs.build import Unplannable
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.gang import MOST_PODS, Gang
from muster.model.shape import PodShape
from muster.provisioning import choice, pending
from muster.provisioning.backoff import ShapeBackoff
from muster.provisioning.choice import NodeChoice, NodesTask
from muster.provisioning.mismatches import Deliveries, ShapeMismatch, left_out
from muster.provisioning.nodes import NodesByShape, OfferedShape, is_shared, nodes_by_shape, tolerations_for
from muster.provisioning.objects import POD, REQUEST, TEMPLATE, Name, PlaceholderCache, digest
from muster.provisioning.requests import (
    NodeRequest,
    NodeRequestItem,
    credited,
    is_true,
    objects_of,
    on_their_way,
    refusal,
)
from muster.provisioning.shape_sources import ListedShapes, ShapeSource
from muster.solver.problem import filters
from muster.solver.purchase import Purchase
from muster.workload.gangs import gang_to_place
from muster.workload.info import WorkloadInfo
from muster.workload.reports import LogRecord, Outcome
from muster.workload.state import ClusterState, ProvisioningStatus

_GATHERING = ProvisioningStatus("gathering the gangs to ask for nodes for", hopeful=True)
_UNWANTED = "withdrawn, since no gang waits for it"
_SHORTEST_PAUSE_SECONDS = 0.1
_PAUSE_FACTOR = 4
_JOIN_FACTOR = 6


@dataclass(frozen=True, slots=True)
class _Question:
    """A search for nodes that is under way, and what it was made for."""

    task: NodesTask
    demand: Hashable
    supply: Hashable
    reservations: frozenset[str]
    is_complete: bool
    flaws: Mapping[Key, str]


class Provisioner:
    def __init__(self, state: ClusterState, cache: PlaceholderCache, name: str) -> None:
        self._state, self._cache, self._name = state, cache, name
        self.policy = PlacementPolicySpec.model_construct()
        """With the shapes that its source has on offer."""
        self._source: ShapeSource = ListedShapes(())
        self.orders: list[NodeRequest] = []
        self.statuses: dict[str, ProvisioningStatus] = {}
        """By reservation."""
        self.reports: list[LogRecord] = []
        self._made: set[Name] = set()
        """The pods and requests that have existed. None is made twice, lest it bring a second node."""
        self._kept: dict[Name, Json] = {}
        self._backoff, self._deliveries = ShapeBackoff(), Deliveries()
        self._question: _Question | None = None
        self._answered: Hashable = None
        self._gathering_since: float | None = None
        self._paused_until = 0.0
        self._joins: dict[str, tuple[float, float]] = {}
        """By order, when the first and the last of its nodes so far have joined."""

    @property
    def task(self) -> NodesTask | None:
        """The search whose answer it awaits."""
        return self._question.task if self._question else None

    def set_policy(self, policy: PlacementPolicySpec, source: ShapeSource) -> None:
        earlier, self.policy, self._source = self.policy.provisioning.shapes, policy, source
        self._set_shapes(source.until_next_search(earlier))

    def _offer(self, gangs: Collection[Gang]) -> None:
        ordered = [shape for order in self.orders for shape in order.shapes or ()]
        self._set_shapes(self._source.on_offer(gangs, self._state.cache.levels(self.policy), ordered))

    def _set_shapes(self, shapes: Collection[NodeShape]) -> None:
        settings = self.policy.provisioning.model_copy(update={"shapes": list(shapes)})
        self.policy = self.policy.model_copy(update={"provisioning": settings})

    def resume(self, orders: list[NodeRequest]) -> None:
        """Take over the orders from before a restart. If one has had pods, those missing have made way."""
        self.orders = orders
        self._offer(())
        self._count_nodes(())
        for order in self.orders:
            pods = {(POD, name) for name in order.pod_names()}
            if order.revision or not pods.isdisjoint(self._cache.objects):
                self._made |= pods

    def requeue_at(self) -> float | None:
        times = (
            self._due(),
            self._joining_until(),
            *self._backoff.backed_off.values(),
            *(order.deadline for order in self.orders),
        )
        return min((when for when in times if when is not None), default=None)

    def told(self) -> dict[str, ProvisioningStatus]:
        """The statuses, which also say whether nodes are joining."""
        if self._joining_until() is None:
            return self.statuses
        return {key: replace(status, is_joining=status.hopeful) for key, status in self.statuses.items()}

    def _joining_until(self) -> float | None:
        """The nodes of an order are gathered as its gangs were, but one that is late keeps nobody waiting."""
        seconds = self.policy.provisioning.gather_seconds
        ends = (min(last + seconds, first + _JOIN_FACTOR * seconds) for first, last in self._joins.values())
        return max((end for end in ends if end > self._state.now), default=None)

    def step(self, blocked: Collection[WorkloadInfo], is_complete: bool) -> None:
        """Gives each gang its status. `is_complete` is false while others have yet to be solved."""
        now, reservations = self._state.now, frozenset(info.reservation for info in blocked)
        self._backoff.expire(now)
        self._backoff.keep_rounds({info.key for info in blocked if info.reservation in self.statuses})
        self._count_nodes([info.key for info in blocked])
        self.orders = pending.handed_over(self.orders, self._asking())
        self._end_orders(blocked)
        if not is_complete:  # or a newcomer would take the nodes from those that await the rest
            self._joins.clear()
        self.statuses = dict.fromkeys(reservations, _GATHERING) | self.statuses
        if self._question:
            return
        demand = (self._state.capacity_generation, is_complete, reservations)
        is_new = any(self.statuses[reservation] is _GATHERING for reservation in reservations)
        if not blocked and not self.orders:
            self._gathering_since = None
        elif self._gathering_since is None and (is_new or self._answered != (demand, self._supply())):
            self._gathering_since = now
        if (due := self._due()) is not None and now >= due:
            self._gathering_since = None
            self._question = self._ask(blocked, demand, is_complete)

    def take_answer(self, found: NodeChoice | None, blocked: Collection[WorkloadInfo]) -> None:
        """Order the nodes that the search has chosen. With None it has failed."""
        asked, self._question = self._question, None
        assert asked is not None
        if asked.supply != self._supply():  # an order has ended, or has lost a pod
            self._gathering_since = 0.0
            return
        surveyed = [info for info in blocked if info.reservation in asked.reservations]
        for info in surveyed:  # so that no quota is kept for ever
            self.statuses[info.reservation] = ProvisioningStatus("no nodes could be chosen")
        if found:
            pause = max(_SHORTEST_PAUSE_SECONDS, _PAUSE_FACTOR * found.seconds)
            self._paused_until = self._state.now + pause
            if is_complete := asked.is_complete and len(surveyed) == len(blocked):
                self._withdraw(found.purchase)
            found = replace(found, coming=on_their_way(self.orders) - self._unasked())
            if nodes := self._make_up(Counter(found.purchase.nodes), is_complete):
                self._order(nodes)
            for info in surveyed:
                if info.key not in found.purchase.served:
                    self._backoff.end_round(info.key, self._open())
                self.statuses[info.reservation] = self._status(info.key, found, asked.flaws.get(info.key, ""))
        self._answered = (asked.demand, self._supply())

    def wanted(self, pressed: Collection[str]) -> dict[Name, Json]:
        """The objects that are to exist. A pod on a `pressed` node makes way for the pods of a plan."""
        existing, wanted = self._cache.objects, {}
        for order in self.orders:
            made = objects_of(order, self._nodes().shapes, self.policy)
            has_templates = all(
                name in existing for name in made if name[0] == TEMPLATE and name != order.progress
            )
            for name, body in made.items():
                if name[0] == TEMPLATE:
                    wanted[name] = body
                elif name in existing:
                    self._made.add(name)
                    if existing[name]["spec"].text("nodeName") not in pressed:
                        wanted[name] = body
                elif has_templates and name not in self._made:
                    wanted[name] = body
        if any(order.progress and order.progress not in existing for order in self.orders):
            # Until it is stored which nodes have counted, a restart needs the old records to count again.
            wanted |= {name: body for name, body in self._kept.items() if name in existing}
        self._kept = {name: body for name, body in wanted.items() if name[0] != POD}
        return wanted

    def _due(self) -> float | None:
        if self._gathering_since is None or self._question:
            return None
        return max(self._gathering_since + self.policy.provisioning.gather_seconds, self._paused_until)

    def _nodes(self) -> NodesByShape:
        return nodes_by_shape(self._state.cluster, self.policy)

    def _request(self, order: NodeRequest) -> Fields:
        return self._cache.objects.get((REQUEST, order.name), Fields(None))

    def _open(self) -> frozenset[str]:
        return frozenset(order.name for order in self.orders)

    def _supply(self) -> Hashable:
        shapes = tuple(shape.name for shape in self.policy.provisioning.shapes)
        return self._open(), shapes, tuple(self._backoff.backed_off), frozenset(self._unasked().items())

    def _asking(self) -> pending.Asking:
        existing = self._cache.objects
        return {
            order.name: pending.asking(order, existing, self._made, self._nodes()) for order in self.orders
        }

    def _unasked(self) -> Counter[str]:
        return pending.unasked(self.orders, self._asking())

    def _count_nodes(self, waiting: Collection[Key]) -> None:
        """A node counts for an order that the autoscaler says it has filled, else for the oldest."""
        self._deliveries.keep(self._state.workloads)
        if not self.orders:
            return
        ranked = sorted(self.orders, key=lambda o: (not is_true(self._request(o), "Provisioned"), o.expires))
        nodes = self._nodes()
        self.orders = credited(ranked, nodes)
        for before, after in zip(ranked, self.orders, strict=True):
            for old, line in zip(before.lines, after.lines, strict=True):
                if line.joined != old.joined:
                    now = self._state.now
                    self._joins[after.name] = self._joins.get(after.name, (now,))[0], now
                    self._deliveries.add(waiting, nodes.shapes[line.shape], line.joined)

    def _end_orders(self, blocked: Collection[WorkloadInfo]) -> None:
        settings = self.policy.provisioning
        for order in list(self.orders):
            nodes, lines = self._nodes(), order.pod_names()
            refusals = self._cache.refusals(lines)
            if order.method is not settings.method or any(n.shape not in nodes.shapes for n in order.lines):
                self._end(order, "withdrawn, since the policy has changed")
            elif not on_their_way([order]):
                self._end(order, "its nodes have joined")
            elif problem := self._problem(order, refusals):
                refused = {lines[name].shape for name in refusals}
                rest = order.without(refused | order.overdue(self._state.now))
                failed = on_their_way([order]) - on_their_way([rest]) or on_their_way([order])
                trouble = f"the order for {choice.listed(failed)} failed: {problem}"
                self._fail(failed, self._gangs(blocked), trouble)
                if failed == on_their_way([order]):
                    self._end(order, trouble)
                else:
                    self.orders[self.orders.index(order)] = rest
                    self.reports.append(LogRecord(Outcome.ORDER_REDUCED, (self._name, order.name), trouble))
                self._gathering_since = 0.0  # its gangs have waited long enough

    def _fail(self, shapes: Collection[str], gangs: Collection[Gang], trouble: str) -> None:
        settings, nodes = self.policy.provisioning, self._nodes()
        on_sale = [
            nodes.shapes[s.name]
            for s in settings.shapes
            if s.name in shapes or len(nodes.known[s.name]) < s.max_nodes
        ]
        until = max(self._state.now, self._paused_until) + settings.retry_seconds
        for key in self._backoff.fail(shapes, gangs, on_sale, until):
            self._backoff.end_round(key, self._open())
        self._backoff.trouble = trouble

    def _gangs(self, blocked: Collection[WorkloadInfo]) -> list[Gang]:
        gangs = []
        for info in blocked:
            with suppress(InputError, Unplannable):  # its own decision says so
                gangs.append(gang_to_place(self._state, info))
        return gangs

    def _problem(self, order: NodeRequest, refusals: Mapping[str, str]) -> str:
        name = (REQUEST, order.name)
        request = self._cache.objects.get(name)
        if request is None and name in self._made:
            return "its ProvisioningRequest was deleted"
        if why := next(iter(refusals.values()), ""):
            return f"Karpenter can add no node for it: {why}"
        if self._state.now < order.deadline:
            return refusal(request or Fields(None))
        if request is None and order.method is Method.PROVISIONING_REQUEST:
            return "no ProvisioningRequest could be created; check that the cluster has that CRD"
        return f"the nodes did not join within {self.policy.provisioning.timeout_seconds}s"

    def _end(self, order: NodeRequest, why: str) -> None:
        self.orders.remove(order)
        self._joins.pop(order.name, None)
        self._made = {name for name in self._made if not name[1].startswith(order.name)}
        self.reports.append(LogRecord(Outcome.ORDER_ENDED, (self._name, order.name), why))

    def _ask(self, blocked: Collection[WorkloadInfo], demand: Hashable, is_complete: bool) -> _Question:
        self._offer(gangs := self._gangs(blocked))
        mismatches = self._mismatches(gangs)
        unserved, useless = left_out(mismatches, gangs, self._nodes().shapes.values())
        gangs = [gang for gang in gangs if gang.key not in unserved]
        limits = tuple(self._backoff.backed_off), self._unasked(), useless
        task = NodesTask(self.policy, gangs, tuple(self.orders), dict(self._state.holds), *limits)
        flaws = {mismatch.gang.key: mismatch.reason for mismatch in mismatches}
        reservations = frozenset(info.reservation for info in blocked)
        return _Question(task, demand, self._supply(), reservations, is_complete, flaws)

    def _withdraw(self, purchase: Purchase) -> None:
        asked = self._asking()
        for order in list(self.orders):
            is_awaited = not purchase.awaited.isdisjoint(line.shape for line in order.lines if line.pods)
            if not is_awaited and pending.unasked([order], asked).keys().isdisjoint(purchase.nodes):
                self._end(order, _UNWANTED)

    def _make_up(self, needed: Counter[str], is_complete: bool) -> Counter[str]:
        """Replaces the lost pods whose nodes are `needed`, and returns the nodes that need a new order."""
        asked = self._asking()
        new = needed - pending.unasked(self.orders, asked)
        # Empty nodes take pods first. A new order brings the pods for those itself.
        spare = {shape: self._spare(shape) for shape in needed if shape not in new}
        for before in list(self.orders):
            lost = pending.unasked([before], asked)
            pods = Counter({shape: n + spare.pop(shape, 0) for shape, n in (lost & needed).items()})
            given_up = lost - needed if is_complete else Counter[str]()  # an unsolved gang may need them
            after = self.orders[self.orders.index(before)] = pending.made_up(before, given_up, pods)
            needed = needed - lost
            if not on_their_way([after]):
                self._end(after, _UNWANTED)
        return new

    def _mismatches(self, gangs: Collection[Gang]) -> list[ShapeMismatch]:
        """A new one counts as a failure of its shape."""
        mismatches = list(
            self._deliveries.mismatches(self._state, self._nodes(), gangs, self._source.if_mismatched)
        )
        for mismatch in mismatches:
            if mismatch.is_new:
                self._fail([mismatch.shape], [mismatch.gang], mismatch.reason)
        return mismatches

    def _status(self, key: Key, found: choice.NodeChoice, flaw: str) -> ProvisioningStatus:
        backoff = self._backoff
        if key in found.waiting and backoff.is_spent(key, self._open()):
            return ProvisioningStatus(f"{backoff.trouble}; {found.promise}")
        if key in found.waiting:
            return ProvisioningStatus(f"{flaw}; {found.promise}" if flaw else found.promise, hopeful=True)
        if key in found.purchase.served:
            return ProvisioningStatus("", fits_at=self._state.capacity_generation)
        unserved = f"no nodes are asked for, since {self._source.none_will_do}"
        return ProvisioningStatus(flaw or (backoff.trouble if backoff.backed_off else unserved))

    def _order(self, nodes: Mapping[str, int]) -> None:
        now, settings, seen = self._state.now, self.policy.provisioning, frozenset(self._nodes().names)
        lines = [NodeRequestItem(shape=s, nodes=n, pods=n + self._spare(s)) for s, n in sorted(nodes.items())]
        # Cluster Autoscaler serves a request from one node group, or not at all.
        for own in [[n] for n in lines] if settings.method is Method.PROVISIONING_REQUEST else [lines]:
            name, expires = f"nodes-{digest(self._name, now, own[0].shape)}", now + settings.timeout_seconds
            order = NodeRequest(
                name=name, policy=self._name, method=settings.method, expires=expires, lines=own, seen=seen
            )
            names = {line.shape for line in own}
            offered = [s for s in settings.shapes if s.name in names and isinstance(s, OfferedShape)]
            self.orders.append(order.model_copy(update={"shapes": offered or None}))
            detail = choice.listed({line.shape: line.nodes for line in own})
            self.reports.append(LogRecord(Outcome.ORDERED, (self._name, name), detail))

    def _spare(self, name: str) -> int:
        """How many of the shape's pods would find a node now. An autoscaler adds nodes only for more."""
        cluster, nodes = self._state.cluster, self._nodes()
        shape, taken = nodes.shapes[name], self._cache.nodes()
        pod = PodShape(
            requests=shape.allocatable, node_selector=shape.labels, tolerations=tolerations_for(shape)
        )
        room = filters.room(
            cluster, pod, MOST_PODS if is_shared(self.policy.provisioning.shapes, name) else 1
        )
        rows = (row for row in room.nonzero()[0].tolist() if cluster.at(row).name not in taken)
        nodes_for_pods = sum(int(room[row]) for row in rows)
        for order in (order for order in self.orders if order.method is Method.PROVISIONING_REQUEST):
            # The autoscaler counts the nodes on their way, less what it has booked for their request.
            is_booked = not is_true(self._request(order), "BookingExpired")
            own = (line for line in order.lines if line.shape == name)
            nodes_for_pods += sum(line.missing - (line.pods if is_booked else 0) for line in own)
        return max(0, nodes_for_pods)
