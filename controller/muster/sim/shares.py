"""GPUs that pods can share, and the DRA objects that stand for them."""

import numpy as np

from muster.model.cluster import Ints
from muster.model.fields import Json
from muster.sim.inputs import WHOLE, Ask

DRIVER = "gpu.simulated"
_CAPACITY = "thousandths"


class SharedGpus:
    def __init__(self, gpus: Ints) -> None:
        self.left: Ints = WHOLE * (np.arange(gpus.max()) < gpus[:, None])
        """By row and GPU, the thousandths that are free."""

    def first_fit(self, row: int, ask: Ask) -> list[int]:
        """The GPUs that kube-scheduler would give one pod."""
        gpus: list[int] = np.flatnonzero(self.left[row] >= ask.share)[: ask.gpus].tolist()
        return gpus

    def take(self, row: int, ask: Ask, gpus: list[int]) -> int:
        """Gives how many of them were whole."""
        before = self.left[row, gpus]
        if len(gpus) != ask.gpus or (before < ask.share).any():
            raise RuntimeError("a pod was placed where its GPUs have no room")
        self.left[row, gpus] -= ask.share
        return int((before == WHOLE).sum())


def device_class() -> Json:
    return {"kind": "DeviceClass", "metadata": {"name": DRIVER}, "spec": {}}


def resource_slice(node: str, gpus: int) -> Json:
    shareable = {"allowMultipleAllocations": True, "capacity": {_CAPACITY: {"value": str(WHOLE)}}}
    devices = [{"name": str(number), **shareable} for number in range(gpus)]
    spec = {"driver": DRIVER, "nodeName": node, "devices": devices}
    return {"kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec}


def claim_template(namespace: str, ask: Ask) -> Json:
    metadata = {"namespace": namespace, "name": f"{ask.gpus}-of-{ask.share}"}
    return {"kind": "ResourceClaimTemplate", "metadata": metadata, "spec": {"spec": _claim_spec(ask)}}


def allocated_claim(pod: Json, ask: Ask, gpus: list[int]) -> Json:
    namespace, name, uid = (pod["metadata"][key] for key in ("namespace", "name", "uid"))
    share = {
        "driver": DRIVER,
        "pool": pod["spec"]["nodeName"],
        "consumedCapacity": {_CAPACITY: str(ask.share)},
    }
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}
    return {
        "kind": "ResourceClaim",
        "metadata": {"namespace": namespace, "name": name, "ownerReferences": [owner]},
        "spec": _claim_spec(ask),
        "status": {
            "allocation": {"devices": {"results": [{**share, "device": str(gpu)} for gpu in gpus]}},
            "reservedFor": [{"resource": "pods", "name": name, "uid": uid}],
        },
    }


def _claim_spec(ask: Ask) -> Json:
    part = {"capacity": {"requests": {_CAPACITY: str(ask.share)}}} if ask.share < WHOLE else {}
    exactly = {"deviceClassName": DRIVER, "count": ask.gpus, **part}
    return {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
