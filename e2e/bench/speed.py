"""How soon one contender gets gangs bound: alone, in a burst, and in a burst behind a backlog."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from e2e.bench.contenders import Results, Turn
from e2e.bench.dialects import REQUIRED
from e2e.bench.requests_made import count_requests
from e2e.cluster.api import Json
from e2e.cluster.steps import WaitTimeout, wait_for
from tests.builders import RACK, job, template

GANG, RACK_SIZE = 8, 16
CPU, REQUESTS = "CPU seconds in the burst: ", "For each gang of the burst: "
REST_SECONDS = 30
_SINGLES = 5


def gang(turn: Turn, name: str, pods: int = GANG, gpus: int = 8, **spec: object) -> Json:
    made: Json = job(
        name, template(gpus, gpus=gpus, labels={"job": name}, annotations=turn.prefers_a_rack, **spec), pods
    )
    return made


def time_singles(turn: Turn, results: Results) -> None:
    for number in range(_SINGLES + 1):
        started = turn.submit(gang(turn, name := f"single-{number}"))
        seconds = turn.bindings.wait(name, GANG) - started
        results["single"][turn.contender] += [seconds] * (number > 0)  # the first warms up
        turn.bindings.wait_for_quiet(1.5 + number / _SINGLES)  # varied, lest it fall in step with a timer
    turn.clear()


def time_burst(turn: Turn, results: Results, gangs: int) -> None:
    await_rest(turn)
    requests, before = count_requests(turn.api), turn.processes.cpu_seconds()
    results["burst"][turn.contender].append(_burst_rate(turn, names := _burst("burst", gangs)))
    for program, seconds in turn.processes.cpu_seconds().items():
        results[CPU + program][turn.contender].append(seconds - before[program])
    await_rest(turn)
    for request, count in (count_requests(turn.api) - requests).items():
        if count >= gangs / 10:
            results[REQUESTS + request][turn.contender].append(count / gangs)
    turn.clear(*names)


def submit_backlog(turn: Turn, gangs: int) -> None:
    """Gangs that require one rack and are larger than any."""
    in_one_rack = template(8, gpus=8, annotations={REQUIRED: RACK})
    backlog = [job(f"large-{number}", in_one_rack, RACK_SIZE + 1 + number % 16) for number in range(gangs)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(turn.submit, backlog))


def time_burst_behind(turn: Turn, results: Results, gangs: int, number: int) -> None:
    await_rest(turn)
    results["backlog"][turn.contender].append(_burst_rate(turn, names := _burst(f"behind-{number}", gangs)))
    turn.clear(*names)


def time_waiting(turn: Turn, results: Results) -> None:
    """What a backlog costs while nothing happens, and how soon a further gang takes room that comes free."""
    await_rest(turn)
    before = _writes(turn)
    turn.bindings.wait_for_quiet(REST_SECONDS)
    results["rest"][turn.contender].append(_writes(turn) - before)
    results["return"][turn.contender] += [_time_return(turn, number) for number in range(_SINGLES)]


def _time_return(turn: Turn, number: int) -> float:
    """A gang needs a node that another job has. From that job's deletion until the gang is bound."""
    first, second = f"first-{number}", f"second-{number}"
    turn.submit(gang(turn, first, 1, nodeSelector={RACK: f"r{number:04}"}))
    turn.bindings.wait(first, 1)
    turn.submit(gang(turn, second, RACK_SIZE, nodeSelector={RACK: f"r{number:04}"}))
    await_rest(turn)
    started = time.monotonic()
    turn.clear(first)
    return turn.bindings.wait(second, RACK_SIZE) - started


def _burst(prefix: str, gangs: int) -> list[str]:
    return [f"{prefix}-{number}" for number in range(gangs)]


def _burst_rate(turn: Turn, names: list[str]) -> float:
    """Pods a second."""
    with ThreadPoolExecutor(4) as pool:
        started = min(pool.map(lambda name: turn.submit(gang(turn, name)), names))
    ended = max(turn.bindings.wait(name, GANG) for name in names)
    return len(names) * GANG / (ended - started)


def await_rest(turn: Turn, grace: float = 20) -> None:
    """Waits until three seconds pass in which no job, Workload or pod is written.

    Volcano never stops rewording why a pod waits, so the pods' statuses get only `grace` further seconds.
    """

    def is_at_rest(pattern: str) -> bool:
        before = _writes(turn, pattern)
        turn.bindings.wait_for_quiet(3)
        return _writes(turn, pattern) == before

    kinds = "(pods|jobs|workloads|placements)"
    wait_for(lambda: is_at_rest(f" (?!pods/status){kinds}"), "the writes to end", 1800)
    with suppress(WaitTimeout):
        wait_for(lambda: not grace or is_at_rest(f" {kinds}"), "the statuses to settle", grace)


def _writes(turn: Turn, pattern: str = " (?!nodes)") -> int:
    counts = count_requests(turn.api).items()
    return sum(
        n for request, n in counts if request.startswith(("P", "APPLY")) and re.search(pattern, request)
    )
