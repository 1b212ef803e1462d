"""Other schedulers' requests for part of a GPU, and the ResourceClaimTemplate that says the same."""

import math
import re

from muster.model.fields import Fields

HAMI_RESOURCES = ("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")

_WHOLE_GPU = {"gpu-fraction": 1, "nvidia.com/gpumem-percentage": 100, "nvidia.com/gpucores": 100}
"""The value that stands for all of a GPU. The other markers are in MiB."""
_EXAMPLE_GIB = 80


def claim_for(fields: Fields, key: str) -> str:
    """Advice for the marker under `key`."""
    text = fields.text(key).strip()
    amount = float(text) if re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", text) else _WHOLE_GPU.get(key, 2048) / 2
    mebibytes = math.ceil(amount / _WHOLE_GPU[key] * _EXAMPLE_GIB * 1024 if key in _WHOLE_GPU else amount)
    request = f"deviceClassName: gpu.nvidia.com, capacity: {{requests: {{memory: {mebibytes}Mi}}}}"
    assumed = f" (here of a GPU of {_EXAMPLE_GIB}Gi)" if key in _WHOLE_GPU else ""
    return (
        f"claim the share through DRA{assumed}: create "
        "{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpu-share}, "
        "spec: {spec: {devices: {requests: [{name: gpu, exactly: {" + request + "}}]}}}}, and give the pod "
        "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu-share}] and its container "
        "resources.claims: [{name: gpu}]"
    )
