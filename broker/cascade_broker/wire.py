"""The socket under paho. It does TLS itself, so that it can count what really crosses the link."""

import contextlib
import io
import math
import socket
import ssl
import struct
import time
from collections import deque
from dataclasses import dataclass

from cascade_broker.framing import Framer
from cascade_broker.settings import Address

_CONNECT_TIMEOUT = 5.0
_READ_BYTES = 1 << 16
_GATHER_BYTES = 1024
_UNSENT_KERNEL_BYTES = 16 << 10


@dataclass
class Traffic:
    """Bytes of TCP payload, over all sessions."""

    sent: int = 0
    received: int = 0


class Wire:
    """One TCP connection. Opening it blocks, and nothing else does. Not thread-safe."""

    def __init__(self, address: Address, context: ssl.SSLContext | None, traffic: Traffic, limit: int) -> None:
        self.backlog = 0
        """Bytes that the kernel has not taken yet."""
        self.sent_at = self.heard_at = time.monotonic()
        self.more_to_read = False
        self.for_paho = io.BytesIO()
        """What `recv` reads."""
        self.traffic = traffic
        self._framer = Framer(limit)
        self._queue: deque[tuple[bytes, float]] = deque()
        self._partial = memoryview(b"")
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls: ssl.SSLObject | None = None
        self._socket = socket.create_connection((address.host, address.port), _CONNECT_TIMEOUT)
        try:
            # Nagle's algorithm and delayed acknowledgements together add 40 ms to a round trip.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # What the kernel holds can be neither counted nor taken back, so it gets little.
            with contextlib.suppress(AttributeError, OSError):
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_KERNEL_BYTES)
            if address.tls and context:
                self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=address.host)
                self._shake_hands(self._tls)
        except BaseException:
            self._socket.close()
            raise
        self._socket.setblocking(False)

    def _shake_hands(self, tls: ssl.SSLObject) -> None:
        while True:
            try:
                tls.do_handshake()
                return
            except ssl.SSLWantReadError:
                pass
            finally:
                flight = self._outgoing.read()
                self.traffic.sent += len(flight)
                self._socket.sendall(flight)
            self._incoming.write(self._receive())

    def _receive(self) -> bytes:
        data = self._socket.recv(_READ_BYTES)
        if not data:
            raise ConnectionResetError("the broker closed the connection")
        self.traffic.received += len(data)
        self.heard_at, self.more_to_read = time.monotonic(), len(data) == _READ_BYTES
        return data

    def fill(self) -> list[tuple[int, bytes]]:
        """Read from the socket, and return the first byte and body of each packet that is now whole."""
        try:
            data = self._receive()
        except BlockingIOError:
            return []
        if self._tls:
            self._incoming.write(data)
            records = []
            with contextlib.suppress(ssl.SSLWantReadError):
                while record := self._tls.read(_READ_BYTES):
                    records.append(record)
            data = b"".join(records)
        return self._framer.feed(data)

    def queue(self, packet: bytes, expires: float = math.inf) -> None:
        """Add to the backlog. A packet that is still there at the monotonic time `expires` is dropped."""
        self._queue.append((packet, expires))
        self.backlog += len(packet)

    def flush(self) -> None:
        """Give the kernel as much of the backlog as it takes."""
        while self._partial or self._queue:
            if not self._partial:
                self._partial = memoryview(self._gather())
            try:
                count = self._socket.send(self._partial)
            except BlockingIOError:
                return
            self._partial = self._partial[count:]
            self.backlog -= count
            self.traffic.sent += count

    def _gather(self) -> bytes:
        """Take what is next in the queue and still in time. Small packets share one system call."""
        now, packets, size = time.monotonic(), [], 0
        while self._queue and size < _GATHER_BYTES:
            packet, expires = self._queue.popleft()
            self.backlog -= len(packet)
            if now <= expires:
                self.sent_at = now
                packets.append(packet)
                size += len(packet)
        data = b"".join(packets)
        if self._tls and data:
            self._tls.write(data)
            data = self._outgoing.read()
        self.backlog += len(data)
        return data

    def abort(self) -> None:
        """Close with a reset, so that the kernel drops stale requests and does not send them when the link returns."""
        with contextlib.suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._socket.close()

    # The rest is what paho needs of a socket.

    def recv(self, size: int) -> bytes:
        if data := self.for_paho.read(size):
            return data
        raise BlockingIOError

    def send(self, packet: bytes) -> int:
        self.queue(packet)
        return len(packet)

    def fileno(self) -> int:
        return self._socket.fileno()

    def setblocking(self, flag: bool) -> None:
        """The socket never blocks."""

    def close(self) -> None:
        """paho closes once it has queued its DISCONNECT, which still has to go out. `abort` ends the socket."""
