"""What a run prints."""

from collections.abc import Iterator

from e2e.chaos.checker import REQUEUE_SECONDS
from e2e.chaos.clock import covered
from e2e.chaos.outages import KILLED, PAUSED, STOPPED
from e2e.chaos.run import Result
from e2e.chaos.spells import Kind
from muster.cli.table import render

_FAILOVER_SECONDS, _HANDOVER_SECONDS = 15, 2


def report(result: Result) -> str:
    problems = result.problems()
    verdict = "\n".join([f"FAILED, with {len(problems)} findings:", *problems]) if problems else "PASSED"
    faults = render(["FAULT", "TIMES"], result.faults.items())
    tables = [faults, _outages(result), _failovers(result), _spells(result)]
    return "\n\n".join([*tables, "\n".join(_totals(result)), verdict])


def summary(result: Result) -> str:
    """The verdict, the size of the run and the time to each new leader's first write, in one line."""
    problems, seconds = result.problems(), result.terms.settled_at - result.history[0].at
    verdict = f"FAILED, with {len(problems)} findings" if problems else "PASSED"
    writes = (
        " ".join([fault, *(f"{each.to_write:.1f}" for each in result.failovers if each.fault == fault), "s"])
        for fault in (STOPPED, KILLED, PAUSED)
    )
    line = f"{verdict}. {len(result.terms.gangs)} gangs in {seconds:.0f} s. First write: {', '.join(writes)}."
    return f"{line} First finding: {problems[0]}" if problems else line


def _outages(result: Result) -> str:
    lengths: dict[str, list[str]] = {}
    for each in result.terms.outages:
        lengths.setdefault(each.what, []).append(f"{each.end - each.start:.1f}")
    return render(["OUTAGE", "SECONDS"], [(what, " ".join(each)) for what, each in lengths.items()])


def _failovers(result: Result) -> str:
    rows = []
    for each in sorted(result.failovers, key=lambda each: each.fault):
        target = _HANDOVER_SECONDS if each.fault == STOPPED else _FAILOVER_SECONDS
        times = [f"{s:.1f} s{' (missed)' * (s > target)}" for s in (each.to_lease, each.to_write)]
        rows.append([each.fault, *times, f"{target} s"])
    return render(["FAILOVER", "TO THE LEASE", "TO THE FIRST WRITE", "TARGET"], rows)


def _spells(result: Result) -> str:
    rows, limit = [], f"{result.terms.repair_seconds:g} + {REQUEUE_SECONDS:g} s"
    titles = {Kind.HALF_BOUND: "gang half bound", Kind.GATED: "pod gated", Kind.LEAK: "ended plan stored"}
    for kind, title in titles.items():
        spells = [each for each in result.verdict.spells if each.kind is kind]
        whole = max((each.end - each.start for each in spells), default=0)
        counted = max((each.net for each in spells), default=0)
        rows.append([title, len(spells), f"{whole:.1f} s", f"{counted:.1f} s", limit])
    return render(["STATE", "TIMES", "LONGEST", "LONGEST THAT COUNTS", "LIMIT"], rows)


def _totals(result: Result) -> Iterator[str]:
    terms, verdict, changes = result.terms, result.verdict, result.history
    finished = len(terms.gangs) - sum(each.kind is Kind.UNFINISHED for each in verdict.findings)
    seconds, out = terms.settled_at - changes[0].at, covered(each.span for each in terms.outages)
    yield f"{finished} of {len(terms.gangs)} gangs finished in {seconds:.0f} s, with {out:.0f} s of outages."
    yield f"Muster's events: {', '.join(f'{count} {name}' for name, count in result.events.most_common())}."
    steering = verdict.steering
    yield f"Workloads were parked {steering.parked} times, and Jobs lowered {steering.lowered} times."
    yield f"Admissions by flavor: {', '.join(f'{count} {name}' for name, count in steering.flavors.items())}."
    yield f"{verdict.intrusions} foreign pods took booked room."
    yield f"The controllers' watches met {result.expired_watches} answers of 410 after compactions."
    yield f"The history has {len(changes)} changes."
    yield f"At the end: {', '.join(f'{name} {value:g}' for name, value in result.gauges.items())}."
