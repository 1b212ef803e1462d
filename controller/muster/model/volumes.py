"""Where a pod's volumes let it run, whatever other pods take. `binding` has what can run out."""

from dataclasses import replace

from muster.api import keys
from muster.model.fields import Fields
from muster.model.selectors import NODE_NAME, NodeRule, NodeTerm, Selector
from muster.model.shape import PodShape, ephemeral_claims
from muster.model.storage import Storage
from muster.model.storage_objects import Claim, ClaimSpec


def with_volumes(shape: PodShape, storage: Storage, *, claims_exist: bool = True) -> PodShape:
    """The shape with its volumes' rules. Without `claims_exist`, an operator will make missing claims."""
    for name in dict.fromkeys(shape.claims):
        if claim := storage.claims.get((shape.namespace, name)):
            shape = _with_claim(shape, name, claim, storage)
        elif claims_exist:
            shape = replace(shape, obstacle=f"PersistentVolumeClaim {name} does not exist")
    for _, spec in shape.claim_templates:
        shape = _with_class_rules(shape, spec, storage)
    return shape


def with_volumes_of_pod(shape: PodShape, pod: Fields, storage: Storage) -> PodShape:
    """The same for a pod that exists, whose ephemeral claims may have their volumes already."""
    if not shape.claim_templates:
        return with_volumes(shape, storage)
    templates, shape = shape.claim_templates, with_volumes(replace(shape, claim_templates=()), storage)
    for name, (_, spec) in zip(ephemeral_claims(pod), templates, strict=True):
        claim = storage.claims.get((shape.namespace, name))
        is_stale = claim is not None and claim.pod not in (None, pod["metadata"].text("uid"))
        shape = with_own_claim(shape, "" if is_stale else name, spec, storage)
    return shape


def with_own_claim(shape: PodShape, name: str, template: ClaimSpec, storage: Storage) -> PodShape:
    """The shape with a claim that is made for this pod alone, and may exist.

    The name counts only once it ties the pod to a place, so that pods stay alike until then.
    """
    key = shape.namespace, name
    claim = storage.claims.get(key) or Claim(template)
    if claim.volume_name or claim.selected_node or claim.is_deleted or storage.volume_of(key, claim):
        shape = _with_claim(shape, name, claim, storage)
        return replace(shape, claim_templates=(*shape.claim_templates, (name, claim.spec)))
    shape = _with_class_rules(shape, claim.spec, storage)
    return replace(shape, claim_templates=(*shape.claim_templates, ("", claim.spec)))


def awaits_volume(shape: PodShape, storage: Storage) -> bool:
    """Whether a claim of the pod's own is about to get a volume in a place that the pod does not decide."""
    for name, spec in shape.claim_templates:
        key = shape.namespace, name
        claim = storage.claims.get(key) or Claim(spec)
        found = storage.class_of(claim.spec)
        is_due = claim.volume_name or (found and not found.waits_for_consumer)
        if is_due and storage.volume_of(key, claim) is None:
            return True
    return False


def _with_claim(shape: PodShape, name: str, claim: Claim, storage: Storage) -> PodShape:
    modes = claim.spec.access_modes
    if claim.is_deleted:
        return replace(shape, obstacle=f"PersistentVolumeClaim {name} is being deleted")
    if "ReadWriteOncePod" in modes:
        shape = replace(shape, sole_claims=(*shape.sole_claims, name))
    if volume := storage.volume_of((shape.namespace, name), claim):
        return replace(shape, volume_rules=shape.volume_rules + volume.rules())
    if claim.volume_name:
        return replace(shape, obstacle=f"PersistentVolume {claim.volume_name} of claim {name} does not exist")
    found = storage.class_of(claim.spec)
    if found is None or not found.waits_for_consumer:
        return replace(shape, obstacle=f"PersistentVolumeClaim {name} is not bound yet")
    if node := claim.selected_node:
        rule = NodeRule(f"the node chosen for claim {name}", (NodeTerm(name=Selector.of({NODE_NAME: node})),))
        return replace(shape, volume_rules=(*shape.volume_rules, rule))
    shape = _with_class_rules(shape, claim.spec, storage)
    # The first pod decides which volume it gets, and the others must be able to reach that.
    is_local = "ReadWriteOnce" in modes or "ReadWriteOncePod" in modes
    reach = [keys.HOSTNAME] if is_local else sorted(storage.topology_keys(claim.spec, found))
    return replace(shape, unbound_claims=shape.unbound_claims + tuple((name, key) for key in reach))


def _with_class_rules(shape: PodShape, spec: ClaimSpec, storage: Storage) -> PodShape:
    """`allowedTopologies` bind only volumes that are yet to be made."""
    found = storage.class_of(spec)
    if spec.storage_class and storage.lacks_class(spec.storage_class):
        return replace(shape, obstacle=f"StorageClass {spec.storage_class} does not exist")
    if found is None or not found.driver or storage.has_volumes(found.name):
        return shape
    return replace(shape, volume_rules=shape.volume_rules + found.allowed_topologies)
