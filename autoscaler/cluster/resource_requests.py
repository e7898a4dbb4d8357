"""What the scheduler reserves for a pod, from its containers, its own resources and its overhead."""

from collections.abc import Mapping

from autoscaler.cluster import wire
from autoscaler.model.units import CPU, MEMORY, PODS, from_thousandths, parse_thousandths


def requests_of(spec: wire.PodSpec, status: wire.PodStatus, infeasible: bool) -> dict[str, int]:
    """A pod's peak requests, while starting or running. `infeasible` means that its in-place resize cannot be done."""
    statuses = {one.name: one for one in (*(status.container_statuses or ()), *(status.init_container_statuses or ()))}

    def resized(wanted: dict[str, int], actual: wire.ContainerStatus | wire.PodStatus | None) -> dict[str, int]:
        if actual is None or actual.resources is None:
            return wanted
        held = _larger(_amounts(actual.resources), _thousandths(actual.allocated_resources))
        return held if infeasible else _larger(wanted, held)

    def asked(container: wire.Container) -> dict[str, int]:
        return resized(_amounts(container.resources), statuses.get(container.name))

    running: dict[str, int] = {}
    starting: dict[str, int] = {}
    for container in spec.init_containers or ():
        if container.restart_policy == "Always":
            running = _sum(running, asked(container))
        else:
            starting = _larger(starting, _sum(running, _amounts(container.resources)))
    for container in spec.containers:
        running = _sum(running, asked(container))
    containers = _larger(running, starting)
    whole = _whole_pod(spec.resources, containers)
    whole |= {name: amount for name, amount in resized(whole, status).items() if name in whole}
    total = _sum(containers | whole, _thousandths(spec.overhead))
    return {name: from_thousandths(name, amount) for name, amount in total.items()} | {PODS: 1}


def _whole_pod(resources: wire.Requests | None, containers: Mapping[str, int]) -> dict[str, int]:
    """Pod-level requests. A template's limit replaces a missing one; for CPU and memory, only if no container asks."""
    requested = (resources.requests if resources else None) or {}
    return {
        name: amount
        for name, amount in _amounts(resources).items()
        if name.startswith("hugepages-") or (name in (CPU, MEMORY) and (name in requested or name not in containers))
    }


def _amounts(resources: wire.Requests | None) -> dict[str, int]:
    limits = resources.limits if isinstance(resources, wire.LimitedRequests) else None
    return _thousandths(limits) | _thousandths(resources.requests if resources else None)


def _thousandths(quantities: wire.Quantities | None) -> dict[str, int]:
    """Quantities in thousandths, so that only the total is rounded: 0.1Gi and 0.9Gi make exactly 1Gi."""
    return {name: parse_thousandths(text) for name, text in (quantities or {}).items()}


def _sum(one: Mapping[str, int], other: Mapping[str, int]) -> dict[str, int]:
    return {name: one.get(name, 0) + other.get(name, 0) for name in {**one, **other}}


def _larger(one: Mapping[str, int], other: Mapping[str, int]) -> dict[str, int]:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in {**one, **other}}
