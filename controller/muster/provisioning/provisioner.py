"""One policy's orders: gather its blocked gangs, ask for their nodes once, and end each order."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import replace

from muster.api.placement_policy import PlacementPolicySpec
from muster.api.provisioning import Method
from muster.cache.writes import Key, LogRecord, Outcome
from muster.model.fields import Fields, Json
from muster.model.gang import Gang
from muster.model.shape import PodShape
from muster.provisioning import choice as survey
from muster.provisioning import pending
from muster.provisioning.backoff import ShapeBackoff
from muster.provisioning.mismatches import Deliveries, ShapeMismatch, left_out
from muster.provisioning.nodes import NodesByShape, nodes_by_shape, tolerations_for
from muster.provisioning.objects import POD, REQUEST, TEMPLATE, Name, PlaceholderCache, digest
from muster.provisioning.requests import (
    NodeRequest,
    NodeRequestItem,
    credited,
    is_provisioned,
    objects_of,
    on_their_way,
    refusal,
)
from muster.solver.problem import filters
from muster.solver.purchase import Purchase
from muster.workload import admission
from muster.workload.books import Books
from muster.workload.info import ProvisioningStatus, WorkloadInfo

_GATHERING = ProvisioningStatus("gathering the gangs to ask for nodes for", hopeful=True)
_UNWANTED = "withdrawn, since no gang waits for it"
_SHORTEST_PAUSE_SECONDS = 0.1
_PAUSE_FACTOR = 4


class Provisioner:
    def __init__(self, books: Books, stock: PlaceholderCache, name: str, clock: Callable[[], float]) -> None:
        self._books, self._stock, self._name, self._clock = books, stock, name, clock
        self.policy = PlacementPolicySpec.model_construct()
        self.orders: list[NodeRequest] = []
        self._made: set[Name] = set()
        """The pods and requests that have existed. None is made twice, lest it bring a second node."""
        self._kept: dict[Name, Json] = {}
        self._setbacks, self._deliveries = ShapeBackoff(), Deliveries()
        self._surveyed: Hashable = None
        self._gathering_since: float | None = None
        self._paused_until = 0.0

    def resume(self, orders: list[NodeRequest]) -> None:
        """Take over the orders from before a restart. If one has had pods, those missing have made way."""
        self.orders = orders
        self._count_nodes(())
        for order in self.orders:
            pods = {(POD, name) for name in order.pod_names()}
            if order.revision or not pods.isdisjoint(self._stock.objects):
                self._made |= pods

    def alarm(self) -> float | None:
        times = (self._due(), *self._setbacks.resting.values(), *(each.deadline for each in self.orders))
        return min((each for each in times if each is not None), default=None)

    def step(self, blocked: Collection[WorkloadInfo], is_complete: bool) -> None:
        """Gives each gang its outlook. `is_complete` is false while others have yet to be solved."""
        books = self._books
        self._setbacks.expire(books.now)
        # A gang without an outlook has a new reservation.
        self._setbacks.keep_rounds({each.key for each in blocked if each.turn.outlook})
        self._count_nodes([each.key for each in blocked])
        self.orders = pending.handed_over(self.orders, self._asking())
        self._end_orders(blocked)
        for record in blocked:
            record.turn.outlook = record.turn.outlook or _GATHERING
        state = (books.epoch, is_complete, frozenset(each.turn.reservation for each in blocked))
        is_new = any(each.turn.outlook is _GATHERING for each in blocked)
        if not blocked and not self.orders:
            self._gathering_since = None
        elif self._gathering_since is None and (is_new or self._surveyed != (state, self._supply())):
            self._gathering_since = books.now
        if (due := self._due()) is not None and books.now >= due:
            self._gathering_since = None
            try:
                self._survey(blocked, is_complete)
            finally:
                self._surveyed = (state, self._supply())

    def wanted(self, pressed: Collection[str]) -> dict[Name, Json]:
        """The objects that are to exist. A pod on a `pressed` node makes way for the pods of a plan."""
        existing, wanted = self._stock.objects, {}
        for order in self.orders:
            made = objects_of(order, self._census().shapes, self.policy)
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
        if any(each.progress and each.progress not in existing for each in self.orders):
            # Until it is stored which nodes have counted, a restart needs the old records to count again.
            wanted |= {name: body for name, body in self._kept.items() if name in existing}
        self._kept = {name: body for name, body in wanted.items() if name[0] != POD}
        return wanted

    def _due(self) -> float | None:
        if self._gathering_since is None:
            return None
        return max(self._gathering_since + self.policy.provisioning.gather_seconds, self._paused_until)

    def _census(self) -> NodesByShape:
        return nodes_by_shape(self._books.cluster, self.policy)

    def _open(self) -> frozenset[str]:
        return frozenset(each.name for each in self.orders)

    def _supply(self) -> Hashable:
        return self._open(), tuple(self._setbacks.resting), frozenset(self._unasked().items())

    def _asking(self) -> pending.Asking:
        existing = self._stock.objects
        return {each.name: pending.asking(each, existing, self._made, self._census()) for each in self.orders}

    def _unasked(self) -> Counter[str]:
        return pending.unasked(self.orders, self._asking())

    def _count_nodes(self, waiting: Collection[Key]) -> None:
        """A node counts for an order that the autoscaler says it has filled, else for the oldest."""
        self._deliveries.keep(self._books.records)
        if not self.orders:
            return
        requests = {o.name: self._stock.objects.get((REQUEST, o.name), Fields(None)) for o in self.orders}
        ranked = sorted(self.orders, key=lambda o: (not is_provisioned(requests[o.name]), o.expires))
        nodes = self._census()
        self.orders = credited(ranked, nodes)
        for before, after in zip(ranked, self.orders, strict=True):
            for old, line in zip(before.lines, after.lines, strict=True):
                if line.joined != old.joined:
                    self._deliveries.add(waiting, nodes.shapes[line.shape], line.joined)

    def _end_orders(self, blocked: Collection[WorkloadInfo]) -> None:
        settings = self.policy.provisioning
        for order in list(self.orders):
            nodes = self._census()
            if order.method is not settings.method or any(n.shape not in nodes.shapes for n in order.lines):
                self._end(order, "withdrawn, since the policy has changed")
            elif not on_their_way([order]):
                self._end(order, "its nodes have joined")
            elif problem := self._problem(order):
                rest = order.without_overdue(self._books.now)
                failed = on_their_way([order]) - on_their_way([rest]) or on_their_way([order])
                trouble = f"the order for {survey.listed(failed)} failed: {problem}"
                self._fail(failed, self._gangs(blocked), trouble)
                if failed == on_their_way([order]):
                    self._end(order, trouble)
                else:
                    self.orders[self.orders.index(order)] = rest
                    self._books.effects.append(
                        LogRecord(Outcome.ORDER_REDUCED, (self._name, order.name), trouble)
                    )
                self._gathering_since = 0.0  # its gangs have waited long enough

    def _fail(self, shapes: Collection[str], gangs: Collection[Gang], trouble: str) -> None:
        settings, nodes = self.policy.provisioning, self._census()
        on_sale = [
            nodes.shapes[s.name]
            for s in settings.shapes
            if s.name in shapes or len(nodes.known[s.name]) < s.max_nodes
        ]
        until = max(self._books.now, self._paused_until) + settings.retry_seconds
        for key in self._setbacks.fail(shapes, gangs, on_sale, until):
            self._setbacks.end_round(key, self._open())
        self._setbacks.trouble = trouble

    def _gangs(self, blocked: Collection[WorkloadInfo]) -> list[Gang]:
        return [gang for record in blocked if (gang := admission.prepare(self._books, record))]

    def _problem(self, order: NodeRequest) -> str:
        name = (REQUEST, order.name)
        request = self._stock.objects.get(name)
        if request is None and name in self._made:
            return "its ProvisioningRequest was deleted"
        if self._books.now < order.deadline:
            return refusal(request or Fields(None))
        if request is None and order.method is Method.PROVISIONING_REQUEST:
            return "no ProvisioningRequest could be created; check that the cluster has that CRD"
        return f"the nodes did not join within {self.policy.provisioning.timeout_seconds}s"

    def _end(self, order: NodeRequest, why: str) -> None:
        self.orders.remove(order)
        self._made = {name for name in self._made if not name[1].startswith(order.name)}
        self._books.effects.append(LogRecord(Outcome.ORDER_ENDED, (self._name, order.name), why))

    def _survey(self, blocked: Collection[WorkloadInfo], is_complete: bool) -> None:
        books, started = self._books, self._clock()
        for record in blocked:  # which stands if the choice fails, so that no quota is kept for ever
            record.turn.outlook = ProvisioningStatus("no nodes could be chosen")
        gangs = self._gangs(blocked)
        misfits = self._misfits(gangs)
        unserved, useless = left_out(misfits, gangs, self._census().shapes.values())
        gangs = [each for each in gangs if each.key not in unserved]
        holds = {key: hold for key, record in books.holders.items() if (hold := record.claim.hold)}
        limits = self._setbacks.resting, self._unasked(), useless
        found = survey.survey(books.cache, self.policy, gangs, self.orders, holds, self._clock, *limits)
        ended = self._clock()
        self._paused_until = ended + max(_SHORTEST_PAUSE_SECONDS, _PAUSE_FACTOR * (ended - started))
        if is_complete:
            self._withdraw(found.purchase)
        found = replace(found, coming=on_their_way(self.orders) - self._unasked())
        if nodes := self._make_up(Counter(found.purchase.nodes), is_complete):
            self._order(nodes)
        flaws = {each.gang.key: each.reason for each in misfits}
        for record in blocked:
            if record.key not in found.purchase.served:
                self._setbacks.end_round(record.key, self._open())
            record.turn.outlook = self._outlook(record.key, found, flaws.get(record.key, ""))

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

    def _misfits(self, gangs: Collection[Gang]) -> list[ShapeMismatch]:
        """A new one counts as a failure of its shape."""
        misfits = list(self._deliveries.misfits(self._books.cluster, self._census(), gangs))
        for each in misfits:
            if each.is_new:
                self._fail([each.shape], [each.gang], each.reason)
        return misfits

    def _outlook(self, key: Key, found: survey.NodeChoice, flaw: str) -> ProvisioningStatus:
        setbacks = self._setbacks
        if key in found.waiting and setbacks.is_spent(key, self._open()):
            return ProvisioningStatus(f"{setbacks.trouble}; {found.promise}")
        if key in found.waiting:
            return ProvisioningStatus(f"{flaw}; {found.promise}" if flaw else found.promise, hopeful=True)
        if key in found.purchase.served:
            return ProvisioningStatus("")
        return ProvisioningStatus(flaw or (setbacks.trouble if setbacks.resting else survey.UNSERVED))

    def _order(self, nodes: Mapping[str, int]) -> None:
        now, settings, seen = self._books.now, self.policy.provisioning, frozenset(self._census().names)
        lines = [NodeRequestItem(shape=s, nodes=n, pods=n + self._spare(s)) for s, n in sorted(nodes.items())]
        name, expires = f"nodes-{digest(self._name, now)}", now + settings.timeout_seconds
        order = NodeRequest(
            name=name, policy=self._name, method=settings.method, expires=expires, lines=lines, seen=seen
        )
        self.orders.append(order)
        detail = survey.listed({line.shape: line.nodes for line in lines})
        self._books.effects.append(LogRecord(Outcome.ORDERED, (self._name, name), detail))

    def _spare(self, name: str) -> int:
        """The nodes that would take a node-sized pod now. An autoscaler adds only what is beyond them."""
        cluster, nodes = self._books.cluster, self._census()
        shape, taken = nodes.shapes[name], self._stock.nodes()
        pod = PodShape(
            requests=shape.allocatable, node_selector=shape.labels, tolerations=tolerations_for(shape)
        )
        rows = filters.room(cluster, pod, 1).nonzero()[0].tolist()
        requests = (each for each in self.orders if each.method is Method.PROVISIONING_REQUEST)
        booked = sum(n.pods - n.missing for r in requests for n in r.lines if n.shape == name)
        return max(0, sum(cluster.at(row).name not in taken for row in rows) - booked)
