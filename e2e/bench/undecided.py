"""How long an easy gang takes to start, alone and beside four gangs that the solver cannot decide.

python -m e2e.bench.undecided [--rounds 10]
"""

import argparse
import statistics
from collections import defaultdict
from contextlib import ExitStack
from random import Random

from e2e.bench.contenders import MUSTER, Turn, turn_of
from e2e.bench.queues import POOL
from e2e.cluster import objects
from e2e.cluster.api import Json
from e2e.cluster.local import local_cluster, run_folder
from e2e.cluster.muster import LocalMuster
from e2e.cluster.steps import run_command, step, wait_for
from muster.cli.table import render
from tests.builders import Role, job, jobset, node, template

_KIND = "bench.muster.dev/kind"
_GANG, _HARD_GANGS, _HARD_NODES, _ROLES = 8, 4, 120, 8


def hard_pool() -> tuple[list[Json], list[Role]]:
    """Nodes that are each some pods' requests added up, and those pods: a packing with nothing to spare."""
    draw = Random(1)
    sizes = [(draw.randint(3000, 9000), draw.randint(3000, 9000)) for _ in range(_ROLES)]
    mixes = [draw.choices(range(_ROLES), k=draw.randint(16, 24)) for _ in range(_HARD_NODES)]
    nodes = []
    for number, mix in enumerate(mixes):
        cpu, memory = (sum(sizes[role][resource] for role in mix) for resource in (0, 1))
        labels = POOL | {_KIND: "hard"}
        nodes.append(
            node(f"hard-{number}", f"{cpu}m", f"{memory}Mi", block="hard", rack="hard", labels=labels)
        )
    roles = [
        Role(f"r{role}", template(f"{cpu}m", f"{memory}Mi", nodeSelector={_KIND: "hard"}), count)
        for role, (cpu, memory) in enumerate(sizes)
        if (count := sum(mix.count(role) for mix in mixes))
    ]
    return nodes, roles


def time_easy_gang(turn: Turn, name: str) -> float:
    pod = template(8, gpus=8, labels={"job": name}, nodeSelector={_KIND: "easy"})
    started = turn.submit(job(name, pod, _GANG))
    return turn.bindings.wait(name, _GANG) - started


def undecided(turn: Turn) -> int:
    checks = (check for w in turn.api.list("Workload", turn.name) for check in w["status"]["admissionChecks"])
    return sum(check["message"].startswith("Undecided") for check in checks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=10)
    rounds, (hard_nodes, roles) = parser.parse_args().rounds, hard_pool()
    seconds: dict[str, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        site = stack.enter_context(local_cluster(stack.enter_context(run_folder())))
        easy = [
            node(f"easy-{i}", 96, "1Ti", 8, block="b", rack="r", labels=POOL | {_KIND: "easy"})
            for i in range(32)
        ]
        objects.add_nodes(site.api, easy + hard_nodes)
        turn = stack.enter_context(turn_of(site, LocalMuster(site), MUSTER, "undecided"))
        time_easy_gang(turn, "warm-up")
        for number in range(rounds):
            with step(f"Round {number + 1}"):
                turn.clear()
                turn.bindings.wait_for_quiet(1)
                seconds["Alone"].append(time_easy_gang(turn, f"alone-{number}"))
                for hard in range(_HARD_GANGS):
                    turn.submit(jobset(f"hard-{number}-{hard}", *roles))
                seconds["Submitted just after four hard gangs"].append(
                    time_easy_gang(turn, f"after-{number}")
                )
                turn.bindings.wait_for_quiet(1)
                seconds["While those are searched"].append(time_easy_gang(turn, f"beside-{number}"))
                wait_for(lambda: undecided(turn) == _HARD_GANGS, "the hard gangs to be Undecided")
    usual = statistics.median(seconds["Alone"])
    rows = [
        [
            case,
            *(
                f"{value:.2f}"
                for value in (statistics.median(times), max(times), statistics.median(times) / usual)
            ),
        ]
        for case, times in seconds.items()
    ]
    print(render(["AN EASY GANG, SUBMITTED TO BOUND", "MEDIAN, S", "MOST, S", "X ALONE"], rows))


if __name__ == "__main__":
    run_command(main)
