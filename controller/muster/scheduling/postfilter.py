"""The holds and the quota as they stand during one batch, and the holds that it makes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from muster.api.placement import HoldReason
from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.checks import reservation_of
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.held_quota import HeldQuota
from muster.capacity.holds import Hold, Preemptor, QueuePosition
from muster.model.gang import Gang
from muster.model.plan import Plan
from muster.model.victims import Victim
from muster.quota.assignments import FlavorAssignment
from muster.quota.preemption import Reservation
from muster.quota.queues import Usage
from muster.quota.usage import Quota
from muster.scheduling.admitted import AdmittedWorkloads, key_of
from muster.scheduling.avoiding import avoiding
from muster.scheduling.options import Queueing

COOL_DOWN_SECONDS = 30.0
"""The least time between two evictions for one gang."""
MOVE_WINDOW_SECONDS = 3600.0
NOMINATION_SECONDS = 15.0
"""How long room is kept for a Workload that has been let in. Kueue has been seen to take 10 s."""


@dataclass(frozen=True, slots=True)
class Request:
    gang: Gang
    """For a Workload without quota, as it would be on the first of its flavors."""
    policy: PlacementPolicySpec
    preemptor: Preemptor = field(default_factory=Preemptor)
    avoided_nodes: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By podSet, nodes to use only if it can start nowhere else, and for which nothing is evicted."""
    queueing: Queueing | None = None
    position: QueuePosition = field(default_factory=QueuePosition)
    expected_seconds: float = 0.0
    """How long it is expected to run, if anything is known of that."""

    @property
    def lacks_quota(self) -> bool:
        return self.queueing is not None and self.queueing.reserved is None

    def avoiding_nodes(self) -> "Request":
        """With the avoided nodes ruled out, on every flavor."""
        queueing, nodes = self.queueing, self.avoided_nodes
        if queueing:
            gang_of = queueing.gang_of
            queueing = replace(
                queueing, gang_of=lambda snapshot, own: avoiding(gang_of(snapshot, own), nodes)
            )
        return replace(self, gang=avoiding(self.gang, nodes), queueing=queueing)

    def reservation(self, assignment: FlavorAssignment) -> Reservation:
        queued_at = self.queueing.workload.queued_at if self.queueing else self.gang.created
        return Reservation(
            self.gang.key, self.preemptor.queue, assignment.usage, self.gang.priority, queued_at
        )


class PostFilter:
    """For one batch. `holds` starts as those in force, and ends as those that are to be."""

    def __init__(
        self,
        snapshot: Snapshot,
        admitted: AdmittedWorkloads,
        holds: Mapping[Key, Hold],
        now: float,
        moves_made: int = 0,
        usage: Mapping[str, Usage] | None = None,
        settled: Mapping[Key, Reservation] | None = None,
    ) -> None:
        """`moves_made` are those of the last hour. `usage` is by queue, of the `settled` reservations."""
        self.snapshot, self.admitted, self.now = snapshot, admitted, now
        self.holds, self.moves_made = dict(holds), moves_made
        self._had_victims = any(hold.victims for hold in holds.values())
        self._placed: dict[Key, Reservation] = {}
        """The reservations that this batch has found room for."""
        self._usage, self._settled = usage or {}, settled or {}

    @property
    def has_victims(self) -> bool:
        """Whether any hold has some, or had until this batch ended it. Their pods may still be there."""
        return self._had_victims or any(hold.victims for hold in self.holds.values())

    def checkpoint(self) -> Callable[[], None]:
        """Gives the function that undoes whatever is decided from now on."""
        saved = dict(self.holds), set(self.admitted.evicting), self.moves_made

        def undo() -> None:
            self.holds, self.admitted.evicting, self.moves_made = saved

        return undo

    def settle(self, request: Request) -> None:
        """Its gang has got a plan."""
        self.holds.pop(request.gang.key, None)
        if request.queueing and request.queueing.reserved and not request.preemptor.settled:
            self._placed[request.gang.key] = request.reservation(request.queueing.reserved)

    def against(self, requests: Sequence[Request], *, insisting: bool = True) -> list[Hold]:
        """The holds of other gangs that any of these must keep out of; or, unless `insisting`, should."""
        own = {request.gang.key for request in requests}

        def binds(hold: Hold, request: Request) -> bool:
            may_pass = hold.yields_to(request.position) or hold.gang.key in request.preemptor.awaited_by
            return not (hold.admits(request.preemptor.runs_for, self.now) or (insisting and may_pass))

        return [
            hold
            for key, hold in self.holds.items()
            if key not in own and any(binds(hold, r) for r in requests)
        ]

    def quota_for(self, request: Request) -> Quota:
        """As it will be once the victims have gone and their preemptors have come, without its own."""
        quota, key = Quota(self.snapshot.queues, self._usage), request.gang.key
        for hold in self.against([request]):
            if hold.clears and hold.assignment:
                quota.add(hold.queue, hold.assignment.usage)
        for other in self._placed.values():
            quota.add(other.queue, other.usage)
        to_evict = {victim for other, hold in self.holds.items() if other != key for victim in hold.victims}
        for victim in sorted(to_evict | self.admitted.evicting):
            admitted = self.admitted.by_key.get(victim)
            if admitted and admitted.quota and self.admitted.is_leaving(victim):
                quota.add(admitted.quota.queue, admitted.quota.usage, -1)
        if own := request.preemptor.settled:
            quota.add(own.queue, own.usage, -1)
        return quota

    def is_quota_held(
        self, request: Request, assignment: FlavorAssignment, victims: Iterable[Victim] = ()
    ) -> bool:
        """Whether this quota is free, once the `victims` have gone, but earlier gangs with holds need it."""
        own, queue, usage = self.holds.get(request.gang.key), request.preemptor.queue, assignment.usage
        holds = [
            (hold, hold.assignment.usage)
            for hold in self.against([request])
            if hold.assignment and not hold.clears and self.snapshot.queues.share_quota(hold.queue, queue)
        ]
        if not holds or (own and own.clears):
            return False
        held = HeldQuota(self.quota_for(request), self._settled)
        for key in filter(None, map(key_of, victims)):
            if not self.admitted.is_leaving(key):
                held.release(key)
        if not held.quota.fits(queue, usage):
            return False
        for hold, needed in sorted(holds, key=lambda one: (-one[0].priority, one[0].position.queued)):
            held.hold(hold.gang.key, hold.queue, needed, hold.awaited or ())
        return not held.quota.fits(queue, usage)

    def clearing(
        self,
        reason: HoldReason,
        request: Request,
        assignment: FlavorAssignment | None,
        plan: Plan,
        victims: Iterable[Victim] = (),
    ) -> Hold:
        """A hold for the request's gang, whose quota is kept for it too."""
        names = sorted(filter(None, map(key_of, victims)))
        # One that is leaving already is not this hold's to evict.
        is_leaving = self.admitted.is_leaving
        losing = {
            key: "" if is_leaving(key) else reservation_of(self.admitted.by_key[key].workload)
            for key in names
        }
        seconds = (
            NOMINATION_SECONDS
            if reason is HoldReason.NOMINATED
            else request.policy.preemption.timeout_seconds
        )
        times = self.now, self.now + seconds
        return Hold(
            reason, request.gang, plan, *times, request.position, victims=losing, assignment=assignment
        )
