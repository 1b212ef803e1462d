"""The figures of a run, as `muster simulate -o json` prints them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import mean, median
from typing import Any

import numpy as np

from muster.sim.fill import Fill
from muster.sim.inputs import Job, in_gpus
from muster.sim.replay import Replay, Stint, offered_gpus

Figures = dict[str, Any]
HOUR = 3600.0


def of_fill(run: Fill) -> Figures:
    site = run.site
    refused = Counter(in_gpus(job.thousandths) for job in run.refused)
    return {
        "policy": run.policy,
        "seed": run.seed,
        "nodes": len(site.cluster.rows),
        "gpus": site.gpus,
        "idleGpus": site.idle_gpus,
        "pods": run.drawn,
        "refusedPods": len(run.refused),
        "refusedBySize": [{"gpus": gpus, "pods": pods} for gpus, pods in sorted(refused.items())],
    }


def of_replay(run: Replay) -> Figures:
    site, stints = run.site, run.stints
    waits: dict[Job, float] = defaultdict(float)
    for stint in stints:
        waits[stint.job] += stint.start - stint.queued
    by_size: dict[int, list[float]] = defaultdict(list)
    for job, wait in waits.items():
        by_size[job.gpus and 1 << (job.gpus - 1).bit_length()].append(wait)
    racks = [site.racks(stint.nodes) for stint in stints if stint.job in run.gangs and not stint.evicted]
    makespan = max((stint.end for stint in stints), default=0.0)
    # Once work has run out the cluster drains, which says nothing of a policy.
    window = max(run.jobs[-1].submitted, sum(job.gpus * job.duration for job in waits) / site.gpus)
    useful = sum(
        stint.job.gpus * (min(stint.end, window) - min(stint.start, window))
        for stint in stints
        if not stint.evicted
    )
    destroyed = sum(stint.job.gpus * (stint.end - stint.start) for stint in stints if stint.evicted)
    return {
        "policy": run.policy,
        "nodes": len(site.cluster.rows),
        "gpus": site.gpus,
        "jobs": len(run.jobs),
        "neverStarted": len(run.jobs) - len(waits),
        "load": round(offered_gpus(run.jobs) / site.gpus, 4),
        "utilisation": round(useful / (site.gpus * window), 4) if window else 0.0,
        "makespanSeconds": round(makespan, 3),
        "waits": _waits([*waits.values()]),
        "waitsBySize": [{"gpusUpTo": gpus, **_waits(by_size[gpus])} for gpus in sorted(by_size)],
        "gangWaits": _waits([wait for job, wait in waits.items() if job in run.gangs]),
        "racksPerGang": round(sum(racks) / len(racks), 3) if racks else None,
        "evictions": sum(stint.evicted for stint in stints),
        "destroyedGpuHours": round(destroyed / HOUR, 3),
        "forecasts": _forecasts(stints),
    }


def _forecasts(stints: Sequence[Stint]) -> Figures | None:
    """Of the first expected start that each job was told, and of the earliest latest start."""
    told = [(s.expected_start - s.queued, s.start - s.queued) for s in stints if s.expected_start is not None]
    if not told:
        return None
    late = [stint.start > stint.latest_start for stint in stints if stint.latest_start is not None]
    return {
        "jobs": len(told),
        "medianWaitSeconds": round(median(wait for _, wait in told), 3),
        "medianErrorSeconds": round(median(abs(expected - wait) for expected, wait in told), 3),
        "withinFactorOfTwo": round(mean(wait / 2 <= expected <= 2 * wait for expected, wait in told), 4),
        "latestStarts": len(late),
        "latestStartsMissed": sum(late),
    }


def timeline(run: Replay, *, waiting: bool, points: int = 240) -> list[tuple[float, float]]:
    """The mean number of GPUs in use, or waited for, over equal spans of time, by each span's middle."""
    spans = [(s.queued, s.start, s.job.gpus) if waiting else (s.start, s.end, s.job.gpus) for s in run.stints]
    if not (end := max((stint.end for stint in run.stints), default=0.0)):
        return []
    starts, ends, gpus = np.array(spans, float).T
    edges = np.linspace(0, end, points + 1)
    so_far = [(gpus * (np.clip(edge, starts, ends) - starts)).sum() for edge in edges]
    means = np.diff(so_far) / np.diff(edges)
    return list(zip((edges[1:] - edges[1] / 2).tolist(), means.tolist(), strict=True))


def _waits(seconds: Sequence[float]) -> Figures:
    """Percentiles by nearest rank, so each is a wait that some job had."""
    ranked = sorted(seconds)
    shares = {"p50Seconds": 50, "p95Seconds": 95, "maxSeconds": 100}
    return {"jobs": len(ranked)} | {
        name: round(ranked[math.ceil(share * len(ranked) / 100) - 1], 3) if ranked else None
        for name, share in shares.items()
    }
