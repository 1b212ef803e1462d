"""A Placement as the API server has it."""

from contextlib import suppress
from dataclasses import dataclass

from muster.api.placement import PlacementSpec
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.workload import read_owners


@dataclass(frozen=True, slots=True)
class StoredPlacement:
    version: str
    owners: frozenset[str]
    """Their uids, which tell a Workload's own Placement from that of an earlier one of the same name."""
    spec: PlacementSpec | None
    """None if it cannot be read."""


def read_placement(obj: Json) -> StoredPlacement:
    metadata, spec = Fields(obj)["metadata"], None
    with suppress(InputError):
        spec = Fields(obj)["spec"].parse(PlacementSpec)
    owners = frozenset(owner.uid for owner in read_owners(metadata))
    return StoredPlacement(metadata.text("resourceVersion"), owners, spec)
