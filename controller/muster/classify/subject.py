"""An object under classification, and the evidence in it."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from muster.model.fields import Fields, Json
from muster.model.frozen import Resources
from muster.model.kinds import Kind, Template, kind_of, templates_of
from muster.model.resources import Defaults, read_demand

T = TypeVar("T")
_SCRIPT_READ = 4096  # characters; a command can hold a whole program


class Inference(NamedTuple, Generic[T]):
    value: T
    reason: str


def owner_kind(metadata: Fields) -> Kind:
    """The kind of an object's controller, or else of its first owner. Empty if it has none."""
    owners = metadata.each("ownerReferences")
    owner = next((owner for owner in owners if owner.flag("controller")), owners[0] if owners else None)
    return kind_of(owner.raw) if owner else ""


def short(kind: Kind) -> str:
    """A kind without its group."""
    return kind.partition(".")[0]


def script_of(container: Fields) -> str:
    """A container's command and arguments as one line of shell."""
    parts = (container.raw.get(key) or [] for key in ("command", "args"))
    words = (str(word) for part in parts for word in (part if isinstance(part, list) else [part]))
    return " ".join(words)[:_SCRIPT_READ].replace("\\\n", " ")


class Subject:
    def __init__(self, root: Fields) -> None:
        self.root = root
        self.kind = kind_of(root.raw)
        self.metadata = root["metadata"]
        self.spec = root["spec"]

    @cached_property
    def templates(self) -> list[Template]:
        return templates_of(self.root.raw)

    @cached_property
    def pods(self) -> list[Fields]:
        """The pod templates. In a kind with no reader, whatever has a list of containers counts as one."""
        if self.templates:
            return [template.template for template in self.templates]
        specs = (part for part in self.parts() if isinstance(part.get("containers"), list))
        return [Fields({"spec": spec}) for spec in specs]

    @cached_property
    def containers(self) -> list[Fields]:
        if self.templates:
            return [container for pod in self.pods for container in pod["spec"].each("containers")]
        return [Fields(part) for part in self.parts() if isinstance(part.get("image"), str)]

    @cached_property
    def all_metadata(self) -> list[Fields]:
        """The object's own, then its pod templates'."""
        return [self.metadata, *(pod["metadata"] for pod in self.pods)]

    @cached_property
    def requests(self) -> Counter[str]:
        """Of one Workload: all pods together, or one pod of a Deployment."""
        total: Counter[str] = Counter()
        for role in self.templates:
            count = 1 if self.kind == "Deployment.apps" else role.count
            requests, _ = read_demand(role.template, Defaults(), Resources())
            total.update({name: amount * count for name, amount in requests.items()})
        return total

    @property
    def pod_count(self) -> int:
        return sum(template.count for template in self.templates)

    def parts(self) -> Iterator[Json]:
        """Every mapping in the spec, in the order written."""
        pending: list[object] = [self.spec.raw]
        while pending:
            value = pending.pop()
            if isinstance(value, dict):
                yield value
                pending.extend(reversed(value.values()))
            elif isinstance(value, list):
                pending.extend(reversed(value))
