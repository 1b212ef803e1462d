"""Where a policy's shapes come from: its own list, or the record of what has been seen."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from muster.api import keys
from muster.api.provisioning import NodeShape, Placeholders
from muster.model.fields import Json
from muster.model.gang import Gang
from muster.model.levels import Levels
from muster.provisioning import offers, seen_shapes
from muster.provisioning.node_pools import NodePool, node_pools
from muster.provisioning.nodes import OfferedShape
from muster.provisioning.objects import TEMPLATE, Name, PlaceholderCache, digest, manifest, pod_spec
from muster.provisioning.seen_shapes import SeenShape
from muster.workload.state import ClusterState

_LOOK_SECONDS = 1.0
_IMAGE = Placeholders.model_construct().image


@dataclass(frozen=True)
class ListedShapes:
    shapes: Sequence[NodeShape]

    none_will_do = "provisioning.shapes has none that would do within its maxNodes"
    if_mismatched = "; correct that entry of provisioning.shapes"

    def until_next_search(self, earlier: Sequence[NodeShape]) -> Sequence[NodeShape]:
        return self.shapes

    def on_offer(
        self, gangs: Collection[Gang], levels: Levels, ordered: Sequence[NodeShape]
    ) -> Sequence[NodeShape]:
        return self.shapes


class ShapeRecord:
    """It is stored in a PodTemplate, since a pool may be at zero at a restart."""

    none_will_do = "no NodePool and no node that has been seen would do"
    if_mismatched = ""

    def __init__(self, state: ClusterState, cache: PlaceholderCache) -> None:
        self._state, self._cache = state, cache
        self.is_in_use = False
        """While no policy goes by it, it takes in no nodes, and keeps what it has until that is too old."""
        self._seen: list[SeenShape] | None = None
        self._looked_at = -math.inf
        self._object: dict[Name, Json] = {}

    def until_next_search(self, earlier: Sequence[NodeShape]) -> Sequence[NodeShape]:
        return [shape for shape in earlier if isinstance(shape, OfferedShape)]

    def on_offer(
        self, gangs: Collection[Gang], levels: Levels, ordered: Sequence[NodeShape]
    ) -> Sequence[NodeShape]:
        pools = node_pools(self._state.cache)
        return offers.on_offer(self._look(pools), pools, gangs, levels, ordered)

    def wanted(self) -> dict[Name, Json]:
        """The record. An older one stays until this one is there."""
        if (self.is_in_use or self._seen != []) and self._state.now >= self._looked_at + _LOOK_SECONDS:
            self._look(node_pools(self._state.cache))
        objects = self._cache.objects
        if self._object.keys() <= objects.keys():
            return self._object
        older = (name for name, obj in objects.items() if keys.SHAPES in obj["metadata"]["annotations"])
        return {name: objects[name].raw for name in older} | self._object

    def _look(self, pools: dict[str, NodePool]) -> list[SeenShape]:
        before = seen_shapes.read_record(self._cache.objects.values()) if self._seen is None else self._seen
        self._looked_at = now = self._state.now
        present = seen_shapes.present(self._state.cache, pools, now) if self.is_in_use else ()
        seen = seen_shapes.updated(before, present, pools, now)
        if seen != self._seen:
            text, blank = seen_shapes.record_of(seen), {"template": {"spec": pod_spec({}, (), _IMAGE)}}
            name = TEMPLATE, f"shapes-{digest(text)}"
            self._object = {name: manifest(*name, "shapes", {keys.SHAPES: text}, blank)} if seen else {}
        self._seen = seen
        return seen


ShapeSource = ListedShapes | ShapeRecord
