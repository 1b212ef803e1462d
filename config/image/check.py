"""The last step of the image's build, which fails if prune.sh has dropped something that Muster needs.

Python also keeps the bytecode of what is loaded here, which it cannot do later under a read-only root.
"""

import ast
import io
import json
import pkgutil
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module, resources
from inspect import getsource
from pathlib import Path
from threading import Thread
from types import ModuleType

from ortools.sat.python import cp_model

from muster.cli.main import main
from muster.reconcile.sandbox import Sandbox
from muster.solver.cpsat.engine import Limits

SAMPLE = resources.files("muster") / "samples" / "cluster.yaml"
DEVICES = Path(__file__).with_name("devices.yaml")


def import_all(package: str) -> None:
    for found in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        if not found.name.endswith(".__main__"):
            import_deferred(import_module(found.name))


def import_deferred(module: ModuleType) -> None:
    """Run the imports that are inside its functions."""
    for function in ast.walk(ast.parse(getsource(module))):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            for statement in ast.walk(function):
                if isinstance(statement, ast.Import | ast.ImportFrom):
                    exec(ast.unparse(statement), {"__package__": module.__package__})


def muster(*arguments: object, saying: str, status: int = 0) -> None:
    with redirect_stdout(io.StringIO()) as said, redirect_stderr(said):
        ended = main(list(map(str, arguments)))
    if ended != status or saying not in said.getvalue():
        raise SystemExit(
            f"muster {arguments[0]} gave {ended}, not {status} and {saying!r}:\n{said.getvalue()}"
        )


def run_on_files(scratch: Path) -> None:
    muster("plan", "--sample", f"--html={scratch / 'plan.html'}", saying="gpu-b2")
    muster("plan", "-f", DEVICES, saying="large")
    muster("classify", "-f", SAMPLE, saying="service")
    muster("explain", "train", "-f", SAMPLE, saying="gpu-b2")
    muster("map", "-f", SAMPLE, saying="r2")
    muster("defrag", "-f", SAMPLE, saying="Placed")
    jobs = scratch / "jobs.csv"
    jobs.write_text("name,submission_time,duration,num_gpu\ncafé,2025-01-31 09:00:00,2:00:00,8\n", "cp1252")
    muster("simulate", "fill", "-f", SAMPLE, "--pods", jobs, "-o=json", saying="idleGpus")
    muster("simulate", "replay", "-f", SAMPLE, "--trace", jobs, "-o=json", saying="utilisation")


def solve_in_child() -> None:
    model = cp_model.CpModel()
    model.add(2 * model.new_int_var(0, 9, "") == 6)
    with Sandbox() as sandbox:
        answer = sandbox.solve(model.proto, Limits(work=1, seconds=60, first_will_do=True))
    if answer.values != [3]:
        raise SystemExit(f"the solver's child answered {answer}")


class Forbidding(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_error(403)

    def log_message(self, format: str, *args: object) -> None:
        pass


def send_request(scratch: Path) -> None:
    """The Kubernetes client loads its parts as they are used, so importing it is not enough."""
    with HTTPServer(("127.0.0.1", 0), Forbidding) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        kubeconfig = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        (file := scratch / "kubeconfig").write_text(json.dumps(kubeconfig))
        muster("snapshot", f"--kubeconfig={file}", saying="may not list", status=2)
        server.shutdown()


if __name__ == "__main__":
    import_all("muster")
    import_all("muster_webhooks")
    with tempfile.TemporaryDirectory() as scratch:
        run_on_files(Path(scratch))
        send_request(Path(scratch))
    solve_in_child()
