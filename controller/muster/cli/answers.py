"""The answers of `plan` and `defrag` as JSON and as a table."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from muster.cache.checks import timestamp
from muster.cli.table import render
from muster.model.text import printable
from muster.offline.report import Answer, Report, Wanted
from muster.scheduling.admitted import name_of

_MOST_NODES_SHOWN = 8


def show(report: Report, output: str, more_json: dict[str, Any], more_text: Sequence[str]) -> int:
    """Print the report with what a command adds to it, and give the exit code."""
    for warning in report.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    if output == "json":
        found = {
            "solveSeconds": round(report.seconds, 6),
            "workloads": [_as_json(answer) for answer in report.answers],
            "provisioning": [_wanted_as_json(wanted) for wanted in report.wanted],
        }
        print(json.dumps(found | more_json, indent=2))
    elif parts := [*(_as_text(report) if report.answers else ()), *more_text]:
        print("\n\n".join(filter(None, parts)))
    return 0 if all(answer.plan.placed for answer in report.answers) else 1


def _as_json(answer: Answer) -> dict[str, Any]:
    gang, plan, hold, gap = answer.gang, answer.plan, answer.hold, answer.plan.gap
    starts_by = timestamp(hold.starts_by) if hold and hold.starts_by else None
    return {
        "kind": answer.kind,
        "namespace": gang.namespace,
        "name": gang.name,
        "class": gang.workload_class.value,
        "verdict": plan.verdict.value,
        "optimal": plan.optimal,
        "gap": gap and {"level": gap.level, "used": gap.used, "atLeast": gap.at_least},
        "pinned": plan.placed and plan.pinnable,
        "podSets": [
            {
                "name": pod_set.name,
                "flavors": answer.flavors.get(pod_set.name, ()),
                "count": answer.count(pod_set.name),
                "fullCount": answer.full_counts[pod_set.name],
                "nodes": plan.nodes.get(pod_set.name, ()),
                "waves": plan.waves.get(pod_set.name, ()),
            }
            for pod_set in gang.pod_sets
        ],
        "victims": list(map(name_of, answer.victims)),
        "moves": [
            {"workload": name_of(m.workload), "from": m.sources, "to": m.targets} for m in answer.moves
        ],
        "hold": {"nodes": sorted(hold.nodes), "startsBy": starts_by} if hold else None,
        "expectedStart": answer.expected_start,
        "latestStart": answer.latest_start,
        "cheapest": answer.is_cheapest,
        "reason": plan.reason,
    }


def _wanted_as_json(wanted: Wanted) -> dict[str, Any]:
    new, coming = wanted.choice.purchase.nodes, wanted.choice.coming
    return {
        "policy": wanted.policy,
        "method": wanted.settings.method.value,
        "optimal": wanted.choice.purchase.optimal,
        "nodes": [
            {"shape": s.name, "count": count, "onTheirWay": coming[s.name], "cost": round(count * s.cost, 6)}
            for s in wanted.settings.shapes
            if (count := new.get(s.name, 0)) or coming[s.name]
        ],
        "workloads": sorted(map(name_of, wanted.workloads)),
    }


def _as_text(report: Report) -> list[str]:
    answers, rows, reasons = report.answers, [], []
    for answer in answers:
        gang, plan = answer.gang, answer.plan
        lead = [
            name_of(gang.key),
            gang.workload_class.value,
            plan.verdict.value,
            "yes" if plan.optimal else "-",
        ]
        for pod_set in gang.pod_sets:
            name, nodes = pod_set.name, _nodes(plan.nodes.get(pod_set.name, ()))
            rows.append(
                [*lead, name, answer.size(name), ", ".join(answer.flavors.get(name, ())) or "-", nodes]
            )
            lead = [""] * len(lead)
        if not gang.pod_sets:
            rows.append([*lead, "-", "-", "-", "-"])
        if plan.reason:
            reasons.append(printable(f"{name_of(gang.key)}: {plan.reason}"))
    moves = [
        [name_of(move.workload), _nodes(move.sources), _nodes(move.targets), name_of(answer.gang.key)]
        for answer in answers
        for move in answer.moves
    ]
    starts = [
        [name_of(answer.gang.key), answer.expected_start or "-", answer.latest_start or "-"]
        for answer in answers
        if answer.expected_start or answer.latest_start
    ]
    orders = [
        [n["shape"], str(n["count"]), str(n["onTheirWay"]), f"{n['cost']:.12g}", w["policy"], w["method"]]
        for w in map(_wanted_as_json, report.wanted)
        for n in w["nodes"]
    ]
    headers = ["WORKLOAD", "CLASS", "VERDICT", "OPTIMAL", "PODSET", "PODS", "FLAVORS", "NODES"]
    if not any(flavors for answer in answers for flavors in answer.flavors.values()):
        for row in (headers, *rows):
            del row[-2]
    return [
        render(headers, rows),
        "\n".join(reasons),
        render(("WAITING", "EXPECTED START", "LATEST START"), starts) if starts else "",
        render(("MOVE", "FROM", "TO", "FOR"), moves) if moves else "",
        render(("SHAPE", "NEW", "COMING", "COST", "POLICY", "METHOD"), orders) if orders else "",
    ]


def _nodes(nodes: Sequence[str]) -> str:
    cells = [f"{node} x{count}" if count > 1 else node for node, count in Counter(nodes).items()]
    if len(cells) > _MOST_NODES_SHOWN:
        cells[_MOST_NODES_SHOWN - 1 :] = [f"and {len(cells) - _MOST_NODES_SHOWN + 1} more (see -o json)"]
    return ", ".join(cells) or "-"
