"""Serves the dashboard from a thread of its own."""

import asyncio
import socket
import threading
from typing import Self

from aiohttp import web

from cascade_core.errors import CascadeError
from cascade_fleet.dashboard.guard import Guard
from cascade_fleet.dashboard.routes import application
from cascade_fleet.live import LiveFleet


class Dashboard:
    """Listens from the start, and answers inside its `with` block. Port 0 picks a free one."""

    def __init__(self, live: LiveFleet, guard: Guard, host: str = "127.0.0.1", port: int = 0) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except (OSError, OverflowError, TypeError) as error:
            raise CascadeError(f"cannot listen on {host} port {port}: {error}; change --host or --port") from None
        self.address, self.port = self._socket.getsockname()[:2]
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.address, self.address)
        self.url = f"http://[{shown}]:{self.port}/" if ":" in shown else f"http://{shown}:{self.port}/"
        self._runner = web.AppRunner(application(live, guard), access_log=None, shutdown_timeout=1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="cascade-dashboard", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket).start()
