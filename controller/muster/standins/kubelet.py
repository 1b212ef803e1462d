"""The kubelets of all nodes. It also removes the pods that no kubelet would: unbound, or of a lost node."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from muster.model.fields import Json
from muster.standins.apiserver import ApiServer, Change
from muster.standins.objects import Key, conditions_with, has_ended, is_terminating

RUN_SECONDS = "simulation.muster.dev/run-seconds"
"""The annotation that says after how long a pod succeeds. Without it, a pod runs until it is deleted."""


class Kubelet:
    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self._pods: dict[str, dict[Key, None]] = defaultdict(dict)
        api.watch("Pod", self._on_pod)
        api.watch("Node", self._on_node)

    def _on_pod(self, change: Change) -> None:
        key, old, pod = change.key, change.old, change.new
        if old and not pod:
            self._pods[old["spec"].get("nodeName", "")].pop(key, None)
        if not pod:
            return
        delays, node = self._api.clock.delays, pod["spec"].get("nodeName")
        if node and key not in self._pods[node]:
            self._pods[node][key] = None
            self._later(delays("kubelet"), self._start, key, pod)
        if is_terminating(pod) and not (old and is_terminating(old)):
            self._later(delays("terminating pod" if node else "job controller"), self._stop, key, pod)

    def _on_node(self, change: Change) -> None:
        for key in () if change.new else self._pods[change.key[1]]:
            self._later(self._api.clock.delays("pod collector"), self._stop, key, self._api.all("Pod")[key])

    def _later(self, seconds: float, action: Callable[[Key, Json], None], key: Key, pod: Json) -> None:
        self._api.clock.after(seconds, partial(self._if_present, action, key, pod["metadata"]["uid"]))

    def _if_present(self, action: Callable[[Key, Json], None], key: Key, uid: str) -> None:
        if (pod := self._api.get("Pod", key)) and pod["metadata"]["uid"] == uid:
            action(key, pod)

    def _start(self, key: Key, pod: Json) -> None:
        if self._is_live(pod):
            self._set_phase(key, pod, "Running")
            seconds = (pod["metadata"].get("annotations") or {}).get(RUN_SECONDS, math.inf)
            self._later(float(seconds), self._succeed, key, pod)

    def _succeed(self, key: Key, pod: Json) -> None:
        if self._is_live(pod):
            self._set_phase(key, pod, "Succeeded")

    def _stop(self, key: Key, pod: Json) -> None:
        if not has_ended(pod):
            self._set_phase(key, pod, "Failed")
        self._api.remove("Pod", key)

    def _is_live(self, pod: Json) -> bool:
        has_node = self._api.get("Node", ("", pod["spec"]["nodeName"])) is not None
        return has_node and not (has_ended(pod) or is_terminating(pod))

    def _set_phase(self, key: Key, pod: Json, phase: str) -> None:
        conditions = conditions_with(pod, self._api.clock.now, Ready=(phase == "Running", ""))
        self._api.patch("Pod", key, {"status": {"phase": phase, "conditions": conditions}})
