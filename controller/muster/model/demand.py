"""What the cluster's pods ask of accelerator nodes, as a guess at what the next ones will."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple, TypeVar

from muster.model.dra.claims import requests_in
from muster.model.resources import is_accelerator
from muster.model.selectors import NodeRule
from muster.model.shape import PodShape

K = TypeVar("K", bound=Hashable)

GPU_PRODUCT = "nvidia.com/gpu.product"
# Not every nodeSelector counts, since Muster itself writes hostnames and domains there.
_HARDWARE_LABELS = frozenset(
    (
        GPU_PRODUCT,
        "nvidia.com/gpu.family",
        "cloud.google.com/gke-accelerator",
        "k8s.amazonaws.com/accelerator",
        "karpenter.k8s.aws/instance-gpu-name",
        "node.kubernetes.io/instance-type",
    )
)
_SIGNIFICANT_BITS = 5


class Size(NamedTuple):
    cpu: int
    memory: int
    accelerators: int


class Pool(NamedTuple):
    """The nodes that a pod insists on."""

    affinity: tuple[NodeRule, ...]
    hardware: tuple[tuple[str, str], ...]


ANY_NODE = Pool((), ())


class Demand:
    """Histograms by accelerator resource. They follow from the residents, so a restart loses nothing."""

    def __init__(self) -> None:
        self.sizes: dict[str, Counter[Size]] = defaultdict(Counter)
        """Pods by size. Sizes within a few percent of one another count as one."""
        self.pools: dict[str, Counter[Pool]] = defaultdict(Counter)
        """Accelerators by pool."""
        self.sharers: Counter[Size] = Counter()
        """The pods that claim part of a device's capacity."""

    def copy(self) -> "Demand":
        other = Demand()
        other.sizes.update({name: sizes.copy() for name, sizes in self.sizes.items()})
        other.pools.update({name: pools.copy() for name, pools in self.pools.items()})
        other.sharers = self.sharers.copy()
        return other

    def count(self, shape: PodShape, sign: int) -> None:
        requests = shape.requests
        if shape.device_claims and any(request.capacity for request in requests_in(shape.device_claims)):
            self.sharers[size := _size_of(shape, 0)] += sign
            if not self.sharers[size]:
                del self.sharers[size]
        for name, amount in requests.items():
            if amount and is_accelerator(name):
                hardware = sorted(
                    label for label in shape.node_selector.items() if label[0] in _HARDWARE_LABELS
                )
                _add(self.sizes, name, _size_of(shape, amount), sign)
                _add(self.pools, name, Pool(shape.node_affinity, tuple(hardware)), sign * amount)


def _size_of(shape: PodShape, accelerators: int) -> Size:
    return Size(
        _rounded(shape.requests.get("cpu", 0)), _rounded(shape.requests.get("memory", 0)), accelerators
    )


def _rounded(amount: int) -> int:
    """Downwards, so that a size fits wherever its pods do."""
    dropped = max(amount.bit_length() - _SIGNIFICANT_BITS, 0)
    return amount >> dropped << dropped


def _add(histograms: dict[str, Counter[K]], name: str, key: K, amount: int) -> None:
    histogram = histograms[name]
    histogram[key] += amount
    if not histogram[key]:
        del histogram[key]
    if not histogram:
        del histograms[name]
