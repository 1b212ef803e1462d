"""The schemas of Kubernetes' own kinds, from the models of the `kubernetes` client.

Importing the models would add about half to a command's start-up time. So the two tables that each model
declares are read from its source, and only when an object has such a field.
"""

import re
from ast import literal_eval
from collections.abc import Mapping
from functools import cache, partial
from importlib.metadata import distribution
from pathlib import Path

from muster.cli.validation.schema import Schema

_TABLE = re.compile(r"^    (openapi_types|attribute_map): .* = (\{[^}]*\})", re.MULTILINE)
_IMPORT = re.compile(r"^from kubernetes\.client\.models\.(\w+) import (\w+)$", re.MULTILINE)
_API_MODULE = re.compile(r"(\w+)_(v[0-9]\w*)_api\.py")
_BEFORE_KIND = re.compile(r"^\w*?V[0-9]+((alpha|beta)[0-9]+)?")  # as in V1Job and EventsV1Event
_IMPORTS_END_WITHIN = 16_384  # characters
_DROPPED = {"v1_pod_spec": ["workloadRef"]}  # Kubernetes 1.35 serves it, and the client no longer has it


@cache
def kinds_in(group: str) -> Mapping[str, Mapping[str, Schema]]:
    """For each kind of an API group, its schema by version. Empty if Kubernetes has no such group."""
    wanted = group.removesuffix(".k8s.io").replace(".", "_") or "core"
    kinds: dict[str, dict[str, Schema]] = {}
    for file, name, version in _api_modules():
        if name != wanted:
            continue
        with file.open(encoding="utf-8") as source:
            for module, cls in _IMPORT.findall(source.read(_IMPORTS_END_WITHIN)):
                kinds.setdefault(_BEFORE_KIND.sub("", cls), {})[version] = model(module)
    return kinds


@cache
def model(module: str) -> Schema:
    """The schema of the model in a module such as `v1_pod_spec`."""
    return Schema(partial(_read_fields, module))


def _read_fields(module: str) -> dict[str, Schema | None]:
    source = (_client_folder() / "models" / f"{module}.py").read_text(encoding="utf-8")
    tables = {name: literal_eval(table) for name, table in _TABLE.findall(source)}
    modules = {cls: name for name, cls in _IMPORT.findall(source)}

    def schema_of(spelling: str) -> Schema | None:
        """A type is spelled like `int`, `V1Volume`, `List[V1Volume]` or `Dict[str, V1Counter]`."""
        inner = modules.get(re.findall(r"\w+", spelling)[-1])
        if inner is None:
            return None
        return Schema(values=model(inner)) if spelling.startswith("Dict") else model(inner)

    fields = {key: schema_of(tables["openapi_types"][name]) for name, key in tables["attribute_map"].items()}
    return fields | dict.fromkeys(_DROPPED.get(module, ()))


@cache
def _api_modules() -> list[tuple[Path, str, str]]:
    files = sorted((_client_folder() / "api").iterdir())
    return [(file, found[1], found[2]) for file in files if (found := _API_MODULE.fullmatch(file.name))]


@cache
def _client_folder() -> Path:
    return Path(str(distribution("kubernetes").locate_file("kubernetes/client")))
