"""What a pod requests, computed as the API server and kube-scheduler compute it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from muster.model.fields import Fields
from muster.model.frozen import FrozenMap, Resources

PODS = "pods"
DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"
"""With the name of a DeviceClass, the resource that stands for its devices."""
_COMPUTE = ("cpu", "memory")
_ACCELERATOR_SUFFIXES = ("/gpu", "/gpu.shared", "/tpu", "/gaudi", "/neuron", "/neuroncore", "/neurondevice")
_ACCELERATOR_PREFIXES = ("nvidia.com/mig-", "gpu.intel.com/i915", "gpu.intel.com/xe", f"{DEVICE_CLASS}gpu.")


@lru_cache(maxsize=1024)
def is_accelerator(resource: str) -> bool:
    """GPUs, their MIG profiles and time slices, and other vendors' training chips."""
    return resource.endswith(_ACCELERATOR_SUFFIXES) or resource.startswith(_ACCELERATOR_PREFIXES)


def accelerators_in(amounts: Mapping[str, int]) -> int:
    return sum(amount for name, amount in amounts.items() if is_accelerator(name))


def largest(*requests: Mapping[str, int]) -> Resources:
    names = dict.fromkeys(name for request in requests for name in request)
    return FrozenMap({name: max(request.get(name, 0) for request in requests) for name in names})


@dataclass(frozen=True, slots=True)
class Defaults:
    """What a namespace's LimitRanges give a container that names no amount."""

    requests: Resources = field(default_factory=Resources)
    limits: Resources = field(default_factory=Resources)
    before_limits: bool = False
    """Whether a container that names only a limit gets the default request, and not that limit."""


@dataclass(frozen=True, slots=True)
class Aligned:
    """The part of a container's requests that a kubelet may have to find inside one NUMA zone."""

    requests: Resources
    transient: bool = False  # an init container, whose resources are reused once it ends


@dataclass(frozen=True, slots=True)
class _Container:
    requests: dict[str, int]
    limits: dict[str, int]
    transient: bool


def read_limit_ranges(limit_ranges: Iterable[Fields]) -> Defaults:
    requests: dict[str, int] = {}
    limits: dict[str, int] = {}
    for limit_range in limit_ranges:
        for item in limit_range["spec"].each("limits"):
            if item.text("type") == "Container":
                default = item.resources("max") | item.resources("default")
                limits = default | limits
                requests = item.resources("min") | default | item.resources("defaultRequest") | requests
    return Defaults(FrozenMap(requests), FrozenMap(limits))


def read_demand(
    pod: Fields, defaults: Defaults, overhead: Resources
) -> tuple[Resources, tuple[Aligned, ...]]:
    """A pod's requests, with its one pod slot, and what of them is subject to NUMA alignment."""
    containers = _read_containers(pod, defaults)
    total = peak((container.requests, container.transient) for container in containers)
    pod_level = pod["spec"]["resources"]
    if pod_level:
        asked = pod_level.resources("requests")
        held = _while_resized(pod, asked, pod["status"])
        total = Counter(pod_level.resources("limits") | total | {name: held.get(name, 0) for name in asked})
    total.update(overhead)
    total[PODS] = 1
    # The CPU and memory managers align Guaranteed pods only, and skip those with pod-level resources.
    guaranteed = not pod_level and all(
        container.limits.get(name, 0) == container.requests.get(name) != 0
        for container in containers
        for name in _COMPUTE
    )
    aligned = (
        Aligned(_aligned_part(container.requests, guaranteed), container.transient)
        for container in containers
    )
    return (
        FrozenMap({name: amount for name, amount in total.items() if amount}),
        tuple(container for container in aligned if container.requests),
    )


def peak(containers: Iterable[tuple[Mapping[str, int], bool]]) -> Counter[str]:
    """The most in use at once, given (requests, whether it ends before the next starts) in starting order."""
    running: Counter[str] = Counter()
    highest: Counter[str] = Counter()
    for requests, transient in containers:
        for name, amount in requests.items():
            highest[name] = max(highest[name], running[name] + amount)
            if not transient:
                running[name] += amount
    return highest


def _read_containers(pod: Fields, defaults: Defaults) -> list[_Container]:
    spec, status = pod["spec"], pod["status"]
    if not spec.each("containers"):
        raise spec.error("containers", "a pod needs at least one container")
    statuses = {
        entry.text("name"): entry
        for entry in status.each("containerStatuses") + status.each("initContainerStatuses")
    }
    found = []
    for key in ("initContainers", "containers"):
        for container in spec.each(key):
            limits = container["resources"].resources("limits")
            implied = limits | defaults.requests if defaults.before_limits else defaults.requests | limits
            requests = implied | container["resources"].resources("requests")
            transient = key == "initContainers" and container.text("restartPolicy") != "Always"
            if not transient and container.text("name") in statuses:
                requests = _while_resized(pod, requests, statuses[container.text("name")])
            found.append(_Container(requests, defaults.limits | limits, transient))
    return found


def _while_resized(pod: Fields, requests: Mapping[str, int], status: Fields) -> dict[str, int]:
    """The largest of what a container or pod asks for, has been allocated, and runs with.

    What it asks for does not count once the kubelet has refused it for good.
    """
    if "resources" not in status:
        return dict(requests)
    if is_resize_infeasible(pod):
        requests = {name: amount for name, amount in requests.items() if name not in _COMPUTE}
    return dict(
        largest(requests, status["resources"].resources("requests"), status.resources("allocatedResources"))
    )


def is_resize_infeasible(pod: Fields) -> bool:
    return any(
        condition.text("type") == "PodResizePending" and condition.text("reason") == "Infeasible"
        for condition in pod["status"].each("conditions")
    )


def _aligned_part(requests: Mapping[str, int], guaranteed: bool) -> Resources:
    def is_aligned(name: str, amount: int) -> bool:
        if "/" in name:
            return True
        if name == "cpu":
            return guaranteed and amount % 1000 == 0
        return guaranteed and name != "ephemeral-storage"

    return FrozenMap(
        {name: amount for name, amount in requests.items() if amount and is_aligned(name, amount)}
    )
