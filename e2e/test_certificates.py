"""Replicas of the webhook issue and rotate their certificate, and the real API server refuses no request.

MUSTER_E2E_ROTATIONS=N goes on for N renewals, in place of one.
"""

import os
import time

import pytest

from e2e.cluster.api import ApiError, manifest, read_yaml, write_yaml
from e2e.cluster.balancer import balancing
from e2e.cluster.muster import INSTALL, NAMESPACE
from e2e.cluster.steps import wait_for
from e2e.installing import CONFIGURATION, SECRET, Replica, bundles, empty_cluster
from muster.api import keys
from tests.builders import pod

LIFETIME = "--cert-lifetime=15"
ROTATIONS = int(os.environ.get("MUSTER_E2E_ROTATIONS", "1"))


@pytest.fixture
def site():
    with empty_cluster() as site:
        site.api.apply(manifest("v1", "ServiceAccount", "default", "default"))
        yield site


@pytest.fixture
def balancer(site):
    with balancing(site.processes.free_port()) as balancer:
        yield balancer


def manifests(port):
    """config/install.yaml, with the Service leading to a port on loopback."""
    objects = read_yaml(INSTALL)
    for obj in objects:
        if obj["kind"] == "Service":
            obj["spec"] = {"type": "ExternalName", "externalName": "localhost"}
        for webhook in obj.get("webhooks", ()):
            webhook["clientConfig"]["service"]["port"] = port
    return objects


def submit(site, balancer):
    """One request through an entry with failurePolicy Fail, with a handshake of its own."""
    try:
        stored = site.api.create(
            pod(
                "pinned", labels={keys.PIN_LABEL: "true"}, annotations={keys.REQUIRED_TOPOLOGY: keys.HOSTNAME}
            ),
            dry_run=True,
        )
    finally:
        balancer.hang_up()
    assert stored["spec"]["schedulingGates"] == [{"name": keys.GATE}]


def refusal(site, balancer):
    try:
        submit(site, balancer)
    except ApiError as error:
        return error.message
    return ""


def test_no_request_is_refused_through_renewal_reapplying_and_a_lost_secret(site, balancer):
    objects = manifests(balancer.port)
    file = write_yaml(site.folder / "install.yaml", *objects)
    site.kubectl("apply", "--filename", file)
    replicas = [Replica(site, NAMESPACE, LIFETIME) for _ in range(2)]
    for replica in replicas:
        replica.await_ready()
    balancer.ready = [replica.port for replica in replicas]
    served = set()

    def stream(until, what):
        deadline = time.monotonic() + 60
        while not until():
            assert time.monotonic() < deadline, f"waited for {what}"
            site.processes.check()
            for _ in replicas:
                submit(site, balancer)

    def renewed():
        first, *others = {replica.serial_number() for replica in replicas}
        if others or first in served:
            return False
        served.add(first)
        return True

    stream(renewed, "both replicas to serve the certificate that won their race")
    for way in ([], ["--server-side"]):
        site.kubectl("apply", "--filename", file, *way)
        submit(site, balancer)

    newcomer = Replica(site, NAMESPACE, LIFETIME)  # as in a rollout
    stream(lambda: newcomer.readiness() == "ok", "a new replica")
    site.processes.kill(replicas.pop().name)
    replicas.append(newcomer)
    balancer.ready = [replica.port for replica in replicas]
    for _ in range(ROTATIONS):
        stream(renewed, "a renewal")

    site.api.delete(*SECRET, NAMESPACE)
    stream(renewed, "a certificate in place of the lost one")
    stream(lambda: bundles(site).pop().count("BEGIN") == 1, "the lost authorities to be dropped")
    assert all(balancer.connections[replica.port] >= 5 for replica in replicas)
    print(f"{balancer.connections.total()} requests and {len(served)} certificates, with no refusal")

    # Replacing the configuration does lose the caBundle, which also shows that this stream can tell.
    binding = {obj["metadata"]["name"]: obj for obj in objects if obj["kind"] == "ClusterRoleBinding"}[
        "muster-webhooks"
    ]
    site.api.delete(binding["kind"], "muster-webhooks")
    wait_for(
        lambda: "forbidden" in site.processes.log(newcomer.name).read_text(), "the right to repair to go"
    )
    write_yaml(file, *(obj for obj in objects if obj["kind"] == CONFIGURATION[0]))
    site.kubectl("replace", "--filename", file)
    assert "x509: certificate" in wait_for(lambda: refusal(site, balancer), "a refusal")
    site.api.apply(binding)
    wait_for(lambda: not refusal(site, balancer), "the caBundle to be repaired")
