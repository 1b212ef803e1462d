"""Predicts the shape of each pod of a Workload, rank by rank."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from muster.api import keys
from muster.cache.snapshot import Snapshot
from muster.gangs.groups import is_extra
from muster.model import operators
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.frozen import FrozenMap
from muster.model.kinds import templates_of
from muster.model.resources import largest
from muster.model.selectors import NODE_NAME, NodeRule, NodeTerm, Selector
from muster.model.shape import PodShape
from muster.model.taints import Toleration, read_tolerations
from muster.model.workload import Owner, Workload, WorkloadPodSet

_MAKE_NO_CLAIMS = ("", "Job", "JobSet", "Pod", "Deployment", "ReplicaSet", "CronJob")
_GROUP_LABELS = "leaderworkerset.sigs.k8s.io/group-"


def lacks_details(workload: Workload, snapshot: Snapshot) -> bool:
    """Whether an object that says more of the Workload's pods has yet to be seen."""
    return _owner_of(workload).kind in operators.DETAILED_IN and not _details(workload, snapshot)


def _owner_of(workload: Workload) -> Owner:
    return min(workload.owners, key=lambda owner: owner.kind == "Pod", default=Owner("", "", "", ""))


def _details(workload: Workload, snapshot: Snapshot) -> Fields:
    owner = _owner_of(workload)
    kind = operators.DETAILED_IN.get(owner.kind, "")
    return snapshot.catalog.get(kind, owner.name, workload.namespace) or Fields(None)


def _on_named_node(shape: PodShape, name: str) -> PodShape:
    """Such a pod never meets kube-scheduler, and a kubelet ignores NoSchedule taints."""
    term = NodeTerm(name=Selector.of({NODE_NAME: name}))
    return replace(
        shape,
        node_affinity=(*shape.node_affinity, NodeRule(f"nodeName {name}", (term,))),
        tolerations=(*shape.tolerations, Toleration(effect="NoSchedule")),
    )


