"""Times a 64-pod gang and measures memory, with DRA and with counted GPUs: `python -m e2e.bench.devices`."""

import argparse
import gc
import json
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from random import Random
from statistics import median
from uuid import UUID

import psutil

from e2e.bench import loads
from muster.cache.cache import Cache
from muster.cli.table import render
from muster.gangs.build import gang_of
from muster.kube.slim import DECODERS
from muster.model.fields import Json
from muster.model.workload import read_workload
from muster.solver.settings import Settings
from muster.solver.solve import solve
from tests import builders
from tests.plan import devices

_GPUS, _NICS, _NIC_RESOURCE = "gpu.nvidia.com", "dra.net", "example.com/nic"
_CASES = {
    "8 GPUs and 8 NICs": (8, False),
    "2 GPUs and 2 NICs": (2, False),
    "1 GPU and 1 NIC under one root": (1, True),
}


def _slices(name: str, rng: Random) -> Iterator[Json]:
    """With the attributes that NVIDIA's driver publishes."""

    def own(number: int) -> dict[str, object]:
        bus = {devices.ROOT: f"pci0000:{number}0", "resource.kubernetes.io/pciBusID": f"0000:{number}1:00.0"}
        return {"uuid": f"GPU-{UUID(int=rng.getrandbits(128))}", **bus}

    model = {
        "type": "gpu",
        "productName": "NVIDIA H100 80GB HBM3",
        "brand": "Nvidia",
        "architecture": "Hopper",
    }
    versions = {
        key: {"version": "9.0.0"} for key in ("cudaComputeCapability", "driverVersion", "cudaDriverVersion")
    }
    yield devices.slice_of(
        name, [devices.device(f"gpu-{n}", own(n) | model | versions, "80Gi") for n in range(8)], _GPUS
    )
    yield devices.slice_of(
        name, [devices.device(f"nic-{n}", {**own(n), "rdma": True}) for n in range(8)], _NICS
    )


def _template(size: int, is_aligned: bool, has_dra: bool) -> tuple[Json, list[Json]]:
    """A pod template, and what it names."""
    if not has_dra:
        return builders.template(8 * size, gpus=size, resources={_NIC_RESOURCE: size}), []
    memory = f"device.capacity['{_GPUS}'].memory.compareTo(quantity('40Gi')) >= 0"
    requests = devices.request(size, memory, of=_GPUS), devices.request(size, of=_NICS, name="nic")
    constraints = [{"matchAttribute": devices.ROOT}] if is_aligned else []
    name = f"{size}-{is_aligned}"
    return devices.claiming(name, cpu=8 * size), [
        devices.claim_template(name, *requests, constraints=constraints)
    ]


def _objects(nodes: int, has_dra: bool) -> Iterator[Json]:
    """Half of the nodes are full, a quarter run pods of one GPU and one NIC each, and the rest are empty."""
    rng, identities = Random(1), Random(2)
    if has_dra:
        is_gpu = f"device.driver == '{_GPUS}' && device.attributes['{_GPUS}'].type == 'gpu'"
        yield from (devices.device_class(_GPUS, is_gpu), devices.device_class(_NICS))
    for node in filter(None, loads.empty_cluster(nodes).nodes):
        counted = {} if has_dra else {"gpus": 8, "resources": {_NIC_RESOURCE: 8}}
        yield builders.node(node.name, 128, "1Ti", labels=dict(node.labels), **counted)
        yield from _slices(node.name, identities) if has_dra else ()
        singles = [[number] for number in rng.sample(range(8), rng.randint(1, 7))]
        for held in rng.choice([[list(range(8))], [list(range(8))], singles, []]):
            name, (template, named) = f"{node.name}-{held[0]}", _template(len(held), False, has_dra)
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": True}
            yield from (*named, builders.pod(name, template, node=node.name, ownerReferences=[owner]))
            if has_dra:
                claim = devices.allocated(
                    name, node.name, *(f"gpu-{n}" for n in held), pods=[name], driver=_GPUS
                )
                results = claim["status"]["allocation"]["devices"]["results"]
                results += [results[0] | {"driver": _NICS, "device": f"nic-{number}"} for number in held]
                claim["metadata"]["ownerReferences"] = [owner | {"apiVersion": "v1", "kind": "Pod"}]
                yield claim


def measure(nodes: int, rounds: int, has_dra: bool) -> tuple[float, float, dict[str, list[float]]]:
    """MiB, CPU seconds to read the cluster, and by case the CPU milliseconds of each snapshot and solve."""
    process, cache = psutil.Process(), Cache()
    before = process.memory_info().rss

    def put(obj: Json) -> float:
        text, started = json.dumps(obj).encode(), time.process_time()
        key = obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
        cache.put(obj["kind"], key, DECODERS[obj["kind"]](text))  # type: ignore[arg-type]
        return time.process_time() - started

    reading = sum(map(put, _objects(nodes, has_dra)))
    gc.freeze()  # as the controller does
    solve(cache.snapshot().cluster, loads.single_pod(Random(0)), Settings(loads.LEVELS))
    times: dict[str, list[float]] = {}
    for case, (size, is_aligned) in _CASES.items():
        template, named = _template(size, is_aligned, has_dra)
        sum(map(put, named))
        gang = gang_of(read_workload(builders.workload("gang", builders.Role("main", template, 64))), cache)
        for number in range(rounds):
            started = time.process_time()
            plan = solve(cache.snapshot().cluster, gang, Settings(loads.LEVELS))
            times.setdefault(case, []).append(1000 * (time.process_time() - started))
            if not (plan.placed and plan.pinnable):
                raise SystemExit(f"{case}: {plan.reason}")
            for booking in plan.bookings(gang, (case, number)):  # each solve meets another cluster
                cache.cluster.add(booking)
    return (process.memory_info().rss - before) / 2**20, reading, times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=11, help="gangs of each kind")
    args = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        counted, dra = (
            pool.submit(measure, args.nodes, args.rounds, flag).result() for flag in (False, True)
        )
    rows = [("Memory, MiB", counted[0], dra[0]), ("Reading the cluster, s", counted[1], dra[1])]
    for case in _CASES:
        rows.append((f"{case}: the first, ms", counted[2][case][0], dra[2][case][0]))
        rows.append((f"{case}: median, ms", median(counted[2][case]), median(dra[2][case])))
    print(
        render(
            ("", "COUNTED", "DRA", "RATIO"),
            [[name, f"{a:.1f}", f"{b:.1f}", f"{b / a:.1f}"] for name, a, b in rows],
        )
    )


if __name__ == "__main__":
    main()
