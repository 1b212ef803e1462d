"""Start a local cluster, give Muster a mixed load, show what went where, and stop."""

import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

from e2e.cluster import objects, playground
from e2e.cluster.api import Api, Json, Objects, read_yaml
from e2e.cluster.local import fetch_programs, local_cluster, run_folder, start_muster
from e2e.cluster.muster import Muster
from e2e.cluster.playground import GPU, NAMESPACE, RACK
from e2e.cluster.site import REPOSITORY, Site
from e2e.cluster.steps import SetupError, run_command, say, step, tail, wait_for
from muster.api import keys
from muster.cli.table import render
from muster.model.kinds import templates_of
from muster.model.parking import is_parked

TOO_WIDE = "too-wide"  # the one gang of the load that must not start


def main() -> None:
    with ThreadPoolExecutor() as pool:
        plan = pool.submit(show_sample_plan)
        fetch_programs()
        plan.result()
    with run_folder() as folder, local_cluster(folder) as site:
        muster = start_muster(site)
        playground.furnish(site)
        load = place_load(site, muster, NAMESPACE)
        print(report(site, load, NAMESPACE), flush=True)
    say("\nThe cluster has stopped. `make up` starts one that stays.")


def show_sample_plan() -> None:
    with step("Planning a sample offline, with no cluster"):
        command = [str(Path(sys.executable).with_name("muster")), "plan", "--sample"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode not in (0, 1) or not done.stdout:  # 1 only says that a workload has no room
            raise SetupError(done.stderr)
    print(f"\n$ muster plan --sample\n{done.stdout}", flush=True)


def place_load(site: Site, muster: Muster, namespace: str) -> Objects:
    """Submit the load, and return it once all of it runs or has been refused."""

    def settled(owner: Json) -> bool:
        if owner["metadata"]["name"] == TOO_WIDE:
            return bool(refusal(site.api, owner))
        running = sum(map(objects.is_running, objects.pods_of(site.api, owner)))
        wanted: int = owner["spec"].get("replicas", sum(each.count for each in templates_of(owner)))
        return running == wanted

    def all_settled() -> bool:
        muster.check()
        return all(map(settled, load))

    with step(f"Submitting {playground.LOAD.relative_to(REPOSITORY)}, which names no queue and no node"):
        load = [site.api.create(objects.in_namespace(obj, namespace)) for obj in read_yaml(playground.LOAD)]
        try:
            wait_for(all_settled, "the load to be placed", 120)
        except AssertionError as error:
            raise SetupError(f"{error}\n{tail(muster.log('controller'))}") from None
    return load


def refusal(api: Api, owner: Json) -> str:
    """What Muster says about a workload that it has parked."""
    for workload in objects.workloads_of(api, owner):
        if is_parked(workload):
            checks = workload.get("status", {}).get("admissionChecks", [])
            return "; ".join(check["message"] for check in checks)
    return ""


def report(site: Site, load: Objects, namespace: str) -> str:
    pods = {owner["metadata"]["name"]: objects.pods_of(site.api, owner) for owner in load}
    waiting = [(owner["metadata"]["name"], refusal(site.api, owner)) for owner in load]
    return "\n".join(
        [
            f"\n$ kubectl get workloads --namespace {namespace}",
            site.kubectl("get", "workloads", "--namespace", namespace),
            "Where kube-scheduler bound the pods (# is a GPU in use):",
            node_map(site.api.list("Node"), pods),
            *(f"\n{name} waits, with {len(pods[name])} pods started: {why}" for name, why in waiting if why),
        ]
    )


def node_map(nodes: Objects, pods: dict[str, Objects]) -> str:
    """One row for each node, rack by rack. `pods` are by the name of their owner."""

    def domain(node: Json) -> tuple[str, str]:
        return node["metadata"]["labels"][keys.ZONE], node["metadata"]["labels"][RACK]

    rows = []
    for place, members in groupby(sorted(nodes, key=domain), domain):
        for index, node in enumerate(members):
            rows.append([*(("", "") if index else place), *_node_cells(node, pods)])
    return render(["ZONE", "RACK", "NODE", "GPUS", "PODS"], rows)


def _node_cells(node: Json, pods: dict[str, Objects]) -> list[str]:
    name = node["metadata"]["name"]
    here = [(owner, pod) for owner in pods for pod in pods[owner] if pod["spec"].get("nodeName") == name]
    used = sum(
        int(c["resources"]["requests"].get(GPU, 0)) for _, pod in here for c in pod["spec"]["containers"]
    )
    gauge = ("#" * used).ljust(int(node["status"]["allocatable"].get(GPU, 0)), ".")
    roles = Counter(f"{owner}/{pod['metadata']['labels'][keys.KUEUE_PODSET]}" for owner, pod in here)
    return [
        name,
        gauge,
        ", ".join(f"{count} x {role.removesuffix('/main')}" for role, count in roles.items()),
    ]


if __name__ == "__main__":
    run_command(main)
