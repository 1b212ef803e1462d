"""The plans of `muster plan` on a kube-scheduler that has every feature gate of DRA on.

Kueue refuses many of these claims, so the test pins the pods itself.
MUSTER_DEVICE_GANGS=1000 is the full run.
"""

import os
from collections import Counter, defaultdict
from functools import partial
from random import Random

import pytest

from e2e.bare import control_plane, pinned, unbound_pods
from e2e.cluster.objects import add_nodes
from tests.plan import device_instances as instances
from tests.plan.devices import GPUS, claim_template, claiming, device, node_with, request, several
from tests.plan.harness import only

GANGS = int(os.environ.get("MUSTER_DEVICE_GANGS", "60"))
GATES = ("DRAPartitionableDevices", "DRAConsumableCapacity", "DRADeviceTaints", "DRAExtendedResource")

pytestmark = pytest.mark.skipif(bool(os.environ.get("MUSTER_E2E_KIND")), reason="it starts its own cluster")


@pytest.fixture(scope="module")
def site():
    gates = "--feature-gates=" + ",".join(f"{gate}=true" for gate in GATES)
    with control_plane([gates], ["--runtime-config=resource.k8s.io/v1alpha3=true"]) as site:
        site.api.apply_all(instances.classes())
        yield site


def create(api, objects):
    for obj in (obj for obj in objects if obj["kind"] != "Node"):
        api.create(obj)
        if obj["kind"] == "ResourceClaim":
            api.patch(obj["kind"], obj["metadata"]["name"], {"status": obj["status"]}, "default", "status")
    add_nodes(api, [obj for obj in objects if obj["kind"] == "Node"])


def refusals(site, pods):
    """Create the pods, and wait until kube-scheduler has judged each. Gives what it has against any."""
    names = {site.api.create(one)["metadata"]["name"] for one in pods}

    def unbound():
        found = unbound_pods(site.api)
        return {name: found[name] for name in names & found.keys()}

    site.processes.wait_until("kube-scheduler", lambda: all(unbound().values()))
    return unbound()


def padded(obj):
    """With consumable capacity on, kube-scheduler 1.34 crashes if a request has more devices than a slice."""
    if obj["kind"] != "ResourceSlice":
        return obj
    return obj | {
        "spec": obj["spec"]
        | {"devices": obj["spec"]["devices"] + several(4, prefix=obj["metadata"]["name"][-1] + "-spare")}
    }


def test_first_fit_gives_away_the_device_that_a_later_pod_needs(site):
    """This is why pods with unlike claims are released in waves."""
    big = request(1, f"device.attributes['{GPUS}'].model == 'big'")
    devices = [device(f"gpu-{at}", {"model": model}) for at, model in enumerate(("big", "small"))]
    create(site.api, [claim_template("any", request()), claim_template("big", big), *node_with("a", devices)])
    assert not refusals(site, [pinned("any", claiming("any"), "a")])
    assert "cannot allocate all claims" in str(refusals(site, [pinned("big", claiming("big"), "a")]))


def test_every_pinned_pod_is_bound_and_every_no_fit_is_confirmed(site):
    objects, waves, verdicts = [], defaultdict(list), Counter()
    for seed in range(GANGS):
        rng = Random(f"gates {seed}")
        instance = instances.random_cluster(rng, rng.randint(2, 5), prefix=f"s{seed}-n")
        instance.roles = instances.random_roles(rng)
        cluster = list(map(padded, instances.cluster_objects(instance)))
        answer = only(*instances.classes(), *cluster, *instances.gang_objects(f"s{seed}", instance.roles))
        verdicts[answer["verdict"], answer["pinned"]] += 1
        if answer["verdict"] != "Placed":
            assert instances.fewest_nodes(instance, partial(instances.could_serve, instance)) is None, seed
        elif answer["pinned"]:
            pods, templates = instances.pod_templates(f"s{seed}", instance.roles)
            used = {name for pod_set in answer["podSets"] for name in pod_set["nodes"]}
            objects += [
                *templates,
                *(obj for obj in cluster if any(name in obj["metadata"]["name"] for name in used)),
            ]
            for pod_set in answer["podSets"]:
                for rank, (name, wave) in enumerate(zip(pod_set["nodes"], pod_set["waves"], strict=True)):
                    waves[wave].append(
                        pinned(f"s{seed}-{pod_set['name']}-{rank}", pods[pod_set["name"]], name)
                    )

    create(site.api, objects)

    print(dict(verdicts), "pods by wave:", {wave: len(pods) for wave, pods in waves.items()})
    assert verdicts["Placed", True] > GANGS / 4 and verdicts["NoFit", False]
    for wave in sorted(waves):
        Random(wave).shuffle(waves[wave])
        assert list(refusals(site, waves[wave])) == []
