"""A hold as it is kept in a Placement, so that it outlasts a restart."""

from collections.abc import Mapping
from dataclasses import replace

from muster.api.placement import Eviction, HeldPodSet, HoldSpec
from muster.cache.checks import timestamp
from muster.capacity.holds import Hold, Key
from muster.model.fields import Fields
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict


def hold_spec(hold: Hold, reservations: Mapping[Key, str]) -> HoldSpec:
    """`reservations` has the one that each victim is to lose."""
    return HoldSpec(
        reason=hold.reason,
        pod_sets=[HeldPodSet(name=name, nodes=list(nodes)) for name, nodes in hold.plan.nodes.items()],
        priority=hold.priority,
        since=timestamp(hold.since),
        expires=timestamp(hold.expires),
        starts_by=timestamp(hold.starts_by) if hold.starts_by else None,
        evictions=[
            Eviction(namespace=key[0], name=key[1], reservation=reservations[key]) for key in hold.victims
        ],
    )


def read_hold(spec: HoldSpec, gang: Gang) -> Hold:
    """The hold on as many of the gang's pods as it has nodes for. A malformed time is an InputError."""
    held = {each.name: each.nodes for each in spec.pod_sets}
    nodes = {p.name: (*held.get(p.name, ()), *[""] * len(p.shapes))[: len(p.shapes)] for p in gang.pod_sets}
    spare = {(name, rank): None for name, each in nodes.items() for rank, node in enumerate(each) if not node}
    times = Fields(spec.to_json(), "spec.hold")
    return Hold(
        reason=spec.reason,
        gang=replace(gang, fixed_slots=spare),
        plan=Plan(Verdict.PLACED, nodes=nodes),
        since=times.timestamp("since") or 0.0,
        expires=times.timestamp("expires") or 0.0,
        priority=spec.priority,
        starts_by=times.timestamp("startsBy"),
        victims=tuple((each.namespace, each.name) for each in spec.evictions),
    )


def seconds_of(text: str | None) -> float:
    """The time in a Placement's field, or 0."""
    return Fields({"time": text}).timestamp("time") or 0.0
