"""Tables of text. No cell is read as markup."""

import io
import sys
from collections.abc import Container, Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from muster.model.text import printable
from muster.view.text import clip

GAP = "  "
_LEAST_TEXT = 12


def lay_out(rows: Iterable[Sequence[str]], gap: int, right: Container[int] = ()) -> list[str]:
    """Lines of equal length, with no cell cut. The columns of the numbers in `right` align right."""
    cells = [list(map(Text, row)) for row in rows]
    columns = (Column(justify="right" if number in right else "left") for number in range(len(cells[0])))
    table = Table.grid(*columns, padding=(0, gap, 0, 0))
    for row in cells:
        table.add_row(*row)
    Console(file=(output := io.StringIO()), width=sys.maxsize, color_system=None).print(table)
    return output.getvalue().splitlines()


def fit(headers: Sequence[str], rows: Sequence[Sequence[str]], width: int, spare: Sequence[str]) -> list[str]:
    """A table within the width. A header that starts with `>` aligns right.

    Long text is cut first, down to a point. Then the `spare` columns go, in their order.
    """
    columns = {
        header: [header.lstrip(">"), *(printable(row[i]) for row in rows)] for i, header in enumerate(headers)
    }
    widths = {header: max(map(cell_len, cells)) for header, cells in columns.items()}

    def excess(longest: int) -> int:
        return sum(min(size, longest) + len(GAP) for size in widths.values()) - len(GAP) - width

    for header in spare:
        if excess(max(_LEAST_TEXT, width // 3)) > 0:
            widths.pop(header, None)
    longest = next((limit for limit in range(width, 1, -1) if excess(limit) <= 0), 1)
    shown = ([clip(cell, longest) for cell in columns[header]] for header in widths)
    right = {number for number, header in enumerate(widths) if header.startswith(">")}
    return lay_out(zip(*shown, strict=True), len(GAP), right)
