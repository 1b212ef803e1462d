"""What the controller would do to get nodes for the gangs that a dump has no room for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from muster.api.provisioning import Provisioning
from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.model.node_shapes import read_policy
from muster.model.plan import Plan, Verdict
from muster.offline.manifests import Manifests
from muster.provisioning import choice as survey
from muster.provisioning.choice import NodeChoice
from muster.provisioning.requests import read_orders
from muster.scheduling.batch import Clock, Request
from muster.workload import waiting


@dataclass(frozen=True, slots=True)
class Wanted:
    """The nodes that one policy's gangs wait for."""

    policy: str
    settings: Provisioning
    survey: NodeChoice


def provision(
    dump: Manifests,
    requests: Sequence[Request],
    plans: Sequence[Plan],
    holds: Mapping[Key, Hold],
    clock: Clock,
) -> tuple[list[Plan], list[Wanted]]:
    """The plans with what is done for each gang in its reason, and the nodes for each policy."""
    cache, told, wanted = dump.cache, list(plans), []
    blocked = [
        i
        for i, each in enumerate(requests)
        if plans[i].verdict is Verdict.NO_FIT and not (each.gang.key in holds and holds[each.gang.key].clears)
    ]
    for i in blocked:
        if waiting.goes_unpinned(requests[i].policy.provisioning.method, requests[i].gang):
            told[i] = _with(plans[i], f"it would pass through unpinned: {waiting.UNPINNED}", hopeful=True)
    blocked = [i for i in blocked if not survey.kueue_provisions(cache, _checks(dump, requests[i]))]
    placed = [(i, plan) for i, plan in enumerate(plans) if plan.placed]
    bookings = [each for i, plan in placed for each in plan.bookings(requests[i].gang, (Wanted, i))]
    orders = [each for each in read_orders(dump.placeholders) if each.deadline > dump.now]
    for obj in cache.catalog.all("PlacementPolicy"):
        name, policy = obj["metadata"].text("name"), read_policy(obj)
        own = [i for i in blocked if requests[i].policy.provisioning == policy.provisioning]
        if not (own and policy.provisioning.orders_nodes):
            continue
        blocked, gangs = sorted({*blocked} - {*own}), [requests[i].gang for i in own]
        with cache.cluster.hosting(bookings):
            found = survey.NodesTask(policy, gangs, [o for o in orders if o.policy == name], holds).solve(
                cache, clock
            )
        wanted += [Wanted(name, policy.provisioning, found)] * bool(found.waiting)
        for i in own:
            if requests[i].gang.key in found.waiting:
                told[i] = _with(plans[i], found.promise, hopeful=True)
            elif requests[i].gang.key not in found.purchase.served:
                told[i] = _with(plans[i], survey.UNSERVED, hopeful=False)
    return told, wanted


def _with(plan: Plan, outlook: str, *, hopeful: bool) -> Plan:
    return replace(plan, reason=waiting.told(plan.reason, outlook, hopeful=hopeful))


def _checks(dump: Manifests, request: Request) -> list[str]:
    strategy = dump.get("ClusterQueue", request.preemptor.queue)["spec"]["admissionChecksStrategy"]
    workload = dump.workloads.get(("Workload", *request.gang.key))
    if workload and workload.checks:
        return list(workload.checks)
    return [each.text("name") for each in strategy.each("admissionChecks")]
