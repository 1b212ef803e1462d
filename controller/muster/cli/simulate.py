"""Run the controller's core, or a model of a peer, on a list of pods or on a timed trace."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from muster.cli.documents import add_file_arguments
from muster.cli.files import read_bytes
from muster.cli.manifests import read_manifests
from muster.cli.output import add_html_argument, write_file
from muster.cli.progress import progress_bar
from muster.cli.table import render
from muster.model.errors import InputError
from muster.model.text import printable
from muster.sim import measures, report
from muster.sim.backfill import SLURM
from muster.sim.fill import fill, has_shares
from muster.sim.inputs import read_nodes, read_pods, read_trace
from muster.sim.policies import MUSTER, POLICIES
from muster.sim.replay import replay, shrink_to_load
from muster.sim.sharing import SHARING_MODELS
from muster.sim.site import Setup, Site

_ALL = "all"
_DUMP_SUFFIXES = (".yaml", ".yml", ".json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tests = parser.add_subparsers(dest="test", required=True, metavar="TEST")
    summaries = {
        "fill": "place pods drawn from a list until they have asked for every GPU, and count those left idle",
        "replay": "run a timed trace, and report utilisation, waits, racks spanned and work destroyed",
    }
    filling, replaying = (tests.add_parser(name, help=s, description=s) for name, s in summaries.items())
    filling.add_argument("--pods", required=True, metavar="CSV", help="the pods to draw from")
    filling.add_argument("--whole-gpus", action="store_true", help="round part of a GPU up, as without DRA")
    replaying.add_argument("--trace", required=True, metavar="CSV", help="the jobs, with their times")
    replaying.add_argument(
        "--load", type=_load, metavar="SHARE", help="use only enough nodes to be this loaded, such as 0.9"
    )
    for test, policies in ((filling, (*POLICIES, *SHARING_MODELS)), (replaying, (*POLICIES, SLURM))):
        test.add_argument("--nodes", metavar="CSV", help="the cluster, unless -f gives a dump of it")
        add_file_arguments(test, required=False)
        test.add_argument("--empty", action="store_true", help="leave out the dump's batch pods")
        test.add_argument(
            "--policy",
            choices=(*policies, _ALL),
            default=MUSTER,
            metavar="NAME",
            help=f"{MUSTER} (the default); one of the models {', '.join(policies[1:])}; or {_ALL}",
        )
        test.add_argument("--seed", type=_seed, default=1, metavar="N", help="for draws and ties; default: 1")
        add_html_argument(test)


def run(args: argparse.Namespace) -> int:
    policies = POLICIES if args.policy == _ALL else (args.policy,)
    (_fill if args.test == "fill" else _replay)(args, _setup(args), policies)
    return 0


def _fill(args: argparse.Namespace, setup: Setup, policies: Sequence[str]) -> None:
    pods, runs = read_pods(*read_bytes(args.pods), whole_gpus=args.whole_gpus), []
    for policy in (*policies, *(SHARING_MODELS if args.policy == _ALL and has_shares(pods) else ())):
        with progress_bar(policy) as progress:
            runs.append(fill(Site(setup), pods, policy, args.seed, progress))
    found = [measures.of_fill(result) for result in runs]
    _show(args, found, [], report.fill_tables(found), runs[0].site)
    if args.html:
        write_file(args.html, report.fill_page(runs))


def _replay(args: argparse.Namespace, setup: Setup, policies: Sequence[str]) -> None:
    policies = (*policies, SLURM) if args.policy == _ALL else policies
    sites, runs = [Site(setup) for _ in policies], []
    jobs = read_trace(*read_bytes(args.trace), sites[0].node_gpus)
    for policy, site in zip(policies, sites, strict=True):
        if args.load:
            shrink_to_load(site, jobs, args.load)
        with progress_bar(policy) as progress:
            runs.append(replay(site, jobs, policy, args.seed, progress))
    started = {stint.job for stint in runs[0].stints}
    if left := [job for job in runs[0].jobs if job not in started]:
        others = f", and {len(left) - 1:,} more" if len(left) > 1 else ""
        _warn(f"left out, for want of room even with no other job running: {left[0].place}{others}")
    found = [measures.of_replay(result) for result in runs]
    _show(args, found, [report.replay_setting(found[0])], report.replay_tables(found), sites[0])
    if args.html:
        write_file(args.html, report.replay_page(runs))


def _show(
    args: argparse.Namespace,
    found: list[measures.Figures],
    lines: list[str],
    tables: list[report.Table],
    site: Site,
) -> None:
    for warning in site.warnings:
        _warn(warning)
    if closed := int(site.cluster.allocatable(site.gpu).sum()) - site.gpus:
        _warn(f"{closed:,} GPUs are not counted: they are in use, or on tainted, cordoned or unready nodes")
    if args.output == "json":
        print(json.dumps(found if args.policy == _ALL else found[0], indent=2))
        return
    for number, (title, headers, rows) in enumerate(tables):
        table = render([header.upper() for header in headers], rows)
        lines.append(f"{title}\n{table}" if number else table)
    print("\n\n".join(lines))


def _setup(args: argparse.Namespace) -> Setup:
    files, sheet = [*(args.files or ())], args.nodes
    if sheet and Path(sheet).suffix.lower() in _DUMP_SUFFIXES:
        files, sheet = [*files, sheet], None
    if not files and sheet is None:
        raise InputError("name the cluster, with --nodes CSV or with -f FILE")
    if [*files, sheet, args.pods if args.test == "fill" else args.trace].count("-") > 1:
        raise InputError("only one of the files can be stdin")
    nodes, levels = ([], ()) if sheet is None else read_nodes(*read_bytes(sheet))
    objects = [(manifest.place, manifest.body) for manifest in read_manifests(files, args.validate)]
    return Setup(nodes, levels, objects, args.empty)


def _warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)


def _load(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = 0
    if not 0 < share <= 10:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.9 or 90%")
    return share


def _seed(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)
