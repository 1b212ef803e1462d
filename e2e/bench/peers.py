"""The same nodes and jobs through plain Kueue, Kueue TAS, Volcano, KAI and Muster, on one real cluster.

    python -m e2e.bench.peers [--only MEASURE ...] [--contenders NAME ...] [--nodes 1000] [--rounds 3]

The contenders take turns, for the speeds in another order each round. docs/benchmarks.md has their settings.
"""

import argparse
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import numpy as np

from e2e.bench import evictions, packing, speed, stream
from e2e.bench.contenders import CONTENDERS, KAI, MUSTER, PLAIN, TAS, VOLCANO, Results, Turn, turn_of
from e2e.bench.queues import Rules
from e2e.cluster import objects
from e2e.cluster.api import Objects
from e2e.cluster.kai import install_kai
from e2e.cluster.local import local_cluster, run_folder
from e2e.cluster.muster import LocalMuster
from e2e.cluster.site import Site
from e2e.cluster.steps import run_command, step
from e2e.cluster.volcano import install_volcano
from muster.cli.table import render

_SPEEDS = ("single", "burst", "backlog", "waiting")
_LARGE: dict[str, tuple[str, Rules, Sequence[str]]] = {
    "large": ("A large gang waits", Rules(8 * stream.NODES), CONTENDERS),
    "large-ample": ("With ample quota it waits", Rules(), (PLAIN, TAS, MUSTER)),
    "large-guarded": (
        "With a guard at once it waits",
        Rules(8 * stream.NODES, keeps_order=True),
        (PLAIN, TAS, VOLCANO, MUSTER),
    ),
}
_MEASURES = (*_SPEEDS, "tight", "racks", "evictions", *_LARGE)


class Contest:
    def __init__(self, site: Site, args: argparse.Namespace, results: Results) -> None:
        self.site, self.args, self.results = site, args, results
        self._muster, self._names = LocalMuster(site), (f"turn-{number}" for number in count())

    def run(self) -> None:
        """The measures on nodes of their own come first, and last the one that leaves pods behind."""
        only, results, seeds = set(self.args.only), self.results, range(1, self.args.rounds + 1)
        if "tight" in only:
            with self._nodes(packing.tight_nodes()):
                for turn in self._turns("Tight gangs"):
                    packing.start_tight_gangs(turn, results)
        if "evictions" in only:
            with self._nodes(packing.gpu_nodes(evictions.NODES)):
                for turn in self._turns("Evictions", Rules(8 * evictions.NODES, preempts=True)):
                    for seed in seeds:
                        evictions.count_evictions(turn, results, seed)
        for measure in (each for each in _LARGE if each in only):
            with self._nodes(packing.gpu_nodes(stream.NODES)):
                self._time_large_gangs(measure, seeds)
        if only & {*_SPEEDS, "racks"}:
            with step(f"Adding {self.args.nodes:,} nodes"):
                objects.add_nodes(self.site.api, packing.gpu_nodes(self.args.nodes))
        if only & set(_SPEEDS):
            self._time_speeds(only)
        if "racks" in only:
            free = packing.fragment(self.site, self.args.nodes)
            for turn in self._turns("Racks on a fragmented cluster"):
                packing.count_racks(turn, results, free)

    def _time_large_gangs(self, measure: str, seeds: range) -> None:
        title, rules, suited = _LARGE[measure]
        for turn in self._turns(title, rules, [each for each in self.args.contenders if each in suited]):
            for seed in seeds:
                stream.time_large_gang(turn, self.results, seed, measure)

    def _time_speeds(self, only: set[str]) -> None:
        """A backlog is slow to make, so all bursts behind it are in the last round."""
        rounds = self.args.rounds if only & {"single", "burst"} else 1
        for number in range(rounds):
            order = np.roll(self.args.contenders, number).tolist()
            for turn in self._turns(f"Speed, round {number + 1}", contenders=order):
                if "single" in only:
                    speed.time_singles(turn, self.results)
                if "burst" in only:
                    speed.time_burst(turn, self.results, self.args.burst)
                if number < rounds - 1 or not only & {"backlog", "waiting"} or turn.contender == PLAIN:
                    continue  # plain Kueue knows no racks, so it would start the backlog
                speed.submit_backlog(turn, self.args.backlog)
                for burst in range(self.args.rounds if "backlog" in only else 0):
                    speed.time_burst_behind(turn, self.results, self.args.burst, burst)
                if "waiting" in only:
                    speed.time_waiting(turn, self.results)

    def _turns(
        self, title: str, rules: Rules | None = None, contenders: Sequence[str] | None = None
    ) -> Iterator[Turn]:
        for each in self.args.contenders if contenders is None else contenders:
            with (
                step(f"{title}: {each}"),
                turn_of(self.site, self._muster, each, next(self._names), rules) as turn,
            ):
                yield turn

    @contextmanager
    def _nodes(self, nodes: Objects) -> Iterator[None]:
        objects.add_nodes(self.site.api, nodes)
        yield
        self.site.api.delete("Node", "")


