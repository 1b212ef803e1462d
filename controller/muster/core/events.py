"""What a driver tells the core."""

from dataclasses import dataclass
from enum import StrEnum

from muster.cache.writes import Key, Write
from muster.model.fields import Json
from muster.scheduling.requests import SolveRequest


@dataclass(frozen=True, slots=True)
class Changed:
    kind: str
    key: Key
    obj: Json | None
    """None if it has gone."""


class WriteResult(StrEnum):
    OK = "ok"
    CONFLICT = "conflict"
    """The object is not at that version, so a change is on its way."""
    ERROR = "error"
    """The write may land even so."""


@dataclass(frozen=True, slots=True)
class Written:
    write: Write
    result: WriteResult


@dataclass(frozen=True, slots=True)
class Solved:
    request: SolveRequest
    result: object


@dataclass(frozen=True, slots=True)
class Leading:
    """Whether this process may write. Every object must have been reported before it first may."""

    is_leading: bool


@dataclass(frozen=True, slots=True)
class Watching:
    kind: str
    is_current: bool


CoreEvent = Changed | Written | Solved | Leading | Watching
