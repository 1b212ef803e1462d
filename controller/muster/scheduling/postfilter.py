"""The answers for a gang that has no room. The first that works is taken."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from muster.api.placement import HoldReason
from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.cache import Cache
from muster.capacity.holds import Hold, Key, Preemptor, bookings_of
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
        cache: Cache,
        tenants: AdmittedWorkloads,
        holds: Mapping[Key, Hold],
        now: float,
        moves_made: int = 0,
        is_resting: Callable[[Key, bool], bool] = lambda key, clearing: False,
    ) -> None:
        """`moves_made` are those of the last hour. After a hold has expired its gang rests, from
        holds of that sort: those that clear others away, or those that wait.
        """
        self.holds = dict(holds)
        self._cluster, self._tenants, self._now = cache.cluster, tenants, now
        self._moves_made, self._is_resting = moves_made, is_resting

    def against(self, requests: Sequence[Request], *, insisting: bool = True) -> list[Hold]:
        """The holds of other gangs that any of these must keep out of; or, unless `insisting`, should."""
        own = {each.gang.key for each in requests}

        def binds(hold: Hold, request: Request) -> bool:
            return not hold.admits(request.preemptor, self._now) and not (
                insisting and hold.yields_to(request.gang)
            )

        return [
            hold
            for key, hold in self.holds.items()
            if key not in own and any(binds(hold, r) for r in requests)
        ]

    def margin(self, request: Request) -> KeptNodes | None:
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
            and not self._is_resting(gang.key, False)
            and all(
                key == gang.key or hold.clears or hold.yields_to(gang) for key, hold in self.holds.items()
            )
            and not self.margin(request)  # it could not use the node
        )

    def make_room(self, request: Request, plan: Plan, settings: Callable[[], Settings]) -> Plan:
        """Do what can be done for a gang that is proved not to fit, and add that to the plan's reason."""
        gang = request.gang
        at_best = solve(self._cluster.emptied(), gang.for_an_empty_cluster(), settings(), any_fit=True)
        if at_best.verdict is Verdict.NO_FIT:
            self.holds.pop(gang.key, None)
            return replace(plan, reason=f"{plan.reason}; {wording.HOPELESS}", hopeless=True)
        notes = [wording.obstruction(hold) for hold in self.against([request])[:2]]
        with self._cluster.hosting(bookings_of(self.against([request]))):
            held = self.holds.get(gang.key)
            if not (held and self._is_under_way(held, settings())):
                held = self._clear(request, settings)
            if held is None:
                held, remark = self._hold(request, settings())
                notes += [remark] * bool(remark)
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
        cleared = self._cluster.without(node_pods_of(self._tenants.departing()))
        return not violations(cleared, hold.gang, hold.plan, settings.levels)

    def _clear(self, request: Request, settings: Callable[[], Settings]) -> Hold | None:
        if self._is_resting(request.gang.key, True):
            return None
        candidates = Candidates(self._tenants, request.gang)
        return self._preempt(request, candidates, settings()) or self._move(request, candidates, settings())

    def _preempt(self, request: Request, candidates: Candidates, settings: Settings) -> Hold | None:
        offer = candidates.to_preempt(request.preemptor, request.policy.preemption)
        if not offer.victims:
            return None
        victims = offer.victims + self._tenants.departing()
        found = displace(self._cluster, request.gang, victims, offer.allowances, settings)
        if found is None:
            return None
        if all(each.tier == GONE_ANYWAY for each in found.victims) and self.margin(request):
            return None  # room that comes free by itself is no more its own than any other
        return self._clearing(HoldReason.PREEMPTING, request, request.gang, found.plan, found.victims)

    def _move(self, request: Request, candidates: Candidates, settings: Settings) -> Hold | None:
        policy = request.policy.defragmentation
        left = policy.max_moves_per_hour - self._moves_made
        offer = (
            candidates.to_move()
            if policy.enabled and left > 0 and not self.margin(request)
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
        self._tenants.mark_evicting(names)
        expires = self._now + request.policy.preemption.timeout_seconds
        return Hold(reason, gang, plan, self._now, expires, request.gang.priority, victims=names)

    def _hold(self, request: Request, settings: Settings) -> tuple[Hold | None, str]:
        gang, policy = request.gang, request.policy.holds
        rivals = {key: hold for key, hold in self.holds.items() if hold.reason is HoldReason.WAITING}
        own = rivals.pop(gang.key, None)
        if not self.may_hold(request):
            return None, ""
        if own and self._now < own.planned_at + _REPLAN_SECONDS:
            return own, ""
        found = displace(self._cluster, gang, self._tenants.ending(), {}, settings)
        if found is None:
            return (own if settings.seconds_left() <= 0 else None), ""
        ends = max((victim.tier for victim in found.victims), default=math.inf)
        since = own.since if own else self._now
        starts_by = ends if policy.backfill and math.isfinite(ends) else None
        expires = since + policy.expire_seconds
        hold = Hold(
            HoldReason.WAITING, gang, found.plan, since, expires, gang.priority, starts_by, (), self._now
        )
        if len(hold.nodes) > (most := math.ceil(policy.max_cluster_share * len(self._cluster.rows))):
            return None, wording.too_large(len(hold.nodes), most)
        for key in rivals:
            del self.holds[key]
        return hold, ""
