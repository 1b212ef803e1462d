"""The answers for a gang that has no room. The first that works is taken."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from muster.api.placement import HoldReason
from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.checks import reservation_of
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.holds import Hold, Preemptor, bookings_of
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.model.victims import Victim, node_pods_of
from muster.scheduling import wording
from muster.scheduling.admitted import GONE_ANYWAY, AdmittedWorkloads, key_of
from muster.scheduling.candidates import Candidates, PreemptionCandidates
from muster.scheduling.headroom import KeptNodes, headroom_for
from muster.solver.displace import displace
from muster.solver.moves import fewest_moves
from muster.solver.settings import Settings
from muster.solver.solve import solve
from muster.solver.verify import violations

_REPLAN_SECONDS = 30.0
COOL_DOWN_SECONDS = 30.0
"""The least time between two evictions for one gang."""
MOVE_WINDOW_SECONDS = 3600.0


@dataclass(frozen=True, slots=True)
class Request:
    gang: Gang
    policy: PlacementPolicySpec
    preemptor: Preemptor = field(default_factory=Preemptor)
    avoided_nodes: frozenset[str] = frozenset()
    """Nodes to use only if the gang fits nowhere else."""


class PostFilter:
    """For one batch. `holds` starts as those in force, and ends as those that are to be."""

    def __init__(
        self,
        snapshot: Snapshot,
        admitted: AdmittedWorkloads,
        holds: Mapping[Key, Hold],
        now: float,
        moves_made: int = 0,
    ) -> None:
        """`moves_made` are those of the last hour."""
        self.holds = dict(holds)
        self._cluster, self._admitted, self._now = snapshot.cluster, admitted, now
        self._moves_made = moves_made

    def checkpoint(self) -> Callable[[], None]:
        """Gives the function that undoes whatever is decided from now on."""
        saved = dict(self.holds), set(self._admitted.evicting), self._moves_made

        def undo() -> None:
            self.holds, self._admitted.evicting, self._moves_made = saved

        return undo

    def against(self, requests: Sequence[Request], *, insisting: bool = True) -> list[Hold]:
        """The holds of other gangs that any of these must keep out of; or, unless `insisting`, should."""
        own = {request.gang.key for request in requests}

        def binds(hold: Hold, request: Request) -> bool:
            return not hold.admits(request.preemptor, self._now) and not (
                insisting and hold.yields_to(request.gang)
            )

        return [
            hold
            for key, hold in self.holds.items()
            if key not in own and any(binds(hold, r) for r in requests)
        ]

    def headroom(self, request: Request) -> KeptNodes | None:
        """The headroom that it must leave. Room that others were made to leave for it is its own."""
        own = self.holds.get(request.gang.key)
        if (own and own.clears) or not request.preemptor.leaves_headroom:
            return None
        return headroom_for(self._cluster, request.gang, request.policy.headroom)

    def may_hold(self, request: Request) -> bool:
        """One gang at a time has nodes held: the one of the highest priority, and then the oldest."""
        gang, policy = request.gang, request.policy.holds
        return (
            policy.enabled
            and request.preemptor.waited >= policy.after_seconds
            and request.preemptor.may_hold
            and all(
                key == gang.key or hold.clears or hold.yields_to(gang) for key, hold in self.holds.items()
            )
            and not self.headroom(request)  # it could not use the node
        )

    def make_room(self, request: Request, plan: Plan, settings: Settings) -> Plan:
        """Do what can be done for a gang that is proved not to fit, and add that to the plan's reason."""
        gang = request.gang
        at_best = solve(self._cluster.emptied(), gang.for_an_empty_cluster(), settings, any_fit=True)
        if at_best.verdict is Verdict.NO_FIT:
            self.holds.pop(gang.key, None)
            return replace(plan, reason=f"{plan.reason}; {wording.HOPELESS}", unresolvable=True)
        notes = [wording.obstruction(hold) for hold in self.against([request])[:2]]
        with self._cluster.hosting(bookings_of(self.against([request]))):
            held = self.holds.get(gang.key)
            if not (held and self._is_under_way(held, settings)):
                held = self._clear(request, settings)
            if held is None:
                held, remark = self._hold(request, settings)
                notes += [remark] if remark else []
        self.holds.pop(gang.key, None)
        if held:
            self.holds[gang.key] = held
            notes.append(wording.remedy(held))
        return replace(plan, reason="; ".join([plan.reason, *notes]))

    def _is_under_way(self, hold: Hold, settings: Settings) -> bool:
        """Nothing more is done for a gang while the pods that are leaving will make its room."""
        if hold.reason in (HoldReason.WAITING, HoldReason.MOVING):
            return hold.reason is HoldReason.MOVING
        if self._now < hold.since + COOL_DOWN_SECONDS:
            return True
        cleared = self._cluster.without(node_pods_of(self._admitted.departing()))
        return not violations(cleared, hold.gang, hold.plan, settings.levels)

    def _clear(self, request: Request, settings: Settings) -> Hold | None:
        if not request.preemptor.may_clear:
            return None
        candidates = Candidates(self._admitted, request.gang)
        return self._preempt(request, candidates, settings) or self._move(request, candidates, settings)

    def _preempt(self, request: Request, candidates: Candidates, settings: Settings) -> Hold | None:
        offer = candidates.to_preempt(request.preemptor, request.policy.preemption)
        if not offer.victims:
            return None
        victims = offer.victims + self._admitted.departing()
        found = displace(self._cluster, request.gang, victims, offer.allowances, settings)
        if found is None:
            return None
        if all(victim.tier == GONE_ANYWAY for victim in found.victims) and self.headroom(request):
            return None  # room that comes free by itself is no more its own than any other
        return self._clearing(HoldReason.PREEMPTING, request, request.gang, found.plan, found.victims)

    def _move(self, request: Request, candidates: Candidates, settings: Settings) -> Hold | None:
        policy = request.policy.defragmentation
        left = policy.max_moves_per_hour - self._moves_made
        offer = (
            candidates.to_move()
            if policy.enabled and left > 0 and not self.headroom(request)
            else PreemptionCandidates()
        )
        if not offer.victims:
            return None
        found = fewest_moves(self._cluster, request.gang, offer.gangs, offer.allowances, left, settings)
        if found is None:
            return None
        self._moves_made += len(found.moved)
        for victim, plan in found.moved.items():
            moved = offer.gangs[victim]
            self.holds[moved.key] = self._clearing(HoldReason.MOVING, request, moved, plan, ())
        return self._clearing(HoldReason.DEFRAGMENTING, request, request.gang, found.plan, found.moved)

    def _clearing(
        self, reason: HoldReason, request: Request, gang: Gang, plan: Plan, victims: Iterable[Victim]
    ) -> Hold:
        names = tuple(sorted(filter(None, map(key_of, victims))))
        # One that is leaving already is not this hold's to evict.
        known, is_leaving = self._admitted.by_key, self._admitted.is_leaving
        losing = {key: "" if is_leaving(key) else reservation_of(known[key].workload) for key in names}
        self._admitted.evicting.update(names)
        expires = self._now + request.policy.preemption.timeout_seconds
        return Hold(reason, gang, plan, self._now, expires, request.gang.priority, victims=losing)

    def _hold(self, request: Request, settings: Settings) -> tuple[Hold | None, str]:
        gang, policy = request.gang, request.policy.holds
        rivals = {key: hold for key, hold in self.holds.items() if hold.reason is HoldReason.WAITING}
        own = rivals.pop(gang.key, None)
        if not self.may_hold(request):
            return None, ""
        if own and self._now < own.planned_at + _REPLAN_SECONDS:
            return own, ""
        found = displace(self._cluster, gang, self._admitted.ending(), {}, settings)
        if found is None:
            return (own if settings.seconds_left() <= 0 else None), ""
        ends = max((victim.tier for victim in found.victims), default=math.inf)
        since = own.since if own else self._now
        starts_by = ends if policy.backfill and math.isfinite(ends) else None
        expires = since + policy.expire_seconds
        hold = Hold(
            HoldReason.WAITING, gang, found.plan, since, expires, gang.priority, starts_by, {}, self._now
        )
        if len(hold.nodes) > (most := math.ceil(policy.max_cluster_share * len(self._cluster.rows))):
            return None, wording.too_large(len(hold.nodes), most)
        for key in rivals:
            del self.holds[key]
        return hold, ""
