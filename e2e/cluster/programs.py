"""The cluster's programs: Kubernetes from conda-forge, the rest compiled from Go modules."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from e2e.cluster.cache import cache_folder, cached
from e2e.cluster.processes import Processes
from e2e.cluster.steps import SetupError

_PACKAGED_KUBERNETES = "1.34"
_KUBERNETES_SERVERS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
GO_VERSION = (1, 26)


@dataclass(frozen=True)
class GoProgram:
    name: str
    module: str
    version: str
    package: str = ""  # the main package's folder inside the module
    manifests: str = ""  # a folder of the module to keep beside the program
    # All are built with the library versions of one Kueue's go.mod, so that they share compiled packages.
    own_libraries: tuple[str, ...] = ()  # as module@version: those of which Kueue's version will not do
    # As (file, old text, new text): for an address or a path that no flag can change.
    edits: tuple[tuple[str, str, str], ...] = ()
    shares_libraries: bool = True  # or it keeps those of its own go.mod, and takes minutes longer


_ETCD_VERSION = "v3.6.17"
_ETCD_PARTS = tuple(f"go.etcd.io/etcd/{part}/v3@{_ETCD_VERSION}" for part in ("api", "client", "client/pkg"))
# KWOK's own version of it needs a newer OpenTelemetry than Kueue's.
_OLDER_TRACING = (
    "go.opentelemetry.io/contrib/instrumentation/github.com/emicklei/go-restful/otelrestful@v0.59.0"
)

ETCD = GoProgram("etcd", "go.etcd.io/etcd/server/v3", _ETCD_VERSION, own_libraries=_ETCD_PARTS)
KWOK = GoProgram(
    "kwok", "sigs.k8s.io/kwok", "v0.8.0", "/cmd/kwok", "kustomize", own_libraries=(_OLDER_TRACING,)
)
_KUEUE = GoProgram("kueue", "sigs.k8s.io/kueue", "v0.19.2", "/cmd/kueue", "config")
_LIBRARIES_OF_KUEUE = "v0.17.8"


@dataclass(frozen=True)
class Built:
    binary: Path
    manifests: Path


def kueue_program() -> GoProgram:
    wanted = os.environ.get("KUEUE_VERSION") or _KUEUE.version
    if not re.fullmatch(r"v?\d+\.\d+\.\d+(-[\w.-]+)?", wanted):
        raise SetupError(f"KUEUE_VERSION must be a release such as {_KUEUE.version}, not {wanted!r}")
    return replace(_KUEUE, version=f"v{wanted.removeprefix('v')}")


def kubernetes_version() -> str:
    """conda-forge's minor version, or the release in KUBERNETES_VERSION, which is compiled."""
    wanted = (os.environ.get("KUBERNETES_VERSION") or _PACKAGED_KUBERNETES).removeprefix("v")
    if wanted != _PACKAGED_KUBERNETES and not re.fullmatch(r"1\.\d+\.\d+(-[\w.-]+)?", wanted):
        raise SetupError(
            f"KUBERNETES_VERSION must be {_PACKAGED_KUBERNETES} or a release such as v1.37.3, not {wanted!r}"
        )
    return wanted


def kubernetes_program(name: str) -> Path:
    """kubectl, kube-apiserver, kube-controller-manager or kube-scheduler. kubectl is always conda-forge's."""
    version = kubernetes_version()
    if version != _PACKAGED_KUBERNETES and name in _KUBERNETES_SERVERS:
        title = f"Compiling Kubernetes v{version} (first run only; it can take half an hour)"
        return cached(f"kubernetes-v{version}", title, lambda to: _compile_kubernetes(version, to)) / name
    specs = [f"kubernetes-{part} {_PACKAGED_KUBERNETES}.*" for part in ("server", "client")]
    return from_conda_forge("Kubernetes", _PACKAGED_KUBERNETES, specs) / "bin" / name


def conda_program(package: str, binary: str) -> Path:
    """A program of a conda-forge package, given as `name` or `name=version`, such as `actionlint=1.7`."""
    name, _, version = package.partition("=")
    spec = f"{name} {version}.*" if version else name
    return from_conda_forge(name, version or "latest", [spec]) / "bin" / binary


def build(program: GoProgram) -> Built:
    name = f"{program.name}-{program.version}"
    title = f"Compiling {program.name} {program.version} (first run only; it can take minutes)"
    folder = cached(name, title, lambda folder: _compile(program, folder))
    return Built(folder / program.name, folder / "manifests")


def module_folder(module: str, version: str, folder: str) -> Path:
    """A copy of one folder of a Go module."""

    def fill(target: Path) -> None:
        with scratch_module(target / "work") as go:
            copy_writable(go.source(module, version) / folder, target / "files")

    name = "-".join([module, version, folder]).replace("/", "-")
    return cached(name, f"Fetching {folder} of {module} {version}", fill) / "files"


def find_go() -> Path:
    """The user's Go if it is new enough, else conda-forge's."""
    if own := shutil.which("go"):
        env = {**os.environ, "GOTOOLCHAIN": "local"}
        said = subprocess.run([own, "version"], capture_output=True, text=True, env=env).stdout
        found = re.search(r"go(\d+)\.(\d+)", said)
        if found and (int(found[1]), int(found[2])) >= GO_VERSION:
            return Path(own)
    version = ".".join(map(str, GO_VERSION))
    return from_conda_forge("Go", version, [f"go-nocgo {version}.*"]) / "bin" / "go"


