"""`muster controller` without a cluster."""

import signal
import socket
import subprocess
import sys

import pytest

from e2e.cluster.api import answers, direct_session, write_yaml
from e2e.cluster.steps import wait_for

COMMAND = [sys.executable, "-m", "muster", "controller"]


@pytest.fixture
def refusing_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def test_an_unusable_kubeconfig_is_named(tmp_path):
    done = subprocess.run([*COMMAND, "--kubeconfig", tmp_path / "absent"], capture_output=True, text=True)
    assert done.returncode == 2 and f"cannot use the kubeconfig {tmp_path / 'absent'}" in done.stderr


def test_with_no_api_server_it_is_healthy_but_not_ready_and_stops_cleanly(tmp_path, refusing_port):
    config = {
        "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{refusing_port}"}}],
        "users": [{"name": "u", "user": {"token": "none"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = ["--kubeconfig", write_yaml(tmp_path / "kubeconfig", config), "--listen", address]
    process = subprocess.Popen([*COMMAND, *flags], stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: answers(f"http://{address}/healthz"), "the controller to listen")
        with direct_session(None) as session:
            ready = session.get(f"http://{address}/readyz")
        assert ready.status_code == 503 and "Workload" in ready.text
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    finally:
        process.kill()
        process.wait()