def report(results: Results, contenders: Sequence[str], burst: int, backlog: int) -> None:
    def share(values: list[float]) -> str:
        return f"{sum(values):.0f} of {len(values)}"

    def middle(values: list[float]) -> str:
        return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"

    def mean(values: list[float]) -> str:
        return f"{statistics.mean(values):.2f}"

    def each(values: list[float]) -> str:
        return ", ".join(
            f"{value:.0f}" if math.isfinite(value) else f">{stream.CUTOFF_SECONDS}" for value in values
        )

    measures = [
        ("single", f"One {speed.GANG}-pod gang, submitted to bound, s", middle),
        ("burst", f"Burst of {burst} gangs, pods/s", middle),
        ("backlog", f"The same behind {backlog:,} gangs that do not fit", middle),
        ("rest", f"Writes in {speed.REST_SECONDS} s while {backlog:,} gangs wait", middle),
        ("return", "A further gang that waits, room freed to bound, s", middle),
        ("started", "Tight gangs that fit and start", share),
        ("half", "Tight gangs left half bound", share),
        ("racks", "Racks a gang, mean", mean),
        ("urgent", f"Urgent gangs that start within {evictions.PATIENCE_SECONDS} s", share),
        ("evicted pods", "Pods evicted for one, mean", mean),
        ("evicted GPUs", "Their GPUs", mean),
        ("stopped jobs", "Jobs that lost a pod", mean),
        ("stopped GPUs", "All GPUs of those jobs", mean),
        ("fewest GPUs", "The fewest that would do", mean),
        *(
            row
            for key, (title, _, _) in _LARGE.items()
            for row in ((key, f"{title}, s", each), (key + stream.BUSY, "GPUs in use meanwhile, %", each))
        ),
        *((key, key, middle) for key in sorted(results) if key.startswith((speed.CPU, speed.REQUESTS))),
    ]
    rows = [
        [title, *(show(results[key][c]) if results[key][c] else "-" for c in contenders)]
        for key, title, show in measures
        if key in results
    ]
    print(render(["MEASURE", *map(str.upper, contenders)], rows))
    for peer in (each for each in contenders if each != MUSTER):
        for key in ("single", "burst", "backlog"):
            if (ours := results[key][MUSTER]) and (theirs := results[key][peer]):
                print(f"Muster / {peer}, {key}: {statistics.median(ours) / statistics.median(theirs):.2f}")
        for key in ("racks", "stopped GPUs"):
            if (ours := results[key][MUSTER]) and len(theirs := results[key][peer]) == len(ours):
                more, fewer = sum(np.greater(ours, theirs)), sum(np.less(ours, theirs))
                print(f"Muster against {peer}, {key}: more for {more} gangs, fewer for {fewer}")
    if modelled := results["model"][TAS]:
        print(f"The simulator's least-free chose the very nodes of TAS for {share(modelled)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=_MEASURES, default=_MEASURES)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--nodes", type=int, default=1000, help="for the speeds and the racks")
    parser.add_argument("--rounds", type=int, default=3, help="of the speeds; seeds of evictions and large")
    parser.add_argument("--burst", type=int, default=100, help="gangs")
    parser.add_argument("--backlog", type=int, default=100, help="gangs; Volcano and KAI make all their pods")
    parser.add_argument("--shipped-limits", action="store_true", help="keep each program's own request rate")
    args = parser.parse_args()
    needed = max(200, args.burst * speed.GANG if {"burst", "backlog"} & set(args.only) else 0)
    if args.nodes < needed or min(args.rounds, args.burst, args.backlog) < 1:
        parser.error(f"it takes at least {needed} nodes, one round, and one gang in a burst or backlog")
    results: Results = defaultdict(lambda: defaultdict(list))
    with run_folder() as folder, local_cluster(folder, has_shipped_limits=args.shipped_limits) as site:
        for peer, install in ((VOLCANO, install_volcano), (KAI, install_kai)):
            if peer in args.contenders:
                install(site)
        try:
            Contest(site, args, results).run()
        finally:  # a failure late in a long run does not lose the rest
            report(results, args.contenders, args.burst, args.backlog)


if __name__ == "__main__":
    run_command(main)
