"""A TCP proxy on loopback that emulates a link: its bandwidth, delay and outages. It needs no root."""

import asyncio
import contextlib
import socket
import threading
import time
from typing import Self

_HOST = "127.0.0.1"
_SEGMENT = 1400
_UP, _DOWN = 0, 1


class LinkProxy:
    """Forwards to `target_port` on loopback. The attributes can be changed while it runs."""

    def __init__(self, target_port: int, kbits: float | None = None, delay_ms: float = 0) -> None:
        self.kbits = kbits
        """Kilobits a second in each direction, shared by all connections. None is unlimited."""
        self.delay_ms = delay_ms
        """One way, so a round trip takes twice this."""
        self.black_hole = False
        """Nothing passes and nothing is closed. As with TCP, what was sent arrives when the link returns."""
        self.refuse = False
        """New connections are closed at once."""
        self._target_port = target_port
        self._bytes = [0, 0]
        self._free_at = [0.0, 0.0]
        self._links: set[asyncio.Task[None]] = set()
        self._listener = socket.create_server((_HOST, 0), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"mqtt://{_HOST}:{self.port}"
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=lambda: self._loop.run_until_complete(self._serve()), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        self._loop.close()

    @property
    def bytes_up(self) -> int:
        """TCP payload taken from clients so far."""
        return self._bytes[_UP]

    @property
    def bytes_down(self) -> int:
        return self._bytes[_DOWN]

    def cut(self) -> None:
        """Drop every open connection, with whatever is under way on it."""
        asyncio.run_coroutine_threadsafe(self._cut(), self._loop).result()

    async def _cut(self) -> None:
        for link in self._links:
            link.cancel()
        await asyncio.gather(*self._links, return_exceptions=True)

    async def _serve(self) -> None:
        async with await asyncio.start_server(self._accept, sock=self._listener, backlog=1024):
            await self._closing.wait()
            self.refuse = True
            await self._cut()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.refuse:
            writer.transport.abort()
            return
        link = asyncio.create_task(self._link(reader, writer))
        self._links.add(link)
        link.add_done_callback(self._links.discard)
        link.add_done_callback(lambda _: writer.transport.abort())

    async def _link(self, client_reader: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, ExceptionGroup):
            # asyncio sets this by itself only on sockets that it made.
            client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server_reader, server = await asyncio.open_connection(_HOST, self._target_port)
            with contextlib.closing(server):
                async with asyncio.TaskGroup() as group:
                    for direction, reader, writer in ((_UP, client_reader, server), (_DOWN, server_reader, client)):
                        under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(1024)
                        group.create_task(self._transmit(direction, reader, under_way))
                        group.create_task(self._arrive(under_way, writer))

    async def _pass(self) -> None:
        while self.black_hole:
            await asyncio.sleep(0.01)

    async def _transmit(
        self, direction: int, reader: asyncio.StreamReader, under_way: asyncio.Queue[tuple[float, bytes]]
    ) -> None:
        while True:
            try:
                data = await reader.read(_SEGMENT if self.kbits else 1 << 16)
            except OSError:
                data = b""
            await self._pass()
            self._bytes[direction] += len(data)
            now = sent = time.monotonic()
            if self.kbits:
                sent = max(now, self._free_at[direction]) + len(data) * 8 / (self.kbits * 1000)
                self._free_at[direction] = sent
            await under_way.put((sent + self.delay_ms / 1000, data))
            if not data:
                return
            # Reading a little ahead keeps the link full despite coarse timers.
            if sent - now > 0.01:
                await asyncio.sleep(sent - now - 0.01)

    async def _arrive(self, under_way: asyncio.Queue[tuple[float, bytes]], writer: asyncio.StreamWriter) -> None:
        while True:
            due, data = await under_way.get()
            if (wait := due - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            await self._pass()
            if not data:
                raise ConnectionResetError
            writer.write(data)
            await writer.drain()
