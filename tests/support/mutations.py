"""Damages messages at random, as bytes and as JSON."""

import contextlib
import json

_ODD_BYTES = [b"\x00", b"\xff", b"\x7f\xc0\x00\x00", b"\xff\x80\x00\x00", b"\xff" * 8, b"\xef\xbb\xbf", b"\xed\xa0\x80"]
_ODD_VALUES = [
    None, True, -1, 0, 7, 0.5, 1e308, 1e-320, 10**400, float("nan"), float("inf"),
    "", "#", "../x", "all", "\x00", "\ud800", "9" * 5000, "1e9MB", [], [[]], [0.5] * 70, {}, {"a": {}},
]  # fmt: skip


def mutate(data, rng):
    if data.startswith(b"{") and rng.random() < 0.6:
        return json.dumps(_mutate_json(json.loads(data), rng)).encode()
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 8))):
        # Headers are short and hold most of the decisions.
        at = rng.randrange(min(len(data), rng.choice((24, 1 << 30))) + 1)
        match rng.randrange(7):
            case 0 | 1:
                with contextlib.suppress(IndexError):
                    data[at] ^= 1 << rng.randrange(8)
            case 2:
                del data[at:]
            case 3:
                del data[at : at + rng.randrange(1, 9)]
            case 4:
                data[at:at] = rng.choice((rng.randbytes(rng.randrange(1, 9)), b"[" * 2000, data[:at]))
            case 5:
                odd = rng.choice(_ODD_BYTES)
                data[at : at + len(odd)] = odd
            case 6:
                data[at : at + 4] = rng.randbytes(4)
    return bytes(data)


def _mutate_json(value, rng):
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice(_ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.2:
        del value[key]
    else:
        value[key] = _mutate_json(value[key], rng)
    return value
