"""Where a pod's volumes let it run."""

from dataclasses import replace

from muster.api import keys
from muster.model.catalog import Catalog
from muster.model.fields import Fields
from muster.model.selectors import NODE_NAME, NodeRule, NodeTerm, Requirement, Selector, read_node_rule
from muster.model.shape import PodShape

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_ZONE_LABELS = {
    keys.ZONE: keys.ZONE,
    keys.REGION: keys.REGION,
    "failure-domain.beta.kubernetes.io/zone": keys.ZONE,
    "failure-domain.beta.kubernetes.io/region": keys.REGION,
}


def with_volumes(shape: PodShape, spec: Fields, catalog: Catalog, *, claims_exist: bool = True) -> PodShape:
    """The shape with its volumes' rules. Without `claims_exist`, an operator will make missing claims."""
    for name in dict.fromkeys(shape.claims):
        claim = catalog.get("PersistentVolumeClaim", name, shape.namespace)
        if claim is not None:
            shape = with_claim(shape, name, claim, catalog)
        elif claims_exist:
            shape = replace(shape, obstacle=f"PersistentVolumeClaim {name} does not exist")
    for volume in spec.each("volumes"):
        if claim := volume["ephemeral"]["volumeClaimTemplate"]:
            shape = with_new_claim(shape, volume.text("name"), claim, catalog)
    return shape


def with_new_claim(shape: PodShape, name: str, claim: Fields, catalog: Catalog) -> PodShape:
    """The shape with the rules of a claim that has no volume yet."""
    storage_class = _class_of(claim, catalog)
    if storage_class is None:
        return shape
    if storage_class.text("provisioner") == _NO_PROVISIONER:
        rules = _any_available_volume(name, claim, storage_class["metadata"].text("name"), catalog)
    else:
        rules = allowed_topologies(storage_class)
    return replace(shape, volume_rules=shape.volume_rules + rules)


def volume_rules(volume: Fields) -> tuple[NodeRule, ...]:
    """The nodes that can reach a PersistentVolume, by its node affinity and its zone labels."""
    source = f"volume {volume['metadata'].text('name')}"
    rules = read_node_rule(volume["spec"]["nodeAffinity"], "required", f"the node affinity of {source}")
    unzoned = NodeTerm(Selector(tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)))
    for key, value in volume["metadata"].labels("labels").items():
        if key in _ZONE_LABELS:
            zoned = (
                NodeTerm(Selector((Requirement(label, "In", tuple(value.split("__"))),)))
                for label in dict.fromkeys((key, _ZONE_LABELS[key]))
            )
            rules += (NodeRule(f"{key}={value} of {source}", (*zoned, unzoned)),)
    return rules


def allowed_topologies(storage_class: Fields) -> tuple[NodeRule, ...]:
    terms = tuple(
        NodeTerm(
            Selector(
                tuple(
                    Requirement(expression.required_text("key"), "In", expression.texts("values"))
                    for expression in term.each("matchLabelExpressions")
                )
            )
        )
        for term in storage_class.each("allowedTopologies")
    )
    source = f"the allowedTopologies of StorageClass {storage_class['metadata'].text('name')}"
    return (NodeRule(source, terms),) if terms else ()


def with_claim(shape: PodShape, name: str, claim: Fields, catalog: Catalog) -> PodShape:
    """The shape with the rules of a claim that exists."""
    modes = claim["spec"].texts("accessModes")
    if "deletionTimestamp" in claim["metadata"]:
        return replace(shape, obstacle=f"PersistentVolumeClaim {name} is being deleted")
    if "ReadWriteOncePod" in modes:
        shape = replace(shape, sole_claims=(*shape.sole_claims, name))
    if volume_name := claim["spec"].text("volumeName"):
        volume = catalog.get("PersistentVolume", volume_name)
        if volume is None:
            return replace(shape, obstacle=f"PersistentVolume {volume_name} of claim {name} does not exist")
        return replace(shape, volume_rules=shape.volume_rules + volume_rules(volume))
    storage_class = _class_of(claim, catalog)
    if storage_class is None or storage_class.text("volumeBindingMode") != "WaitForFirstConsumer":
        return replace(shape, obstacle=f"PersistentVolumeClaim {name} is not bound yet")
    if node := claim["metadata"]["annotations"].text(_SELECTED_NODE):
        rule = NodeRule(f"the node chosen for claim {name}", (NodeTerm(name=Selector.of({NODE_NAME: node})),))
        return replace(shape, volume_rules=(*shape.volume_rules, rule))
    shape = with_new_claim(shape, name, claim, catalog)
    # The first pod decides where the volume is made, and the others must be able to reach it there.
    if storage_class.text("provisioner") == _NO_PROVISIONER or "ReadWriteOnce" in modes:
        reach = [keys.HOSTNAME]
    else:
        terms = [term for rule in allowed_topologies(storage_class) for term in rule.terms]
        reach = sorted({requirement.key for term in terms for requirement in term.labels.requirements})
    return replace(shape, unbound_claims=shape.unbound_claims + tuple((name, key) for key in reach))


def _class_of(claim: Fields, catalog: Catalog) -> Fields | None:
    if "storageClassName" in claim["spec"]:
        return catalog.get("StorageClass", claim["spec"].text("storageClassName"))
    classes = catalog.all("StorageClass")
    return next(
        (
            storage_class
            for storage_class in classes
            if storage_class["metadata"]["annotations"].text(_DEFAULT_CLASS) == "true"
        ),
        None,
    )


def _any_available_volume(
    name: str, claim: Fields, class_name: str, catalog: Catalog
) -> tuple[NodeRule, ...]:
    wanted = claim["spec"]["resources"]["requests"].amount("storage", "storage")
    terms: list[NodeTerm] = []
    for volume in catalog.all("PersistentVolume"):
        spec = volume["spec"]
        if (
            spec.text("storageClassName") == class_name
            and spec["claimRef"].text("name", name) == name
            and spec["capacity"].amount("storage", "storage") >= wanted
            and set(claim["spec"].texts("accessModes")) <= set(spec.texts("accessModes"))
        ):
            rules = read_node_rule(spec["nodeAffinity"], "required", "")
            terms += rules[0].terms if rules else (NodeTerm(),)
    return (NodeRule(f"any available volume of StorageClass {class_name}", tuple(terms)),)
