"""The slots of an admitted gang whose pods are not bound: whether their room holds, and other room if not."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import TypeVar

from muster.cache.writes import Outcome
from muster.gangs import required
from muster.gangs.fitting import grown, reselected, with_real_pods
from muster.gangs.unpinned import as_planned
from muster.gangs.updates import kept_selectors
from muster.model.gang import Gang, Slot
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.scheduling.batch import Clock
from muster.scheduling.repair import avoiding, nearest_plan, plan_without
from muster.solver.verify import violations
from muster.workload.books import Books
from muster.workload.holding import cleared_room
from muster.workload.info import Commitment, FailedRepair, WorkloadInfo

T = TypeVar("T")
Slots = frozenset[Slot]

_REPAIR_PAUSE_SECONDS = 1.0
_STORE_POLL_SECONDS = 0.1


class OpenSlots:
    """For one step. Each method takes some of the slots, and leaves the others out of account."""

    def __init__(self, books: Books, record: WorkloadInfo, commitment: Commitment, clock: Clock) -> None:
        self._books, self._record, self._commitment, self._clock = books, record, commitment, clock
        self._levels = books.cache.levels(record.policy)
        self._earlier = commitment.failed_repairs
        commitment.failed_repairs = {}

    def problem(self, slots: Slots) -> str:
        """What is wrong with their nodes, for the real pods' shapes. Empty if nothing."""
        with self._lifted(slots) as gang:
            return self._problem(gang, self._commitment.plan)

    def confirm(self) -> None:
        """Book the slots with the real pods' shapes."""
        self._commitment.gang = self._real_gang
        self._books.book(self._record, self._commitment)

    def other_room(self, slots: Slots, avoided: Collection[str] = ()) -> Plan | FailedRepair:
        """Never on the `avoided` nodes, and on those that have refused its pods only as a last resort.

        A search that has found none is made again only after a pause, and if the cluster has changed.
        """
        books = self._books
        failed = self._commitment.failed_repairs.get(slots) or self._earlier.get(slots)
        if failed is None or (
            books.now >= failed.next_try and (failed.epoch != books.epoch or not failed.no_room)
        ):
            found = self._search(slots, avoided)
            if isinstance(found, Plan):
                return found
            failed = found
        self._commitment.failed_repairs[slots] = failed
        books.wake(
            self._record,
            failed.next_try if failed.next_try > books.now else books.now + _REPAIR_PAUSE_SECONDS,
        )
        return failed

    def move(self, slots: Slots, plan: Plan, problem: str) -> None:
        """Give the slots the nodes that `other_room` has found."""
        books, record, commitment = self._books, self._record, self._commitment
        books.follow(record, commitment, self._after_pinned(slots, plan))
        commitment.spec = commitment.spec.model_copy(update={"optimal": False})
        self.confirm()
        books.note(record, Outcome.REPAIRED, problem)
        books.inform(record, "Repaired", f"The pods still to start were placed anew: {problem}")

    def _search(self, slots: Slots, avoided: Collection[str]) -> Plan | FailedRepair:
        books, record, pod_sets = self._books, self._record, self._commitment.spec.pod_sets
        started = self._clock()
        with self._lifted(slots) as gang:
            with books.cluster.hosting(cleared_room(books, record)):
                plan = self._nearest(gang, avoided)
            is_usable = plan.placed and (plan.pinnable or not self._commitment.plan.pinnable)
            reason = self._problem(gang, as_planned(plan, pod_sets)) if is_usable else plan.reason
        pause, no_room = _REPAIR_PAUSE_SECONDS, not is_usable and plan.verdict is not Verdict.UNDECIDED
        if is_usable and not reason:
            # Room that another Placement still has would be booked twice after a restart.
            vacated = books.placements.vacated(books.records, but=record.key)
            if not (taken := vacated.intersection(map(plan.node, slots))):
                return plan
            pause, reason = (
                _STORE_POLL_SECONDS,
                f"it needs node {min(taken)}, which another Placement still has",
            )
        next_try = books.now + max(pause, 4 * (self._clock() - started))
        return FailedRepair(reason, books.epoch, next_try, no_room)

    def _nearest(self, gang: Gang, avoided: Collection[str]) -> Plan:
        """It is Undecided if there will be room once the pods that are terminating have gone."""
        cache, policy, pod_sets = self._books.cache, self._record.policy, self._commitment.spec.pod_sets
        refusing = self._record.claim.refusing_nodes
        choices = dict.fromkeys([refusing.union(avoided), frozenset(avoided)])
        for wider, nodes in product(self._with_lost_pods(gang), choices):
            plan = nearest_plan(cache, avoiding(wider, nodes), pod_sets, policy, self._clock)
            if plan.placed:
                return _with_settled(plan, gang)
        if plan.verdict is Verdict.NO_FIT and (leaving := self._leaving()):
            later = plan_without(cache, leaving, avoiding(gang, avoided), policy, self._clock)
            if later.verdict is not Verdict.NO_FIT:
                return Plan(Verdict.UNDECIDED, later.reason or "terminating pods still have the room")
        return plan

    def _with_lost_pods(self, gang: Gang) -> list[Gang]:
        """A required domain had best have room also for the pods whose Node is gone, which will follow."""
        cluster = self._books.cluster
        fixed_slots = {
            slot: node for slot, node in gang.fixed_slots.items() if not node or cluster.node(node)
        }
        has_lost = len(fixed_slots) < len(gang.fixed_slots) and required.levels_of(gang)
        return [replace(gang, fixed_slots=fixed_slots), gang] if has_lost else [gang]

    def _leaving(self) -> list[NodePod]:
        """The terminating pods, but for those that seem stuck."""
        since = self._books.now - self._record.policy.repair_timeout_seconds
        return [pod for pod in self._books.cluster.node_pods.terminating() if (pod.gone_by or 0.0) > since]

    def _problem(self, gang: Gang, plan: Plan) -> str:
        return next(iter(violations(self._books.cluster, gang, plan, self._levels)), "")

    @contextmanager
    def _lifted(self, slots: Slots) -> Iterator[Gang]:
        """The gang with only these slots to place, and their bookings out of its way."""
        key, located, gang = self._record.key, self._commitment.seating.located, self._real_gang
        every = ((each.name, rank) for each in gang.pod_sets for rank in range(len(each.shapes)))
        with self._books.ledger.lifted(key, [(key, *slot) for slot in slots]):
            yield replace(gang, fixed_slots={slot: located.get(slot) for slot in every if slot not in slots})

    @cached_property
    def _real_gang(self) -> Gang:
        books, record, commitment = self._books, self._record, self._commitment
        gang = reselected(commitment.gang, commitment.spec, kept_selectors(record.workload, record.checks[0]))
        real = {slot: books.cache.shape_of(pod.raw) for slot, pod in commitment.seating.waiting().items()}
        gang = with_real_pods(gang, real, commitment.seating.expected, books.cluster.node_pods)
        return replace(grown(gang, record.observed), fixed_slots={})

    def _after_pinned(self, slots: Slots, repaired: Plan) -> Plan:
        """The repair took pinned pods as given, so its waves follow theirs. Other slots keep their node."""
        seating, old = self._commitment.seating, self._commitment.plan
        left_open = seating.open() - slots
        shift = any(slot in seating.located for slot in seating.unbound())
        last = max(map(repaired.wave, slots), default=0) + shift

        def each_slot(value: Callable[[Slot], T]) -> dict[str, tuple[T, ...]]:
            return {name: tuple(value((name, r)) for r in range(len(n))) for name, n in old.nodes.items()}

        def wave(slot: Slot) -> int:
            return repaired.wave(slot) + shift if slot in slots else (last + 1) * (slot in left_open)

        nodes = each_slot(lambda slot: repaired.node(slot) or old.node(slot))
        return replace(old, nodes=nodes, waves=each_slot(wave))


def _with_settled(plan: Plan, gang: Gang) -> Plan:
    """The plan with the gang's settled slots where the gang has them."""
    nodes = {
        name: tuple(gang.fixed_slots.get((name, rank), node) or "" for rank, node in enumerate(planned))
        for name, planned in plan.nodes.items()
    }
    return replace(plan, nodes=nodes)
