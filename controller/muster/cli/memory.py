"""Makes running out of memory an error that can be told. Left to itself, Linux kills the process unseen."""

import gc
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

OUT_OF_MEMORY = (
    "out of memory. Files can take 10 times their size; "
    "what `muster snapshot` prints is much smaller than what `kubectl get` does"
)
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_ROOM_FOR_LIBRARIES = 320 * 2**20
_USABLE_SHARE = 0.95  # the kernel's page tables count too


@contextmanager
def within_available_memory() -> Iterator[None]:
    """An allocation beyond what the machine or the container has left raises MemoryError."""
    if sys.platform != "linux":
        yield
        return
    import resource

    # Native libraries abort if they cannot be loaded. OpenBLAS reserves room for each core, to no use here.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] < _ROOM_FOR_LIBRARIES:
        raise MemoryError
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(OSError, KeyError):  # a sandbox may hide /proc
        most = _sizes("/proc/self/status")["VmData"] + int(_available() * _USABLE_SHARE)
        most = max(most, _ROOM_FOR_LIBRARIES)
        if soft == resource.RLIM_INFINITY or most < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (most, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Libraries and files make millions of objects, none of them garbage."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _available() -> int:
    machine, used = _sizes("/proc/meminfo"), _sizes("/proc/self/status")["VmRSS"]
    limits = (file.read_text().strip() for file in _CONTAINER_LIMITS if file.exists())
    left = [max(int(limit) - used, 0) for limit in limits if limit.isdigit()]
    return min([machine["MemAvailable"] + machine["SwapFree"], *left])


def _sizes(file: str) -> dict[str, int]:
    lines = re.findall(r"^(\w+):\s+(\d+) kB$", Path(file).read_text(), re.MULTILINE)
    return {name: int(kibibytes) * 1024 for name, kibibytes in lines}
