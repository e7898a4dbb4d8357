"""Converts ProvisioningRequests and CapacityBuffers, with their templates and ResourceQuotas, to the model."""

import re
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from autoscaler.cluster import wire
from autoscaler.cluster.objects import read_controller
from autoscaler.cluster.pods import pod_from_template
from autoscaler.model.batch import (
    ACTIVE_ANNOTATION,
    BufferSize,
    CapacityBuffer,
    Condition,
    ObjectStatus,
    PodSource,
    ProvisioningRequest,
    ResourceQuota,
)
from autoscaler.model.pods import Owner
from autoscaler.model.selectors import Requirement
from autoscaler.model.units import CPU, MEMORY, parse_quantity, parse_resources
from autoscaler.model.value import Value
from autoscaler.model.workloads import Controller

GROUP = "autoscaling.x-k8s.io"
ACTIVE_STRATEGY = "buffer.x-k8s.io/active-capacity"
_BUILTIN_GROUPS = ("", "apps", "batch")
_REQUESTS = re.compile(r"requests\..+|cpu|memory|ephemeral-storage|hugepages-[^/]+")
"""The names under which a ResourceQuota bounds what pods request."""


class _Named(wire.Wire, frozen=True):
    name: str = ""
    kind: str = ""
    api_group: str = ""


class _Condition(wire.Condition, frozen=True):
    message: str = ""
    last_transition_time: datetime | None = None


class _Status(wire.Wire, frozen=True):
    conditions: tuple[_Condition, ...] | None = None
    replicas: int | None = None
    pod_template_ref: _Named = _Named()
    pod_template_generation: int = 0


class _WithStatus(wire.CustomObject, frozen=True):
    status: dict[str, Any] | None = None


class _PodSet(wire.Wire, frozen=True):
    pod_template_ref: _Named
    count: int


class _RequestSpec(wire.Wire, frozen=True):
    provisioning_class_name: str = ""
    pod_sets: tuple[_PodSet, ...] = ()
    parameters: dict[str, str] | None = None


class RequestObject(_WithStatus, frozen=True):
    spec: _RequestSpec = _RequestSpec()


class _BufferSpec(wire.Wire, frozen=True):
    provisioning_strategy: str = ACTIVE_STRATEGY
    pod_template_ref: _Named = _Named()
    scalable_ref: _Named | None = None
    replicas: int | None = None
    percentage: int | None = None
    limits: wire.Quantities | None = None


class BufferObject(_WithStatus, frozen=True):
    spec: _BufferSpec = _BufferSpec()


class TemplateObject(wire.Object, frozen=True):
    template: wire.PodTemplate = wire.PodTemplate()


class _Scope(wire.Wire, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] | None = None


class _ScopeSelector(wire.Wire, frozen=True):
    match_expressions: tuple[_Scope, ...] | None = None


class _QuotaSpec(wire.Wire, frozen=True):
    hard: wire.Quantities | None = None
    scopes: tuple[str, ...] | None = None
    scope_selector: _ScopeSelector = _ScopeSelector()


class _QuotaStatus(wire.Wire, frozen=True):
    used: wire.Quantities | None = None


class QuotaObject(wire.Object, frozen=True):
    spec: _QuotaSpec = _QuotaSpec()
    status: _QuotaStatus = _QuotaStatus()


class _WorkloadSpec(wire.Replicas, frozen=True):
    parallelism: int | None = None
    template: wire.PodTemplate = wire.PodTemplate()


class WorkloadObject(wire.Controller, frozen=True):
    spec: _WorkloadSpec = _WorkloadSpec()


class ControllerWithTemplate(Value, frozen=True):
    """A controller with its pod template, so that one watch serves both owner lookups and CapacityBuffers."""

    controller: Controller
    pod_source: PodSource


def read_request(request: RequestObject) -> ProvisioningRequest | None:
    meta, spec = request.metadata, request.spec
    if meta.deletion_timestamp:
        return None
    parameters = spec.parameters or {}
    return ProvisioningRequest(
        request.ref,
        _status(request)[0],
        wire.seconds(meta.creation_timestamp),
        spec.provisioning_class_name,
        tuple((one.pod_template_ref.name, one.count) for one in spec.pod_sets),
        parameters.get("noRetry", "").lower() == "true",
        parameters.get("processorInstance", ""),
    )


