"""Converts protobuf messages to and from the model.

Version 1.35 of the protocol replaced some fields. Requests carry both forms, and in replies the new form wins.
"""

from collections.abc import Mapping
from typing import Literal

from google.protobuf.message import DecodeError

from autoscaler.model.groups import Failure, GroupOptions, Instance, InstanceState
from autoscaler.model.nodes import HOSTNAME, TAINT_EFFECTS, NodeTemplate, Taint
from autoscaler.model.units import parse_resources
from autoscaler.settings import Settings
from providers.externalgrpc import externalgrpc_pb2 as wire

_NANOS = 10**9
_HOUR = 3600
_Time = Literal["scale_down_unneeded_time", "scale_down_unready_time", "max_node_provision_time"]
_TIMES: tuple[_Time, ...] = ("scale_down_unneeded_time", "scale_down_unready_time", "max_node_provision_time")


def instance_of(message: wire.Instance) -> Instance:
    status, state, failure = message.status, InstanceState.RUNNING, None
    if status.state == wire.InstanceStatus.DELETING:
        state = InstanceState.DELETING
    elif status.state == wire.InstanceStatus.CREATING:
        # Only an error during creation is a failed launch. One on a running machine must not skip its drain.
        failure = Failure(status.error.code, status.error.message) if status.error.code else None
        state = InstanceState.FAILED if failure else InstanceState.CREATING
    return Instance(message.id, state, provider_id=message.id, failure=failure)


def node_of(reply: wire.TemplateResponse) -> wire.Node:
    """Decodes the Node in a template reply. Raises ValueError."""
    try:
        return wire.Node.FromString(reply.node or reply.old_node)
    except DecodeError as error:
        raise ValueError("it is not a Node in Kubernetes' protobuf encoding") from error


def template_of(node: wire.Node) -> NodeTemplate | None:
    """The Node as a template, or None if it has no resources. Raises ValueError."""
    capacity, allocatable = _resources(node.status.capacity), _resources(node.status.allocatable)
    if not capacity and not allocatable:
        return None
    taints = tuple(sorted(Taint(taint.key, taint.value, taint.effect) for taint in node.spec.taints))
    if unknown := [taint for taint in taints if taint.effect not in TAINT_EFFECTS]:
        raise ValueError(f"the taint {unknown[0]} has no known effect")
    # Servers make up a new name for each reply, which would look like an edit of the group.
    labels = {key: value for key, value in node.metadata.labels.items() if key != HOSTNAME}
    return NodeTemplate(capacity or allocatable, allocatable or capacity, labels, taints)


def price_request(node: wire.Node, now: int) -> wire.PriceRequest:
    """A request for the node's price over the coming hour."""
    start, end = wire.Seconds(seconds=now), wire.Seconds(seconds=now + _HOUR)
    reference = wire.NodeReference(
        provider_id=node.spec.provider_id,
        name=node.metadata.name,
        labels=node.metadata.labels,
        annotations=node.metadata.annotations,
    )
    return wire.PriceRequest(node=reference, start=start, end=end, old_start=start, old_end=end)


def default_options(settings: Settings) -> wire.Options:
    options = wire.Options(
        scale_down_utilization_threshold=settings.scale_down_utilization_threshold,
        scale_down_gpu_utilization_threshold=settings.scale_down_gpu_utilization_threshold,
        ignore_daemonsets_utilization=settings.ignore_daemonsets_utilization,
    )
    for name in _TIMES:
        nanoseconds = round(getattr(settings, name) * _NANOS)
        getattr(options, f"old_{name}").nanoseconds = nanoseconds
        getattr(options, name).seconds, getattr(options, name).nanos = divmod(nanoseconds, _NANOS)
    return options


def options_of(options: wire.Options) -> GroupOptions:
    """A group's options. A missing time keeps the flag's value, as 0 would remove nodes at once. Raises ValueError."""
    shares = options.scale_down_utilization_threshold, options.scale_down_gpu_utilization_threshold
    unneeded, unready, provision = times = [_time(options, name) for name in _TIMES]
    if not all(0 <= share <= 1 for share in shares) or any(seconds and seconds < 0 for seconds in times):
        raise ValueError("a threshold is not from 0 to 1, or a time is negative")
    return GroupOptions(
        scale_down_utilization_threshold=shares[0],
        scale_down_gpu_utilization_threshold=shares[1],
        scale_down_unneeded_time=unneeded,
        scale_down_unready_time=unready,
        max_node_provision_time=provision or None,
        ignore_daemonsets_utilization=_ignores_daemonsets(options),
    )


def _ignores_daemonsets(options: wire.Options) -> bool | None:
    """None for a server too old to have this field, where it looks false. Servers that send the new times have it."""
    has_field = options.ignore_daemonsets_utilization or any(map(options.HasField, _TIMES))
    return options.ignore_daemonsets_utilization if has_field else None


def _time(options: wire.Options, name: _Time) -> float | None:
    fields = {field.name: value for field, value in options.ListFields()}
    if name in fields:
        return float(fields[name].seconds + fields[name].nanos / _NANOS)
    return fields[f"old_{name}"].nanoseconds / _NANOS if f"old_{name}" in fields else None


def _resources(quantities: Mapping[str, wire.Node.Quantity]) -> dict[str, int]:
    return parse_resources({name: quantity.text for name, quantity in quantities.items()})
