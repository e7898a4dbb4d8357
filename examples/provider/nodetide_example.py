"""A complete Nodetide provider, for an imaginary cloud that has a small REST API."""

from collections.abc import Set
from typing import Annotated
from urllib.parse import quote, urlsplit

import msgspec
import urllib3

from autoscaler.client.limiter import Destination, Priority
from autoscaler.files import BadFile, load
from autoscaler.model.groups import Instance, NodeGroup
from autoscaler.model.nodes import NodeTemplate
from autoscaler.model.units import parse_resources
from autoscaler.polling import Listing, PollingProvider
from autoscaler.provider import BadConfig, Conflict, ProviderContext, Refused, Unavailable


class Config(msgspec.Struct, forbid_unknown_fields=True):
    url: Annotated[str, msgspec.Meta(pattern="^https?://")]


class Pool(msgspec.Struct):
    name: str
    min: int
    max: int
    size: int
    servers: list[str]
    resources: dict[str, str]
    labels: dict[str, str]

    def as_group(self) -> NodeGroup:
        room = parse_resources(self.resources)
        instances = tuple(Instance(server, provider_id=f"example://{server}") for server in self.servers)
        return NodeGroup(self.name, self.min, self.max, self.size, instances, NodeTemplate(room, room, self.labels))


class ExampleProvider(PollingProvider):
    def __init__(self, context: ProviderContext) -> None:
        super().__init__("example cloud", context.changed)
        if not context.settings.cloud_config:
            raise BadConfig("--cloud-provider=example needs --cloud-config, a file with the cloud's url")
        try:
            self._url = load(context.settings.cloud_config, Config).url.rstrip("/")
        except BadFile as error:
            raise BadConfig(f"--cloud-config {error}") from error
        self._limiter = context.limiter
        # The library's own retries and redirects would go round the limiter.
        self._http = urllib3.PoolManager(retries=False, timeout=30, maxsize=16)

    def list_groups(self) -> Listing:
        pools = msgspec.json.decode(self._send("GET", "/pools", Priority.REFRESH), type=list[Pool])
        return Listing([pool.as_group() for pool in pools])

    def raise_target(self, group: NodeGroup, target: int) -> None:
        self._send("PUT", _path(group, "size"), Priority.SCALE_UP, {"was": group.target, "size": target})

    def lower_target(self, group: NodeGroup, target: int) -> None:
        self._send("PUT", _path(group, "size"), Priority.ACTION, {"was": group.target, "size": target})

    def end_instances(self, group: NodeGroup, instances: Set[str]) -> None:
        self._send("POST", _path(group, "end"), Priority.ACTION, {"was": group.target, "servers": sorted(instances)})

    def _send(self, method: str, path: str, priority: Priority, body: object = None) -> bytes:
        destination = Destination(urlsplit(self._url).netloc.rpartition("@")[2])
        with self._limiter.request(destination, method, priority, write=method != "GET") as ticket:
            reply = self._http.request(method, self._url + path, json=body)
            ticket.answered(reply.status)
        if reply.status < 300:
            return reply.data
        message = f"{method} {path} was answered with {reply.status}"
        if reply.status == 409:
            raise Conflict(message)
        if reply.status >= 500 or reply.status in (408, 429):
            raise Unavailable(message)
        raise Refused(message)


def _path(group: NodeGroup, action: str) -> str:
    return f"/pools/{quote(group.id, safe='')}/{action}"
