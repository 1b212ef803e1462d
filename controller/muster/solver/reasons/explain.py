"""Says why a gang does not fit, in numbers, and what comes nearest to working."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import product
from typing import Protocol

import numpy as np

from muster.api import keys
from muster.model.cluster import Cluster, Ints
from muster.model.dra.claims import requests_in
from muster.model.gang import Gang, PodSet, PodSetSlice, TopologyRequest
from muster.model.levels import domain_path, level_name
from muster.model.quantity import format_amount
from muster.model.shape import PodShape
from muster.solver.problem.siblings import crowding
from muster.solver.problem.topology import domains_of, topology_of
from muster.solver.reasons import shortage
from muster.solver.reasons.shortage import Need, counted
from muster.solver.settings import Settings


class Fits(Protocol):
    def __call__(self, relaxed: Gang, waived: Collection[str] = ()) -> bool | None:
        """None if that was not found out in time. `waived` names limits on volumes that do not count."""


def explain(cluster: Cluster, gang: Gang, settings: Settings, fits: Fits) -> str:
    """`fits` solves a relaxed gang. The reason given is the first rule without which the gang would fit."""
    if not cluster.rows:
        return "the cluster has no nodes"
    needs = shortage.needs_of(cluster, gang)
    explainer = _Explainer(cluster, gang, settings, fits, needs)
    for need in needs:
        if need.total < need.pods:
            return _subject(gang, need) + shortage.describe(cluster, need) + explainer.with_fewer(need)
    reasons = (
        explainer.totals(),
        explainer.siblings(),
        explainer.topology_requests(),
        explainer.slices(),
        explainer.pod_rules(),
        explainer.volume_limits(),
    )
    return next((reason for listed in reasons for reason in listed), None) or explainer.last_resort()


class _Explainer:
    def __init__(
        self, cluster: Cluster, gang: Gang, settings: Settings, fits: Fits, needs: list[Need]
    ) -> None:
        self._cluster, self._gang, self._fits, self._needs = cluster, gang, fits, needs
        self._levels = settings.levels
        self._topology = topology_of(cluster, settings.levels)

    def with_fewer(self, need: Need) -> str:
        """A hint: the most pods of that podSet with which the whole gang was found to fit."""
        (pod_set,) = (pod_set for pod_set in self._gang.pod_sets if pod_set.name == need.name)
        if self._gang.fixed_slots:  # its size is no longer the user's to choose
            return ""
        others = sum(other.pods for other in self._needs if other.name == need.name and other is not need)
        low, high = 0, (size := min(need.total + others, len(pod_set.shapes) - 1)) + 1
        while size > low:
            fewer = replace(pod_set, shapes=pod_set.shapes[:size])
            gang = replace(
                self._gang, pod_sets=tuple(fewer if p is pod_set else p for p in self._gang.pod_sets)
            )
            fits = self._fits(gang)
            low, high = (size, high) if fits else (low, size if fits is False else 0)
            size = (low + high) // 2
        of_which = f" of {need.name}" if len(self._gang.pod_sets) > 1 else ""
        return f"; it fits with {counted(low, 'pod')}{of_which}" if low else ""

    def totals(self) -> Iterator[str]:
        resources = dict.fromkeys(name for need in self._needs for name in need.shape.requests)
        for resource, stage in product(resources, self._gang.every_stage):
            users = [need for need in self._needs if resource in need.shape.requests and need.name in stage]
            if not users:
                continue
            wanted = sum(need.shape.requests[resource] * need.pods for need in users)
            free = sum(self._cluster.free(resource)[np.any([need.room for need in users], axis=0)].tolist())
            if wanted > free:
                yield (
                    f"needs {format_amount(resource, wanted)} {resource} in all, but the nodes that can take "
                    f"its pods have {format_amount(resource, free)} free"
                )

    def siblings(self) -> Iterator[str]:
        for spread in [spread for spread in self._gang.gang_spreads if spread.required]:
            others = tuple(other for other in self._gang.gang_spreads if other != spread)
            if self._fits(replace(self._gang, gang_spreads=others)):
                rows = self._topology.order
                rows = rows[crowding(self._cluster, self._topology, self._gang, spread)[rows] > 0]
                taken, level = len(set(self._domains(spread.level)[rows].tolist())), level_name(spread.level)
                yield (
                    f"may share no {level} with its siblings, which are in {counted(taken, level)}, and no "
                    f"other has room; it fits with {keys.SPREAD_PREFERRED_TOPOLOGY} instead"
                )

    def topology_requests(self) -> Iterator[str]:
        for rule in [request for request in self._gang.topology_requests if request.required]:
            others = tuple(request for request in self._gang.topology_requests if request != rule)
            for level in self._wider(rule.level):
                relaxed = (replace(rule, level=level),) if level else ()
                if self._fits(replace(self._gang, topology_requests=others + relaxed)):
                    yield f"{self._shortfall(rule)}; {self._remedy(rule, level)}"

    def _remedy(self, rule: TopologyRequest, wider: str) -> str:
        if not rule.is_implied:
            return _fits_at(wider, rule.level)
        if rule.level in self._levels:
            return f"it fits with the annotation {keys.PREFERRED_TOPOLOGY}: {rule.level}"
        return "its device claims keep it to one"

    def slices(self) -> Iterator[str]:
        for pod_set in self._gang.pod_sets:
            for i, layer in enumerate(pod_set.slices):
                for level in self._wider(layer.level):
                    layers = (
                        *pod_set.slices[:i],
                        *([replace(layer, level=level)] if level else []),
                        *pod_set.slices[i + 1 :],
                    )
                    pod_sets = [replace(p, slices=layers) if p is pod_set else p for p in self._gang.pod_sets]
                    if self._fits(replace(self._gang, pod_sets=tuple(pod_sets))):
                        yield f"{self._slice_shortfall(pod_set, layer)}; {_fits_at(level, layer.level)}"

    def _slice_shortfall(self, pod_set: PodSet, layer: PodSetSlice) -> str:
        room = np.max([need.room for need in self._needs if need.name == pod_set.name], axis=0)
        wanted = -(-len(pod_set.shapes) // layer.size)
        held = int((np.bincount(self._domains(layer.level), room) // layer.size).sum())
        each = f"{counted(layer.size, 'pod')}, each in one {level_name(layer.level)}"
        rest = "the gang's other pods and rules" if len(self._gang.pod_sets) > 1 else "its other rules"
        is_short = held < len(pod_set.shapes) // layer.size
        lack = f"there is room for {held}" if is_short else f"{rest} leave room for fewer"
        return f"{pod_set.name} needs {counted(wanted, 'slice')} of {each}; {lack}"

    def pod_rules(self) -> Iterator[str]:
        shapes = [need.shape for need in self._needs]
        kinds: list[tuple[str, list[str], Callable[[PodShape], PodShape]]] = [
            (
                "pod anti-affinity on",
                [t.key for s in shapes for t in s.anti_affinity],
                lambda s: replace(s, anti_affinity=()),
            ),
            (
                "pod affinity on",
                [t.key for s in shapes for t in s.affinity],
                lambda s: replace(s, affinity=()),
            ),
            (
                "topology spread over",
                [
                    f"{c.key} (maxSkew {c.max_skew}, minDomains {c.min_domains})"
                    for s in shapes
                    for c in s.spread
                    if c.hard
                ],
                lambda s: replace(s, spread=()),
            ),
            (
                "host port",
                [str(port.port) for s in shapes for port in s.ports],
                lambda s: replace(s, ports=()),
            ),
            (
                "shared claim",
                [name for s in shapes for name in (*s.sole_claims, *(name for name, _ in s.unbound_claims))],
                lambda s: replace(s, sole_claims=(), unbound_claims=()),
            ),
            (
                "claim on devices of",
                [
                    f"DeviceClass {request.device_class}"
                    for s in shapes
                    for request in requests_in(s.device_claims)
                ],
                lambda s: replace(s, device_claims=()),
            ),
            ("NUMA alignment", [""] if self._cluster.numa else [], lambda s: replace(s, aligned=())),
        ]
        for name, details, drop in kinds:
            if details and self._fits(self._gang.reshaped(drop)):
                rule = f"{name} {', '.join(dict.fromkeys(details))}".strip()
                yield f"{self._under(f'its {rule} leaves room for')}; it fits without that rule"

    def volume_limits(self) -> Iterator[str]:
        """The one limit that is to blame, or else all of them."""
        names = list(
            dict.fromkeys(name for need in self._needs for name in need.limits if name != shortage.DEVICES)
        )
        for waived in [[name] for name in names] + ([names] if len(names) > 1 else []):
            if self._fits(self._gang, waived):
                yield self._under(f"within {' and '.join(waived)} there is room for")

    def last_resort(self) -> str:
        """No single rule is to blame."""
        for rule in self._gang.topology_requests:
            if rule.required and self._best_domain(rule)[1] < 1:
                return f"{self._shortfall(rule)}; no wider level was found to hold it either"
        rooms = ", ".join(
            f"{need.name} needs {need.pods} and has room for {need.total}" for need in self._needs[:8]
        )
        text = f"its pods do not fit together under their rules, though each role fits alone ({rooms})"
        for pod_set in sorted(self._gang.pod_sets, key=lambda pod_set: -len(pod_set.shapes))[:3]:
            last = (pod_set.name, len(pod_set.shapes) - 1)
            if self._fits(replace(self._gang, fixed_slots={**self._gang.fixed_slots, last: None})):
                return f"{text}; it fits with one pod less of {pod_set.name}"
        return text

    def _under(self, room_for: str) -> str:
        """How much of the gang fits under a rule, found by leaving out its last pods."""
        slots = [slot for slot, _ in self._gang.open_slots()]
        low, high = 0, len(slots)
        while high - low > 1:
            middle = (low + high) // 2
            fewer = replace(
                self._gang, fixed_slots={**self._gang.fixed_slots, **dict.fromkeys(slots[middle:])}
            )
            if (fits := self._fits(fewer)) is None:
                return f"needs {counted(len(slots), 'pod')}, but {room_for} fewer than {high}"
            low, high = (middle, high) if fits else (low, middle)
        return f"needs {counted(len(slots), 'pod')}, but {room_for} {low}"

    def _shortfall(self, rule: TopologyRequest) -> str:
        domain, share, need, held = self._best_domain(rule)
        node = self._cluster.at(
            int(self._topology.order[self._domains(rule.level)[self._topology.order] == domain][0])
        )
        path = domain_path(node, self._levels, rule.level) or (node.name,)
        parent = f" (in {'/'.join(path[:-1])})" if len(path) > 1 else ""
        where = f"{'on' if rule.level == keys.HOSTNAME else 'in'} one {level_name(rule.level)}"
        if share >= 1:
            pods = sum(need.pods for need in self._needs if need.name in rule.pod_sets)
            return (
                f"needs its {counted(pods, 'pod')} {where}, and none holds them together with its other rules"
            )
        wanted = counted(need.pods, "whole node" if need.whole_nodes else "pod")
        return (
            f"{_subject(self._gang, need)}needs {wanted} {where}; the best is {path[-1]} with {held}{parent}"
        )

    def _best_domain(self, rule: TopologyRequest) -> tuple[int, float, Need, int]:
        """The domain that holds most of its worst-served role: that share, the role, its pods that fit."""
        needs = [need for need in self._needs if need.name in rule.pod_sets] or self._needs
        held = np.array([need.held(self._domains(rule.level)) for need in needs])
        shares = held / np.array([[need.pods] for need in needs])
        domain = int(np.argmax(shares.min(axis=0) + 1e-9 * shares.sum(axis=0)))
        worst = int(np.argmin(shares[:, domain]))
        return domain, float(shares[worst, domain]), needs[worst], int(held[worst, domain])

    def _domains(self, level: str) -> Ints:
        return domains_of(self._cluster, self._topology, level)

    def _wider(self, level: str) -> list[str]:
        """The levels above this one, nearest first, and then "" for none at all."""
        return [*self._levels[: (self._topology.tier_of(level) or 1) - 1][::-1], ""]


def _subject(gang: Gang, need: Need) -> str:
    return f"{need.name} " if len(gang.pod_sets) > 1 else ""


def _fits_at(level: str, asked: str) -> str:
    return f"it fits at {level_name(level)} level" if level else f"it fits across {level_name(asked)}s"
