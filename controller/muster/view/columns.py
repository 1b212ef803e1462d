"""A table that fits the terminal's width."""

from collections.abc import Sequence

from rich.cells import cell_len

from muster.model.text import printable
from muster.view.text import clip, pad

GAP = "  "
_LEAST_TEXT = 12


def fit(headers: Sequence[str], rows: Sequence[Sequence[str]], width: int, spare: Sequence[str]) -> list[str]:
    """Lines of equal length. A header that starts with `>` aligns right.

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
    shown = [
        [pad(clip(cell, size), size, right=header.startswith(">")) for cell in columns[header]]
        for header, size in ((header, min(size, longest)) for header, size in widths.items())
    ]
    return [GAP.join(line) for line in zip(*shown, strict=True)]
