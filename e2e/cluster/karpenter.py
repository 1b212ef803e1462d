"""Karpenter with its KWOK provider, which makes a Node for each NodeClaim."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from e2e.cluster.api import Json, answers, manifest, read_yaml
from e2e.cluster.cache import cached
from e2e.cluster.processes import LOOPBACK
from e2e.cluster.programs import copy_writable, scratch_module
from e2e.cluster.site import Site
from muster.api import keys

MODULE, VERSION = "sigs.k8s.io/karpenter", "v1.14.1"
NODE_CLASS = manifest("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", "default")

_NAME = "karpenter"


@dataclass(frozen=True)
class InstanceType:
    name: str
    price: float
    resources: Mapping[str, str]

    def as_json(self) -> Json:
        where = {"karpenter.sh/capacity-type": "on-demand", keys.ZONE: "a"}
        rules = [{"key": key, "operator": "In", "values": [value]} for key, value in where.items()]
        return {
            "name": self.name,
            "offerings": [{"Price": self.price, "Available": True, "Requirements": rules}],
            "architecture": "amd64",
            "operatingSystems": ["linux"],
            "resources": dict(self.resources),
        }


def node_pool(name: str, labels: Mapping[str, str], *, consolidate_after: str = "0s", **spec: object) -> Json:
    node_class = {"group": "karpenter.kwok.sh", "kind": NODE_CLASS["kind"], "name": "default"}
    linux = {"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}
    template = {
        "metadata": {"labels": dict(labels)},
        "spec": {"nodeClassRef": node_class, "requirements": [linux]},
    }
    disruption = {"consolidateAfter": consolidate_after, "budgets": [{"nodes": "100%"}]}
    return manifest(
        "karpenter.sh/v1", "NodePool", name, spec={"template": template, "disruption": disruption} | spec
    )


@contextmanager
def running_karpenter(site: Site, *types: InstanceType) -> Iterator[None]:
    """Its NodePools and their nodes go with it. Its CRDs stay."""
    folder = cached(
        f"{_NAME}-{VERSION}", f"Compiling Karpenter {VERSION} (first run only; it can take minutes)", _compile
    )
    site.api.apply_all(read_yaml(*sorted(folder.glob("crds/*.yaml"))))
    (listing := site.folder / "instance-types.json").write_text(json.dumps([one.as_json() for one in types]))
    health, metrics = site.processes.free_port(), site.processes.free_port()
    flags = [f"--health-probe-port={health}", f"--metrics-port={metrics}", "--disable-leader-election"]
    command = [str(folder / _NAME), *flags, f"--instance-types-file-path={listing}"]
    site.processes.start(_NAME, command, env={"KUBECONFIG": str(site.kubeconfig)})
    try:
        site.processes.wait_until(_NAME, lambda: answers(f"http://{LOOPBACK}:{health}/readyz"))
        site.api.apply(NODE_CLASS)
        yield
    finally:
        site.processes.kill(_NAME)
        for kind in ("NodePool", "NodeClaim", "Node"):
            for obj in site.api.list(kind, selector=None if kind == "NodePool" else keys.NODE_POOL):
                site.api.patch(kind, obj["metadata"]["name"], {"metadata": {"finalizers": None}})
                site.api.delete(kind, obj["metadata"]["name"])


def _compile(folder: Path) -> None:
    """It has no setting for the address of its probes and metrics, so its copy gets the loopback one."""
    with scratch_module(folder / "work") as go:
        copy_writable(go.source(MODULE, VERSION), source := folder / "work" / "source")
        operator = source / "pkg/operator/operator.go"
        text = operator.read_text()
        assert text.count('Sprintf(":%d"') == 2
        operator.write_text(text.replace('Sprintf(":%d"', f'Sprintf("{LOOPBACK}:%d"'))
        go.run("build", "-C", str(source), "-ldflags=-s -w", "-o", str(folder / _NAME), "./kwok")
        for crds in ("kwok/apis/crds", "pkg/apis/crds"):
            copy_writable(source / crds, folder / "crds")
