"""helm install, upgrade and uninstall, against a real control plane."""

import json
import shutil
from contextlib import suppress
from functools import partial

import pytest
import yaml

from e2e.cluster.api import manifest, write_yaml
from e2e.cluster.chart import CHART, helm
from e2e.cluster.control_plane import start_controllers
from e2e.cluster.kwok import start_kwok
from e2e.cluster.objects import add_nodes, is_running
from e2e.cluster.steps import WaitTimeout, wait_for
from e2e.installing import SECRET, Replica, bundles, empty_cluster
from muster.api import keys
from tests.builders import node

NAMESPACE = "platform"
PLACEMENTS = ("CustomResourceDefinition", f"placements.{keys.GROUP}")


@pytest.fixture
def site():
    with empty_cluster() as site:
        start_controllers(site)
        start_kwok(site)
        yield site


def older_chart(folder):
    """One whose Placements have no columns, and with the defaults of the first release."""
    shutil.copytree(CHART, folder)
    values = yaml.safe_load((folder / "values.yaml").read_text()) | {"keepCRDs": False}
    values["controller"]["priorityClassName"] = values["webhooks"]["priorityClassName"] = ""
    write_yaml(folder / "values.yaml", values)
    file = folder / "files" / "crds" / "placements.yaml"
    crd = yaml.safe_load(file.read_text())
    del crd["spec"]["versions"][0]["additionalPrinterColumns"]
    file.write_text(yaml.safe_dump(crd))
    return folder


def traces(site):
    """Every object of any kind that mentions Muster. Events expire by themselves."""
    kinds = site.kubectl("api-resources", "--verbs=list", "--output=name").split()
    kinds = [kind for kind in kinds if not kind.startswith(("events", "componentstatuses"))]
    objects = json.loads(site.kubectl("get", ",".join(kinds), "--all-namespaces", "--output=json"))["items"]
    return [(obj["kind"], obj["metadata"]["name"]) for obj in objects if "muster" in json.dumps(obj)]


def enforce(site, level):
    site.api.patch(
        "Namespace", NAMESPACE, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}}
    )


def rolled_out(site, flag):
    """The specs of the pods, once two of each part run with this flag and no other is left."""

    def reached():
        pods = site.api.list("Pod", NAMESPACE)
        new = [
            pod["spec"] for pod in pods if is_running(pod) and flag in pod["spec"]["containers"][0]["args"]
        ]
        return len(pods) == len(new) == 4 and new

    return wait_for(reached, f"all pods to run with {flag}", 120)


def test_a_release_is_installed_upgraded_and_uninstalled_and_only_the_policies_stay(site, tmp_path):
    add_nodes(site.api, [node("n1"), node("n2")])
    release = f"--kubeconfig={site.kubeconfig}", f"--namespace={NAMESPACE}"
    upgrade = partial(helm, "upgrade", "muster", CHART, "--reset-then-reuse-values", *release)
    helm(
        "install",
        "muster",
        older_chart(tmp_path / "chart"),
        "--create-namespace",
        "--set=logLevel=error",
        *release,
    )
    enforce(site, "restricted")
    rolled_out(site, "--log-level=error")
    webhook = Replica(site, NAMESPACE)
    policy = site.api.apply(manifest(keys.API_VERSION, "PlacementPolicy", "default", spec={}))
    site.api.patch("Lease", "muster-controller", {"spec": {"holderIdentity": "leader"}}, NAMESPACE)
    webhook.await_ready()
    keys_before = site.api.get(*SECRET, NAMESPACE)["data"], bundles(site)
    assert webhook.serial_number()
    assert "additionalPrinterColumns" not in site.api.get(*PLACEMENTS)["spec"]["versions"][0]

    site.processes.kill(webhook.name)  # or it would mend what the upgrade broke
    upgrade("--set=shadow=true")
    assert site.api.get(*PLACEMENTS)["spec"]["versions"][0]["additionalPrinterColumns"]
    assert (site.api.get(*SECRET, NAMESPACE)["data"], bundles(site)) == keys_before
    assert site.api.get("Lease", "muster-controller", NAMESPACE)["spec"]["holderIdentity"] == "leader"
    assert site.api.get("PlacementPolicy", "default")
    assert {pod["priority"] for pod in rolled_out(site, "--shadow")} == {1_000_000_000}

    # With a replica on each node's port, the second rollout finds no node for a further pod.
    enforce(site, "privileged")
    for level in ("info", "debug"):
        upgrade(f"--set=webhooks.hostNetwork=true,webhooks.port=9555,logLevel={level}")
        on_host = [pod for pod in rolled_out(site, f"--log-level={level}") if pod.get("hostNetwork")]
        assert sorted(pod["nodeName"] for pod in on_host) == ["n1", "n2"]

    site.api.delete(*SECRET, NAMESPACE)  # one that the webhook made again must go too
    site.processes.start_again(webhook.name)
    wait_for(lambda: site.api.get(*SECRET, NAMESPACE), "the Secret to be made again")
    assert SECRET in traces(site)

    helm("uninstall", "muster", "--wait", *release)
    wait_for(lambda: not site.api.get("Namespace", keys.PLACEHOLDER_NAMESPACE), "its namespace to go")
    assert site.api.get("PlacementPolicy", "default") == policy

    helm("install", "muster", CHART, "--set=keepCRDs=false", *release)
    assert site.api.get("PlacementPolicy", "default") == policy

    helm("uninstall", "muster", "--wait", *release)
    wait_for(lambda: not site.api.list("Pod", NAMESPACE), "the pods to go")
    with suppress(WaitTimeout):  # Helm's --wait can return while a namespace is still terminating
        wait_for(lambda: not traces(site), "the rest to go")
    assert traces(site) == []
