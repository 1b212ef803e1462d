"""The map of the cluster in the files, as it is or as a plan would leave it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from muster.api import keys
from muster.api.placement import HoldReason
from muster.cache.checks import is_leaving, timestamp
from muster.cache.writes import Key
from muster.capacity.bookings import Kind
from muster.capacity.holds import Hold
from muster.model.cluster import Cluster
from muster.model.errors import InputError
from muster.model.levels import Levels
from muster.model.node_shapes import read_policy
from muster.model.workload import Workload
from muster.offline.dry_run import DryRun
from muster.offline.manifests import Manifests, blaming
from muster.offline.report import Report
from muster.view.text import some
from muster.view.usage import ClusterMap, map_of
from muster.workload.status import job_of


def levels_of(manifests: Manifests, policy: str | None = None) -> Levels:
    """Those of the named policy; or else of `default`, of the first that a check names, or as detected."""
    cache = manifests.cache
    checks = sorted(
        name for kind, _, name in manifests.items if kind == "AdmissionCheck" and cache.is_ours(name)
    )
    known = {name: item for (kind, _, name), item in manifests.items.items() if kind == "PlacementPolicy"}
    if policy and policy not in known:
        others = known and f"; there are {some(sorted(known), 8)}"
        raise InputError(f"there is no PlacementPolicy {policy!r}{others or ''}")
    for name in (policy, keys.DEFAULT_POLICY, *map(cache.policy_name, checks)):
        if name in known:
            with blaming(known[name].place):
                return cache.levels(read_policy(known[name].root))
    return cache.levels(cache.policy_for(""))


def job_name(workload: Workload) -> str:
    return f"{workload.namespace}/{job_of(workload)}"


def map_of_run(run: DryRun, levels: Levels) -> ClusterMap:
    """The cluster with the room that the core has booked and holds."""
    return _map(run, run.state.cluster, levels, [], run.state.holds.keys())


def maps_of_plan(report: Report, levels: Levels) -> tuple[ClusterMap, ClusterMap]:
    """The cluster before and after. What starts is drawn as planned, and what it evicts or moves is gone."""
    state, placed = report.run.state, [answer for answer in report.answers if answer.plan.placed]
    leaving = [
        key for answer in placed for key in (*answer.victims, *(move.workload for move in answer.moves))
    ]
    starting = {answer.key for answer in placed if answer.key}
    gone = [pod for key in leaving for pod in state.cluster.node_pods.of_workload(*key)]
    gone += [pod for key in starting for pod in state.cluster.node_pods.of_workload(*key) if pod.booked]
    after = _map(report.run, state.cluster.without(gone), levels, starting, state.holds.keys() - starting)
    return _map(report.run, report.before, levels, [], []), after


def _map(
    run: DryRun, cluster: Cluster, levels: Levels, planned: Iterable[Key], held: Iterable[Key]
) -> ClusterMap:
    ledger, names = (
        run.state.ledger,
        {workload.key: job_name(workload) for workload in run.manifests.workloads.values()},
    )
    return map_of(
        cluster,
        levels,
        planned=(
            replace(booking.node_pod, workload=key[1])
            for key in sorted(planned)
            for booking in ledger.of(key)
        ),
        held=(
            replace(booking.node_pod, workload=key[1])
            for key in sorted(held)
            for booking in ledger.of(key)
            if booking.kind is Kind.HELD
        ),
        names=names,
        remarks={key: _remark(run.state.holds[key], names) for key in held},
        stopping={key for key, workload in run.state.cache.workloads.items() if is_leaving(workload)},
    )


def _remark(hold: Hold, names: Mapping[Key, str]) -> str:
    victims = some([names.get(key, "/".join(key)) for key in hold.victims], 2)
    match hold.reason:
        case HoldReason.WAITING:
            return f"starts by {timestamp(hold.starts_by)}" if hold.starts_by else "waiting"
        case HoldReason.PREEMPTING | HoldReason.REPAIRING:
            return f"preempting {victims}".strip()
        case HoldReason.DEFRAGMENTING:
            return f"moving {victims}".strip()
        case HoldReason.MOVING:
            return "being moved"
        case HoldReason.NOMINATED:
            return "about to start"
