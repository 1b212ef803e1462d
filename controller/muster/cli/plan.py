"""Decide from files where each workload's pods would go."""

import argparse
import time
from importlib.resources import as_file, files

from muster.cli.answers import show
from muster.cli.documents import Document, add_file_arguments
from muster.cli.manifests import read_manifests
from muster.cli.output import add_html_argument, write_file
from muster.cli.submission import as_submitted
from muster.model.errors import InputError
from muster.offline.report import plan_objects
from muster.view.pages import plan_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, required=False)
    parser.add_argument(
        "--sample", action="store_true", help="read the sample cluster and jobs that Muster ships"
    )
    add_html_argument(parser)
    parser.epilog = "Exits 0 if every workload is placed, 1 if any is not, and 2 on bad input."


def run(args: argparse.Namespace) -> int:
    report = plan_objects(as_submitted(_documents(args)), time.time)
    if args.html:
        write_file(args.html, plan_page(report))
    return show(report, args.output, {}, ())


def _documents(args: argparse.Namespace) -> list[Document]:
    if not args.sample and not args.files:
        raise InputError("name the files with -f, or try --sample")
    with as_file(files("muster") / "samples" / "cluster.yaml") as sample:
        paths = [str(sample)] if args.sample else []
        return read_manifests(paths + (args.files or []), args.validate)
