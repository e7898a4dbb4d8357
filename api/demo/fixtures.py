"""The groups and workloads of the demo."""

from api.sandbox.admin import Object
from providers.stub.config import OWNER_LABEL, SIMULATED

NAMESPACE = "nodetide-demo"
"""Holds the workloads and the service's state, so that deleting the namespace leaves only the nodes."""
OWN_NODES = {SIMULATED: "true", OWNER_LABEL: NAMESPACE}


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
            group("batch-spot", "batch", 4, "16Gi", 0.07, stock=2),
            group("batch-on-demand", "batch", 4, "16Gi", 0.19),
        ],
    }


def deployment(name: str, replicas: int, cpu: float, memory: str, pool: str = "", gpus: int = 0) -> Object:
    resources = {"requests": {"cpu": cpu, "memory": memory}, "limits": {"nvidia.com/gpu": gpus} if gpus else {}}
    pod = {
        "containers": [{"name": "main", "image": "simulated.invalid/never-pulled", "resources": resources}],
        "nodeSelector": {SIMULATED: "true"} | ({"pool": pool} if pool else {}),
        "tolerations": [{"key": SIMULATED, "operator": "Exists"}],
    }
    return {
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        },
    }


BURST = (
    deployment("web", 14, 0.9, "2Gi", "general"),
    deployment("cache", 2, 2, "40Gi", "memory"),
    deployment("train", 2, 4, "16Gi", "gpu", gpus=1),
)
BATCH = deployment("batch", 8, 1.8, "4Gi", "batch")
GIANT = deployment("giant", 1, 12, "8Gi")
