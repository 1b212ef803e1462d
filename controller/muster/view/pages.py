"""The pages of `muster map` and `muster plan`."""

from collections import Counter
from collections.abc import Mapping

from muster.cache.checks import timestamp
from muster.model.levels import level_name
from muster.offline.report import Report
from muster.scheduling.admitted import name_of
from muster.view.charts import bar_chart
from muster.view.floor import floor_plan
from muster.view.page import Cell, Section, figures, note, page, table
from muster.view.scene import levels_of, map_of_dump
from muster.view.text import counted, some
from muster.view.usage import ClusterMap, Use
from muster.view.wording import shortage

_MOST_BARS = 12
_MOST_ROWS = 200


def map_page(cluster: ClusterMap, domain: str, now: float) -> str:
    stranded = [
        (each.node.name, "/".join(each.path), each.parts[Use.STRANDED], shortage(each))
        for each in cluster.stranded
    ]
    more = f", the first {_MOST_ROWS} of {counted(len(stranded), 'node')}" * (len(stranded) > _MOST_ROWS)
    headers = ("Node", "Domain", "GPUs", "Why")
    return page(
        f"Muster map of {domain}" if domain else "Muster map",
        figures(_headlines(cluster)),
        floor_plan(cluster),
        *_charts({"now": cluster}),
        table(f"Stranded GPUs{more}", headers, stranded[:_MOST_ROWS]) if stranded else None,
        subtitle=f"Drawn at {timestamp(now)}",
    )


def plan_page(report: Report) -> str:
    dump, answers, levels = report.dump, report.answers, levels_of(report.dump)
    before, after = map_of_dump(dump, levels, {}), map_of_dump(dump, levels, report.holds, answers)
    rows: list[tuple[Cell, ...]] = [
        (
            name_of(each.gang.key),
            each.gang.workload_class.value,
            each.plan.verdict.value + ", optimal" * each.plan.optimal,
            sum(len(pod_set.shapes) for pod_set in each.gang.pod_sets),
            some(list(dict.fromkeys(node for nodes in each.plan.nodes.values() for node in nodes)), 8) or "-",
            each.plan.reason,
        )
        for each in answers
    ]
    orders = [
        (shape, count, each.policy)
        for each in report.wanted
        for shape, count in each.survey.purchase.nodes.items()
    ]
    placed = f"{sum(each.plan.placed for each in answers):,} of {len(answers):,}"
    headers = ("Workload", "Class", "Verdict", "Pods", "Nodes", "Reason")
    return page(
        "Muster plan",
        figures({"Workloads placed": placed, **_headlines(after)}),
        *(note(f"Warning: {each}") for each in report.warnings),
        table("Workloads", headers, rows) if rows else None,
        table("Nodes that would be asked for", ("Shape", "Nodes", "Policy"), orders) if orders else None,
        floor_plan(after, "The cluster after this plan"),
        *_charts({"before": before, "after": after}),
        subtitle=f"Planned at {timestamp(dump.now)}. Nothing was changed.",
    )


def _headlines(cluster: ClusterMap) -> dict[str, str | int]:
    root, gpus = cluster.root, cluster.root.gpus
    found: dict[str, str | int] = {"Nodes": len(root.nodes), "Whole nodes free": root.idle_nodes}
    if not gpus:
        return found | {"CPU requested": f"{root.share('cpu'):.0%}", "Memory": f"{root.share('memory'):.0%}"}
    return found | {
        f"In use, of {counted(gpus.total(), 'GPU')}": f"{root.gpus_taken / gpus.total():.0%}",
        "GPUs free": gpus[Use.FREE],
        "GPUs held": gpus[Use.HELD],
        "GPUs stranded": gpus[Use.STRANDED],
    }


def _charts(maps: Mapping[str, ClusterMap]) -> list[Section]:
    """`maps` show the same nodes at different times."""
    last = list(maps.values())[-1]
    if not last.root.nodes:
        return []
    has_gpus, names = bool(last.root.gpus), [level_name(key) for key in last.levels]
    widest = (last.root.children or [last.root])[:_MOST_BARS]
    shares = (
        {"GPUs": [100 * d.gpus_taken / (d.gpus.total() or float("nan")) for d in widest]} if has_gpus else {}
    )
    shares |= {
        "CPU": [100 * d.share("cpu") for d in widest],
        "memory": [100 * d.share("memory") for d in widest],
    }
    more = f", the first {_MOST_BARS}" * (len(last.root.children) > _MOST_BARS)
    charts = [
        bar_chart(
            f"Requested, by {names[0]}{more}" if names else "Requested",
            ["/".join(each.path) or "cluster" for each in widest],
            {name: [round(share, 0) for share in values] for name, values in shares.items()},
            "%",
        ),
        bar_chart(
            f"Whole {'GPU ' * has_gpus}nodes free",
            ["in all", *(f"in one {name}" for name in names)],
            {when: _largest(each) for when, each in maps.items()},
        ),
    ]
    free = {
        when: Counter(min(n.parts[Use.FREE], _MOST_BARS) for n in each.root.nodes if n.gpus and n.node.usable)
        for when, each in maps.items()
    }
    if sizes := sorted({size for each in free.values() for size in each}):
        labels = [f"{size}{' or more' * (size == _MOST_BARS)} free" for size in sizes]
        counts = {when: [each[size] for size in sizes] for when, each in free.items()}
        charts.append(bar_chart("Nodes, by their free GPUs", labels, counts))
    return charts


def _largest(cluster: ClusterMap) -> list[int]:
    """The most whole free nodes in one domain of each level. With GPUs, only their nodes count."""
    has_gpus = bool(cluster.root.gpus)
    idle = [each.path for each in cluster.root.nodes if each.is_idle and bool(each.gpus) == has_gpus]
    depths = range(len(cluster.levels) + 1)
    return [max(Counter(path[:depth] for path in idle).values(), default=0) for depth in depths]
