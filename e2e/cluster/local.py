"""Starting the local cluster, or joining one that is already up."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from e2e.cluster.cache import cache_folder, try_lock
from e2e.cluster.control_plane import start_api_server, start_controllers
from e2e.cluster.kueue import start_kueue
from e2e.cluster.kwok import start_kwok
from e2e.cluster.muster import LocalMuster
from e2e.cluster.operators import ALL_KINDS, JOBSET, USUAL_KINDS, start_operator
from e2e.cluster.processes import Processes
from e2e.cluster.programs import ETCD, KWOK, build, kubernetes_program, kueue_program
from e2e.cluster.site import Site
from e2e.cluster.steps import SetupError, step

_RUNS_KEPT = 10


def fetch_programs() -> None:
    programs = [ETCD, KWOK, kueue_program(), JOBSET.program]
    kubernetes_program("kubectl")
    kubernetes_program("kube-apiserver")
    for program in programs:
        build(program)


@contextmanager
def run_folder() -> Iterator[Path]:
    """A new private folder. It stays for its logs, until enough newer ones have been made."""
    runs = cache_folder() / "runs"
    runs.mkdir(parents=True, exist_ok=True)
    with try_lock(runs / "prune.lock") as pruning:
        folders = [path for path in runs.glob("run-*") if pruning]
        for old in sorted(folders, key=lambda path: path.stat().st_mtime)[:-_RUNS_KEPT]:
            with try_lock(old / "lock") as idle:
                if idle:
                    shutil.rmtree(old)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=runs))
    with try_lock(folder / "lock"):
        yield folder


def named_folder(name: str) -> Path:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise SetupError(f"a cluster's name is letters, digits and dashes, not {name!r}")
    return cache_folder() / "clusters" / name


@contextmanager
def local_cluster(
    folder: Path,
    *,
    all_kinds: bool = False,
    server_flags: Sequence[str] = (),
    controller_flags: Sequence[str] = (),
    has_shipped_limits: bool = False,
) -> Iterator[Site]:
    """Kubernetes, KWOK, JobSet and Kueue, without Muster. `all_kinds` adds the CRDs of all Kueue's kinds."""
    fetch_programs()
    kinds = ALL_KINDS if all_kinds else USUAL_KINDS
    crds = [crd for each in kinds for crd in each.crds()]
    try:
        with Processes(folder / "logs") as processes:
            site = Site(folder, processes, has_shipped_limits)
            with step("Starting etcd and the API server"):
                start_api_server(site, *server_flags)
                site.api.apply_all(crds)
            with step("Starting the scheduler, the controller manager and KWOK"):
                start_controllers(site, *controller_flags)
                start_kwok(site)
            with step(f"Starting JobSet {JOBSET.program.version}"):
                start_operator(site, JOBSET)
            with step(f"Starting Kueue {kueue_program().version}"):
                start_kueue(site, kinds)
            yield site
    finally:
        shutil.rmtree(folder / "etcd", ignore_errors=True)


@contextmanager
def joined_cluster(name: str) -> Iterator[Site]:
    """A cluster that `up --bare` left running. Only one Muster at a time can run in it."""
    folder = named_folder(name)
    with try_lock(folder / "lock") as down, try_lock(folder / "muster.lock") as free:
        if down or not free:
            problem = "is not up" if down else "already has a Muster running in it"
            raise SetupError(f"cluster {name!r} {problem}; start one with: make up BARE=1 CLUSTER=NAME")
        for log in folder.glob("logs/muster-*.log"):
            log.unlink()
        with Processes(folder / "logs") as processes:
            yield Site(folder, processes)


def start_muster(site: Site) -> LocalMuster:
    muster = LocalMuster(site)
    with step("Starting Muster"):
        muster.install()
    return muster
