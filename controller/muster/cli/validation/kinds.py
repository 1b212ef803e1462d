"""The schema for an object's apiVersion and kind, or what is wrong with them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from muster.classify.known import KINDS as KNOWN_WORKLOADS
from muster.cli.validation import built_in, custom
from muster.cli.validation.schema import Schema, from_openapi
from muster.model.fields import Fields
from muster.model.kinds import Kind, kind_of
from muster.model.spelling import misspelt

_BUILT_IN = {
    "": "Node Pod PodTemplate ReplicationController Namespace LimitRange "
    "PersistentVolume PersistentVolumeClaim",
    "apps": "Deployment ReplicaSet StatefulSet DaemonSet",
    "batch": "Job CronJob",
    "node.k8s.io": "RuntimeClass",
    "policy": "PodDisruptionBudget",
    "resource.k8s.io": "ResourceSlice DeviceClass DeviceTaintRule ResourceClaim ResourceClaimTemplate",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "StorageClass CSIDriver CSINode CSIStorageCapacity",
}
READ: tuple[Kind, ...] = (
    *(f"{name}.{group}".rstrip(".") for group, names in _BUILT_IN.items() for name in names.split()),
    *custom.KINDS,
)
"""The kinds on which an answer depends."""
_LEAST_LIKENESS_OF_GROUPS = 0.8

Definitions = Mapping[Kind, Mapping[str, Schema | None]]
"""The schemas of the CustomResourceDefinitions in the files, by version."""


@dataclass(frozen=True, slots=True)
class Lookup:
    schema: Schema | None = None
    is_read: bool = False
    """A mistake in the object can change an answer."""
    problem: str = ""
    is_refused: bool = False
    is_namesake: bool = False
    """It has the name of a kind that Muster reads, in another project's API group."""


def defined_by(definition: Fields) -> Definitions:
    """The kind that a CustomResourceDefinition adds."""
    spec = definition["spec"]

    def schema_of(version: Fields) -> Schema | None:
        root = from_openapi(version["schema"]["openAPIV3Schema"])
        return root and Schema(lambda: {**root.fields, **custom.EVERY_OBJECT})

    versions = {version.text("name"): schema_of(version) for version in spec.each("versions")}
    return {f"{spec['names'].text('kind')}.{spec.text('group')}": versions}


def look_up(api_version: str, name: str, definitions: Definitions) -> Lookup:
    kind = kind_of({"apiVersion": api_version, "kind": name})
    namesakes = _named(name, READ)
    if not api_version and kind not in READ and namesakes:
        kind = namesakes[0]
    group, version = kind.partition(".")[2], api_version.rpartition("/")[2]
    is_read = kind in READ
    is_namesake = bool(namesakes) and not is_read and kind not in KNOWN_WORKLOADS
    if versions := definitions.get(kind) or built_in.kinds_in(group).get(name):
        if version in versions or not version:
            return Lookup(versions.get(version or "v1"), is_read, is_namesake=is_namesake)
        usual = next(iter(versions))
        problem = f"apiVersion: {name} has no version {version}; it is read as {_api_version(group, usual)}"
        return Lookup(versions[usual], is_read, problem, is_namesake=is_namesake)
    if is_read or kind in KNOWN_WORKLOADS:
        return Lookup(custom.KINDS.get(kind), is_read)
    if meant := _meant(name, group):
        problem = (
            f"kind: there is no {name} in {api_version or 'the core group'}; did you mean {_spelled(meant)}?"
        )
        return Lookup(problem=problem, is_refused=True, is_namesake=is_namesake)
    if is_namesake:
        problem = f"kind: it is not the {_spelled(namesakes[0])}, so it is ignored"
        return Lookup(problem=problem, is_namesake=True)
    if is_built_in(group):
        hint = misspelt(name, built_in.kinds_in(group))
        problem = f"kind: there is no {name} in {api_version or 'the core group'}"
        return Lookup(problem=problem + (hint and f"; did you mean {hint}?"))
    return Lookup()


def is_built_in(group: str) -> bool:
    """Whether no CustomResourceDefinition would add a kind to it. The group of one must have a dot."""
    return "." not in group or bool(built_in.kinds_in(group))


def _meant(name: str, group: str) -> Kind:
    """The kind that Muster reads, of which this one is a misspelling. Empty if there is none."""
    candidates = READ
    if not is_built_in(group):
        groups = {kind.partition(".")[2] for kind in READ}
        alike = get_close_matches(group, groups, len(groups), _LEAST_LIKENESS_OF_GROUPS)
        candidates = tuple(
            kind for near_group in alike for kind in READ if kind.partition(".")[2] == near_group
        )
    names = [kind.partition(".")[0] for kind in candidates]
    return next(iter(_named(misspelt(name, names), candidates)), "")


def _named(name: str, kinds: Iterable[Kind]) -> list[Kind]:
    return [kind for kind in kinds if kind.partition(".")[0] == name]


def _api_version(group: str, version: str) -> str:
    return f"{group}/{version}" if group else version


def _spelled(kind: Kind) -> str:
    name, _, group = kind.partition(".")
    return f"{name} of API group {group or 'core'}"
