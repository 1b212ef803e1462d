"""PodSets that run in turn, such as the steps of a JobSet, and so can have the same room."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from muster.model.frozen import FrozenMap
from muster.model.shape import PodShape

Stages = tuple[frozenset[str], ...]
"""The largest sets of podSets that can run at once."""

_CLAIMANTS = "pods with device claims"


def stages_from(names: Iterable[str], in_turn: Iterable[tuple[str, str]]) -> Stages:
    """The stages of these podSets, of which the given pairs never run together."""
    stages = [frozenset(names)]
    for pair in in_turn:
        kept = [stage for stage in stages if not stage.issuperset(pair)]
        parts = dict.fromkeys(stage - {name} for stage in stages if stage.issuperset(pair) for name in pair)
        stages = kept + [part for part in parts if not any(part <= stage for stage in kept)]
    return tuple(stages)


class SharedRoom:
    """What one gang takes of each node: of each resource, the most that any stage asks for."""

    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self._loads: dict[str, list[Counter[str]]] = defaultdict(lambda: [Counter() for _ in stages])

    def add(self, pod_set: str, node: str, shape: PodShape) -> PodShape:
        """Count a pod. Gives its shape with only the requests and attachments beyond those counted before."""
        if len(self._stages) < 2:
            return shape
        loads = self._loads[node]
        classes = [f"claims of {spec.storage_class}" for _, spec in shape.claim_templates]
        asked = {**shape.requests, **Counter(classes)}
        if shape.device_claims:
            asked[_CLAIMANTS] = 1

        def peak() -> Mapping[str, int]:
            return {name: max(load[name] for load in loads) for name in asked}

        before = peak()
        for stage, load in zip(self._stages, loads, strict=True):
            if pod_set in stage:
                load.update(asked)
        added = {name: amount - before[name] for name, amount in peak().items() if amount > before[name]}
        if added == asked:
            return shape
        attached, later = [], []
        for position, (name, spec) in enumerate(shape.claim_templates):
            if name or classes[:position].count(classes[position]) < added.get(classes[position], 0):
                attached.append((name, spec))
            else:
                later.append(spec)
        requests = FrozenMap({name: amount for name, amount in added.items() if name in shape.requests})
        if shape.device_claims and _CLAIMANTS not in added:  # only the count of its further devices is kept
            shape = replace(shape, device_claims=(), counted_devices=FrozenMap())
        return replace(shape, requests=requests, claim_templates=tuple(attached), later_claims=tuple(later))
