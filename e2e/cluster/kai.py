"""KAI's scheduler, binder and pod grouper, for the benchmarks. Its operator and webhooks do not run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from e2e.cluster.api import answers, read_yaml
from e2e.cluster.control_plane import BURST, QPS
from e2e.cluster.processes import LOOPBACK
from e2e.cluster.programs import GoProgram, build, module_folder
from e2e.cluster.site import Site

MODULE, VERSION = "github.com/kai-scheduler/KAI-scheduler", "v0.19.0"
SCHEDULER, BINDER, POD_GROUPER = _PROGRAMS = tuple(
    GoProgram(f"kai-{name}", MODULE, VERSION, f"/cmd/{name}")
    for name in ("scheduler", "binder", "podgrouper")
)


def install_kai(site: Site) -> None:
    """Compiles it if need be, and adds the CRDs of its chart."""
    for program in _PROGRAMS:
        build(program)
    chart = module_folder(MODULE, VERSION, "deployments/kai-scheduler")
    site.api.apply_all(read_yaml(*sorted(chart.glob("crds/*.yaml"))))


@contextmanager
def running_kai(site: Site) -> Iterator[None]:
    """With the actions and plugins that it has by default, which pack nodes and follow the topology."""
    rates = [] if site.has_shipped_limits else [f"--qps={QPS}", f"--burst={BURST}"]
    address, plugins = f"{LOOPBACK}:{site.processes.free_port()}", site.processes.free_port()
    no_ports = ["--health-probe-bind-address=0", "--metrics-bind-address=0"]
    flags = {
        SCHEDULER: [f"--listen-address={address}", f"--plugin-server-port={plugins}"],
        BINDER: no_ports,
        POD_GROUPER: no_ports,
    }
    with ExitStack() as stack:
        for program, own in flags.items():
            command = [str(build(program).binary), *own, *rates]
            site.processes.start(program.name, command, env={"KUBECONFIG": str(site.kubeconfig)})
            stack.callback(site.processes.kill, program.name)
        site.processes.wait_until(SCHEDULER.name, lambda: answers(f"http://{address}/metrics"))
        yield
