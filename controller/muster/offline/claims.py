"""The volumes that tell the pods of one podSet apart."""

from dataclasses import replace
from functools import partial

from muster.gangs.build import with_shapes
from muster.model import volumes
from muster.model.fields import Fields
from muster.model.gang import Gang
from muster.model.shape import PodShape, read_shape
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
            claims = read_shape(pod.root, pod.namespace, shape.labels).claims
            shape = volumes.with_volumes(
                replace(shape, claims=claims), pod.root["spec"], manifests.cache.catalog
            )
        if pod.ref not in manifests.items:  # its owner has yet to make it
            shape = _with_new_claims(manifests, manifests.items[pod.owner_refs[0]], shape, pod.name)
        return shape

    return (*map(mounting, shapes, pods), *shapes[len(pods) :])


def with_own_claims(manifests: Manifests, pending: Pending, gang: Gang) -> Gang:
    (pod_set,), mounting = gang.pod_sets, partial(_with_new_claims, manifests, pending.item)
    shapes = map(mounting, pod_set.shapes, missing_replicas(pending.item, pending.replicas))
    return with_shapes(gang, {pod_set.name: tuple(shapes)})


def _with_new_claims(manifests: Manifests, owner: Item, shape: PodShape, pod: str) -> PodShape:
    """Each of a StatefulSet's missing pods has claims of its own, which may be bound already."""
    catalog = manifests.cache.catalog
    for template in owner.root["spec"].each("volumeClaimTemplates"):
        name = f"{template['metadata'].required_text('name')}-{pod}"
        claim = catalog.get("PersistentVolumeClaim", name, owner.namespace)
        shape = (volumes.with_claim if claim else volumes.with_new_claim)(
            shape, name, claim or template, catalog
        )
    return shape
