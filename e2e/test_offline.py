"""`muster plan` on a snapshot and new manifests, beside what the cluster then does with them."""

import json

from e2e.cluster.api import write_yaml
from e2e.cluster.objects import in_namespace
from e2e.placing import node_of
from tests.builders import deployment, node, template
from tests.grouped import member
from tests.plan.harness import muster


def test_a_plan_foretells_which_pods_of_a_group_and_of_a_stateful_set_start(world, tmp_path):
    world.add_nodes(node("n1", 4), node("n2", 4))
    group = [member(f"p{i}", minimum=3, cpu=3) for i in range(3)]
    replicas = deployment("s", template(3), 3) | {"kind": "StatefulSet"}
    replicas["spec"]["podManagementPolicy"] = "Parallel"

    def plan(*objects):
        (snapshot := tmp_path / "cluster.json").write_text(
            muster("snapshot", f"--kubeconfig={world.site.kubeconfig}").out
        )
        new = write_yaml(
            tmp_path / "new.yaml",
            {"kind": "List", "items": [in_namespace(obj, world.namespace) for obj in objects]},
        )
        answers = json.loads(muster("plan", "-f", str(snapshot), "-f", str(new), "-o=json").out)["workloads"]
        return {each["name"]: each for each in answers if each["namespace"] == world.namespace}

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
