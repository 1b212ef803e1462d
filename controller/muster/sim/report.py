"""Runs side by side, as tables and as a page."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from muster import view
from muster.sim import measures
from muster.sim.fill import Fill
from muster.sim.measures import HOUR, Figures
from muster.sim.policies import MUSTER
from muster.sim.replay import Replay
from muster.view.text import counted

_DAY = 24 * HOUR
_MOST_LOAD = 10
_MODELS_NOTE = "A model follows a peer's rule for choosing nodes. It is not the peer's own program."


class Table(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str | int | float]]


def label(policy: str) -> str:
    return policy if policy == MUSTER else f"{policy} (model)"


def fill_tables(runs: Sequence[Figures]) -> list[Table]:
    fields = {"GPUs": "gpus", "Idle GPUs": "idleGpus", "Pods": "pods", "Refused": "refusedPods"}
    rows = [[label(run["policy"]), *(run[key] for key in fields.values())] for run in runs]
    return [Table("Result", ("Policy", *fields), rows)]


def replay_tables(runs: Sequence[Figures]) -> list[Table]:
    headers = ("Utilisation", "Gang p50", "Gang p95", "Racks a gang", "Evictions", "GPU-hours destroyed")
    totals = [
        [
            label(run["policy"]),
            f"{run['utilisation']:.1%}",
            *(span(run["gangWaits"][key]) for key in ("p50Seconds", "p95Seconds")),
            "-" if run["racksPerGang"] is None else round(run["racksPerGang"], 2),
            run["evictions"],
            round(run["destroyedGpuHours"], 1),
        ]
        for run in runs
    ]
    by_size = [{cell["gpusUpTo"]: cell for cell in run["waitsBySize"]} for run in runs]
    forecasts = [
        [
            told["jobs"],
            *(span(told[key]) for key in ("medianWaitSeconds", "medianErrorSeconds")),
            f"{told['withinFactorOfTwo']:.0%}",
            f"{told['latestStartsMissed']} of {told['latestStarts']}",
        ]
        for run in runs
        if (told := run["forecasts"])
    ]
    told_headers = ("Jobs", "Median wait", "Median error", "Within a factor of 2", "Latest starts missed")
    none_started = {"jobs": 0, "p50Seconds": None, "p95Seconds": None}
    waits = [
        [
            _size(gpus),
            max(cell["jobs"] for cell in cells),
            *(f"{span(cell['p50Seconds'])} / {span(cell['p95Seconds'])}" for cell in cells),
        ]
        for gpus in sorted({gpus for sizes in by_size for gpus in sizes})
        for cells in [[sizes.get(gpus, none_started) for sizes in by_size]]
    ]
    return [
        Table("Result", ("Policy", *headers), totals),
        Table(
            "Waits by job size, p50 / p95", ("GPUs", "Jobs", *(label(run["policy"]) for run in runs)), waits
        ),
        *([Table("Muster's expected starts", told_headers, forecasts)] if forecasts else []),
    ]


def replay_setting(run: Figures) -> str:
    """The load of a mere burst of jobs means nothing, and is left out."""
    load = f", {run['load']:.0%} loaded" if 0 < run["load"] <= _MOST_LOAD else ""
    jobs, nodes, gpus = (counted(run[f"{noun.lower()}s"], noun) for noun in ("job", "node", "GPU"))
    return f"{jobs} on {nodes} with {gpus}{load}"


def fill_page(runs: Sequence[Fill]) -> str:
    found, site = [measures.of_fill(run) for run in runs], runs[0].site
    first, names = found[0], [label(run.policy) for run in runs]
    headline = {"Idle GPUs": first["idleGpus"], "GPUs": first["gpus"], "Refused pods": first["refusedPods"]}
    curves = {name: run.curve for name, run in zip(names, runs, strict=True)}
    return view.page(
        f"Fill test: {names[0]}",
        view.figures(headline),
        *(view.table(*table) for table in fill_tables(found)),
        _note(runs),
        view.bar_chart("Idle at the end", names, {"idle": [run["idleGpus"] for run in found]}, "GPUs"),
        view.line_chart("Refused as the cluster fills", curves, "GPUs asked for", "GPUs refused"),
        view.floor_plan(view.map_of(site.cluster, site.levels), f"The cluster at the end, under {names[0]}"),
        subtitle=f"{first['pods']:,} pods drawn with seed {first['seed']}, on {first['nodes']:,} nodes",
    )


def replay_page(runs: Sequence[Replay]) -> str:
    found, site = [measures.of_replay(run) for run in runs], runs[0].site
    first, names = found[0], [label(run.policy) for run in runs]
    unit, seconds = ("days", _DAY) if first["makespanSeconds"] > 3 * _DAY else ("hours", HOUR)

    def chart(title: str, *, waiting: bool) -> view.Section:
        lines = (
            [(at / seconds, gpus) for at, gpus in measures.timeline(run, waiting=waiting)] for run in runs
        )
        return view.line_chart(title, dict(zip(names, lines, strict=True)), unit, "GPUs")

    waits = [[round(size["p95Seconds"] / HOUR, 2) for size in run["waitsBySize"]] for run in found]
    limits = [size["gpusUpTo"] for size in first["waitsBySize"]]
    sizes = ["1 GPU" if gpus == 1 else f"{_size(gpus)} GPUs" for gpus in limits]
    racks = [math.nan if run["racksPerGang"] is None else run["racksPerGang"] for run in found]
    at, pods = runs[0].busiest
    with site.cluster.hosting([pod for pod in pods if site.cluster.node_pods.get(pod.key) is None]):
        floor = view.map_of(site.cluster, site.levels)
    headline = {
        "Utilisation": f"{first['utilisation']:.1%}",
        "Gang wait, p95": span(first["gangWaits"]["p95Seconds"]),
        "Racks a gang": first["racksPerGang"] or "-",
        "GPU-hours destroyed": first["destroyedGpuHours"],
    }
    return view.page(
        f"Replay: {names[0]}",
        view.figures(headline),
        *(view.table(*table) for table in replay_tables(found)),
        _note(runs),
        chart("In use", waiting=False),
        chart("Waited for", waiting=True),
        view.bar_chart("Wait by job size, p95", sizes, dict(zip(names, waits, strict=True)), "hours"),
        view.bar_chart("Racks that a gang spans", names, {"mean": racks}, "mean"),
        view.floor_plan(floor, f"The cluster at its busiest, after {span(at)}, under {names[0]}"),
        subtitle=replay_setting(first),
    )


def span(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds >= HOUR:
        return f"{seconds / HOUR:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"


def _size(up_to: int) -> str:
    return str(up_to) if up_to <= 2 else f"{up_to // 2 + 1}-{up_to}"


def _note(runs: Sequence[Fill] | Sequence[Replay]) -> view.Section | None:
    return view.note(_MODELS_NOTE) if any(run.policy != MUSTER for run in runs) else None
