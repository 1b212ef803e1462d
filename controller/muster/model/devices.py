"""How a node's GPUs are linked to one another."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import repeat

from muster.model.dra.slices import ResourceSlice

CLIQUE = "nvidia.com/gpu.clique"
_PRODUCT = "nvidia.com/gpu.product"
_LINKED_PRODUCT = re.compile(r"SXM|NVL|HBM3|\b(G?[BH]200|G?B300)\b")
_FABRIC_LABELS = (
    "network.kubenexus.io/fabric-type",
    "gpu.kubenexus.io/topology",
    "topology.kubenexus.io/gpu",
)
_PCIE_ROOT = "attributes", "resource.kubernetes.io", "pcieRoot"


def has_nvlink(labels: Mapping[str, str]) -> bool:
    """Whether the node's labels show NVLink or NVSwitch between its GPUs."""
    return (
        CLIQUE in labels
        or _LINKED_PRODUCT.search(labels.get(_PRODUCT, "").upper()) is not None
        or any(labels.get(key, "").lower() in ("nvlink", "nvswitch") for key in _FABRIC_LABELS)
    )


def gpus_under_one_root(slices: Iterable[ResourceSlice]) -> int:
    """The most GPUs that share a PCIe root, from one node's ResourceSlices."""
    roots: Counter[object] = Counter()
    for one in slices:
        if "gpu" in one.pool[0].split("."):
            types = one.columns.get(("attributes", one.pool[0], "type")) or repeat(None)
            pairs = zip(one.columns.get(_PCIE_ROOT, ()), types, strict=False)
            roots.update(root for root, kind in pairs if root and kind in (None, "gpu"))
    return max(roots.values(), default=0)
