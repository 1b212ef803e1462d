"""Muster's keys in the places where people put them, and the requests that only other schedulers read."""

from collections import Counter

import pytest

from e2e.cluster.api import ApiError
from e2e.placing import gpu_nodes, name_of, node_of
from e2e.submitting import kubectl, set_rule
from muster.api import keys
from tests.builders import HOSTNAME, RACK, Role, deployment, job, jobset, node, pod, template
from tests.classify.manifests import custom

THEIRS = "kueue.x-k8s.io/podset-required-topology"
HALF_A_GPU = {"gpu-fraction": "0.5"}


def refusal(world, obj):
    """The API server's message, or None if it would take the object."""
    try:
        world.create(obj, dry_run=True)
    except ApiError as error:
        return str(error)
    return None


def test_a_required_level_counts_on_the_job_itself_and_on_a_jobsets_job(world):
    """Each gang would start at once if it could span two racks."""
    world.set_policy(topologyLevels=[RACK])
    world.add_nodes(*gpu_nodes("a1", rack="a"), *gpu_nodes("b1", rack="b"))
    pods = template(gpus=8)
    manifest = job("own", pods, 2, annotations={THEIRS: RACK})
    nested = jobset("nested", Role("small", template()), Role("large", pods, 2))
    nested["spec"]["replicatedJobs"][1]["template"]["metadata"] = {
        "annotations": {keys.REQUIRED_TOPOLOGY: RACK}
    }
    kubectl(world, "apply", manifest=manifest)
    gangs = [world.get("Job", "own"), world.create(nested)]
    for gang in gangs:
        world.wait(lambda gang=gang: "in one rack" in world.check(gang).get("message", ""), "no rack to fit")
    assert not world.pods()

    world.add_nodes(*gpu_nodes("a2", rack="a"), *gpu_nodes("b2", rack="b"))
    large = [each for each in world.wait_running(None, 5) if "small" not in name_of(each)]
    assert sorted(Counter((name_of(each)[0], node_of(each)[0]) for each in large).values()) == [2, 2]
    kubectl(world, "apply", "--server-side", "--force-conflicts", manifest=manifest)
    late = kubectl(world, "annotate", "job/own", f"{keys.GANG_REQUIRED_TOPOLOGY}={HOSTNAME}",
                   f"--namespace={world.namespace}", check=False)  # fmt: skip
    assert late.returncode and "only at creation" in late.stderr


def test_what_would_be_ignored_is_refused_with_the_remedy(world):
    set_rule(world, "moved", redirectSchedulers=["kai-scheduler"])
    two_roles = (Role("a", template()), Role("b", template()))
    nightly = {
        "schedule": "@daily",
        "jobTemplate": {"spec": job("j", template(annotations=HALF_A_GPU))["spec"]},
    }
    kai = template(
        schedulerName="kai-scheduler", annotations={"kai.scheduler/topology-required-placement": "rack"}
    )
    cases = [
        (jobset("s", *two_roles, annotations={THEIRS: RACK}), keys.GANG_REQUIRED_TOPOLOGY),
        (job("j", labels={"muster.dev/require-topology": "rack"}), f"nearest is {keys.REQUIRED_TOPOLOGY}"),
        (job("j", template(annotations={keys.MOVABLE: "yes please"})), "expected 'true' or 'false'"),
        (deployment("d", template(annotations={THEIRS: "not a key!"})), "key of a node label"),
        (pod("p", labels={keys.GROUP_LABEL: "g", keys.MIN_AVAILABLE: "20000"}), "a Workload can list"),
        (pod("p", annotations=HALF_A_GPU), "request a whole GPU"),
        (custom("batch/v1", "CronJob", nightly), "request a whole GPU"),
        (job("j", kai, 2), keys.GANG_REQUIRED_TOPOLOGY),
    ]
    for obj, remedy in cases:
        assert remedy in (refusal(world, obj) or "accepted")
    assert not refusal(world, pod("p", template(schedulerName="runai-scheduler"), annotations=HALF_A_GPU))


def test_an_object_from_before_is_still_updated_and_scaled(world):
    def opt_in(value):
        world.patch("Namespace", world.namespace, {"metadata": {"labels": {keys.ENABLED_LABEL: value}}})
        world.wait(lambda: bool(refusal(world, web)) == bool(value), "the API server to see the label")

    world.add_nodes(node("n1"))
    odd = {keys.MOVABLE: "yes please", "muster.dev/team": "ml"}
    web = deployment("web", template(annotations=odd), annotations={keys.REQUIRED_TOPOLOGY: RACK})
    opt_in(None)
    stored = world.create(web)
    world.wait_running(stored, 1)
    opt_in("true")

    world.patch("Deployment", "web", {"spec": {"replicas": 2}})
    world.wait_running(stored, 2)
    with pytest.raises(ApiError, match=f"nearest is {keys.DO_NOT_EVICT}"):
        world.patch("Deployment", "web", {"metadata": {"labels": {"muster.dev/dont-evict": "true"}}})
