"""Numbers and times as spreadsheets write them. A ValueError's message follows the cell's text."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime

_LARGEST = 10**15
_A_DATE = "a date and time such as 2025-01-31 09:00:00"
_DAY_NUMBER = re.compile(r"[45]\d{4}([.,]\d+)?")
_PADDING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_TWO_WAYS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"(?:(\d{1,5})-)?(\d{1,7}):([0-5]\d):([0-5]\d)")
_DATE = re.compile(
    r"(\d{1,4})([-./])(\d{1,2})\2(\d{1,4})(?:[T, ]+(\d{1,2})(:\S+?) ?([AP]M)?(?: UTC)?)?", re.I
)


def _grammar(point: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d{{1,3}})?", re.ASCII)


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


class Cells:
    """Reads one file's cells. Those that can be read in only one way settle how the others are meant."""

    def __init__(self, texts: Iterable[str], delimiter: str) -> None:
        distinct = set(texts)
        readings = (_points(_PADDING.sub("", text)) for text in distinct if "." in text or "," in text)
        self._points = {points[0] for points in readings if len(points) == 1}
        self._delimiter = delimiter
        dates = [match for text in distinct if (match := _DATE.fullmatch(text)) and len(match[1]) < 4]
        self._day_first = {int(m[1]) > 12 for m in dates if max(int(m[1]), int(m[3])) > 12}

    def number(self, text: str, *, whole: bool = False) -> float:
        """Never negative."""
        value = self._signed(text, whole=whole)
        if value < 0:
            raise ValueError("is negative")
        return value

    def rounded_up(self, text: str) -> int:
        """For small units, in which nobody writes three decimals."""
        return math.ceil(self.number(text, whole=True))

    def integer(self, text: str) -> int:
        value = self._signed(text, whole=True)
        if not value.is_integer():
            raise ValueError("is not a whole number")
        return int(value)

    def seconds(self, text: str) -> float:
        if match := _CLOCK.fullmatch(text):
            days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
            return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
        if ":" in text:
            raise ValueError("is neither seconds nor H:MM:SS")
        return self.number(text)

    def moment(self, text: str) -> float:
        """Seconds from any origin, or a date and time, which is in UTC unless it says otherwise."""
        if not (match := _DATE.fullmatch(text)):
            if not (_CLOCK.fullmatch(text) or _points(_PADDING.sub("", text))):
                raise ValueError(f"is neither seconds nor {_A_DATE}")
            return self.seconds(text)
        first, mark, second, third, hour, rest, half = match.groups()
        if len(first) == 4:
            year, month, day = first, second, third
        elif len(self._day_first) == 1 or mark == "." or first == second:
            day, month = (second, first) if self._day_first == {False} else (first, second)
            year = third.rjust(4, "x").replace("xx", "20")
        else:
            raise ValueError("could have the day or the month first; write dates as 2025-01-31 09:00:00")
        hours = int(hour) % 12 + (12 if half.upper() == "PM" else 0) if half else int(hour or 0)
        try:
            found = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hours:02}{rest or ':00'}")
        except ValueError:
            raise ValueError(f"is not {_A_DATE}") from None
        return found.replace(tzinfo=found.tzinfo or UTC).timestamp()

    def _signed(self, text: str, *, whole: bool) -> float:
        text = text if text.isdigit() else _PADDING.sub("", text).replace("\u2212", "-")
        points = _points(text)
        if not points:
            raise ValueError("is not a number")
        point = self._point_of(text, whole) if _TWO_WAYS.fullmatch(text) else points[0]
        value = float(text.replace("," if point == "." else ".", "").replace(",", "."))
        if abs(value) > _LARGEST:
            raise ValueError("is too large")
        return value

    def _point_of(self, text: str, whole: bool) -> str:
        """The decimal mark, for such as 1,234."""
        if len(self._points) == 1:
            return next(iter(self._points))
        if whole and not self._points:
            return "," if "." in text else "."
        if "." in text and self._delimiter == ",":
            return "."
        raise ValueError("could have decimals or thousands; save the file without thousands separators")


def are_day_numbers(texts: list[str]) -> bool:
    """Whether these look like dates that a spreadsheet has saved as days since 1900, and not like seconds."""
    found = [_DAY_NUMBER.fullmatch(text) for text in texts]
    return all(found) and any(len(match[1] or "") > 4 for match in found if match)


def _points(text: str) -> list[str]:
    """The decimal marks with which this is a number."""
    return [point for point, grammar in _GRAMMARS.items() if grammar.fullmatch(text)]
