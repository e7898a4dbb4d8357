"""Converts pods and pod templates to the model's pods."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from msgspec.structs import replace

from autoscaler.cluster import wire
from autoscaler.cluster.shapes import shape_of
from autoscaler.cluster.sharing import shared
from autoscaler.model.devices import PodClaim
from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.nodes import UPSTREAM
from autoscaler.model.pods import DELETION_COST, Owner, Pod, SchedulingStage, Shape, Toleration, Traits, identity_of
from autoscaler.model.units import PODS, parse_duration

T = TypeVar("T")

SAFE_TO_EVICT = f"{UPSTREAM}safe-to-evict"
LOCAL_VOLUMES = f"{UPSTREAM}safe-to-evict-local-volumes"
DAEMON = f"{UPSTREAM}daemonset-pod"
EVICT_DAEMON = f"{UPSTREAM}enable-ds-eviction"
SCALE_UP_DELAY = f"{UPSTREAM}pod-scale-up-delay"
CONSUMES = ("autoscaling.x-k8s.io/consume-provisioning-request", f"{UPSTREAM}consume-provisioning-request")
MAX_EVICTIONS = "nodetide.io/max-evictions"
MIRROR = "kubernetes.io/config.mirror"
_TRAIT_KEYS = (SAFE_TO_EVICT, DAEMON, EVICT_DAEMON, SCALE_UP_DELAY, *CONSUMES, MAX_EVICTIONS)
_LONGEST_VALUE = 256
"""Annotation values are cut off at this length, which no valid one reaches, to bound the memory of a pod."""

_BUILTIN_VERSIONS = ("", "v1", "apps/v1", "batch/v1")
_NO_STATUS = wire.PodStatus()
_DAEMONS_TOLERATE = tuple(
    Toleration(f"node.kubernetes.io/{key}", "Exists", effect=effect)
    for effect, keys in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for key in keys
)
_CRITICAL = {"system-node-critical": 2_000_001_000}


def read_pod(pod: wire.Pod) -> Pod | None:
    """Convert a pod. None if it has finished, or was deleted before it got a node."""
    meta, spec, status = pod.metadata, pod.spec, pod.status
    if status.phase in ("Succeeded", "Failed") or (meta.deletion_timestamp and not spec.node_name):
        return None
    owner = controller_of(meta)
    if spec.affinity and spec.node_name and owner and owner.kind == "DaemonSet" and owner.builtin:
        # Drop the affinity that pins a DaemonSet pod to its node, or each would get a shape of its own.
        spec = replace(spec, affinity=replace(spec.affinity, node_affinity=None))
    return _pod(meta, spec, status, owner)


def pod_from_template(template: wire.PodTemplate, owner: Owner, name: str) -> Pod:
    """The pod that a controller would make, as it would be once the scheduler has found no room for it."""
    given = template.metadata
    meta = wire.Meta(name, owner.namespace, given.labels, given.annotations, uid=f"{owner}/{name}")
    return replace(_pod(meta, template.spec, _NO_STATUS, owner), stage=SchedulingStage.UNSCHEDULABLE, node="")


def read_daemon_set(daemons: wire.DaemonSet) -> Pod | None:
    meta, template = daemons.metadata, daemons.spec.template
    if meta.deletion_timestamp or template.spec.node_name:
        return None
    spec = replace(
        template.spec,
        tolerations=(template.spec.tolerations or ()) + _DAEMONS_TOLERATE,
        priority=_CRITICAL.get(template.spec.priority_class_name, template.spec.priority),
    )
    return pod_from_template(
        replace(template, spec=spec), Owner("DaemonSet", meta.namespace, meta.name, meta.uid), meta.name
    )


def unreadable_pod(namespace: str, name: str, node: str) -> Pod:
    """A stand-in for a pod that cannot be read. It triggers no scale-up, and blocks the removal of its node."""
    what = "a field that could not be read"
    return Pod(
        name,
        identity_of(namespace, {}),
        Shape(((PODS, 1),), unmodelled=what),
        Traits(bad_annotation=f"has {what}"),
        uid=f"{namespace}/{name}",
        stage=SchedulingStage.BOUND if node else SchedulingStage.UNSCHEDULABLE,
        node=node,
    )


def controller_of(meta: wire.Meta) -> Owner | None:
    for reference in meta.owner_references or ():
        if reference.controller:
            return _owner(reference, meta.namespace)
    return None


@shared
def _owner(reference: wire.OwnerReference, namespace: str) -> Owner:
    return Owner(reference.kind, namespace, reference.name, reference.uid, reference.api_version in _BUILTIN_VERSIONS)


def _pod(meta: wire.Meta, spec: wire.PodSpec, status: wire.PodStatus, owner: Owner | None) -> Pod:
    identity = identity_of(meta.namespace, meta.labels or {})
    annotations = meta.annotations or {}
    claims, generated, local_volume = _volumes(meta, spec, annotations) if spec.volumes else ((), (), "")
    stage, ready = SchedulingStage.GATED if spec.scheduling_gates else SchedulingStage.UNSEEN, False
    for condition in status.conditions or ():
        if condition.type == "Ready":
            ready = condition.status == "True"
        elif condition.type == "PodScheduled" and condition.reason == "Unschedulable" and condition.status == "False":
            stage = SchedulingStage.UNSCHEDULABLE
    return Pod(
        meta.name,
        identity,
        shape_of(spec, status, identity),
        _traits(
            _trait_values(annotations) if annotations else (),
            owner is not None and owner.kind == "DaemonSet",
            MIRROR in annotations,
            spec.scheduler_name,
            local_volume,
            spec.termination_grace_period_seconds,
        ),
        owner,
        meta.uid,
        wire.seconds(meta.creation_timestamp),
        SchedulingStage.BOUND if spec.node_name else stage,
        spec.node_name,
        status.nominated_node_name,
        claims,
        ready,
        wire.seconds(meta.deletion_timestamp),
        generated,
        _parsed(int, annotations[DELETION_COST][:_LONGEST_VALUE]) if DELETION_COST in annotations else None,
        tuple(_resource_claims(meta.namespace, spec, status)) if spec.resource_claims else (),
    )


def _resource_claims(namespace: str, spec: wire.PodSpec, status: wire.PodStatus) -> Iterator[PodClaim]:
    generated = {one.name: one.resource_claim_name for one in status.resource_claim_statuses or ()}
    for one in spec.resource_claims or ():
        # A status without a claim's name says that the pod needs none.
        if generated.get(one.name) != "":
            names = (one.resource_claim_name or generated.get(one.name, ""), one.resource_claim_template_name)
            yield PodClaim(*(name and f"{namespace}/{name}" for name in names))


def _volumes(
    meta: wire.Meta, spec: wire.PodSpec, annotations: Mapping[str, str]
) -> tuple[tuple[str, ...], tuple[str, ...], str]:
    claims: dict[str, bool] = {}
    local = ""
    for volume in spec.volumes or ():
        if volume.persistent_volume_claim:
            claims[f"{meta.namespace}/{volume.persistent_volume_claim.claim_name}"] = False
        elif volume.ephemeral:
            claims[f"{meta.namespace}/{meta.name}-{volume.name}"] = True
        elif volume.host_path or (volume.empty_dir and volume.empty_dir.medium != "Memory"):
            expendable = map(str.strip, annotations.get(LOCAL_VOLUMES, "").split(","))
            if volume.name not in expendable:
                local = f"{local},{volume.name}" if local else volume.name
    return tuple(claims), tuple(filter(claims.get, claims)) if claims else (), local


def _trait_values(annotations: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    if annotations.keys().isdisjoint(_TRAIT_KEYS):
        return ()
    return tuple((key, annotations[key].strip()[:_LONGEST_VALUE]) for key in _TRAIT_KEYS if key in annotations)


@shared
def _traits(
    values: tuple[tuple[str, str], ...],
    daemon: bool,
    mirror: bool,
    scheduler: str,
    local_volume: str,
    grace_seconds: int,
) -> Traits:
    given = dict(values)
    limit = _parsed(EvictionLimit.parse, given.get(MAX_EVICTIONS))
    is_bad_limit = MAX_EVICTIONS in given and not limit
    return Traits(
        daemon=daemon or given.get(DAEMON) == "true",
        mirror=mirror,
        scheduler=scheduler,
        safe_to_evict=given.get(SAFE_TO_EVICT, "").lower(),
        local_volume=local_volume,
        evict_daemon={"true": True, "false": False}.get(given.get(EVICT_DAEMON, "").lower()),
        grace_seconds=grace_seconds,
        scale_up_delay=_parsed(parse_duration, given.get(SCALE_UP_DELAY)) or 0.0,
        max_evictions=limit,
        provisioning_request=next((given[key] for key in CONSUMES if key in given), ""),
        bad_annotation=f"has a {MAX_EVICTIONS} that is no count or percentage" if is_bad_limit else "",
    )


def _parsed(parse: Callable[[str], T], text: str | None) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError:
        return None
