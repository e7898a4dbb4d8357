"""Manifests for Dynamic Resource Allocation. The devices are simulated: no driver stands behind them."""

API_VERSION = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"


def _object(kind, name, spec, namespace=None):
    meta = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": meta, "spec": spec}


def selectors(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def memory_over(quantity):
    return f"device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('{quantity}'))"


def device_class(name="gpu", driver=DRIVER, **spec):
    return _object("DeviceClass", name, {"selectors": selectors(f"device.driver == '{driver}'"), **spec})


def device(name, memory="80Gi", attributes=None, **fields):
    """An attribute is a bool, an int, a string, or a dictionary in the API's form."""
    types = {bool: "bool", int: "int", str: "string"}
    typed = {key: one if isinstance(one, dict) else {types[type(one)]: one} for key, one in (attributes or {}).items()}
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}, **fields}


def gpus(count, memory="80Gi"):
    return [device(f"gpu-{number}", memory) for number in range(count)]


def resource_slice(pool, devices, name=None, driver=DRIVER, generation=1, slices=1, **spec):
    """Local to the node that the pool is named after, unless `spec` says which nodes reach it."""
    reach = (
        {} if spec.keys() & {"nodeName", "allNodes", "nodeSelector", "perDeviceNodeSelection"} else {"nodeName": pool}
    )
    about = {"name": pool, "generation": generation, "resourceSliceCount": slices}
    return _object(
        "ResourceSlice", name or pool, {"driver": driver, "pool": about, "devices": devices, **reach, **spec}
    )


def wanted(count=1, *expressions, of="gpu", **fields):
    """The body of a request or of an alternative. `count` may be "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, "selectors": selectors(*expressions), **amount, **fields}


def claim_spec(*requests, constraints=()):
    """The requests are named r0, r1, ... One that is a list has those alternatives, named a0, a1, ..."""

    def body(request):
        if isinstance(request, list):
            return {"firstAvailable": [{"name": f"a{number}", **one} for number, one in enumerate(request)]}
        return {"exactly": request}

    named = [{"name": f"r{number}", **body(one)} for number, one in enumerate(requests or [wanted()])]
    return {"devices": {"requests": named, "constraints": list(constraints)}}


def claim(name, *requests, namespace="default", constraints=()):
    return _object("ResourceClaim", name, claim_spec(*requests, constraints=constraints), namespace)


def claim_template(name, *requests, namespace="default", constraints=()):
    return _object("ResourceClaimTemplate", name, {"spec": claim_spec(*requests, constraints=constraints)}, namespace)


def allocated(pool, names, consumers=(), driver=DRIVER, local=True, **fields):
    """A claim's status. `consumers` are pods' manifests."""
    results = [{"request": "r0", "driver": driver, "pool": pool, "device": name, **fields} for name in names]
    on_node = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [pool]}]}]}
    allocation = {"devices": {"results": results}, **({"nodeSelector": on_node} if local else {})}
    pods = [{"resource": "pods", "name": one["metadata"]["name"], "uid": one["metadata"]["uid"]} for one in consumers]
    return {"status": {"allocation": allocation, "reservedFor": pods}}


def from_template(name):
    """Fields of a pod's spec."""
    return {"resourceClaims": [{"name": "devices", "resourceClaimTemplateName": name}]}


def sharing(name):
    return {"resourceClaims": [{"name": "devices", "resourceClaimName": name}]}
