"""Text measured in terminal columns, and small phrases."""

import math
import re

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

_CONSOLE = Console(color_system=None)
_DIGITS = re.compile(r"([0-9]+)")


def clip(text: str, width: int) -> str:
    """Cut in the middle, because generated names differ at their ends."""
    if cell_len(text) <= width:
        return text
    tail = set_cell_size(text[::-1], (width - 1) // 2)[::-1].lstrip()
    return f"{set_cell_size(text, width - 1 - cell_len(tail)).rstrip()}~{tail}"


def wrap(text: str, width: int, indent: str = "") -> list[str]:
    """Lines of at most `width` columns. All but the first begin with `indent`."""
    words = Text(" ".join(text.split()))
    first, *rest = (line.plain.rstrip() for line in words.wrap(_CONSOLE, max(width - len(indent), 2)))
    return [first, *(indent + line for line in rest)]


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key by which rack-2 comes before rack-10."""
    return [(len(part), part) if i % 2 else (0, part) for i, part in enumerate(_DIGITS.split(text))]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: list[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def duration(seconds: float) -> str:
    """Such as `45s`, `12m`, `3h20m` or `2d4h`. Rounded up, so that a time to come is never too early."""
    if seconds < 60:
        return f"{max(math.ceil(seconds), 0)}s"
    minutes = math.ceil(seconds / 60)
    if minutes < 24 * 60:
        parts = zip(divmod(minutes, 60), "hm", strict=True)
    else:
        parts = zip(divmod(math.ceil(minutes / 60), 24), "dh", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count)
