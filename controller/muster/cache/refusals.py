"""A Refusal as the API server has it, and the name that it has for a shape of pod."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from muster.cache.checks import seconds_of
from muster.cache.writes import Key
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.frozen import Labels
from muster.model.shape import read_shape


@dataclass(frozen=True, slots=True)
class StoredRefusal:
    version: str
    until: Mapping[str, float]
    """By node. Empty if it cannot be read."""


def read_refusal(root: Fields) -> StoredRefusal:
    until = {}
    with suppress(InputError):
        until = {node: seconds_of(time) for node, time in root["spec"].labels("nodes").items()}
    return StoredRefusal(root["metadata"].text("resourceVersion"), until)


def refusal_key(namespace: str, template: Fields) -> Key:
    """The same for the pods of any two jobs that ask the same of a node, whatever their names and labels."""
    shape, spec = read_shape(template, namespace, Labels()), template["spec"]
    traits = (
        sorted(shape.requests.items()),
        sorted(map(repr, shape.tolerations)),
        sorted(map(repr, shape.ports)),
        [spec.text("runtimeClassName"), spec.text("schedulerName", "default-scheduler")],
        [len(shape.claims), len(shape.claim_templates), len(shape.claim_sources)],
    )
    return namespace, f"shape-{hashlib.sha256(json.dumps(traits).encode()).hexdigest()[:12]}"
