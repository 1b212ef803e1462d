"""Credentials that end while Muster runs, against the real API server."""

import json
from contextlib import ExitStack

import pytest

from e2e.cluster.api import manifest, read_yaml, write_yaml
from e2e.cluster.muster import NAMESPACE, LocalMuster
from e2e.placing import gpu_nodes
from e2e.proxy import Proxy
from muster.api import keys
from tests.builders import job


def kubeconfig_with(site, name, server, user):
    (config,) = read_yaml(site.kubeconfig)
    config["clusters"][0]["cluster"]["server"], config["users"][0]["user"] = server, user
    return write_yaml(site.folder / f"{name}.kubeconfig", config)


def revocable_token(world, part, secret):
    """A token of the part's ServiceAccount that the API server refuses once the Secret is gone."""
    bound = {"apiVersion": "v1", "kind": "Secret", "name": secret}
    world.apply(manifest("v1", "Secret", secret, NAMESPACE))
    path = world.api.path("ServiceAccount", f"muster-{part}", NAMESPACE, "token")
    return world.api.request("POST", path, json={"spec": {"boundObjectRef": bound}}).json()["status"]["token"]


def is_refused(world, token):
    path = "/apis/authentication.k8s.io/v1/tokenreviews"
    return (
        not world.api.request("POST", path, json={"spec": {"token": token}})
        .json()["status"]
        .get("authenticated")
    )


def test_both_processes_and_kopf_go_on_when_their_tokens_are_revoked(world, tmp_path):
    if not isinstance(world.muster, LocalMuster):
        pytest.skip("it starts Muster with kubeconfigs of its own")
    site, version = world.site, "client.authentication.k8s.io/v1"
    answer, token_file = tmp_path / "answer.json", tmp_path / "token"
    users = {
        "controller": {"exec": {"apiVersion": version, "command": "cat", "args": [str(answer)]}},
        "webhooks": {"tokenFile": str(token_file)},
    }
    watchers = set()

    def issue(secret):
        controller, webhooks = (revocable_token(world, part, secret) for part in users)
        status = {"token": controller}
        answer.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))
        token_file.write_text(webhooks + "\n")
        return controller, webhooks

    def all_watch_with(controller, webhooks):
        return watchers >= {("muster", controller), ("kopf", controller), ("muster", webhooks)}

    async def note_watches(request):
        if "watch" in request.query:
            token = request.headers["Authorization"].removeprefix("Bearer ")
            watchers.add((request.headers["User-Agent"].partition("/")[0], token))

    first = issue(f"{world.name}-1")
    world.add_nodes(*gpu_nodes("n1"))
    with Proxy(site, note_watches).running() as proxy, ExitStack() as stack:
        for part, user in users.items():
            site.processes.stop(world.muster.process(part))
            world.muster.start(part, 0, "--kubeconfig", kubeconfig_with(site, part, proxy.url, user))
            stack.callback(site.processes.stop, world.muster.process(part))
        world.wait(lambda: all_watch_with(*first), "watches with the first tokens")

        second = issue(f"{world.name}-2")
        world.api.delete("Secret", f"{world.name}-1", NAMESPACE)
        world.wait(lambda: all(is_refused(world, each) for each in first), "the first tokens to be refused")
        proxy.hang_up()  # a watch outlives its token

        world.wait(lambda: all_watch_with(*second), "watches with the second tokens")
        late = manifest(keys.KUEUE_API_VERSION, "AdmissionCheck", f"{world.name}-late")
        world.apply(late | {"spec": {"controllerName": keys.CONTROLLER_NAME}})
        world.wait_condition("AdmissionCheck", f"{world.name}-late", "Active")
        world.wait_running(world.apply(job("after")), 1)
