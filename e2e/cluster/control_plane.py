"""etcd, the API server, the controller manager and the scheduler."""

import secrets

from e2e.cluster.api import answers
from e2e.cluster.certificates import write_key_pair
from e2e.cluster.processes import LOOPBACK
from e2e.cluster.programs import ETCD, build, kubernetes_program
from e2e.cluster.site import Site

QPS, BURST = 1000, 2000


def start_api_server(site: Site, *extra: str) -> None:
    write_key_pair(site.tls)
    signing = write_key_pair(site.folder / "service-accounts")
    token = secrets.token_urlsafe(24)
    tokens = site.folder / "tokens.csv"
    tokens.write_text(f"{token},admin,admin,system:masters\n")
    port = site.processes.free_port()
    flags = [
        *_serving_flags(site, port),
        *_start_etcd(site),
        f"--advertise-address={LOOPBACK}",
        "--endpoint-reconciler-type=none",  # it refuses to publish a loopback address
        "--service-cluster-ip-range=10.96.0.0/16",
        "--authorization-mode=RBAC",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",  # as the strictest clusters do
        f"--token-auth-file={tokens}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={signing / 'tls.crt'}",
        f"--service-account-signing-key-file={signing / 'tls.key'}",
        "--enable-priority-and-fairness=false",
        "--delete-collection-workers=8",
    ]
    server = f"https://{LOOPBACK}:{port}"
    site.processes.start("kube-apiserver", [kubernetes_program("kube-apiserver"), *flags, *extra])
    site.write_kubeconfig(site.kubeconfig, server, token)
    site.processes.wait_until("kube-apiserver", lambda: answers(f"{server}/readyz", site.certificate))


def start_controllers(site: Site, *extra: str) -> None:
    _start_controller(site, "kube-scheduler", *extra)
    _start_controller(
        site,
        "kube-controller-manager",
        "--node-monitor-period=1s",
        "--node-monitor-grace-period=720h",
        # The API server refuses the pods' loopback addresses as endpoints, and these would keep trying.
        "--controllers=*,-endpoints-controller,-endpointslice-controller",
        *extra,
    )


def _start_etcd(site: Site) -> list[str]:
    """Start etcd for clients that hold the cluster's key, and return the API server's flags for it."""
    client, peer = (f"https://{LOOPBACK}:{site.processes.free_port()}" for _ in range(2))
    key = site.tls / "tls.key"
    flags = [
        f"--data-dir={site.folder / 'etcd'}",
        f"--listen-client-urls={client}",
        f"--advertise-client-urls={client}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        "--unsafe-no-fsync",
    ]
    for side in ("", "peer-"):
        flags += [f"--{side}cert-file={site.certificate}", f"--{side}key-file={key}"]
        flags += [f"--{side}trusted-ca-file={site.certificate}", f"--{side}client-cert-auth"]
    site.processes.start("etcd", [build(ETCD).binary, *flags])
    return [
        f"--etcd-servers={client}",
        f"--etcd-cafile={site.certificate}",
        f"--etcd-certfile={site.certificate}",
        f"--etcd-keyfile={key}",
    ]


def _start_controller(site: Site, name: str, *extra: str) -> None:
    port = site.processes.free_port()
    flags = [
        *_serving_flags(site, port),
        f"--kubeconfig={site.kubeconfig}",
        "--leader-elect=false",
        *(() if site.has_shipped_limits else (f"--kube-api-qps={QPS}", f"--kube-api-burst={BURST}")),
    ]
    site.processes.start(name, [kubernetes_program(name), *flags, *extra])
    site.processes.wait_until(name, lambda: answers(f"https://{LOOPBACK}:{port}/healthz", site.certificate))


def _serving_flags(site: Site, port: int) -> list[str]:
    return [
        f"--bind-address={LOOPBACK}",
        f"--secure-port={port}",
        f"--tls-cert-file={site.certificate}",
        f"--tls-private-key-file={site.tls / 'tls.key'}",
    ]
