"""What a person with rights in one namespace is told of the jobs that wait there."""

import json
import re
import time

from e2e.cluster.api import manifest, read_yaml, write_yaml
from e2e.cluster.muster import account_kubeconfig
from e2e.cluster.objects import with_metadata
from e2e.cluster.programs import build, kueue_program
from e2e.cluster.world import QUOTA
from e2e.placing import WHOLE_NODE, gpu_nodes, name_of, planned, priority, submit
from muster.api import keys
from muster.cache.checks import seconds_of
from tests.builders import GPU, job, local_queue, template
from tests.plan.harness import muster

RBAC = "rbac.authorization.k8s.io"


class Viewer:
    """Has one of the cluster's own roles in the world's namespace, and nothing else."""

    def __init__(self, world, role="view"):
        self._world = world
        shipped = build(kueue_program()).manifests / "components" / "rbac"
        for name in ("batch_user", "workload_viewer", "localqueue_viewer"):  # as Kueue installs them
            world.api.apply_all(read_yaml(shipped / f"{name}_role.yaml"))
        world.apply(manifest("v1", "ServiceAccount", role))
        binding = {
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": world.namespace, "name": role}],
        }
        world.apply(manifest(f"{RBAC}/v1", "RoleBinding", role, **binding))
        path = account_kubeconfig(world.site, role, world.namespace)
        (config,) = read_yaml(path)
        config["contexts"][0]["context"]["namespace"] = world.namespace
        self.flag = f"--kubeconfig={write_yaml(path, config)}"

        def may_list():
            granted = self.kubectl("auth", "can-i", "--list")
            return all(
                kind in granted for kind in ("placements.muster", "workloads.kueue", "localqueues.kueue")
            )

        world.wait(may_list, "the roles to be aggregated")

    def kubectl(self, *arguments):
        return self._world.site.kubectl(self.flag, *arguments)

    def rows(self):
        """Those of `kubectl get`, by job."""
        header, *lines = self.kubectl("get", "mpl", "-o", "wide").splitlines() or [""]
        starts = {title[0]: title.start() for title in re.finditer(r"\S+( \S+)*", header)}
        spans = list(zip(starts.items(), [*starts.values(), None][1:], strict=True))
        rows = ({title: line[start:end].strip() for (title, start), end in spans} for line in lines)
        return {row["JOB"]: row for row in rows}

    def wait_states(self, **states):
        def reached():
            rows = self.rows()
            return rows if {name: rows.get(name, {}).get("STATE") for name in states} == states else None

        return self._world.wait(reached, f"the states {states}")

    def queue(self, *arguments):
        code, out, err = muster("queue", self.flag, "-o", "json", *arguments)
        assert (code, err) == (0, "")
        return json.loads(out)


def other_team(world):
    """Gives the function that submits a Job to the same ClusterQueue from another namespace."""
    world.add_namespace(namespace := f"{world.name}-secret")
    world.apply(local_queue(world.queue, world.name, namespace=namespace))

    def submit_there(obj):
        obj["metadata"]["namespace"] = namespace
        return world.create(with_metadata(obj, "labels", {keys.KUEUE_QUEUE: world.queue}))

    return submit_there


def test_one_kubectl_get_tells_no_room_from_no_quota(world):
    world.add_nodes(*gpu_nodes("n1", "n2", cpu=64))
    world.set_policy(holds={"enabled": False})
    world.set_quota(QUOTA | {GPU: "24", "cpu": "100"})
    viewer, theirs = Viewer(world), other_team(world)
    first = submit(world, job("first", WHOLE_NODE))
    world.wait_running(first, 1)
    ahead = theirs(job("secret", template(cpu=101), labels=priority(world, 5)))
    costly = submit(world, job("costly", template(cpu=50), 2))
    rows = viewer.wait_states(first="Placed", costly="NoQuota")
    assert keys.PARKED not in world.workload(costly)["metadata"]["labels"]  # it is in Kueue's own queue
    assert rows["costly"]["MESSAGE"] == (
        f"No quota: ClusterQueue {world.name} has too little cpu of flavor {world.name} free"
    )
    gang = submit(world, job("gang", WHOLE_NODE, 2))
    rows = viewer.wait_states(gang="NoRoom")
    assert (
        rows["gang"]["MESSAGE"]
        == f"No room: needs 2 whole nodes (8 {GPU} a pod), but only 1 whole node is free"
    )
    assert world.get("Placement", name_of(world.workload(first)))["spec"]["revision"] == 1
    assert set(Viewer(world, "batch-user-role").rows()) == {"first", "costly", "gang"}

    own = viewer.queue()
    assert own["placeAmong"] == "namespace"
    assert [(one["job"], one["place"], one["state"]) for one in own["workloads"]] == [
        ("costly", 1, "NoQuota"),
        ("gang", 2, "NoRoom"),
    ]
    code, _, err = muster("queue", viewer.flag, "-A")
    assert code == 2 and "you may not list workloads across the cluster" in err
    admin = f"--kubeconfig={world.site.kubeconfig}"
    whole = json.loads(muster("queue", admin, "-n", world.namespace, "-o", "json").out)
    assert (whole["placeAmong"], [one["place"] for one in whole["workloads"]]) == ("cluster", [2, 3])
    assert name_of(ahead) in muster("queue", admin, "-A").out
    assert "down to 1 pod" in muster("explain", "gang", viewer.flag).out

    world.add_nodes(*gpu_nodes("n3"))
    viewer.wait_states(gang="Placed")
    reasons = world.wait(lambda: (told := reasons_of(world, gang))[1:] and told, "its events")
    assert (reasons, reasons_of(world, costly)) == (["NoRoom", "Placed"], ["NoQuota"])


