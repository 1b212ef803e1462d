"""The fields of an object that its schema lacks, and what each was meant to be."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any

from muster.cli.validation.schema import WHOLE_OBJECT, Schema
from muster.model.spelling import misspelt

_FARTHEST_MOVE = 4  # levels, up and down together
# An outline cannot tell an unknown field from a misplaced one. These belong only where it names them.
_PLACED_BY_OUTLINES = frozenset(
    (
        *("affinity", "nodeSelector", "tolerations", "topologySpreadConstraints", "priorityClassName"),
        *("containers", "resources", "requests", "limits", "labels", "annotations"),
        *("parallelism", "completions", "replicas", "instances", "size", "count", "numNodes", "numOfHosts"),
    )
)


Step = tuple[str | int, Schema, "Step | None"]
"""A key or an index, the schema of what it is in, and the way there. A large dump has millions."""


@dataclass(slots=True)
class Findings:
    unknown: list[Step]
    whole_objects: list[tuple[Step, dict[str, Any]]]


def search(value: object, schema: Schema, found: Findings, before: Step | None = None) -> None:
    """Add what is in the value to `found`. A value of the wrong type is left to the code that reads it."""
    if type(value) is list:
        for index, item in enumerate(value):
            search(item, schema, found, (index, schema, before))
    elif type(value) is dict and schema is WHOLE_OBJECT and before:
        found.whole_objects.append((before, value))
    elif type(value) is dict:
        fields = schema.fields
        for key, member in value.items():
            if inner := fields.get(key, schema.values):
                search(member, inner, found, (key, schema, before))
            elif key not in fields and (schema.is_complete or _is_mistaken(key, schema)):
                found.unknown.append((key, schema, before))


def path_of(step: Step | None, *, indices: bool = True) -> str:
    if step is None:
        return ""
    key, _, before = step
    above = path_of(before, indices=indices)
    if isinstance(key, int):
        return f"{above}[{key if indices else ''}]"
    return f"{above}.{key}" if above else key


def meant_by(step: Step) -> str:
    """The field that an unknown one misspells, or else the path at which it belongs. Empty if neither."""
    key, schema, _ = step
    return misspelt(str(key), schema.fields) or _right_place(str(key), step)


def nearest(step: Step) -> str:
    key, schema, _ = step
    return next(iter(get_close_matches(str(key), schema.fields, 1)), "")


@cache
def _is_mistaken(key: str, outline: Schema) -> bool:
    return key in _PLACED_BY_OUTLINES or bool(misspelt(key, outline.fields))


def _right_place(key: str, around: Step | None) -> str:
    """The closest path that ends in the key, looking inside the mappings around it."""
    places, climbed = [], 0
    while around:
        inner_key, schema, around = around
        if isinstance(inner_key, str):
            for below in _paths_to(key, schema, _FARTHEST_MOVE - climbed):
                places.append((climbed + len(below), ".".join(filter(None, (path_of(around), *below)))))
            climbed += 1
    return min(places, key=lambda place: place[0], default=(0, ""))[1]


def _paths_to(key: str, schema: Schema, depth: int) -> Iterator[tuple[str, ...]]:
    if depth >= 0 and key in schema.fields:
        yield (key,)
    for name, inner in schema.fields.items() if depth > 0 else ():
        if inner:
            yield from ((name, *rest) for rest in _paths_to(key, inner, depth - 1))
