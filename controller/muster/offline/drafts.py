"""Drafts the Workload that Kueue would make of a job, and from it the gang."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from muster.api import keys
from muster.cache.writes import Key
from muster.classify import classify
from muster.gangs import placers, required
from muster.gangs.build import HeldBack, Unplannable, read_gang, with_shapes
from muster.model import operators
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.gang import MOST_PODS, Gang, PodSetSlice
from muster.model.kinds import templates_of
from muster.model.plan import Verdict
from muster.model.podrules import PodQuery
from muster.model.workload import Owner, Workload, WorkloadPodSet
from muster.offline import claims, groups, kueue, queues
from muster.offline.manifests import WORKLOAD, Item, Manifests
from muster.offline.pending import REPLICATED, Pending, replica_selector
from muster.podgroups.manifests import minimum_name, queue_of
from muster.podgroups.minimum import Incomplete
from muster.podgroups.pods import GroupPod
from muster.quota.assignments import FlavorAssigner
from muster.quota.queues import ClusterQueue

_TOTAL_COUNT = "kueue.x-k8s.io/pod-group-total-count"
_REVISION = "pod-template-hash"
_LWS = "LeaderWorkerSet.leaderworkerset.x-k8s.io"

Choice = tuple[tuple[tuple[str, ...], int], ...]
"""For each podSet, its flavors and its number of pods."""


@dataclass(frozen=True, slots=True, eq=False)
class PendingWorkload:
    kind: str
    gang: Gang
    """With the quota that it has, or else on the first of its flavors."""
    workload: Workload | None = None
    """None if it would pass through, or wait without a plan. The note then says why."""
    check: str = ""
    note: str = ""
    is_pod_by_pod: bool = False
    """Its pods are queued one by one, so some may start without the others."""
    extra_of: tuple[GroupPod, Key] | None = None
    """For an extra pod of a group, that pod and the Workload that must start first."""
    verdict: Verdict = Verdict.UNDECIDED
    """If it has no Workload."""
    local_queue: str = ""
    """Empty unless the files have it and its ClusterQueue."""
    gang_with: Callable[[Choice], Gang] | None = None

    def changed(self, change: Callable[[Gang], Gang]) -> "PendingWorkload":
        """With its gang changed, on whichever flavors."""
        make = self.gang_with
        return replace(self, gang=change(self.gang), gang_with=make and cache(lambda one: change(make(one))))

    def gang_for(self, given: Workload) -> Gang:
        """On the flavors of this Workload, and with its count where partial admission may lower that."""
        if not (self.workload and self.gang_with):
            return self.gang
        return self.gang_with(
            tuple(
                (other.flavors, other.count if own.min_count else own.count)
                for own, other in zip(self.workload.pod_sets, given.pod_sets, strict=True)
            )
        )


def drafts_of(manifests: Manifests, pending: Pending) -> list[PendingWorkload]:
    """One draft; for a LeaderWorkerSet one for each group; for a group its minimum and each extra pod."""
    item = pending.item
    try:
        return list(_group_drafts(manifests, pending) if pending.members else _drafts(manifests, pending))
    except Incomplete as reason:
        return [_unplanned(pending, f"Its group cannot start yet: {reason}")]
    except InputError as fault:
        if not item.is_tenants and not isinstance(fault, HeldBack):
            raise
        return [_unplanned(pending, f"Cannot plan: {fault}")]


def _unplanned(pending: Pending, why: str) -> PendingWorkload:
    item = pending.item
    name = item.labels.text(keys.KUEUE_POD_GROUP) if item.kind == "Pod" else ""
    name = minimum_name(item.labels.text(keys.MEMBER_OF)) if pending.members else name or item.name
    return PendingWorkload(item.ref[0], Gang(item.namespace, name, ()), note=why)


def _group_drafts(manifests: Manifests, pending: Pending) -> Iterator[PendingWorkload]:
    members, items = groups.read_members(pending.members), {pod.name: pod for pod in pending.pods}

    def draft_of(workload: Workload, pods: Mapping[str, Sequence[GroupPod]]) -> PendingWorkload:
        own = {
            name: [items[pod.key[1]] for pod in alike if pod.key[1] in items] for name, alike in pods.items()
        }
        first = next((pod for alike in own.values() for pod in alike), pending.item)
        bare = tuple(
            replace(pod_set, template=claims.without_volumes(pod_set.template))
            for pod_set in workload.pod_sets
        )
        created = first.root["metadata"].timestamp("creationTimestamp") or 0.0
        workload = replace(workload, pod_sets=bare, created=created)
        draft = _draft(manifests, Pending(first), workload, queue_of(workload))

        def with_volumes(gang: Gang) -> Gang:
            shapes = {
                pod_set.name: claims.with_volumes_of(manifests, own[pod_set.name], pod_set.shapes)
                for pod_set in gang.pod_sets
            }
            return with_shapes(gang, shapes)

        return draft.changed(with_volumes)

    minimum = groups.stored_minimum(manifests, members[0])
    if roles := groups.roles_of(manifests, members):
        minimum = groups.minimum_workload(manifests, roles)
        yield draft_of(minimum, {role.name: role.pods for role in roles})
    for pod in groups.extras_of([pod for pod in members if pod.waiting and pod.key[1] in items], roles):
        draft = draft_of(groups.extra_workload(manifests, pod, minimum), {pod.role: [pod]})
        yield replace(draft, extra_of=(pod, minimum.key) if minimum else None)


def _drafts(manifests: Manifests, pending: Pending) -> Iterator[PendingWorkload]:
    item = pending.item
    if item.kind == WORKLOAD:
        workload = kueue.as_queued(manifests, manifests.workloads[item.ref])
        yield _draft(manifests, pending, workload, item.root["spec"].text("queueName"))
        return
    for name, pod_sets in _pod_sets(pending):
        metadata = item.root["metadata"]
        owner = Owner(item.root.text("apiVersion"), item.root.text("kind"), item.name, metadata.text("uid"))
        priority = queues.priority_of(
            manifests, item.labels, [pod_set.template["spec"] for pod_set in pod_sets]
        )
        created = metadata.timestamp("creationTimestamp") or 0.0
        workload = Workload(
            item.root.raw, item.namespace, name, "", created, priority, (owner,), pod_sets, {}, {}
        )
        workload = replace(workload, seconds_allowed=_time_limit(item.labels))
        yield _draft(manifests, pending, workload, item.labels.text(keys.KUEUE_QUEUE))


def _time_limit(labels: Fields) -> float:
    text = labels.text(keys.KUEUE_MAX_EXECUTION)
    if text and not re.fullmatch(r"[1-9][0-9]{0,9}", text):
        raise labels.error(
            keys.KUEUE_MAX_EXECUTION, f"expected a whole number of seconds, found {text[:60]!r}"
        )
    return int(text) if text else math.inf


def _pod_sets(pending: Pending) -> Iterator[tuple[str, tuple[WorkloadPodSet, ...]]]:
    item = pending.item
    if item.kind == "Pod":
        total, present = (
            item.root["metadata"]["annotations"].text(_TOTAL_COUNT),
            len(pending.pods + pending.replicas),
        )
        if re.fullmatch(r"[0-9]{1,9}", total) and present < int(total):
            raise Incomplete(f"{present} of the {total} pods that it needs are waiting")
        yield item.labels.text(keys.KUEUE_POD_GROUP) or item.name, _group_roles(pending.pods)
        return
    roles = [
        WorkloadPodSet(t.name, t.template, t.count, t.count, groups=t.groups)
        for t in templates_of(item.root.raw)
    ]
    if item.kind in REPLICATED:
        missing = max(0, roles[0].count - len(pending.replicas))
        revisions = Counter(pod.labels.text(_REVISION) for pod in pending.replicas if _REVISION in pod.labels)
        labels = {_REVISION: max(revisions, key=revisions.__getitem__, default=item.name)}
        template = _amended(roles[0].template, labels if item.kind == "Deployment.apps" else {}, {})
        yield item.name, (replace(roles[0], template=template, count=missing, remaining_count=missing),)
    elif item.kind == _LWS:
        replicas = item.root["spec"].integer("replicas", 1)
        if replicas * sum(pod_set.count for pod_set in roles) > MOST_PODS:
            raise InputError(
                f"spec.replicas: that is more than {MOST_PODS:,} pods, the limit for one workload"
            )
        notes = operators.group_annotations(item.root)
        for group in range(replicas):
            labels = operators.group_labels(item.namespace, item.name, group)
            yield (
                f"{item.name}-{group}" if replicas > 1 else item.name,
                tuple(
                    replace(pod_set, template=_amended(pod_set.template, labels, notes)) for pod_set in roles
                ),
            )
    else:
        yield item.name, tuple(roles)


def _group_roles(pods: list[Item]) -> tuple[WorkloadPodSet, ...]:
    """Pods that are alike but for their names form one podSet."""
    roles: dict[str, list[Item]] = {}
    for pod in pods:
        notes = pod.root["metadata"]["annotations"]
        roles.setdefault(repr((pod.root["spec"].raw, pod.labels.raw, notes.raw)), []).append(pod)
    names = [alike[0].root["metadata"]["annotations"].text(keys.KUEUE_ROLE_HASH) for alike in roles.values()]
    if not all(names) or len(set(names)) < len(names):
        names = [alike[0].name for alike in roles.values()] if len(roles) > 1 else ["main"]
    return tuple(
        WorkloadPodSet(name, alike[0].root, len(alike), len(alike))
        for name, alike in zip(names, roles.values(), strict=True)
    )


def _amended(template: Fields, labels: Mapping[str, str], notes: Mapping[str, str]) -> Fields:
    metadata = template["metadata"]
    merged = {
        "labels": {**labels, **metadata["labels"].raw},
        "annotations": {**notes, **metadata["annotations"].raw},
    }
    return Fields({**template.raw, "metadata": merged}, template.path)


def _draft(manifests: Manifests, pending: Pending, workload: Workload, queue_name: str) -> PendingWorkload:
    item, kind = pending.item, pending.item.root.text("kind")
    named = queues.cluster_queue(manifests, item.namespace, queue_name)
    queue = manifests.cache.queues.queues.get(workload.cluster_queue) if workload.cluster_queue else named
    if queue and item.kind != WORKLOAD:
        pod_sets = (kueue.pod_set_in(manifests, queue, item.root, one) for one in workload.pod_sets)
        workload = replace(workload, pod_sets=tuple(pod_sets))
    all_checks = dict.fromkeys((*workload.checks, *(queue.checks if queue else ())), Fields(None))
    check = next(filter(manifests.cache.is_ours, all_checks), "")
    manifests.cache.policy_for(check)
    gang_with = cache(partial(_gang, manifests, pending, workload, check))
    empty = Gang(workload.namespace, workload.name, (), classify(item.root.raw).workload_class)
    try:
        placers.leave_to_others(replace(workload, checks=workload.checks or all_checks), manifests.cache)
        if (
            queue
            and not workload.cluster_queue
            and (lack := FlavorAssigner(workload, queue, manifests.cache.catalog).why_none())
        ):
            return PendingWorkload(kind, empty, note=f"No quota: {lack}", verdict=Verdict.NO_FIT)
        gang = _first_gang(gang_with, _choices(manifests, workload, queue))
    except Unplannable as why:
        return PendingWorkload(kind, empty, note=f"it would pass through unpinned: {why}")
    note = f"{len(pending.replicas)} of its replicas have a place already" if pending.replicas else ""
    draft = PendingWorkload(kind, gang, workload, check, note if item.kind in REPLICATED else "")
    if queue and queue is named:
        draft = replace(draft, local_queue=queue_name or queues.DEFAULT_QUEUE, gang_with=gang_with)
    if not _is_pod_by_pod(item, workload, gang):
        return draft
    levels = required.levels_of(gang)
    alone = f"each pod is queued alone, so they need not share a {levels[0]}" if levels else ""
    return replace(
        draft.changed(_queued_alone), note="; ".join(filter(None, (note, alone))), is_pod_by_pod=True
    )


def _choices(manifests: Manifests, workload: Workload, queue: ClusterQueue | None) -> list[Choice]:
    """The flavors that it has, or else those that suit it, in the queue's order."""
    if workload.cluster_queue or queue is None:
        return [tuple((pod_set.flavors, pod_set.count) for pod_set in workload.pod_sets)]
    counts = [pod_set.count for pod_set in workload.pod_sets]
    return [
        tuple((pod_set.flavors, count) for pod_set, count in zip(given.pod_sets, counts, strict=True))
        for assignment in FlavorAssigner(workload, queue, manifests.cache.catalog).assignments(counts)
        for given in [assignment.given_to(workload)]
    ]


