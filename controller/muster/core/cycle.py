"""The core: `step` takes events and the time, and gives actions.

Every decision is made from the state as it is, never from how it got there. Make one call at a time.
"""

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager

from muster.api import keys
from muster.cache.cache import Cache, pod_key
from muster.cache.pods import ManagedPod
from muster.cache.writes import Key, Write
from muster.capacity.assigned import AssignedKey
from muster.capacity.bookings import Booking
from muster.capacity.ledger import Ledger
from muster.core.events import Changed, CoreEvent, Leading, Solved, Watching, Written
from muster.core.orphans import Orphans
from muster.core.outbox import Outbox
from muster.core.shadow import Shadow, ShadowTask
from muster.core.solves import Solves
from muster.core.stats import Stats
from muster.core.workloads import Workloads
from muster.model.fields import Json
from muster.model.node_pods import NodePod
from muster.podgroups.registry import Groups
from muster.podgroups.spark_settings import SPARK_SETTINGS
from muster.provisioning import objects
from muster.provisioning.choice import NodeChoice, NodesTask
from muster.provisioning.reconciler import ProvisioningReconciler
from muster.quota.queues import TREE_KINDS
from muster.scheduling.requests import SolveRequest
from muster.workload.info import WorkloadInfo
from muster.workload.recovery import in_order_of_holds
from muster.workload.reports import LogRecord, Outcome, Report
from muster.workload.state import ClusterState

KINDS = Cache.KINDS | objects.KINDS | Groups.KINDS | {"Workload": False, "Placement": False, "Job": False}
"""The kinds to watch, and for each whether a cluster may lack it."""

DECIDE_ROOM = ("Node", "Pod", "PodDisruptionBudget")
"""While one of these is not watched, a plan could take room that has gone, and a pod that runs seem stuck."""

Action = Write | SolveRequest | Report

_DECIDE_QUOTA = ("LocalQueue", "ResourceFlavor", "Topology", "Namespace", "LimitRange", "RuntimeClass")
_PROVISIONING = (keys.PLACEHOLDER_NAMESPACE, "")
_WAVE_SECONDS = 1.0


