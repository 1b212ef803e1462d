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
from muster.view.scene import levels_of, maps_of_plan
from muster.view.text import counted, some
from muster.view.usage import ClusterMap, Use
from muster.view.wording import shortage

_MOST_BARS = 12
_MOST_ROWS = 200


def map_page(cluster: ClusterMap, domain: str, now: float) -> str:
    stranded = [
        (use.node.name, "/".join(use.path), use.parts[Use.STRANDED], shortage(use))
        for use in cluster.stranded
    ]
    title = "Stranded GPUs"
    if len(stranded) > _MOST_ROWS:
        title += f", the first {_MOST_ROWS} of {counted(len(stranded), 'node')}"
    headers = ("Node", "Domain", "GPUs", "Why")
    return page(
        f"Muster map of {domain}" if domain else "Muster map",
        figures(_headlines(cluster)),
        floor_plan(cluster),
        *_charts({"now": cluster}),
        table(title, headers, stranded[:_MOST_ROWS]) if stranded else None,
        subtitle=f"Drawn at {timestamp(now)}",
    )


def plan_page(report: Report) -> str:
    manifests, answers = report.run.manifests, report.answers
    before, after = maps_of_plan(report, levels_of(manifests))
    rows: list[tuple[Cell, ...]] = [
        (
            name_of(answer.gang.key),
            answer.gang.workload_class.value,
            answer.plan.verdict.value + (", optimal" if answer.plan.optimal else ""),
            answer.size(*answer.full_counts),
            some(list(dict.fromkeys(name for names in answer.flavors.values() for name in names)), 4) or "-",
            some(list(dict.fromkeys(node for nodes in answer.plan.nodes.values() for node in nodes)), 8)
            or "-",
            answer.plan.reason,
        )
        for answer in answers
    ]
    orders = [
        (shape, count, wanted.policy)
        for wanted in report.wanted
        for shape, count in wanted.choice.purchase.nodes.items()
    ]
    starts = [
        (name_of(answer.gang.key), answer.expected_start or "-", answer.latest_start or "-")
        for answer in answers
        if answer.expected_start or answer.latest_start
    ]
    placed = f"{sum(answer.plan.placed for answer in answers):,} of {len(answers):,}"
    headers = ("Workload", "Class", "Verdict", "Pods", "Flavors", "Nodes", "Reason")
    return page(
        "Muster plan",
        figures({"Workloads placed": placed, **_headlines(after)}),
        *(note(f"Warning: {warning}") for warning in report.warnings),
        table("Workloads", headers, rows) if rows else None,
        table("Starts", ("Workload", "Expected start", "Latest start"), starts) if starts else None,
        table("Nodes that would be asked for", ("Shape", "Nodes", "Policy"), orders) if orders else None,
        floor_plan(after, "The cluster after this plan"),
        *_charts({"before": before, "after": after}),
        subtitle=f"Planned at {timestamp(manifests.now)}. Nothing was changed.",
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
    more = f", the first {_MOST_BARS}" if len(last.root.children) > _MOST_BARS else ""
    charts = [
        bar_chart(
            f"Requested, by {names[0]}{more}" if names else "Requested",
            ["/".join(domain.path) or "cluster" for domain in widest],
            {name: [round(share, 0) for share in values] for name, values in shares.items()},
            "%",
        ),
        bar_chart(
            "Whole GPU nodes free" if has_gpus else "Whole nodes free",
            ["in all", *(f"in one {name}" for name in names)],
            {when: _largest(cluster) for when, cluster in maps.items()},
        ),
    ]
    free = {
        when: Counter(
            min(n.parts[Use.FREE], _MOST_BARS) for n in cluster.root.nodes if n.gpus and n.node.usable
        )
        for when, cluster in maps.items()
    }
    if sizes := sorted({size for counted_sizes in free.values() for size in counted_sizes}):
        labels = [f"{size} or more free" if size == _MOST_BARS else f"{size} free" for size in sizes]
        counts = {when: [counted_sizes[size] for size in sizes] for when, counted_sizes in free.items()}
        charts.append(bar_chart("Nodes, by their free GPUs", labels, counts))
    return charts


def _largest(cluster: ClusterMap) -> list[int]:
    """The most whole free nodes in one domain of each level. With GPUs, only their nodes count."""
    has_gpus = bool(cluster.root.gpus)
    idle = [use.path for use in cluster.root.nodes if use.is_idle and bool(use.gpus) == has_gpus]
    depths = range(len(cluster.levels) + 1)
    return [max(Counter(path[:depth] for path in idle).values(), default=0) for depth in depths]
