"""Muster's CustomResourceDefinitions, made from its models."""

import json
from dataclasses import dataclass
from typing import Any

import yaml

from muster.api import keys
from muster.api.base import ApiModel
from muster.api.placement import PlacementSpec, PlacementStatus
from muster.api.placement_policy import PlacementPolicySpec, PlacementPolicyStatus
from muster.api.queue_policy import QueuePolicySpec, QueuePolicyStatus
from muster.api.refusal import RefusalSpec

Schema = dict[str, Any]

_READY = '.status.conditions[?(@.type=="Ready")]'
_READY_COLUMNS = (("Ready", "string", f"{_READY}.status"), ("Message", "string", f"{_READY}.message"))

# What a model's validators refuse, said again for the API server.
_RULES: dict[str, Schema] = {
    "PlacementPolicySpec.topologyLevels": {
        "x-kubernetes-list-type": "set",
        "x-kubernetes-validations": [
            {
                "rule": f"!('{keys.HOSTNAME}' in self) || self[size(self) - 1] == '{keys.HOSTNAME}'",
                "message": f"{keys.HOSTNAME} can only be the last level",
            }
        ],
    },
}


@dataclass(frozen=True)
class _Definition:
    kind: str
    plural: str
    scope: str
    spec: type[ApiModel]
    status: type[ApiModel] | None = None
    columns: tuple[tuple[str, str, str], ...] = ()  # name, type, JSON path
    wide_columns: tuple[tuple[str, str, str], ...] = ()
    short_names: tuple[str, ...] = ()
    writes_status_apart: bool = True


_DEFINITIONS = (
    _Definition(
        "PlacementPolicy",
        "placementpolicies",
        "Cluster",
        PlacementPolicySpec,
        PlacementPolicyStatus,
        _READY_COLUMNS,
    ),
    _Definition(
        "Placement",
        "placements",
        "Namespaced",
        PlacementSpec,
        PlacementStatus,
        columns=(
            ("Job", "string", ".status.job"),
            ("State", "string", ".status.state"),
            # In a column of dates, kubectl shows a time to come as <invalid>.
            ("Expected Start", "string", ".status.expectedStart"),
            ("Latest Start", "string", ".status.latestStart"),
            ("Pods", "integer", ".spec.pods"),
            ("Nodes", "integer", ".spec.nodes"),
        ),
        wide_columns=(
            ("Class", "string", ".spec.class"),
            ("Optimal", "boolean", ".spec.optimal"),
            ("Plan", "string", ".spec.plan"),
            ("Message", "string", ".status.message"),
        ),
        short_names=("mpl",),
        writes_status_apart=False,  # so that a plan and its status are one write
    ),
    _Definition(
        "Refusal",
        "refusals",
        "Namespaced",
        RefusalSpec,
        columns=(("Workload", "string", ".spec.workload"), ("Message", "string", ".spec.message")),
    ),
    _Definition(
        "QueuePolicy",
        "queuepolicies",
        "Cluster",
        QueuePolicySpec,
        QueuePolicyStatus,
        _READY_COLUMNS,
    ),
)


def structural_schema(model: type[ApiModel]) -> Schema:
    """A model's schema in the subset of OpenAPI that a CRD may hold. Every field must be described."""
    schema = model.model_json_schema()
    return _convert(schema, schema.pop("$defs", {}), model.__name__) | _RULES.get(model.__name__, {})


def _convert(schema: Schema, shared: dict[str, Schema], where: str) -> Schema:
    schema = _without_unions(schema, shared, where)
    title = schema.pop("title", "")
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    for bound in ("Minimum", "Maximum"):  # a number in JSON Schema, a flag in OpenAPI
        if f"exclusive{bound}" in schema:
            schema |= {bound.lower(): schema[f"exclusive{bound}"], f"exclusive{bound}": True}
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if schema.get("default") is None:
        schema.pop("default", None)
    else:  # `kubectl explain` does not show defaults
        schema["description"] = f"{schema.get('description', '')} Default: {json.dumps(schema['default'])}."
    if "properties" in schema:
        del schema["additionalProperties"]  # unknown fields are pruned, and refused by kubectl
        fields = schema["properties"].items()
        schema["properties"] = {name: _field(field, shared, f"{title}.{name}") for name, field in fields}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _convert(schema[key], shared, where)
    return schema


def _field(schema: Schema, shared: dict[str, Schema], where: str) -> Schema:
    if not _without_unions(schema, shared, where).get("description"):
        raise ValueError(f"{where} has no docstring")
    return _convert(schema, shared, where) | _RULES.get(where, {})


def _without_unions(schema: Schema, shared: dict[str, Schema], where: str) -> Schema:
    """A copy with a reference filled in, `X | None` as X, and `int | str` as Kubernetes spells it."""
    own = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf")}
    if "$ref" in schema:
        return shared[schema["$ref"].rpartition("/")[2]] | own
    options = [option for option in schema.get("anyOf", ()) if option.get("type") != "null"]
    if len(options) == 1:
        own.pop("title", None)
        return _without_unions(options[0], shared, where) | own
    if [option.get("type") for option in options] == ["integer", "string"]:
        limits = {key: value for option in options for key, value in option.items() if key != "type"}
        return own | limits | {"x-kubernetes-int-or-string": True}
    if options:
        raise ValueError(f"{where} is a union, which a CRD cannot hold")
    return own


def _crd(definition: _Definition) -> Schema:
    spec = structural_schema(definition.spec)
    properties = {"spec": spec}
    root: Schema = {"type": "object", "description": spec["description"], "properties": properties}
    version: Schema = {
        "name": keys.VERSION,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": root},
    }
    if "required" in spec:
        root["required"] = ["spec"]
    if definition.status:
        properties["status"] = structural_schema(definition.status)
    if definition.status and definition.writes_status_apart:
        version["subresources"] = {"status": {}}
    columns = (*definition.columns, ("Age", "date", ".metadata.creationTimestamp"))
    version["additionalPrinterColumns"] = [{"name": n, "type": t, "jsonPath": path} for n, t, path in columns]
    version["additionalPrinterColumns"] += [
        {"name": n, "type": t, "jsonPath": path, "priority": 1} for n, t, path in definition.wide_columns
    ]
    kind = definition.kind
    names = {"kind": kind, "plural": definition.plural, "singular": kind.lower(), "categories": ["muster"]}
    names |= {"shortNames": definition.short_names} if definition.short_names else {}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{definition.plural}.{keys.GROUP}"},
        "spec": {"group": keys.GROUP, "names": names, "scope": definition.scope, "versions": [version]},
    }


def files() -> dict[str, str]:
    """The text of each CRD, by file name."""
    header = "# Generated by `make generate`. Edit the models in controller/muster/api instead.\n"
    return {
        # Through JSON, so that shared parts are written out and not as YAML aliases.
        f"{definition.plural}.yaml": header
        + yaml.safe_dump(json.loads(json.dumps(_crd(definition))), width=110)
        for definition in _DEFINITIONS
    }
