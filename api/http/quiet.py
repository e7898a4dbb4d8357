"""uvicorn, asleep between requests. As it comes, it wakes ten times a second to see whether it should stop."""

import asyncio
from concurrent.futures import Future

import uvicorn
from starlette.types import ASGIApp


class QuietServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, stop: Future[None]) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                loop="asyncio",
                http="h11",
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                date_header=False,
            )
        )
        self._stop = stop

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self._stop)
