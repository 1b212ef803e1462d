"""Users' text made safe to show."""

import re


def printable(text: object) -> str:
    """The text on one line, with control, format and unassigned characters written as escapes."""
    line = re.sub(r"[\t\n\r]+", " ", str(text))
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
