"""explain, map and snapshot against the real cluster, for an administrator and for a tenant."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from e2e.cluster.api import manifest, read_yaml, write_yaml
from e2e.cluster.muster import account_kubeconfig
from e2e.cluster.programs import kubernetes_program
from e2e.cluster.site import REPOSITORY
from e2e.cluster.world import QUOTA
from e2e.placing import (
    WHOLE_NODE,
    by_rank,
    gpu_nodes,
    name_of,
    occupy,
    placement,
    planned,
    submit,
    wait_check,
    wait_workload,
)
from e2e.queueing import Teams
from e2e.submitting import kubectl, set_rule
from muster.api import keys
from tests.builders import GPU, RACK, Role, deployment, job, jobset, template
from tests.grouped import driver, executor, member
from tests.plan.harness import muster

SECRET = "hunter2-do-not-copy"
IN_ONE_RACK = template(gpus=8, annotations={keys.REQUIRED_TOPOLOGY: RACK})


def two_racks(world):
    for rack in ("r1", "r2"):
        world.add_nodes(*gpu_nodes(f"{rack}-a", f"{rack}-b", zone="z", block="b", rack=rack))


def tenant_kubeconfig(world):
    """With the sample's role for a team, in the world's namespace, which is also the context's."""
    sample = read_yaml(REPOSITORY / "config/samples/cpu-and-gpu-teams.yaml")
    rules = next(each["rules"] for each in sample if name_of(each) == "muster-batch-user")
    rbac = "rbac.authorization.k8s.io"
    world.apply(manifest("v1", "ServiceAccount", "tenant"))
    world.apply(manifest(f"{rbac}/v1", "Role", "tenant", rules=rules))
    role, account = (
        {"apiGroup": rbac, "kind": "Role"},
        {"kind": "ServiceAccount", "namespace": world.namespace},
    )
    binding = {"roleRef": role | {"name": "tenant"}, "subjects": [account | {"name": "tenant"}]}
    world.apply(manifest(f"{rbac}/v1", "RoleBinding", "tenant", **binding))
    path = account_kubeconfig(world.site, "tenant", world.namespace)
    (config,) = read_yaml(path)
    config["contexts"][0]["context"]["namespace"] = world.namespace
    return write_yaml(path, config)


def explain(world, name, kubeconfig=None):
    source = [f"--kubeconfig={kubeconfig or world.site.kubeconfig}"] + ["-n", world.namespace] * (
        not kubeconfig
    )
    code, out, err = muster("explain", name, *source, "-o", "json")
    assert code == 0, err
    return json.loads(out)


def told(story, part):
    return " ".join(line for each in story["workloads"] for line in each[part])


def plugin(world, *arguments):
    """kubectl finds kubectl-muster on the PATH, where the package has put it."""
    env = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "KUBECONFIG": str(world.site.kubeconfig),
    }
    command = [kubernetes_program("kubectl"), "muster", *arguments]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_running_a_blocked_and_a_queued_job_are_explained_and_mapped(world, tmp_path):
    two_racks(world)
    occupy(world, "r2-a", cpu=16, gpus=2)
    set_rule(world, "gpu-jobs")
    world.set_policy(holds={"afterSeconds": 0}, waiting={"keepQuotaSeconds": 600})
    world.set_quota(QUOTA | {GPU: "40"})
    tenant = tenant_kubeconfig(world)
    train = world.create(job("train", IN_ONE_RACK, 2))
    nodes = by_rank(world.wait_running(train, 2))
    blocked = submit(world, job("blocked", IN_ONE_RACK, 2))
    wait_check(world, blocked, "Pending", "holding 2 nodes")
    queued = world.create(job("queued", WHOLE_NODE, 2))
    wait_workload(world, queued, "QuotaReserved", "False")
    world.wait(lambda: "hold" in placement(world, blocked), "the hold to be stored")
    world.wait(
        lambda: world.get("ClusterQueue", world.name)["status"]["reservingWorkloads"] == 2, "its status"
    )

    for kubeconfig in (None, tenant):
        story = explain(world, "train", kubeconfig)
        assert (story["state"], story["class"]) == ("Running", "batch")
        assert story["workloads"][0]["podSets"] == [{"name": "main", "nodes": nodes}]
        assert "main must lie in one rack" in told(story, "why") and "rack r1" in told(story, "why")
        assert story["queue"]["rule"] == f"{world.name}/gpu-jobs"
        assert story["queue"]["why"][0].endswith(f"gpu-jobs sent it to {world.queue}.")
        assert bool(story["notSeen"]) == bool(kubeconfig)

        story = explain(world, "job/blocked", kubeconfig)
        assert story["state"] == "WaitingForRoom" and "No room: " in told(story, "why")
        assert "own label" in story["queue"]["why"][0]
        assert "Nodes are held for it" in told(story, "unblock")
        assert (f"{world.namespace}/train has ended" in told(story, "unblock")) == (not kubeconfig)
        assert any("may not read Nodes" in each for each in story["notSeen"]) == bool(kubeconfig)

        story = explain(world, "queued", kubeconfig)
        assert story["state"] == "WaitingForQuota"
        assert f"It needs 8 more {GPU} of quota" in told(story, "unblock")
        assert (f"40 {GPU} in {world.name}, 32 are reserved" in told(story, "why")) == (not kubeconfig)

    for name in (f"pod/{name_of(world.pods(train)[0])}", name_of(world.workload(train))):
        assert explain(world, name, tenant)["workloads"] == explain(world, "train", tenant)["workloads"]
    for arguments, problem in {
        ("explain", "trian"): "did you mean job/train?",
        ("explain", "train", "-n", "kube-system"): "you may not list workloads in the namespace kube-system",
        ("map",): "you may not list nodes, pods",
        ("snapshot",): "you may not list nodes, pods",
    }.items():
        code, out, err = muster(*arguments, f"--kubeconfig={tenant}")
        assert (code, out) == (2, "") and problem in err

    assert plugin(world, "explain", "blocked", "-n", world.namespace).startswith(
        f"Job {world.namespace}/blocked: WaitingForRoom\n"
    )
    drawn = plugin(world, "map", f"--policy={world.name}", f"--html={tmp_path / 'map.html'}")
    strips = {line.split()[0]: line.split()[-1] for line in drawn.splitlines() if line.startswith(" ")}
    assert [strips[name] for name in ("r1-a", "r2-a", "r2-b")] == ["########", "##!!!!!!", "........"]
    assert re.search(rf"HELD FOR.*\n{world.namespace}/blocked +waiting +2 +16 +2 +z/b/r1\n", drawn)
    assert f"{world.namespace}/blocked" in (tmp_path / "map.html").read_text()


