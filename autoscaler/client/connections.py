"""Open connections to one API server.

urllib3's own pool connects, resends and redirects inside one call. Here connecting is a step of its own, so that it
comes before the token, and so that a failure is known to lie before or after the request left.
"""

import base64
import contextlib
import os
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from urllib3.connection import HTTPConnection, HTTPSConnection

from autoscaler.client.access import Route

MOST_IDLE = 16
LONGEST_IDLE = 50.0
"""Load balancers commonly drop a connection after a quiet minute, some without a word."""
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_SOCKET_OPTIONS: list[tuple[int, int, int | bytes]] = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, name), n) for name, n in _KEEPALIVE.items() if hasattr(socket, name)),
]


class Connections:
    """Raises `ssl.SSLError` or ValueError if a certificate or key of the route cannot be read."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self._server = urlsplit(route.server)
        self.prefix = self._server.path.rstrip("/")
        self._tls = tls_context(route) if self._server.scheme == "https" else None
        self._lock = threading.Lock()
        self._idle: list[tuple[float, HTTPConnection]] = []

    def take(self, timeout: float) -> HTTPConnection:
        with self._lock:
            while self._idle:
                since, connection = self._idle.pop()
                if time.monotonic() - since < LONGEST_IDLE and not is_dropped(connection):
                    return connection
                connection.close()
        connection = self._new(timeout)
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection

    def give_back(self, connection: HTTPConnection) -> None:
        with self._lock:
            self._idle.append((time.monotonic(), connection))
            if len(self._idle) > MOST_IDLE:
                self._idle.pop(0)[1].close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[1].close()

    def _new(self, timeout: float) -> HTTPConnection:
        first_hop = urlsplit(self.route.proxy) if self.route.proxy else self._server
        host, port = first_hop.hostname or "", first_hop.port or (443 if first_hop.scheme == "https" else 80)
        connection = (
            HTTPSConnection(
                host,
                port,
                timeout=timeout,
                socket_options=_SOCKET_OPTIONS,
                ssl_context=self._tls,
                server_hostname=self.route.server_name or None,
            )
            if self._tls
            else HTTPConnection(host, port, timeout=timeout, socket_options=_SOCKET_OPTIONS)
        )
        if self.route.proxy:
            login = base64.b64encode(unquote(first_hop.netloc.rpartition("@")[0]).encode()).decode()
            headers = {"Proxy-Authorization": f"Basic {login}"} if login else {}
            connection.set_tunnel(self.route.host, headers=headers)
        return connection


def is_dropped(connection: HTTPConnection) -> bool:
    """Whether the peer has hung up. Being readable does not prove it: TLS 1.3 sends tickets after the handshake."""
    if connection.is_connected:
        return False
    if connection.sock is None:
        return True
    connection.sock.setblocking(False)
    try:
        connection.sock.recv(1)
    except OSError as error:
        return not isinstance(error, ssl.SSLWantReadError | BlockingIOError)
    return True


def tls_context(route: Route) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in Go, any certificate of the bundle is trusted, be it a root or not.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if route.insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif route.authority:
        context.load_verify_locations(cadata=route.authority.decode("ascii", "ignore"))
    else:
        context.load_default_certs()
    if route.certificate:
        with _as_file(route.certificate) as certificate, _as_file(route.key) as key:
            context.load_cert_chain(certificate, key, password="")
    return context


@contextlib.contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` reads keys only from files. A pipe keeps them off the disk, which may well be read-only."""
    reading, writing = os.pipe()
    try:
        os.set_blocking(writing, False)
        os.write(writing, content)
        os.close(writing)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
