"""Columns of text, laid out as kubectl lays them out."""

from collections.abc import Iterable, Sequence

from muster.model.text import printable
from muster.view.columns import lay_out

_GAP = 3


def render(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """One line of headers and one line per row, without a final newline."""
    cells = ([printable(" ".join(str(cell).split())) for cell in row] for row in (headers, *rows))
    return "\n".join(line.rstrip() for line in lay_out(cells, _GAP))
