"""The cluster map of a page: domains as nested boxes, and each node as a cell that is filled by its use."""

import math
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from muster.model.levels import level_name
from muster.view.markup import tag
from muster.view.page import Section, table
from muster.view.text import clip, counted, some
from muster.view.usage import ClusterMap, Domain, GangUse, Key, NodeUse, Use
from muster.view.wording import MEANINGS, amounts, shortage

_MOST_NAMED_NODES = 96
_MOST_LARGE_CELLS = 1200
_MOST_GANGS = 200
_MOST_TICKS = 16
_LONGEST_NAME = 15
_LEAST_SQUARED, _MOST_SQUARED = 4, 144
"""A domain of so many nodes is drawn as a square, and any other in rows."""


def floor_plan(cluster: ClusterMap, title: str = "Cluster map") -> Section:
    """With its legend, a search box, and tables of holds and gangs whose names light up their nodes."""
    nodes = cluster.root.nodes
    if not nodes:
        return tag("section", tag("h2", title), tag("p", "The cluster has no nodes.", class_="note"))
    listed = [*cluster.holds, *cluster.gangs[:_MOST_GANGS]]
    numbers = {gang.key: i for i, gang in enumerate(listed)}
    size = (
        "named"
        if len(nodes) <= _MOST_NAMED_NODES
        else "large"
        if len(nodes) <= _MOST_LARGE_CELLS
        else "small"
    )
    cells = {
        node_use.node.name: _cell(cluster, node_use, numbers, named=size == "named") for node_use in nodes
    }
    search = tag("input", type="search", placeholder="Find a node, domain or job", aria_label="Find")
    gangs_title = "Gangs"
    if len(cluster.gangs) > _MOST_GANGS:
        gangs_title += f", the largest {_MOST_GANGS} of {len(cluster.gangs):,}"
    return tag(
        "section",
        tag("div", tag("h2", title), tag("output"), search, class_="bar"),
        _legend(nodes),
        tag("div", _inside(cluster, cluster.root, cells), class_=f"floor {size}"),
        _gangs(cluster, "Holds", cluster.holds, numbers),
        _gangs(cluster, gangs_title, cluster.gangs[:_MOST_GANGS], numbers),
        class_="map",
    )


def _legend(nodes: Sequence[NodeUse]) -> Element:
    seen = {use for node_use in nodes for use in node_use.parts}
    seen |= {Use.HELD for node_use in nodes if node_use.is_held} | {
        Use.UNUSABLE for n in nodes if not n.node.usable
    }
    keys = [
        tag("li", tag("i", style=f"background:var(--{use})"), MEANINGS[use]) for use in Use if use in seen
    ]
    if any(not node_use.gpus for node_use in nodes):
        keys.append(tag("li", tag("i", class_="cpu"), "no GPUs: filled by CPU"))
    return tag("ul", *keys, class_="legend")


def _inside(cluster: ClusterMap, domain: Domain, cells: Mapping[str, Element]) -> Element:
    if not domain.children:
        count = len(domain.nodes)
        is_square = domain.path and _LEAST_SQUARED <= count <= _MOST_SQUARED
        style = f"--columns:{math.ceil(math.sqrt(count))}" if is_square else None
        return tag(
            "div", *(cells[node_use.node.name] for node_use in domain.nodes), class_="nodes", style=style
        )
    boxes = []
    for child in domain.children:
        level, total = level_name(cluster.levels[len(domain.path)]), child.gpus.total()
        use = f"{child.gpus_taken:,}/{total:,} GPUs" if total else f"{child.share('cpu'):.0%} CPU"
        name = tag("h3", tag("small", level), tag("b", child.path[-1]), tag("span", use))
        name.set("title", " ".join(name.itertext()))
        kind = "domain" if child.children else "domain leaf"
        boxes.append(tag("div", name, _inside(cluster, child, cells), class_=kind))
    return tag("div", *boxes, class_="domains")


def _cell(cluster: ClusterMap, use: NodeUse, numbers: Mapping[Key, int], *, named: bool) -> Element:
    stops, reached, total = [], 0, use.parts.total()
    for part in filter(use.parts.__contains__, Use):
        reached += use.parts[part]
        stops.append(f"var(--{part}) 0 {100 * reached / total:.3g}%")
    style = f"--fill:{','.join(stops) or 'var(--unusable) 0 100%'}"
    if named and 1 < use.gpus <= _MOST_TICKS:
        style += f";--gpus:{use.gpus}"
    marks = {"node": True, "cpu": not use.gpus, "held": use.is_held, "unusable": not use.node.usable}
    return tag(
        "div",
        *((tag("span", clip(use.node.name, _LONGEST_NAME)), tag("i")) if named else ()),
        class_=" ".join(name for name, holds in marks.items() if holds),
        style=style,
        role="img",
        tabindex=0 if named else None,
        aria_label=_described(cluster, use),
        data_gangs=" ".join(str(numbers[key]) for key in use.gangs if key in numbers) or None,
    )


def _described(cluster: ClusterMap, use: NodeUse) -> str:
    parts = ", ".join(f"{use.parts[part]} {part}" for part in Use if use.parts[part])
    lines = [
        use.node.name + ("" if use.node.usable else f" ({use.state})"),
        "/".join(use.path),
        f"{counted(use.gpus, 'GPU')}: {parts}" if use.gpus else "",
        amounts(use),
        f"Stranded: {shortage(use)}" if use.short_of else "",
        some([cluster.names[key] for key in use.gangs], 16),
    ]
    return "\n".join(line.replace("\n", " ") for line in lines if line)


def _gangs(
    cluster: ClusterMap, title: str, gangs: Sequence[GangUse], numbers: Mapping[Key, int]
) -> Section | None:
    rows = [
        (
            tag("button", gang.name, data_gang=numbers[gang.key], aria_pressed="false"),
            gang.remark if gang.state == Use.HELD else gang.state,
            gang.pods,
            gang.gpus,
            len(gang.nodes),
            cluster.span(gang.nodes),
        )
        for gang in gangs
    ]
    return table(title, ("Job", "State", "Pods", "GPUs", "Nodes", "Where"), rows) if rows else None
