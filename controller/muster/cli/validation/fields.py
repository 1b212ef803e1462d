"""The fields of an object that its schema lacks, and what each was meant to be."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from functools import cache
from typing import Any, NamedTuple

from muster.cli.validation.schema import WHOLE_OBJECT, Schema

_FARTHEST_MOVE = 4  # levels, up and down together
# An outline cannot tell an unknown field from a misplaced one. These belong only where it names them.
_PLACED_BY_OUTLINES = frozenset(
    (
        *("affinity", "nodeSelector", "tolerations", "topologySpreadConstraints", "priorityClassName"),
        *("containers", "resources", "requests", "limits", "labels", "annotations"),
        *("parallelism", "completions", "replicas", "instances", "size", "count", "numNodes", "numOfHosts"),
    )
)


class Step(NamedTuple):
    """A key or an index, the schema of what it is in, and the way there."""

    key: str | int
    schema: Schema
    before: "Step | None"


@dataclass(slots=True)
class Findings:
    unknown: list[Step]
    whole_objects: list[tuple[Step, dict[str, Any]]]


def search(value: object, schema: Schema, found: Findings, before: Step | None = None) -> None:
    """Add what is in the value to `found`. A value of the wrong type is left to the code that reads it."""
    if type(value) is list:
        for index, item in enumerate(value):
            search(item, schema, found, Step(index, schema, before))
    elif type(value) is dict and schema is WHOLE_OBJECT and before:
        found.whole_objects.append((before, value))
    elif type(value) is dict:
        fields = schema.fields
        for key, member in value.items():
            if inner := fields.get(key, schema.values):
                search(member, inner, found, Step(key, schema, before))
            elif key not in fields and (schema.is_complete or _is_mistaken(key, schema)):
                found.unknown.append(Step(key, schema, before))


def path_of(step: Step | None, *, indices: bool = True) -> str:
    if step is None:
        return ""
    before = path_of(step.before, indices=indices)
    if isinstance(step.key, int):
        return f"{before}[{step.key if indices else ''}]"
    return f"{before}.{step.key}" if before else step.key


def meant_by(step: Step) -> str:
    """The field that an unknown one misspells, or else the path at which it belongs. Empty if neither."""
    return misspelt(str(step.key), step.schema.fields) or _right_place(step)


def nearest(step: Step) -> str:
    return next(iter(get_close_matches(str(step.key), step.schema.fields, 1)), "")


def misspelt(word: str, names: Iterable[str]) -> str:
    """The name that differs from the word only in case, in separators or by a slip of the hand."""
    slips, name = min(((_slips(word, name), name) for name in names), default=(0, ""))
    return name if slips <= (2 if len(name) >= 8 else 1) else ""


def _slips(word: str, name: str) -> int:
    first, second = (text[:100].lower().replace("_", "").replace("-", "") for text in (word, name))
    shared = sum(block.size for block in SequenceMatcher(None, first, second).get_matching_blocks())
    return max(len(first), len(second)) - shared


@cache
def _is_mistaken(key: str, outline: Schema) -> bool:
    return key in _PLACED_BY_OUTLINES or bool(misspelt(key, outline.fields))


def _right_place(step: Step) -> str:
    """The closest path that ends in the key, looking inside the mappings around it."""
    places, climbed = [], 0
    around: Step | None = step
    while around:
        if isinstance(around.key, str):
            above = path_of(around.before)
            for below in _paths_to(str(step.key), around.schema, _FARTHEST_MOVE - climbed):
                places.append((climbed + len(below), ".".join(filter(None, (above, *below)))))
            climbed += 1
        around = around.before
    return min(places, key=lambda place: place[0], default=(0, ""))[1]


def _paths_to(key: str, schema: Schema, depth: int) -> Iterator[tuple[str, ...]]:
    if depth >= 0 and key in schema.fields:
        yield (key,)
    for name, inner in schema.fields.items() if depth > 0 else ():
        if inner:
            yield from ((name, *rest) for rest in _paths_to(key, inner, depth - 1))
