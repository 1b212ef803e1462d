"""An object under admission, and the JSON patch of what has been changed in it."""

from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

from muster.api import keys
from muster.model.fields import Fields, Json
from muster.model.kinds import Path, kind_of, templates_of

LABELS: Path = ("metadata", "labels")
ANNOTATIONS: Path = ("metadata", "annotations")
QUEUE: Path = (*LABELS, keys.KUEUE_QUEUE)


class PodPaths(NamedTuple):
    """Where one role's pod settings are written."""

    labels: Path
    annotations: Path
    spec: Path


def lookup(obj: Any, path: Path) -> Any:
    """The value at `path`, or None."""
    try:
        for step in path:
            obj = obj[step]
    except (LookupError, TypeError):
        return None
    return obj


class Draft:
    """Changes the object in place. A change that changes nothing leaves no trace in the patch."""

    def __init__(self, obj: Json) -> None:
        self.obj = obj
        self.root = Fields(obj)
        self.kind = kind_of(obj)
        self.patch: list[dict[str, Any]] = []

    def get(self, *path: str | int) -> Any:
        return lookup(self.obj, path)

    def put(self, path: Path, value: Any) -> None:
        """Set a field, and create the mappings on the way to it."""
        if self.get(*path) == value:
            return
        while self.get(*path[:-1]) is None:
            path, value = path[:-1], {path[-1]: value}
        self.get(*path[:-1])[path[-1]] = deepcopy(value)
        self.patch.append({"op": "add", "path": _pointer(path), "value": value})

    def fill(self, path: Path, value: Any) -> None:
        """Set a field unless it has a value, or there is none to give."""
        if value and not self.get(*path):
            self.put(path, value)

    def include(self, path: Path, item: Any) -> None:
        """Append to a list unless the item is in it."""
        items = self.get(*path) or []
        if item not in items:
            self.put(path, [*items, item])

    def remove(self, path: Path) -> None:
        if path[-1] in (self.get(*path[:-1]) or ()):
            del self.get(*path[:-1])[path[-1]]
            self.patch.append({"op": "remove", "path": _pointer(path)})

    def was_defaulted(self, path: Path) -> bool:
        """Whether an earlier admission step set the field, and not the submitter.

        The API server records who owns each field before admission begins.
        """
        return bool(self.get("metadata", "managedFields") and self.get(*path)) and not self.managers(path)

    def managers(self, path: Path) -> list[Json]:
        """The entries of managedFields that own a field."""
        owned = ("fieldsV1", *(f"f:{step}" for step in path))
        entries = self.get("metadata", "managedFields") or ()
        return [entry for entry in entries if lookup(entry, owned) is not None]

    @cached_property
    def pod_paths(self) -> list[PodPaths]:
        """Each role that can be written to."""
        found = []
        for role in templates_of(self.obj):
            path = role.path
            if not role.made_up:
                found.append(PodPaths((*path, *LABELS), (*path, *ANNOTATIONS), (*path, "spec")))
            elif self.kind == "SparkApplication.sparkoperator.k8s.io":
                found.append(PodPaths((*path, "labels"), (*path, "annotations"), path))
        return found


def _pointer(path: Path) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
