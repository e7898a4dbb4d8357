"""The `kubernetes` package's connection pool, without retries and redirects, and with a hook before each request.

The hook, `pause`, waits for a limiter token once the connection is open. So no handshake lies between a token and its
request, and a failure before the hook has returned is known to have sent nothing.
"""

import http.client
import socket
import ssl
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from autoscaler.client.access import Route, key_folder
from autoscaler.client.errors import BadCredentials
from autoscaler.client.proxies import proxy_from_environment

CONNECT_TIMEOUT = 5.0
POOL_SIZE = 128
"""More than the limiter's slots and the watches together, so that no connection is opened only to be thrown away."""
WIRE_ERRORS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError)

_pause: ContextVar[Callable[[socket.socket], None]] = ContextVar("pause")


class Transport:
    """Raises `BadCredentials` if the proxy, or a certificate or key of the route, cannot be used."""

    def __init__(self, route: Route) -> None:
        from kubernetes.client import Configuration
        from kubernetes.client.rest import RESTClientObject
        from kubernetes.utils.keepalive import tcp_keepalive_socket_options

        self.route = route
        try:
            proxy = route.proxy or proxy_from_environment(route.server)
        except ValueError as error:
            raise BadCredentials(str(error)) from error
        configuration = Configuration(host=route.server, retries=False, proxy=proxy, no_proxy="")
        configuration.verify_ssl = not route.insecure
        configuration.tls_server_name = route.server_name
        configuration.connection_pool_maxsize = POOL_SIZE
        configuration.socket_options = tcp_keepalive_socket_options(idle=15, interval=5, count=3)
        if login := urllib3.util.parse_url(proxy).auth_decoded_joined:
            configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=login)
        if route.insecure:
            warnings.filterwarnings("once", category=urllib3.exceptions.InsecureRequestWarning)
        self._pools: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
        self._pools.pool_classes_by_scheme = {"http": _PlainPool, "https": _TlsPool}
        if route.server.startswith("https:"):
            try:
                self._pools.connection_pool_kw["ssl_context"] = tls_context(route)
            except (OSError, ValueError) as error:
                raise BadCredentials(f"a certificate or key for {route.host} cannot be read: {error}") from error

    def send(
        self,
        method: str,
        target: str,
        headers: urllib3.HTTPHeaderDict,
        content: bytes | None,
        timeout: float,
        pause: Callable[[socket.socket], None],
    ) -> urllib3.BaseHTTPResponse:
        """Send one request, and return the response unread. Raises one of `WIRE_ERRORS`, or what `pause` raises."""
        reset_token = _pause.set(pause)
        try:
            return self._pools.urlopen(
                method,
                self.route.server.rstrip("/") + target,
                redirect=False,
                body=content,
                headers=headers,
                timeout=urllib3.Timeout(connect=min(timeout, CONNECT_TIMEOUT), read=timeout),
                preload_content=False,
            )
        finally:
            _pause.reset(reset_token)

    def close(self) -> None:
        self._pools.clear()


class _Plain(HTTPConnection):
    def request(self, *args: Any, **options: Any) -> None:
        if self.is_closed:
            self.connect()
        _pause.get()(self.sock)
        super().request(*args, **options)


class _Tls(_Plain, HTTPSConnection):
    pass


class _PlainPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Plain


class _TlsPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _Tls


def tls_context(route: Route) -> ssl.SSLContext:
    """A TLS context that holds the client key in memory. The pool would read it from a file for each connection."""
    context = urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_NONE if route.insecure else ssl.CERT_REQUIRED)
    # As in Go: any certificate of the bundle is trusted, root or not, and need not have every extension.
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    if route.authority:
        context.load_verify_locations(cadata=route.authority.decode("ascii", "ignore"))
    else:
        context.load_default_certs()
    if route.certificate:
        with key_folder() as folder:
            (folder / "pair").write_bytes(route.certificate + b"\n" + route.key)
            context.load_cert_chain(folder / "pair", password="")
    return context
