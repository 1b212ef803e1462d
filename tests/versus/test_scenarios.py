"""The default seeds are small, and between them have every feature that `make versus` claims to play."""

from e2e.versus.manifests import Manifests, catalog_of
from e2e.versus.scenarios import Action, draw_scenario
from muster.quota.queues import PreemptionPolicy, QueueTree

SCENARIOS = [draw_scenario(seed) for seed in range(1, 201)]


def test_a_seed_always_gives_the_same_small_scenario():
    assert draw_scenario(1) == SCENARIOS[0] != SCENARIOS[1]
    assert max(len(scenario.jobs) for scenario in SCENARIOS) == 10
    assert max(len(scenario.nodes) for scenario in SCENARIOS) == 5


def test_every_feature_is_drawn():
    trees = [QueueTree(catalog_of(Manifests(scenario).queues())) for scenario in SCENARIOS]
    queues = [queue for tree in trees for queue in tree.queues.values()]
    assert {len(tree.path(queue)) for tree in trees for queue in tree.queues.values()} == {1, 2, 3}
    assert {len(queue.flavors) for queue in queues} == {1, 2, 3}
    assert {queue.within for queue in queues} | {queue.reclaim for queue in queues} == set(PreemptionPolicy)
    assert {queue.borrow_threshold for queue in queues} == {None, 0, 2**31}
    assert {queue.is_strict for queue in queues} == {False, True}
    jobs = [job for scenario in SCENARIOS for job in scenario.jobs.values()]
    assert len({(bool(job.min_pods), job.in_one_rack) for job in jobs}) == 4
    assert {step.action for scenario in SCENARIOS for step in scenario.steps} == set(Action) - {Action.ALIGN}
