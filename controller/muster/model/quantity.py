"""Kubernetes quantities as integers."""

import math
import re
from fractions import Fraction
from functools import lru_cache

_GRAMMAR = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?[0-9]{1,3}))?"
)
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)}
_LARGEST = Fraction(2**63 - 1)


def parse_quantity(text: str) -> Fraction:
    """Its exact value, capped as Kubernetes does. It may be negative."""
    match = _GRAMMAR.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text[:60]!r} is not a quantity (examples: 2, 500m, 1.5Gi, 1e3)")
    number, suffix, exponent = match.groups()
    value = Fraction(number) * Fraction(10) ** int(exponent or 0)
    if suffix:
        value *= _BINARY.get(suffix) or _DECIMAL[suffix]
    return max(min(value, _LARGEST), -_LARGEST)


@lru_cache(maxsize=8192)
def parse_amount(resource: str, text: str) -> int:
    """Thousandths of `cpu` or whole units of anything else, rounded up."""
    if (value := parse_quantity(text)) < 0:
        raise ValueError(f"{text!r} is negative")
    return math.ceil(value * 1000 if resource == "cpu" else value)


def format_amount(resource: str, amount: int) -> str:
    """The amount as a person would write it. `parse_amount` reads it back exactly."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and (resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")):
        for suffix, unit in reversed(_BINARY.items()):
            if amount % unit == 0:
                return f"{amount // unit}{suffix}"
    return str(amount)
