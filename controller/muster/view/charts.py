"""Line and bar charts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from xml.etree.ElementTree import Element

from muster.view.markup import number, tag
from muster.view.page import Section

Point = tuple[float, float]

_WIDTH, _HEIGHT = 560, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 22, 22, 42
_COLOURS = 6
_MOST_POINTS = 1200


def line_chart(title: str, series: Mapping[str, Sequence[Point]], x_label: str, y_label: str) -> Section:
    """One line of (x, y) points for each name. A long line is thinned, and keeps its peaks."""
    lines = {
        name: _thinned([point for point in points if all(map(math.isfinite, point))])
        for name, points in series.items()
    }
    everything = [point for points in lines.values() for point in points]
    if not everything:
        return _chart(title, tag("p", "No data", class_="note"), ())
    xs, ys = _ticks([x for x, _ in everything]), _ticks([0, *(y for _, y in everything)])

    def across(x: float) -> float:
        return _LEFT + (x - xs[0]) / (xs[-1] - xs[0]) * (_WIDTH - _LEFT - _RIGHT)

    def down(y: float) -> float:
        return _HEIGHT - _BOTTOM - (y - ys[0]) / (ys[-1] - ys[0]) * (_HEIGHT - _TOP - _BOTTOM)

    parts = [
        *(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=down(y), y2=down(y)) for y in ys),
        *(tag("text", _tick(y), x=_LEFT - 8, y=down(y) + 4, text_anchor="end") for y in ys),
        *(tag("text", _tick(x), x=across(x), y=_HEIGHT - _BOTTOM + 17, text_anchor="middle") for x in xs),
        tag("text", x_label, x=(_WIDTH + _LEFT - _RIGHT) / 2, y=_HEIGHT - 4, text_anchor="middle"),
        tag("text", y_label, x=0, y=11),
    ]
    for i, (name, points) in enumerate(lines.items()):
        # A lone point is drawn twice, which its round caps make a dot.
        path = " ".join(f"{across(x):.1f},{down(y):.1f}" for x, y in points * (1 + (len(points) == 1)))
        parts.append(tag("polyline", tag("title", name), points=path, class_=_colour(i)))
    drawing = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return _chart(title, drawing, lines)


def bar_chart(
    title: str, categories: Sequence[str], series: Mapping[str, Sequence[float]], unit: str = ""
) -> Section:
    """For each category, one bar from each series, with its value. NaN stands for no value."""
    most = max((value for values in series.values() for value in values if math.isfinite(value)), default=0)
    rows = []
    for category, *values in zip(categories, *series.values(), strict=True):
        bars = (
            _bar(i, name, value, most) for i, (name, value) in enumerate(zip(series, values, strict=True))
        )
        rows += [tag("span", category), tag("div", *bars)]
    drawing = tag("div", *rows, class_="bars") if rows else tag("p", "No data", class_="note")
    return _chart(f"{title} ({unit})" if unit else title, drawing, series if len(series) > 1 else ())


def _bar(index: int, name: str, value: float, most: float) -> Element:
    known = math.isfinite(value)
    share = max(value, 0) / most if known and most > 0 else 0
    bar = tag("i", class_=_colour(index), style=f"--share:{share:.4f}")
    return tag("div", bar, number(value) if known else "-", title=name)


def _chart(title: str, drawing: Element, names: Iterable[str]) -> Section:
    keys = [tag("li", tag("i", class_=_colour(i)), name) for i, name in enumerate(names)]
    legend = tag("ul", *keys, class_="legend") if keys else None
    return tag("section", tag("h2", title), legend, drawing, class_="chart")


def _colour(index: int) -> str:
    return f"series-{index % _COLOURS}"


def _ticks(values: Sequence[float]) -> list[float]:
    """Two or more round numbers that enclose the values."""
    low, high = min(values), max(values)
    rough = (high - low or abs(high) or 1) / 6
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [i * step for i in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _tick(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:,g}"


def _thinned(points: list[Point]) -> list[Point]:
    if len(points) <= _MOST_POINTS:
        return points
    size, kept = math.ceil(2 * len(points) / _MOST_POINTS), {0, len(points) - 1}
    for start in range(0, len(points), size):
        run = range(start, min(start + size, len(points)))
        kept |= {min(run, key=lambda i: points[i][1]), max(run, key=lambda i: points[i][1])}
    return [points[i] for i in sorted(kept)]
