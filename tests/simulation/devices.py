"""Dynamic Resource Allocation: a driver, the claim controller and kube-scheduler's first fit.

Every node has two fast and two slow NICs of one class. A template is named for what it asks: `fast-2`.
"""

from functools import partial

from muster.standins.clock import WorkQueue
from muster.standins.objects import controlled_by, has_ended
from muster.standins.scheduler import Scheduler
from tests.plan import devices
from tests.plan.devices import NICS
from tests.simulation.checker import NICS_OF_A_SPEED, SPEEDS

_NICS = {f"{speed}-{number}": speed for speed in SPEEDS for number in range(NICS_OF_A_SPEED)}


def objects():
    yield devices.device_class(NICS)
    for speed in SPEEDS:
        for count in range(1, NICS_OF_A_SPEED + 1):
            request = devices.request(count, f"device.attributes['{NICS}'].speed == '{speed}'", of=NICS)
            yield devices.claim_template(f"{speed}-{count}", request)


def claims_for(size, rng):
    """What each pod of a gang of this size claims, so that two nodes can take them all."""
    count = rng.randint(1, NICS_OF_A_SPEED) if size <= 2 else 1
    return [{"name": "nic", "resourceClaimTemplateName": f"{rng.choice(SPEEDS)}-{count}"}]


class DeviceScheduler(Scheduler):
    """With the other two programs. A pod's claim has the pod's uid for a name."""

    def __init__(self, api):
        super().__init__(api)
        self._claims = WorkQueue(api.clock, "claim controller", self._tend_claim)
        self._claimants, self._allocated_to = {}, {}
        api.watch("Node", self._on_driver_node)
        api.watch("Pod", self._on_claimant)
        api.watch("ResourceSlice", lambda change: self._retry(change.key[1].removesuffix(f"-{NICS}")))

    def _on_driver_node(self, change):
        if not (change.old and change.new):
            self._api.clock.after(self._api.clock.delays("driver"), partial(self._publish, change.key[1]))

    def _publish(self, node):
        key = "", f"{node}-{NICS}"
        if self._api.get("Node", ("", node)):
            nics = [devices.device(name, {"speed": speed}) for name, speed in _NICS.items()]
            self._api.create(devices.slice_of(node, nics, NICS))
        elif self._api.get("ResourceSlice", key):
            self._api.delete("ResourceSlice", key)

    def _on_claimant(self, change):
        pod = change.new or change.old
        if pod["spec"].get("resourceClaims"):
            self._claimants[_claim_of(pod)] = change.key
            self._claims.add(_claim_of(pod))

    def _tend_claim(self, key):
        pod, claim = self._api.get("Pod", self._claimants[key]), self._api.get("ResourceClaim", key)
        if not pod or has_ended(pod) or _claim_of(pod) != key:
            if claim:
                self._api.delete("ResourceClaim", key)
            if allocation := self._allocated_to.pop(key, None):
                self._retry(allocation[0])
        elif not claim:
            template = self._api.get("ResourceClaimTemplate", ("default", _template_of(pod)))
            claim = devices.resource_claim(key[1], namespace=key[0], ownerReferences=controlled_by(pod))
            self._api.create(claim | template["spec"])
            self._queue.add(self._claimants[key])

    def _is_held_back(self, pod):
        lacks_claim = pod["spec"].get("resourceClaims") and not self._api.get("ResourceClaim", _claim_of(pod))
        return lacks_claim or super()._is_held_back(pod)

    def _fits(self, pod, info, node):
        return super()._fits(pod, info, node) and self._first_free(pod, node) is not None

    def _bind(self, pod, node):
        if names := self._first_free(pod, node):
            self._allocated_to[_claim_of(pod)] = node, names
            status = devices.allocated("", node, *names, driver=NICS)["status"]
            consumer = {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
            self._api.patch("ResourceClaim", _claim_of(pod), {"status": status | {"reservedFor": [consumer]}})
        super()._bind(pod, node)

    def _first_free(self, pod, node):
        """None if there are too few."""
        if not pod["spec"].get("resourceClaims"):
            return []
        speed, count = _template_of(pod).split("-")
        taken = {name for own, names in self._allocated_to.values() if own == node for name in names}
        free = [name for name in _NICS if _NICS[name] == speed and name not in taken]
        is_published = self._api.get("ResourceSlice", ("", f"{node}-{NICS}"))
        return free[: int(count)] if is_published and len(free) >= int(count) else None


def _claim_of(pod):
    return pod["metadata"]["namespace"], pod["metadata"]["uid"]


def _template_of(pod):
    return pod["spec"]["resourceClaims"][0]["resourceClaimTemplateName"]
