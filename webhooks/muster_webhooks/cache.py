"""The webhook's copy of the few objects that its answers depend on."""

import asyncio
import logging
from collections import ChainMap
from collections.abc import Collection
from contextlib import aclosing
from functools import partial

from muster.classify.directory import CLAIM_KINDS, WAITING_POD, Directory, Key
from muster.classify.kueue import KueueScope
from muster.classify.rules import Policy
from muster.kube import resources
from muster.kube.client import ApiError, Client, Object, Resource
from muster.kube.kueue_config import follow_configuration
from muster.kube.reflector import Reflector
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.quota.queues import lowest_priority
from muster_webhooks.shadow import GROUP_LABELS, EarlierGroups

_WATCHED = {
    resource.kind: resource
    for resource in (
        resources.NAMESPACES,
        resources.ADMISSION_CHECKS,
        resources.CLUSTER_QUEUES,
        resources.LOCAL_QUEUES,
        resources.RESOURCE_FLAVORS,
        resources.PRIORITY_CLASSES,
        resources.WORKLOAD_PRIORITY_CLASSES,
    )
}
_CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)
_FETCHED = {**_WATCHED, _CRDS.kind: _CRDS, **{kind: resources.BY_KIND[kind] for kind in CLAIM_KINDS}}
_PRIORITY_KINDS = ("PriorityClass", "WorkloadPriorityClass")
_ANSWER_SECONDS = 1.0
_PODS_SEEN = 10

log = logging.getLogger(__name__)


class WebhookCache:
    def __init__(self, client: Client, kueue_config: tuple[str, str], groups: EarlierGroups | None) -> None:
        """`kueue_config` is the namespace and name of the ConfigMap that Kueue is configured from.

        `groups` is kept up to date, if it is given.
        """
        self._client = client
        self._kueue_config = kueue_config
        self._kueue: KueueScope | None = None
        self._objects: dict[Key, Json] = {}
        self._answers: dict[Key, asyncio.Task[Json | None]] = {}
        self._recent: dict[Key, Json] = {}
        """What those answers found. With it at hand, a request need not be decided again after a fetch."""
        self._policies: list[Policy] = []
        self._lowest_priority = 0
        self._reflectors = [
            Reflector(client, resources.QUEUE_POLICIES, self._store_policy, optional=True),
            *(
                Reflector(client, resource, partial(self._store, kind), optional=True)
                for kind, resource in _WATCHED.items()
            ),
        ]
        if groups is not None:
            self._reflectors += [
                Reflector(client, resources.PODS, partial(groups.store, label), label_selector=label)
                for label in GROUP_LABELS
            ]

    async def run(self) -> None:
        """Runs until it is cancelled."""
        kueue = follow_configuration(self._client, self._kueue_config, self._store_kueue)
        await asyncio.gather(kueue, *(reflector.run() for reflector in self._reflectors))

    def unsynced(self) -> list[str]:
        kinds = [reflector.resource.kind for reflector in self._reflectors if not reflector.synced.is_set()]
        return kinds if self._kueue else [*kinds, resources.CONFIG_MAPS.kind]

    def directory(self, fresh: dict[Key, Json] | None = None) -> Directory:
        objects = ChainMap(fresh or {}, self._objects, self._recent)
        return Directory(
            objects, self._policies, self._kueue or KueueScope(), lowest_priority=self._lowest_priority
        )

    async def fetch(self, keys: Collection[Key]) -> dict[Key, Json]:
        """Ask the API server itself, for what is not watched or may have been created a moment ago.

        Raises ApiError if it cannot be told whether an object exists.
        """
        # Others may wait for the same answer, so a request that is given up must not cancel it.
        answers = await asyncio.gather(*(asyncio.shield(self._recent_answer(key)) for key in keys))
        return {key: obj for key, obj in zip(keys, answers, strict=True) if obj}

    def _recent_answer(self, key: Key) -> asyncio.Task[Json | None]:
        """A job's pods come in a burst, and each asks for the same owner."""
        if key not in self._answers:
            task = self._answers[key] = asyncio.create_task(self._get(key))
            task.add_done_callback(partial(self._keep, key))
        return self._answers[key]

    def _keep(self, key: Key, task: asyncio.Task[Json | None]) -> None:
        found = None if task.cancelled() or task.exception() else task.result()
        if found:
            self._recent[key] = found
        task.get_loop().call_later(_ANSWER_SECONDS if found else 0, self._forget, key)

    def _forget(self, key: Key) -> None:
        del self._answers[key]
        self._recent.pop(key, None)

    async def _get(self, key: Key) -> Json | None:
        kind, namespace, name = key
        if kind == WAITING_POD:
            return await self._waiting_pod(namespace, name)
        api_version, _, owner = kind.rpartition("/")
        resource = _FETCHED.get(kind) or Resource(api_version, owner, f"{owner.lower()}s", True)
        name, _, uid = name.partition("/")
        try:
            obj = await self._client.get(resource, name, namespace)
        except ApiError as error:
            is_dispensable = error.status == 403 and kind in CLAIM_KINDS
            if error.status not in (400, 404) and not is_dispensable:  # 400 is for a name that none can have
                raise
            return None
        return obj if uid in ("", obj["metadata"].get("uid")) else None

    async def _waiting_pod(self, namespace: str, selector: str) -> Json | None:
        pages = self._client.pages(resources.PODS, namespace, label_selector=selector, size=_PODS_SEEN)
        async with aclosing(pages):
            pods, _ = await anext(pages)
        waiting = (pod for pod in pods if pod["spec"].get("schedulingGates"))
        return next((pod for pod in waiting if "deletionTimestamp" not in pod["metadata"]), None)

    def _store(self, kind: str, key: tuple[str, str], obj: Object | None) -> None:
        if obj is None:
            self._objects.pop((kind, *key), None)
        else:
            self._objects[(kind, *key)] = {
                "metadata": {"labels": obj["metadata"].get("labels")},
                "spec": obj.get("spec"),
                "value": obj.get("value"),
            }
        if kind in _PRIORITY_KINDS:
            classes = (Fields(found) for (of, *_), found in self._objects.items() if of in _PRIORITY_KINDS)
            self._lowest_priority = lowest_priority(classes)

    def _store_policy(self, key: tuple[str, str], obj: Object | None) -> None:
        policies = [policy for policy in self._policies if policy.name != key[1]]
        try:
            policies += [Policy.read(obj)] if obj else []
        except InputError as problem:
            log.warning("a QueuePolicy is ignored", extra={"policy": key[1], "error": str(problem)})
        self._policies = sorted(policies, key=lambda policy: policy.name)

    def _store_kueue(self, configuration: Fields | None) -> None:
        self._kueue = KueueScope.read(configuration, self._kueue_config[0]) if configuration else KueueScope()