def from_conda_forge(name: str, version: str, specs: list[str]) -> Path:
    async def install(prefix: Path) -> None:
        import rattler

        downloads = cache_folder() / "conda"
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)

    title = f"Fetching {name} {version} from conda-forge"
    return cached(f"{name.lower()}-{version}", title, lambda prefix: asyncio.run(install(prefix)))


@dataclass(frozen=True)
class _Go:
    """The go command, in a scratch module."""

    binary: Path
    work: Path
    processes: Processes

    def run(self, *arguments: str) -> str:
        # Someone's own GOROOT, workspace or cross-compiling settings would build what cannot run here.
        env = {"CGO_ENABLED": "0", "GOBIN": str(self.work / "bin"), "GOWORK": "off"}
        env |= dict.fromkeys(["GOROOT", "GOOS", "GOARCH"], "")
        return self.processes.run("go", [self.binary, *arguments], env=env, cwd=self.work)

    def source(self, module: str, version: str) -> Path:
        said = self.run("mod", "download", "-json", f"{module}@{version}")
        return Path(json.JSONDecoder().raw_decode(said, said.index("{"))[0]["Dir"])


@contextmanager
def scratch_module(work: Path) -> Iterator[_Go]:
    binary = find_go()
    with Processes(work) as processes:
        go = _Go(binary, work, processes)
        go.run("mod", "init", "build")
        yield go
    shutil.rmtree(work)


def _compile(program: GoProgram, folder: Path) -> None:
    package, stripped = program.module + program.package, "-ldflags=-s -w"
    with scratch_module(folder / "work") as go:
        if program.module == _KUEUE.module:
            go.run("install", stripped, f"{package}@{program.version}")
        else:
            (_take_kueue_libraries if program.shares_libraries else _keep_own_libraries)(go, program)
            if program.edits:
                _edit_source(go, program)
            go.run("install", "-mod=mod", stripped, package)
        if program.manifests:
            source = go.source(program.module, program.version)
            copy_writable(source / program.manifests, folder / "manifests")
        (binary,) = (go.work / "bin").iterdir()
        binary.rename(folder / program.name)


def _compile_kubernetes(version: str, folder: Path) -> None:
    """With its own libraries. Those that its go.mod finds in ./staging are published as v0.MINOR.PATCH."""
    module = "k8s.io/kubernetes"
    with scratch_module(folder / "work") as go:
        its_own = json.loads(go.run("mod", "edit", "-json", str(go.source(module, f"v{version}") / "go.mod")))
        staged = [each["Old"]["Path"] for each in its_own["Replace"]]
        published = "v0" + version.removeprefix("1")
        replaced = (f"-replace={path}={path}@{published}" for path in staged)
        go.run("mod", "edit", f"-require={module}@v{version}", *replaced)
        stamp = {"gitVersion": f"v{version}", "gitMajor": "1", "gitMinor": version.split(".")[1]}
        stamped = " ".join(f"-X k8s.io/component-base/version.{key}={value}" for key, value in stamp.items())
        quickly = "-gcflags=all=-l -dwarf=false"
        servers = (f"{module}/cmd/{name}" for name in _KUBERNETES_SERVERS)
        go.run("install", "-mod=mod", quickly, f"-ldflags=-s -w {stamped}", *servers)
        for name in _KUBERNETES_SERVERS:
            (go.work / "bin" / name).rename(folder / name)


def _take_kueue_libraries(go: _Go, program: GoProgram) -> None:
    """Always those of one release, whichever is run: with others the program may not compile."""
    kueue = go.source(_KUEUE.module, _LIBRARIES_OF_KUEUE)
    for name in ("go.mod", "go.sum"):
        shutil.copyfile(kueue / name, go.work / name)
    # A mere requirement would give way to a program that asks for a newer version. The last replacement wins.
    required = json.loads(go.run("mod", "edit", "-json"))["Require"]
    fixed = [f"{each['Path']}@{each['Version']}" for each in required]
    fixed += [f"{program.module}@{program.version}", *program.own_libraries]
    go.run("mod", "edit", "-module=build", *(f"-replace={each.partition('@')[0]}={each}" for each in fixed))


def _keep_own_libraries(go: _Go, program: GoProgram) -> None:
    for name in ("go.mod", "go.sum"):
        shutil.copyfile(go.source(program.module, program.version) / name, go.work / name)
    fixed = [f"{program.module}@{program.version}", *program.own_libraries]
    go.run("mod", "edit", "-module=build", *(f"-replace={each.partition('@')[0]}={each}" for each in fixed))


def _edit_source(go: _Go, program: GoProgram) -> None:
    copy = go.work / "source"
    copy_writable(go.source(program.module, program.version), copy)
    for name, old, new in program.edits:
        text = (copy / name).read_text()
        if text.count(old) != 1:
            raise SetupError(f"{name} of {program.name} {program.version} should have {old!r} once")
        (copy / name).write_text(text.replace(old, new))
    go.run("mod", "edit", f"-replace={program.module}={copy}")


def copy_writable(source: Path, target: Path) -> None:
    """Go's module cache is read-only and may be cleaned; the copy is neither."""
    for path in source.rglob("*"):
        if path.is_file():
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
