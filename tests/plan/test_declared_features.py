"""A pod that needs a feature of the kubelet goes only to a node that declares it."""

import pytest

from tests.builders import container, job, node, template
from tests.plan.harness import only, usable_nodes

RESTART_ALL = "RestartAllContainersOnContainerExits"


def restarting(action):
    rule = {"action": action, "exitCodes": {"operator": "In", "values": [42]}}
    return container(1) | {"restartPolicy": "Never", "restartPolicyRules": [rule]}


def mounting(*options):
    mount = {"name": "scratch", "mountPath": "/scratch", "bindMountOptions": list(options)}
    volumes = [{"name": "scratch", "emptyDir": {}}]
    return template(containers=[container(1) | {"volumeMounts": [mount]}], volumes=volumes)


def declaring(name, *features):
    made = node(name)
    made["status"]["declaredFeatures"] = list(features)
    return made


NODES = [
    declaring("mounts", "VolumeBindMountOptions"),
    node("old"),
    declaring("restarts", "ExtendWebSocketsToKubelet", RESTART_ALL),
    declaring("users", "UserNamespacesHostNetworkSupport"),
]
ANY = "mounts old restarts users"
CASES = {
    "restart-all": (template(containers=[restarting("RestartAllContainers")]), "restarts"),
    "init": (template(initContainers=[restarting("RestartAllContainers") | {"name": "init"}]), "restarts"),
    "restart-one": (template(containers=[restarting("Restart")]), ANY),
    "own-users-on-host": (template(hostNetwork=True, hostUsers=False), "users"),
    "own-users": (template(hostUsers=False), ANY),
    "on-host": (template(hostNetwork=True), ANY),
    "mount-options": (mounting("noexec"), "mounts"),
    "mount": (mounting(), ANY),
    "two": (template(containers=[restarting("RestartAllContainers")], hostNetwork=True, hostUsers=False), ""),
}


@pytest.mark.parametrize(("pod_template", "usable"), CASES.values(), ids=CASES)
def test_the_nodes_that_take_a_pod(pod_template, usable):
    assert usable_nodes(NODES, pod_template) == usable


def test_the_reason_names_the_feature():
    reason = only(node("old"), job("j", CASES["restart-all"][0]))["reason"]
    assert f"declare the feature {RESTART_ALL}" in reason
