"""A Workload's Placement: what it is to say, and the write that makes it so.

It lives as long as its Workload, and every write raises its revision. So a later write settles one in doubt.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.api.placement import Eviction, HoldReason, HoldSpec, PlacementSpec, PlacementStatus
from muster.cache.cache import Cache
from muster.cache.checks import is_being_lost, timestamp
from muster.cache.placements import StoredPlacement
from muster.cache.writes import Key, Verb, Write
from muster.capacity.assumed import AssumedPlacement
from muster.capacity.holds import hold_spec
from muster.model.fields import Json
from muster.model.quantity import format_amount
from muster.model.workload import Workload
from muster.scheduling.postfilter import MOVE_WINDOW_SECONDS
from muster.workload.info import WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.state import ClusterState

NOT_STORED = "the API server does not take its Placement"
PROBLEM_STORED_SECONDS = 5.0
"""Most problems pass sooner than this, and then cost no write."""
_PODS_BEHIND_SECONDS = 60.0


def stored_for(cache: Cache, workload: Workload) -> PlacementSpec | None:
    """What is stored for this Workload, as opposed to an earlier one of the same name."""
    stored = cache.placements.get(workload.key)
    return stored.spec if stored and workload.uid in stored.owners else None


def is_in_force(spec: PlacementSpec, info: WorkloadInfo) -> bool:
    """Whether it is for the Workload's reservation, which lasts until Kueue has cleared the quota."""
    is_own = spec.reservation == info.reservation or is_being_lost(info.workload, spec.reservation)
    return is_own and bool(info.checks)


def in_doubt(cache: Cache, info: WorkloadInfo) -> list[PlacementSpec]:
    """The plans for its reservation that have been sent, and may yet land."""
    pending = cache.pending.get(("Placement", info.key))
    sent = (write.sent for write in pending.writes) if pending else ()
    return [spec for spec in sent if spec and spec.pod_sets and is_in_force(spec, info)]


def has_slots_for(spec: PlacementSpec, workload: Workload) -> bool:
    sizes = [(pod_set.name, pod_set.count) for pod_set in workload.pod_sets]
    is_whole = all(len(pod_set.waves or pod_set.nodes) == len(pod_set.nodes) for pod_set in spec.pod_sets)
    return is_whole and sizes == [(pod_set.name, len(pod_set.nodes)) for pod_set in spec.pod_sets]


def other_versions(cache: Cache, info: WorkloadInfo) -> list[PlacementSpec]:
    """The plans for its reservation, other than the assumed one, that a restart could find stored."""
    assumed = info.assumed.spec.pod_sets if info.assumed else None
    return [
        spec
        for spec in (stored_for(cache, info.workload), *in_doubt(cache, info))
        if spec and is_in_force(spec, info) and spec.pod_sets != assumed
        if has_slots_for(spec, info.workload)
    ]


def write_for(state: ClusterState, info: WorkloadInfo) -> tuple[Write | None, bool]:
    """The write that the Placement needs, and whether other writes must wait for it.

    They need not for the time of a problem, on which nothing else depends.
    """
    stored, current = state.cache.placements.get(info.key), stored_for(state.cache, info.workload)
    versions = [current, *in_doubt(state.cache, info)]
    wanted = _wanted(info, current, state.now, must_exist=stored is not None or len(versions) > 1)
    if wanted is None:
        return None, False
    if current and state.now < keeps_slots_until(state, info):
        wanted = wanted.model_copy(
            update={"pod_sets": current.pod_sets, "nodes": current.nodes, "pods": current.pods}
        )
    is_behind = any(spec is None or _essence(spec) != _essence(wanted) for spec in versions)
    if current and not is_behind and current.problems == wanted.problems:
        return None, False
    wanted = wanted.model_copy(update={"revision": (current.revision or 0) + 1 if current else 1})
    write = Write(
        Verb.CREATE, "Placement", info.key, "", _body(info.key, info.workload.uid, wanted), sent=wanted
    )
    return replace(write, verb=Verb.REPLACE, version=stored.version) if stored else write, is_behind


def status_only(info: WorkloadInfo, kind: WorkloadClass, status: PlacementStatus) -> Write:
    """Makes the Placement of a Workload that has nothing else to store."""
    check = info.checks[0] if info.checks else ""
    spec = PlacementSpec(plan="", reservation="", check=check, workload_class=kind, pod_sets=[], revision=1)
    body = {**_body(info.key, info.workload.uid, spec), "status": status.to_json()}
    return Write(Verb.CREATE, "Placement", info.key, "", body, is_optional=True)


def status_update(key: Key, stored: StoredPlacement, status: PlacementStatus) -> Write | None:
    """Leaves the spec as it is stored. None if the Placement is not as Muster writes one."""
    if stored.spec is None or len(stored.owners) != 1:
        return None
    spec = stored.spec.model_copy(update={"revision": (stored.spec.revision or 0) + 1})
    body = {**_body(key, min(stored.owners), spec), "status": status.to_json()}
    return Write(Verb.REPLACE, "Placement", key, stored.version, body, is_optional=True)


