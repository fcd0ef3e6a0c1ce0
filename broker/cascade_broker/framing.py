"""Cuts a byte stream into whole MQTT packets of bounded size. paho alone would buffer 256 MB for anyone who asked."""

from cascade_core.errors import PayloadError

PUBLISH = 0x30
"""The first byte of a message at QoS 0. Its lowest bit is the retain flag."""


def frame(first: int, body: bytes) -> bytes:
    """The packet with this first byte and body."""
    head, length = [first], len(body)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + body


class Framer:
    """Cuts any payload over `limit` bytes to `limit` + 1. The stump is handled, so its reader can say why it fails."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._skip = 0

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """Take the next bytes of the stream, and return the first byte and body of each packet that is now whole."""
        buffer = self._buffer
        buffer += data
        packets, at, end = [], self._skip, len(buffer)
        while at + 1 < end:
            start, length = at + 1, 0
            for shift in (0, 7, 14, 21):
                digit = buffer[start] if start < end else 0
                start += 1
                length |= (digit & 127) << shift
                if digit < 128:
                    break
            else:
                raise PayloadError("a packet length of more than four bytes")
            kept = length
            if length > self._limit:
                if buffer[at] & 0xF0 != PUBLISH:
                    raise PayloadError("an oversized control packet")
                topic = int.from_bytes(buffer[start : start + 2])
                packet_id = 2 if buffer[at] & 6 else 0
                kept = min(length, 2 + topic + packet_id + self._limit + 1)
            if start + kept > end:
                break
            packets.append((buffer[at], bytes(buffer[start : start + kept])))
            at = start + length
        self._skip = max(0, at - end)
        del buffer[:at]
        return packets