def test_a_snapshot_has_no_secret_and_gives_the_plan_that_the_controller_then_makes(world, tmp_path):
    def secretive(**requests):
        made = template(**requests, annotations={"example.com/token": SECRET})
        own = {"env": [{"name": "TOKEN", "value": SECRET}], "command": [SECRET], "args": [SECRET]}
        made["spec"]["containers"][0] |= own
        return made

    two_racks(world)
    occupy(world, "r1-a", gpus=3)
    kubectl(world, "apply", manifest=job("first", secretive(gpus=2), 2))
    world.wait_running(world.get("Job", "first"), 2)
    world.kill("controller")
    roles = Role("leader", secretive(gpus=1)), Role("workers", secretive(gpus=8), 2)
    kubectl(world, "apply", manifest=jobset("next", *roles))
    waiting = world.get("JobSet", "next")
    mistaken = world.create(job("mistaken", template(annotations={keys.REQUIRED_TOPOLOGY: "no/such-level"})))
    for each in (waiting, mistaken):
        wait_workload(world, each, "QuotaReserved")
    assert SECRET in json.dumps(world.workload(waiting)) and SECRET in json.dumps(waiting["metadata"])

    file = tmp_path / "cluster.json"
    file.write_text(plugin(world, "snapshot"))

    assert SECRET not in file.read_text()
    code, out, err = muster("plan", "-f", str(file), "-o", "json")
    assert (code, err) == (1, "")
    answers = {each["name"]: each for each in json.loads(out)["workloads"]}
    assert answers[name_of(world.workload(mistaken))]["reason"].startswith("Cannot plan: ")
    assert "must answer" in told(explain(world, "next"), "unblock")
    live = muster("map", f"--kubeconfig={world.site.kubeconfig}", "-o", "json")
    assert live == muster("map", "-f", str(file), "-o", "json") and len(json.loads(live.out)["gangs"]) == 1
    world.start("controller")
    assert {each["name"]: each["nodes"] for each in answers[name_of(world.workload(waiting))]["podSets"]} == {
        name: planned(world, waiting, name) for name in ("leader", "workers")
    }
    world.wait_running(waiting, 3)
    assert explain(world, "job/next-workers-0")["state"] == "Running"


def test_a_service_a_parked_job_and_jobs_that_are_stuck_are_explained(world):
    world.add_nodes(*gpu_nodes("n1"))
    web = world.create(deployment("web", replicas=2))
    huge = world.create(job("huge", WHOLE_NODE, 2))
    lost = world.create(job("lost", labels={keys.KUEUE_QUEUE: "nowhere"}))
    world.create(job("paused", spec={"suspend": True}))
    refused = world.create(job("refused", template(serviceAccountName="nobody")))
    world.create(member("half-0", "half"))
    spark = world.create(driver("etl", executors=1, executor_cpu=1))
    world.wait_running(web, 2)
    world.wait_running(spark, 1)
    world.wait_running(world.create(executor(spark, 1)), 1)
    Teams(world).wait_parked(huge, "No room")
    wait_workload(world, lost, "QuotaReserved", "False")
    world.wait(lambda: any(e["reason"] == "FailedCreate" for e in world.events(refused)), "the Job's warning")

    story = explain(world, "group/half")
    assert story["state"] == "NotQueued" and "rest of the group" in told(story, "unblock")
    story = explain(world, "etl-exec-1")
    assert (story["state"], story["workloads"][0]["name"]) == ("Running", "group-spark-etl")
    story = explain(world, "deploy/web")
    assert story["class"] == "service" and [each["state"] for each in story["workloads"]] == ["Running"] * 2
    world.wait(lambda: "down to" in told(explain(world, "huge"), "unblock"), "the hints in its Placement")
    story = explain(world, "huge")
    assert (story["state"], story["workloads"][0]["parked"]) == ("WaitingForRoom", True)
    assert "will not help" in told(story, "unblock") and "down to 1 pod." in told(story, "unblock")
    pause = re.search(r"To pause it.*?: kubectl (label .*?parked-)", told(story, "why"))[1]
    world.site.kubectl(*pause.split())
    story = explain(world, "huge")
    assert story["state"] == "Deactivated" and "Somebody has paused it" in told(story, "why")
    assert "Have the LocalQueue nowhere created" in told(explain(world, "lost"), "unblock")
    story = explain(world, "paused")
    assert story["state"] == "NotQueued" and f"resumed, it goes to {world.queue}" in told(story, "why")
    story = explain(world, "refused")
    assert story["state"] == "Starting" and 'serviceaccount "nobody" not found' in told(story, "why")
