"""Muster beside the models of its peers, in the simulator: the fill test, and a timed trace.

    python -m e2e.bench.simulation FOLDER

FOLDER has openb/ (Alibaba's GPU cluster of 2023), itp/cluster04.csv (Microsoft's training jobs) and
lingjun/topo.csv (a network of Alibaba's). The replay puts those jobs on that network, where they never ran.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import mean

from muster.cli.progress import progress_bar
from muster.cli.table import render
from muster.sim import measures, report
from muster.sim.fill import fill
from muster.sim.inputs import Ask, Job, read_nodes, read_pods, read_trace
from muster.sim.policies import MODELS, MUSTER, POLICIES
from muster.sim.replay import replay, shrink_to_load
from muster.sim.sharing import SHARING_MODELS
from muster.sim.site import Setup, Site
from tests.builders import placement_policy

LOAD = 0.9
_MODEL_WISHES = [("T4",)] * 3 + [("G2",)] * 4 + [("V100M16", "V100M32"), ("P100", "T4", "A10")]
_PATIENT = {"holds": {"expireSeconds": 86_400}, "preemption": {"enabled": False}}


def _read(file: Path) -> tuple[str, bytes]:
    return str(file), file.read_bytes()


def derived_lists(pods: list[Job]) -> dict[str, list[Job]]:
    """Lists that the data does not have, made from its default one."""
    chance = Random(0)

    def changed(share: float, change: Callable[[Ask], Ask]) -> list[Job]:
        def is_picked(pod: Job) -> bool:
            return pod.gpus == 1 and chance.random() < share

        return [replace(pod, ask=change(pod.ask)) if is_picked(pod) else pod for pod in pods]

    def multiplied(ask: Ask) -> Ask:
        times = chance.choice((2, 2, 4))
        return Ask(times, ask.cpu * times, ask.memory * times)

    return {
        "derived: more memory": changed(0.5, lambda ask: replace(ask, memory=ask.memory * 3 // 2)),
        "derived: 2 and 4 GPUs": changed(0.25, multiplied),
        "derived: GPU models": changed(0.3, lambda ask: replace(ask, models=chance.choice(_MODEL_WISHES))),
    }


def fill_policies(has_shares: bool) -> tuple[str, ...]:
    return (*POLICIES, *SHARING_MODELS) if has_shares else POLICIES


def fill_rows(folder: Path, seeds: int, derived_seeds: int, has_shares: bool) -> Iterator[list[object]]:
    policies = fill_policies(has_shares)
    setup = Setup(*read_nodes(*_read(folder / "openb_node_list_gpu_node.csv")))
    files = sorted(folder.glob("openb_pod_list_*.csv"))
    lists = {
        file.stem.removeprefix("openb_pod_list_"): read_pods(*_read(file), whole_gpus=not has_shares)
        for file in files
    }
    derived = derived_lists(lists["default"]) if derived_seeds else {}
    for name, pods in (lists | derived).items():
        count = derived_seeds if name in derived else seeds
        idle: dict[str, list[float]] = {policy: [] for policy in policies}
        for seed, policy in ((seed, policy) for seed in range(1, count + 1) for policy in policies):
            with progress_bar(f"{name}, seed {seed}, {policy}") as progress:
                idle[policy].append(fill(Site(setup), pods, policy, seed, progress).site.idle_gpus)
        print(name, idle, file=sys.stderr)
        wins = sum(ours < min(theirs) for ours, *theirs in zip(*idle.values(), strict=True))
        means = (f"{mean(idle[policy]):.1f}" for policy in policies)
        yield [name, *means, _ratio(sum(idle[MUSTER]), sum(idle["least-free"])), f"{wins} of {count}"]


def replay_rows(folder: Path, most_jobs: int | None) -> Iterator[list[object]]:
    setup = Setup(*read_nodes(*_read(folder / "lingjun" / "topo.csv")))
    jobs = read_trace(*_read(folder / "itp" / "cluster04.csv"), Site(setup).node_gpus)
    largest_gang, jobs = max(job.ask.pods for job in jobs), jobs[:most_jobs]

    def under(spec: Mapping[str, object]) -> Setup:
        return replace(setup, objects=[("the policy", placement_policy(levels=None, **spec))])

    cases = {
        "as it is": (setup, jobs),
        "headroom": (under({"headroom": {"nodes": largest_gang}}), jobs),
        "gangs first": (under(_PATIENT), [replace(job, priority=int(job.ask.pods > 1)) for job in jobs]),
    }
    for case, (cluster, trace) in cases.items():
        found = {}
        for policy in POLICIES:
            shrink_to_load(site := Site(cluster), trace, LOAD)
            with progress_bar(f"{case}, {policy}") as progress:
                found[policy] = measures.of_replay(replay(site, trace, policy, 1, progress))
        print(case, found, file=sys.stderr)
        best = min(found[model]["gangWaits"]["p95Seconds"] for model in MODELS)
        for policy, run in found.items():
            gangs, by_size = run["gangWaits"], {size["gpusUpTo"]: size for size in run["waitsBySize"]}
            yield [
                case,
                report.label(policy),
                f"{run['utilisation']:.1%}",
                *map(report.span, (gangs["p50Seconds"], gangs["p95Seconds"])),
                _ratio(gangs["p95Seconds"], best),
                *(report.span(by_size.get(gpus, {}).get("p95Seconds")) for gpus in (1, 8)),
                run["racksPerGang"],
                run["destroyedGpuHours"],
            ]


def _ratio(ours: float, theirs: float) -> str:
    return f"{ours / theirs:.2f}" if theirs else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10, help="for each pod list of the data")
    parser.add_argument(
        "--derived-seeds", type=int, default=3, help="for each list made from the default one"
    )
    parser.add_argument("--jobs", type=int, help="replay only this many, from the start of the trace")
    parser.add_argument("--only", choices=("fill", "replay"))
    parser.add_argument("--part-gpus", action="store_true", help="let pods share GPUs, through DRA")
    args = parser.parse_args()
    if args.only != "replay":
        headers = (
            "POD LIST",
            *(report.label(policy).upper() for policy in fill_policies(args.part_gpus)),
            "OF LEAST-FREE",
            "SEEDS WON",
        )
        rows = fill_rows(args.folder / "openb", args.seeds, args.derived_seeds, args.part_gpus)
        print(f"Idle GPUs, mean over the seeds\n{render(headers, rows)}\n", flush=True)
    if args.only != "fill":
        waits = ("GANG P50", "GANG P95", "OF THE BEST MODEL", "1-GPU P95", "8-GPU P95")
        headers = ("TRACE", "POLICY", "UTILISATION", *waits, "RACKS A GANG", "GPU-HOURS DESTROYED")
        print(f"Replay at {LOAD:.0%} load\n{render(headers, replay_rows(args.folder, args.jobs))}")
        print("headroom: Muster's policy keeps as many nodes free as the whole trace's largest gang needs")
        print("gangs first: multi-node gangs have a higher priority, nothing is preempted, holds last a day")


if __name__ == "__main__":
    main()