class ShapeMaker:
    """Pods that exist give their own shape. Others get it from the template, admission and operator."""

    def __init__(self, workload: Workload, snapshot: Snapshot, members: Mapping[str, list[Fields]]) -> None:
        self._workload = workload
        self._snapshot = snapshot
        self._members = members
        self._owner = _owner_of(workload)
        self._details = _details(workload, snapshot)
        self._first_indexes = {pod_set.name: pod_set.first_index for pod_set in workload.pod_sets}
        self._is_group = self._owner.kind == "LeaderWorkerSet"
        # Kueue leaves a LeaderWorkerSet's own annotations out of the templates, but its pods have them.
        self._member = next((pods[0] for pods in members.values() if pods), workload.pod_sets[0].template)
        self._shared = {
            key: value
            for pods in members.values()
            for pod in pods[:1]
            for key, value in pod["metadata"].labels("labels").items()
            if key.startswith(_GROUP_LABELS)
        }

    def shapes(self) -> dict[str, tuple[PodShape, ...]]:
        firsts = [self._predict(pod_set, 0, 0) for pod_set in self._workload.pod_sets]
        # A label that differs from pod to pod tells shapes apart only if one of the gang's rules reads it.
        read = {
            requirement.key
            for shape in firsts
            for query in shape.queries()
            for requirement in query.selector.requirements
        }
        if operators.subgroup_exclusive_key(self._member):
            read.add(operators.SUBGROUP_KEY)
        return {
            pod_set.name: self._ranks(pod_set, first, read)
            for pod_set, first in zip(self._workload.pod_sets, firsts, strict=True)
        }

    def _ranks(self, pod_set: WorkloadPodSet, first: PodShape, read: set[str]) -> tuple[PodShape, ...]:
        if not self._members[pod_set.name]:
            return self._predicted(pod_set, first, read)
        real = self._from_pods(pod_set, read)
        usual = next(filter(None, real), first)
        if not self._is_group:
            return tuple(shape or usual for shape in real)
        # A leader comes before its workers. Of one template they are as large, but labelled differently.
        predicted = self._predicted(pod_set, first, read)
        sized = {id(shape): replace(shape, requests=usual.requests) for shape in predicted}
        return tuple(shape or sized[id(guess)] for shape, guess in zip(real, predicted, strict=True))

    def _predicted(self, pod_set: WorkloadPodSet, first: PodShape, read: set[str]) -> tuple[PodShape, ...]:
        def telling(group: int, index: int) -> tuple[str | None, ...]:
            return tuple(map(self._labels(pod_set, group, index).get, read))

        size, usual = max(1, pod_set.count // pod_set.groups), telling(0, 0)
        by_group, by_index = telling(1, 0) != usual, telling(0, 1) != usual or self._is_group
        positions = [(rank // size * by_group, rank % size * by_index) for rank in range(pod_set.count)]
        told = {at: telling(*at) for at in dict.fromkeys(positions)}
        made = {usual: first}
        for at, labels in told.items():
            if labels not in made:
                made[labels] = self._predict(pod_set, *at)
        return tuple(made[told[at]] for at in positions)

    def _from_pods(self, pod_set: WorkloadPodSet, read: set[str]) -> list[PodShape | None]:
        """By rank; None where there is no pod yet."""
        alike: dict[PodShape, PodShape] = {}
        ranked: dict[int, PodShape] = {}
        unranked = []
        for pod in self._members[pod_set.name]:
            shape = self._admitted(pod_set, self._snapshot.shape_of(pod.raw))
            telling = FrozenMap({key: value for key, value in shape.labels.items() if key in read})
            repelled = FrozenMap(
                {str(term): "" for term, _ in self._snapshot.cluster.node_pods.repelling(shape)}
            )
            shape = alike.setdefault(replace(shape, labels=FrozenMap(telling | repelled)), shape)
            if (rank := pod_set.rank_of(pod.raw)) is None or rank in ranked:
                unranked.append(shape)
            else:
                ranked[rank] = shape
        spare = iter(unranked)
        return [ranked.get(rank) or next(spare, None) for rank in range(pod_set.count)]

    def _labels(self, pod_set: WorkloadPodSet, group: int, index: int) -> dict[str, str]:
        priority = self._snapshot.pod_priority(pod_set.template["spec"])
        at = operators.Position(
            self._workload.namespace, self._owner, pod_set.name, group, index, priority, self._first_indexes
        )
        labels = operators.operator_labels(at) | self._shared | pod_set.template["metadata"].labels("labels")
        size = sum(pod_set.count for pod_set in self._workload.pod_sets)
        return labels | operators.subgroup_labels(labels, self._member, size) if self._is_group else labels

    def _predict(self, pod_set: WorkloadPodSet, group: int, index: int) -> PodShape:
        namespace, labels = self._workload.namespace, self._labels(pod_set, group, index)
        claims_exist = (
            self._owner.kind in _MAKE_NO_CLAIMS and "volumeClaimPolicies" not in self._details["spec"]
        )
        shape = self._snapshot.shape_to_be(
            pod_set.template, namespace, FrozenMap(labels), claims_exist=claims_exist
        )
        if self._owner.kind == "SparkApplication":
            shape = self._as_spark_asks(pod_set, shape)
        if node := pod_set.template["spec"].text("nodeName"):
            shape = _on_named_node(shape, node)
        return self._admitted(pod_set, self._exclusive(pod_set, shape))

    def _exclusive(self, pod_set: WorkloadPodSet, shape: PodShape) -> PodShape:
        """The shape with the rules of exclusive placement, which operators add as they create a pod."""
        levels = {
            operators.JOB_KEY: operators.jobset_exclusive_key(self._details, pod_set.name),
            operators.GROUP_KEY: operators.group_exclusive_key(pod_set.template),
            operators.SUBGROUP_KEY: operators.subgroup_exclusive_key(self._member),
        }
        for unit, level in levels.items():
            if level and unit in shape.labels:
                near, apart = operators.exclusive_terms(shape.namespace, shape.labels, unit, level)
                shape = replace(
                    shape, affinity=(*shape.affinity, near), anti_affinity=shape.anti_affinity + apart
                )
        return shape

    def _as_spark_asks(self, pod_set: WorkloadPodSet, shape: PodShape) -> PodShape:
        """Kueue's template lacks `cores`, the memory beyond the heap, and the rules in a role's template."""
        with suppress(InputError):  # the template, then, and the real pods are measured when they come
            for role in templates_of(self._details.raw):
                if role.name == pod_set.name:
                    asked = self._snapshot.shape_to_be(
                        role.template, shape.namespace, shape.labels, claims_exist=False
                    )
                    # Once it has started, its nodeSelector also has the domains of its plan.
                    has_started = keys.PLAN_LABEL in role.template["metadata"]["labels"]
                    selector = {} if has_started else asked.node_selector
                    return replace(
                        shape.narrowed(selector, "the SparkApplication", asked.tolerations),
                        requests=largest(shape.requests, asked.requests),
                        node_affinity=shape.node_affinity or asked.node_affinity,
                        affinity=shape.affinity or asked.affinity,
                        anti_affinity=shape.anti_affinity or asked.anti_affinity,
                        spread=asked.spread,
                    )
        return shape

    def _admitted(self, pod_set: WorkloadPodSet, shape: PodShape) -> PodShape:
        """The shape with the selectors and tolerations that Kueue merges in from flavors and checks."""
        if is_extra(self._workload):
            selector = pod_set.template["spec"].labels("nodeSelector")
            shape = shape.narrowed(selector, "the topology that its group requires")
        for name in pod_set.flavors:
            flavor = self._snapshot.catalog.get("ResourceFlavor", name)
            if flavor is None:
                return replace(shape, obstacle=f"ResourceFlavor {name} does not exist")
            spec = flavor["spec"]
            shape = shape.narrowed(
                spec.labels("nodeLabels"), f"ResourceFlavor {name}", read_tolerations(spec)
            )
            shape = replace(shape, flavor_labels=FrozenMap(shape.flavor_labels | spec.labels("nodeLabels")))
        for name, check in self._workload.checks.items():
            if self._snapshot.controller_of(name) and not self._snapshot.is_ours(name):
                for update in [u for u in check.each("podSetUpdates") if u.text("name") == pod_set.name][:1]:
                    source = f"AdmissionCheck {name}"
                    shape = shape.narrowed(update.labels("nodeSelector"), source, read_tolerations(update))
        return shape
