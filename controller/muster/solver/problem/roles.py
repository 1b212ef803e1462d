"""Splits gangs into roles: sets of pods that can swap places, so that the solver need only count them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from muster.model.gang import Gang, PodSet, PodSetSlice
from muster.model.shape import PodShape


@dataclass(frozen=True, slots=True)
class Role:
    gang: int  # its position among the gangs that are solved together
    pod_set: str
    shape: PodShape
    ranks: Sequence[int]
    slices: tuple[PodSetSlice, ...] = ()  # each size divides the number of ranks


@dataclass(frozen=True, slots=True)
class Tie:
    """These roles lie in one domain of `level`: the one that holds the anchors, if there are any."""

    roles: tuple[int, ...]
    level: str
    anchors: tuple[str, ...] = ()


def split(gangs: Sequence[Gang]) -> tuple[list[Role], list[Tie]]:
    roles: list[Role] = []
    ties: list[Tie] = []
    for number, gang in enumerate(gangs):
        first = len(roles)
        for pod_set in gang.pod_sets:
            _split_pod_set(number, gang, pod_set, roles, ties)
        for rule in gang.topology_requests:
            members = tuple(r for r in range(first, len(roles)) if roles[r].pod_set in rule.pod_sets)
            anchors = {node for (name, _), node in gang.fixed_slots.items() if node and name in rule.pod_sets}
            if rule.required and members:
                ties.append(Tie(members, rule.level, tuple(anchors)))
    return roles, ties


def _split_pod_set(number: int, gang: Gang, pod_set: PodSet, roles: list[Role], ties: list[Tie]) -> None:
    name, shapes, slices = pod_set.name, pod_set.shapes, pod_set.slices
    alike: dict[PodShape, PodShape] = {}
    same = {key: alike.setdefault(shape, shape) for key, shape in {id(s): s for s in shapes}.items()}
    ranks = [rank for rank in range(len(shapes)) if (name, rank) not in gang.fixed_slots]
    if slices and len(alike) == 1 and len(ranks) == len(shapes):
        whole = len(ranks) - len(ranks) % slices[0].size
        if whole:
            roles.append(Role(number, name, shapes[0], ranks[:whole], slices))
        ranks = ranks[whole:]

    # What is left cannot be counted in whole, equal slices, so each of its slices gets roles of its own.
    parts: dict[tuple[int, int], list[int]] = defaultdict(list)
    for rank in ranks:
        parts[id(same[id(shapes[rank])]), rank // slices[-1].size if slices else 0].append(rank)
    members: dict[tuple[PodSetSlice, int], list[int]] = defaultdict(list)
    for part in parts.values():
        for layer in slices:
            members[layer, part[0] // layer.size].append(len(roles))
        roles.append(Role(number, name, shapes[part[0]], part))
    for (layer, index), inside in members.items():
        fixed_slots = (
            gang.fixed_slots.get((name, index * layer.size + i)) for i in range(min(layer.size, len(shapes)))
        )
        ties.append(Tie(tuple(inside), layer.level, tuple(filter(None, fixed_slots))))
