"""Cuts a byte stream into whole MQTT packets of bounded size. paho alone would buffer 256 MB for anyone who asked."""

from cascade_core.errors import PayloadError

_PUBLISH = 3


def _encode_length(length: int) -> bytes:
    digits = bytearray()
    while length > 127:
        digits.append(length & 127 | 128)
        length >>= 7
    return bytes([*digits, length])


class Framer:
    """Passes packets through, with any payload over `limit` bytes cut to `limit` + 1.

    The stump is still acknowledged and handled, so its reader can say that it was too large.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._skip = 0

    def feed(self, data: bytes) -> bytes:
        """Take the next bytes of the stream, and return the packets that are now complete."""
        buffer = self._buffer
        buffer += data
        whole = []
        while True:
            if self._skip:
                dropped = min(self._skip, len(buffer))
                del buffer[:dropped]
                self._skip -= dropped
            header = self._header()
            if header is None:
                break
            start, length = header
            kept = length
            if length > self._limit:
                if buffer[0] >> 4 != _PUBLISH:
                    raise PayloadError("an oversized control packet")
                topic = int.from_bytes(buffer[start : start + 2])
                packet_id = 2 if buffer[0] & 6 else 0
                kept = min(length, 2 + topic + packet_id + self._limit + 1)
            if len(buffer) < start + kept:
                break
            head = buffer[:start] if kept == length else buffer[:1] + _encode_length(kept)
            whole += [head, buffer[start : start + kept]]
            del buffer[: start + kept]
            self._skip = length - kept
        return b"".join(whole)

    def _header(self) -> tuple[int, int] | None:
        """Where the first packet's body starts and how long it is, once enough has arrived to tell."""
        length = 0
        for position, digit in enumerate(self._buffer[1:5]):
            length |= (digit & 127) << 7 * position
            if digit < 128:
                return position + 2, length
        if len(self._buffer) >= 5:
            raise PayloadError("a packet length of more than four bytes")
        return None
