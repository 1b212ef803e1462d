"""The objects that a command is given, validated."""

import sys
from collections.abc import Sequence

from muster.cli.configuration import unwrapped
from muster.cli.documents import Document, read_documents
from muster.cli.validation.kinds import Definitions, defined_by
from muster.cli.validation.problems import Validator
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.text import printable

_MOST_SHOWN = 20


def read_manifests(paths: Sequence[str], validate: str) -> list[Document]:
    """The objects in the files, less other projects' namesakes of Muster's kinds, such as Longhorn's Node."""
    documents: list[Document] = []
    for path in paths:
        documents += map(unwrapped, found := read_documents([path]))
        if not found:  # as a command that failed leaves it
            print(printable(f"warning: {'stdin' if path == '-' else path} holds no object"), file=sys.stderr)
    validator = Validator(_definitions_in(documents))
    for document in documents if validate != "ignore" else ():
        validator.check(document.place, document.body)
    errors: list[str] = []
    warnings: list[str] = []
    for problem in (problems := list(validator.problems())):
        is_fatal = problem.is_error and validate == "strict"
        (errors if is_fatal else warnings).append(printable(problem.text))
    for warning in _shortened(warnings):
        print(f"warning: {warning}", file=sys.stderr)
    if errors:
        lines = _shortened(errors)
        if any(problem.is_error and problem.may_be_new for problem in problems):
            lines.append("If your cluster is newer and has these, pass --validate=warn.")
        raise InputError("\n".join(lines))
    return [document for document in documents if not validator.is_namesake(document.body)]


def _definitions_in(documents: Sequence[Document]) -> Definitions:
    definitions: Definitions = {}
    for document in documents:
        if document.kind == "CustomResourceDefinition":
            try:
                definitions = {**definitions, **defined_by(Fields(document.body))}
            except InputError as problem:
                raise problem.within(document.place) from None
    return definitions


def _shortened(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_SHOWN:
        return lines
    return [*lines[:_MOST_SHOWN], f"and {len(lines) - _MOST_SHOWN:,} more"]
