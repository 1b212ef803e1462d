"""Builders for volumes that can run out."""

from tests.builders import HOSTNAME, cluster_object, expression, namespaced_object, present, template
from tests.plan.objects import claim, storage_class

DRIVER = "csi.example.com"
STORAGE = "storage.k8s.io/v1"
DISK = storage_class("disk")
LOCAL = storage_class("local") | {"provisioner": "kubernetes.io/no-provisioner"}
REPORTING = cluster_object(STORAGE, "CSIDriver", DRIVER, {"spec": {"storageCapacity": True}})
FAST = {"speed": "fast"}


def claim_spec(class_name, gib=10, *, labels=None, **spec):
    selector = present(selector=labels and {"matchLabels": labels})
    asked = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{gib}Gi"}}}
    return asked | {"storageClassName": class_name} | selector | spec


def using(*claims, **fields):
    """A pod template. A claim is the name of one that exists, or the spec of an ephemeral one."""
    volumes = [
        {"name": f"v{i}", "persistentVolumeClaim": {"claimName": one}}
        if isinstance(one, str)
        else {"name": f"v{i}", "ephemeral": {"volumeClaimTemplate": {"spec": one}}}
        for i, one in enumerate(claims)
    ]
    return template(volumes=volumes, **fields)


def csi_node(name, count, driver=DRIVER):
    entry = present(name=driver, nodeID=name, allocatable=None if count is None else {"count": count})
    return cluster_object(STORAGE, "CSINode", name, {"spec": {"drivers": [entry]}})


def volume(name, place=None, gib=10, *, key=HOSTNAME, labels=None, phase="Available", **spec):
    """A volume of the class `local`, for the nodes whose label `key` is `place`, or for all."""
    terms = [{"matchExpressions": [expression(key, "In", place)]}]
    body = {
        "storageClassName": "local",
        "capacity": {"storage": f"{gib}Gi"},
        "accessModes": ["ReadWriteOnce"],
    }
    body |= {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}} if place else {}
    parts = {"spec": body | spec, "status": {"phase": phase}}
    return cluster_object("v1", "PersistentVolume", name, parts, labels=labels)


def csi_claim(name, handle=None):
    """A bound claim, and its volume of the driver."""
    source = {"csi": {"driver": DRIVER, "volumeHandle": handle or name}}
    return [claim(name, volumeName=f"pv-{name}"), volume(f"pv-{name}", phase="Bound", **source)]


def capacity(place, gib, *, key=HOSTNAME, name=None, class_name="disk", **fields):
    body = {"storageClassName": class_name, "nodeTopology": {"matchLabels": {key: place}}}
    body |= present(capacity=None if gib is None else f"{gib}Gi")
    return namespaced_object(STORAGE, "CSIStorageCapacity", name or place, present(**body | fields))
