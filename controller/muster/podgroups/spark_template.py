"""The executors' pod template, which spark-submit stores as its user wrote it."""

import re
from typing import Any

import yaml

from muster.model.errors import InputError
from muster.model.fields import Fields

_NUMBERS = ("tolerationSeconds", "weight", "maxSkew", "minDomains")
_NULL, _MERGE, _FLOAT = (f"tag:yaml.org,2002:{name}" for name in ("null", "merge", "float"))
_MOST_CHARACTERS = 2**18


def read_template(text: str) -> Fields:
    """No error quotes the file, since it can hold credentials."""
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        document = root and _Values().of(root)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, TypeError, RecursionError):
        raise InputError("the executors' pod template is not YAML") from None
    if not isinstance(document, dict | None):
        raise InputError("the executors' pod template is not a pod")
    return Fields(document)


class _Values:
    """Spark takes an unquoted `true` or `1` for text where a pod has text. The API server would refuse it."""

    def __init__(self) -> None:
        self._size = 0  # with aliases expanded

    def of(self, node: yaml.Node, field: str = "") -> Any:
        self._size += 1 + len(node.value)
        if self._size > _MOST_CHARACTERS:
            raise InputError("the executors' pod template is too large")
        if isinstance(node, yaml.SequenceNode):
            return [self.of(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):  # Spark merges nothing
            pairs = ((key, value) for key, value in node.value if key.tag != _MERGE and value.tag != _NULL)
            return {self.of(key): self.of(value, key.value) for key, value in pairs}
        if node.tag == _FLOAT and re.fullmatch(r"[0-9]+\.[0-9]+", node.value):
            return str(float(node.value))
        return int(node.value) if field in _NUMBERS and node.value.isdecimal() else node.value
