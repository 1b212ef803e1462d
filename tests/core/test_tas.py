"""The core on a flavor of Kueue's topology-aware scheduling."""

from dataclasses import replace

import pytest

from muster.api import keys
from muster.cache import steering
from muster.cache.topology_assignments import is_writable
from muster.gangs.build import gang_of
from muster.model.plan import Plan, Verdict
from muster.model.workload import read_workload
from muster.workload.reports import Comparison, Event, ShadowFinding
from tests import builders
from tests.builders import HOSTNAME, RACK, node, pod, template
from tests.core.stage import INDEX, WHOLE_NODE, Stage

KUEUES_REQUIRED = "kueue.x-k8s.io/podset-required-topology"
APART = template(
    labels={"app": "x"}, affinity=builders.affinity(apart=[builders.affinity_term(HOSTNAME, {"app": "x"})])
)
STANDS = "Passed through unpinned: Kueue's topology assignment stands"


class TasStage(Stage):
    """A node's name starts with its rack's. The policy names no levels."""

    def __init__(self, *names, levels=(RACK, HOSTNAME), **policy):
        super().__init__(*(node(name, gpus=8, rack=name[0]) for name in names), **policy)
        self.level = levels[-1]
        self.put(builders.topology("racks", *levels))
        self.put(builders.resource_flavor("flavor", topologyName="racks"))

    def assign(self, name, domains, pod_template=WHOLE_NODE, request=None, **options):
        """Reserve quota, with these domains in rank order."""
        self.reserve(name, pod_template, len(domains), **options)
        self.objects["Workload", name]["spec"]["podSets"][0]["topologyRequest"] |= request or {}
        self.reassign(name, domains)

    def reassign(self, name, domains):
        found = self.objects["Workload", name]
        slices = [
            {"domainCount": 1, "valuesPerLevel": [{"universal": domain}], "podCounts": {"universal": 1}}
            for domain in domains
        ]
        entry = found["status"]["admission"]["podSetAssignments"][0]
        entry["topologyAssignment"] = {"levels": [self.level], "slices": slices}
        self.put(found)

    def assigned(self, name):
        """Once the core has come to rest."""
        self.run()
        (pod_set,) = read_workload(self.objects["Workload", name]).pod_sets
        return [domain[self.level] for domain in pod_set.assigned_domains()]

    def queue_up(self, name):
        """Have the Workload wait for quota, in a queue that has the check."""
        checks = {"admissionChecks": [{"name": "muster"}]}
        self.put(builders.cluster_queue("default", "flavor", admissionChecksStrategy=checks))
        self.put(builders.local_queue("q", "default"))
        self.patch("Workload", name, spec={"queueName": "q"}, status={"conditions": [], "admission": None})

    def admit_unchecked(self, name):
        conditions = self.objects["Workload", name]["status"]["conditions"]
        admitted = conditions[0] | {"type": "Admitted"}
        self.patch("Workload", name, status={"conditions": [*conditions, admitted], "admissionChecks": None})

    def run_pod(self, name, rank, on, pod_template=WHOLE_NODE):
        """One that carries no plan."""
        marks = {"labels": {keys.KUEUE_PODSET: "main", INDEX: str(rank)}}
        marks["annotations"] = {keys.KUEUE_WORKLOAD: name}
        self.put(pod(f"{name}-{rank}", pod_template, node=on, **marks))

    def rewrites(self):
        return [write for write in self.writes("Workload") if write.applied_as]

    def told(self):
        return [effect.message for effect in self.effects if isinstance(effect, Event)]


def test_a_choice_that_is_sound_and_as_good_is_kept_and_booked():
    stage = TasStage("a1", "a2", "b1", "b2")
    stage.assign(
        "gang", ["b2", "b1"], template(gpus=8, annotations={KUEUES_REQUIRED: RACK}), {"required": RACK}
    )

    assert stage.assigned("gang") == stage.nodes("gang") == ["b2", "b1"]
    assert stage.state("gang") == "Ready" and not stage.rewrites()
    assert [stage.booked(name) for name in ("a1", "b1", "b2")] == [[], ["Planned"], ["Planned"]]
    (update,) = stage.check("gang")["podSetUpdates"]
    assert "nodeSelector" not in update and keys.PIN_LABEL not in update["labels"]


def test_a_choice_that_kube_scheduler_would_refuse_is_rewritten_in_the_write_that_says_ready():
    stage = TasStage("a1", "a2")
    stage.assign("gang", ["a1", "a1"], APART)

    assert sorted(stage.assigned("gang")) == ["a1", "a2"]
    assert stage.assigned("gang") == stage.nodes("gang")
    assert stage.writes("Workload") == stage.rewrites() and stage.state("gang") == "Ready"
    assert "Muster turned down Kueue's own choice" in stage.told()[0] and "anti-affinity" in stage.told()[0]


