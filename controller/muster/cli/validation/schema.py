"""Which fields a mapping may have."""

from collections.abc import Callable, Mapping
from functools import cached_property

from muster.model.fields import Fields


class Schema:
    """It describes a mapping, or each mapping in a list. None in its place allows anything."""

    def __init__(
        self,
        read_fields: "Callable[[], Mapping[str, Schema | None]]" = dict,
        *,
        is_complete: bool = True,
        values: "Schema | None" = None,
    ) -> None:
        self._read_fields = read_fields
        self.is_complete = is_complete
        """False if there are more fields than it names."""
        self.values = values
        """If the keys are the user's to choose, what each of them holds."""

    @cached_property
    def fields(self) -> "Mapping[str, Schema | None]":
        return self._read_fields()


WHOLE_OBJECT = Schema()
"""An object inside another, which has the schema of its own kind."""


def from_openapi(openapi: Fields) -> Schema | None:
    """From the structural schema of a CustomResourceDefinition."""
    if openapi.flag("x-kubernetes-embedded-resource"):
        return WHOLE_OBJECT
    if openapi.text("type") == "array":
        return from_openapi(openapi["items"])
    if isinstance(openapi.raw.get("additionalProperties"), dict):
        values = from_openapi(openapi["additionalProperties"])
        return values and Schema(values=values)
    properties = openapi["properties"]
    if not properties or openapi.flag("x-kubernetes-preserve-unknown-fields"):
        return None
    fields = {name: from_openapi(properties[name]) for name in properties.raw}
    return Schema(lambda: fields)
