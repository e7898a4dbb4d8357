"""From a pod's spec to its shape. Specs that ask for the same are converted once, and share the result."""

from collections.abc import Iterator, Mapping

import msgspec

from autoscaler.cluster import wire
from autoscaler.cluster.selectors import label_selector, node_terms
from autoscaler.model.pods import AffinityTerm, Disk, HostPort, Identity, Shape, Spread
from autoscaler.model.selectors import Requirement, Selector, equal_to
from autoscaler.model.units import CPU, MEMORY, PODS, parse_resources

_MOST_REMEMBERED = 20_000
_NO_AFFINITY = wire.Affinity()
_encode = msgspec.msgpack.Encoder().encode
_by_spec: dict[bytes, Shape] = {}
_distinct: dict[Shape, Shape] = {}


def shape_of(spec: wire.PodSpec, status: wire.PodStatus, identity: Identity) -> Shape:
    disks = tuple(_disks(spec)) if spec.volumes else ()
    infeasible = any(one.reason == "Infeasible" and one.type == "PodResizePending" for one in status.conditions or ())
    key = _encode(
        (
            spec.containers,
            spec.init_containers,
            spec.resources,
            spec.overhead,
            spec.node_selector,
            spec.affinity,
            spec.tolerations,
            spec.topology_spread_constraints,
            spec.resource_claims,
            spec.host_network,
            spec.priority,
            disks,
            status.container_statuses,
            status.init_container_statuses,
            infeasible,
            _seen_by_terms(spec, identity) if spec.affinity or spec.topology_spread_constraints else None,
        )
    )
    if (shape := _by_spec.get(key)) is None:
        if len(_by_spec) >= _MOST_REMEMBERED:
            _by_spec.clear()
            _distinct.clear()
        shape = _convert(spec, _requests(spec, status, infeasible), disks, identity)
        shape = _by_spec[key] = _distinct.setdefault(shape, shape)
    return shape


def _seen_by_terms(spec: wire.PodSpec, identity: Identity) -> list[str | None]:
    affinity = spec.affinity or _NO_AFFINITY
    keys = [key for one in spec.topology_spread_constraints or () for key in one.match_label_keys or ()]
    for term in (*_required(affinity.pod_affinity), *_required(affinity.pod_anti_affinity)):
        keys += (*(term.match_label_keys or ()), *(term.mismatch_label_keys or ()))
    return [identity.namespace, *map(identity.labels.get, keys)]


def _convert(spec: wire.PodSpec, requests: Mapping[str, int], disks: tuple[Disk, ...], identity: Identity) -> Shape:
    affinity = spec.affinity or _NO_AFFINITY
    on_nodes = (
        affinity.node_affinity.required_during_scheduling_ignored_during_execution if affinity.node_affinity else None
    )
    return Shape(
        requests=tuple(sorted(item for item in requests.items() if item[1] > 0)),
        node_terms=tuple(equal_to(spec.node_selector or {}) + term for term in node_terms(on_nodes)),
        tolerations=spec.tolerations or (),
        ports=tuple(dict.fromkeys(_ports(spec))),
        affinity=tuple(_term(term, identity) for term in _required(affinity.pod_affinity)),
        anti_affinity=tuple(_term(term, identity) for term in _required(affinity.pod_anti_affinity)),
        spread=tuple(
            Spread(
                one.topology_key,
                _with_own_labels(label_selector(one.label_selector), identity, "In", one.match_label_keys),
                one.max_skew,
                one.min_domains,
                honors_affinity=one.node_affinity_policy == "Honor",
                honors_taints=one.node_taints_policy == "Honor",
            )
            for one in spec.topology_spread_constraints or ()
            if one.when_unsatisfiable != "ScheduleAnyway"
        ),
        disks=disks,
        priority=spec.priority,
        unmodelled="a resource claim" if spec.resource_claims else "",
    )


def _requests(spec: wire.PodSpec, status: wire.PodStatus, infeasible: bool) -> dict[str, int]:
    """What the scheduler reserves: the most that is ever needed at once, while starting or while running."""
    statuses = {one.name: one for one in (*(status.container_statuses or ()), *(status.init_container_statuses or ()))}

    def asked(container: wire.Container) -> dict[str, int]:
        wanted = _amounts(container.resources)
        actual = statuses.get(container.name)
        if actual is None or actual.resources is None:
            return wanted
        held = _larger(_amounts(actual.resources), parse_resources(actual.allocated_resources or {}))
        return held if infeasible else _larger(wanted, held)

    running: dict[str, int] = {}
    starting: dict[str, int] = {}
    for container in spec.init_containers or ():
        if container.restart_policy == "Always":
            running = _sum(running, asked(container))
        else:
            starting = _larger(starting, _sum(running, _amounts(container.resources)))
    for container in spec.containers:
        running = _sum(running, asked(container))
    whole_pod = {
        name: amount
        for name, amount in _amounts(spec.resources).items()
        if name in (CPU, MEMORY) or name.startswith("hugepages-")
    }
    return _sum(_larger(running, starting) | whole_pod, parse_resources(spec.overhead or {})) | {PODS: 1}


def _amounts(resources: wire.Requests | None) -> dict[str, int]:
    limits = resources.limits if isinstance(resources, wire.LimitedRequests) else None
    return parse_resources((limits or {}) | ((resources.requests if resources else None) or {}))


def _sum(one: Mapping[str, int], other: Mapping[str, int]) -> dict[str, int]:
    return {name: one.get(name, 0) + other.get(name, 0) for name in {**one, **other}}


def _larger(one: Mapping[str, int], other: Mapping[str, int]) -> dict[str, int]:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in {**one, **other}}


def _ports(spec: wire.PodSpec) -> Iterator[HostPort]:
    sidecars = (one for one in spec.init_containers or () if one.restart_policy == "Always")
    for container in (*spec.containers, *sidecars):
        for port in container.ports or ():
            # The API server makes this default for a pod, but not for a template.
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0")


def _disks(spec: wire.PodSpec) -> Iterator[Disk]:
    for volume in spec.volumes or ():
        if source := volume.aws_elastic_block_store:
            yield Disk(f"ebs {source.volume_id}", shareable=False)
        elif source := volume.gce_persistent_disk:
            yield Disk(f"pd {source.pd_name}", source.read_only)
        elif source := volume.iscsi:
            yield Disk(f"iscsi {source.iqn}", source.read_only)
        elif source := volume.rbd:
            yield Disk(f"rbd {source.pool or 'rbd'}/{source.image}", source.read_only)


def _required(affinity: wire.PodAffinity | None) -> tuple[wire.PodAffinityTerm, ...]:
    return (affinity.required_during_scheduling_ignored_during_execution if affinity else None) or ()


def _term(term: wire.PodAffinityTerm, identity: Identity) -> AffinityTerm:
    selector = _with_own_labels(label_selector(term.label_selector), identity, "In", term.match_label_keys)
    own_namespace = (identity.namespace,) if term.namespace_selector is None else ()
    return AffinityTerm(
        term.topology_key,
        _with_own_labels(selector, identity, "NotIn", term.mismatch_label_keys),
        term.namespaces or own_namespace,
        label_selector(term.namespace_selector),
    )


def _with_own_labels(
    selector: Selector | None, identity: Identity, operator: str, keys: tuple[str, ...] | None
) -> Selector | None:
    """The API server has already added these to a pod's selector, but not to a template's."""
    if selector is None:
        return None
    missing = (key for key in keys or () if key in identity.labels and all(rule.key != key for rule in selector))
    return selector + tuple(Requirement(key, operator, (identity.labels[key],)) for key in missing)
