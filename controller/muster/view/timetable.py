"""The page of `muster queue`: time across, and a row for each job."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from xml.etree.ElementTree import Element

from muster.cache.checks import timestamp
from muster.model.workload import Workload
from muster.view.markup import tag
from muster.view.page import Section, figures, note, page
from muster.view.queue import Admitted, Listing, Scope, Waiting
from muster.view.text import counted, duration, natural, some
from muster.workload.status import job_of

_HOUR, _DAY = 3600, 86400
_TICKS = {
    _HOUR: 600,
    3 * _HOUR: 1800,
    6 * _HOUR: _HOUR,
    12 * _HOUR: 2 * _HOUR,
    _DAY: 4 * _HOUR,
    3 * _DAY: _DAY // 2,
    7 * _DAY: _DAY,
    30 * _DAY: 5 * _DAY,
    360 * _DAY: 60 * _DAY,
}
"""The spans of time that can be chosen, and how far apart the marks of each are."""
_FIRST_SEEN = 20
"""At first the span is such that as many of the next jobs show."""
_MOST_NODES = 12
_LEGEND = {
    "running": "admitted, until its time limit",
    "running open": "admitted, with no limit",
    "holding": "nodes held",
    "expected": "expected start to expected end",
    "latest": "latest start",
}


def timetable_page(listing: Listing) -> str:
    waiting = sorted(listing.waiting, key=lambda one: (one.expected_start or math.inf, one.place))
    admitted = sorted(listing.admitted, key=lambda one: (one.ends_by or math.inf, one.since))
    held, others = [one for one in waiting if one.held], [one for one in waiting if not one.held]
    needed = _span_for(listing.now, waiting, admitted)
    spans = [span for span in _TICKS if span <= needed]
    chosen = _span_for(listing.now, waiting[:_FIRST_SEEN], admitted[: 0 if waiting else _FIRST_SEEN])
    rows = _Rows(listing, spans, chosen)
    buttons = (
        tag("button", duration(span), data_span=span, aria_pressed=str(span == chosen).lower())
        for span in spans
    )
    search = tag("input", type="search", placeholder="Job, queue, state or node", aria_label="Find a job")
    keys = (tag("li", tag("i", class_=kind), text) for kind, text in _LEGEND.items())
    timetable = tag(
        "section",
        tag("div", tag("h2", "Timetable, in UTC"), *buttons, tag("output"), search, class_="bar"),
        tag("ul", *keys, class_="legend"),
        rows.panel("Admitted", map(rows.admitted, admitted)),
        rows.panel("Waiting, with nodes held", map(rows.waiting, held)),
        rows.panel("Waiting", map(rows.waiting, others)),
        class_="timetable",
        style=f"--span: {chosen}",
    )
    headlines = {
        "Admitted": len(admitted),
        "Waiting": len(waiting),
        "With nodes held": len(held),
        "With an expected start": sum(one.expected_start is not None for one in waiting),
        "With a latest start": sum(one.latest_start is not None for one in waiting),
    }
    when = "As the files have it" if listing.scope is Scope.FILES else f"Drawn at {timestamp(listing.now)}"
    return page(
        f"Muster queue of {listing.namespace}" if listing.namespace else "Muster queue",
        figures(headlines),
        timetable if waiting or admitted else note("No job is admitted, and none waits."),
        note(listing.scope.meaning) if waiting else None,
        subtitle=when,
    )


def _span_for(now: float, waiting: Sequence[Waiting], admitted: Sequence[Admitted]) -> int:
    """The shortest that shows these jobs."""
    times = [time for one in waiting for time in (one.expected_start, one.expected_end, one.latest_start)]
    last = max(filter(None, [now, *times, *(one.ends_by for one in admitted)]))
    return next((span for span in _TICKS if last - now <= span), max(_TICKS))


class _Rows:
    """A bar has its times in seconds from now. The page's style scales them to the span that is chosen."""

    def __init__(self, listing: Listing, spans: Sequence[int], chosen: int) -> None:
        self._listing, self._now, self._spans, self._chosen = listing, listing.now, spans, chosen

    def panel(self, title: str, rows: Iterable[Element]) -> Section | None:
        if not (body := list(rows)):
            return None
        axes = (
            tag("div", *self._ticks(span), class_="track", data_span=span, hidden=self._hidden(span))
            for span in self._spans
        )
        heading = tag("div", tag("h3", tag("b", title), tag("small", f"{len(body):,}")), *axes, class_="axis")
        return tag("div", heading, *body, class_="panel", tabindex=0)

    def admitted(self, one: Admitted) -> Element:
        lines = [f"Admitted at {timestamp(one.since)}"]
        lines += [
            f"Its time limit ends at {timestamp(one.ends_by)}" if one.ends_by else "It has no time limit"
        ]
        lines += [f"On {_nodes(one.nodes)}"] if one.nodes else []
        bar = self._bar("running" if one.ends_by else "running open", one.since, one.ends_by)
        size = counted(len(one.nodes), "node") if one.nodes else ""
        left = self._in(one.ends_by, "at most")
        return self._row(one.workload, ("", size, left), lines, [bar], one.nodes)

    def waiting(self, one: Waiting) -> Element:
        lines = [f"{one.state}, number {one.place:,} in {one.queue}, {counted(one.pods, 'pod')}", one.reason]
        marks = []
        if one.held:
            lines.append(f"Held: {_nodes(one.held)}")
            until = one.expected_start or one.latest_start
            marks.append(self._bar("holding" if until else "holding open", self._now, until))
        if one.expected_start:
            kind = "expected" if one.expected_end else "expected open"
            marks.append(self._bar(kind, one.expected_start, one.expected_end))
            end = f", and to end at {timestamp(one.expected_end)}" if one.expected_end else ""
            lines.append(f"Expected to start at {timestamp(one.expected_start)}{end}")
        if one.latest_start:
            marks.append(self._bar("latest", one.latest_start, one.latest_start))
            lines.append(f"Starts by {timestamp(one.latest_start)} at the latest")
        cells = f"{one.place:,}", one.state.value, self._in(one.expected_start, "in")
        row = self._row(one.workload, cells, lines, marks or [tag("em", one.reason)], one.held)
        if one.held:
            row.append(tag("small", _nodes(one.held)))
        return row

    def _row(
        self,
        workload: Workload,
        cells: tuple[str, str, str],
        lines: Sequence[str],
        marks: Sequence[Element],
        nodes: Sequence[str],
    ) -> Element:
        name = job_of(workload) if self._listing.namespace else f"{workload.namespace}/{job_of(workload)}"
        place, state, when = cells
        return tag(
            "div",
            *(tag("span", place, class_="number"), tag("b", name), tag("span", state), tag("span", when)),
            tag("div", *marks, class_="track"),
            class_="job",
            aria_label="\n".join([name, *lines]),
            data_nodes=" ".join(nodes) if len(nodes) > _MOST_NODES else None,
        )

    def _bar(self, kind: str, start: float, end: float | None) -> Element:
        until = f"; --to: {end - self._now:.0f}" if end else ""
        return tag("i", class_=kind, style=f"--from: {start - self._now:.0f}{until}")

    def _in(self, when: float | None, lead: str) -> str:
        if when is None:
            return ""
        return f"{lead} {duration(when - self._now)}" if when > self._now else "due"

    def _hidden(self, span: int) -> str | None:
        return None if span == self._chosen else ""

    def _ticks(self, span: int) -> Iterator[Element]:
        step = _TICKS[span]
        yield tag("time", "now", class_="now", style="--from: 0")
        for when in range(math.ceil(self._now / step + 0.4) * step, int(self._now + span - step / 4), step):
            text = datetime.fromtimestamp(when, UTC).strftime("%H:%M" if when % _DAY else "%b %d")
            yield tag("time", text, style=f"--from: {when - self._now:.0f}")


def _nodes(nodes: Sequence[str]) -> str:
    return f"{counted(len(nodes), 'node')}: {some(sorted(nodes, key=natural), _MOST_NODES)}"
