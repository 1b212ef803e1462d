"""A Placement as the API server has it."""

from contextlib import suppress
from dataclasses import dataclass

from muster.api.placement import PlacementSpec, PlacementStatus
from muster.cache.checks import seconds_of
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
    status: PlacementStatus | None = None


def read_placement(obj: Json) -> StoredPlacement:
    metadata, spec = Fields(obj)["metadata"], None
    with suppress(InputError):
        spec = Fields(obj)["spec"].parse(PlacementSpec)
    owners = frozenset(owner.uid for owner in read_owners(metadata))
    return StoredPlacement(metadata.text("resourceVersion"), owners, spec, _read_status(Fields(obj)))


def _read_status(root: Fields) -> PlacementStatus | None:
    """One that cannot be read is written anew."""
    with suppress(InputError):
        if status := root["status"].parse(PlacementStatus) if root["status"] else None:
            for time in (status.expected_start, status.expected_end, status.latest_start):
                seconds_of(time)
            return status
    return None
