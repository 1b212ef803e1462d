"""The CPU time of the timetable on a full cluster with a backlog: `python -m e2e.bench.timetable`.

Every other node runs one pod of eight GPUs, and the rest eight pods of one.
Gangs of 1 to 16 whole nodes wait. Then whole nodes come free, one at a time.
"""

import argparse
import time
from collections import defaultdict
from statistics import median

from muster.cli.table import render
from muster.scheduling.requests import Lane
from tests.builders import pod, template
from tests.core.teams import TeamStage


def timed_stage(nodes: int, seconds: dict[str, list[float]]) -> TeamStage:
    stage = TeamStage({"holds": {"enabled": True}}, a=nodes)
    solve = stage.solve

    def solve_timed() -> None:
        for request in [*stage.unsolved]:
            stage.unsolved, started = [request], time.process_time()
            solve()
            seconds[request.lane].append(time.process_time() - started)

    stage.solve, stage.checks_ledger = solve_timed, False
    return stage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--waiting", type=int, default=2000)
    args = parser.parse_args()
    seconds: dict[str, list[float]] = defaultdict(list)
    stage, small = timed_stage(args.nodes, seconds), template(gpus=1, labels={"muster.dev/class": "batch"})
    stage.add_queue("default", {"a": 8 * args.nodes})
    stage.occupy(*(f"a{number}" for number in range(1, args.nodes + 1, 2)), gpus=8)
    for number in range(2, args.nodes + 1, 2):
        for gpu in range(8):
            stage.put(pod(f"small-{number}-{gpu}", small, node=f"a{number}"))
    for number in range(args.waiting):
        stage.create(f"w{number}", size=16 >> number % 5, parked=True)
    stage.run(40)
    for number in range(1, 11, 2):
        stage.vacate(f"a{number}")
        stage.run(150)
    rows = [
        [
            name,
            len(times),
            *(f"{1000 * one:.0f} ms" for one in (median(times), max(times))),
        ]
        for name, times in seconds.items()
        if name in (Lane.HOLDS, Lane.FORECAST)
    ]
    print(render(("PASS", "RUNS", "MEDIAN", "LONGEST"), rows))


if __name__ == "__main__":
    main()
