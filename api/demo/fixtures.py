"""The groups and workloads of the demo."""

from api.sandbox.admin import Object
from providers.stub.config import OWNER_LABEL, SIMULATED

NAMESPACE = "nodetide-demo"
"""Holds the workloads and the service's state, so that deleting the namespace leaves only the nodes."""
OWN_NODES = {SIMULATED: "true", OWNER_LABEL: NAMESPACE}
DRIVER = "gpu.simulated.nodetide.io"
DEVICE_CLASS = f"{NAMESPACE}-gpu"


def cloud(allow_real_nodes: bool) -> Object:
    """The stub provider's configuration."""

    def group(name: str, pool: str, cpu: int, memory: str, price: float, **more: object) -> Object:
        return {"name": name, "max": 8, "cpu": cpu, "memory": memory, "price": price, "labels": {"pool": pool}, **more}

    return {
        "allowRealNodes": allow_real_nodes,
        "delays": {"boot": "2s"},
        "groups": [
            group("general", "general", 4, "16Gi", 0.19, min=1, max=20),
            group("memory", "memory", 8, "64Gi", 0.50),
            group("gpu", "gpu", 8, "32Gi", 1.21, gpus=1, max=4),
            group("gpu-small", "dra", 8, "32Gi", 1.10, devices=f"{DRIVER}=2 capacity:memory=16Gi"),
            group("gpu-large", "dra", 8, "32Gi", 4.10, devices=f"{DRIVER}=2 capacity:memory=80Gi"),
            group("batch-spot", "batch", 4, "16Gi", 0.07, stock=2),
            group("batch-on-demand", "batch", 4, "16Gi", 0.19),
        ],
    }


def deployment(
    name: str, replicas: int, cpu: float, memory: str, pool: str = "", gpus: int = 0, claim: str = ""
) -> Object:
    resources = {"requests": {"cpu": cpu, "memory": memory}, "limits": {"nvidia.com/gpu": gpus} if gpus else {}}
    pod = {
        "containers": [{"name": "main", "image": "simulated.invalid/never-pulled", "resources": resources}],
        "nodeSelector": {SIMULATED: "true"} | ({"pool": pool} if pool else {}),
        "tolerations": [{"key": SIMULATED, "operator": "Exists"}],
    }
    if claim:
        pod["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": claim}]
    return {
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        },
    }


def _selecting(expression: str) -> Object:
    return {"selectors": [{"cel": {"expression": expression}}]}


_OVER_40GI = _selecting(f"device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('40Gi'))")
_ONE_LARGE_GPU = {"name": "gpu", "exactly": {"deviceClassName": DEVICE_CLASS, **_OVER_40GI}}
CLAIM_SETUP: tuple[Object, ...] = (
    {"kind": "DeviceClass", "metadata": {"name": DEVICE_CLASS}, "spec": _selecting(f"device.driver == '{DRIVER}'")},
    {
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": "large-gpu", "namespace": NAMESPACE},
        "spec": {"spec": {"devices": {"requests": [_ONE_LARGE_GPU]}}},
    },
)
INFERENCE = deployment("inference", 3, 1, "4Gi", claim="large-gpu")
BURST = (
    deployment("web", 14, 0.9, "2Gi", "general"),
    deployment("cache", 2, 2, "40Gi", "memory"),
    deployment("train", 2, 4, "16Gi", "gpu", gpus=1),
)
BATCH = deployment("batch", 8, 1.8, "4Gi", "batch")
GIANT = deployment("giant", 1, 12, "8Gi")
