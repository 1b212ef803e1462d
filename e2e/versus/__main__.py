"""Play seeded scenarios under Kueue's topology-aware scheduling and under Muster, and compare each job."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager

from e2e.cluster.kueue import reconfigured
from e2e.cluster.local import joined_cluster, local_cluster, run_folder, start_muster
from e2e.cluster.steps import SetupError, run_command, say, seed_range
from e2e.cluster.world import World
from e2e.versus.play import Arena, Play
from e2e.versus.report import PlayedScenario, story, totals
from e2e.versus.scenarios import draw_scenario

_FAIR_SHARING = {
    "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]}
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make versus", description=__doc__)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--seed", type=int, nargs="+", help="play these, and print their whole stories")
    which.add_argument(
        "--seeds", type=seed_range, default="1:201", metavar="A:B", help="from A to before B (default: 1:201)"
    )
    parser.add_argument("--workers", type=int, default=4, help="how many go side by side (default: 4)")
    parser.add_argument("--fair-sharing", action="store_true", help="turn Kueue's fair sharing on")
    parser.add_argument("--stories", action="store_true", help="print every scenario's whole story")
    args = parser.parse_args()
    if args.workers < 1:
        parser.error("--workers must be at least 1")
    if args.seed and min(args.seed) < 0:
        parser.error("a seed cannot be negative")
    seeds, played = list(dict.fromkeys(args.seed or args.seeds)), []
    with _arena(args.fair_sharing) as arena:
        for scenario in _play_all(arena, seeds, args.workers):
            played.append(scenario)
            if (is_whole := bool(args.stories or args.seed)) or scenario.has_failed:
                print(story(scenario, is_whole=is_whole), end="\n\n", flush=True)
            if len(played) % args.workers == 0:
                say(f"    {len(played)} of {len(seeds)} played")
        print(totals(played), flush=True)
    if failed := sorted(scenario.scenario.seed for scenario in played if scenario.has_failed):
        flags = f"--seed {' '.join(map(str, failed))}{' --fair-sharing' if args.fair_sharing else ''}"
        sys.exit(f"Play those that failed again with: make versus ARGS='{flags}'")


@contextmanager
def _arena(shares_fairly: bool) -> Iterator[Arena]:
    with ExitStack() as stack:
        if name := os.environ.get("MUSTER_E2E_CLUSTER"):
            if shares_fairly:
                raise SetupError("--fair-sharing needs a cluster of its own; unset MUSTER_E2E_CLUSTER")
            site = stack.enter_context(joined_cluster(name))
        else:
            site = stack.enter_context(local_cluster(stack.enter_context(run_folder())))
        if shares_fairly:
            stack.enter_context(reconfigured(site, _FAIR_SHARING))
        say(f"    The logs go to {site.processes.logs}")
        world = World(site, start_muster(site))
        stack.callback(world.close)
        world.open()
        yield Arena(world)


def _play_all(arena: Arena, seeds: Sequence[int], workers: int) -> Iterator[PlayedScenario]:
    def play(seed: int) -> PlayedScenario:
        scenario = draw_scenario(seed)
        return PlayedScenario(scenario, Play(arena, scenario).play())

    pool = ThreadPoolExecutor(workers)
    try:
        for future in as_completed([pool.submit(play, seed) for seed in seeds]):
            yield future.result()
    finally:
        arena.is_closing = True
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    run_command(main)
