"""How long one contender lets a large gang wait, under a steady stream of small jobs of the same priority."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random

from e2e.bench.contenders import Results, Turn
from tests.builders import job, template

NODES, LARGE, CUTOFF_SECONDS = 8, 4, 90
BUSY = ", GPUs in use"
_SHORTEST, _LONGEST = 15, 45
_FILL_SECONDS, _LEAD_SECONDS = 10, 5


@dataclass(frozen=True)
class Small:
    at: float
    gpus: int
    seconds: float


def small_jobs(seed: int) -> Iterator[Small]:
    """They ask for all GPUs on average, and come whatever the contender does.

    Those that would be running when the stream begins come at once, with the run time that they have left.
    """
    draw, at = Random(seed), float(_FILL_SECONDS - _LONGEST)
    while True:
        gpus, seconds = draw.choice((2, 4, 4)), draw.uniform(_SHORTEST, _LONGEST)
        if at >= _FILL_SECONDS:
            yield Small(at, gpus, seconds)
        elif at + seconds > _FILL_SECONDS:
            yield Small(0, gpus, at + seconds)
        at += gpus * seconds / (8 * NODES)


def time_large_gang(turn: Turn, results: Results, seed: int, measure: str) -> None:
    """A gang that starves has an infinite wait. No job states a time limit."""
    large, began = f"large-{seed}", time.monotonic()
    submitted, smalls = None, {}
    with ThreadPoolExecutor(4) as pool:
        sent = []
        for number, small in enumerate(small_jobs(seed)):
            time.sleep(max(began + small.at - time.monotonic(), 0))
            if submitted is None and small.at >= _FILL_SECONDS + _LEAD_SECONDS:
                submitted = turn.submit(job(large, template(8, gpus=8, labels={"job": large}), LARGE))
            if submitted and (
                turn.bindings.bound_at(large, LARGE) or time.monotonic() > submitted + CUTOFF_SECONDS
            ):
                break
            smalls[name := f"small-{seed}-{number}"] = small
            runs = {"e2e.muster.dev/run-time": f"{small.seconds:.1f}s"}
            pod = template(small.gpus, gpus=small.gpus, labels={"job": name}, annotations=runs)
            sent.append(pool.submit(turn.submit, job(name, pod)))
    for each in sent:
        each.result()
    assert submitted
    wait = (turn.bindings.bound_at(large, LARGE) or float("inf")) - submitted
    results[measure][turn.contender].append(wait if wait <= CUTOFF_SECONDS else float("inf"))
    ended, used = submitted + min(wait, CUTOFF_SECONDS), 0.0
    for name, small in smalls.items():
        if start := turn.bindings.bound_at(name, 1):
            used += small.gpus * max(min(start + small.seconds, ended) - max(start, submitted), 0)
    results[measure + BUSY][turn.contender].append(100 * used / (8 * NODES * (ended - submitted)))
    turn.clear()
