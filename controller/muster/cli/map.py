"""Show the topology, with its use, gangs, holds and stranded GPUs."""

import argparse
import json
import os
import shutil
import sys
import time
from typing import Any

from muster.api import keys
from muster.cli.documents import add_file_arguments
from muster.cli.live import placed, refuse_both_sources, whole_cluster
from muster.cli.manifests import read_manifests
from muster.cli.output import add_html_argument, write_file
from muster.kube.options import add_user_arguments
from muster.model.errors import InputError
from muster.model.levels import level_name
from muster.model.text import printable
from muster.offline.dry_run import DryRun
from muster.offline.manifests import Manifests
from muster.view.pages import map_page
from muster.view.scene import levels_of, map_of_run
from muster.view.terminal import draw
from muster.view.text import some
from muster.view.usage import ClusterMap, GangUse, Use

_KINDS = (
    *("Node", "Pod", "Workload", "Placement", "PlacementPolicy"),
    *("LimitRange", "RuntimeClass", "JobSet", "SparkApplication"),  # these size the bookings
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("domain", nargs="?", metavar="DOMAIN", help="show only this domain or node, such as r7 or a/b2/r7")
    add("--level", help="the narrowest level to list, such as rack or node; default: what fits a screen")
    add(
        "--policy",
        metavar="NAME",
        help="the PlacementPolicy whose levels to use; default: the one called default, or else a check's",
    )
    add_file_arguments(parser, required=False)
    add_html_argument(parser)
    add_user_arguments(parser)


def run(args: argparse.Namespace) -> int:
    refuse_both_sources(args)
    if args.files:
        objects = [
            (document.place, dict(document.body)) for document in read_manifests(args.files, args.validate)
        ]
        manifests = Manifests(objects, time.time())
    else:
        manifests = Manifests(placed(whole_cluster(args, _KINDS)), time.time())
    cluster = map_of_run(DryRun(manifests, keeps_plans=True), levels_of(manifests, args.policy))
    for warning in manifests.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    if args.domain:
        cluster = _narrowed(cluster, args.domain)
    depth = _depth(cluster, args.level) if args.level else None
    if args.html:
        write_file(args.html, map_page(cluster, args.domain or "", manifests.now))
    if args.output == "json":
        print(json.dumps(_as_json(cluster), indent=2))
    else:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        print(draw(cluster, shutil.get_terminal_size((120, 24)).columns, depth=depth, colour=colour))
    return 0


def _narrowed(cluster: ClusterMap, domain: str) -> ClusterMap:
    """The nodes whose path has these parts in a row."""
    wanted = f"/{domain.strip('/')}/"
    nodes = [n for n in cluster.root.nodes if wanted in "/".join(("", *n.path, n.node.name, ""))]
    if not nodes:
        widest = some([child.path[0] for child in cluster.root.children], 8)
        raise InputError(f"there is no domain or node {domain!r}" + (widest and f"; the widest are {widest}"))
    return cluster.within(nodes)


def _depth(cluster: ClusterMap, level: str) -> int:
    levels = (*cluster.levels, keys.HOSTNAME)
    for depth, key in enumerate(levels, start=1):
        if level in (key, level_name(key)):
            return depth
    raise InputError(f"--level: expected one of {', '.join(map(level_name, levels))}, found {level!r}")


def _as_json(cluster: ClusterMap) -> dict[str, Any]:
    def gang(found: GangUse) -> dict[str, Any]:
        namespace, name = found.key
        nodes = [use.node.name for use in found.nodes]
        return {
            "namespace": namespace,
            "workload": name,
            "pods": found.pods,
            "gpus": found.gpus,
            "nodes": nodes,
        }

    nodes = [
        {
            "name": usage.node.name,
            "domain": usage.path,
            "usable": usage.node.usable,
            "gpus": {use: usage.parts[use] if usage.gpus else 0 for use in Use if use is not Use.PLANNED},
        }
        for usage in cluster.root.nodes
    ]
    gangs, holds = list(map(gang, cluster.gangs)), list(map(gang, cluster.holds))
    return {"levels": cluster.levels, "nodes": nodes, "gangs": gangs, "holds": holds}