def read_buffer(buffer: BufferObject) -> CapacityBuffer | None:
    meta, spec = buffer.metadata, buffer.spec
    if meta.deletion_timestamp or spec.provisioning_strategy != ACTIVE_STRATEGY:
        return None
    source = spec.scalable_ref or replace(spec.pod_template_ref, kind="PodTemplate")
    kind = source.kind if source.api_group in _BUILTIN_GROUPS else f"{source.kind}.{source.api_group}"
    status, seen = _status(buffer)
    template = seen.pod_template_ref.name, seen.pod_template_generation
    return CapacityBuffer(
        buffer.ref,
        status,
        wire.seconds(meta.creation_timestamp),
        (kind, f"{meta.namespace}/{source.name}"),
        spec.replicas,
        spec.percentage if spec.scalable_ref else None,
        parse_resources(spec.limits or {}),
        None if seen.replicas is None else BufferSize(seen.replicas, *template),
        (meta.annotations or {}).get(ACTIVE_ANNOTATION, "").strip(),
    )


def read_resource_quota(quota: QuotaObject) -> ResourceQuota | None:
    spec, used = quota.spec, quota.status.used or {}
    left: dict[str, int] = {}
    for name, hard in (spec.hard or {}).items():
        if _REQUESTS.fullmatch(name):
            resource = name.removeprefix("requests.")
            amount = max(0, parse_quantity(resource, hard) - parse_quantity(resource, used.get(name, 0)))
            left[resource] = min(amount, left.get(resource, amount))
    scopes = (*map(_Scope, spec.scopes or ()), *(spec.scope_selector.match_expressions or ()))
    selector = tuple(Requirement(one.scope_name, one.operator, one.values or ()) for one in scopes)
    return ResourceQuota(quota.metadata.namespace, quota.metadata.name, selector, left) if left else None


def read_template(template: TemplateObject) -> PodSource:
    return replace(
        _pod_source("PodTemplate", template.metadata, template.template), generation=template.metadata.generation
    )


def read_workload(kind: str, workload: WorkloadObject) -> ControllerWithTemplate:
    return ControllerWithTemplate(read_controller(kind, workload), read_pod_source(kind, workload))


def read_pod_source(kind: str, workload: WorkloadObject) -> PodSource:
    spec = workload.spec
    replicas = spec.replicas if spec.parallelism is None else spec.parallelism
    return replace(_pod_source(kind, workload.metadata, spec.template), replicas=replicas)


def _pod_source(kind: str, meta: wire.Meta, template: wire.PodTemplate) -> PodSource:
    # The claim of an ephemeral volume is made with the pod, so for a pod that is only planned it is always missing.
    volumes = tuple(volume for volume in template.spec.volumes or () if not volume.ephemeral)
    template = replace(template, spec=replace(template.spec, volumes=volumes))
    pod = pod_from_template(template, Owner(kind, meta.namespace, meta.name, meta.uid), meta.name)
    return PodSource(pod, scopes=_scopes(template.spec, bool(pod.shape.request(CPU) or pod.shape.request(MEMORY))))


def _scopes(spec: wire.PodSpec, has_requests: bool) -> dict[str, str]:
    """The ResourceQuota scopes of a buffer's pods. They count as NotTerminating, whatever their template says."""
    scopes = {"NotTerminating": "", "NotBestEffort" if has_requests else "BestEffort": ""}
    if spec.priority_class_name:
        scopes["PriorityClass"] = spec.priority_class_name
    rules = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    terms = (term for rule in rules if rule for term in rule.required_during_scheduling_ignored_during_execution or ())
    if any(term.namespaces or term.namespace_selector is not None for term in terms):
        scopes["CrossNamespacePodAffinity"] = ""
    return scopes


def _status(holder: _WithStatus) -> tuple[ObjectStatus, _Status]:
    stored = holder.status or {}
    seen = msgspec.convert(stored, _Status)
    conditions = {
        one.type: Condition(one.status == "True", one.reason, one.message, wire.seconds(one.last_transition_time))
        for one in seen.conditions or ()
    }
    return ObjectStatus(holder.metadata.resource_version, conditions, msgspec.json.encode(stored)), seen
