"""Which steps of a JobSet are added up."""

import random
from itertools import product

import pytest

from tests.builders import RACK, Role, affinity, affinity_term, job, jobset_in_steps, node, template
from tests.plan.harness import NO_FIT, cases, expect, only, outcome

A, B, C = (Role(name, template(gpus=8)) for name in "abc")
IDLE = B._replace(replicas=0)
SMALL = Role("b", template())
NEAR = template(gpus=8, labels={"app": "x"}, affinity=affinity(near=[affinity_term(RACK, {"app": "x"})]))
DONE, UP = "Complete", "Ready"


@cases(
    "roles, after, fits",
    {
        "no order": ((A, B), {}, False),
        "after it has completed": ((A, B), {"b": {"a": DONE}}, True),
        "after it is ready": ((A, B), {"b": {"a": UP}}, False),
        "a chain": ((A, B, C), {"b": {"a": DONE}, "c": {"b": DONE}}, True),
        "two after one": ((A, B, C), {"b": {"a": DONE}, "c": {"a": DONE}}, False),
        "beside one that comes after": ((A, SMALL, C), {"b": {"a": DONE}, "c": {"b": UP}}, True),
        "after one that runs beside": ((A, SMALL, C), {"b": {"a": UP}, "c": {"b": DONE}}, False),
        "after a step with no Job": ((A, IDLE, C), {"b": {"a": DONE}, "c": {"b": DONE}}, False),
        "an affinity across steps": ((Role("a", NEAR), Role("b", NEAR)), {"b": {"a": DONE}}, False),
    },
)
def test_one_node_holds_only_steps_that_cannot_run_together(roles, after, fits):
    answer = only(node("n", gpus=8, zone="z", block="k", rack="r"), jobset_in_steps("s", *roles, **after))
    assert answer["verdict"] == ("Placed" if fits else NO_FIT)


def test_a_job_of_the_same_batch_gets_what_the_largest_step_leaves():
    steps = jobset_in_steps("a", Role("a", template(gpus=4)), Role("b", template(gpus=6)), b={"a": DONE})
    expect(
        [node("n", gpus=8), steps, job("b", template(gpus=2)), job("c", template(gpus=1))], "n / n; n; NoFit"
    )


def test_exclusive_steps_take_one_rack_in_turn():
    steps = jobset_in_steps("s", A, B, b={"a": DONE})
    steps["metadata"]["annotations"] = {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}
    expect([node("n", gpus=8, zone="z", block="k", rack="r"), steps], "n / n")


@pytest.mark.parametrize("seed", range(20))
def test_the_verdict_and_the_number_of_nodes_are_those_of_trying_everything(seed):
    draw = random.Random(seed)
    sizes = [draw.randint(2, 8) for _ in range(3)]
    gpus, counts = ({name: draw.randint(1, most) for name in "abc"} for most in (5, 2))
    pods = [name for name in "abc" for _ in range(counts[name])]

    def holds(places):
        return all(
            sum(gpus[name] for name, at in zip(pods, places, strict=True) if at == number and name in stage)
            <= size
            for stage in ("ac", "bc")
            for number, size in enumerate(sizes)
        )

    fewest = min((len(set(at)) for at in product(range(3), repeat=len(pods)) if holds(at)), default=0)
    roles = [Role(name, template(gpus=gpus[name]), counts[name]) for name in "abc"]
    nodes = [node(str(number), gpus=size, zone="z", block="k", rack="r") for number, size in enumerate(sizes)]
    got = outcome(*nodes, jobset_in_steps("s", *roles, b={"a": DONE}))
    places = [int(word) for word in got.split() if word.isdigit()]
    assert len(set(places)) == fewest and (holds(places) if fewest else got == NO_FIT)
