"""The plans of `muster plan` for random volumes, on the real kube-scheduler and volume controllers.

No CSI driver runs, so the test makes the volumes that kube-scheduler asks for.
MUSTER_VOLUME_GANGS=1000 is the full run.
"""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from random import Random

import pytest

from e2e.bare import control_plane, pinned, unbound_pods
from e2e.cluster.objects import add_nodes, with_metadata
from e2e.cluster.steps import WaitTimeout, wait_for
from tests.plan import storage
from tests.plan.harness import NO_FIT, only
from tests.plan.volume_instances import CLASSES, Instance

GANGS = int(os.environ.get("MUSTER_VOLUME_GANGS", "40"))
SELECTED_NODE = "volume.kubernetes.io/selected-node"

pytestmark = pytest.mark.skipif(bool(os.environ.get("MUSTER_E2E_KIND")), reason="it starts its own cluster")


def create(api, objects):
    for obj in objects:
        if obj["kind"] == "PersistentVolumeClaim":
            obj = with_metadata(obj, "annotations", {"pv.kubernetes.io/bind-completed": "yes"})
        elif obj["kind"] == "PersistentVolume" and "csi" not in obj["spec"]:
            obj = obj | {"spec": obj["spec"] | {"local": {"path": "/mnt"}}}
        if obj["kind"] != "Node":
            api.create(obj)
    add_nodes(api, [obj for obj in objects if obj["kind"] == "Node"])

    def have_settled():
        volumes = api.list("PersistentVolume")
        return all(v["status"]["phase"] == ("Bound" if "csi" in v["spec"] else "Available") for v in volumes)

    wait_for(have_settled, "the volume controller", 120)


def provision(api, made):
    for claim in api.list("PersistentVolumeClaim", "default"):
        metadata, spec = claim["metadata"], claim["spec"]
        if (node := metadata.get("annotations", {}).get(SELECTED_NODE)) and metadata["uid"] not in made:
            made.add(name := metadata["uid"])
            source = {"driver": storage.DRIVER, "volumeHandle": name}
            owner = {key: metadata[key] for key in ("namespace", "name", "uid")}
            size = spec["resources"]["requests"]
            api.create(
                storage.volume(name, node, storageClassName="disk", capacity=size, csi=source, claimRef=owner)
            )


def left_unbound(api, pods, made):
    for one in pods:
        api.create(one)
    with suppress(WaitTimeout):
        wait_for(lambda: provision(api, made) or not unbound_pods(api), "kube-scheduler", 60 + len(pods) / 4)
    return unbound_pods(api)


def test_every_pinned_pod_is_bound_and_every_no_fit_is_confirmed():
    objects, waves, verdicts, made = [], defaultdict(list), Counter(), set()
    for seed in range(GANGS):
        instance = Instance(Random(f"real {seed}"), prefix=f"s{seed}-")
        answer = only(*instance.objects())
        verdicts[answer["verdict"]] += 1
        if answer["verdict"] == NO_FIT:
            assert not any(True in instance.outcomes(pods) for pods in instance.placements()), seed
        elif answer["verdict"] == "Placed":
            objects += instance.cluster()
            for role, pod_set in zip(instance.gang_roles(), answer["podSets"], strict=True):
                for rank, (node, wave) in enumerate(zip(pod_set["nodes"], pod_set["waves"], strict=True)):
                    waves[wave].append(pinned(f"s{seed}-{role.name}-{rank}", role.template, node))
    print(dict(verdicts), "pods by wave:", {wave: len(pods) for wave, pods in waves.items()})
    assert verdicts["Placed"] > GANGS / 4 and verdicts[NO_FIT]

    with control_plane() as site:
        create(site.api, [*CLASSES, *objects])
        for wave in sorted(waves):
            Random(wave).shuffle(waves[wave])
            assert left_unbound(site.api, waves[wave], made) == {}
    assert made
