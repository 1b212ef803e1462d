"""Changes gather only while the core is busy, and never for long."""

import pytest

from muster.reconcile.pacing import LONGEST_PAUSE_SECONDS, Pacer
from tests.builders import HOSTNAME, spread, template
from tests.core.stage import Stage


def pauses(pacer, now, steps, seconds):
    """After each of a row of steps that begin as soon as they may; and the time at the end."""
    found = []
    for _ in range(steps):
        found.append(pacer.pause_after(now, now + seconds))
        now += seconds + found[-1]
    return found, now


def test_the_steps_of_a_lone_gang_never_wait():
    assert set(pauses(Pacer(), 100.0, 40, 0.003)[0]) == {0}


@pytest.mark.parametrize("in_waves", [False, True])
def test_the_core_says_when_pods_wait_for_a_wave(in_waves):
    rules = (
        {"topologySpreadConstraints": [spread(HOSTNAME, {"app": "a"}, nodeAffinityPolicy="Ignore")]}
        if in_waves
        else {}
    )
    stage = Stage("n1", "n2")
    stage.start("gang", template(gpus=4, labels={"app": "a"}, **rules), 4)
    for rank in range(4):
        stage.create_pod("gang", rank)
    stage.run()
    assert stage.core.is_releasing_waves == in_waves
    for _ in range(2):
        stage.bind(*(f"gang-{rank}" for rank in range(4) if stage.pin_of(f"gang-{rank}")))
        stage.run(2)
    stage.step()
    assert not stage.core.is_releasing_waves


def test_steps_without_end_take_a_tenth_of_the_time():
    found, _ = pauses(Pacer(), 100.0, 200, 0.01)
    assert found[-100:] == pytest.approx([0.09] * 100)


def test_a_long_step_delays_the_next_only_a_little_and_is_soon_forgotten():
    pacer = Pacer()
    found, now = pauses(pacer, 100.0, 3, 20.0)
    assert found == [LONGEST_PAUSE_SECONDS] * 3
    assert set(pauses(pacer, now + 2, 40, 0.003)[0]) == {0}
