"""Run many gangs on a local cluster that keeps failing, and check the history."""

import argparse
import sys
import traceback
from contextlib import redirect_stderr
from functools import partial
from multiprocessing import Pool
from pathlib import Path

from e2e.chaos.cluster import chaos_cluster
from e2e.chaos.report import report, summary
from e2e.chaos.run import FEWEST_GANGS, Result, Run
from e2e.cluster.local import fetch_programs, run_folder, start_muster
from e2e.cluster.steps import SetupError, WaitTimeout, run_command, say, seed_range
from e2e.cluster.world import World


def main() -> None:
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--seed", type=int, default=1, help="decides the load and the faults (default: 1)")
    which.add_argument("--seeds", type=seed_range, metavar="A:B", help="one run for each from A to before B")
    parser.add_argument("--gangs", type=int, default=525, help="how many a run submits (default: 525)")
    parser.add_argument("--workers", type=int, default=1, help="how many runs go side by side (default: 1)")
    parser.add_argument("--devices", action="store_true", help="most gangs also claim NICs through DRA")
    args = parser.parse_args()
    if args.gangs < FEWEST_GANGS:
        parser.error(f"--gangs must be at least {FEWEST_GANGS}, so that every fault has something to strike")
    if args.workers < 1:
        parser.error("--workers must be at least 1")
    with run_folder() as folder:
        if args.seeds:
            sys.exit(not _play_all(folder, args))
        result = _play(folder, args, args.seed)
    print(f"\n{report(result)}")
    sys.exit(bool(result.problems()))


def _play(folder: Path, args: argparse.Namespace, seed: int) -> Result:
    with chaos_cluster(folder) as site:
        say(f"    Seed {seed}, {args.gangs} gangs. The logs and the history go to {site.processes.logs}")
        muster = start_muster(site)
        world = World(site, muster)
        try:
            world.open()
            return Run(world, muster, seed, args.gangs, has_devices=args.devices).play()
        except WaitTimeout as error:
            raise SetupError(str(error)) from None


def _play_all(folder: Path, args: argparse.Namespace) -> bool:
    """Print a line for each seed as its run ends, and return whether all have passed."""
    fetch_programs()
    say(f"==> Each run's progress and report go to {folder}/seed-N/run.log")
    passed, seeds = 0, args.seeds
    with Pool(args.workers, maxtasksperchild=1) as pool:
        for has_passed, line in pool.imap_unordered(partial(_play_quietly, folder, args), seeds):
            print(line, flush=True)
            passed += has_passed
    print(f"{passed} of {len(seeds)} seeds passed.")
    return passed == len(seeds)


def _play_quietly(parent: Path, args: argparse.Namespace, seed: int) -> tuple[bool, str]:
    """Play one of several seeds, and return whether it passed and its line. An error fails this one alone."""
    folder = parent / f"seed-{seed}"
    folder.mkdir()
    with (folder / "run.log").open("w") as log, redirect_stderr(log):
        try:
            result = _play(folder, args, seed)
        except Exception as error:
            traceback.print_exc()
            return False, f"Seed {seed}: ERROR. {str(error).splitlines()[0] if str(error) else repr(error)}"
        say(f"\n{report(result)}")
    return not result.problems(), f"Seed {seed}: {summary(result)}"


if __name__ == "__main__":
    run_command(main)
