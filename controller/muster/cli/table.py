"""Columns of text, laid out as kubectl lays them out."""

import io
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from muster.model.text import printable

_GAP = 3


def render(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """One line of headers and one line per row, without a final newline. No cell is cut or read as markup."""
    table = Table.grid(padding=(0, _GAP, 0, 0))
    for row in (headers, *rows):
        table.add_row(*(Text(printable(" ".join(str(cell).split()))) for cell in row))
    Console(file=(output := io.StringIO()), width=sys.maxsize, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
