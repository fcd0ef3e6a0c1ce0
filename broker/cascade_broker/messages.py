"""Requests and replies. Every byte is paid for on each offload, so they are packed by hand. See docs/mqtt.md."""

import enum
import struct
from dataclasses import dataclass

from cascade_broker.topics import is_name
from cascade_core.errors import PayloadError

VERSION = 1
TOP = 5
"""How many classes an answer holds at most."""
MAX_CLASSES = 1 << 16
MAX_MS = 0xFFFF
"""Durations saturate here."""

# The first byte holds the version in its top three bits. The rest are these flags and, lowest, the tier or the kind.
_HELLO, _BACKGROUND, _THRESHOLDS = 0x10, 0x08, 0x04
_FALLBACK, _CONFIDENT = 0x08, 0x04
_ANSWER, _OFFER, _REFUSAL = 0, 1, 2

_START = struct.Struct("!BI")
_GREETING = struct.Struct("!BI8s")
_REQUEST = struct.Struct("!BI8sBH")
_REPLY = struct.Struct("!BIH")
_VERDICT = struct.Struct("!HB")
_CLASS = struct.Struct("!Hf")


class Why(enum.IntEnum):
    """Why a worker refused."""

    BUSY = 1
    DRAINING = 2
    UNKNOWN_MODEL = 3
    MALFORMED = 4
    FAILED = 5


@dataclass(frozen=True, slots=True)
class Request:
    """Asks for the stages of `tier` to be run on a coded activation."""

    id: int
    model: bytes
    tier: int
    level: int
    time_left_ms: int
    payload: bytes
    thresholds: tuple[float, ...] = ()
    """For the early exits of this tier and later ones."""
    background: bool = False
    """Nobody waits for the answer, so it is served last."""


@dataclass(frozen=True, slots=True)
class Hello:
    """Asks who serves `model`. Sent to one route, it is a cheap probe."""

    id: int
    model: bytes


@dataclass(frozen=True, slots=True)
class Answer:
    id: int
    load_ms: int
    """How long a new request would spend at this worker."""
    held_ms: int
    """How long this one did. The rest of the round trip was the link."""
    exit: int
    confident: bool
    top: tuple[tuple[int, float], ...]
    """Class indices with their probabilities, the likeliest first."""
    fallback: bool = False
    """A cloudlet's own guess, because the next tier did not answer."""


@dataclass(frozen=True, slots=True)
class Offer:
    """Answers a hello: the model is served on `route`."""

    id: int
    load_ms: int
    route: str


@dataclass(frozen=True, slots=True)
class Refusal:
    id: int
    load_ms: int
    why: Why


Reply = Answer | Offer | Refusal


def request_size(payload_bytes: int, thresholds: int = 0) -> int:
    """The size of an encoded request."""
    return _REQUEST.size + (1 + 4 * thresholds if thresholds else 0) + payload_bytes


def to_ms(seconds: float) -> int:
    """A duration as it travels: whole milliseconds, rounded down."""
    return int(max(0, min(MAX_MS, seconds * 1000)))


def encode(message: Request | Hello | Reply) -> bytes:
    first = VERSION << 5
    match message:
        case Request():
            count = len(message.thresholds)
            first |= message.tier | _BACKGROUND * message.background | _THRESHOLDS * (count > 0)
            head = _REQUEST.pack(first, message.id, message.model, message.level, message.time_left_ms)
            thresholds = struct.pack(f"!B{count}f", count, *message.thresholds) if count else b""
            return head + thresholds + message.payload
        case Answer():
            first |= _ANSWER | _CONFIDENT * message.confident | _FALLBACK * message.fallback
            head = _REPLY.pack(first, message.id, message.load_ms) + _VERDICT.pack(message.held_ms, message.exit)
            return head + b"".join([_CLASS.pack(*entry) for entry in message.top])
        case Hello():
            return _GREETING.pack(first | _HELLO, message.id, message.model)
        case Offer():
            return _REPLY.pack(first | _OFFER, message.id, message.load_ms) + message.route.encode()
        case Refusal():
            return _REPLY.pack(first | _REFUSAL, message.id, message.load_ms) + bytes([message.why])


def request_id(data: bytes) -> int | None:
    """The id of a request that may be malformed or of another version, so that it can be refused."""
    return _START.unpack_from(data)[1] if len(data) >= _START.size else None


def _flags(data: bytes) -> int:
    if not data or data[0] >> 5 != VERSION:
        raise PayloadError(f"not a message of version {VERSION}")
    return data[0] & 0x1F


def decode_request(data: bytes) -> Request | Hello:
    flags = _flags(data)
    try:
        if flags == _HELLO:
            return Hello(*_GREETING.unpack(data)[1:])
        _, id_, model, level, time_left_ms = _REQUEST.unpack_from(data)
        count = data[_REQUEST.size] if flags & _THRESHOLDS else 0
        thresholds = struct.unpack_from(f"!{count}f", data, _REQUEST.size + 1) if count else ()
    except (struct.error, IndexError):
        raise PayloadError("a request of the wrong length") from None
    if flags & _HELLO or not flags & 3 or (flags & _THRESHOLDS and not count):
        raise PayloadError("a request with impossible flags")
    if not all(0 <= threshold <= 1 for threshold in thresholds):
        raise PayloadError("a request with a threshold outside 0 to 1")
    payload = data[request_size(0, count) :]
    return Request(id_, model, flags & 3, level, time_left_ms, payload, thresholds, bool(flags & _BACKGROUND))


def decode_reply(data: bytes) -> Reply:
    flags = _flags(data)
    if not _REPLY.size < len(data) <= _REPLY.size + 64:
        raise PayloadError("a reply of the wrong length")
    _, id_, load_ms = _REPLY.unpack_from(data)
    body = data[_REPLY.size :]
    if flags & ~(_CONFIDENT | _FALLBACK) == _ANSWER:
        count, spare = divmod(len(body) - _VERDICT.size, _CLASS.size)
        if not spare and 1 <= count <= TOP:
            top = tuple(_CLASS.iter_unpack(body[_VERDICT.size :]))
            if all(0 <= probability <= 1 for _, probability in top):
                held_ms, exit_ = _VERDICT.unpack_from(body)
                return Answer(id_, load_ms, held_ms, exit_, bool(flags & _CONFIDENT), top, bool(flags & _FALLBACK))
    elif flags == _OFFER and is_name(route := body.decode("latin-1")):
        return Offer(id_, load_ms, route)
    elif flags == _REFUSAL and len(body) == 1 and min(Why) <= body[0] <= max(Why):
        return Refusal(id_, load_ms, Why(body[0]))
    raise PayloadError("a malformed reply")
