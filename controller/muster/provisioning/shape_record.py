"""Remembers the shapes that have been seen, in a PodTemplate, since a pool may be at zero at a restart."""

import math
from collections.abc import Iterable

from muster.api import keys
from muster.api.provisioning import NodeShape, Placeholders
from muster.model.fields import Json
from muster.model.gang import Gang
from muster.provisioning import seen_shapes
from muster.provisioning.objects import TEMPLATE, Name, PlaceholderCache, digest, manifest, pod_spec
from muster.provisioning.seen_shapes import SeenShape
from muster.workload.state import ClusterState

_LOOK_SECONDS = 1.0
_IMAGE = Placeholders.model_construct().image


class ShapeRecord:
    def __init__(self, state: ClusterState, cache: PlaceholderCache) -> None:
        self._state, self._cache = state, cache
        self.is_wanted = False
        """Whether some policy orders nodes and lists no shapes."""
        self._seen: list[SeenShape] | None = None
        self._looked_at = -math.inf
        self._object: dict[Name, Json] = {}

    def on_offer(self, gangs: Iterable[Gang]) -> list[NodeShape]:
        return seen_shapes.on_offer(self._look(), seen_shapes.node_pools(self._state.cache), gangs)

    def wanted(self) -> dict[Name, Json]:
        """The record. An older one stays until this one is there."""
        if not self.is_wanted:
            return {}
        if self._state.now >= self._looked_at + _LOOK_SECONDS:
            self._look()
        objects = self._cache.objects
        if self._object.keys() <= objects.keys():
            return self._object
        older = (name for name, obj in objects.items() if keys.SHAPES in obj["metadata"]["annotations"])
        return {name: objects[name].raw for name in older} | self._object

    def _look(self) -> list[SeenShape]:
        before = seen_shapes.read_record(self._cache.objects.values()) if self._seen is None else self._seen
        self._looked_at = self._state.now
        seen = seen_shapes.with_present_nodes(before, self._state.cache, self._state.now)
        if seen != self._seen:
            text, blank = seen_shapes.record_of(seen), {"template": {"spec": pod_spec({}, (), _IMAGE)}}
            name = TEMPLATE, f"shapes-{digest(text)}"
            self._object = {name: manifest(*name, "shapes", {keys.SHAPES: text}, blank)} if seen else {}
        self._seen = seen
        return seen
