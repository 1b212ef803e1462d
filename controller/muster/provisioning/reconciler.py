"""Reconciles all that lives in the placeholder namespace."""

from collections import defaultdict
from contextlib import suppress

from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.writes import Key, Write
from muster.model.errors import InputError
from muster.model.node_shapes import read_policy
from muster.provisioning.choice import NodeChoice, NodesTask
from muster.provisioning.objects import PlaceholderCache
from muster.provisioning.placeholders import WantedPlaceholders
from muster.provisioning.provisioner import Provisioner
from muster.provisioning.requests import read_orders
from muster.provisioning.shape_sources import ListedShapes, ShapeRecord
from muster.workload.admission import unready_checks
from muster.workload.info import WorkloadInfo
from muster.workload.reports import LogRecord
from muster.workload.state import ClusterState, ProvisioningStatus


class ProvisioningReconciler:
    def __init__(self, state: ClusterState) -> None:
        self.placeholders = PlaceholderCache()
        self._state, self._seen = state, ShapeRecord(state, self.placeholders)
        self._provisioners: dict[str, Provisioner] = {}
        self._answers: dict[NodesTask, NodeChoice | None] = {}
        self._defends = self._has_resumed = False

    @property
    def requeue_at(self) -> float | None:
        return min(filter(None, (one.requeue_at() for one in self._provisioners.values())), default=None)

    @property
    def tasks(self) -> list[NodesTask]:
        """The searches whose answers are awaited."""
        return [one.task for one in self._provisioners.values() if one.task]

    def read_policies(self) -> None:
        """After a change to any. The first call also takes over the orders from before a restart."""
        policies: dict[str, PlacementPolicySpec] = {}
        for obj in self._state.cache.catalog.all("PlacementPolicy"):
            with suppress(InputError):  # its AdmissionCheck reports that
                policies[obj["metadata"].text("name")] = read_policy(obj)
        self._defends = any(policy.placeholders.defend for policy in policies.values())
        self._provisioners = {
            name: self._provisioners.get(name) or Provisioner(self._state, self.placeholders, name)
            for name, policy in policies.items()
            if policy.provisioning.orders_nodes
        }
        orders = [] if self._has_resumed else read_orders(self.placeholders.objects.values())
        for name, provisioner in self._provisioners.items():
            listed = policies[name].provisioning.shapes
            provisioner.set_policy(policies[name], ListedShapes(listed) if listed else self._seen)
        self._seen.is_in_use = not all(policies[name].provisioning.shapes for name in self._provisioners)
        for name, provisioner in () if self._has_resumed else self._provisioners.items():
            provisioner.resume([order for order in orders if order.policy == name])
        self._has_resumed = True

    def answer(self, task: NodesTask, found: NodeChoice | None) -> None:
        self._answers[task] = found

    def obstructed(self) -> set[Key]:
        """The Workloads that wait for a placeholder to go."""
        return (
            WantedPlaceholders(self._state, self.placeholders).obstructed()
            if self.placeholders.objects
            else set()
        )

    def request_nodes(self) -> dict[str, ProvisioningStatus]:
        """Brings the orders up to date, and gives the status of each reservation that waits for nodes."""
        cache, answers, self._answers = self._state.cache, self._answers, {}
        blocked: dict[str, list[WorkloadInfo]] = defaultdict(list)
        unsolved: dict[str, list[WorkloadInfo]] = defaultdict(list)
        for info in self._state.workloads.values() if self._provisioners else ():
            if info.assumed or not info.awaits_plan:
                continue
            if cache.kueue_provisions(info.workload.checks) or unready_checks(info):
                continue
            if info.wait is None:
                unsolved[cache.policy_name(info.checks[0])].append(info)
            elif info.wait.shortage and not (info.hold and info.hold.clears):
                blocked[cache.policy_name(info.checks[0])].append(info)
        statuses: dict[str, ProvisioningStatus] = {}
        for name, provisioner in self._provisioners.items():
            current = {info.reservation for info in (*blocked[name], *unsolved[name])}
            provisioner.statuses = {key: s for key, s in provisioner.statuses.items() if key in current}
            if provisioner.task and provisioner.task in answers:
                provisioner.take_answer(answers[provisioner.task], blocked[name])
            provisioner.step(blocked[name], not unsolved[name])
            statuses |= provisioner.told()
        return statuses

    def actions(self) -> list[Write | LogRecord]:
        provisioners = self._provisioners.values()
        actions: list[Write | LogRecord] = []
        for provisioner in provisioners:
            actions += provisioner.reports
            provisioner.reports = []
        record = self._seen.wanted()
        if self._defends or record or self.placeholders.objects or any(one.orders for one in provisioners):
            needed = WantedPlaceholders(self._state, self.placeholders)
            wanted = needed.wanted | record
            for provisioner in provisioners:
                wanted |= provisioner.wanted(needed.pressed)
            actions += [*self.placeholders.writes(wanted), *needed.nominations()]
        return actions
