"""The topology that pod templates ask for in their annotations, in Muster's spelling or Kueue's."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from itertools import pairwise

from muster.api import keys
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.gang import PodSetSlice, TopologyRequest
from muster.model.operators import SET_NAME

KUEUE_SPELLING = {ours: theirs for theirs, ours in keys.FROM_KUEUE_TOPOLOGY.items()}
SPREAD_KEYS = (keys.SPREAD_REQUIRED_TOPOLOGY, keys.SPREAD_PREFERRED_TOPOLOGY, keys.SPREAD_BY_LABEL)
TOPOLOGY_KEYS = (*KUEUE_SPELLING, keys.GANG_REQUIRED_TOPOLOGY, keys.GANG_PREFERRED_TOPOLOGY, *SPREAD_KEYS)
REQUIRING_KEYS = (
    keys.REQUIRED_TOPOLOGY,
    keys.GANG_REQUIRED_TOPOLOGY,
    keys.SLICE_TOPOLOGY,
    keys.SLICE_SIZE,
    keys.SLICE_CONSTRAINTS,
    keys.SPREAD_REQUIRED_TOPOLOGY,
)
"""Those that make a hard request."""
_MOST_SLICE_LAYERS = 3

LevelCheck = Callable[[str], str]
"""Says what is wrong with a topology key, or returns ""."""


def read_topology_requests(
    annotations: Mapping[str, Fields], check: LevelCheck
) -> tuple[TopologyRequest, ...]:
    """What the podSets, given by name with their annotations, ask for alone, in groups and as a gang."""
    members: dict[tuple[str, str, bool], list[str]] = defaultdict(list)
    everyone = tuple(annotations)
    found = []
    for name, notes in annotations.items():
        _refuse_misspellings(notes)
        for key, required in ((keys.GANG_REQUIRED_TOPOLOGY, True), (keys.GANG_PREFERRED_TOPOLOGY, False)):
            if key in notes:
                found.append(TopologyRequest(everyone, read_level(notes, key, check), required))
        group = notes.text(_spelled(notes, keys.PODSET_GROUP))
        for ours, required in ((keys.REQUIRED_TOPOLOGY, True), (keys.PREFERRED_TOPOLOGY, False)):
            if (key := _spelled(notes, ours)) in notes:
                members[f"group {group}" if group else name, read_level(notes, key, check), required].append(
                    name
                )
    found += [
        TopologyRequest(tuple(names), level, required) for (_, level, required), names in members.items()
    ]
    return tuple(dict.fromkeys(found))


def read_spreads(notes: Fields, check: LevelCheck, *, is_replica: bool) -> list[tuple[str, str, bool]]:
    """For each spread asked for: the label that siblings share, the level, and whether it is required.

    The replicas of a LeaderWorkerSet need name no label.
    """
    asked = [key for key in (keys.SPREAD_REQUIRED_TOPOLOGY, keys.SPREAD_PREFERRED_TOPOLOGY) if key in notes]
    label = notes.text(keys.SPREAD_BY_LABEL).strip() or (SET_NAME if is_replica else "")
    if asked and not label:
        raise notes.error(asked[0], f"needs {keys.SPREAD_BY_LABEL} beside it, to name its siblings' label")
    if keys.SPREAD_BY_LABEL in notes and not asked:
        wanted = f"{keys.SPREAD_REQUIRED_TOPOLOGY} or {keys.SPREAD_PREFERRED_TOPOLOGY}"
        raise notes.error(keys.SPREAD_BY_LABEL, f"needs {wanted} beside it")
    return [(label, read_level(notes, key, check), key == keys.SPREAD_REQUIRED_TOPOLOGY) for key in asked]


def required_topology(notes: Fields) -> dict[str, str]:
    """The hard requests among a pod template's annotations, by Muster's keys."""
    spelled = ((key, _spelled(notes, key)) for key in REQUIRING_KEYS)
    return {ours: notes.text(key).strip() for ours, key in spelled if key in notes}


def read_slices(notes: Fields, child_job_size: int | None, check: LevelCheck) -> tuple[PodSetSlice, ...]:
    """A podSet's slices. A JobSet's child Job is one slice unless a size is given."""
    level, size, layers = (
        _spelled(notes, key) for key in (keys.SLICE_TOPOLOGY, keys.SLICE_SIZE, keys.SLICE_CONSTRAINTS)
    )
    if layers in notes:
        if level in notes:
            raise notes.error(layers, f"cannot be combined with {level}")
        return read_layers(notes, layers, check)
    if level not in notes:
        if size in notes:
            raise notes.error(size, f"needs {keys.SLICE_TOPOLOGY} beside it")
        return ()
    count = read_slice_size(notes, size) if size in notes else child_job_size
    if not count:
        raise notes.error(level, f"needs {keys.SLICE_SIZE} beside it")
    return (PodSetSlice(read_level(notes, level, check), count),)


def read_slice_size(notes: Fields, key: str) -> int:
    text = notes.text(key).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) > 0):
        raise notes.error(key, f"expected a whole number above 0, found {text[:60]!r}")
    return int(text)


def read_layers(notes: Fields, key: str, check: LevelCheck) -> tuple[PodSetSlice, ...]:
    try:
        decoded = json.loads(notes.text(key))
    except InputError:
        raise
    except (ValueError, RecursionError):
        raise notes.error(key, 'expected JSON like [{"topology": "example.com/rack", "size": 4}]') from None
    layers = Fields({key: decoded}, notes.path).each(key)
    if not 1 <= len(layers) <= _MOST_SLICE_LAYERS:
        raise notes.error(key, f"expected 1 to {_MOST_SLICE_LAYERS} layers, found {len(layers)}")
    slices = [
        PodSetSlice(read_level(layer, "topology", check), layer.integer("size", least=1)) for layer in layers
    ]
    if not all(pod_slice.size for pod_slice in slices):
        raise notes.error(key, "every layer needs a size")
    if any(outer.size % inner.size for outer, inner in pairwise(slices)):
        raise notes.error(key, "each size must divide the one before it")
    return tuple(slices)


def _refuse_misspellings(notes: Fields) -> None:
    """A wish that went unread would scatter the gang without a word."""
    for key in map(str, notes.raw):
        if key.startswith(f"{keys.GROUP}/") and key not in TOPOLOGY_KEYS:
            for meant in get_close_matches(key, TOPOLOGY_KEYS, n=1, cutoff=0.85):
                raise notes.error(key, f"is not an annotation of Muster's; did you mean {meant}?")


def _spelled(notes: Fields, ours: str) -> str:
    theirs = KUEUE_SPELLING.get(ours, ours)
    return theirs if ours not in notes and theirs in notes else ours


def read_level(parent: Fields, key: str, check: LevelCheck) -> str:
    level = parent.text(key).strip()
    if problem := check(level) if level else "expected the key of a topology level":
        raise parent.error(key, problem)
    return level
