"""helm install, upgrade and uninstall, against a real control plane."""

import json
import shutil
from contextlib import suppress

import pytest
import yaml

from e2e.cluster.api import manifest
from e2e.cluster.chart import CHART, helm
from e2e.cluster.control_plane import start_controllers
from e2e.cluster.steps import WaitTimeout, wait_for
from e2e.installing import SECRET, Replica, bundles, empty_cluster
from muster.api import keys

NAMESPACE = "platform"
PLACEMENTS = ("CustomResourceDefinition", f"placements.{keys.GROUP}")


@pytest.fixture
def site():
    with empty_cluster() as site:
        start_controllers(site)
        yield site


def older_chart(folder):
    """One whose Placements have no columns."""
    shutil.copytree(CHART, folder)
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


def test_one_command_installs_one_upgrades_and_one_leaves_no_trace(site, tmp_path):
    release = f"--kubeconfig={site.kubeconfig}", f"--namespace={NAMESPACE}"
    helm("install", "muster", older_chart(tmp_path / "chart"), "--create-namespace", *release)
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    site.api.patch("Namespace", NAMESPACE, restricted)
    wait_for(lambda: len(site.api.list("Pod", NAMESPACE)) >= 4, "two pods of each part")
    webhook = Replica(site, NAMESPACE)
    site.api.apply(manifest(keys.API_VERSION, "PlacementPolicy", "default", spec={}))
    site.api.patch("Lease", "muster-controller", {"spec": {"holderIdentity": "leader"}}, NAMESPACE)
    webhook.await_ready()
    keys_before = site.api.get(*SECRET, NAMESPACE)["data"], bundles(site)
    assert webhook.serial_number()
    assert "additionalPrinterColumns" not in site.api.get(*PLACEMENTS)["spec"]["versions"][0]

    site.processes.kill(webhook.name)  # or it would mend what the upgrade broke
    helm("upgrade", "muster", CHART, "--set=shadow=true", *release)
    assert site.api.get(*PLACEMENTS)["spec"]["versions"][0]["additionalPrinterColumns"]
    assert (site.api.get(*SECRET, NAMESPACE)["data"], bundles(site)) == keys_before
    assert site.api.get("Lease", "muster-controller", NAMESPACE)["spec"]["holderIdentity"] == "leader"
    assert site.api.get("PlacementPolicy", "default")

    def shadowed():
        containers = [pod["spec"]["containers"][0] for pod in site.api.list("Pod", NAMESPACE)]
        return {each["name"] for each in containers if "--shadow" in each["args"]}

    wait_for(lambda: shadowed() == {"controller", "webhooks"}, "a new pod of each part")

    site.api.delete(*SECRET, NAMESPACE)  # one that the webhook made again must go too
    site.processes.start_again(webhook.name)
    wait_for(lambda: site.api.get(*SECRET, NAMESPACE), "the Secret to be made again")
    assert SECRET in traces(site)

    helm("uninstall", "muster", "--wait", *release)
    wait_for(lambda: not site.api.list("Pod", NAMESPACE), "the pods to go")
    with suppress(WaitTimeout):  # Helm's --wait can return while a namespace is still terminating
        wait_for(lambda: not traces(site), "the rest to go")
    assert traces(site) == []
