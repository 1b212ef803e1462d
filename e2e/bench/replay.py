"""Muster's core beside the models of its peers, on timed traces: without time limits, and with some.

    python -m e2e.bench.replay NODES.csv TRACE.csv [TRACE.csv ...]

The cluster is cut down until a trace loads it to 90%, but keeps room for the largest job. Each time limit is
drawn evenly from one to three times the job's run time.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from muster.cli.files import read_bytes
from muster.cli.progress import progress_bar
from muster.cli.table import render
from muster.sim import measures, report
from muster.sim.backfill import SLURM
from muster.sim.inputs import Job, read_nodes, read_trace
from muster.sim.measures import Figures
from muster.sim.policies import MODELS, MUSTER
from muster.sim.replay import offered_gpus, replay
from muster.sim.site import Setup, Site

LOAD = 0.9
_LIMITS = ("none", "1-3x")


def with_limits(jobs: Sequence[Job]) -> list[Job]:
    chance = Random(1)
    return [replace(job, time_limit=job.duration * chance.uniform(1, 3)) for job in jobs]


def run(setup: Setup, jobs: Sequence[Job], policy: str) -> Figures:
    site = Site(setup)
    site.shrink(max(offered_gpus(jobs) / LOAD, *(job.gpus for job in jobs)))
    with progress_bar(policy) as progress:
        found = measures.of_replay(replay(site, jobs, policy, 1, progress))
    print(json.dumps(found), file=sys.stderr, flush=True)
    return found


def rows(runs: Sequence[Figures]) -> Iterator[list[object]]:
    """The best model is the Kubernetes one with the least p95 for gangs."""
    best = min(
        (one for one in runs if one["policy"] in MODELS), key=lambda one: one["gangWaits"]["p95Seconds"]
    )

    def waits(one: Figures) -> dict[str, float]:
        sizes = {size["gpusUpTo"]: size["p95Seconds"] for size in one["waitsBySize"]}
        return {"gangs": one["gangWaits"]["p95Seconds"]} | {f"{n}": sizes.get(n, 0) for n in (1, 2, 4, 8)}

    for one in (one for one in runs if one is best or one["policy"] not in MODELS):
        cells = (
            f"{report.span(own)} ({own / other:.2f})" if other and one is not best else report.span(own)
            for own, other in zip(waits(one).values(), waits(best).values(), strict=True)
        )
        yield [report.label(one["policy"]), *cells, f"{one['utilisation']:.1%}", one["racksPerGang"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nodes")
    parser.add_argument("traces", nargs="+")
    parser.add_argument("--jobs", type=int, help="replay only this many, from the start of each trace")
    parser.add_argument("--limits", choices=_LIMITS, help="run only this case")
    args = parser.parse_args()
    setup = Setup(*read_nodes(*read_bytes(args.nodes)))
    headers = (
        "POLICY",
        "GANGS P95",
        "1 GPU",
        "2 GPUS",
        "3-4 GPUS",
        "5-8 GPUS",
        "UTILISATION",
        "RACKS A GANG",
    )
    for trace in args.traces:
        jobs = read_trace(*read_bytes(trace), Site(setup).node_gpus)[: args.jobs]
        models = [run(setup, jobs, policy) for policy in MODELS]  # they know nothing of time limits
        for limits in [args.limits] if args.limits else _LIMITS:
            case = jobs if limits == "none" else with_limits(jobs)
            runs = [run(setup, case, policy) for policy in (MUSTER, SLURM)]
            print(f"{Path(trace).name}, time limits {limits}: {report.replay_setting(runs[0])}")
            print(render(headers, rows([*runs, *models])))
            for table in report.replay_tables(runs[:1])[2:]:
                print(render([header.upper() for header in table.headers], table.rows))
            print(flush=True)


if __name__ == "__main__":
    main()
