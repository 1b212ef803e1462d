"""What the Workloads in a dump hold already: their pods, their bookings, and their holds."""

from collections import Counter
from dataclasses import replace
from functools import partial

from muster.api.placement import PlacementSpec
from muster.cache import checks
from muster.cache.checks import seconds_of
from muster.cache.writes import Key
from muster.capacity.holds import Hold, read_hold
from muster.gangs.build import Unplannable, gang_of, our_check
from muster.model.errors import InputError
from muster.model.gang import Gang, Slot
from muster.model.plan import Plan, Verdict
from muster.model.workload import Workload
from muster.offline import queues
from muster.offline.manifests import Manifests, blaming
from muster.offline.pending import is_admitted
from muster.scheduling.admitted import AdmittedWorkload
from muster.scheduling.postfilter import MOVE_WINDOW_SECONDS


class Occupancy:
    """Making it books the open slots of admitted Workloads in the dump's cluster."""

    def __init__(self, dump: Manifests) -> None:
        self._dump = dump
        self.tenants: dict[Key, AdmittedWorkload] = {}
        self.holds: dict[Key, Hold] = {}
        self.moves_made = 0
        for ref, workload in dump.workloads.items():
            if "Finished" in workload.conditions:
                continue
            if is_admitted(dump, workload) or "Evicted" in workload.conditions:
                with blaming(dump.items[ref].place):
                    self.tenants[ref[1:]] = self._tenant(workload)
            if placement := dump.items.get(("Placement", *ref[1:])):
                with blaming(placement.place):
                    self._take(workload, placement.root["spec"].parse(PlacementSpec))

    def _tenant(self, workload: Workload) -> AdmittedWorkload:
        dump = self._dump
        queue = queues.cluster_queue(dump, workload.namespace, workload.raw["spec"].get("queueName") or "")
        workload = replace(workload, cluster_queue=workload.cluster_queue or queue["metadata"].text("name"))
        # A Workload is known to be out of reach only if it lists checks, of which all are others'.
        known = [name for name in workload.checks if dump.cache.controller_of(name)]
        evictable = bool(our_check(workload, dump.cache)) or len(known) < len(workload.checks) or not known
        jobs = (dump.get(owner.kind, owner.name, workload.namespace) for owner in workload.owners)
        again = partial(self._gang, workload)
        return AdmittedWorkload(workload, evictable, checks.is_leaving(workload), again, next(jobs, None))

    def _gang(self, workload: Workload) -> Gang | None:
        try:
            return gang_of(workload, self._dump.cache)
        except Unplannable:
            return None
        except InputError:
            if self._dump.items["Workload", workload.namespace, workload.name].is_tenants:
                return None
            raise

    def _take(self, workload: Workload, placement: PlacementSpec) -> None:
        now = self._dump.now
        self.moves_made += sum(
            seconds_of(each) > now - MOVE_WINDOW_SECONDS for each in placement.moved_at or ()
        )
        if (gang := self._gang(workload)) is None:
            return
        if placement.hold and (hold := read_hold(placement.hold, gang)).expires > now:
            self.holds[gang.key] = hold
        if is_admitted(self._dump, workload) and "Evicted" not in workload.conditions:
            self._book_open_slots(workload, gang, placement)

    def _book_open_slots(self, workload: Workload, gang: Gang, placement: PlacementSpec) -> None:
        dump, nodes = self._dump, {each.name: tuple(each.nodes) for each in placement.pod_sets}
        bound = Counter(each.node for each in dump.cache.cluster.node_pods.of_workload(*gang.key))
        due = sum(each.due for each in workload.pod_sets) - bound.total()
        fixed_slots: dict[Slot, str | None] = {}
        for (name, rank), _ in gang.open_slots():
            node = nodes[name][rank] if rank < len(nodes.get(name, ())) else ""
            if not node or bound[node] > 0 or due <= 0:
                fixed_slots[name, rank] = None
                bound[node] -= 1
            else:
                due -= 1
        for booking in Plan(Verdict.PLACED, nodes=nodes).bookings(
            replace(gang, fixed_slots=fixed_slots), gang.key, gang.name
        ):
            dump.cache.cluster.add(booking)