def with_victims_named(hold: HoldSpec, holder: Key, workloads: Iterable[Key]) -> HoldSpec:
    """A stored hold with the names of its victims in other namespaces. One that has gone stays unnamed."""
    if all(victim.namespace for victim in hold.evictions):
        return hold
    names = {("", _digest(holder, key)): key for key in workloads}
    evictions = []
    for victim in hold.evictions:
        namespace, name = names.get((victim.namespace, victim.name), (victim.namespace, victim.name))
        evictions.append(Eviction(namespace=namespace, name=name, reservation=victim.reservation))
    return hold.model_copy(update={"evictions": evictions})


def _with_victims_unnamed(hold: HoldSpec, holder: Key) -> HoldSpec:
    """The holder's whole namespace can read its Placement."""
    evictions = [
        victim
        if victim.namespace in ("", holder[0])
        else victim.model_copy(
            update={"namespace": "", "name": _digest(holder, (victim.namespace, victim.name))}
        )
        for victim in hold.evictions
    ]
    return hold.model_copy(update={"evictions": evictions})


def _digest(holder: Key, victim: Key) -> str:
    return hashlib.sha256("/".join((*holder, *victim)).encode()).hexdigest()[:16]


def _body(key: Key, uid: str, spec: PlacementSpec) -> Json:
    namespace, name = key
    owner = {"apiVersion": keys.KUEUE_API_VERSION, "kind": "Workload", "name": name, "uid": uid}
    metadata = {"namespace": namespace, "name": name, "ownerReferences": [owner | {"controller": True}]}
    return {"apiVersion": keys.API_VERSION, "kind": "Placement", "metadata": metadata, "spec": spec.to_json()}


def keeps_slots_until(state: ClusterState, info: WorkloadInfo) -> float:
    """A new leader may not yet see the pods that the last one pinned, and only the Placement has their room.

    So for a while no stored slot follows an older pod, unless a pin waits for the Placement.
    """
    stored, assumed = stored_for(state.cache, info.workload), info.assumed
    since = state.now if state.current_since is None else state.current_since
    is_inherited = info.phase is Phase.ADMITTED and (info.workload.admitted_at or 0.0) < since
    if not (is_inherited and assumed and stored and stored.pod_sets != assumed.spec.pod_sets):
        return 0.0
    if stored.plan != assumed.spec.plan or not has_slots_for(stored, info.workload):
        return 0.0
    only_follows_pods = assumed.slots.applied_to(AssumedPlacement(stored).plan).nodes == assumed.plan.nodes
    awaits_pin = any(pod.gated for pod in assumed.slots.pods_by_slot.values())
    return since + _PODS_BEHIND_SECONDS if only_follows_pods and not awaits_pin else 0.0


def _essence(spec: PlacementSpec) -> object:
    return vars(spec) | {"problems": None, "revision": None}


def _wanted(
    info: WorkloadInfo, current: PlacementSpec | None, now: float, *, must_exist: bool
) -> PlacementSpec | None:
    history, has_deadline = info.history, info.policy.waiting.deadline_seconds
    observed = {
        pod_set: {name: format_amount(name, amount) for name, amount in requests.items()}
        for pod_set, requests in history.observed.items()
    }
    lasting = {name: since for name, since in info.problems.items() if now >= since + PROBLEM_STORED_SECONDS}
    moves = [at for at in history.moved_at if at > history.moved_at[-1] - MOVE_WINDOW_SECONDS]
    # A nomination lasts for a moment, and a new leader makes it again.
    hold = info.hold if info.hold and info.hold.reason is not HoldReason.NOMINATED else None
    memory = {
        "observed_requests": observed or None,
        "broken_plans": history.broken_plans or None,
        "hold": _with_victims_unnamed(hold_spec(hold), info.key) if hold else None,
        "stopped_at": timestamp(history.stopped_at) if history.stopped_at and has_deadline else None,
        "moved_at": [timestamp(at) for at in moves] or None,
        "problems": {name.value: timestamp(since) for name, since in sorted(lasting.items())} or None,
    }
    if info.assumed:
        nodes = [node for pod_set in info.assumed.spec.pod_sets for node in pod_set.nodes if node]
        return info.assumed.spec.model_copy(update=memory | {"pods": len(nodes), "nodes": len(set(nodes))})
    if not (must_exist or any(memory.values())):
        return None
    check = info.checks[0] if info.checks else current.check if current else ""
    kind = info.hold.gang.workload_class if info.hold else current.workload_class if current else None
    planless = PlacementSpec(
        plan="", reservation="", check=check, workload_class=kind or WorkloadClass.BATCH, pod_sets=[]
    )
    return planless.model_copy(update=memory)
