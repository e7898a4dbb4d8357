"""Limits on the connections to the HTTP port, so that silent or slow clients cannot lock the probes out.

uvicorn has no time limit for a request's headers, and its own limit on connections turns away the newest one, which may
be the kubelet's probe. Here the connection that has waited longest is closed instead.
"""

import asyncio
import socket
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

MOST_CONNECTIONS = 128
REQUEST_TIMEOUT = 10.0
"""Seconds in which a client has to send its request, from connecting or from its previous answer."""
ACCEPTED_AT_ONCE = 16
"""Connections accepted in one turn of the event loop. Each holds a file descriptor for a few turns before it counts."""


class Listener(socket.socket):
    """A listening socket that keeps the kernel's longest queue of connections.

    asyncio uses one number both for that queue and for how many it accepts at once. A short queue would drop a probe
    that arrives in a burst, and a large batch would use up the process's file descriptors.
    """

    def listen(self, backlog: int = 0, /) -> None:
        super().listen(socket.SOMAXCONN)


class LimitedConnection(H11Protocol):
    """uvicorn's HTTP/1.1 connection, with `REQUEST_TIMEOUT` and `MOST_CONNECTIONS` on top."""

    _waiting_since: float
    _timeout: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= MOST_CONNECTIONS:
            self._drop_longest_waiting()
        super().connection_made(transport)
        self._wait_for_request()

    def on_response_complete(self) -> None:
        self._timeout.cancel()
        self._wait_for_request()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timeout.cancel()
        super().connection_lost(exc)

    def _wait_for_request(self) -> None:
        self._waiting_since = self.loop.time()
        self._timeout = self.loop.call_later(REQUEST_TIMEOUT, self._close_unless_answering)

    def _close_unless_answering(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()

    def _drop_longest_waiting(self) -> None:
        connections: set[Any] = self.connections
        longest = min(connections, key=lambda connection: connection._waiting_since)
        # uvicorn would remove it only in the event loop's next turn, and each new connection must drop a different one.
        connections.discard(longest)
        longest.transport.abort()
