"""Each fault that `muster doctor` knows, provoked on the real cluster."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.administering import WEBHOOKS, doctor, kubeconfig_of_user, muster, restoring
from e2e.cluster.api import manifest, read_yaml, write_yaml
from e2e.cluster.control_plane import start_api_server
from e2e.cluster.muster import NAMESPACE
from e2e.cluster.processes import Processes
from e2e.cluster.site import Site
from e2e.cluster.steps import wait_for
from e2e.placing import use_checks, wait_metric
from e2e.queueing import Teams
from muster.admin.decisions.diagnosis import CHECKS
from muster.api import keys
from tests.builders import RACK, deployment, job, node, placement_policy, resource_flavor, template

LABELLED = {"zone": "a", "block": "b", "rack": "r"}


@pytest.fixture
def healthy(world):
    world.add_nodes(node("n1", **LABELLED))
    expect(world, 0)
    return world


def expect(world, code, kubeconfig=None, **faults):
    """Wait until the doctor finds just these faults. Each is a status and some words of the message."""
    last = []

    def found():
        last[:] = doctor(kubeconfig or world.site.kubeconfig)
        said = {check.replace("-", "_"): text for check, text in last[1].items()}
        is_same = last[0] == code and said.keys() == faults.keys()
        return is_same and all(said[k].startswith(v[0]) and v[1] in said[k] for k, v in faults.items())

    try:
        world.wait(found, f"the doctor to exit {code} with {faults}", timeout=30)
    except AssertionError as error:
        raise AssertionError(f"{error}; the doctor said {last}") from None


def test_the_command_finds_the_cluster_as_kubectl_does_and_changes_nothing(healthy, tmp_path):
    [config] = read_yaml(healthy.site.kubeconfig)
    context, config["current-context"] = config["current-context"], "another"
    file = write_yaml(tmp_path / ".kube" / "config", config)
    env = {key: value for key, value in os.environ.items() if key != "KUBECONFIG"} | {"HOME": str(tmp_path)}
    command = [Path(sys.executable).parent / "muster", "doctor", "--context", context]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert [line.split()[:2] for line in done.stdout.splitlines()[1:]] == [[each, "ok"] for each in CHECKS]
    assert not healthy.api.list("Pod", selector=keys.PIN_LABEL)

    wrong = muster(file, "doctor", "--context=nowhere")
    assert wrong.code == 2 and "nowhere" in wrong.err
    stranger = healthy.site.write_kubeconfig(tmp_path / "stranger", healthy.api.server, "expired")
    for name in ("doctor", "uninstall"):
        refused = muster(stranger, name)
        assert refused.code == 2 and "Unauthorized" in refused.err


def test_mistakes_in_queues_nodes_policies_and_namespaces(healthy):
    world = healthy
    world.add_nodes(node("n2", zone="a", block="b"))
    expect(world, 0, topology=("warning", f"1 of 2 nodes lack {RACK}"))
    world.set_policy(topologyLevels=["example.com/rak"])
    expect(world, 1, topology=("error", "2 of 2 nodes lack example.com/rak"))
    world.set_policy(topologyLevels=None)
    for name in ("n1", "n2"):
        world.patch("Node", name, {"metadata": {"labels": {keys.ZONE: None}}})
    expect(world, 0, topology=("warning", "No node has a well-known topology label"))

    world.delete("PlacementPolicy", world.name)
    expect(
        world,
        1,
        admission_checks=("error", f"names PlacementPolicy {world.name}, which does not exist"),
        queues=("error", f"ClusterQueue {world.name} is inactive"),
        topology=("warning", ""),
    )
    for name in ("n1", "n2"):
        world.patch("Node", name, {"metadata": {"labels": {keys.ZONE: "a"}}})
    world.set_policy(topologyLevels=[keys.ZONE])

    use_checks(world)
    expect(world, 1, queues=("error", "No ClusterQueue lists"))
    shadow = deployment("muster-controller", replicas=0, labels={"app.kubernetes.io/name": "muster"})
    shadow["metadata"]["namespace"] = NAMESPACE
    shadow["spec"]["template"]["spec"]["containers"][0]["args"] = ["--shadow"]
    if not world.api.get("Deployment", "muster-controller", NAMESPACE):  # on kind it is the real one
        world.create(shadow)
        expect(world, 0)
        world.api.delete("Deployment", "muster-controller", NAMESPACE)
    use_checks(world, world.name)

    levels = {"levels": [{"nodeLabel": keys.HOSTNAME}]}
    world.apply(manifest(keys.KUEUE_API_VERSION, "Topology", world.name, spec=levels))
    tas = f"{world.name}-tas"
    world.apply(resource_flavor(tas, nodeLabels={keys.ZONE: "a"}, topologyName=world.name))
    groups = world.get("ClusterQueue", world.name)["spec"]["resourceGroups"]
    both = [groups[0] | {"flavors": [*groups[0]["flavors"], groups[0]["flavors"][0] | {"name": tas}]}]
    world.patch("ClusterQueue", world.name, {"spec": {"resourceGroups": both}})
    expect(world, 0, flavors=("warning", f"Flavor {tas} "))
    narrowed = {"admissionChecks": [{"name": world.name, "onFlavors": [world.name]}]}
    world.patch("ClusterQueue", world.name, {"spec": {"admissionChecksStrategy": narrowed}})
    expect(world, 0)
    world.set_quota({"cpu": 1})

    shapes = [{"name": "big", "allocatable": {"cpu": "-1"}, "maxNodes": 1}]
    world.apply(placement_policy(f"{world.name}-bad", provisioning={"shapes": shapes}))
    expect(world, 1, policies=("error", f"PlacementPolicy {world.name}-bad is invalid"))
    world.delete("PlacementPolicy", f"{world.name}-bad")
    world.set_rules({"name": "typo", "set": {"localQueue": "bacth"}})
    expect(world, 1, policies=("error", "rule typo: the LocalQueue bacth is missing"))
    world.delete("QueuePolicy", world.name)
    world.patch("Namespace", world.namespace, {"metadata": {"labels": {keys.ENABLED_LABEL: None}}})
    expect(world, 0, namespaces=("warning", "No namespace has opted in"))


def test_faults_of_the_webhook_and_the_controller(healthy):
    world = healthy
    with restoring(world, WEBHOOKS):
        entries = world.api.get(*WEBHOOKS)["webhooks"]
        late = manifest("admissionregistration.k8s.io/v1", WEBHOOKS[0], "zz-muster", webhooks=entries)
        world.api.delete(*WEBHOOKS)
        expect(
            world, 1, webhook=("error", "is missing"), webhook_order=("unknown", ""), parking=("unknown", "")
        )
        wrong_order = {"webhook_order": ("error", "is called before zz-muster")}
        world.apply(late)
        expect(world, 1, **wrong_order)
        world.apply(late | {"webhooks": entries[:-1]})
        expect(world, 1, webhook=("error", "gets no gate"), **wrong_order)
        world.apply(late | {"webhooks": [e for e in entries if e["name"] != "parking-updates.muster.dev"]})
        expect(world, 1, parking=("error", "cannot be paused"), **wrong_order)
        kueues = world.api.get(WEBHOOKS[0], "kueue-mutating-webhook-configuration")["webhooks"][0]
        wrong_ca = {"caBundle": kueues["clientConfig"]["caBundle"]}
        world.apply(
            late | {"webhooks": [e | {"clientConfig": e["clientConfig"] | wrong_ca} for e in entries]}
        )
        expect(world, 1, webhook=("error", "x509"), **wrong_order)
        world.apply(late)
        world.kill("webhooks")
        expect(world, 1, webhook=("error", "cannot call the webhook"), **wrong_order)
        world.delete(WEBHOOKS[0], "zz-muster")

    Teams(world).wait_parked(world.apply(job("large", template(gpus=8))))
    world.kill("controller")
    # As it will be in ten seconds.
    world.api.patch("Lease", "muster-controller", {"spec": {"leaseDurationSeconds": 1}}, NAMESPACE)
    spec = {"controllerName": keys.CONTROLLER_NAME}
    world.apply(manifest(keys.KUEUE_API_VERSION, "AdmissionCheck", f"{world.name}-new", spec=spec))
    expect(
        world,
        1,
        leader=("error", "was last renewed"),
        parking=("error", f"{world.namespace}/job-large-"),
        admission_checks=("error", "no controller has answered"),
        queues=("warning", f"{world.name}-new is on no queue"),
    )


def test_a_missing_right_or_configuration_of_kueues(healthy):
    world, role = healthy, ("ClusterRole", "muster-controller")
    config_map = ("ConfigMap", "kueue-manager-config", "kueue-system")
    wait_metric(world, "muster_cache_synced", 1, kind="Configuration")
    with restoring(world, role, config_map):
        rules = [rule for rule in world.api.get(*role)["rules"] if rule["resources"] != ["configmaps"]]
        world.api.patch(*role, {"rules": rules})
        world.api.patch(*config_map[:2], {"data": {"controller_manager_config.yaml": "{"}}, config_map[2])
        no_right = {"rights": ("error", "may not get configmaps")}
        expect(world, 1, kueue_config=("error", "is not YAML"), **no_right)
        world.api.delete(*config_map)
        expect(world, 1, kueue_config=("error", "does not exist"), **no_right)


def test_what_a_user_may_not_read_is_unknown(healthy):
    kubeconfig = kubeconfig_of_user(healthy)
    public = ("kubernetes", "crds")
    forbidden = {
        check.replace("-", "_"): ("unknown", "is forbidden") for check in CHECKS if check not in public
    }
    expect(healthy, 3, kubeconfig, **forbidden)
    kubeconfig_of_user(healthy, {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]})
    expect(
        healthy,
        3,
        kubeconfig,
        webhook=("unknown", 'cannot create resource "pods"'),
        rights=("unknown", "subjectaccessreviews"),
    )

    refused = muster(kubeconfig, "uninstall")
    assert refused.code == 1 and "nothing was changed" in refused.err and "patch clusterqueues" in refused.err
    expect(healthy, 0)


def test_a_cluster_with_no_kueue_or_an_old_one(tmp_path):
    def serve(api, version):
        schema = {"openAPIV3Schema": {"type": "object"}}
        names = ("v1beta1", "v1beta2")[: 1 + (version == "v1beta2")]
        spec = {
            "group": "kueue.x-k8s.io",
            "scope": "Cluster",
            "names": {"kind": "AdmissionCheck", "plural": "admissionchecks"},
            "versions": [
                {"name": n, "served": True, "storage": n == version, "schema": schema} for n in names
            ],
        }
        name = "admissionchecks.kueue.x-k8s.io"
        api.apply_all([manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)])

    def run_kueue(api, tag):
        manager = deployment("kueue-controller-manager", labels={"app.kubernetes.io/name": "kueue"})
        manager["spec"]["template"]["spec"]["containers"][0]["image"] = f"registry.k8s.io/kueue/kueue:{tag}"
        api.apply(manager)

    def await_kueue(words):
        wait_for(lambda: words in doctor(site.kubeconfig)[1].get("kueue", ""), f"the doctor to say {words}")

    with Processes(tmp_path / "logs") as processes:
        site = Site(tmp_path, processes)
        start_api_server(site)
        code, faults = doctor(site.kubeconfig)
        assert (code, faults["kueue"]) == (1, "error: Kueue is not installed")
        assert faults["crds"].startswith("error") and "placementpolicies" in faults["crds"]
        assert faults["leader"].startswith("error")
        assert all(faults[each].startswith("unknown") for each in ("queues", "flavors", "policies"))
        assert muster(site.kubeconfig, "uninstall").out.endswith("Nothing to do.\n")

        serve(site.api, "v1beta1")
        await_kueue("error: Kueue is too old")
        serve(site.api, "v1beta2")
        run_kueue(site.api, "v0.16.4")
        await_kueue("error: Kueue v0.16.4 is too old")
        run_kueue(site.api, "v0.17.8")
        await_kueue("error: Kueue v0.17.8 has no available pod")
        for tag, status in (("v0.19.2", "ok"), ("v0.18.6", "warning"), ("v0.20.0", "warning")):
            run_kueue(site.api, tag)
            available = {"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}}
            site.api.patch("Deployment", "kueue-controller-manager", available, "default", "status")
            assert doctor(site.kubeconfig)[1].get("kueue", "ok").startswith(status)
        assert doctor(site.kubeconfig)[1]["admission-checks"].startswith("error: No AdmissionCheck")
    gone = muster(site.kubeconfig, "doctor")
    assert gone.code == 2 and "cannot use the cluster" in gone.err
