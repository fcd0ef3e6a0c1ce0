"""A file as chunks that are named by their content. No I/O.

Chunks end where the content says, not at fixed offsets, so weights that two bundles share give the same chunks even
if they have moved. The list of a file's chunks (its index) is cut up in the same way, and the head lists those.
"""

import hashlib
import struct
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade_core.errors import PayloadError

# An answer may queue behind one chunk, and a capped device must save up for a whole one, so they are small.
MIN_BYTES, MAX_BYTES = 4 << 10, 24 << 10
MAX_FILE_BYTES = 256 << 20
_MASK, _WINDOW, _BLOCK = (1 << 13) - 1, 48, 1 << 18
_HEAD = b"\x01"  # the version
_PLAIN, _PLANES = b"\x00", b"\x01"
_REF = struct.Struct("!12sH")

Data = bytes | memoryview


class Ref(NamedTuple):
    digest: bytes
    size: int  # as it travels


class Parcel(NamedTuple):
    """A file's messages."""

    head: bytes
    listing: dict[bytes, bytes]
    body: dict[bytes, bytes]


def digest(chunk: Data) -> bytes:
    return hashlib.sha256(chunk).digest()[:12]


@cache
def _gears() -> NDArray[np.uint16]:
    return np.frombuffer(hashlib.shake_128(b"cascade chunks").digest(512), "<u2")


def split(data: bytes) -> Iterator[memoryview]:
    """Cut after each run of bytes whose gears sum to the mask, unless the chunk would be too small or too large."""
    view, start = memoryview(data), 0
    for end in (*_breaks(data), len(data)):
        while end - start > MAX_BYTES:
            yield view[start : start + MAX_BYTES]
            start += MAX_BYTES
        if end - start >= MIN_BYTES or start < end == len(data):
            yield view[start:end]
            start = end


def _breaks(data: bytes) -> Iterator[int]:
    array = np.frombuffer(data, np.uint8)
    for offset in range(0, len(data), _BLOCK):  # in blocks, to spare a small device's memory
        sums = _gears()[array[offset : offset + _BLOCK + _WINDOW]].cumsum(dtype=np.uint16)
        hits = np.flatnonzero((sums[_WINDOW:] - sums[:-_WINDOW]) & _MASK == _MASK)
        yield from (hits + (offset + _WINDOW + 1)).tolist()


def pack(chunk: Data) -> bytes:
    """Compress a chunk. In float32 weights only every fourth byte compresses, so those are also tried apart."""
    data, packer = bytes(chunk), zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    planes = [packer.compress(data[plane::4]) + packer.flush(zlib.Z_BLOCK) for plane in range(4)]
    return min(_PLAIN + zlib.compress(data), b"".join([_PLANES, *planes, packer.flush()]), key=len)


def unpack(payload: bytes) -> bytes:
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(payload[1:], MAX_BYTES + 1)
    except zlib.error:
        data = b""
    if not inflater.eof or not 0 < len(data) <= MAX_BYTES or payload[:1] not in (_PLAIN, _PLANES):
        raise PayloadError("a chunk is damaged")
    if payload[:1] == _PLAIN:
        return data
    chunk, start = bytearray(len(data)), 0
    for plane in range(4):
        end = start + len(range(plane, len(data), 4))
        chunk[plane::4], start = data[start:end], end
    return bytes(chunk)


def wrap(data: bytes) -> Parcel:
    body, listing = _list(data)
    index, head = _list(listing)
    return Parcel(_HEAD + head, index, body)


def _list(data: bytes) -> tuple[dict[bytes, bytes], bytes]:
    packed = [(digest(chunk), pack(chunk)) for chunk in split(data)]
    return dict(packed), b"".join(_REF.pack(name, len(payload)) for name, payload in packed)


def read_head(payload: bytes) -> list[Ref]:
    if payload[:1] != _HEAD:
        raise PayloadError("the bundle's head is damaged or from a later release")
    return read_index(payload[1:], limit=256)


def read_index(data: bytes, limit: int = MAX_FILE_BYTES // MIN_BYTES) -> list[Ref]:
    count, spare = divmod(len(data), _REF.size)
    if spare or not 0 < count <= limit:
        raise PayloadError("the list of chunks is damaged")
    # A size only tells the data cap what to expect, and one beyond any chunk's would never be granted.
    return [Ref(name, min(size, MAX_BYTES + 64)) for name, size in _REF.iter_unpack(data)]


def chunks_of(files: Iterable[bytes]) -> dict[bytes, Data]:
    """What the holder of these files need not download."""
    return {digest(chunk): chunk for data in files for chunk in split(data)}
