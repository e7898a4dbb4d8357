"""The pods of every case. They are as large as an ordinary application's, since an autoscaler has to read them."""

import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from api.sandbox.admin import Object
from benchmarks.compare.demand import Workload
from tests.rig import Cluster, pod

_PROBE = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
_CONTAINER = {
    "args": ["--listen=:8080", "--log-format=json"],
    "env": [{"name": f"OPTION_{index}", "value": f"an-ordinary-value-{index}"} for index in range(12)],
    "ports": [{"name": "http", "containerPort": 8080}],
    "readinessProbe": _PROBE,
    "livenessProbe": _PROBE,
}


def template(workload: Workload) -> Object:
    """The options that the rig's builders take."""
    return {"cpu": f"{workload.millicores}m", "memory": f"{workload.mebibytes}Mi", "container": _CONTAINER}


def new_pod(workload: Workload, owner: Object, **options: object) -> Object:
    name = f"{workload.name}-{uuid.uuid4().hex[:10]}"
    return pod(name, owner=owner, labels={"app": workload.name}, **template(workload), **options)


def create_all(cluster: Cluster, pods: Iterable[Object]) -> None:
    with ThreadPoolExecutor(4) as pool:
        for _ in pool.map(cluster.admin.create, pods):
            pass


def create_replicas(cluster: Cluster, workload: Workload, count: int, **options: object) -> None:
    owner = cluster.add_owner(workload.name, count)
    create_all(cluster, (new_pod(workload, owner, **options) for _ in range(count)))
