"""Show the fewest moves after which the waiting workloads would fit. Nothing is moved."""

import argparse
import time
from dataclasses import asdict, astuple

from muster.cli.answers import show
from muster.cli.documents import add_file_arguments
from muster.cli.manifests import read_manifests
from muster.cli.submission import as_submitted
from muster.cli.table import render
from muster.model.errors import InputError
from muster.offline.report import plan_objects


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("--max-moves", type=int, metavar="N", help="default: the policy's maxMovesPerHour")
    parser.epilog = "Exits 0 if every waiting workload would fit, 1 if any would not, and 2 on bad input."


def run(args: argparse.Namespace) -> int:
    if args.max_moves is not None and args.max_moves < 0:
        raise InputError("--max-moves cannot be negative")

    budget = {} if args.max_moves is None else {"maxMovesPerHour": args.max_moves}
    moves_only = {"defragmentation": {"enabled": True, **budget}, "preemption": {"enabled": False}}
    report = plan_objects(as_submitted(read_manifests(args.files, args.validate)), time.time, moves_only)
    table = render(
        ("LARGEST GANG NOW, IN ONE", "WHOLE NODES", "ACCELERATORS"), list(map(astuple, report.largest))
    )
    return show(report, args.output, {"largestGang": list(map(asdict, report.largest))}, [table])
