"""The volumes that tell the pods of one podSet apart."""

from dataclasses import replace
from functools import partial
from itertools import chain, count

from muster.gangs.build import with_shapes
from muster.model import volumes
from muster.model.fields import Fields
from muster.model.gang import Gang
from muster.model.shape import PodShape, read_shape
from muster.model.storage_objects import read_claim_spec
from muster.offline.manifests import Item, Manifests
from muster.offline.pending import Pending, missing_replicas


def without_volumes(template: Fields) -> Fields:
    return Fields({**template.raw, "spec": {**template["spec"].raw, "volumes": None}}, template.path)


def with_volumes_of(
    manifests: Manifests, pods: list[Item], shapes: tuple[PodShape, ...]
) -> tuple[PodShape, ...]:
    """The pods of one role are alike but for their volumes."""

    def mounting(shape: PodShape, pod: Item) -> PodShape:
        if pod.root["spec"].each("volumes"):
            own = read_shape(pod.root, pod.namespace, shape.labels)
            shape = replace(shape, claims=own.claims, claim_templates=own.claim_templates)
            shape = volumes.with_volumes_of_pod(shape, pod.root, manifests.cache.cluster.storage)
        if pod.ref not in manifests.items:  # its owner has yet to make it
            shape = _with_new_claims(
                manifests, manifests.items[pod.owner_refs[0]].root["spec"], shape, pod.name
            )
        return shape

    return (*map(mounting, shapes, pods), *shapes[len(pods) :])


def with_own_claims(manifests: Manifests, pending: Pending, gang: Gang) -> Gang:
    """The gang with the claims that the `volumeClaimTemplates` of its owner give each pod."""
    item, spec = pending.item, pending.item.root["spec"]
    if item.kind == "StatefulSet.apps":
        names = iter(missing_replicas(item, pending.replicas))
    elif item.kind == "LeaderWorkerSet.leaderworkerset.x-k8s.io":
        leader, spec = f"{item.name}-0" if gang.name == item.name else gang.name, spec["leaderWorkerTemplate"]
        names = chain([leader], (f"{leader}-{index}" for index in count(1)))
    else:
        return gang
    if not spec.each("volumeClaimTemplates"):
        return gang
    alike: dict[PodShape, PodShape] = {}
    shapes = {}
    for pod_set in gang.pod_sets:
        own = map(partial(_with_new_claims, manifests, spec), pod_set.shapes, names)
        shapes[pod_set.name] = tuple(alike.setdefault(shape, shape) for shape in own)
    return with_shapes(gang, shapes)


def _with_new_claims(manifests: Manifests, owner_spec: Fields, shape: PodShape, pod: str) -> PodShape:
    """Each of a StatefulSet's missing pods has claims of its own, which may be bound already."""
    storage = manifests.cache.cluster.storage
    for template in owner_spec.each("volumeClaimTemplates"):
        name = f"{template['metadata'].required_text('name')}-{pod}"
        shape = volumes.with_own_claim(shape, name, read_claim_spec(template["spec"]), storage)
    return shape
