"""The webhook when it knows Kueue's configuration, and when Kueue's own webhook is called first."""

import pytest
import yaml

from e2e.cluster.api import manifest
from e2e.submitting import kubectl, labels
from muster.api import keys
from tests.builders import Role, deployment, job, jobset, local_queue, node, pod, template
from tests.grouped import member

KIND, FIRST, LAST = "MutatingWebhookConfiguration", "00-muster", "zz-muster"
CONFIG = ("ConfigMap", "kueue-manager-config", "kueue-system")


def rename(world, old, new):
    """Returns once the API server calls the webhooks in their new order."""
    webhooks = world.api.get(KIND, old)["webhooks"]
    world.api.apply(manifest("admissionregistration.k8s.io/v1", KIND, new, webhooks=webhooks))
    world.api.delete(KIND, old)

    def in_order():  # Kueue adds its topology gate only to a pod that has a queue by then
        gates = world.create(pod("probe"), dry_run=True)["spec"].get("schedulingGates", [])
        return ({"name": "kueue.x-k8s.io/topology"} in gates) == (new == FIRST)

    world.wait(in_order, "the new order of webhooks")


@pytest.fixture
def configured(world):
    """Kueue's ConfigMap says that it does not manage JobSets."""
    before = world.api.get(*CONFIG)
    text = yaml.safe_dump({"integrations": {"frameworks": ["batch/job", "pod", "deployment"]}})
    world.api.apply(manifest("v1", *CONFIG, data={"controller_manager_config.yaml": text}))
    world.restart("webhooks")
    yield world
    if before:
        world.api.apply(manifest("v1", *CONFIG, data=before["data"]))
    else:
        world.api.delete(*CONFIG)
    world.restart("webhooks")


@pytest.fixture
def kueue_first(configured):
    world = configured
    rename(world, FIRST, LAST)
    yield world
    world.delete("LocalQueue", "default")
    rename(world, LAST, FIRST)


def test_nothing_escapes_its_queue_when_kueue_runs_first(kueue_first):
    world = kueue_first
    unmanaged = kubectl(world, "create", manifest=jobset("s", Role("a", template(), 2)), check=False)
    assert "Kueue does not manage the kind JobSet" in unmanaged.stderr and unmanaged.returncode

    world.add_nodes(node("n1"))
    group = {
        "labels": {keys.KUEUE_POD_GROUP: "g"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
    }
    made = [
        world.apply(o) for o in (job("j"), pod("p"), deployment("d"), pod("g1", **group), pod("g2", **group))
    ]
    assert made[0]["spec"]["suspend"]
    assert {"name": keys.KUEUE_GATE} in made[1]["spec"]["schedulingGates"]
    for each in world.wait_running(None, 5):
        assert keys.PLAN_LABEL in labels(each)

    world.apply(local_queue("default", world.name))
    world.wait_condition("LocalQueue", "default", "Active")
    later = [world.apply(o) for o in (job("j2"), pod("p2"), deployment("d2"))]
    world.wait_running(None, 8)
    assert [each["spec"]["queueName"] for each in world.list("Workload")] == [world.queue] * 7
    assert (
        labels(world.create(job("j3", labels={keys.KUEUE_QUEUE: "default"}), dry_run=True))[keys.KUEUE_QUEUE]
        == "default"
    )

    for stored in (made[2], later[2]):
        name = stored["metadata"]["name"]
        kubectl(world, "replace", manifest=deployment(name))
        assert world.get("Deployment", name)["spec"]["template"] == stored["spec"]["template"]

    grouped = world.create(member("m"), dry_run=True)
    assert [gate["name"] for gate in grouped["spec"]["schedulingGates"]] == [keys.GROUP_GATE, keys.GATE]
    assert labels(grouped)[keys.KUEUE_QUEUE] == world.queue and keys.KUEUE_MANAGED not in labels(grouped)
