"""kube-scheduler: resources, selectors, node affinity, taints and nominations. It never preempts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from muster.api import keys
from muster.model.fields import Fields, Json
from muster.model.podrules import REQUIRED
from muster.model.selectors import read_node_rule
from muster.model.taints import Taint, read_taints, read_tolerations, untolerated
from muster.standins.apiserver import ApiServer, Change
from muster.standins.clock import WorkQueue
from muster.standins.objects import (
    Key,
    condition,
    conditions_with,
    has_ended,
    is_terminating,
    is_true,
    key_of,
    labels_of,
    requests_of,
    status_of,
)

_ANYWHERE = ""


@dataclass(frozen=True, slots=True)
class NodeInfo:
    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, int]

    @classmethod
    def of(cls, node: Json) -> "NodeInfo":
        root = Fields(node)
        taints = read_taints(root["spec"], "taints")
        if root["spec"].flag("unschedulable"):
            taints += (Taint("node.kubernetes.io/unschedulable", "", "NoSchedule"),)
        if not is_true(node, "Ready"):
            taints += (Taint("node.kubernetes.io/not-ready", "", "NoSchedule"),)
        return cls(node["metadata"]["name"], labels_of(node), taints, root["status"].resources("allocatable"))


class PodInfo:
    """What decides where a pod, or one made from a template, may go."""

    def __init__(self, pod: Json, requests: Mapping[str, int] | None = None) -> None:
        spec = Fields(pod["spec"])
        self.requests = requests or requests_of(pod)
        self.selector = spec.labels("nodeSelector")
        self._rules = read_node_rule(spec["affinity"]["nodeAffinity"], REQUIRED, "")
        self._tolerations = read_tolerations(spec)

    def fits(self, node: NodeInfo, used: Mapping[str, int]) -> bool:
        return (
            all(used.get(name, 0) + n <= node.allocatable.get(name, 0) for name, n in self.requests.items())
            and self.selector.items() <= node.labels.items()
            and all(rule.matches(node.name, node.labels) for rule in self._rules)
            and not untolerated(node.taints, self._tolerations)
        )


def is_unschedulable(pod: Json) -> bool:
    return condition(pod, "PodScheduled").get("reason") == "Unschedulable"


class Scheduler:
    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self.nodes: dict[str, NodeInfo] = {}
        self.used: dict[str, Counter[str]] = defaultdict(Counter)
        self._by_hostname: dict[str, dict[str, None]] = defaultdict(dict)
        self._bound: dict[Key, tuple[str, Mapping[str, int]]] = {}
        self._requests: dict[Key, Mapping[str, int]] = {}
        self._nominated: dict[str, dict[Key, Json]] = defaultdict(dict)
        self._refused: dict[str, dict[Key, None]] = defaultdict(dict)
        """The pods to try again when a node changes, by the hostname that they select."""
        self._queue = WorkQueue(api.clock, "kube-scheduler", self._schedule)
        api.watch("Node", self._on_node)
        api.watch("Pod", self._on_pod)

    def _on_node(self, change: Change) -> None:
        name = change.key[1]
        if old := self.nodes.pop(name, None):
            del self._by_hostname[old.labels.get(keys.HOSTNAME, "")][name]
        if change.new:
            node = self.nodes[name] = NodeInfo.of(change.new)
            self._by_hostname[node.labels.get(keys.HOSTNAME, "")][name] = None
            self._retry(name)

    def _on_pod(self, change: Change) -> None:
        key, old, pod = change.key, change.old, change.new
        if old and (nominated := _nomination_of(old)):
            del self._nominated[nominated][key]
            if not pod or _nomination_of(pod) != nominated:
                self._retry(nominated)
        if pod is None or has_ended(pod):
            self._requests.pop(key, None)
            if bound := self._bound.pop(key, None):
                self.used[bound[0]].subtract(bound[1])
                self._retry(bound[0])
        elif node := pod["spec"].get("nodeName"):
            if key not in self._bound:
                self._bound[key] = node, self._requests_of(key, pod)
                self.used[node].update(self._bound[key][1])
        elif not pod["spec"].get("schedulingGates") and not (old and old["spec"] == pod["spec"]):
            self._queue.add(key)
        if pod and (nominated := _nomination_of(pod)):
            self._nominated[nominated][key] = pod
            self._queue.add(key)

    def _requests_of(self, key: Key, pod: Json) -> Mapping[str, int]:
        if key not in self._requests:
            self._requests[key] = requests_of(pod)
        return self._requests[key]

    def _retry(self, name: str) -> None:
        if node := self.nodes.get(name):
            for hostname in (node.labels.get(keys.HOSTNAME, ""), _ANYWHERE):
                for key in self._refused.pop(hostname, ()):
                    self._queue.add(key)

    def _schedule(self, key: Key) -> None:
        pod = self._api.get("Pod", key)
        if not pod or self._is_held_back(pod):
            return
        info, now = PodInfo(pod, self._requests_of(key, pod)), self._api.clock.now
        hostname = info.selector.get(keys.HOSTNAME, _ANYWHERE)
        names: Iterable[str] = self._by_hostname[hostname] if hostname else self.nodes
        fitting = [name for name in names if self._fits(pod, info, name)]
        if not fitting:
            self._refused[hostname][key] = None
            refusal = conditions_with(pod, now, PodScheduled=(False, "Unschedulable"))
            self._api.patch("Pod", key, {"status": {"conditions": refusal}})
            return
        nominated = _nomination_of(pod)
        self._bind(pod, nominated if nominated in fitting else min(fitting, key=self._allocated))

    def _is_held_back(self, pod: Json) -> bool:
        return is_terminating(pod) or bool(pod["spec"].get("nodeName") or pod["spec"].get("schedulingGates"))

    def _fits(self, pod: Json, info: PodInfo, node: str) -> bool:
        return info.fits(self.nodes[node], self._taken(node, key_of(pod), pod))

    def _bind(self, pod: Json, node: str) -> None:
        scheduled = conditions_with(pod, self._api.clock.now, PodScheduled=(True, ""))
        status = {"conditions": scheduled, "nominatedNodeName": None}
        self._api.patch("Pod", key_of(pod), {"spec": {"nodeName": node}, "status": status})

    def _taken(self, node: str, key: Key, pod: Json) -> Mapping[str, int]:
        """The node's bound pods, and the others nominated to it that the pod does not outrank."""
        taken = self.used[node]
        for other_key, other in self._nominated[node].items():
            if other_key != key and other["spec"].get("priority", 0) >= pod["spec"].get("priority", 0):
                taken = taken + Counter(self._requests_of(other_key, other))
        return taken

    def _allocated(self, node: str) -> float:
        """The default score, LeastAllocated."""
        allocatable = self.nodes[node].allocatable
        return sum(self.used[node][name] / (allocatable.get(name) or 1) for name in ("cpu", "memory"))


def _nomination_of(pod: Json) -> str:
    return "" if pod["spec"].get("nodeName") else str(status_of(pod).get("nominatedNodeName", ""))
