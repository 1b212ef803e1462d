"""The manual's manifests, on the real cluster."""

from e2e.administering import muster
from e2e.cluster.objects import in_namespace
from e2e.placing import gpu_nodes, per_node
from tests.manual import manifests


def test_the_api_server_takes_every_manifest(world):
    for obj in manifests().values():
        assert world.create(in_namespace(obj, world.namespace), dry_run=True)["kind"] == obj["kind"]


def test_the_first_job_shares_a_node_and_the_next_waits_for_its_rack(world):
    world.add_nodes(*gpu_nodes("a0", "a1", zone="z", block="b", rack="a"))
    world.add_nodes(*gpu_nodes("b0", zone="z", block="b", rack="b"))

    hello = world.create(in_namespace(manifests()["docs/install.md Job/hello"], world.namespace))
    assert len(per_node(world.wait_running(hello, 3))) == 1

    finetune = world.create(in_namespace(manifests()["docs/jobs.md Job/finetune"], world.namespace))
    explain = (world.site.kubeconfig, "explain", "finetune", "-n", world.namespace)
    world.wait(lambda: "finetune: WaitingForRoom" in muster(*explain).out, "it to wait")
    world.add_nodes(*gpu_nodes("a2", zone="z", block="b", rack="a"))
    assert set(per_node(world.wait_running(finetune, 3))) == {"a0", "a1", "a2"}
