"""How long a gang with a zone spread, or with pod affinity, takes to start beside one with no rule.

python -m e2e.bench.waves [--rounds 3]
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack

from e2e.bench.contenders import MUSTER, Turn, turn_of
from e2e.bench.queues import POOL
from e2e.cluster import objects
from e2e.cluster.api import Json
from e2e.cluster.local import local_cluster, run_folder
from e2e.cluster.muster import LocalMuster
from e2e.cluster.steps import run_command, step
from muster.api import keys
from muster.cli.table import render
from tests.builders import Role, affinity, affinity_term, jobset, node, spread, template

_PODS, _NODES, _ZONES = 96, 120, 3


def _plain(name: str) -> list[Role]:
    return [Role("workers", template(8, gpus=8, labels={"job": name}), _PODS)]


def _spread(name: str) -> list[Role]:
    rules = [spread(keys.ZONE, {"job": name})]
    return [
        Role("workers", template(8, gpus=8, labels={"job": name}, topologySpreadConstraints=rules), _PODS)
    ]


def _loaders(name: str) -> list[Role]:
    trainer = {"job": name, "role": "trainer"}
    beside = affinity(near=[affinity_term(keys.HOSTNAME, trainer)])
    return [
        Role("trainers", template(8, gpus=8, labels=trainer), _PODS // 2),
        Role("loaders", template(64, labels={"job": name}, affinity=beside), _PODS // 2),
    ]


_GANGS: dict[str, Callable[[str], list[Role]]] = {
    "No rule": _plain,
    "A zone spread with maxSkew 1": _spread,
    "A loader beside each trainer": _loaders,
}


def _start(turn: Turn, name: str, roles: list[Role]) -> tuple[float, int]:
    """The seconds from submitted to bound, and the waves."""
    started = turn.submit(jobset(name, *roles))
    seconds = turn.bindings.wait(name, _PODS) - started
    pod_sets: list[Json] = turn.api.list("Placement", turn.name)[0]["spec"]["podSets"]
    turn.clear()
    turn.bindings.wait_for_quiet(2)
    return seconds, 1 + max(wave for pod_set in pod_sets for wave in pod_set.get("waves", [0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, seconds, waves = parser.parse_args().rounds, defaultdict[str, list[float]](list), {}
    with ExitStack() as stack:
        site = stack.enter_context(local_cluster(stack.enter_context(run_folder())))
        places = ({"zone": f"z{i % _ZONES}", "block": "b", "rack": f"r{i % _ZONES}"} for i in range(_NODES))
        objects.add_nodes(
            site.api, [node(f"n{i}", 96, "1Ti", 8, labels=POOL, **at) for i, at in enumerate(places)]
        )
        turn = stack.enter_context(turn_of(site, LocalMuster(site), MUSTER, "waves"))
        _start(turn, "warm-up", _plain("warm-up"))
        for number in range(rounds):
            with step(f"Round {number + 1}"):
                for index, (title, roles) in enumerate(_GANGS.items()):
                    taken, waves[title] = _start(turn, name := f"gang-{number}-{index}", roles(name))
                    seconds[title].append(taken)
    medians = {title: statistics.median(times) for title, times in seconds.items()}
    rows = [
        [title, waves[title], f"{median:.2f}", f"{median / medians['No rule']:.2f}"]
        for title, median in medians.items()
    ]
    print(render([f"A GANG OF {_PODS} PODS", "WAVES", "SUBMITTED TO BOUND, S", "X NO RULE"], rows))


if __name__ == "__main__":
    run_command(main)
