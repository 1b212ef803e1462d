"""Carries out the stages of an uninstall, each until a fresh look finds nothing left of it."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable

from muster.admin.decisions.removal import MANAGED_BY, RELEASE, STAGES, is_needed
from muster.admin.decisions.snapshot import CONTROLLER, WEBHOOKS, ClusterObjects, Unknown, name_of
from muster.admin.decisions.steps import RemovalStep, Stage
from muster.admin.reading import WEBHOOK_CONFIGURATIONS, Source, read
from muster.api import keys
from muster.kube import resources
from muster.kube.client import ApiError, Client, Resource
from muster.model.fields import Fields
from muster.model.parking import is_partial_job

_RBAC = "rbac.authorization.k8s.io/v1"
_MAY_I = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)
_PLAIN = ("AdmissionCheck", "ClusterQueue", "ResourceFlavor", "Workload", "Placement", "Refusal", "Node")


def _placeholders(resource: Resource) -> Source:
    return Source(resource, keys.PLACEHOLDER_NAMESPACE, label_selector=keys.PLACEHOLDER)


_SOURCES = {kind: Source(resources.BY_KIND[kind]) for kind in _PLAIN} | {
    WEBHOOKS: Source(WEBHOOK_CONFIGURATIONS),
    "ClusterRoleBinding": Source(
        Resource(_RBAC, "ClusterRoleBinding", "clusterrolebindings", False), names=(CONTROLLER,)
    ),
    "RoleBinding": Source(
        Resource(_RBAC, "RoleBinding", "rolebindings", True), keys.PLACEHOLDER_NAMESPACE, (CONTROLLER,)
    ),
    "Pod": Source(resources.PODS, keep=is_needed),
    "Job": Source(resources.JOBS, keep=lambda job: is_partial_job(job.raw)),
    "LocalQueue": Source(resources.LOCAL_QUEUES, label_selector=f"{MANAGED_BY}=muster"),
    "PlaceholderPod": _placeholders(resources.PODS),
    "PodTemplate": _placeholders(resources.POD_TEMPLATES),
    "ProvisioningRequest": _placeholders(resources.PROVISIONING_REQUESTS),
}
_CONCURRENT_CALLS = 16
_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
_SETTLE_SECONDS = 2.0
_PROBLEMS_SHOWN = 10


class Unfinished(Exception):
    """Muster is still there, in part or whole."""


class Uninstaller:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._calls = asyncio.Semaphore(_CONCURRENT_CALLS)

    async def plan(self) -> list[RemovalStep]:
        """All that is to be changed now. Raises Unfinished unless the user may do all of it."""
        try:
            seen = await read(self._client, _SOURCES)
            changes = [change for stage in STAGES for change in stage.changes(seen)]
            rights = sorted({_right_for(change) for change in changes})
            refusals = await asyncio.gather(*(self._refusal(*right) for right in rights))
        except (Unknown, ApiError) as error:
            raise Unfinished(f"nothing was changed: {error}") from None
        if any(refusals):
            raise Unfinished(_listed("nothing was changed, because you may not:", filter(None, refusals)))
        return changes

    async def run(self, patience: float, on_change: Callable[[RemovalStep], None]) -> None:
        """Raises Unfinished if a stage gets no further for `patience` seconds."""
        for stage in RELEASE:
            await self._complete(stage, patience, on_change)
        # A request that had already passed the webhook can still land, and Kueue's cache can be behind.
        await asyncio.sleep(_SETTLE_SECONDS)
        for stage in STAGES:
            await self._complete(stage, patience, on_change)

    async def _complete(
        self, stage: Stage, patience: float, on_change: Callable[[RemovalStep], None]
    ) -> None:
        fewest, deadline, pause = math.inf, time.monotonic() + patience, _PAUSE_SECONDS
        while True:
            try:
                changes = list(stage.changes(await self._look(stage)))
            except Unknown as error:
                problems = [str(error)]
            else:
                if not changes:
                    return
                problems = await asyncio.gather(*(self._make(change, on_change) for change in changes))
                if len(changes) < fewest:
                    fewest, deadline, pause = len(changes), time.monotonic() + patience, _PAUSE_SECONDS
            if time.monotonic() > deadline:
                lead = f"no progress for {patience:g} s. Mend this, and run the command again:"
                raise Unfinished(_listed(lead, problems))
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    async def _look(self, stage: Stage) -> ClusterObjects:
        return await read(self._client, {kind: _SOURCES[kind] for kind in stage.kinds})

    async def _make(self, change: RemovalStep, on_change: Callable[[RemovalStep], None]) -> str:
        """Returns what to say if the change turns out to be needed still."""
        if change.awaits:
            return f"{change}: {change.awaits}"
        resource, name, namespace = _SOURCES[change.kind].resource, name_of(change.obj), change.namespace
        try:
            async with self._calls:
                if change.patch is None:
                    await self._client.delete(resource, name, namespace)
                else:
                    part = change.subresource
                    await self._client.patch(resource, name, change.patch, namespace, subresource=part)
        except ApiError as error:
            return f"{change}: {error}"
        on_change(change)
        if change.patch is None and (finalizers := change.obj["metadata"].texts("finalizers")):
            return f"{change}: it is held by the finalizer {', '.join(finalizers)}"
        return f"{change}: something undoes this"

    async def _refusal(self, verb: str, kind: str, subresource: str, namespace: str) -> str:
        resource = _SOURCES[kind].resource
        wanted = {
            "verb": verb,
            "group": resource.api_version.rpartition("/")[0],
            "resource": resource.plural,
            "subresource": subresource,
            "namespace": namespace,
        }
        async with self._calls:
            answer = await self._client.create(
                _MAY_I, {"metadata": {}, "spec": {"resourceAttributes": wanted}}
            )
        if Fields(answer)["status"].flag("allowed"):
            return ""
        return f"{verb} {resource.plural}/{subresource}".rstrip("/") + (namespace and f" in {namespace}")


def _right_for(change: RemovalStep) -> tuple[str, str, str, str]:
    return "delete" if change.patch is None else "patch", change.kind, change.subresource, change.namespace


def _listed(lead: str, problems: Iterable[str]) -> str:
    lines = list(problems)
    if len(lines) > _PROBLEMS_SHOWN:
        lines[_PROBLEMS_SHOWN:] = [f"and {len(lines) - _PROBLEMS_SHOWN} more"]
    return "\n  ".join([lead, *lines])
