"""Makes every request of a botocore session pay the limiter, those for credentials included."""

from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.credentials import ContainerProvider, InstanceMetadataProvider
from botocore.httpsession import URLLib3Session
from botocore.session import Session
from botocore.utils import get_environ_proxies

from autoscaler.client.limiter import SLOTS, Destination, Limiter, Priority

WRITES = ("SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup")
_TIMEOUT = 5, 30
"""Seconds to connect, and of silence."""

# botocore passes nothing of a caller's to its hooks, and a credential call inherits the urgency of whoever needs it.
urgency = ContextVar("urgency", default=Priority.REFRESH)


def send_through(limiter: Limiter, session: Session) -> None:
    wire: Any = _Wire(limiter, session.get_config_variable("ca_bundle"), _TIMEOUT)
    session.register("before-send", wire.send)
    # Pod Identity and a node's role fetch their credentials without a client, so that hook misses them. They are
    # rewired in place, because a profile's `credential_source` reaches the same two objects by another way.
    source = session.get_component("credential_provider").get_provider
    source(ContainerProvider.METHOD)._fetcher._session = wire
    node_wire = _Wire(limiter, None, session.get_config_variable("metadata_service_timeout"))
    source(InstanceMetadataProvider.METHOD)._role_fetcher._session = node_wire


class _Wire:
    """Sends in botocore's place."""

    def __init__(self, limiter: Limiter, ca_bundle: str | None, timeout: float | tuple[float, float]) -> None:
        self._limiter, self._ca_bundle, self._timeout = limiter, ca_bundle, timeout
        self._pools: dict[str, URLLib3Session] = {}

    def send(self, request: AWSPreparedRequest, event_name: str = "", **_: object) -> AWSResponse:
        host = urlsplit(request.url).netloc
        if host not in self._pools:
            self._pools[host] = URLLib3Session(
                verify=self._ca_bundle or True,  # type: ignore[arg-type]
                proxies=get_environ_proxies(request.url),
                timeout=self._timeout,  # type: ignore[arg-type]
                max_pool_connections=sum(SLOTS.values()),
            )
        write = event_name.endswith(WRITES)
        with self._limiter.request(Destination(host), request.method, urgency.get(), write=write) as ticket:
            response: AWSResponse = self._pools[host].send(request)
            ticket.answered(response.status_code)
            return response
