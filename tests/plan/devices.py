"""Builders for the objects of Dynamic Resource Allocation."""

from tests.builders import cluster_object, namespaced_object, node, pod, present, template

API = "resource.k8s.io/v1"
GPUS, NICS, CHANNELS = "gpu.example.com", "nic.example.com", "compute-domain.nvidia.com"
ROOT = "resource.kubernetes.io/pcieRoot"
_TYPES = {str: "string", int: "int", bool: "bool"}


def selectors(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions] or None


def device_class(name=GPUS, *expressions, extended=None, **metadata):
    """Without `expressions` it has the devices of the driver of its name."""
    chosen = selectors(*expressions or [f"device.driver == '{name}'"])
    spec = present(selectors=chosen, extendedResourceName=extended)
    return cluster_object(API, "DeviceClass", name, {"spec": spec}, **metadata)


def device(name, attributes=None, memory=None, **fields):
    """An attribute is a string, a number, a flag, or written out. So is `memory`, the one capacity."""
    written = {
        key: value if isinstance(value, dict) else {_TYPES[type(value)]: value}
        for key, value in (attributes or {}).items()
    }
    capacity = memory and {"memory": memory if isinstance(memory, dict) else {"value": memory}}
    return present(name=name, attributes=written or None, capacity=capacity, **fields)


def several(count, *args, prefix="gpu", **fields):
    return [device(f"{prefix}-{number}", *args, **fields) for number in range(count)]


def shareable(count, memory="80Gi", **policy):
    capacity = present(value=memory, requestPolicy=policy or None)
    return several(count, memory=capacity, allowMultipleAllocations=True)


def counters(name, **amounts):
    """A counter set. With `counterSet` in place of `name` it is what a device consumes."""
    return {"name": name, "counters": {key: {"value": str(amount)} for key, amount in amounts.items()}}


def consuming(name, **amounts):
    return [{"counterSet": name, "counters": counters(name, **amounts)["counters"]}]


def slice_of(node_name, devices, driver=GPUS, *, part="", generation=1, slices=1, **spec):
    """A slice of the pool that is named after the node."""
    pool = {"name": node_name, "generation": generation, "resourceSliceCount": slices}
    spec = present(**{"driver": driver, "nodeName": node_name, "pool": pool, "devices": devices} | spec)
    return cluster_object(API, "ResourceSlice", f"{node_name}-{driver}{part}", {"spec": spec})


def node_with(name, devices, driver=GPUS, **fields):
    """A node and its slice. A number stands for so many plain devices."""
    devices = several(devices) if isinstance(devices, int) else devices
    return [node(name, **fields), slice_of(name, devices, driver)]


def request(count=1, *expressions, of=GPUS, name="gpu", memory=None, **fields):
    """`count` may be `All`."""
    amount = {"allocationMode": "All"} if count == "All" else {"allocationMode": "ExactCount", "count": count}
    capacity = memory and {"requests": {"memory": memory}}
    exactly = present(deviceClassName=of, selectors=selectors(*expressions), capacity=capacity, **fields)
    return {"name": name, "exactly": exactly | amount}


def first_available(*requests):
    return {
        "name": "either",
        "firstAvailable": [{"name": f"a{number}", **one["exactly"]} for number, one in enumerate(requests)],
    }


def _claim_spec(requests, constraints):
    return {"devices": present(requests=list(requests), constraints=list(constraints) or None)}


def claim_template(name, *requests, constraints=(), **metadata):
    spec = {"spec": _claim_spec(requests, constraints)}
    return namespaced_object(API, "ResourceClaimTemplate", name, {"spec": spec}, **metadata)


def resource_claim(name, *requests, constraints=(), **metadata):
    return namespaced_object(
        API, "ResourceClaim", name, {"spec": _claim_spec(requests, constraints)}, **metadata
    )


def allocated(name, node_name, *devices, pods=(), driver=GPUS, memory=None, **result):
    """A claim that has these devices, or this much of their memory."""
    share = {"shareID": "1b4e28ba-2fa1-11d2-883f-0016d3cca427", "consumedCapacity": {"memory": memory}}
    common = {"request": "gpu", "driver": driver, "pool": node_name} | result | (share if memory else {})
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    allocation = {
        "devices": {"results": [common | {"device": one} for one in devices]},
        "nodeSelector": {"nodeSelectorTerms": [term]},
    }
    consumers = [{"resource": "pods", "name": one, "uid": one} for one in pods]
    status = present(allocation=allocation, reservedFor=consumers or None)
    return resource_claim(name, request(len(devices), of=driver, memory=memory)) | {"status": status}


def claiming(*templates, shared=(), **fields):
    """A pod template with a claim from each of these templates, and with the `shared` claims."""
    claims = [{"name": name, "resourceClaimTemplateName": name} for name in templates]
    claims += [{"name": name, "resourceClaimName": name} for name in shared]
    return template(resourceClaims=claims, **fields)


def holder(name, node_name, *devices, labels=None, annotations=None, **allocation):
    """A running pod, and the claim with which it has these devices."""
    labels = {"muster.dev/class": "batch"} | (labels or {})
    running = pod(name, claiming(shared=[name]), node=node_name, labels=labels, annotations=annotations)
    return [running, allocated(name, node_name, *devices, pods=[name], **allocation)]
