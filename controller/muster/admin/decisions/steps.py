"""One change that an uninstall makes, and a stage of such changes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from muster.admin.decisions.snapshot import ClusterObjects, name_of
from muster.model.fields import Fields, Json


@dataclass(frozen=True, slots=True)
class RemovalStep:
    kind: str
    obj: Fields
    what: str
    patch: Json | Sequence[Json] | None = None
    """A merge patch or a JSON patch. With none, the object is deleted."""
    subresource: str = ""
    caution: str = ""
    """A consequence that the administrator should know of."""
    awaits: str = ""
    """Why it cannot be made yet."""

    @property
    def namespace(self) -> str:
        return self.obj["metadata"].text("namespace")

    def __str__(self) -> str:
        name = "/".join(filter(None, (self.namespace, name_of(self.obj))))
        return f"{self.obj.text('kind')} {name}: {self.what}"


@dataclass(frozen=True, slots=True)
class Stage:
    kinds: tuple[str, ...]
    """What it has to see."""
    changes: Callable[[ClusterObjects], Iterator[RemovalStep]]