class Core:
    def __init__(self, *, shadow: bool = False) -> None:
        cache = Cache()
        self.state = ClusterState(cache, Ledger(cache.cluster), shadow)
        self._reports: list[Report] = []
        self._outbox = Outbox(cache.pending)
        self._workloads = Workloads(self.state, self._outbox, self._reports, self._enqueue_dependant)
        self._orphans = Orphans(self.state, self._outbox)
        self._solves = Solves(self.state, self._workloads, self._reports)
        self._groups, self._provisioning = Groups(self.state), ProvisioningReconciler(self.state)
        self._stats, self._shadow = Stats(self.state, self._groups), Shadow(self.state)
        self.backlog, self._refusals = self._workloads.backlog, self._workloads.refusals
        self.statuses = self._workloads.statuses
        self._is_leading = False
        self._unwatched: set[str] = set()
        self._changed_kinds: set[str] = set()
        self._solved: list[Solved] = []

    @property
    def has_work(self) -> bool:
        """Whether the last step has left something for the next, however soon that comes."""
        return self._is_leading and bool(self._workloads.dirty or self._orphans.dirty)

    @property
    def wake_at(self) -> float | None:
        """When there is work to do even if nothing happens."""
        if not self._is_leading:
            return None
        if self.has_work:
            return self.state.now
        parts = (self._workloads, self._outbox, self._groups, self._provisioning, self._stats, self._shadow)
        times = [self._orphans.timers.next, self._refusals.timers.next, *(part.requeue_at for part in parts)]
        times.append(self.statuses.requeue_at)
        times.append(None if self._unwatched else self._solves.requeue_at)
        return min((when for when in times if when is not None), default=None)

    @property
    def is_releasing_waves(self) -> bool:
        """Each wave then waits for a step, so the driver should lose no time."""
        return self.state.now < self._workloads.wave_awaited_at + _WAVE_SECONDS

    def step(self, events: Iterable[CoreEvent], now: float) -> list[Action]:
        self.state.now = now
        for event in events:
            self._apply(event)
        requests = self._cycle() if self._is_leading else []
        if not self._is_leading:
            self._groups.forget_empty()
        actions: list[Action] = [*self._outbox.take(), *requests, *self._reports]
        self._reports.clear()
        return actions

    def forecast_now(self) -> None:
        self._solves.forecasts.preview()

    def rebuilt_bookings(self, but: Container[Key] = ()) -> list[Booking]:
        """The bookings worked out afresh for every object. A leader's ledger has these after every step."""
        return [*self._workloads.rebuilt_bookings(but), *self._orphans.rebuilt_bookings()]

    def _cycle(self) -> list[SolveRequest]:
        workloads = self._workloads
        # 1. Find what the events and the time bear on.
        self._enqueue_due()
        # 2. Bring all bookings up to date, before anything is decided on the strength of free room.
        due, workloads.dirty = workloads.dirty, {}
        for key in due:
            workloads.refresh(key)
        workloads.forget_old_moves()
        self._step_orphans()
        # 3. Verify finished solves against the room as it is.
        while self._solved:
            self._finish(self._solved.pop(0))
        # 4. Reconcile node requests, Workloads, groups and placeholders.
        with self._logged(_PROVISIONING):
            self._request_nodes()
        further, workloads.dirty = [key for key in workloads.dirty if key not in due], {}
        for key in further:
            workloads.refresh(key)
        for key in (*due, *further):
            workloads.decide(key)
            self._shadow.notice(key)
        self._step_orphans()
        self._refusals.step()
        with self._logged(("", "statuses")):
            self._emit(self.statuses.step())
        for key in self._groups.due():
            with self._logged(key):
                self._emit(self._groups.step(key))
        with self._logged(_PROVISIONING):
            self._emit(self._provisioning.actions())
        with self._logged(("", keys.DEFAULT_POLICY)):
            self._emit(self._stats.step())
            self._shadow.step()
        # 5. Start the solves that are due.
        return [] if self._unwatched else self._solves.start([*self._provisioning.tasks, *self._shadow.tasks])

    def _apply(self, event: CoreEvent) -> None:
        match event:
            case Changed():
                self._take_in(event)
            case Written(write, result):
                self._outbox.answered(write, result, self.state.now)
            case Solved():
                self._solved.append(event)
            case Leading(is_leading):
                self._is_leading, self.state.current_since = is_leading, None
                if is_leading:
                    self._take_over()
            case Watching(kind, is_current) if kind in DECIDE_ROOM:
                self._unwatched = self._unwatched - {kind} if is_current else self._unwatched | {kind}
        if self._unwatched or not self._is_leading:
            self.state.current_since = None
        elif self.state.current_since is None:
            self.state.current_since = self.state.now
            self._outbox.resume(self.state.now)

    def _take_over(self) -> None:
        cache = self.state.cache
        self._workloads.dirty |= dict.fromkeys([*self.state.workloads, *in_order_of_holds(cache)])
        self._orphans.dirty |= dict.fromkeys(
            [*self._orphans.since, *(p.key for p in cache.pods.all() if not p.node)]
        )
        self._refusals.dirty = dict.fromkeys([*cache.refusals, *self.state.refusals])
        self._groups.enqueue_all()
        self.statuses.take_over()
        self._changed_kinds.add("PlacementPolicy")
        self._shadow.resume()

    def _take_in(self, change: Changed) -> None:
        kind, key, obj, cache = change.kind, change.key, change.obj, self.state.cache
        version, before = cache.cluster.version, cache.pods.get(key) if kind == "Pod" else None
        counted = cache.cluster.node_pods.get(pod_key(*key)) if kind == "Pod" else None
        was_written = (kind, key) in cache.pending
        self._outbox.seen((kind, key), obj["metadata"].get("resourceVersion", "") if obj else "")
        self._groups.enqueue(kind, key)
        for put in (self._groups.put, self._put):  # a pod that its group cannot read still takes room
            try:
                put(kind, key, obj)
            except Exception as error:
                self._reports.append(LogRecord(Outcome.FAILED, key, str(error), error))
        if cache.cluster.version != version:
            self.state.changes += 1
            self._changed_kinds.add(kind)
        if kind == "Placement" and obj is None:
            self._workloads.forget_observed_requests(key)
        self._stats.outdate()
        if not self._is_leading:
            return
        if kind == "Pod" and cache.cluster.version != version:
            self._enqueue_assigned(counted, cache.cluster.node_pods.get(pod_key(*key)))
        if before and (after := cache.pods.get(key)) and before.stands_like(after) and not was_written:
            self._groups.enqueue(kind, key)
        else:
            self._enqueue_pod(before)
            self._enqueue(kind, key)

    def _put(self, kind: str, key: Key, obj: Json | None) -> None:
        if kind == SPARK_SETTINGS:  # only groups need them
            return
        is_own = self._provisioning.placeholders.put(kind, key, obj)
        if not (is_own or kind in objects.KINDS or (kind in Groups.KINDS and kind not in Cache.KINDS)):
            self.state.cache.put(kind, key, obj)

    def _enqueue_due(self) -> None:
        state, workloads, now = self.state, self._workloads, self.state.now
        kinds, self._changed_kinds = self._changed_kinds, set()
        if kinds & {"AdmissionCheck", "PlacementPolicy"}:
            workloads.dirty |= dict.fromkeys(state.workloads)
            with self._logged(_PROVISIONING):
                self._provisioning.read_policies()
        elif not kinds.isdisjoint((*TREE_KINDS, *_DECIDE_QUOTA)):
            workloads.dirty |= {key: None for key, info in state.workloads.items() if not info.assumed}
        if "Node" in kinds:
            workloads.dirty |= {key: None for key, info in state.workloads.items() if _depends_on_nodes(info)}
            workloads.dirty |= {
                key.owner: None for key in state.ledger.yielding if isinstance(key, AssignedKey)
            }
            self._orphans.dirty |= dict.fromkeys(self._orphans.since)
        for kind, key in self._outbox.free(now):
            self._enqueue(kind, key)
        workloads.dirty |= dict.fromkeys(workloads.timers.take_due(now))
        self._orphans.dirty |= dict.fromkeys(self._orphans.timers.take_due(now))

    def _enqueue(self, kind: str, key: Key) -> None:
        """Mark whatever depends on this object."""
        self._groups.enqueue(kind, key)
        if kind in ("Workload", "Placement"):
            self._workloads.dirty |= dict.fromkeys([key, *self.state.cache.successors.replacing(key)])
        elif kind == "Job":
            self._workloads.dirty |= dict.fromkeys(self._workloads.queues.of_job(key))
        elif kind == "Refusal":
            self._refusals.dirty[key] = None
        elif kind == "Pod":
            self._enqueue_pod(self.state.cache.pods.get(key))

    def _enqueue_pod(self, pod: ManagedPod | None) -> None:
        if pod:
            self._orphans.dirty[pod.key] = None
            # A pod of an earlier plan concerns its Workload too.
            named = (pod.key[0], pod.workload) if pod.plan and pod.workload and not pod.node else None
            if owner := self.state.owner_of(pod) or named:
                self._workloads.dirty[owner] = None

    def _enqueue_assigned(self, *node_pods: NodePod | None) -> None:
        """What is booked of a topology assignment depends on its bound pods, which may be of no plan."""
        for node_pod in filter(None, node_pods):
            workload = self.state.cache.workloads.get((node_pod.shape.namespace, node_pod.workload))
            if workload and any(pod_set.is_placed_by_kueue for pod_set in workload.pod_sets):
                self._workloads.dirty[workload.key] = None

    def _enqueue_dependant(self, kind: str, key: Key) -> None:
        if kind == "Pod":
            self._orphans.dirty[key] = None
        else:
            self._groups.enqueue(kind, key)

    def _step_orphans(self) -> None:
        due, self._orphans.dirty = self._orphans.dirty, {}
        for key in due:
            with self._logged(key):
                self._orphans.step(key)

    def _finish(self, solved: Solved) -> None:
        task, result = solved.request.task, solved.result
        if isinstance(result, Exception):
            self._reports.append(LogRecord(Outcome.FAILED, ("", solved.request.lane), str(result), result))
        self._solves.finish(solved.request, result)
        if isinstance(task, NodesTask):
            self._provisioning.answer(task, result if isinstance(result, NodeChoice) else None)
        elif isinstance(task, ShadowTask):
            self._reports += self._shadow.finish(task, result)

    def _request_nodes(self) -> None:
        state, dirty = self.state, self._workloads.dirty
        before, state.obstructed = state.obstructed, self._provisioning.obstructed()
        dirty |= dict.fromkeys(sorted(before - state.obstructed))
        told, state.provisioning = state.provisioning, self._provisioning.request_nodes()
        if told != state.provisioning:
            for key, info in state.workloads.items():
                if told.get(info.reservation) != state.provisioning.get(info.reservation):
                    dirty[key] = None

    def _emit(self, actions: Iterable[Write | Report]) -> None:
        for action in actions:
            if isinstance(action, Write):
                self._outbox.send([action], self.state.now)
            else:
                self._reports.append(action)

    @contextmanager
    def _logged(self, key: Key) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # one bad object must not stop the planning of all others
            self._reports.append(LogRecord(Outcome.FAILED, key, str(error), error))


def _depends_on_nodes(info: WorkloadInfo) -> bool:
    if info.assumed is None:
        return False
    slots = info.assumed.slots
    is_unsettled = any(not pod.node or pod.terminating for pod in slots.pods_by_slot.values())
    return bool(slots.expected or slots.surplus) or is_unsettled
