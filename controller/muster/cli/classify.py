"""Show what the webhook would make of each workload in the files, without a cluster."""

import argparse
import json
import sys
from dataclasses import replace
from typing import Any

from muster.classify import foreign, is_workload, job_keys
from muster.classify.directory import Directory
from muster.classify.kueue import INTEGRATIONS, is_child
from muster.classify.routing import route
from muster.classify.rules import Submitter
from muster.cli.documents import Document, add_file_arguments
from muster.cli.manifests import read_manifests
from muster.cli.submission import directory_of, is_served, namespace_of
from muster.cli.table import render
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.kinds import kind_of
from muster.model.text import printable

_COLUMNS = ("kind", "name", "class", "framework", "gpu", "gang", "queue", "reason")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("--as", dest="user", default="", metavar="USER", help="the submitting user")
    parser.add_argument(
        "--as-group",
        dest="groups",
        action="append",
        metavar="GROUP",
        help="a group of theirs; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    documents = read_manifests(args.files, args.validate)
    directory = directory_of(documents)
    submitter = Submitter(args.user, tuple(args.groups or ()))
    rows = []
    for document in documents:
        try:
            if is_workload(document.body):
                rows.append(_row(document, submitter, directory))
        except InputError as problem:
            raise problem.within(document.place) from None
    if not rows:
        print("warning: none of the objects is a workload", file=sys.stderr)
    if args.output == "json":
        print(json.dumps(rows, indent=2))
    elif rows:
        print(
            render(
                [name.upper() for name in _COLUMNS], [[_cell(row[name]) for name in _COLUMNS] for row in rows]
            )
        )
    return 0


def _row(document: Document, submitter: Submitter, directory: Directory) -> dict[str, Any]:
    body, warnings = job_keys.as_submitted(document.body)
    root = Fields(body)
    namespace = namespace_of(root)
    if not is_served(directory, namespace) or is_child(root):
        directory = replace(directory, policies=())
    found = route(body, namespace, submitter, directory)
    submitted = root
    if kind_of(document.body) == "CronJob.batch":  # it is each of its Jobs that is queued
        submitted = Fields({**root["spec"]["jobTemplate"].raw, "apiVersion": "batch/v1", "kind": "Job"})
        job = route(submitted.raw, namespace, submitter, directory)
        found = replace(job, classification=found.classification)
    foreign.check_honoured(body, None, found.settings.redirect_schedulers or ())
    for warning in (*warnings, *found.warnings, *([f"refused: {found.refusal}"] if found.refusal else [])):
        print(printable(f"warning: {document.place}: {warning}"), file=sys.stderr)
    by_kueue = kind_of(submitted.raw) in INTEGRATIONS and not (is_child(root) or found.refusal)
    what = found.classification
    return {
        "kind": document.kind,
        "namespace": namespace,
        "name": root["metadata"].text("name") or root["metadata"].text("generateName"),
        "class": what.workload_class.value,
        "framework": what.framework,
        "gpu": what.gpu,
        "gang": what.gang,
        "queue": found.queue or (directory.default_queue(namespace) if by_kueue else ""),
        "rule": "" if found.refusal else found.rule,
        "refusal": found.refusal,
        "reason": what.reason,
    }


def _cell(value: object) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else str(value or "-")
