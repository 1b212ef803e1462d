"""Gathers what the doctor goes by. Nothing is changed: its writes are reviews and a dry run."""

from contextlib import suppress
from dataclasses import asdict

from muster.admin.decisions.findings import Evidence, Probe
from muster.admin.decisions.installation import OLD_KUEUE_API_VERSION, SERVER_VERSION, namespace_of
from muster.admin.decisions.operators import TRAINING_API_VERSION, runs_an_operator
from muster.admin.decisions.snapshot import CONTROLLER, WEBHOOKS, ClusterObjects, Unknown, name_of
from muster.admin.decisions.steering import config_map_of, needed_rights
from muster.admin.decisions.wiring import NAMED_BY_RULES, has_opted_in
from muster.admin.reading import WEBHOOK_CONFIGURATIONS, Source, read, server_time
from muster.api import keys
from muster.kube import resources
from muster.kube.client import ApiError, Client, Resource
from muster.model.fields import Fields
from muster.provisioning.objects import pod_spec

_DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments", True)
_ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", False)
_KINDS = (*NAMED_BY_RULES, "AdmissionCheck", "ResourceFlavor", "Node", "PlacementPolicy", "QueuePolicy")
_SOURCES = {kind: Source(resources.BY_KIND[kind]) for kind in _KINDS} | {
    WEBHOOKS: Source(WEBHOOK_CONFIGURATIONS),
    "Workload": Source(resources.WORKLOADS, label_selector=keys.PARKED),
    "KueueDeployment": Source(_DEPLOYMENTS, label_selector="app.kubernetes.io/name=kueue"),
    "MusterDeployment": Source(_DEPLOYMENTS, label_selector="app.kubernetes.io/name=muster"),
    "OperatorDeployment": Source(_DEPLOYMENTS, keep=runs_an_operator),
}
_API_VERSIONS = (keys.API_VERSION, keys.KUEUE_API_VERSION, OLD_KUEUE_API_VERSION, TRAINING_API_VERSION)
_NAMESPACES_TRIED = 3


class _DryRun(Resource):
    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        return f"{super().path(namespace, name, subresource)}?dryRun=All"


async def examine(client: Client) -> Evidence:
    now = await server_time(client)  # before the Lease is read, so that no delay makes that look stale
    seen = await read(client, _SOURCES)
    namespace = namespace_of(seen)
    kueue_namespace, config_map = config_map_of(seen)
    named = {
        "Lease": Source(resources.LEASES, namespace, (CONTROLLER,)),
        "ConfigMap": Source(resources.CONFIG_MAPS, kueue_namespace, (config_map,)),
    }
    await read(client, named, into=seen)
    await _review_rights(client, namespace, seen)
    for api_version in _API_VERSIONS:
        await _discover(client, api_version, seen)
    await _read_version(client, seen)
    return Evidence(seen, now, namespace, await _probe(client, seen))


async def _review_rights(client: Client, namespace: str, seen: ClusterObjects) -> None:
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
    account = {"user": f"system:serviceaccount:{namespace}:{CONTROLLER}", "groups": groups}
    specs = (account | {"resourceAttributes": asdict(right)} for right in needed_rights(seen))
    try:
        reviews = [await client.create(_ACCESS_REVIEWS, {"metadata": {}, "spec": spec}) for spec in specs]
    except ApiError as error:
        seen.unread[_ACCESS_REVIEWS.kind] = error.message
    else:
        seen.objects[_ACCESS_REVIEWS.kind] = list(map(Fields, reviews))


async def _discover(client: Client, api_version: str, seen: ClusterObjects) -> None:
    """Every user may read this, whatever else is forbidden."""
    try:
        seen.objects[api_version] = [Fields(await client.get(Resource(api_version, "", "", False), ""))]
    except ApiError as error:
        if error.status == 404:
            seen.objects[api_version] = []
        else:
            seen.unread[api_version] = error.message


async def _read_version(client: Client, seen: ClusterObjects) -> None:
    try:
        seen.objects[SERVER_VERSION] = [Fields(await client.server_version())]
    except ApiError as error:
        seen.unread[SERVER_VERSION] = error.message


async def _probe(client: Client, seen: ClusterObjects) -> Probe:
    """Only the API server can tell whether it reaches and trusts the webhook."""
    namespaces = ["default"]
    with suppress(Unknown):
        namespaces += [name_of(namespace) for namespace in seen.all("Namespace") if has_opted_in(namespace)]
    spec = dict(pod_spec({"cpu": 1, "memory": 2**20}, (), "registry.k8s.io/pause:3.10"))
    del spec["priorityClassName"], spec["serviceAccountName"]
    # The entry for such a pod fails closed, so the API server tells why it cannot call the webhook.
    marks = {"labels": {keys.PIN_LABEL: "true"}, "annotations": {keys.REQUIRED_TOPOLOGY: keys.HOSTNAME}}
    errors = []
    for namespace in namespaces[:_NAMESPACES_TRIED]:
        metadata = {"namespace": namespace, "generateName": "doctor-", **marks}
        try:
            pod = await client.create(
                _DryRun("v1", "Pod", "pods", True), {"metadata": metadata, "spec": spec}
            )
        except ApiError as error:
            errors.append(error)
            if error.status >= 500:  # else another namespace may have other rights, quotas or rules
                break
        else:
            return Probe(Fields(pod))
    return Probe(error=errors[-1].message)
