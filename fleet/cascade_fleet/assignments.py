"""Reads config as it is typed on a command line: `threshold=0.9 daily_bytes=5MB`."""

import contextlib
from collections.abc import Iterable

from pydantic_core import from_json

from cascade_broker.config import Config
from cascade_core.errors import InputError


def key_of(word: str) -> str:
    return word.strip().replace("-", "_")


def parse(words: Iterable[str]) -> Config:
    """Raises InputError for anything that a device would refuse whatever its bundle."""
    keys: dict[str, object] = {}
    for word in words:
        name, equals, value = word.encode(errors="replace").decode().partition("=")
        if not (name and equals):
            raise InputError(f"{word[:60]!a} sets nothing; write KEY=VALUE with no spaces, such as threshold=0.9")
        if (key := key_of(name)) in keys:
            raise InputError(f"{key[:40]!a} is given twice; keep one")
        # A bundle's id can look like a number.
        keys[key] = value if key == "bundle" else _value(value.strip())
    return Config.of(keys)


def _value(text: str) -> object:
    with contextlib.suppress(ValueError):
        return from_json(text.lower() if text.isalpha() else text)
    with contextlib.suppress(ValueError):
        return float(text)  # JSON has no .9
    return text
