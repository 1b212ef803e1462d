"""`muster plan` on a snapshot and new manifests, beside what the cluster then does with them."""

import json
from functools import partial

from e2e.cluster.api import write_yaml
from e2e.cluster.objects import in_namespace
from e2e.placing import node_of
from e2e.queueing import Teams
from muster.api import keys
from muster.model.parking import MIN_PARALLELISM
from tests.builders import deployment, node, template
from tests.grouped import member
from tests.plan.harness import muster


def foretell(world, folder, *objects):
    snapshot = muster("snapshot", f"--kubeconfig={world.site.kubeconfig}")
    assert snapshot.err == "" and '"kind":"Configuration"' in snapshot.out
    (cluster := folder / "cluster.json").write_text(snapshot.out)
    items = [in_namespace(obj, world.namespace) for obj in objects]
    new = write_yaml(folder / "new.yaml", {"kind": "List", "items": items})
    answers = json.loads(muster("plan", "-f", str(cluster), "-f", str(new), "-o=json").out)["workloads"]
    return {answer["name"]: answer for answer in answers if answer["namespace"] == world.namespace}


def test_a_plan_foretells_the_flavor_the_count_and_the_lack_of_quota(world, tmp_path):
    teams = Teams(world)
    reserved, spot = teams.add_pool("reserved", 1), teams.add_pool("spot", 3)
    teams.add_queue("a", {"reserved": 16, "spot": 32})
    teams.run_on_each(reserved, "small", "a", 1)
    manifest = teams.manifest("partial", "a", 8, 4, annotations={MIN_PARALLELISM: "2"})

    (pod_set,) = foretell(world, tmp_path, manifest)["partial"]["podSets"]
    assert (pod_set["flavors"], pod_set["count"], pod_set["fullCount"]) == ([teams.named("spot")], 3, 4)
    world.wait_running(job := world.apply(manifest), 3)
    assert teams.nodes_of(job) == sorted(pod_set["nodes"]) == spot

    manifest = teams.manifest("next", "a", 8, 2)
    assert foretell(world, tmp_path, manifest)["next"]["reason"].startswith("No quota: ")
    assert f'"{keys.LOWERED}":"4 to 3"' in (tmp_path / "cluster.json").read_text()


def test_a_plan_foretells_which_pods_of_a_group_and_of_a_stateful_set_start(world, tmp_path):
    world.add_nodes(node("n1", 4), node("n2", 4))
    group = [member(f"p{i}", minimum=3, cpu=3) for i in range(3)]
    replicas = deployment("s", template(3), 3) | {"kind": "StatefulSet"}
    replicas["spec"]["podManagementPolicy"] = "Parallel"

    plan = partial(foretell, world, tmp_path)

    foretold = plan(*group, replicas)
    assert {name: each["verdict"] for name, each in foretold.items()} == {"group-g": "NoFit", "s": "NoFit"}
    assert "2 of the 3 would start" in foretold["s"]["reason"]

    world.create(group[0])
    assert "1 of the 3 pods" in plan()["group-g"]["reason"]
    assert plan(*group[1:])["group-g"]["verdict"] == "NoFit"

    for each in group[1:]:
        world.create(each)
    world.wait(lambda: "No room" in str((world.get("Workload", "group-g") or {}).get("status")), "an answer")
    running = world.wait_running(world.apply(replicas), 2)
    assert sorted(map(node_of, running)) == ["n1", "n2"]
    assert not [each for each in world.list("Pod", "muster.dev/member-of=g") if each["spec"].get("nodeName")]
