"""A CSV file, however a spreadsheet has saved it."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

from charset_normalizer import from_bytes

from muster.model.errors import InputError
from muster.model.spelling import misspelt

T = TypeVar("T")
Columns = Mapping[str, Sequence[str]]
"""Each column's name, and its other spellings."""

_DELIMITERS = ",;\t|"
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_MOST_TITLE_ROWS = 30
_TOTALS = ("total", "totals", "grand total", "sum")
_SUBTOTALS = ("Subtotal", "Sub-total", "Sub total", "SUBTOTAL")
_BLANKS = ("", "-", "n/a", "#n/a", "nan", "null")
_INVISIBLE = re.compile("[\ufeff\u200b\x00\x1a]")
_LABEL_KEY = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)+/[\w.-]+")
_AS_TEXT = re.compile(r"""^'|^="(.*)"$""")


@dataclass(frozen=True, slots=True)
class Row:
    sheet: "Sheet"
    number: int
    """As a spreadsheet counts."""
    cells: Sequence[str]

    def text(self, column: str) -> str:
        """Empty if the cell is, or if the file lacks the column."""
        at = self.sheet.positions.get(column, len(self.cells))
        return self.cells[at] if at < len(self.cells) and self.cells[at].lower() not in _BLANKS else ""

    def read(self, column: str, parse: Callable[[str], T], default: T | None = None) -> T:
        """Without a default, the cell must have a value."""
        if not (text := self.text(column)):
            if default is None:
                raise self.error(column, "has no value")
            return default
        try:
            return parse(text)
        except ValueError as failure:
            raise self.error(column, f"{text[:60]!r} {failure}") from None

    def error(self, column: str, problem: str) -> InputError:
        title = self.sheet.titles[self.sheet.positions[column]] if column in self.sheet else column
        return InputError(f"{self.sheet.name}: row {self.number}, column {title}: {problem}")


class Sheet:
    """The header is the row that names most of the known columns. A label's key is a column too."""

    def __init__(self, name: str, data: bytes, columns: Columns) -> None:
        self.name = name
        self._spellings = {_plain(title): key for key, others in columns.items() for title in (key, *others)}
        text = _decode(name, data)
        found = [(*self._header(text, delimiter), delimiter) for delimiter in _DELIMITERS]
        known, start, self.delimiter = max(found, key=lambda header: header[0])
        if not known:
            problem = (
                f"has no header row that names any of {', '.join(columns)}" if text.strip() else "is empty"
            )
            raise InputError(f"{name}: {problem}")
        records = list(self._records(text, self.delimiter, strict=True))
        self.titles = records[start]
        self.positions: dict[str, int] = {}
        for at, title in enumerate(self.titles):
            if key := self._spellings.get(_plain(title), title if _LABEL_KEY.fullmatch(title) else ""):
                self._place(key, at, start + 1)
        self._refuse_misspelt_titles()
        numbered = enumerate(records[start + 1 :], start + 2)
        rows = [Row(self, number, cells) for number, cells in numbered if self._is_data(number, cells)]
        self.rows = rows[:1] + [row for above, row in pairwise(rows) if not _sums_up(row, above)]
        if self.rows and next(filter(None, self.rows[-1].cells)).lower().rstrip(":") in _TOTALS:
            self.rows.pop()
        if not self.rows:
            raise InputError(f"{name}: has no rows below its header")

    def __contains__(self, column: str) -> bool:
        return column in self.positions

    def require(self, *alternatives: str) -> str:
        """The first of these columns that the file has."""
        for column in filter(self.__contains__, alternatives):
            return column
        found = ", ".join(filter(None, self.titles))
        raise InputError(f"{self.name}: has no column {' or '.join(alternatives)}; its header has {found}")

    def texts(self, *columns: str) -> Iterator[str]:
        return (row.text(column) for column in columns if column in self for row in self.rows)

    def _place(self, key: str, at: int, row: int) -> None:
        if (other := self.positions.setdefault(key, at)) == at:
            return
        if key != "name":  # of an id and a name, either will do
            both = f"{self.titles[other]} and {self.titles[at]}"
            raise InputError(f"{self.name}: row {row}: columns {both} mean the same; keep one")

    def _refuse_misspelt_titles(self) -> None:
        """The column would be ignored. A short title is too close to other words, unless it is a plural."""
        absent = {plain: key for plain, key in self._spellings.items() if key not in self and key != "name"}
        for at, title in enumerate(self.titles):
            word = _plain(title)
            near = (name for name in absent if word == f"{name}s" or (len(name) > 6 and name[0] == word[:1]))
            if at not in self.positions.values() and (meant := misspelt(word, near)):
                problem = f"is not known; call it {absent[meant]}, or something else if it is not that"
                raise InputError(f"{self.name}: column {title}: {problem}")

    def _header(self, text: str, delimiter: str) -> tuple[int, int]:
        """How many known columns the best of the first rows names, and which row that is."""
        rows = zip(range(_MOST_TITLE_ROWS), self._records(text[:65536], delimiter), strict=False)
        counts = [sum(_plain(cell) in self._spellings for cell in cells) for _, cells in rows] or [0]
        return max(counts), counts.index(max(counts))

    def _records(self, text: str, delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
        # Padding after a closing quote is all that the csv module's strict mode would wrongly refuse.
        text = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text)
        lines, number = io.StringIO(text, newline=""), 0
        try:
            for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict):
                number += 1
                yield [_AS_TEXT.sub(r"\1", cell.strip()) for cell in cells]
        except csv.Error as failure:
            if strict:
                raise InputError(
                    f"{self.name}: row {number + 1}: a quote is out of place: {failure}"
                ) from None

    def _is_data(self, number: int, cells: list[str]) -> bool:
        first = next(filter(None, cells), "")
        if not first or cells == self.titles:
            return False
        if first.startswith("#") and sum(map(bool, cells)) == 1:
            return False
        if len(cells) == 1 < len(self.positions):
            raise InputError(f"{self.name}: row {number}, column 2: the row ends after {first[:60]!r}")
        if any(cells[len(self.titles) :]):
            raise InputError(
                f"{self.name}: row {number}, column {len(self.titles) + 1}: the header has only "
                f"{len(self.titles)} columns; put quotes around any value that contains {self.delimiter!r}"
            )
        return True


def _plain(title: str) -> str:
    return re.sub(r"[\W_]+", "", title.lower())


def _sums_up(row: Row, above: Row) -> bool:
    """A spreadsheet heads the subtotal of the rows that have "r1" in some column with "r1 Total" there."""
    is_headed = any(cell == f"{group} Total" for cell, group in zip(row.cells, above.cells, strict=False))
    return is_headed or next(filter(None, row.cells)).rstrip(":") in _SUBTOTALS


def _decode(name: str, data: bytes) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError(f"{name}: is a workbook or an archive; save it as CSV")
    if (found := from_bytes(data, cp_isolation=_ENCODINGS).best()) is None:
        raise InputError(f"{name}: is not text in a known encoding; save it as CSV in UTF-8")
    return _INVISIBLE.sub("", str(found))
