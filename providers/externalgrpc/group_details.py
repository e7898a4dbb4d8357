"""Reads a group's template, price and options. A server need not implement any of the three calls."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field

from autoscaler.client.limiter import Priority
from autoscaler.model.groups import GroupOptions, Pause
from autoscaler.model.lifecycle import Lifecycle, read_lifecycle
from autoscaler.model.nodes import NodeTemplate
from autoscaler.provider import Refused
from autoscaler.state.doubts import NoVerdict
from providers.externalgrpc import externalgrpc_pb2 as wire
from providers.externalgrpc.client import GrpcClient, Unimplemented
from providers.externalgrpc.messages import node_of, options_of, price_request, template_of

TTL = 300.0
TTL_AFTER_ERROR = 30.0


@dataclass
class GroupDetails:
    template: NodeTemplate | None = None
    price: float | None = None
    options: GroupOptions = field(default_factory=GroupOptions)
    lifecycle: Lifecycle = field(default_factory=Lifecycle)
    pause: Pause = Pause.NONE
    removal_hold: str = ""
    problems: list[str] = field(default_factory=list)
    read_at: float = field(default_factory=time.monotonic)

    @property
    def expired(self) -> bool:
        return time.monotonic() - self.read_at > (TTL_AFTER_ERROR if self.problems else TTL)


def read_details(client: GrpcClient, group: str, defaults: wire.Options, before: GroupDetails | None) -> GroupDetails:
    """Reads a group's details. A call that fails keeps its value from `before`, and does not stop the other calls."""
    details = GroupDetails()
    try:
        with suppress(Unimplemented):
            _read_template(client, group, details)
    except (Refused, NoVerdict, ValueError) as error:
        details.problems.append(f"its {'price' if details.template else 'template'} cannot be read: {error}")
        if before and not isinstance(error, ValueError):
            if not details.template:
                details.template, details.lifecycle = before.template, before.lifecycle
            details.price = before.price
    try:
        _read_options(client, wire.OptionsRequest(id=group, defaults=defaults), details)
    except Refused as error:
        # Many servers, the Cluster Autoscaler's example among them, answer with an error if a group has no options. For
        # a group that had options the error is a failure, and falling back to the flags could remove nodes early.
        if before and before.options != GroupOptions() and not isinstance(error, Unimplemented):
            details.problems.append(f"its options cannot be read: {error}")
            details.options, details.pause = before.options, before.pause
    except (NoVerdict, ValueError) as error:
        details.problems.append(f"its options cannot be read: {error}")
        if before and isinstance(error, NoVerdict):
            details.options, details.pause, details.removal_hold = before.options, before.pause, before.removal_hold
        else:
            details.removal_hold = "the group's options cannot be read"
    return details


def _read_template(client: GrpcClient, group: str, details: GroupDetails) -> None:
    request = wire.GroupRequest(id=group)
    node = node_of(client.call("NodeGroupTemplateNodeInfo", request, wire.TemplateResponse, Priority.REFRESH))
    details.lifecycle, bad_values = read_lifecycle(node.metadata.annotations)
    details.problems += (f"annotation {key} of its template: {mistake}" for key, mistake in bad_values.items())
    details.template = template_of(node)
    if details.template:
        asked = price_request(node, int(time.time()))
        price = client.call("PricingNodePrice", asked, wire.PriceResponse, Priority.REFRESH).price
        if not 0 <= price < math.inf:
            raise ValueError(f"{price} is no price")
        # Protobuf cannot tell 0 from an empty reply, and a price of 0 would win every comparison.
        details.price = price or None


def _read_options(client: GrpcClient, request: wire.OptionsRequest, details: GroupDetails) -> None:
    reply = client.call("NodeGroupGetOptions", request, wire.OptionsResponse, Priority.REFRESH)
    if reply.options.zero_or_max_node_scaling:
        details.pause = Pause.ALL
        details.problems.append("it is left alone: it scales only to zero or its maximum, which is not supported")
    if reply.HasField("options"):
        details.options = options_of(reply.options)
