"""Typed reading of decoded Kubernetes objects, with errors that name the field."""

from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from fractions import Fraction
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from muster.model.errors import InputError
from muster.model.frozen import FrozenMap, Labels, Resources
from muster.model.quantity import parse_amount, parse_quantity

Json = Mapping[str, Any]
N = TypeVar("N", int, Fraction)
M = TypeVar("M", bound=BaseModel)

_NOTHING: FrozenMap[Any] = FrozenMap()


class Fields:
    """A mapping inside an object, and its path from the root. A null field reads as an absent one."""

    __slots__ = ("_step", "_within", "raw")

    def __init__(self, raw: object, path: str = "", within: "Fields | None" = None) -> None:
        """With `within`, the path starts at that mapping. It is spelled out only for an error."""
        self._step, self._within = path, within
        if raw is not None and not isinstance(raw, dict):
            raise self.error("", f"expected a mapping, found {_describe(raw)}")
        self.raw: Json = _NOTHING if raw is None else raw

    @property
    def path(self) -> str:
        return self._step if self._within is None else self._within._path_of(self._step)

    def __bool__(self) -> bool:
        return bool(self.raw)

    def __contains__(self, key: str) -> bool:
        return self.raw.get(key) is not None

    def __getitem__(self, key: str) -> "Fields":
        """The mapping under `key`; empty if absent."""
        return Fields(self.raw.get(key), key, self)

    def error(self, key: str, problem: str) -> InputError:
        """An error about the field `key`, or about this mapping if `key` is empty."""
        path = self._path_of(key) if key else self.path
        return InputError(f"{path}: {problem}" if path else problem)

    def each(self, key: str) -> "list[Fields]":
        """The list of mappings under `key`."""
        if self.raw.get(key) is None:
            return []
        return [Fields(item, f"{key}[{i}]", self) for i, item in enumerate(self._list(key))]

    def text(self, key: str, default: str = "") -> str:
        value = self.raw.get(key)
        return value if type(value) is str else default if value is None else self._as_text(key, value)

    def required_text(self, key: str) -> str:
        value = self.text(key)
        if not value:
            raise self.error(key, "is required")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(self._as_text(key, item) for item in self._list(key))

    def choice(self, key: str, allowed: Collection[str], default: str | None = None) -> str:
        """One of `allowed`. Without a default the field is required."""
        value = self.text(key) or default
        if value is None or (value != default and value not in allowed):
            raise self.error(key, f"expected one of {', '.join(allowed)}, found {_describe(value)}")
        return value

    def integer(self, key: str, default: int = 0, *, least: int = 0) -> int:
        value = self.raw.get(key)
        if value is None:
            return default
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, int) or isinstance(value, bool):
            raise self.error(key, f"expected a whole number, found {_describe(value)}")
        if not least <= value < 2**63:
            raise self.error(key, f"must be at least {least}" if value < least else "is too large")
        return value

    def flag(self, key: str) -> bool:
        value = self.raw.get(key)
        if value is not None and not isinstance(value, bool):
            raise self.error(key, f"expected true or false, found {_describe(value)}")
        return bool(value)

    def timestamp(self, key: str) -> float | None:
        """Seconds since the epoch."""
        value = self.text(key)
        if not value:
            return None
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            raise self.error(key, f"{_describe(value)} is not a time like 2026-01-31T12:00:00Z") from None
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    def labels(self, key: str) -> Labels:
        """A mapping of strings, such as labels, annotations or a nodeSelector."""
        if (found := self.raw.get(key)) is None:
            return _NOTHING
        if isinstance(found, FrozenMap):  # it has been read before, and can be shared
            return found
        inner = self[key]
        return FrozenMap({str(name): inner.text(name) for name in inner.raw})

    def amount(self, key: str, resource: str) -> int:
        """The quantity under `key`, in the units of `resource`."""
        return self._parsed(key, lambda text: parse_amount(resource, text))

    def quantity(self, key: str) -> Fraction:
        """The quantity under `key`, for a weight or a factor."""
        return self._parsed(key, parse_quantity)

    def _parsed(self, key: str, parse: Callable[[str], N]) -> N:
        try:
            return parse(self.text(key, "0"))
        except InputError:
            raise
        except ValueError as problem:
            raise self.error(key, str(problem)) from None

    def resources(self, key: str) -> Resources:
        """A mapping of resource names to quantities."""
        inner = self[key]
        return FrozenMap({str(name): inner.amount(name, name) for name in inner.raw if name in inner})

    def parse(self, model: type[M]) -> M:
        """This mapping as a pydantic model."""
        try:
            return model.model_validate(self.raw)
        except ValidationError as failure:
            first = failure.errors()[0]
            path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
            raise self.error(path.lstrip("."), first["msg"].removeprefix("Value error, ")) from None

    def _path_of(self, key: str) -> str:
        return f"{path}.{key}" if (path := self.path) else key

    def _list(self, key: str) -> list[Any]:
        value = self.raw.get(key)
        if value is not None and not isinstance(value, list):
            raise self.error(key, f"expected a list, found {_describe(value)}")
        return value or []

    def _as_text(self, key: str, value: object) -> str:
        # People leave label values and quantities unquoted, and YAML then reads numbers and booleans.
        if isinstance(value, str):
            return value
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, int | float):
            return str(value)
        raise self.error(key, f"expected a string, found {_describe(value)}")


def _describe(value: object) -> str:
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    return "nothing" if value is None else repr(value)[:60]