def test_a_wider_choice_is_tightened_by_the_topologys_levels_and_within_its_nodes():
    stage = TasStage("a1", "b1", "b2")
    stage.add_nodes(node("outside", gpus=16, cpu=32))
    stage.assign("gang", ["a1", "b1"])
    assert sorted(stage.assigned("gang")) == ["b1", "b2"]
    assert stage.booked("a1") == []


def test_a_rewrite_keeps_off_what_kueue_has_assigned_to_a_gang_that_is_yet_to_be_checked():
    stage = TasStage("a1", "b1", "b2")
    stage.assign("gang", ["a1", "b1"])
    stage.assign("later", ["b2"])
    assert (stage.assigned("gang"), stage.assigned("later")) == (["a1", "b1"], ["b2"])
    assert stage.state("gang") == stage.state("later") == "Ready"


def test_a_rewrite_that_is_yet_to_be_sent_gives_way_to_a_new_assignment():
    stage = TasStage("a1", "b1", "b2")
    stage.withheld.add("Placement")
    stage.assign("gang", ["a1", "b1"])
    stage.run()
    assert [stage.booked(name) for name in ("a1", "b2")] == [["Assigned"], ["Planned"]]

    stage.assign("later", ["b2"])
    stage.withheld.clear()
    stage.run(3)

    assert (stage.assigned("gang"), stage.assigned("later")) == (["a1", "b1"], ["b2"])
    assert stage.state("gang") == stage.state("later") == "Ready"


def test_the_room_of_a_job_without_the_check_is_kept_for_its_next_pod():
    stage = TasStage("a1", "b1", "b2")
    stage.assign("old", ["b2"])
    stage.admit_unchecked("old")
    stage.run_pod("old", 0, "b2")
    stage.run()
    assert stage.booked("b2") == [] and stage.free("b2") == 0

    stage.delete("Pod", "old-0")
    stage.assign("gang", ["a1", "b1"])

    assert stage.assigned("gang") == ["a1", "b1"] and stage.booked("b2") == ["Assigned"]


def test_a_gang_that_kueue_puts_on_booked_room_goes_elsewhere():
    stage = TasStage("a1", "a2")
    stage.start("pinned")
    (taken,) = stage.nodes("pinned")
    stage.assign("gang", [taken])
    assert {taken, *stage.assigned("gang")} == {"a1", "a2"}


def test_a_gang_that_fits_nowhere_does_not_start_in_part_and_keeps_no_room():
    stage = TasStage("a1")
    stage.assign("gang", ["a1", "a1"], APART)
    stage.run()
    assert stage.state("gang") != "Ready" and stage.booked("a1") == []


def test_a_preemptor_does_not_wait_for_its_victims_pods_to_terminate():
    stage = TasStage("a1")
    stage.put(pod("victim", WHOLE_NODE, node="a1", deletionTimestamp="2027-01-15T08:10:00Z"))
    stage.assign("gang", ["a1"])
    stage.run()
    assert stage.check("gang")["message"].startswith(f"{STANDS}: its room is still taken")


@pytest.mark.parametrize(
    "pod_template",
    [
        template(resourceClaims=[{"name": "a", "resourceClaimName": "a"}]),
        template(labels={keys.PLAN_LABEL: "copied"}),
        template(labels={keys.PIN_LABEL: "true", keys.PLAN_LABEL: "copied"}),
        template(annotations={"muster.dev/preferred-topolgy": RACK}),
    ],
)
def test_kueues_choice_stands_for_what_muster_cannot_plan(pod_template):
    stage = TasStage("a1", "b1")
    stage.assign("gang", ["a1", "b1"], pod_template)
    assert stage.assigned("gang") == ["a1", "b1"]
    assert stage.check("gang")["message"].startswith(STANDS) and stage.warnings() == []


def test_kueues_choice_stands_if_the_solver_fails(monkeypatch):
    monkeypatch.setattr("muster.scheduling.assignments.solve", None)
    stage = TasStage("a1", "a2")
    stage.assign("gang", ["a1", "a1"], APART)
    stage.run()
    assert stage.check("gang")["message"].startswith(f"{STANDS}: the solver failed")


@pytest.mark.parametrize(("verdict", "is_let_in"), [(Verdict.UNDECIDED, True), (Verdict.NO_FIT, False)])
def test_a_parked_gang_goes_back_to_kueue_unless_it_is_proved_not_to_fit(monkeypatch, verdict, is_let_in):
    monkeypatch.setattr("muster.scheduling.batch.solve", lambda *_, **__: Plan(verdict, "as told"))
    stage = TasStage("a1", "a2")
    stage.assign("gang", ["a1", "a1"], APART)
    stage.queue_up("gang")
    stage.land(steering.park(read_workload(stage.objects["Workload", "gang"]), stage.now))
    stage.run(1)
    assert stage.objects["Workload", "gang"]["spec"]["active"] is is_let_in


