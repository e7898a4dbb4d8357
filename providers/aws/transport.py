"""Makes every request of a botocore session pay the limiter, those for credentials included."""

from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.credentials import ContainerProvider, InstanceMetadataProvider
from botocore.httpsession import URLLib3Session
from botocore.session import Session
from botocore.utils import (
    ContainerMetadataFetcher,
    InstanceMetadataFetcher,
    get_environ_proxies,
    resolve_imds_endpoint_mode,
)

from autoscaler.client.limiter import SLOTS, Destination, Limiter, Priority

WRITES = ("SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup")
_TIMEOUT = 5, 30
"""Seconds to connect, and of silence."""

# botocore passes nothing of a caller's to its hooks, and a credential call inherits the urgency of whoever needs it.
urgency = ContextVar("urgency", default=Priority.REFRESH)


def send_through(limiter: Limiter, session: Session) -> None:
    wire: Any = _Wire(limiter, session.get_config_variable("ca_bundle"), _TIMEOUT)
    session.register("before-send", wire.send)
    # Pod Identity and a node's role fetch their credentials without a client, so that hook misses them.
    chain = session.get_component("credential_provider")
    chain.remove(ContainerProvider.METHOD)
    fetcher: Any = ContainerMetadataFetcher(wire)
    chain.insert_before(InstanceMetadataProvider.METHOD, ContainerProvider(fetcher=fetcher))
    chain.remove(InstanceMetadataProvider.METHOD)
    chain.insert_after(ContainerProvider.METHOD, InstanceMetadataProvider(_NodeRole(limiter, session)))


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


class _NodeRole(InstanceMetadataFetcher):
    """Unlike the container's fetcher, botocore's own takes no sender as an argument."""

    def __init__(self, limiter: Limiter, session: Session) -> None:
        setting = session.get_config_variable
        config = {name: setting(name) for name in ("ec2_metadata_service_endpoint", "ec2_metadata_v1_disabled")}
        config["ec2_metadata_service_endpoint_mode"] = resolve_imds_endpoint_mode(session)
        super().__init__(num_attempts=setting("metadata_service_num_attempts"), config=config)
        self._session = _Wire(limiter, None, setting("metadata_service_timeout"))
