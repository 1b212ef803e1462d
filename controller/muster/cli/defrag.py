"""Show the fewest moves after which the waiting workloads would fit. Nothing is moved."""

import argparse
import time
from dataclasses import asdict

from muster.api.placement_policy import PlacementPolicySpec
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

    def moves_only(policy: PlacementPolicySpec) -> PlacementPolicySpec:
        budget = {} if args.max_moves is None else {"max_moves_per_hour": args.max_moves}
        return policy.model_copy(
            update={
                "defragmentation": policy.defragmentation.model_copy(update={"enabled": True, **budget}),
                "preemption": policy.preemption.model_copy(update={"enabled": False}),
            }
        )

    report = plan_objects(as_submitted(read_manifests(args.files, args.validate)), time.time, moves_only)
    rows = [(each.level, each.nodes, each.accelerators) for each in report.largest]
    table = render(("LARGEST GANG NOW, IN ONE", "WHOLE NODES", "ACCELERATORS"), rows)
    return show(report, args.output, {"largestGang": [asdict(each) for each in report.largest]}, [table])