def test_the_columns_say_until_when_and_a_latest_start_goes_with_its_node(world, tmp_path):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    world.set_policy(holds={"afterSeconds": 0})
    viewer, limit, began = Viewer(world), {keys.KUEUE_MAX_EXECUTION: "7200"}, time.time()
    world.wait_running(submit(world, job("first", WHOLE_NODE, labels=limit)), 1)
    gang = submit(world, job("gang", WHOLE_NODE, 2))

    row = world.wait(lambda: (row := viewer.rows().get("gang", {})).get("LATEST START") and row, "its times")
    expected, latest = (seconds_of(row[column]) for column in ("EXPECTED START", "LATEST START"))
    assert row["STATE"] == "Held" and row["MESSAGE"].endswith("; holding 2 nodes")
    assert began < expected <= latest and began + 7200 <= latest <= time.time() + 7200 + 180
    listed = muster("queue", viewer.flag, f"--html={tmp_path / 'queue.html'}").out
    assert re.search(r"\ngang .* Held +in \w+ +in 2h\dm ", listed) and "others may be ahead" in listed
    assert "2 nodes: n1, n2" in (tmp_path / "queue.html").read_text()
    story = json.loads(muster("explain", "gang", viewer.flag, "-o", "json").out)
    assert story["workloads"][0]["latestStart"] == row["LATEST START"]
    world.wait(lambda: "Held" in reasons_of(world, gang), "its event")

    world.delete("Node", "n2" if planned(world, world.get("Job", "first")) == ["n1"] else "n1")
    world.wait(lambda: not viewer.rows()["gang"]["LATEST START"], "the latest start to go")
    world.wait(lambda: "even if the cluster were empty" in viewer.rows()["gang"]["MESSAGE"], "the new reason")
    row = viewer.rows()["gang"]
    assert (row["STATE"], row["EXPECTED START"]) == ("NoRoom", "")


def test_no_namespace_learns_the_names_of_anothers_jobs(world):
    world.add_nodes(*gpu_nodes("n1"))
    world.set_quota(QUOTA, preemption={"withinClusterQueue": "LowerPriority"})
    viewer, theirs = Viewer(world), other_team(world)
    low = theirs(job("secret", template(gpus=8, annotations={"e2e.muster.dev/stop-time": "600s"})))
    (victim,) = world.wait_running(low, 1)
    urgent = submit(world, job("urgent", WHOLE_NODE, labels=priority(world, 9)))

    rows = viewer.wait_states(urgent="Preempting")
    assert rows["urgent"]["MESSAGE"].endswith("; preempting work of another namespace to start on 1 node")
    assert "secret" not in viewer.kubectl("get", "placements,workloads,events", "-o", "json")
    namespace = victim["metadata"]["namespace"]

    def theirs_to_read():
        return world.site.kubectl("get", "placements,workloads,events", "-n", namespace, "-o", "json")

    world.wait(
        lambda: "to make room for work of another namespace" in theirs_to_read(), "the victim's reason"
    )
    assert "urgent" not in theirs_to_read()
    world.restart()
    world.api.delete("Pod", name_of(victim), namespace, now=True)
    world.wait_running(urgent, 1)


def reasons_of(world, obj):
    events = (
        event for event in world.events(obj) if event["source"].get("component") == keys.CONTROLLER_NAME
    )
    return [
        event["reason"]
        for event in sorted(events, key=lambda event: int(event["metadata"]["resourceVersion"]))
    ]
