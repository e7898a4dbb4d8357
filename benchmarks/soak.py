"""Churns a cluster under the real service, with every feature on, and says whether what the service holds stays flat.

Every name is used once, so that whatever is kept by pod, node or group shows as growth. It needs Linux, for /proc.
"""

import contextlib
import itertools
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click

from tests import batch
from tests.cluster.test_batch import BUFFERS, QUOTA, REQUESTS, install_autoscaling, install_kueue
from tests.rig import CAPI_VERSIONS, OTHER_USER, USER, Cluster, Service, daemon_set, deployment, node, pdb
from tests.rig.control_plane import RigControlPlane
from tests.rig.crds import capi_crds, install_crd

STEP = 5.0
"""Seconds between two steps of each tenant. A new tenant comes with every other step."""
PERIODS = 6
TOLERANCE = {"MiB resident, files aside": 0.03, "threads": 0.1, "connections": 0.1, "metric series": 0.1}
"""How far the last period's median may exceed the second's. The first period is warm-up: caches fill in it."""
FLAGS = (
    QUOTA,
    REQUESTS,
    *BUFFERS,
    "--consolidate",
    "--balance-similar-node-groups",
    "--emit-per-nodegroup-metrics",
    "--expander=priority,cheapest",
    "--kube-api-qps=50",
    "--max-evictions-per-workload=20",
    "--max-evictions-per-namespace=100",
    "--eviction-window=20s",
    "--scan-interval=2s",
    "--scale-down-unneeded-time=2s",
    "--scale-down-delay-after-add=2s",
    "--scale-down-delay-after-failure=5s",
    "--scale-down-delay-type-local",
    "--unremovable-node-recheck-timeout=5s",
    "--node-delete-delay-after-taint=1s",
    "--max-drain-parallelism=4",
)
_PAGES = ("/", "/status", "/loops", "/explain", "/readyz", "/health-check")


def tenant(cluster: Cluster, service: Service, name: str) -> Iterator[None]:
    """One tenant's life: a node group and its workloads are created, grow, shrink and are deleted."""
    group = cluster.add_group(name, annotations={"nodetide.io/hourly-price": "0.2"})
    passing = [
        node(f"{name}-by-hand", cpu=1),
        batch.flavor(name),
        batch.queue(name, "50%", name),
        batch.template(name, cpu=3, pool=name),
        batch.buffer(name, template=name, replicas=1),
        batch.request(name, {name: 1}),
        deployment(f"{name}-giant", 3, cpu=64),
        deployment(f"{name}-large", 4, cpu=3, pool=name),
    ]
    # These fill the gaps that the large pods leave, so the nodes have to be drained once those are gone.
    lasting = [pdb(name, maxUnavailable=4), deployment(name, 20, cpu="150m", pool=name)]
    cluster.create(*passing)

    def delete(objects: list[dict]) -> None:
        for one in objects:
            cluster.admin.delete(one["kind"], one["metadata"]["name"])

    yield
    cluster.create(*lasting)
    yield
    for pod in cluster.pods(f"{name}-giant")[:1]:
        service.get(f"/explain/pods/default/{pod['metadata']['name']}")
    service.get(f"/explain/nodes/{name}-000")
    delete(passing)
    yield from [None] * 4
    delete(lasting)
    while group.replicas or cluster.capi.machines(group):
        yield
    cluster.capi.remove(group)


def sample(service: Service) -> dict[str, float]:
    process = Path(f"/proc/{service.pid}")
    status = dict(re.findall(r"(\w+):\s+(\d+)", (process / "status").read_text()))
    sockets = 0
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets += descriptor.readlink().name.startswith("socket:")
    series = sum(not line.startswith(b"#") for line in service.get("/metrics").data.splitlines())
    return dict(zip(TOLERANCE, (int(status["RssAnon"]) / 1024, int(status["Threads"]), sockets, series), strict=True))


def churn(cluster: Cluster, seconds: float) -> list[dict[str, float]]:
    install_kueue(cluster)
    install_autoscaling(cluster)
    meta = {"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"}
    cluster.create({"kind": "ConfigMap", "metadata": meta, "data": {"priorities": "1: ['.*']"}})
    cluster.create(daemon_set("agent", cpu="50m"))
    # Not started through `cluster`, which would print the service's whole log at the end.
    service = Service(Path(tempfile.mkdtemp(dir=cluster.plane.folder)), f"--kubeconfig={cluster.kubeconfig}", *FLAGS)
    cluster.callback(service.kill)
    service.start()
    tenants, samples, began = [], [], time.monotonic()
    for step in itertools.takewhile(lambda _: time.monotonic() < began + seconds, itertools.count()):
        if step % 2 == 0:
            tenants.append(tenant(cluster, service, f"tenant-{step // 2}"))
        tenants = [one for one in tenants if next(one, True) is None]
        for page in _PAGES:
            if (reply := service.get(page)).status != 200:
                click.echo(f"{page} answered {reply.status}: {reply.data.decode()}")
        samples.append(sample(service))
        if step % 12 == 0:
            figures = ", ".join(f"{value:.0f} {name}" for name, value in samples[-1].items())
            click.echo(f"{time.monotonic() - began:5.0f} s: {len(tenants)} tenants, {figures}")
        time.sleep(max(0.0, began + (step + 1) * STEP - time.monotonic()))
    counts = ("scaled_up_nodes", "scaled_down_nodes", "evicted_pods", "errors")
    done = (f"{service.metric(f'cluster_autoscaler_{name}_total'):.0f} {name.replace('_', ' ')}" for name in counts)
    click.echo(f"{step // 2 + 1} groups, {service.status()['loop']['count']} loops, {', '.join(done)}")
    if "Traceback" in service.log:
        raise click.ClickException(service.log[service.log.index("Traceback") :][:4000])
    return samples


@click.command()
@click.option("--minutes", default=30, type=click.IntRange(1), help="How long the churn lasts.")
def main(minutes: int) -> None:
    """Prints the median of each figure in each sixth of the time, and fails if one has grown."""
    with RigControlPlane((USER, OTHER_USER)) as plane:
        install_crd(plane.admin, *capi_crds(CAPI_VERSIONS[-1]))
        with Cluster(plane, plane, CAPI_VERSIONS[-1], plane.folder) as cluster:
            samples = churn(cluster, 60 * minutes)
    edges, grown = [len(samples) * period // PERIODS for period in range(PERIODS + 1)], []
    for name, tolerance in TOLERANCE.items():
        medians = [statistics.median(one[name] for one in samples[a:b]) for a, b in itertools.pairwise(edges)]
        click.echo(f"{name:26}" + "".join(f"{median:9.1f}" for median in medians))
        if medians[-1] > medians[1] * (1 + tolerance):
            grown.append(name)
    if grown:
        raise click.ClickException(f"not flat: {'; '.join(grown)}")


if __name__ == "__main__":
    main()
