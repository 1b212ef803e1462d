"""The map of a dump, as it is or as a plan would leave it."""

from collections.abc import Mapping, Sequence

from muster.api import keys
from muster.api.placement import HoldReason
from muster.cache.checks import timestamp
from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.model.errors import InputError
from muster.model.levels import Levels
from muster.model.node_shapes import read_policy
from muster.model.workload import Workload
from muster.offline.manifests import Manifests, blaming
from muster.offline.report import Answer
from muster.view.text import some
from muster.view.usage import ClusterMap, map_of


def levels_of(dump: Manifests, policy: str | None = None) -> Levels:
    """Those of the named policy; or else of `default`, of the first that a check names, or as detected."""
    cache = dump.cache
    checks = sorted(name for kind, _, name in dump.items if kind == "AdmissionCheck" and cache.is_ours(name))
    known = {name: item for (kind, _, name), item in dump.items.items() if kind == "PlacementPolicy"}
    if policy and policy not in known:
        others = known and f"; there are {some(sorted(known), 8)}"
        raise InputError(f"there is no PlacementPolicy {policy!r}{others or ''}")
    for name in (policy, keys.DEFAULT_POLICY, *map(cache.policy_name, checks)):
        if name in known:
            with blaming(known[name].place):
                return cache.levels(read_policy(known[name].root))
    return cache.levels(cache.policy_for(""))


def job_name(workload: Workload) -> str:
    """The name that a person gave, where that is known, and not the one that Kueue made of it."""
    owners = workload.owners
    is_whole = len(owners) == 1 and owners[0].kind not in ("LeaderWorkerSet", "Workload")
    return f"{workload.namespace}/{owners[0].name if is_whole else workload.name}"


def map_of_dump(
    dump: Manifests, levels: Levels, holds: Mapping[Key, Hold], answers: Sequence[Answer] = ()
) -> ClusterMap:
    """The `answers` that are placed are drawn as planned, and what they evict or move is gone."""
    cluster, placed = dump.cache.cluster, [each for each in answers if each.plan.placed]
    leaving = [key for each in placed for key in (*each.victims, *(move.workload for move in each.moves))]
    starting = {each.gang.key for each in placed}
    holds = {key: hold for key, hold in holds.items() if key not in starting}
    names = {ref[1:]: job_name(workload) for ref, workload in dump.workloads.items()}
    return map_of(
        cluster.without([pod for key in leaving for pod in cluster.node_pods.of_workload(*key)]),
        levels,
        planned=(pod for each in placed for pod in each.plan.bookings(each.gang, Answer, each.gang.name)),
        held=(pod for each in holds.values() for pod in each.plan.bookings(each.gang, Hold, each.gang.name)),
        names=names,
        remarks={key: _remark(hold, names) for key, hold in holds.items()},
    )


def _remark(hold: Hold, names: Mapping[Key, str]) -> str:
    victims = some([names.get(key, "/".join(key)) for key in hold.victims], 2)
    match hold.reason:
        case HoldReason.WAITING:
            return f"starts by {timestamp(hold.starts_by)}" if hold.starts_by else "waiting"
        case HoldReason.PREEMPTING:
            return f"preempting {victims}".strip()
        case HoldReason.DEFRAGMENTING:
            return f"moving {victims}".strip()
        case HoldReason.MOVING:
            return "being moved"
