"""The cases about cost: what an autoscaler buys from nine empty groups, and how long pods wait for it."""

import time
from collections import Counter
from collections.abc import Sequence

from api.sandbox.kubelet import timestamp
from benchmarks.compare import Figures
from benchmarks.compare.autoscaler import Autoscaler
from benchmarks.compare.demand import Demand, Replicas, Step, Workload, floor, price
from benchmarks.compare.pods import create_replicas, new_pod, template
from benchmarks.compare.watches import MachineWatch, PodWatch
from tests.rig import Cluster, daemon_set, deployment, taint

_AGENT = Workload("agent", millicores=100, mebibytes=128)
_NOT_EVICTABLE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
_SHORT_TIMERS = (
    "--scan-interval=2s",
    "--max-drain-parallelism=10",
    "--node-delete-delay-after-taint=1s",
    "--unremovable-node-recheck-timeout=10s",
    "--scale-down-unneeded-time=30s",
    "--scale-down-delay-after-failure=30s",
    "--scale-down-delay-after-add=0s",
    "--scale-down-delay-after-delete=0s",
)
"""For `hour`, which runs faster than life."""


def packing(cluster: Cluster, autoscaler: Autoscaler, workloads: Replicas, settle_seconds: float = 12) -> Figures:
    """All pods are pending when the autoscaler starts."""
    pods, machines = PodWatch(cluster), _add_groups(cluster, boot_seconds=1)
    for workload, count in workloads.items():
        create_replicas(cluster, workload, count)
    began = time.monotonic()
    autoscaler.start()
    return _final_bill(autoscaler, pods, machines, workloads, began, settle_seconds)


def trickle(
    cluster: Cluster,
    autoscaler: Autoscaler,
    arrivals: Sequence[Workload],
    arrival_seconds: float = 60,
    boot_seconds: float = 30,
    settle_seconds: float = 12,
) -> Figures:
    """Pods come one by one, at an even pace, while the machines for the earlier ones still boot."""
    pods, machines = PodWatch(cluster), _add_groups(cluster, boot_seconds)
    workloads = Counter(arrivals)
    owners = {workload: cluster.add_owner(workload.name, count) for workload, count in workloads.items()}
    autoscaler.start()
    began = time.monotonic()
    for index, workload in enumerate(arrivals):
        autoscaler.let_run(began + arrival_seconds * index / len(arrivals) - time.monotonic())
        cluster.admin.create(new_pod(workload, owners[workload]))
    return _final_bill(autoscaler, pods, machines, workloads, began, settle_seconds)


def hour(cluster: Cluster, autoscaler: Autoscaler, demand: Demand, boot_seconds: float = 12) -> Figures:
    """Demand rises and falls, so that what is removed counts as much as what is bought."""
    pods, machines = PodWatch(cluster), _add_groups(cluster, boot_seconds)
    cluster.create(daemon_set(_AGENT.name, **template(_AGENT)))
    autoscaler.start(*_SHORT_TIMERS)
    began, previous = time.monotonic(), Step({}, {})
    for number, step in enumerate(demand.steps, 1):
        _apply(cluster, previous, step)
        autoscaler.let_run(began + number * demand.step_seconds - time.monotonic())
        previous = step
    span = began + demand.warm_up_steps * demand.step_seconds, time.monotonic()
    return {
        "cost_over_floor": machines.cost.mean(*span) / demand.mean(floor),
        "nodes": machines.count.mean(*span),
        "pending_percent": 100 * pods.pending.mean(*span) / demand.mean(lambda replicas: sum(replicas.values())),
        **_effort(autoscaler),
        "slowest_boot_seconds": machines.slowest_boot,
    }


def _add_groups(cluster: Cluster, boot_seconds: float) -> MachineWatch:
    # A real cluster has a node for its own components. This one is free, and takes no pod of the case.
    cluster.add_group("system", 1, min=1, max=1, taints=[taint("dedicated", "system")])
    prices = {}
    for cores in (4, 16, 32):
        for gibibytes in (2 * cores, 4 * cores, 8 * cores):
            name = f"cpu{cores}-mem{gibibytes}"
            delays = {"boot_seconds": boot_seconds, "unready_seconds": 3, "delete_seconds": 0}
            cluster.add_group(name, max=200, cpu=cores, memory=f"{gibibytes}Gi", **delays)
            prices[name] = price(cores, gibibytes)
    return MachineWatch(cluster, prices)


def _apply(cluster: Cluster, previous: Step, step: Step) -> None:
    admin = cluster.admin
    for service, replicas in step.deployments.items():
        if service not in previous.deployments:
            admin.create(deployment(service.name, replicas, **template(service)))
        elif replicas != previous.deployments[service]:
            admin.patch("Deployment", service.name, {"spec": {"replicas": replicas}})
    for service in step.rollouts:
        restarted = {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": timestamp()}}}
        admin.patch("Deployment", service.name, {"spec": {"template": restarted}})
    for job, count in step.jobs.items():
        if job not in previous.jobs:
            create_replicas(cluster, job, count, annotations=_NOT_EVICTABLE)
    for job in previous.jobs.keys() - step.jobs.keys():
        its_pods = f"{admin.resource('Pod').path('default')}?labelSelector=app={job.name}"
        admin.call("DELETE", its_pods, {"gracePeriodSeconds": 0})


def _final_bill(
    autoscaler: Autoscaler,
    pods: PodWatch,
    machines: MachineWatch,
    workloads: Replicas,
    began: float,
    settle_seconds: float,
) -> Figures:
    autoscaler.wait_until("every pod runs", lambda: pods.running.value == sum(workloads.values()))
    took = time.monotonic() - began
    autoscaler.let_run(settle_seconds)  # A node that is bought too late to be of use is paid for too.
    return {
        "cost_over_floor": machines.cost.value / floor(workloads),
        "nodes": machines.count.value,
        "all_running_seconds": took,
        **_effort(autoscaler),
        "slowest_boot_seconds": machines.slowest_boot,
    }


def _effort(autoscaler: Autoscaler) -> Figures:
    """Totals of the whole run. Evictions are those that were granted, the DaemonSet's aside."""
    requests = autoscaler.requests()
    evicted = [each.name for each in requests if each.resource == "pods/eviction" and each.code in (200, 201)]
    return {
        "evictions": sum(not name.startswith(_AGENT.name) for name in evicted),
        "requests": len(requests),
        "cpu_seconds": autoscaler.cpu_seconds(),
        "peak_mib": autoscaler.peak_mib(),
    }
