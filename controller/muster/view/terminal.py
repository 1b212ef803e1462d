"""The cluster map as text. Colour only repeats what the characters say."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from muster.api import keys
from muster.model.levels import level_name
from muster.model.text import printable
from muster.view.columns import GAP, fit
from muster.view.text import counted, wrap
from muster.view.usage import ClusterMap, Domain, GangUse, NodeUse, Use
from muster.view.wording import shortage

_MOST_ROWS = 48
_MOST_LISTED = 10
_LEAST_WIDTH = 30
_GLYPHS = {
    "#": ("in use", 34),
    "o": ("partly in use", 36),
    "+": ("booked", 35),
    "H": ("held", 33),
    "!": ("stranded", 31),
    ".": ("free", 32),
    "x": ("cordoned or not ready", 90),
}
_OF_USE = dict(zip(Use, "##++H!.x", strict=True))
_RUN = re.compile(r"(\S)\1*")


@dataclass(frozen=True, slots=True)
class _Row:
    name: str
    domain: Domain
    glyphs: str = ""
    remark: str = ""


def draw(cluster: ClusterMap, width: int, *, depth: int | None = None, colour: bool = False) -> str:
    """No line is wider than `width`, or than 30. `depth` counts the levels to list; nodes are the last."""
    width = max(width, _LEAST_WIDTH)
    if not cluster.root.nodes:
        return "There are no nodes."
    depth = depth or _depth_that_fits(cluster)
    parts = [
        wrap(_summary(cluster), width),
        _tree(cluster, depth, width, colour),
        _gangs(cluster, "HELD FOR", cluster.holds, width),
        _gangs(cluster, "GANG", cluster.gangs, width),
        _stranded(cluster.stranded, width),
    ]
    return "\n\n".join("\n".join(line.rstrip() for line in lines) for lines in parts if lines)


def _depth_that_fits(cluster: ClusterMap) -> int:
    """The widest level is always listed. Without levels, many nodes share one row."""
    levels = len(cluster.levels)
    rows = [sum(1 for _ in cluster.root.walk(depth)) for depth in range(levels + 1)]
    rows.append(rows[-1] + len(cluster.root.nodes))
    return max(min(levels, 1), *(depth for depth, count in enumerate(rows) if count <= _MOST_ROWS))


def _summary(cluster: ClusterMap) -> str:
    root, gpus = cluster.root, cluster.root.gpus
    text = f"{counted(len(root.nodes), 'node')}, {root.idle_nodes:,} wholly free."
    if gpus:
        others = (Use.FREE, Use.HELD, Use.STRANDED, Use.UNUSABLE)
        rest = "".join(f", {gpus[use]:,} {use}" for use in others if gpus[use] or use is Use.FREE)
        used = f"{root.gpus_taken:,} in use ({root.gpus_taken / gpus.total():.0%})"
        text += f" {counted(gpus.total(), 'GPU')}: {used}{rest}."
    return f"{text} CPU {root.share('cpu'):.0%}, memory {root.share('memory'):.0%}."


def _rows(cluster: ClusterMap, depth: int) -> Iterator[_Row]:
    by_node = depth > len(cluster.levels)
    for domain in list(cluster.root.walk(depth)) or [cluster.root]:
        indent, is_last = "  " * len(domain.path), len(domain.path) == min(depth, len(cluster.levels))
        glyphs = "".join(map(_glyph, domain.nodes)) if is_last and not by_node else ""
        if domain.path or not by_node:
            yield _Row(indent[2:] + (domain.path or ("all",))[-1], domain, glyphs)
        for node_use in domain.nodes if is_last and by_node else ():
            names = "".join(cluster.names[key] for key in node_use.gangs[:1])
            if len(node_use.gangs) > 1:
                names += f" +{len(node_use.gangs) - 1}"
            state = node_use.state if not node_use.node.usable else "held" if node_use.is_held else ""
            remark = f"({state}) {names}" if state else names
            glyphs = "".join(_OF_USE[use] * node_use.parts[use] for use in Use) if node_use.gpus else ""
            yield _Row(indent + node_use.node.name, Domain((), [node_use]), glyphs, remark)


def _glyph(use: NodeUse) -> str:
    if not use.node.usable:
        return "x"
    if use.is_held or use.short_of:
        return "H" if use.is_held else "!"
    if use.is_idle:
        return "."
    return "o" if use.parts[Use.FREE] else "+" if use.parts[Use.BOOKED] else "#"


def _tree(cluster: ClusterMap, depth: int, width: int, colour: bool) -> list[str]:
    rows, by_node = list(_rows(cluster, depth)), depth > len(cluster.levels)
    longest = max(len(row.glyphs) for row in rows)
    levels = [level_name(key).upper() for key in (*cluster.levels, keys.HOSTNAME)[:depth]] or ["CLUSTER"]
    title = "/".join(levels) if len("/".join(levels)) <= width // 4 else levels[-1]
    headers = [
        printable(title),
        ">NODES",
        ">IDLE",
        ">GPUS USED",
        ">HELD",
        ">STRANDED",
        ">CPU",
        ">MEM",
        "JOBS",
    ]
    cells = [[row.name, *_numbers(row.domain), row.remark] for row in rows]
    kept = [i for i in range(len(headers)) if any(line[i] not in ("", "-") for line in cells) or i == 0]
    kept = [i for i in kept if not (by_node and i in (1, 2))]
    spare = [">MEM", ">CPU", ">NODES", ">HELD", ">STRANDED", ">IDLE", "JOBS"]
    if not cluster.root.gpus:
        spare.remove(">CPU")
    room = min(longest, max(width // 3, 8))
    head, *lines = fit(
        [headers[i] for i in kept],
        [[line[i] for i in kept] for line in cells],
        width - room - len(GAP),
        spare,
    )
    if not longest:
        return [head, *lines]
    scale = math.ceil(longest / (width - cell_len(head) - len(GAP)))
    strips = [_scaled(row.glyphs, scale) for row in rows]
    drawn = [line + GAP + _painted(strip, colour) for line, strip in zip(lines, strips, strict=True)]
    unit = counted(scale, "GPU" if by_node else "node")
    seen = {glyph for strip in strips for glyph in strip}
    legend = ", ".join(f"{glyph} {_GLYPHS[glyph][0]}".replace(" ", "_") for glyph in _GLYPHS if glyph in seen)
    scaling = f"One character is about {unit}" if scale > 1 else f"One character is {unit}"
    notes = [line.replace("_", " ") for line in wrap(f"{scaling}: {legend}", width)]  # no entry is split
    if not by_node:
        example = "/".join(max(rows, key=lambda row: len(row.glyphs)).domain.path)
        closer = f"a domain, as in `muster map {example}`, or " if example else ""
        notes += wrap(printable(f"To look closer, add {closer}--level node."), width)
    return [f"{head}{GAP}MAP", *drawn, "", *notes]


def _numbers(domain: Domain) -> list[str]:
    gpus = domain.gpus
    return [
        f"{len(domain.nodes):,}",
        f"{domain.idle_nodes:,}",
        f"{domain.gpus_taken:,}/{gpus.total():,}" if gpus else "-",
        *(f"{gpus[use]:,}" if gpus[use] else "-" for use in (Use.HELD, Use.STRANDED)),
        *(f"{domain.share(name):.0%}" for name in ("cpu", "memory")),
    ]


def _scaled(glyphs: str, scale: int) -> str:
    """Sorted and shortened. A rare state keeps one character as long as there is room."""
    if scale == 1 or not glyphs:
        return glyphs
    counts, length = Counter(glyphs), math.ceil(len(glyphs) / scale)
    shares = dict.fromkeys([glyph for glyph, _ in counts.most_common(length)], 1)
    while sum(shares.values()) < length:
        shares[max(shares, key=lambda glyph: counts[glyph] - shares[glyph] * scale)] += 1
    return "".join(glyph * shares.get(glyph, 0) for glyph in _GLYPHS)


def _painted(glyphs: str, colour: bool) -> str:
    return _RUN.sub(lambda run: f"\x1b[{_GLYPHS[run[1]][1]}m{run[0]}\x1b[0m", glyphs) if colour else glyphs


def _gangs(cluster: ClusterMap, title: str, gangs: Sequence[GangUse], width: int) -> list[str]:
    rows = [
        [
            gang.name,
            gang.remark if gang.state == Use.HELD else gang.state,
            *(f"{count:,}" for count in (gang.pods, gang.gpus, len(gang.nodes))),
            cluster.span(gang.nodes),
        ]
        for gang in gangs[:_MOST_LISTED]
    ]
    headers = (title, "STATE", ">PODS", ">GPUS", ">NODES", "WHERE")
    lines = fit(headers, rows, width, (">PODS", "STATE", ">NODES", "WHERE")) if rows else []
    return lines + _rest(len(gangs), width)


def _stranded(nodes: Sequence[NodeUse], width: int) -> list[str]:
    rows = [
        [node_use.node.name, str(node_use.parts[Use.STRANDED]), shortage(node_use)]
        for node_use in nodes[:_MOST_LISTED]
    ]
    return (fit(("STRANDED ON", ">GPUS", "WHY"), rows, width, ()) if rows else []) + _rest(len(nodes), width)


def _rest(count: int, width: int) -> list[str]:
    return wrap(f"and {count - _MOST_LISTED:,} more (see -o json)", width) if count > _MOST_LISTED else []
