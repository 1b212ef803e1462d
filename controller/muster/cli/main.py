"""Chooses the subcommand. Each is imported only when it runs, since some load the solver or an API client."""

import argparse
import importlib
import os
import sys
from collections.abc import Container, Sequence
from contextlib import suppress
from importlib.metadata import version

from muster.cli.memory import OUT_OF_MEMORY, collecting_seldom, within_available_memory
from muster.model.errors import InputError
from muster.model.text import printable

COMMANDS = {
    "plan": "decide from files where each workload's pods would go",
    "defrag": "show from files which workloads to move so that the waiting ones fit",
    "explain": "say why a job has its queue and its nodes, or what it waits for",
    "queue": "list the jobs that wait, each with its place, its reason and when it will start",
    "map": "show the topology, with its use, gangs, holds and stranded GPUs",
    "snapshot": "print a dump of the cluster for plan, without its secrets",
    "simulate": "run the controller, or a model of a peer, on a list of pods or a timed trace",
    "classify": "show from files each workload's class and queue",
    "controller": "run the admission check controller against a cluster",
    "doctor": "find the usual mistakes in an installation, and say how to mend each",
    "leave-tas": "take the Topology off flavors while their jobs run, so that Muster alone places pods",
    "uninstall": "take Muster out of a cluster without disturbing its jobs",
}
_READING_FILES = ("plan", "defrag", "explain", "queue", "map", "simulate", "classify")
BAD_INPUT = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or arguments[0] not in _READING_FILES:
        return _run(_parse(arguments))
    # It is told below, once the traceback has let go of what was read.
    with suppress(MemoryError), within_available_memory(), collecting_seldom():
        return _run(_parse(arguments))
    print(f"muster {arguments[0]}: {OUT_OF_MEMORY}", file=sys.stderr)
    return BAD_INPUT


def _parse(arguments: list[str]) -> argparse.Namespace:
    return build_parser(arguments[:1]).parse_args(arguments)


def build_parser(loaded: Container[str]) -> argparse.ArgumentParser:
    """Only the commands that are `loaded` get their flags."""
    parser = argparse.ArgumentParser(
        prog="muster", description="Queue classification and gang placement for Kueue."
    )
    parser.add_argument("--version", action="version", version=f"muster {version('kueue-muster')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in loaded:
            module = importlib.import_module(f"muster.cli.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _run(args: argparse.Namespace) -> int:
    try:
        code = int(args.run(args))
        sys.stdout.flush()
    except InputError as error:
        lines = f"muster {args.command}: {error}".split("\n")
        print(*map(printable, lines), sep="\n", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again at exit
        return _PIPE_CLOSED
    return code
