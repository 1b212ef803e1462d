"""Writes to the API server, and those whose fate the watches have yet to show."""

from dataclasses import dataclass, field
from enum import StrEnum

from muster.api.placement import PlacementSpec
from muster.model.fields import Json

Key = tuple[str, str]
"""Namespace and name. The namespace of a cluster-wide object is ""."""

Target = tuple[str, Key]
"""A kind, and an object's key."""


class Verb(StrEnum):
    CREATE = "create"
    REPLACE = "replace"
    PATCH = "patch"
    PATCH_STATUS = "patch status"
    SET_FIELDS = "set fields"
    """Its body has JSON pointers for keys, which can reach into a list."""
    DELETE = "delete"


@dataclass(frozen=True, slots=True)
class Write:
    """A change that holds only while the object is at `version`, which is empty if it does not exist."""

    verb: Verb
    kind: str
    key: Key
    version: str
    body: Json = field(default_factory=dict)
    pins_to: str = ""
    """The node to which it ties a pod."""
    sent: PlacementSpec | None = None
    """What it gives a Placement."""
    applied_as: str = ""
    """The field manager under which a status is applied on the server's side, instead of being patched."""
    is_optional: bool = False
    """Nothing depends on it, so no other write waits for it."""

    @property
    def target(self) -> Target:
        return self.kind, self.key

    @property
    def patch(self) -> Json | list[Json]:
        """What a patching verb sends, with the version: a merge patch, or for SET_FIELDS a JSON patch."""
        if self.verb is Verb.SET_FIELDS:
            fields = {**self.body, "/metadata/resourceVersion": self.version}
            return [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
        return {**self.body, "metadata": {**self.body.get("metadata", {}), "resourceVersion": self.version}}


@dataclass(frozen=True, slots=True)
class PendingWrite:
    """What has been sent over an object's known version. Whatever the answers were, one of these may land.

    Only another version settles that, since each write is conditional on this one.
    """

    writes: tuple[Write, ...]
    since: float
    is_overtaken: bool = False
    """The API server has answered with a conflict, so the watch is behind."""
    has_failed: bool = False
    """The last of them was answered with an error."""

    @property
    def is_optional(self) -> bool:
        return all(write.is_optional for write in self.writes)
