"""Runs a range of seeds of the simulation test. Exits with 1 if any has a violation."""

import argparse
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial

from tests.simulation.planted import BUGS, planted
from tests.simulation.run import simulate


def seed_range(text):
    first, *rest = map(int, text.split(":"))
    if not (seeds := range(first, *(rest or [first + 1]))):
        raise ValueError(text)
    return seeds


def run_seed(seed, bug=None, write_line=None, full_rebuild=False):
    """Gives the counts, and what went wrong."""
    try:
        with planted(bug) if bug else nullcontext():
            result = simulate(
                seed, write_line, full_rebuild=full_rebuild, stress=BUGS[bug].stress if bug else ()
            )
    except Exception:
        return Counter(), traceback.format_exc()
    if write_line and result.violation and result.violation.__cause__:
        traceback.print_exception(result.violation.__cause__)
    return result.counts, str(result.violation or "")


def main():
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument(
        "--seeds", type=seed_range, default=range(40), help="N, or FIRST:END[:STEP] (default 0:40)"
    )
    parser.add_argument("--workers", type=int, default=1, help="processes to run them in (default 1)")
    parser.add_argument("--history", action="store_true", help="print all that happens")
    parser.add_argument("--plant", choices=BUGS, metavar="BUG", help=f"one of {', '.join(BUGS)}")
    parser.add_argument("--full-rebuild", action="store_true", help="reuse no part of the last rebuild")
    options = parser.parse_args()
    seeds, began, totals, failures = options.seeds, time.monotonic(), Counter(), 0
    with ProcessPoolExecutor(options.workers) as pool:
        write_line = print if options.history else None
        run = partial(run_seed, bug=options.plant, write_line=write_line, full_rebuild=options.full_rebuild)
        results = (map if options.history or options.workers == 1 else pool.map)(run, seeds)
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
    seconds, cpu_seconds = time.monotonic() - began, sum(os.times()[:4])
    print(
        f"{len(seeds):,} seeds, {totals['gangs']:,} gangs, {totals['events']:,} events",
        f"in {seconds:.1f} s ({cpu_seconds:.1f} s of CPU): {failures} with a violation",
    )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