def _first_gang(gang_with: Callable[[Choice], Gang], choices: Sequence[Choice]) -> Gang:
    """The first that Muster would plan. Raises Unplannable if it would plan none."""
    for choice in choices[:-1]:
        with suppress(Unplannable):
            return gang_with(choice)
    return gang_with(choices[-1])


def _gang(manifests: Manifests, pending: Pending, workload: Workload, check: str, choice: Choice) -> Gang:
    def given(pod_set: WorkloadPodSet, flavors: tuple[str, ...], count: int) -> WorkloadPodSet:
        if (pod_set.flavors, pod_set.count) == (flavors, count):
            return pod_set
        remaining = min(count, pod_set.wanted_count or pod_set.remaining_count)
        return replace(pod_set, flavors=flavors, count=count, remaining_count=remaining, assignment=None)

    item, pairs = pending.item, zip(workload.pod_sets, choice, strict=True)
    workload = replace(workload, pod_sets=tuple(given(pod_set, *chosen) for pod_set, chosen in pairs))
    pods = [pod.root.raw for pod in pending.pods] if item.kind == WORKLOAD else []
    gang = read_gang(workload, manifests.cache, pods, check=check)
    gang = replace(gang, created=workload.created or math.inf)
    if item.kind in REPLICATED:
        gang = replace(gang, siblings=PodQuery(replica_selector(item), (item.namespace,)))
    return claims.with_own_claims(manifests, pending, gang)


def _is_pod_by_pod(item: Item, workload: Workload, gang: Gang) -> bool:
    if item.kind in ("Pod", WORKLOAD):
        return False
    marked = (item.root, *(pod_set.template for pod_set in workload.pod_sets))
    if any(
        part["metadata"]["annotations"].text(keys.KUEUE_SUSPENDING_PARENT) == keys.POD_BY_POD
        for part in marked
    ):
        return True
    if item.kind == "StatefulSet.apps":  # one that has a queue and no such mark is queued whole
        return keys.KUEUE_QUEUE not in item.labels and not required.levels_of(gang)
    return item.kind in REPLICATED


def _queued_alone(gang: Gang) -> Gang:
    """A pod that is a Workload of its own is in one domain wherever its node has the level."""
    alone = tuple(PodSetSlice(level, 1) for level in required.levels_of(gang)[-1:])
    return replace(
        gang,
        topology_requests=(),
        pod_sets=tuple(replace(pod_set, slices=alone) for pod_set in gang.pod_sets),
    )
