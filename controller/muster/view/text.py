"""Text measured in terminal columns, and small phrases."""

import re

from rich.cells import cell_len, chop_cells, set_cell_size

_DIGITS = re.compile(r"([0-9]+)")


def pad(text: str, width: int, *, right: bool = False) -> str:
    fill = " " * (width - cell_len(text))
    return fill + text if right else text + fill


def clip(text: str, width: int) -> str:
    """Cut in the middle, because generated names differ at their ends."""
    if cell_len(text) <= width:
        return text
    tail = set_cell_size(text[::-1], (width - 1) // 2)[::-1].lstrip()
    return f"{set_cell_size(text, width - 1 - cell_len(tail)).rstrip()}~{tail}"


def wrap(text: str, width: int, indent: str = "") -> list[str]:
    """Lines of at most `width` columns. All but the first begin with `indent`."""
    lines = [""]
    for word in text.split():
        if lines[-1] and cell_len(lines[-1]) + 1 + cell_len(word) <= width:
            lines[-1] += f" {word}"
            continue
        while word:
            if lines[-1]:
                lines.append(indent)
            part = chop_cells(word, max(width - cell_len(lines[-1]), 2))[0]
            lines[-1], word = lines[-1] + part, word[len(part) :]
    return lines


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key by which rack-2 comes before rack-10."""
    return [(len(part), part) if i % 2 else (0, part) for i, part in enumerate(_DIGITS.split(text))]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: list[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
