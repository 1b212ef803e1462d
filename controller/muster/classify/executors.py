"""The size that a Spark driver declares for its executors."""

import re

from muster.model.fields import Fields
from muster.model.frozen import Resources
from muster.model.kinds.spark import JVM_OVERHEAD, OTHER_OVERHEAD, mebibytes, overhead_of

_MIB = 2**20
_OVERHEAD = "memoryOverhead"
_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-.+|.+/.+")
# To Kubernetes these are no quantity, or less than any executor needs: 512m is half a byte.
_SPARKS_SPELLING = re.compile(r"[0-9]+([kmgtp]|(?i:[kmgtp]b))|[0-9]{1,6}")
OTHER_RUNNERS = ("org.apache.spark.deploy.PythonRunner", "org.apache.spark.deploy.RRunner")


def read_pairs(fields: Fields, key: str) -> Fields:
    """A list such as `cpu=2,memory=4Gi`."""
    items = [item for item in fields.text(key).split(",") if item.strip()]
    pairs = [[part.strip() for part in item.split("=")] for item in items]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise fields.error(key, "expected a list such as cpu=2,memory=4Gi")
    return Fields({key: dict(pairs)}, fields.path)[key]


def read_executor_requests(fields: Fields, key: str, overhead_factor: float = JVM_OVERHEAD) -> Resources:
    """Memory in Spark's spelling is the heap, as in `spark.executor.memory`, and gets Spark's overhead."""
    sizes = read_pairs(fields, key)
    requests = {}
    for name in sizes.raw:
        if name == "memory" and _SPARKS_SPELLING.fullmatch(sizes.text(name)):
            heap = mebibytes((sizes, name))
            requests[name] = (heap + (0 if _OVERHEAD in sizes else overhead_of(heap, overhead_factor))) * _MIB
        elif name == "cores":
            requests.setdefault("cpu", sizes.amount(name, "cpu"))
        elif _RESOURCE.fullmatch(name):
            requests[name] = sizes.amount(name, name)
        elif name != _OVERHEAD or "memory" not in sizes:
            expected = f"cpu, cores, memory, {_OVERHEAD} beside memory, or a resource such as nvidia.com/gpu"
            raise sizes.error(name, f"expected {expected}")
    if _OVERHEAD in sizes:
        requests["memory"] += mebibytes((sizes, _OVERHEAD)) * _MIB
    return Resources(requests)


def overhead_factor_of(driver: Fields) -> float:
    """Spark's default, which is higher for Python and R. The driver's arguments name its main class."""
    arguments = (word for container in driver["spec"].each("containers") for word in container.texts("args"))
    return OTHER_OVERHEAD if any(word in OTHER_RUNNERS for word in arguments) else JVM_OVERHEAD