@pytest.mark.parametrize("refused", ["Placement", "rewrite"])
def test_kueues_choice_stands_if_the_api_server_refuses_a_write(refused):
    class Refusing(TasStage):
        def land(self, write):
            if refused != ("rewrite" if write.applied_as else write.kind):
                super().land(write)

    stage = Refusing("a1", "b1", "b2")
    stage.assign("gang", ["a1", "b1"])
    stage.run(15)
    assert stage.assigned("gang") == ["a1", "b1"]
    assert stage.check("gang")["message"].startswith(f"{STANDS}: the API server does not take")


def test_where_the_lowest_level_is_the_rack_one_whose_free_room_is_in_pieces_is_replaced():
    stage = TasStage("a1", "a2", "b1", levels=[RACK])
    for name in ("a1", "a2"):
        stage.put(pod(f"on-{name}", template(gpus=4), node=name))
    stage.assign("whole", ["a"])
    assert stage.assigned("whole") == ["b"] and stage.nodes("whole") == ["b1"]

    stage.assign("halves", ["a", "a"], template(gpus=4))
    assert stage.assigned("halves") == ["a", "a"] and len(stage.rewrites()) == 1


def test_each_node_is_listed_once_with_its_consecutive_ranks():
    stage = TasStage("a1", "a2", "b1", "c1", "d1")
    stage.assign("gang", ["a1", "b1", "c1", "d1"], template(gpus=4))
    assert stage.assigned("gang") == stage.nodes("gang") and is_writable(stage.nodes("gang"))
    (entry,) = stage.objects["Workload", "gang"]["status"]["admission"]["podSetAssignments"]
    assert entry["topologyAssignment"]["slices"][0]["podCounts"] == {"individual": [2, 2]}
    assert not is_writable(["a1", "a2", "a1"])


def test_a_lost_node_is_left_for_kueue_to_replace():
    stage = TasStage("a1", "a2", "a3")
    stage.assign("gang", ["a1", "a2"])
    stage.run()
    stage.admit("gang")
    for rank, name in enumerate(["a1", "a2"]):
        stage.create_pod("gang", rank)
        stage.patch("Pod", f"gang-{rank}", spec={"nodeSelector": {HOSTNAME: name}})
    stage.bind("gang-0")
    stage.delete("Node", "a2")
    stage.run(600)
    assert stage.state("gang") == "Ready" and not stage.writes("Pod") and stage.warnings() == []

    stage.delete("Pod", "gang-1")
    stage.reassign("gang", ["a1", "a3"])
    stage.run()
    assert stage.free("a3") == 0


def test_a_job_that_ran_before_the_check_came_only_gets_ready():
    stage = TasStage("a1", "b1", "b2")
    stage.assign("old", ["a1", "b1"])
    stage.admit_unchecked("old")
    stage.patch("Workload", "old", status={"admissionChecks": [{"name": "muster", "state": "Pending"}]})
    assert stage.assigned("old") == ["a1", "b1"]
    assert stage.state("old") == "Ready" and "podSetUpdates" not in stage.check("old")
    assert not stage.writes("Placement")


def test_without_an_assignment_the_gang_is_free_within_the_topology():
    stage = TasStage("a1", "b1")
    stage.assign("gang", ["a1", "b1"], template(annotations={KUEUES_REQUIRED: RACK}))
    stage.step()
    workload = read_workload(stage.objects["Workload", "gang"])
    parked = replace(workload, pod_sets=tuple(replace(one, assignment=None) for one in workload.pod_sets))

    gang = gang_of(parked, stage.core.state.cache)

    assert not gang.assignments and [rule.level for rule in gang.topology_requests] == [RACK]
    assert not any(shape.node_selector for shape in gang.pod_sets[0].shapes)


@pytest.mark.parametrize(
    ("nodes", "bound", "finding"),
    [
        (["a1", "b1"], 2, ShadowFinding.TIGHTER),
        (["b1", "b2"], 2, ShadowFinding.EQUAL),
        (["b1", "b2"], 1, ShadowFinding.WOULD_START),
    ],
)
def test_shadow_mode_compares_kueues_choice_with_a_free_one(nodes, bound, finding):
    stage = TasStage("a1", "b1", "b2")
    stage.restart(shadow=True)
    stage.assign("gang", nodes)
    stage.admit_unchecked("gang")
    for rank in range(bound):
        stage.run_pod("gang", rank, nodes[rank])
    stage.run(100)
    assert [effect.finding for effect in stage.effects if isinstance(effect, Comparison)] == [finding]
    assert "2 nodes in 1 rack (b1, b2)" in stage.told()[0] and not stage.writes("Workload")
