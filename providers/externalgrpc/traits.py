"""What a server says of a group beyond its size: template, price and options. All three calls are optional."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field

from autoscaler.client.limiter import Priority
from autoscaler.model.groups import GroupOptions, Pause
from autoscaler.model.nodes import NodeTemplate
from autoscaler.provider import Refused
from autoscaler.state.doubts import NoVerdict
from providers.externalgrpc import externalgrpc_pb2 as wire
from providers.externalgrpc.client import Client, Unimplemented
from providers.externalgrpc.messages import node_of, options_of, price_request, template_of

LIFETIME = 300.0
LIFETIME_OF_FAULT = 30.0


@dataclass
class Traits:
    template: NodeTemplate | None = None
    price: float | None = None
    options: GroupOptions = field(default_factory=GroupOptions)
    pause: Pause = Pause.NONE
    removal_hold: str = ""
    faults: list[str] = field(default_factory=list)
    read_at: float = field(default_factory=time.monotonic)

    @property
    def expired(self) -> bool:
        return time.monotonic() - self.read_at > (LIFETIME_OF_FAULT if self.faults else LIFETIME)


def read_traits(client: Client, group: str, defaults: wire.Options, before: Traits | None) -> Traits:
    """What gets no answer stays as it was `before`, and never holds up the rest."""
    traits = Traits()
    try:
        with suppress(Unimplemented):
            _read_template(client, group, traits)
    except (Refused, NoVerdict, ValueError) as error:
        traits.faults.append(f"its {'price' if traits.template else 'template'} cannot be read: {error}")
        if before and not isinstance(error, ValueError):
            traits.template, traits.price = traits.template or before.template, before.price
    try:
        _read_options(client, wire.OptionsRequest(id=group, defaults=defaults), traits)
    except Refused as error:
        # A refusal is how many servers, upstream's example among them, say that a group has no options. From a group
        # that had some it is a failure, and falling back to the flags could remove its nodes early.
        if before and before.options != GroupOptions() and not isinstance(error, Unimplemented):
            traits.faults.append(f"its options cannot be read: {error}")
            traits.options, traits.pause = before.options, before.pause
    except (NoVerdict, ValueError) as error:
        traits.faults.append(f"its options cannot be read: {error}")
        if before and isinstance(error, NoVerdict):
            traits.options, traits.pause, traits.removal_hold = before.options, before.pause, before.removal_hold
        else:
            traits.removal_hold = "the group's options cannot be read"
    return traits


def _read_template(client: Client, group: str, traits: Traits) -> None:
    request = wire.GroupRequest(id=group)
    node = node_of(client.call("NodeGroupTemplateNodeInfo", request, wire.TemplateResponse, Priority.REFRESH))
    traits.template = template_of(node)
    if traits.template:
        asked = price_request(node, int(time.time()))
        price = client.call("PricingNodePrice", asked, wire.PriceResponse, Priority.REFRESH).price
        if not 0 <= price < math.inf:
            raise ValueError(f"{price} is no price")
        # On the wire, zero is the same as an empty reply. As a price it would win every comparison.
        traits.price = price or None


def _read_options(client: Client, request: wire.OptionsRequest, traits: Traits) -> None:
    reply = client.call("NodeGroupGetOptions", request, wire.OptionsResponse, Priority.REFRESH)
    if reply.options.zero_or_max_node_scaling:
        traits.pause = Pause.ALL
        traits.faults.append("it is left alone: it scales only to zero or its maximum, which is not supported")
    if reply.HasField("options"):
        traits.options = options_of(reply.options)
