"""Muster beside the models of its peers, in the simulator's fill test.

    python -m e2e.bench.fill FOLDER

FOLDER has openb/ (Alibaba's GPU cluster of 2023).
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import mean

from muster.cli.progress import progress_bar
from muster.cli.table import render
from muster.sim import report
from muster.sim.fill import fill
from muster.sim.inputs import Ask, Job, read_nodes, read_pods
from muster.sim.policies import MUSTER, POLICIES
from muster.sim.sharing import SHARING_MODELS
from muster.sim.site import Setup, Site

_MODEL_WISHES = [("T4",)] * 3 + [("G2",)] * 4 + [("V100M16", "V100M32"), ("P100", "T4", "A10")]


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


def _ratio(ours: float, theirs: float) -> str:
    return f"{ours / theirs:.2f}" if theirs else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10, help="for each pod list of the data")
    parser.add_argument(
        "--derived-seeds", type=int, default=3, help="for each list made from the default one"
    )
    parser.add_argument("--part-gpus", action="store_true", help="let pods share GPUs, through DRA")
    args = parser.parse_args()
    headers = (
        "POD LIST",
        *(report.label(policy).upper() for policy in fill_policies(args.part_gpus)),
        "OF LEAST-FREE",
        "SEEDS WON",
    )
    rows = fill_rows(args.folder / "openb", args.seeds, args.derived_seeds, args.part_gpus)
    print(f"Idle GPUs, mean over the seeds\n{render(headers, rows)}")


if __name__ == "__main__":
    main()
