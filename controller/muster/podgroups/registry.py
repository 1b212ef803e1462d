"""All groups, kept up to date from the cluster's objects. Only those that have changed take a step."""

from collections.abc import Iterator
from typing import ClassVar

from muster.cache.writes import Key, Verb, Write
from muster.classify.groups import COSCHEDULING, DRIVER, KUBERNETES, VOLCANO
from muster.gangs.groups import group_named_by
from muster.model.catalog import Catalog
from muster.model.fields import Fields, Json
from muster.model.workload import read_workload
from muster.podgroups.manifests import PRIORITY_CLASS, minimum_name
from muster.podgroups.pods import read_group_pod
from muster.podgroups.reconciler import Group, Step
from muster.podgroups.spark_settings import SPARK_APPLICATION, SPARK_SETTINGS
from muster.workload.reports import Event
from muster.workload.state import ClusterState


class Groups:
    KINDS: ClassVar[dict[str, bool]] = {
        PRIORITY_CLASS: False,
        COSCHEDULING: True,
        VOLCANO: True,
        KUBERNETES: True,
    }
    """The kinds that groups need, and for each whether a cluster may lack it."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._catalog = Catalog()
        self._groups: dict[Key, Group] = {}
        self._group_of: dict[tuple[str, Key], Key] = {}
        self._creating: dict[Key, Key] = {}  # a Workload that was asked for, and its group
        self._dirty: dict[Key, None] = {}
        self._alarms: dict[Key, float] = {}

    @property
    def requeue_at(self) -> float | None:
        return min(self._alarms.values(), default=None)

    def put(self, kind: str, key: Key, obj: Json | None) -> None:
        if kind == SPARK_SETTINGS:
            self.enqueue("Pod", key)
        if kind in self.KINDS or kind in (SPARK_SETTINGS, SPARK_APPLICATION):
            self._catalog.put(kind, key[1], key[0], Fields(obj) if obj else None)
        if kind in self.KINDS or kind in ("ResourceFlavor", "PlacementPolicy"):
            self._dirty |= {group: None for group in self._groups if key[0] in ("", group[0])}
        if kind not in ("Pod", "Workload"):
            return
        if old := self._group_of.pop((kind, key), None):
            if kind == "Pod":
                del self._groups[old].pods[key]
            else:
                del self._groups[old].workloads[key[1]]
        if obj and kind == "Pod" and (pod := read_group_pod(obj)):
            self._join(kind, key, pod.group).pods[key] = pod
        elif obj and kind == "Workload" and (name := group_named_by(Fields(obj))):
            workload = read_workload(obj)
            self._join(kind, key, name).workloads[key[1]] = workload

    def enqueue(self, kind: str, key: Key) -> None:
        asking = self._creating.pop(key, None) if kind == "Workload" else None
        if group := self._group_of.get((kind, key), asking):
            self._dirty[group] = None

    def enqueue_all(self) -> None:
        self._dirty = dict.fromkeys(self._groups)

    def forget_empty(self) -> None:
        """What `step` does for the groups that have gone, for a standby that takes none."""
        self._groups = {key: group for key, group in self._groups.items() if group.pods or group.workloads}
        self._dirty = {key: None for key in self._dirty if key in self._groups}

    def drivers_waiting_since(self) -> Iterator[float]:
        """For each Spark driver that has no node, and each executor that has a slot but no node."""
        for group in self._groups.values():
            minimum = group.workloads.get(minimum_name(group.key[1]))
            members = {owner.uid for owner in minimum.owners} if minimum else set()
            for pod in group.pods.values():
                if (
                    pod.alive
                    and not pod.bound
                    and (pod.spark_role == DRIVER or (pod.spark_role and pod.uid in members))
                ):
                    yield pod.created

    def due(self) -> list[Key]:
        """The groups that need a step now."""
        now, dirty, self._dirty = self._state.now, self._dirty, {}
        return list(dirty | {key: None for key, when in self._alarms.items() if when <= now})

    def step(self, key: Key) -> list[Write | Event]:
        self._alarms.pop(key, None)
        if (group := self._groups.get(key)) is None or not (group.pods or group.workloads):
            self._groups.pop(key, None)
            return []
        step = Step(self._state, self._catalog, group)
        step.run()
        if step.alarms:
            self._alarms[key] = min(step.alarms)
        for action in step.actions:
            if isinstance(action, Write) and action.verb is Verb.CREATE:
                self._creating[action.key] = key
        return step.actions

    def _join(self, kind: str, key: Key, name: str) -> Group:
        group = self._group_of[kind, key] = (key[0], name)
        return self._groups.setdefault(group, Group(group))
