"""Take the Topology off flavors while their jobs run and wait. Muster alone then places the pods."""

import argparse
import asyncio
import json
import sys
from functools import partial

from muster.admin.decisions import leaving_tas
from muster.admin.decisions.findings import listed
from muster.admin.decisions.snapshot import Unknown, name_of
from muster.admin.examination import examine
from muster.admin.flavors import check_rights, replace_flavor
from muster.admin.reading import Source, read
from muster.kube import resources
from muster.kube.client import ApiError, Client
from muster.kube.connection import connect_as_user
from muster.kube.options import add_user_arguments
from muster.model.errors import InputError
from muster.model.fields import Fields


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "flavors", nargs="+", metavar="FLAVOR", help="a ResourceFlavor that has a topologyName"
    )
    add_user_arguments(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="check and print the new flavors, and change nothing"
    )
    parser.add_argument(
        "--with-partial-jobs",
        action="store_true",
        help="go on although partly admitted jobs run; Kueue restarts one that changes in that very moment",
    )
    parser.epilog = (
        "Each queue of the flavors needs an active check of Muster's on all its flavors, and must keep no "
        "other TAS flavor. The policy needs all levels of the Topology, and shadow mode must be off. "
        "You need the rights of doctor, and to list Topologies and patch, delete and create ResourceFlavors. "
        "Prints each new flavor before it replaces the old one. "
        "Exits 0 when done, 1 if something is in the way, and 2 if the cluster cannot be used."
    )


def run(args: argparse.Namespace) -> int:
    problems = asyncio.run(_leave(args))
    for problem in problems:
        print(f"muster leave-tas: {problem}", file=sys.stderr)
    return 1 if problems else 0


async def _leave(args: argparse.Namespace) -> list[str]:
    async with connect_as_user(args.kubeconfig, args.context) as client:
        try:
            flavors, problems = await _inspect(client, args)
            successors = [leaving_tas.without_topology(flavor) for flavor in flavors]
            for successor in successors if not (problems or args.dry_run) else ():
                await check_rights(client, successor)
        except (Unknown, ApiError) as error:
            problems = [str(error)]
        if problems:
            return [*problems, "nothing was changed"]
        for flavor, successor in zip(flavors, successors, strict=True):
            print(json.dumps(successor), flush=True)
            try:
                if not args.dry_run:
                    await replace_flavor(client, successor)
            except ApiError as error:
                remedy = "Run this again if it still exists, and otherwise create the flavor printed last"
                return [f"flavor {name_of(flavor)} was not replaced: {error}. {remedy}"]
    done = (
        "Dry run: nothing was changed."
        if args.dry_run
        else "Muster alone places the pods on these flavors now."
    )
    print(done if flavors else "Nothing to do.", file=sys.stderr)
    return []


async def _inspect(client: Client, args: argparse.Namespace) -> tuple[list[Fields], list[str]]:
    """The named flavors that have a Topology, and what is in the way."""
    evidence = await examine(client)
    known = evidence.seen.by_name("ResourceFlavor")
    if missing := set(args.flavors) - known.keys():
        raise InputError(f"there is no ResourceFlavor {listed(missing)}")
    flavors = [known[name] for name in dict.fromkeys(args.flavors) if "topologyName" in known[name]["spec"]]
    if not flavors:
        return [], []
    partly = Source(resources.WORKLOADS, keep=partial(leaving_tas.is_partly_admitted, flavors))
    await read(client, {"Topology": Source(resources.TOPOLOGIES), "PartlyAdmitted": partly}, evidence.seen)
    problems = list(leaving_tas.obstacles(evidence, flavors))
    names = [name_of(workload) for workload in evidence.seen.all("PartlyAdmitted")]
    if names and not args.with_partial_jobs:
        problems.append(
            f"Kueue would restart a partly admitted job that changes while its flavor is replaced "
            f"({listed(names)}); let them end, or pass --with-partial-jobs"
        )
    return flavors, problems
