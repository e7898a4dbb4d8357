"""The service's HTTP server. The socket is bound at once, and uvicorn runs on its own thread."""

import asyncio
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future

import uvicorn

from api.http.connections import ACCEPTED_AT_ONCE, LimitedConnection, Listener
from api.http.latest_report import LatestReport
from autoscaler.client.limiter import Limiter
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings

CLOSE_WITHIN = 0.8


class HttpServer:
    def __init__(self, settings: Settings, limiter: Limiter, dropped: Callable[[], int]) -> None:
        """Raises OSError when --address cannot be bound."""
        self._latest = LatestReport(settings, limiter, dropped)
        host, port = settings.listen_address
        both = not host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, dualstack_ipv6=both)
        self._socket = Listener(fileno=bound.detach())
        # Connections inherit this option. Without it, a body waits 40 ms for the acknowledgement of its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._socket.getsockname()[1]
        self._stop: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, name="http", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def publish(self, report: Report) -> None:
        self._latest.publish(report)

    def close(self) -> None:
        if not self._stop.done():
            self._stop.set_result(None)
        if self._thread.is_alive():
            self._thread.join(CLOSE_WITHIN)
        else:
            self._socket.close()

    def _run(self) -> None:
        # If this fails the socket closes, so that probes fail rather than hang.
        with self._socket:
            asyncio.run(self._serve())

    async def _serve(self) -> None:
        # FastAPI is the service's slowest import. On this thread it overlaps with the first lists.
        from api.http.app import create_app

        config = uvicorn.Config(
            create_app(self._latest),
            http=LimitedConnection,
            backlog=ACCEPTED_AT_ONCE,
            ws="none",
            lifespan="off",
            log_config=None,
            # uvicorn's warnings are about what a client sent, so any client could fill the log with them.
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
        )
        config.load()
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        # Server.serve() would wake ten times a second to see whether to stop, and double the idle service's CPU.
        await server.startup([self._socket])
        await asyncio.wrap_future(self._stop)
        await server.shutdown()
