"""Volcano's scheduler and controller manager, for the benchmarks. Its admission webhook does not run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from e2e.cluster.api import Json, Objects, read_yaml, write_yaml
from e2e.cluster.control_plane import BURST, QPS
from e2e.cluster.programs import GoProgram, build
from e2e.cluster.site import Site

MODULE, VERSION = "volcano.sh/volcano", "v1.14.1"
SCHEDULER = GoProgram(
    "volcano-scheduler",
    MODULE,
    VERSION,
    "/cmd/scheduler",
    "config/crd",
    own_libraries=(f"volcano.sh/apis@{VERSION}",),  # its go.mod names a folder that the module lacks
    shares_libraries=False,
)
CONTROLLERS = replace(SCHEDULER, name="volcano-controllers", package="/cmd/controller-manager", manifests="")

JOB, QUEUE = "Job.batch.volcano.sh", "Queue.scheduling.volcano.sh"
_GPU = "nvidia.com/gpu"


def install_volcano(site: Site) -> None:
    """Compiles it if need be, and adds its CRDs."""
    build(CONTROLLERS)
    site.api.apply_all(read_yaml(*sorted(build(SCHEDULER).manifests.glob("*/bases/*.yaml"))))


@contextmanager
def running_volcano(site: Site, *, has_sla: bool = False) -> Iterator[None]:
    """With `has_sla`, it keeps room for a job that has waited a second. Neither program opens a port."""
    config = write_yaml(site.folder / "volcano.yaml", _config(has_sla))
    common = [f"--kubeconfig={site.kubeconfig}", "--leader-elect=false"]
    common += [] if site.has_shipped_limits else [f"--kube-api-qps={QPS}", f"--kube-api-burst={BURST}"]
    flags = {
        SCHEDULER: [f"--scheduler-conf={config}", "--cache-dumper=false"],
        CONTROLLERS: ["--worker-threads=50", "--worker-threads-for-gc=5"],
    }
    with ExitStack() as stack:
        for program, own in flags.items():
            command = [str(build(program).binary), *common, *own]
            site.processes.start(program.name, command, env={"DEBUG_SOCKET_DIR": str(site.folder)})
            stack.callback(site.processes.kill, program.name)
        site.processes.wait_until(SCHEDULER.name, lambda: site.api.get(QUEUE, "default"))
        yield


def _config(has_sla: bool) -> Json:
    """The chart's, with topology, bin packing of GPUs and preemption.

    `enqueue` is left out. It counts gangs that can never be placed against the cluster's size, which
    shuts out those behind them, and on a full cluster it keeps an urgent gang from preempting.
    """

    def packing(prefix: str) -> Json:
        return {f"{prefix}.resources": _GPU, f"{prefix}.resources.{_GPU}": 2, f"{prefix}.cpu": 5}

    first: Objects = [
        {"name": "priority"},
        {"name": "gang", "enablePreemptable": False},
        {"name": "conformance"},
    ]
    # In the tier of `gang`, its refusal to keep room for part of a gang would outweigh `sla`.
    sla: Objects = (
        [{"plugins": [{"name": "sla", "arguments": {"sla-waiting-time": "1s"}}]}] if has_sla else []
    )
    second = [
        {"name": "drf", "enablePreemptable": False},
        {"name": "predicates"},
        {"name": "proportion"},
        {"name": "nodeorder", "arguments": {"leastrequested.weight": 0}},
        {"name": "binpack", "arguments": {"binpack.weight": 10} | packing("binpack")},
        {"name": "network-topology-aware", "arguments": {"weight": 10} | packing("hypernode.binpack")},
    ]
    return {
        "actions": "allocate, preempt, backfill",
        "configurations": [{"name": "preempt", "arguments": {"enableTopologyAwarePreemption": True}}],
        "tiers": [*sla, {"plugins": first}, {"plugins": second}],
    }
