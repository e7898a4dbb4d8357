"""Converts a pod's spec to its shape, the part that scheduling reads. Equivalent specs share one shape."""

from collections.abc import Iterator, Mapping

import msgspec

from autoscaler.cluster import wire
from autoscaler.cluster.migration import migrated
from autoscaler.cluster.resource_requests import requests_of
from autoscaler.cluster.selectors import label_selector, node_terms
from autoscaler.cluster.sharing import Shapes
from autoscaler.model.pods import AffinityTerm, Disk, HostPort, Identity, Preferences, Shape, Spread
from autoscaler.model.selectors import Requirement, Selector, equal_to

_NO_AFFINITY = wire.Affinity()
_encode = msgspec.msgpack.Encoder().encode
_shapes = Shapes()


def shape_of(spec: wire.PodSpec, status: wire.PodStatus, identity: Identity) -> Shape:
    disks = tuple(_disks(spec)) if spec.volumes else ()
    infeasible = any(one.reason == "Infeasible" and one.type == "PodResizePending" for one in status.conditions or ())
    encoded_spec = _encode(
        (
            spec.containers,
            spec.init_containers,
            spec.resources,
            spec.overhead,
            spec.node_selector,
            spec.affinity,
            spec.tolerations,
            spec.topology_spread_constraints,
            spec.host_network,
            spec.priority,
            spec.preemption_policy,
            disks,
            status.container_statuses,
            status.init_container_statuses,
            (status.resources, status.allocated_resources) if spec.resources else None,
            infeasible,
            _seen_by_terms(spec, identity) if spec.affinity or spec.topology_spread_constraints else None,
        )
    )
    return _shapes.find(encoded_spec) or _shapes.keep(
        encoded_spec, _convert(spec, requests_of(spec, status, infeasible), disks, identity)
    )


def _seen_by_terms(spec: wire.PodSpec, identity: Identity) -> list[object]:
    affinity = spec.affinity or _NO_AFFINITY
    keys = [key for one in spec.topology_spread_constraints or () for key in one.match_label_keys or ()]
    for rules in (affinity.pod_affinity, affinity.pod_anti_affinity):
        for term in (*_required(rules), *(one.pod_affinity_term for one in _preferred(rules))):
            keys += (*(term.match_label_keys or ()), *(term.mismatch_label_keys or ()))
    return [identity.namespace, isinstance(spec, wire.TemplateSpec), *map(identity.labels.get, keys)]


def _convert(spec: wire.PodSpec, requests: Mapping[str, int], disks: tuple[Disk, ...], identity: Identity) -> Shape:
    affinity = spec.affinity or _NO_AFFINITY
    on_nodes = (
        affinity.node_affinity.required_during_scheduling_ignored_during_execution if affinity.node_affinity else None
    )
    # The API server has already merged matchLabelKeys into a pod's affinity terms, but not into a template's.
    to_fold = identity.labels if isinstance(spec, wire.TemplateSpec) else {}
    return Shape(
        requests=tuple(sorted(item for item in requests.items() if item[1] > 0)),
        node_terms=tuple(equal_to(spec.node_selector or {}) + term for term in node_terms(on_nodes)),
        tolerations=spec.tolerations or (),
        ports=tuple(dict.fromkeys(_ports(spec))),
        affinity=tuple(_term(term, identity.namespace, to_fold) for term in _required(affinity.pod_affinity)),
        anti_affinity=tuple(_term(term, identity.namespace, to_fold) for term in _required(affinity.pod_anti_affinity)),
        spread=_spread(spec, identity, soft=False),
        disks=disks,
        priority=spec.priority,
        preempts=spec.preemption_policy != "Never",
        preferences=_preferences(spec, identity, to_fold),
    )


def _spread(spec: wire.PodSpec, identity: Identity, soft: bool) -> tuple[Spread, ...]:
    return tuple(
        Spread(
            one.topology_key,
            _with_own_labels(label_selector(one.label_selector), identity.labels, "In", one.match_label_keys),
            one.max_skew,
            one.min_domains,
            honors_affinity=one.node_affinity_policy == "Honor",
            honors_taints=one.node_taints_policy == "Honor",
        )
        for one in spec.topology_spread_constraints or ()
        if (one.when_unsatisfiable == "ScheduleAnyway") == soft
    )


def _preferences(spec: wire.PodSpec, identity: Identity, to_fold: Mapping[str, str]) -> Preferences | None:
    affinity = spec.affinity or _NO_AFFINITY
    on_nodes = affinity.node_affinity and affinity.node_affinity.preferred_during_scheduling_ignored_during_execution
    nodes = tuple(
        (one.weight, term)
        for one in on_nodes or ()
        for term in node_terms(wire.NodeSelector(node_selector_terms=(one.preference,)))
    )
    pods = tuple(
        (sign * one.weight, _term(one.pod_affinity_term, identity.namespace, to_fold))
        for sign, rules in ((1, affinity.pod_affinity), (-1, affinity.pod_anti_affinity))
        for one in _preferred(rules)
    )
    spread = _spread(spec, identity, soft=True)
    return Preferences(nodes, pods, spread) if nodes or pods or spread else None


def _preferred(affinity: wire.PodAffinity | None) -> tuple[wire.WeightedPodAffinityTerm, ...]:
    return (affinity.preferred_during_scheduling_ignored_during_execution if affinity else None) or ()


def _ports(spec: wire.PodSpec) -> Iterator[HostPort]:
    sidecars = (one for one in spec.init_containers or () if one.restart_policy == "Always")
    for container in (*spec.containers, *sidecars):
        for port in container.ports or ():
            # With hostNetwork, the API server defaults hostPort to containerPort for a pod, but not for a template.
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0")


def _disks(spec: wire.PodSpec) -> Iterator[Disk]:
    for volume in spec.volumes or ():
        if source := volume.aws_elastic_block_store:
            yield Disk(f"ebs {source.volume_id}", False, migrated(volume))
        elif source := volume.gce_persistent_disk:
            yield Disk(f"pd {source.pd_name}", source.read_only, migrated(volume))
        elif source := volume.iscsi:
            yield Disk(f"iscsi {source.iqn}", source.read_only)
        elif source := volume.rbd:
            # Images of one name are the same image only if they have a monitor in common.
            for monitor in source.monitors or ():
                yield Disk(f"rbd {monitor}/{source.pool or 'rbd'}/{source.image}", source.read_only)
        elif attachment := migrated(volume):
            yield Disk(" ".join(attachment), True, attachment)


def _required(affinity: wire.PodAffinity | None) -> tuple[wire.PodAffinityTerm, ...]:
    return (affinity.required_during_scheduling_ignored_during_execution if affinity else None) or ()


def _term(term: wire.PodAffinityTerm, namespace: str, labels: Mapping[str, str]) -> AffinityTerm:
    selector = _with_own_labels(label_selector(term.label_selector), labels, "In", term.match_label_keys)
    own_namespace = (namespace,) if term.namespace_selector is None else ()
    return AffinityTerm(
        term.topology_key,
        _with_own_labels(selector, labels, "NotIn", term.mismatch_label_keys),
        term.namespaces or own_namespace,
        label_selector(term.namespace_selector),
    )


def _with_own_labels(
    selector: Selector | None, labels: Mapping[str, str], operator: str, keys: tuple[str, ...] | None
) -> Selector | None:
    if selector is None:
        return None
    own = (Requirement(key, operator, (labels[key],)) for key in keys or () if key in labels)
    return tuple(dict.fromkeys((*selector, *own)))
