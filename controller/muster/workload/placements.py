"""The Placement objects: what the API server has, and the write that brings one up to date."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.api.placement import PlacementSpec
from muster.cache.checks import timestamp
from muster.cache.writes import Key, Verb, Write
from muster.capacity.stored import hold_spec
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.frozen import Resources
from muster.model.quantity import format_amount
from muster.model.workload import read_owners
from muster.scheduling.postfilter import MOVE_WINDOW_SECONDS
from muster.workload.info import WorkloadInfo

NOT_STORED = "the API server does not take its Placement"


@dataclass(frozen=True, slots=True)
class _Stored:
    version: str
    owners: frozenset[str]
    spec: PlacementSpec | None  # None if it cannot be read


class Placements:
    def __init__(self) -> None:
        self._stored: dict[Key, _Stored] = {}
        self._behind: dict[Key, list[PlacementSpec]] = {}
        """Those that need a write, with the plans sent over the known version. One of them may land."""

    def put(self, key: Key, obj: Json | None) -> None:
        known, version = self._stored.get(key), Fields(obj)["metadata"].text("resourceVersion")
        if key in self._behind and version != (known.version if known else ""):
            self._behind[key] = []
        if obj is None:
            self._stored.pop(key, None)
            if known:
                self._behind.pop(key, None)
            return
        metadata, spec = Fields(obj)["metadata"], None
        with suppress(InputError):
            spec = Fields(obj)["spec"].parse(PlacementSpec)
        owners = frozenset(each.uid for each in read_owners(metadata))
        self._stored[key] = _Stored(version, owners, spec)

    def spec_of(self, record: WorkloadInfo) -> PlacementSpec | None:
        """What is stored for this Workload, as opposed to an earlier one of the same name."""
        stored = self._stored.get(record.key)
        return stored.spec if stored and record.workload.uid in stored.owners else None

    def observed_of(self, record: WorkloadInfo) -> dict[str, Resources]:
        spec = self.spec_of(record)
        observed = Fields(spec.observed_requests if spec else None)
        with suppress(InputError):
            return {name: observed.resources(name) for name in observed.raw}
        return {}

    def vacated(self, records: Mapping[Key, WorkloadInfo], but: Key) -> set[str]:
        """The nodes with slots that another plan has given up, and that its Placement has or may yet get."""
        self._behind = {key: specs for key, specs in self._behind.items() if key in records}
        nodes: set[str] = set()
        for record in (records[key] for key in self._behind if key != but):
            plan = record.turn.commitment.spec if record.turn.commitment else None
            for spec in (self.spec_of(record), *self._behind[record.key]):
                is_same = spec and plan and spec.pod_sets == plan.pod_sets
                if spec and spec.reservation == record.turn.reservation and not is_same:
                    nodes |= {node for _, node in _slots(spec) - _slots(plan)}
        return nodes - {""}

    def write_for(self, record: WorkloadInfo) -> Write | None:
        """None if the Placement is as it should be, and no earlier write can change that.

        Only a new version settles whether a plan that was sent will land. So one is forced: a blank Placement
        is created in place of none, and one that is right already gets an annotation.
        """
        stored, current = self._stored.get(record.key), self.spec_of(record)
        unseen = [s for s in self._behind.get(record.key, ()) if s.reservation == record.turn.reservation]
        wanted = _wanted(record, current, must_exist=bool(unseen) and not stored)
        if (wanted == current and not unseen) if wanted else not stored:
            self._behind.pop(record.key, None)
            return None
        self._behind[record.key] = unseen
        version = stored.version if stored else ""
        if wanted is None:
            return Write(Verb.DELETE, "Placement", record.key, version)
        body = _manifest(record, wanted)
        if wanted == current:
            body["metadata"]["annotations"] = {keys.REPLACES: version}
        elif record.turn.commitment and wanted not in unseen:
            unseen.append(wanted)
        return Write(Verb.REPLACE if stored else Verb.CREATE, "Placement", record.key, version, body)


def _wanted(record: WorkloadInfo, current: PlacementSpec | None, *, must_exist: bool) -> PlacementSpec | None:
    """A plan that has ended leaves no Placement, unless there is something to remember in it."""
    memory, hold = _memory(record), record.claim.hold
    if commitment := record.turn.commitment:
        nodes = [node for each in commitment.spec.pod_sets for node in each.nodes if node]
        return commitment.spec.model_copy(update=memory | {"pods": len(nodes), "nodes": len(set(nodes))})
    if not (record.checks and (must_exist or any(memory.values()))):
        return None
    kind = hold.gang.workload_class if hold else current.workload_class if current else WorkloadClass.BATCH
    blank = PlacementSpec(plan="", reservation="", check=record.checks[0], workload_class=kind, pod_sets=[])
    return blank.model_copy(update=memory)


def _slots(spec: PlacementSpec | None) -> Counter[tuple[str, str]]:
    return Counter((each.name, node) for each in (spec.pod_sets if spec else ()) for node in each.nodes)


def _memory(record: WorkloadInfo) -> dict[str, object]:
    """The fields that outlast a plan."""
    claim, has_deadline = record.claim, record.policy.waiting.deadline_seconds
    return {
        "observed_requests": _as_quantities(record.observed) or None,
        "broken_plans": claim.broken_plans or None,
        "refusing_nodes": sorted(claim.refusing_nodes) or None,
        "hold": hold_spec(claim.hold, claim.evictions) if claim.hold else None,
        "stopped_at": timestamp(claim.stopped_at) if claim.stopped_at and has_deadline else None,
        "moved_at": [timestamp(t) for t in claim.moved_at if t > claim.moved_at[-1] - MOVE_WINDOW_SECONDS]
        or None,
    }


def _as_quantities(observed: Mapping[str, Resources]) -> dict[str, dict[str, str]]:
    return {
        pod_set: {name: format_amount(name, amount) for name, amount in requests.items()}
        for pod_set, requests in observed.items()
    }


def _manifest(record: WorkloadInfo, spec: PlacementSpec) -> Json:
    namespace, name = record.key
    owner = {
        "apiVersion": keys.KUEUE_API_VERSION,
        "kind": "Workload",
        "name": name,
        "uid": record.workload.uid,
    }
    metadata = {"namespace": namespace, "name": name, "ownerReferences": [owner | {"controller": True}]}
    return {"apiVersion": keys.API_VERSION, "kind": "Placement", "metadata": metadata, "spec": spec.to_json()}
