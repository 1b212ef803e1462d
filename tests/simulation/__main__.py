"""Runs a range of seeds of the simulation test. Exits with 1 if any has a violation."""

import argparse
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

from tests.simulation.planted import BUGS, planted
from tests.simulation.run import simulate


def seed_range(text):
    first, _, end = text.partition(":")
    if not (seeds := range(int(first), int(end or int(first) + 1))):
        raise ValueError(text)
    return seeds


def run_seed(seed, bug, write_line=None):
    """Gives the counts, and what went wrong."""
    try:
        with planted(bug) if bug else nullcontext():
            result = simulate(seed, write_line)
    except Exception:
        return Counter(), traceback.format_exc()
    if write_line and result.violation and result.violation.__cause__:
        traceback.print_exception(result.violation.__cause__)
    return result.counts, str(result.violation or "")


def main():
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(40), help="N, or FIRST:END (default 0:40)")
    parser.add_argument("--workers", type=int, default=1, help="processes to run them in (default 1)")
    parser.add_argument("--history", action="store_true", help="print all that happens")
    parser.add_argument("--plant", choices=BUGS, metavar="BUG", help=f"one of {', '.join(BUGS)}")
    options = parser.parse_args()
    seeds, began, totals, failures = options.seeds, time.monotonic(), Counter(), 0
    with ProcessPoolExecutor(options.workers) as pool:
        arguments = seeds, [options.plant] * len(seeds), [print if options.history else None] * len(seeds)
        results = (map if options.history or options.workers == 1 else pool.map)(run_seed, *arguments)
        for seed, (counts, problem) in zip(seeds, results, strict=True):
            totals += counts
            if problem:
                failures += 1
                plant = f" --plant {options.plant}" if options.plant else ""
                print(
                    f"seed {seed}: {problem}\n  replay: make soak ARGS='--seeds {seed}{plant} --history'",
                    flush=True,
                )
    for name, count in sorted(totals.items()):
        print(f"{count:12,} {name}")
    seconds = time.monotonic() - began
    print(
        f"{len(seeds):,} seeds, {totals['gangs']:,} gangs, {totals['events']:,} events in {seconds:.1f} s:",
        f"{failures} with a violation",
    )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
