"""Sends the requests of a botocore session's clients: through the limiter and the proxy, with the system's trust store.

That includes calls to STS. Credentials from the Pod Identity agent or from instance metadata are fetched without a
client, and botocore has no hook for that. Those requests stay on the node, and the limiter does not count them.
"""

import os
import ssl
from contextvars import ContextVar
from urllib.parse import urlsplit
from urllib.request import getproxies

from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.httpsession import URLLib3Session
from botocore.session import Session

from autoscaler.client.limiter import SLOTS, Destination, Limiter, Priority
from autoscaler.client.proxies import proxy_from_environment
from autoscaler.provider import BadConfig

WRITES = ("SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup")
_TIMEOUT = 5, 30
"""The connect timeout and the read timeout, in seconds."""

# botocore passes no caller's data to its hooks. With this variable, a call to STS also gets the caller's priority.
request_priority = ContextVar("urgency", default=Priority.REFRESH)


def send_through(limiter: Limiter, session: Session) -> None:
    named = session.get_config_variable("ca_bundle")
    if named and not os.path.isfile(named):
        raise BadConfig(f"aws: the CA bundle {named!r}, from AWS_CA_BUNDLE or the profile, is not a file")
    # Left alone, botocore trusts only the certificates that ship with it, and not a bundle mounted into the pod.
    ca_bundle = named or ssl.get_default_verify_paths().cafile
    pools: dict[str, URLLib3Session] = {}

    def send(request: AWSPreparedRequest, event_name: str, **_: object) -> AWSResponse:
        """Handles botocore's `before-send` event by sending the request itself."""
        host = urlsplit(request.url).netloc
        if host not in pools:
            pools[host] = URLLib3Session(
                verify=ca_bundle or True,  # type: ignore[arg-type]
                proxies=_proxies(request.url),
                timeout=_TIMEOUT,  # type: ignore[arg-type]
                max_pool_connections=sum(SLOTS.values()),
            )
        write = event_name.endswith(WRITES)
        with limiter.request(Destination(host), request.method, request_priority.get(), write=write) as ticket:
            response: AWSResponse = pools[host].send(request)
            ticket.answered(response.status_code)
            return response

    session.register("before-send", send)  # type: ignore[arg-type]


def _proxies(url: str) -> dict[str, str]:
    """The proxy for a URL. NO_PROXY follows Go's rules, as for the API server: botocore's miss CIDRs and wildcards."""
    try:
        proxy = proxy_from_environment(url)
    except ValueError:
        # The URL needs a proxy of a kind that the Kubernetes client cannot use, such as https://. botocore can.
        return getproxies()
    return {urlsplit(url).scheme: proxy} if proxy else {}
