"""kube-scheduler binds pods and volumes as planned. No CSI driver runs, so the tests supply the volumes."""

from collections import Counter

from e2e.placing import by_rank, evictions, node_of, per_node, planned, submit, wait_check
from tests.builders import Role, job, jobset, node
from tests.plan.storage import (
    DISK,
    DRIVER,
    FAST,
    LOCAL,
    REPORTING,
    capacity,
    claim_spec,
    csi_node,
    using,
    volume,
)

NEW, OWN = claim_spec("disk"), claim_spec("local")


def supply(world, *objects):
    """Create the objects, and wait until the volumes among them can be bound."""
    for obj in objects:
        world.apply({key: value for key, value in obj.items() if key != "status"})
    names = [obj["metadata"]["name"] for obj in objects if obj["kind"] == "PersistentVolume"]

    def are_available():
        return all(world.get("PersistentVolume", name)["status"]["phase"] == "Available" for name in names)

    world.wait(are_available, "the volumes to be available")


def local_volume(name, node_name, **options):
    return volume(name, node_name, local={"path": f"/mnt/{name}"}, **options)


def test_no_node_gets_more_volumes_than_it_attaches(world):
    world.add_nodes(node("a"), node("b"))
    disks = [
        volume(f"disk{i}", storageClassName="disk", csi={"driver": DRIVER, "volumeHandle": f"h{i}"})
        for i in range(6)
    ]
    supply(world, DISK, csi_node("a", 3), csi_node("b", 2), *disks)

    train = submit(world, job("train", using(NEW), 5))

    pods = world.wait_running(train, 5)
    assert per_node(pods) == {"a": 3, "b": 2}
    assert by_rank(pods) == planned(world, train)
    wait_check(world, submit(world, job("late", using(NEW))), "Pending", f"the attach limit of {DRIVER}")


def test_a_gang_waits_until_each_pod_has_a_local_volume(world):
    world.add_nodes(node("a"), node("b"), node("c"))
    supply(world, LOCAL, local_volume("on-a", "a"), local_volume("on-b", "b"))
    train = submit(world, job("train", using(OWN), 3))
    wait_check(world, train, "Pending", "the available volumes of StorageClass local")
    assert world.pods(train) == []

    supply(world, local_volume("on-c", "c"))

    pods = world.wait_running(train, 3)
    assert per_node(pods) == {"a": 1, "b": 1, "c": 1}
    assert by_rank(pods) == planned(world, train)


def test_a_claim_with_a_selector_is_bound_before_one_that_would_take_its_volume(world):
    world.add_nodes(node("a"))
    supply(world, LOCAL, local_volume("quick", "a", labels=FAST), local_volume("large", "a", gib=50))
    roles = Role("any", using(OWN)), Role("picky", using(claim_spec("local", labels=FAST)))

    train = submit(world, jobset("train", *roles))

    assert [node_of(pod) for pod in world.wait_running(train, 2)] == ["a", "a"]
    assert "picky" in world.get("PersistentVolume", "quick")["spec"]["claimRef"]["name"]
    assert not evictions(world, train)


def test_new_volumes_are_asked_for_where_their_sum_has_capacity(world):
    world.add_nodes(node("a"), node("b"), node("c"))
    supply(world, DISK, REPORTING, capacity("a", 25), capacity("b", 15), capacity("c", 5))

    submit(world, job("train", using(NEW), 3))

    def selected_nodes():
        notes = [claim["metadata"].get("annotations", {}) for claim in world.list("PersistentVolumeClaim")]
        names = [note.get("volume.kubernetes.io/selected-node") for note in notes]
        return Counter(names) if len(names) == 3 and all(names) else None

    assert world.wait(selected_nodes, "kube-scheduler to ask for three volumes") == {"a": 2, "b": 1}
