"""The values that a device selector works on, and Kubernetes' functions for quantities and versions.

The CEL library has no custom types, so each of these is bytes whose first letter tells which it is.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any

from muster.model.quantity import parse_quantity

Value = str | int | bytes
TRUE, FALSE = b"true", b"false"
"""Python would take its own for 1 and 0."""

_NUMBER, _WORDS = "(0|[1-9][0-9]{0,19})", r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_WORDS}))?(?:\+{_WORDS})?")
_LOOSE_SEMVER = re.compile(r"v?([0-9]{1,20})(?:\.([0-9]{1,20})(?:\.([0-9]{1,20})([-+].*)?)?)?")


@lru_cache(maxsize=1024)
def quantity(text: str) -> bytes:
    return _of_amount(parse_quantity(text))


@lru_cache(maxsize=1024)
def semver(text: str, normalize: bool = False) -> bytes:
    """Without its build metadata, which no comparison looks at."""
    if normalize and (loose := _LOOSE_SEMVER.fullmatch(text)):
        text = ".".join(str(int(part or 0)) for part in loose.groups()[:3]) + (loose[4] or "")
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{text[:60]!r} is not a semantic version (example: 1.2.3)")
    return b"v" + text.partition("+")[0].encode()


def _of_amount(amount: Fraction) -> bytes:
    return b"q" + str(amount).encode()


def _amount(value: bytes | int) -> Fraction:
    if isinstance(value, int):
        return Fraction(value)
    if not value.startswith(b"q"):
        raise ValueError("expected a quantity")
    numerator, _, denominator = value[1:].partition(b"/")  # a selector can write one, so no exponent is read
    return Fraction(int(numerator), int(denominator or 1))


def _version(value: bytes) -> tuple[Any, ...]:
    """Its three numbers, and then what puts a pre-release before its release."""
    if not (value.startswith(b"v") and (parts := _SEMVER.fullmatch(value[1:].decode()))):
        raise ValueError("expected a version")
    words = parts[4].split(".") if parts[4] else []
    ranks = [(0, int(word), "") if word.isdigit() else (1, 0, word) for word in words]
    return int(parts[1]), int(parts[2]), int(parts[3]), not words, ranks


def _compare(one: bytes, other: bytes) -> int:
    read: Callable[[bytes], Any] = _version if one.startswith(b"v") else _amount
    return int(read(one) > read(other)) - int(read(one) < read(other))


def _as_integer(value: bytes) -> int:
    if _amount(value).denominator != 1:
        raise ValueError("the quantity is not a whole number")
    return int(_amount(value))


def _parses(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def test(*arguments: object) -> bool:
        try:
            return bool(parse(*arguments))
        except ValueError:
            return False

    return test


FUNCTIONS: dict[str, tuple[Callable[..., object], list[str]]] = {
    "quantity": (quantity, ["STRING BYTES"]),
    "isQuantity": (_parses(quantity), ["STRING BOOL"]),
    "sign": (lambda value: _compare(value, quantity("0")), ["BYTES INT"]),
    "semver": (semver, ["STRING BYTES", "STRING BOOL BYTES"]),
    "isSemver": (_parses(semver), ["STRING BOOL", "STRING BOOL BOOL"]),
    ".compareTo": (_compare, ["BYTES BYTES INT"]),
    ".isGreaterThan": (lambda one, other: _compare(one, other) > 0, ["BYTES BYTES BOOL"]),
    ".isLessThan": (lambda one, other: _compare(one, other) < 0, ["BYTES BYTES BOOL"]),
    ".isInteger": (lambda value: _amount(value).denominator == 1, ["BYTES BOOL"]),
    ".asInteger": (_as_integer, ["BYTES INT"]),
    ".asApproximateFloat": (lambda value: float(_amount(value)), ["BYTES DOUBLE"]),
    ".add": (lambda a, b: _of_amount(_amount(a) + _amount(b)), ["BYTES BYTES BYTES", "BYTES INT BYTES"]),
    ".sub": (lambda a, b: _of_amount(_amount(a) - _amount(b)), ["BYTES BYTES BYTES", "BYTES INT BYTES"]),
    ".major": (lambda value: _version(value)[0], ["BYTES INT"]),
    ".minor": (lambda value: _version(value)[1], ["BYTES INT"]),
    ".patch": (lambda value: _version(value)[2], ["BYTES INT"]),
}
"""By name, with a dot for a method: each with its signatures, whose last type is the result's."""
