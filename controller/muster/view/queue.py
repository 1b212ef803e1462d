"""What waits and what runs, read from Workloads and Placements alone, which one namespace's rights allow."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from enum import StrEnum

from muster.api.placement import PlacementState
from muster.cache import checks
from muster.cache.checks import seconds_of
from muster.cache.placements import StoredPlacement
from muster.model.workload import Workload
from muster.offline.manifests import Manifests
from muster.workload import messages, status
from muster.workload.phase import Phase, phase

_OURS = (
    *("No room: ", "No quota: ", "Undecided: ", "Cannot plan: ", "Nominated: ", "Parked: "),
    *("Requeued for ", "Rejected: ", "Waiting for "),
)


class Scope(StrEnum):
    """Among which Workloads a place is counted."""

    CLUSTER = "cluster"
    NAMESPACE = "namespace"
    FILES = "files"

    @property
    def meaning(self) -> str:
        among = {
            Scope.CLUSTER: "among the jobs of all namespaces in that queue",
            Scope.NAMESPACE: "among its own namespace's jobs in that queue, and those of others may be ahead",
            Scope.FILES: "among the jobs of that queue that are in the files",
        }
        return f"A job's place is {among[self]}. It goes by priority and then age; one that fits may pass."


@dataclass(frozen=True, slots=True)
class Waiting:
    workload: Workload
    cluster_queue: str
    """Empty if its LocalQueue is out of sight."""
    state: PlacementState
    reason: str
    held: tuple[str, ...] = ()
    expected_start: float | None = None
    expected_end: float | None = None
    latest_start: float | None = None
    place: int = 0

    @property
    def queue(self) -> str:
        return self.cluster_queue or f"{self.workload.namespace}/{self.workload.local_queue}"

    @property
    def pods(self) -> int:
        return sum(pod_set.wanted_count for pod_set in self.workload.pod_sets)


@dataclass(frozen=True, slots=True)
class Admitted:
    workload: Workload
    nodes: tuple[str, ...]
    since: float
    ends_by: float | None
    """By its time limit."""


@dataclass(frozen=True, slots=True)
class Listing:
    waiting: list[Waiting]
    """By queue and place."""
    admitted: list[Admitted]
    scope: Scope
    namespace: str
    """Empty for all."""
    now: float


def listing_of(manifests: Manifests, namespace: str, scope: Scope) -> Listing:
    """Places are counted among all Workloads of the manifests, and only those of `namespace` are listed."""
    waiting, admitted, now = [], [], manifests.now
    for workload in manifests.workloads.values():
        stored = manifests.cache.placements.get(workload.key)
        stored = stored if stored and (workload.uid in stored.owners or not stored.owners) else None
        if checks.is_over(workload) or checks.is_paused(workload):
            continue
        if checks.is_admitted(workload):
            admitted += [_admitted(workload, stored, now)] if namespace in ("", workload.namespace) else []
        elif (found := _waiting(manifests, workload, stored)).state not in status.NOT_WAITING:
            is_void = scope is not Scope.FILES and (found.latest_start or math.inf) <= now
            waiting.append(replace(found, latest_start=None) if is_void else found)
    counts, placed = Counter[str](), []
    for one in sorted(waiting, key=_order):
        counts[one.queue] += 1
        if namespace in ("", one.workload.namespace):
            placed.append(replace(one, place=counts[one.queue]))
    if scope is Scope.FILES:  # they may be old
        now = min([now, *(one.expected_start for one in placed if one.expected_start)])
    return Listing(placed, admitted, scope, namespace, now)


def _order(one: Waiting) -> tuple[object, ...]:
    """Kueue's times are whole seconds, so they often tie."""
    workload = one.workload
    return one.queue, -workload.priority, workload.queued_at, one.expected_start or math.inf, workload.key


def _admitted(workload: Workload, stored: StoredPlacement | None, now: float) -> Admitted:
    pod_sets = stored.spec.pod_sets if stored and stored.spec else ()
    nodes = dict.fromkeys(node for pod_set in pod_sets for node in pod_set.nodes if node)
    since = workload.admitted_at or now
    ends = since + workload.seconds_allowed
    return Admitted(workload, tuple(nodes), since, ends if math.isfinite(ends) else None)


def _waiting(manifests: Manifests, workload: Workload, stored: StoredPlacement | None) -> Waiting:
    """The reason is read off the Workload, since a Placement's status comes seconds later."""
    spec, told = (stored.spec, stored.status) if stored else (None, None)
    queue = workload.cluster_queue or manifests.cache.cluster_queue_of(workload)
    current, hold = phase(workload, None, ()), spec.hold if spec else None
    entries = sorted(workload.checks.items(), key=lambda entry: not (spec and entry[0] == spec.check))
    said = next((text for _, check in entries if (text := check.text("message")).startswith(_OURS)), "")
    unready = [name for name, check in entries if check.text("state") != checks.State.READY]
    if current is Phase.QUOTA_RESERVED and not unready:
        current = Phase.READY
    elif current is Phase.QUOTA_RESERVED and not said:
        said = f"Waiting for AdmissionCheck {unready[0]}"
    elif told and not entries:
        said = told.message or ""
    said = messages.brief(said, workload.namespace)
    state, reason = status.why(workload, current, said, hold.reason if hold else None, queue, manifests.now)
    held = dict.fromkeys(
        node for pod_set in (hold.pod_sets if hold else ()) for node in pod_set.nodes if node
    )
    times = (told.expected_start, told.expected_end, told.latest_start) if told else (None, None, None)
    start, end, latest = (seconds_of(time) or None for time in times)
    return Waiting(workload, queue, state, reason, tuple(held), start, end, latest)
