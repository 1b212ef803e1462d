"""A control plane with no Kueue, kubelet or Muster, for tests that pin pods as `muster plan` says."""

import shutil
from contextlib import contextmanager

from e2e.cluster.api import manifest
from e2e.cluster.control_plane import start_api_server, start_controllers
from e2e.cluster.local import run_folder
from e2e.cluster.processes import Processes
from e2e.cluster.site import Site
from muster.model.podrules import affinity_for
from tests.builders import pod


@contextmanager
def control_plane(flags=(), server_flags=()):
    with run_folder() as folder:
        with Processes(folder / "logs") as processes:
            site = Site(folder, processes)
            start_api_server(site, *flags, *server_flags)
            start_controllers(site, *flags)
            site.api.apply(manifest("v1", "ServiceAccount", "default", "default"))
            yield site
        shutil.rmtree(folder / "etcd")


def pinned(name, pod_template, node_name):
    return pod(name, pod_template | {"spec": pod_template["spec"] | {"affinity": affinity_for(node_name)}})


def unbound_pods(api):
    """Each one's conditions, by its name."""
    listed = api.request("GET", api.path("Pod"), params={"fieldSelector": "spec.nodeName="})
    return {one["metadata"]["name"]: one["status"].get("conditions") for one in listed.json()["items"]}
