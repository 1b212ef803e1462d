"""Take Muster out of the path of every job. Your policies stay."""

import argparse
import asyncio
import math
import sys
from collections import Counter

from muster.admin.decisions.removal import STARTS_WITHOUT_QUOTA
from muster.admin.decisions.snapshot import name_of
from muster.admin.decisions.steps import RemovalStep
from muster.admin.reading import server_time
from muster.admin.uninstaller import Unfinished, Uninstaller
from muster.kube.connection import connect_as_user
from muster.kube.options import add_user_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_user_arguments(parser)
    parser.add_argument("--dry-run", action="store_true", help="list the changes, and make none")
    parser.add_argument(
        "--release-waiting",
        action="store_true",
        help="go on although pods of label groups wait for quota; they then start without it",
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=60,
        metavar="SECONDS",
        help="give up after this long without progress; default: %(default)s",
    )
    parser.epilog = (
        "Removes the webhook, the controller's rights, and Muster's checks, gates, Placements, placeholders "
        "and orders. Kueue's webhook must answer. It changes nothing unless you may change all. "
        "A job that runs with fewer pods or on a later flavor stays so: run it again if that job is evicted. "
        "Pods that still wait for their pins keep their required domain, but not their slices. "
        "To change your mind, run helm upgrade and put the checks back. "
        "Exits 0 when done, 1 if something is left, and 2 if the cluster cannot be used. "
        "It is always safe to run again."
    )


def run(args: argparse.Namespace) -> int:
    try:
        asyncio.run(_uninstall(args))
    except Unfinished as problem:
        print(f"muster uninstall: {problem}", file=sys.stderr)
        return 1
    return 0


async def _uninstall(args: argparse.Namespace) -> None:
    shown: dict[str, RemovalStep] = {}

    def show(change: RemovalStep) -> None:
        if shown.setdefault(str(change), change) is change:
            print(change, flush=True)

    async with connect_as_user(args.kubeconfig, args.context) as client:
        await server_time(client)
        print(f"Cluster: {client.configuration.host}", flush=True)
        uninstaller = Uninstaller(client)
        changes = await uninstaller.plan()
        try:
            if args.dry_run:
                for change in changes:
                    show(change)
            elif changes:
                if not args.release_waiting:
                    _refuse_to_bypass_quota(changes)
                await uninstaller.run(args.timeout, show)
        finally:
            for caution, count in Counter(
                change.caution for change in shown.values() if change.caution
            ).items():
                print(f"warning: {caution}: {count}", file=sys.stderr)
    if not changes:
        print("Nothing to do.")
    elif args.dry_run:
        print("Dry run: nothing was changed.")
    else:
        print("No job depends on Muster now. Remove its processes with helm uninstall, which keeps policies.")


def _refuse_to_bypass_quota(changes: list[RemovalStep]) -> None:
    """Kueue cannot take such pods over, since no gate can be added to a pod."""
    if waiting := [change for change in changes if change.caution == STARTS_WITHOUT_QUOTA]:
        first = f"{waiting[0].namespace}/{name_of(waiting[0].obj)}"
        raise Unfinished(
            f"nothing was changed, because pods of label groups wait for quota and would start without it "
            f"({len(waiting)}, such as {first}). Let them start, delete them, or pass --release-waiting"
        )


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, found {text!r}")
    return seconds
