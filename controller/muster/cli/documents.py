"""Kubernetes objects from the files named on the command line."""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from muster.cli.files import read_texts
from muster.cli.json_stream import parse_json
from muster.cli.yaml_stream import YamlError, parse_yaml
from muster.model.errors import InputError
from muster.model.fields import Fields

_MAY_BE_JSON = re.compile(r"\s*[{\[]")
_MEANT_AS_JSON = re.compile(r'[\s\[]*\{\s*"')


@dataclass(frozen=True, slots=True)
class Document:
    """One object. Parts of `body` may be shared through YAML aliases: copy before changing them."""

    body: dict[str, Any]
    kind: str
    place: str  # such as `jobs.yaml: Job ml/train`, for `InputError.within`


def add_file_arguments(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "-f",
        "--filename",
        dest="files",
        action="append",
        required=required,
        metavar="FILE",
        help="a YAML or JSON file, a directory of them, or - for stdin; may be repeated",
    )
    parser.add_argument(
        "--validate",
        choices=("strict", "warn", "ignore"),
        default="strict",
        help="what an unknown kind or field or a bad name is: an error (default), a warning or nothing",
    )
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table", help="default: table")


def read_documents(paths: Sequence[str]) -> list[Document]:
    """Every object in the files, in order, with lists flattened."""
    documents: list[Document] = []
    for path in paths:
        for file, text in read_texts(path):
            try:
                for line, value in _parse(text):
                    documents.extend(_flatten(value, file, f"line {line}"))
            except InputError as failure:
                raise failure.within(file) from None
    return documents


def _parse(text: str) -> list[tuple[int, object]]:
    """JSON if it is JSON, which is faster and allows more than libyaml does. Otherwise YAML."""
    not_json = None
    if _MAY_BE_JSON.match(text):
        try:
            return list(parse_json(text))
        except json.JSONDecodeError as failure:
            not_json = failure
    try:
        return list(parse_yaml(text))
    except YamlError as failure:
        if not_json and _MEANT_AS_JSON.match(text) and "\n---" not in text:
            problem = f"line {not_json.lineno}, column {not_json.colno}: not valid JSON: {not_json.msg}"
            raise InputError(problem.removesuffix(" at")) from None
        title = _title_so_far(failure.unfinished)
        raise (failure.within(title) if title else failure) from None


def _flatten(
    value: object, file: str, where: str, implied: dict[str, Any] | None = None
) -> Iterator[Document]:
    """The objects in a value. `implied` is what the items of a typed list, such as a NodeList, leave out."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten(item, file, f"{where}: items[{index}]", implied)
        return
    if value is None or value == {}:
        return
    try:
        body = dict(Fields(value).raw)
        body.update({key: given for key, given in (implied or {}).items() if given and not body.get(key)})
        fields = Fields(body)
        kind = fields.required_text("kind")
        is_list = kind == "List" or (kind.endswith("List") and "items" in body)
        if is_list:
            fields.each("items")  # refuses anything but a list of mappings
    except InputError as failure:
        raise failure.within(where) from None
    if is_list:
        typed = {"apiVersion": body.get("apiVersion"), "kind": kind.removesuffix("List")}
        yield from _flatten(body.get("items"), file, where, None if kind == "List" else typed)
    else:
        name = _name(body.get("metadata"))
        yield Document(body, kind, f"{file}: {kind} {name}" if name else f"{file}: {where}: {kind}")


def _name(metadata: object) -> str:
    if not isinstance(metadata, dict):
        return ""
    name, namespace = metadata.get("name") or metadata.get("generateName"), metadata.get("namespace")
    if not isinstance(name, str | int | float):
        return ""
    return f"{namespace}/{name}" if namespace and isinstance(namespace, str) else str(name)


def _title_so_far(unfinished: list[Any]) -> str:
    """The kind and name of the object that was being read, as far as they are known."""
    for outer, inner in zip(unfinished, [*unfinished[1:], None], strict=False):
        kind = outer.get("kind") if isinstance(outer, dict) else None
        if isinstance(kind, str) and not kind.endswith("List"):
            return f"{kind} {_name(outer.get('metadata', inner))}".rstrip()
    return ""
