"""The small objects that pods refer to by name: classes, budgets, flavors, policies."""

from collections import defaultdict
from collections.abc import Collection

from muster.model.dra.inventory import Inventory
from muster.model.fields import Fields


class Catalog:
    """Objects by kind, namespace and name. The namespace of a cluster-wide one is ""."""

    def __init__(self) -> None:
        self._objects: dict[tuple[str, str], dict[str, Fields]] = defaultdict(dict)
        self.devices = Inventory()
        """In a snapshot, that of its cluster."""

    def copy(self) -> "Catalog":
        other = Catalog()
        other._objects.update({key: objects.copy() for key, objects in self._objects.items()})
        return other

    def get(self, kind: str, name: str, namespace: str = "") -> Fields | None:
        return self._objects.get((kind, namespace), {}).get(name)

    def all(self, kind: str, namespace: str = "") -> Collection[Fields]:
        return self._objects.get((kind, namespace), {}).values()

    def put(self, kind: str, name: str, namespace: str, obj: Fields | None) -> None:
        """Store an object, or with None forget it."""
        objects = self._objects[kind, namespace]
        if obj is not None:
            objects[name] = obj
            return
        objects.pop(name, None)
        if not objects:
            del self._objects[kind, namespace]
