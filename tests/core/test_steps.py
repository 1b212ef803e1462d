"""The steps of a JobSet that run in turn share their room, and nobody else gets it between them."""

import pytest

from muster.api import keys
from tests.builders import Role, jobset_in_steps, node, pod, template, workload
from tests.core.stage import Stage, merged

HALF, WHOLE = template(gpus=4), template(gpus=8)


def start(stage, *roles, kind="JobSet", **after):
    stage.put(jobset_in_steps("steps", *roles, **after))
    owner = {"apiVersion": "v1", "kind": kind, "name": "steps", "uid": "steps"}
    stage.put(workload("steps", *roles, flavor="flavor", ownerReferences=[owner]))
    stage.reserve_again("steps")
    stage.run()
    stage.admit("steps")
    stage.run()


def create(stage, role):
    """Makes the step's pods, and gives their pins."""
    (update,) = [update for update in stage.check("steps")["podSetUpdates"] if update["name"] == role.name]
    labels, notes = update["labels"] | {keys.KUEUE_PODSET: role.name}, {keys.KUEUE_WORKLOAD: "steps"}
    names = [f"{role.name}-{rank}" for rank in range(role.count)]
    for name in names:
        made = pod(name, role.template, labels=labels, annotations=notes)
        stage.put(merged(made, {"spec": {"schedulingGates": [{"name": keys.GATE}]}}))
    stage.run()
    return sorted(map(stage.pin_of, names))


def complete(stage, role):
    for rank in range(role.count):
        stage.patch("Pod", f"{role.name}-{rank}", status={"phase": "Succeeded"})
    stage.run(1)


def reclaim(stage, role):
    stage.patch("Workload", "steps", status={"reclaimablePods": [{"name": role.name, "count": role.count}]})
    stage.run(1)


@pytest.mark.parametrize("kind", ["JobSet", "TrainJob"])
def test_the_later_step_keeps_its_room_through_the_first_and_a_restart(kind):
    first, second = Role("first", HALF, 2), Role("second", WHOLE, 2)
    stage = Stage("n1", "n2")
    start(stage, first, second, kind=kind, second={"first": "Complete"})
    stage.reserve("rival", template(gpus=1))

    def is_kept():
        stage.run(1)
        return stage.free("n1") == stage.free("n2") == 0 and stage.state("rival") != "Ready"

    assert is_kept()
    assert all(create(stage, first)) and is_kept()
    stage.bind("first-0", "first-1")
    assert is_kept()
    stage.restart()
    assert is_kept()
    complete(stage, first)
    assert is_kept()
    assert create(stage, second) == ["n1", "n2"]  # before Kueue has seen the first step end
    reclaim(stage, first)
    assert is_kept() and not [event for event in stage.effects if getattr(event, "reason", "") == "Repaired"]


def test_what_only_the_first_step_needs_is_free_after_it():
    first, second = Role("first", WHOLE), Role("second", HALF)
    stage = Stage("n1")
    start(stage, first, second, second={"first": "Complete"})
    create(stage, first)
    stage.bind("first-0")
    complete(stage, first)
    reclaim(stage, first)
    assert stage.free("n1") == 4


def test_a_step_that_runs_beside_both_is_added_to_the_larger():
    roles = Role("first", template(gpus=2)), Role("second", HALF), Role("beside", template(gpus=3))
    stage = Stage("n1")
    start(stage, *roles, second={"first": "Complete"})
    assert stage.free("n1") == 1
    assert create(stage, roles[0]) == create(stage, roles[2]) == ["n1"]
    assert stage.free("n1") == 1


def test_a_replacement_in_the_first_step_may_move_into_the_second_steps_room():
    first, second = (
        Role("first", template(gpus=8, ports=[80]), 2),
        Role("second", template(gpus=8, ports=[80]), 3),
    )
    stage = Stage("n1", "n2", "n3")
    start(stage, first, second, second={"first": "Complete"})
    create(stage, first)
    stage.bind("first-0", "first-1")
    kept, lost = stage.pin_of("first-1"), stage.pin_of("first-0")
    stage.put(node(lost, gpus=8, cordoned=True))
    stage.delete("Pod", "first-0")
    assert create(stage, first._replace(count=1)) == list({"n1", "n2", "n3"} - {kept, lost})
    assert [stage.free(name) for name in ("n1", "n2", "n3")] == [0, 0, 0]


def test_no_placeholder_of_the_later_step_takes_the_room_of_the_first():
    first, second = Role("first", WHOLE), Role("second", WHOLE)
    stage = Stage("n1", placeholders={"defend": True})
    start(stage, first, second, second={"first": "Complete"})
    create(stage, first)
    stage.bind("first-0")
    stage.run(5)
    assert not [write for write in stage.writes("Pod") if write.key[0] == keys.PLACEHOLDER_NAMESPACE]
