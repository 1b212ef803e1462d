"""The quick set of seeds, and that the simulation can fail."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.messages import MessageChecker, faults_of
from tests.simulation.planted import BUGS, planted
from tests.simulation.run import simulate
from tests.simulation.scenario import CYCLE

_QUICK_SEEDS = [0, 5, 34, 15]
_SPARE_SEEDS = [45, 3, 16, 17, 25, 35, 11, 1]
_MUST_HAPPEN = [
    *("gang: Job", "gang: JobSet", "gang: group", "gang: Spark", "extra pod admitted", "gang with claims"),
    *("evicted: AdmissionCheck", "hold: Waiting", "hold: Preempting"),
    *("muster: preempted", "muster: repaired", "muster: nodes_ordered", "node added by the autoscaler"),
    *("watch stalled", "watch broken", "write failed", "write slow", "write lost its answer"),
    *("write landed after an error", "leader changed", "leader restarted", "lease lapsed"),
    *("pod duplicated", "foreign pod", "node removed", "node drained", "solve late", "rival job"),
    *("workload parked", "flavors skipped or allowed again", "job lowered", "job restored", "webhook down"),
    *("seeds with a cohort", "seeds with StrictFIFO", "workload paused", "priority changed", "job resized"),
]


def test_the_quick_set_meets_every_fault_and_has_no_violation(monkeypatch):
    """A change to the core changes every run, so spare seeds follow while something has yet to happen."""
    counts, messages = Counter(), MessageChecker(monkeypatch)
    for seed in _QUICK_SEEDS + _SPARE_SEEDS:
        if seed in _SPARE_SEEDS and all(counts[name] for name in _MUST_HAPPEN) and not messages.unsaid():
            break
        messages.next_run()
        result = simulate(seed, full_rebuild=True)
        assert result.violation is None, f"make soak ARGS='--seeds {seed} --history'"
        counts += result.counts
    assert [name for name in _MUST_HAPPEN if not counts[name]] == []
    assert (messages.faults, messages.unsaid()) == ({}, [])


@pytest.mark.parametrize(
    "message",
    [
        "No room: needs 2 pods; 3 of 9 nodes do not match its nodeSelector",
        "No room: needs 2 pods; room on 2 nodes is held for theirs/big",
        "It waits. Ask an administrator",
        "A higher priority class moves it forward",
        "No room: " + "very " * 50,
    ],
)
def test_a_message_that_breaks_a_rule_is_found(message):
    assert len(faults_of(message, {"big"})) == 1


@pytest.mark.parametrize("seed", [3, 10])
def test_a_seed_replays_exactly_in_another_process(seed):
    lines = []
    simulate(seed, lines.append)
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    replay = subprocess.run(
        [sys.executable, "-m", "tests.simulation", "--seeds", str(seed), "--history"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
        check=True,
    )
    assert len(lines) > 1000
    assert replay.stdout.splitlines()[: len(lines)] == lines


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found(name):
    """A change to the core changes every run, so later seeds of the same kind back up the stored one."""
    bug = BUGS[name]
    with planted(name):
        violations = (
            simulate(bug.seed + CYCLE * number, stress=bug.stress).violation for number in range(60)
        )
        assert any(violation and violation.kind == bug.found_as for violation in violations)
